"""Validation against botocore's MTurk service model, including limits that botocore ignores."""

import re
from functools import cache

import botocore.session

PYTHON_TYPES = {
    "string": str,
    "integer": int,
    "long": int,
    "boolean": bool,
    "timestamp": int | float,
}
# Documented, but absent from the model.
MAX_LENGTHS = {
    "Title": 128,
    "Description": 2000,
    "Keywords": 1000,
    "RequesterAnnotation": 255,
    "RequesterFeedback": 1024,
    "Question": 65535,
}


@cache
def get_operation_model(operation_name):
    return get_service_model().operation_model(operation_name)


@cache
def get_service_model():
    return botocore.session.get_session().get_service_model("mturk")


def iter_violations(field_value, shape, field_name="message"):
    if shape.type_name == "structure":
        yield from (
            f"{member_name} is missing"
            for member_name in shape.required_members
            if member_name not in field_value
        )
        for member_name, member_value in field_value.items():
            if member_name in shape.members:
                yield from iter_violations(member_value, shape.members[member_name], member_name)
            else:
                yield f"{member_name} is unknown"
    elif shape.type_name == "list":
        for member_value in field_value:
            yield from iter_violations(member_value, shape.member, field_name)
    elif not isinstance(field_value, PYTHON_TYPES[shape.type_name]):
        yield f"{field_name} is not a {shape.type_name}"
    else:
        yield from _iter_limit_violations(field_value, shape.metadata, field_name)


def _iter_limit_violations(field_value, shape_limits, field_name):
    length_or_value = len(field_value) if isinstance(field_value, str) else field_value
    if (
        not shape_limits.get("min", length_or_value)
        <= length_or_value
        <= shape_limits.get("max", MAX_LENGTHS.get(field_name, length_or_value))
    ):
        yield f"{field_name} is too small or too large"
    if "pattern" in shape_limits and not re.search(shape_limits["pattern"], field_value):
        yield f"{field_name} does not match {shape_limits['pattern']}"
    if field_value not in shape_limits.get("enum", [field_value]):
        yield f"{field_name} is not one of {shape_limits['enum']}"
    if isinstance(field_value, str) and max(field_value, default="") > "\uffff":
        yield "a value is invalid"  # MTurk's whole message for a 4-byte UTF-8 character.
