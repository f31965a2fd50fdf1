import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection

pytestmark = pytest.mark.django_db


def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)


def test_every_foreign_key_is_the_first_column_of_an_index():
    """An unindexed foreign key makes a bulk delete take time quadratic in the row count."""
    unindexed_fields = []
    for model in apps.get_app_config("annotate").get_models():
        with connection.cursor() as cursor:
            constraints = connection.introspection.get_constraints(
                cursor, model._meta.db_table
            ).values()
        leading_columns = {
            constraint["columns"][0]
            for constraint in constraints
            if constraint["index"] or constraint["unique"] or constraint["primary_key"]
        }
        foreign_keys = (field for field in model._meta.fields if field.is_relation)
        unindexed_fields += [
            str(field) for field in foreign_keys if field.column not in leading_columns
        ]

    assert unindexed_fields == []
