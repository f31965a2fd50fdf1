"""Reduces an OpenAPI schema to its operations and fields, independent of component names."""

HTTP_METHODS = ("get", "post", "put", "patch", "delete")


def summarize_schema(schema):
    """Return the operation id, fields and required inputs of each "METHOD path" in `schema`.

    `fields` maps the location of each parameter and body field to its type, nullability and enum.
    """
    return {
        f"{method.upper()} {path}": summarize_operation(schema, path_item[method])
        for path, path_item in schema["paths"].items()
        for method in HTTP_METHODS
        if method in path_item
    }


def summarize_operation(schema, operation):
    fields_by_location = {}
    for parameter in operation.get("parameters", []):
        location = f"request {parameter['in']} {parameter['name']}"
        fields_by_location |= flatten_fields(
            schema, parameter["schema"], location, parameter.get("required")
        )
    for media_type, media_object in operation.get("requestBody", {}).get("content", {}).items():
        fields_by_location |= flatten_fields(
            schema, media_object["schema"], f"request {media_type} "
        )
    for status_code, response in operation["responses"].items():
        if status_code.startswith("2"):
            fields_by_location[f"response {status_code}"] = {"type": None}
            for media_type, media_object in response.get("content", {}).items():
                location = f"response {status_code} {media_type} "
                fields_by_location |= flatten_fields(schema, media_object["schema"], location)
    return {"operation_id": operation["operationId"], "fields": fields_by_location}


def resolve_references(schema, node):
    """Return `node` with its `$ref`, `allOf` and `oneOf` members merged in from `schema`."""
    if "$ref" in node:
        return resolve_references(
            schema, schema["components"]["schemas"][node["$ref"].split("/")[-1]]
        )
    merged_node = {}
    for subschema in (*node.get("allOf", ()), *node.get("oneOf", ())):
        member_node = resolve_references(schema, subschema)
        enum_values = merged_node.get("enum", []) + member_node.get("enum", [])
        merged_node = member_node | merged_node | ({"enum": enum_values} if enum_values else {})
    return merged_node | node


def flatten_fields(schema, node, location, is_required=False):
    node = resolve_references(schema, node)
    field_summary = {"type": node.get("type"), "required": bool(is_required)}
    fields_by_location = {
        location: field_summary | {key: node[key] for key in ("nullable", "enum") if key in node}
    }
    for property_name, property_schema in node.get("properties", {}).items():
        is_child_required = property_name in node.get("required", ())
        fields_by_location |= flatten_fields(
            schema, property_schema, f"{location}.{property_name}", is_child_required
        )
    if "items" in node:
        fields_by_location |= flatten_fields(schema, node["items"], f"{location}[]")
    return fields_by_location
