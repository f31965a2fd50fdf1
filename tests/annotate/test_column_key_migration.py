"""The migration that adds column keys to the report sections stored by release 0.1.0."""

import json
from importlib import import_module

from django.apps import apps

from analysis.storage import load_sections
from annotate.services.results import storage
from tests.support.studies import make_study

RELEASE_TABLE = {
    "key": "batches",
    "title": "Agreement by batch",
    "columns": ["Batch", "Property", "α"],
    "rows": [["1", "größe", 0.5]],
    "note": "",
    "digits": 2,
}
RELEASE_SECTIONS = json.dumps(
    [{"key": "batches", "title": "Batches", "paragraphs": [], "tables": [RELEASE_TABLE]}],
    ensure_ascii=False,
)


def test_the_migration_adds_column_keys_to_stored_tables(db, monkeypatch):
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 7)
    study = make_study(count=0)
    analysis = study.analyses.create(snapshot_hash="", batches=[1, 2])
    for file_name in ("sections.json", "batch-2/sections.json"):
        storage.store_text(analysis, file_name, [RELEASE_SECTIONS])
    study.explorations.create(kind="roles", sections=RELEASE_SECTIONS)

    import_module("annotate.migrations.0003_section_column_keys").migrate_sections(apps, None)

    for [section] in (
        storage.read_sections(analysis),
        storage.read_sections(analysis, 2),
        load_sections(study.explorations.get().sections),
    ):
        [cells] = section.tables[0].cells
        assert [(cell.key, cell.text) for cell in cells] == [
            ("batch", "1"),
            ("property", "größe"),
            ("α", "0.50"),
        ]
