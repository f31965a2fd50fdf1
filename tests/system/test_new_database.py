"""Tests that a new site's schema, which is created from the models, equals the schema that the
migrations produce.
"""

import json
import subprocess
import sys

import pytest

from tests.support.site import Site

# Not compared: the names of implicit indexes, which contain the table's name at their creation, and
# SQLite's declared types, which it does not enforce.
PRINT_SCHEMA_SCRIPT = """
import json
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
schema = {"migrations": sorted(MigrationRecorder(connection).applied_migrations())}
introspection, cursor = connection.introspection, connection.cursor()
schema["tables"] = introspection.table_names()
for table_name in [name for name in schema["tables"] if name.startswith("annotate_")]:
    columns = introspection.get_table_description(cursor, table_name)
    constraints = introspection.get_constraints(cursor, table_name).values()
    constraint_keys = ("columns", "primary_key", "unique", "foreign_key", "check", "index")
    schema[table_name] = [
        {column.name: [column.null_ok, column.default] for column in columns},
        connection.vendor != "sqlite"
        and {column.name: [column.type_code, column.display_size] for column in columns},
        sorted(str([constraint[key] for key in constraint_keys]) for constraint in constraints),
    ]
print(json.dumps(schema))
"""
MIGRATE_SCRIPT = """
from annotate.site import load_django
from django.core.management import call_command
load_django()
call_command("migrate", verbosity=0, skip_checks=True)
"""


@pytest.mark.parametrize("database_backend", ["sqlite", "postgresql"])
def test_a_new_database_has_the_schema_of_a_migrated_one(request, tmp_path, database_backend):
    new_site, migrated_site = Site(tmp_path / "new"), Site(tmp_path / "migrated")
    if database_backend == "postgresql":
        for site in (new_site, migrated_site):
            site.settings["DATABASE_URL"] = request.getfixturevalue("postgres").create_database()
    subprocess.run(
        [sys.executable, "-c", MIGRATE_SCRIPT], env=migrated_site.environment, check=True
    )

    new_schema = json.loads(new_site.run_python(PRINT_SCHEMA_SCRIPT))

    assert "annotate_study" in new_schema
    assert new_schema == json.loads(migrated_site.run_python(PRINT_SCHEMA_SCRIPT))
