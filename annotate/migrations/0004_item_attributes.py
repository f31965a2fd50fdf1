"""Add named attributes to items, and remove the length limit of a response.

The attributes replace the list of quoted sheet columns and the two columns that only pair items
used. One UPDATE converts every row inside the database.
"""

from typing import Any

from django.db import migrations, models

# `attributes` holds [[name, value], ...] before the statement, and {name: value, ...} after it.
ATTRIBUTES_SQL = {
    "sqlite": """json_patch(
        json_patch('{}', json_object(
            'argument_root', argument_root, 'argument_span', NULLIF(argument_span, ''))),
        (SELECT json_group_object(json_extract(value, '$[0]'), json_extract(value, '$[1]'))
         FROM json_each(attributes)))""",
    "postgresql": """jsonb_strip_nulls(jsonb_build_object(
            'argument_root', argument_root, 'argument_span', NULLIF(argument_span, '')))
        || (SELECT COALESCE(jsonb_object_agg(value ->> 0, value -> 1), '{}')
            FROM jsonb_array_elements(attributes))""",
}


def convert_attributes(apps: Any, schema_editor: Any) -> None:
    """Merge `argument_root`, `argument_span` and the quoted columns into one JSON object."""
    expression = ATTRIBUTES_SQL[schema_editor.connection.vendor]
    schema_editor.execute(f"UPDATE annotate_item SET attributes = {expression}")


def widen_responses(apps: Any, schema_editor: Any) -> None:
    """Remove the length limits. SQLite enforces no limit, and AlterField would copy its whole
    table.
    """
    if schema_editor.connection.vendor == "postgresql":
        columns = "ALTER property TYPE text, ALTER response TYPE text"
        schema_editor.execute(f"ALTER TABLE annotate_response {columns}")


class Migration(migrations.Migration):
    dependencies = [("annotate", "0003_section_column_keys")]

    operations = [
        migrations.RenameField("item", "columns", "attributes"),
        migrations.RunPython(convert_attributes),
        migrations.RemoveField("item", "argument_root"),
        migrations.RemoveField("item", "argument_span"),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField("item", "attributes", models.JSONField(default=dict)),
                migrations.AlterField("response", "property", models.TextField()),
                migrations.AlterField("response", "response", models.TextField(blank=True)),
            ],
            database_operations=[migrations.RunPython(widen_responses)],
        ),
    ]
