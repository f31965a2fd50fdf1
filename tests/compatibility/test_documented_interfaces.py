"""The Python names and the REST API that release 0.1.0 documents still exist."""

import importlib
import inspect
import json
import lzma

import pytest

import analysis
from analysis.simulation import Crowd, simulate
from protocols.errors import InputError
from tests.compatibility import RELEASE_DIRECTORY
from tests.compatibility.openapi_summary import summarize_schema

# The names are in JSON so that a refactoring tool cannot rename them together with the source.
PYTHON_NAMES = json.loads((RELEASE_DIRECTORY / "python-names.json").read_text("utf-8"))


def resolve_name(qualified_name):
    module_name, _, attribute_path = qualified_name.partition(":")
    resolved_object = importlib.import_module(module_name)
    for attribute_name in attribute_path.split("."):
        resolved_object = getattr(resolved_object, attribute_name)
    return resolved_object


@pytest.mark.parametrize(("qualified_name", "signature"), PYTHON_NAMES["callables"].items())
def test_documented_callable_keeps_its_parameters(qualified_name, signature):
    """The parameters of `qualified_name` start with the documented `signature`. "*" precedes
    keyword arguments.
    """
    function = resolve_name(qualified_name)
    assert callable(function)
    if not signature:
        return
    parameters = inspect.signature(function).parameters
    positional_text, _, keyword_text = signature.partition("*")
    positional_names = [
        parameter_spec.partition("=")[0] for parameter_spec in positional_text.split()
    ]
    assert list(parameters)[: len(positional_names)] == positional_names
    for parameter_spec in (*positional_text.split(), *keyword_text.split()):
        parameter_name, _, default_repr = parameter_spec.partition("=")
        assert parameter_name in parameters
        assert not default_repr or repr(parameters[parameter_name].default) == default_repr


def test_results_and_responses_keep_their_attributes():
    responses = analysis.prepare(simulate(60, ["kind"], Crowd(annotators=3, redundancy=3)))
    analysis_results = analysis.analyze(responses)

    for instance in (responses, analysis_results):
        attribute_names = PYTHON_NAMES["attributes"][type(instance).__name__]
        assert [
            attribute_name
            for attribute_name in attribute_names
            if not hasattr(instance, attribute_name)
        ] == []
    assert {"first", "second", "shared", "kappa"} <= set(analysis_results.pairs)
    assert isinstance(analysis_results.report(), str)
    assert analysis.export("labels", responses, analysis_results).startswith("item,")
    with pytest.raises(AttributeError):
        analysis_results.labels = None
    with pytest.raises(InputError):
        analysis.prepare(responses.table.drop(columns="response"))


def find_breaking_changes(expected_fields, actual_fields):
    """Yield each backward-incompatible change from `expected_fields` to `actual_fields`."""
    for location, expected_field in expected_fields.items():
        if not (actual_field := actual_fields.get(location)):
            yield f"{location} is missing"
            continue
        # A request must accept all that it did, and a response must keep all that it guaranteed.
        narrower_field, wider_field = (
            (expected_field, actual_field)
            if location.startswith("request")
            else (actual_field, expected_field)
        )
        if (
            actual_field["type"] != expected_field["type"]
            or (wider_field.get("required") and not narrower_field.get("required"))
            or (narrower_field.get("nullable") and not wider_field.get("nullable"))
            or (
                "enum" in actual_field
                and not set(expected_field.get("enum", ())) <= set(actual_field["enum"])
            )
        ):
            yield f"{location}: expected {expected_field}, got {actual_field}"
    for location in actual_fields.keys() - expected_fields.keys():
        parent_location = location.rpartition(".")[0]
        extends_request = location.startswith("request") and (
            not parent_location or parent_location in expected_fields
        )
        if extends_request and actual_fields[location]["required"]:
            yield f"{location} is new and required"


@pytest.mark.django_db
def test_rest_api_keeps_its_operations_and_fields(client):
    release_operations = json.loads(
        lzma.decompress((RELEASE_DIRECTORY / "openapi.json.xz").read_bytes())
    )

    schema = client.get("/api/schema/", headers={"Accept": "application/json"}).json()

    operations = summarize_schema(schema)
    assert sorted(release_operations.keys() - operations.keys()) == []
    assert {endpoint: operations[endpoint]["operation_id"] for endpoint in release_operations} == {
        endpoint: operation["operation_id"] for endpoint, operation in release_operations.items()
    }
    breaking_changes = [
        f"{endpoint}: {change}"
        for endpoint, operation in release_operations.items()
        for change in find_breaking_changes(operation["fields"], operations[endpoint]["fields"])
    ]
    assert not breaking_changes, "\n".join(breaking_changes)
