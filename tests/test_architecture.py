"""Architecture rules that import-linter cannot express."""

import ast
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
INTERFACE_PACKAGES = ("annotate/web", "annotate/api/views", "annotate/cli")
QUERY_METHODS = {
    *("aggregate", "annotate", "bulk_create", "bulk_update", "distinct", "exclude", "filter"),
    *("get_or_create", "in_bulk", "order_by", "prefetch_related", "refresh_from_db"),
    *("select_related", "values_list"),
}
# With arguments, methods of these names belong to strings, lists or forms.
NULLARY_QUERY_METHODS = {"all", "count", "delete", "first", "last", "save"}


def find_orm_calls(source_code):
    """Return the line numbers in `source_code` that use a manager, QuerySet or Model method."""
    line_numbers = []
    for node in ast.walk(ast.parse(source_code)):
        match node:
            case ast.Attribute(attr="objects") | ast.Name(id="get_object_or_404"):
                line_numbers.append(node.lineno)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="register"))):
                pass  # A template library's `register.filter`.
            case ast.Call(func=ast.Attribute(attr=method_name), args=arguments) if (
                method_name in QUERY_METHODS
                or (method_name in NULLARY_QUERY_METHODS and not arguments)
            ):
                line_numbers.append(node.lineno)
    return line_numbers


@pytest.mark.parametrize(
    "query",
    ["Study.objects.get()", "study.batches.filter(top_up=True)", "study.items.count()", "a.save()"],
)
def test_an_orm_call_is_detected(query):
    assert find_orm_calls(f"text.count('x')\n{query}") == [2]


@pytest.mark.parametrize("package", INTERFACE_PACKAGES)
def test_views_and_commands_make_no_orm_calls(package):
    module_paths = sorted((REPOSITORY_ROOT / package).rglob("*.py"))

    assert module_paths
    assert not [
        f"{path.relative_to(REPOSITORY_ROOT)}:{line_number}"
        for path in module_paths
        for line_number in find_orm_calls(path.read_text(encoding="utf-8"))
    ]
