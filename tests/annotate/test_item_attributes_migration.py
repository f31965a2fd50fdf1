import json
from importlib import import_module
from pathlib import Path

import pytest
from django.db import connection

from annotate import migrations
from annotate.models.assignments import Response
from tests.support.studies import complete_hits, make_batch, make_study, start_worker_session

pytestmark = pytest.mark.django_db
[MIGRATION_PATH] = Path(migrations.__file__).parent.glob("*_item_attributes.py")


@pytest.mark.parametrize(
    ("column_pairs", "argument_root", "argument_span", "expected_attributes"),
    [
        ([], None, "", {}),
        ([], 5, "4,5", {"argument_root": 5, "argument_span": "4,5"}),
        ([], 5, "5", {"argument_root": 5, "argument_span": "5"}),
        ([["a", "[1]"], ["b", ""], ["c", "null"]], None, "", {"a": "[1]", "b": "", "c": "null"}),
        ([["a", '"é" 007 🦉']], 2, "", {"argument_root": 2, "a": '"é" 007 🦉'}),
    ],
)
def test_the_old_item_columns_become_attributes(
    column_pairs, argument_root, argument_span, expected_attributes
):
    sql_by_vendor = import_module(f"{migrations.__name__}.{MIGRATION_PATH.stem}").ATTRIBUTES_SQL
    json_parameter = "%s::jsonb" if connection.vendor == "postgresql" else "%s"

    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT {sql_by_vendor[connection.vendor]} "
            f"FROM (SELECT {json_parameter} AS attributes, "
            "CAST(%s AS integer) AS argument_root, CAST(%s AS text) AS argument_span) AS item",
            [json.dumps(column_pairs), argument_root, argument_span],
        )
        [attributes] = cursor.fetchone()

    assert json.loads(attributes) == expected_attributes


@pytest.mark.parametrize("response_value", ["-0.125", "0-4,9-12", "é" * 20_000], ids=len)
def test_a_response_holds_a_number_or_ranges_or_long_text(response_value):
    study = make_study(count=1)
    make_batch(study)
    complete_hits(start_worker_session(study))
    responses = Response.objects.filter(property="kind")
    property_name = f"{'k' * 60}:{'c' * 60}"

    responses.update(property=property_name, response=response_value)

    assert Response.objects.get(property=property_name).response == response_value
