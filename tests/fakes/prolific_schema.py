"""Validation of requests and responses against Prolific's OpenAPI file."""

import json
import re
from functools import cache

from jsonschema import Draft202012Validator


def _tighten_schema(schema_node):
    """Make `schema_node` reject unknown fields, and treat oneOf, whose types overlap, as anyOf."""
    if "oneOf" in schema_node:
        schema_node["anyOf"] = schema_node.pop("oneOf")
    if schema_node.get("type") == "object" and schema_node.get("properties"):
        schema_node.setdefault("additionalProperties", False)
    return schema_node


def _build_object(**properties):
    return _tighten_schema({"type": "object", "properties": properties, "required": [*properties]})


def _build_content(json_schema):
    return {"content": {"application/json": {"schema": json_schema}}}


def _build_integer_parameter(parameter_name):
    return {"name": parameter_name, "in": "query", "required": False, "schema": {"type": "integer"}}


def _add_missing_operations(openapi_document):
    """Add the operations of Prolific's API that are missing from the excerpt `openapi_document`."""
    paths, text_schema = openapi_document["paths"], {"type": "string"}
    rows_schema = {"type": "array", "items": _build_object(id=text_schema, title=text_schema)}
    list_operation = {
        "parameters": [_build_integer_parameter("limit"), _build_integer_parameter("offset")],
        "responses": {"200": _build_content(_build_object(results=rows_schema))},
    }
    paths["/api/v1/workspaces/"] = {"get": list_operation}
    paths["/api/v1/workspaces/{id}/projects/"] = {"get": list_operation}
    message_schema = _build_object(recipient_id=text_schema, body=text_schema, study_id=text_schema)
    paths["/api/v1/messages/"] = {
        "post": {
            "parameters": [],
            "requestBody": _build_content(message_schema),
            "responses": {"204": _build_content(text_schema)},
        }
    }
    paths["/api/v1/studies/"]["get"]["parameters"].append(_build_integer_parameter("page"))
    openapi_document["components"]["schemas"]["StudiesListResponse"]["properties"]["_links"] = {}


@cache
def load_schema(path):
    openapi_document = json.loads(path.read_text(encoding="utf-8"), object_hook=_tighten_schema)
    _add_missing_operations(openapi_document)
    return Schema(openapi_document)


class Schema:
    def __init__(self, openapi_document):
        self._paths = openapi_document["paths"]
        self._validator = Draft202012Validator(openapi_document)

    def match_route(self, method, path):
        """Return the path template that matches `method` and `path`, and the resource id.

        Templates without parameters take precedence. Returns (None, None) if none matches.
        """
        for path_template in sorted(self._paths, key=lambda path_template: "{" in path_template):
            path_match = re.fullmatch(re.sub(r"{\w+}", "([^/]+)", path_template), path)
            if path_match and method.lower() in self._paths[path_template]:
                return path_template, next(iter(path_match.groups()), None)
        return None, None

    def iter_request_violations(self, method, path_template, query, body):
        operation = self._paths[path_template][method.lower()]
        query_parameters = {
            parameter["name"]: parameter
            for parameter in operation["parameters"]
            if parameter["in"] == "query"
        }
        yield from (
            f"{parameter_name} is missing"
            for parameter_name, parameter in query_parameters.items()
            if parameter["required"] and parameter_name not in query
        )
        for parameter_name, parameter_text in query.items():
            if parameter_name not in query_parameters:
                yield f"{parameter_name} is unknown"
                continue
            schema = query_parameters[parameter_name]["schema"]
            is_string = schema.get("type", "string") == "string"
            yield from self._list_violations(
                parameter_text if is_string else json.loads(parameter_text), schema
            )
        if "requestBody" in operation:
            yield from self._list_violations(body, _get_json_schema(operation["requestBody"]))

    def iter_response_violations(self, method, path_template, response):
        response_spec = self._paths[path_template][method.lower()]["responses"][
            str(response.status)
        ]
        return self._list_violations(response.body, _get_json_schema(response_spec))

    def _list_violations(self, json_value, schema):
        return [
            error.message for error in self._validator.evolve(schema=schema).iter_errors(json_value)
        ]


def _get_json_schema(message_spec):
    return message_spec["content"]["application/json"]["schema"]
