"""Add `column_keys` to the tables of the report sections that release 0.1.0 stored.

The dashboard links a table's cells by column key. Release 0.1.0 stored only the headings.
"""

import json
import zlib

from django.apps.registry import Apps
from django.db import migrations

COLUMN_KEYS = {"Property": "property", "Batch": "batch", "Annotator": "annotator", "Item": "item"}


def add_column_keys(sections_json: str | bytes) -> str:
    """Return `sections_json` with `column_keys` in each table."""
    sections = json.loads(sections_json)
    for section in sections:
        for table in section["tables"]:
            table["column_keys"] = [COLUMN_KEYS.get(name, name) for name in table["columns"]]
    return json.dumps(sections)


def migrate_sections(apps: Apps, schema_editor: object) -> None:
    """Add the column keys to the stored sections of every analysis, batch and exploration in
    `apps`.
    """
    files = apps.get_model("annotate", "StoredFile").objects
    for file in files.filter(name__endswith="sections.json", complete=True):
        chunks = file.chunks.order_by("pk").values_list("compressed", flat=True)
        content = add_column_keys(b"".join(map(zlib.decompress, chunks)))
        file.chunks.all().delete()
        file.chunks.create(compressed=zlib.compress(content.encode(), zlib.Z_BEST_SPEED))
    explorations = apps.get_model("annotate", "Exploration").objects
    for pk, sections_json in explorations.values_list("pk", "sections"):
        explorations.filter(pk=pk).update(sections=add_column_keys(sections_json))


class Migration(migrations.Migration):
    dependencies = [("annotate", "0002_standard_names")]
    operations = [migrations.RunPython(migrate_sections, migrations.RunPython.noop)]
