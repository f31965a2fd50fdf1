"""Static analysis of the state-changing services that each URL's view can call."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Mapping
from functools import cache, partial, reduce

from django.db import transaction

_ORM_WRITE_METHODS = {"save", "create", "delete", "bulk_create", "bulk_update", "update_or_create"}
# These provide locks and transactions, and are not use cases.
_LOCK_MODULES = ("annotate.services.core.database", "annotate.services.core.editing")


def list_view_services(view):
    """Return the state-changing service functions that the URL callback `view` refers to.

    References are followed through helpers, forms and dispatch tables, and not into services.
    """
    if view_class := getattr(view, "cls", None):
        handlers = [getattr(view_class, action) for action in view.actions.values()]
    else:
        handlers = [getattr(view, "view_class", view)]
    definitions = _collect_references(
        handlers, lambda definition: not _is_service(definition), view_class
    )
    return {
        definition
        for definition in definitions
        if _is_service(definition)
        and definition.__module__ not in _LOCK_MODULES
        and _changes_state(definition)
    }


def list_called_definitions(service):
    """Return the functions and classes that the function `service` refers to, transitively."""
    return _collect_references([service], _is_service)


@cache
def _changes_state(definition):
    """Return whether the function `definition` can open a transaction or write a row."""
    if not inspect.isfunction(definition):
        return False
    definitions = list_called_definitions(definition)
    return transaction.atomic in definitions or any(
        isinstance(node, ast.Attribute) and node.attr in _ORM_WRITE_METHODS
        for service in filter(_is_service, definitions)
        for node in _list_nodes(service)
    )


def _is_service(definition):
    return definition.__module__.startswith("annotate.services")


def _collect_references(roots, should_follow, view_class=None):
    """Return `roots` and their references, following the project's definitions for which
    `should_follow` is true.
    """
    definitions, pending_definitions = set(), list(_flatten_definitions(roots))
    while pending_definitions:
        definition = pending_definitions.pop()
        if definition not in definitions:
            definitions.add(definition)
            if definition.__module__.startswith("annotate.") and should_follow(definition):
                pending_definitions += _flatten_definitions(
                    _list_references(definition, view_class)
                )
    return definitions


@cache
def _list_nodes(definition):
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(definition)))))
    except OSError:  # A generated class or method has no source.
        return []


@cache
def _list_references(definition, view_class):
    """Return the global values that `definition` names. `self` is resolved in `view_class`."""
    module, referenced_values = sys.modules[definition.__module__], []
    for node in _list_nodes(definition):
        attribute_names = []
        while isinstance(node, ast.Attribute):
            attribute_names.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            is_view_attribute = node.id == "self" and attribute_names
            root_value = view_class if is_view_attribute else getattr(module, node.id, None)
            referenced_values.append(reduce(_get_static_attribute, attribute_names, root_value))
    return referenced_values


def _get_static_attribute(owner, attribute_name):
    is_namespace = inspect.ismodule(owner) or inspect.isclass(owner)
    return getattr(owner, attribute_name, None) if is_namespace else None


def _flatten_definitions(value):
    """Yield the undecorated functions and the classes in `value`, which may be a container."""
    if inspect.isfunction(value) or inspect.isclass(value):
        yield inspect.unwrap(value)
    elif type(value) is partial:
        yield from _flatten_definitions([value.func, value.args])
    elif issubclass(type(value), Mapping | frozendict):
        yield from _flatten_definitions(list(value.values()))
    elif issubclass(type(value), list | tuple):
        for element in value:
            yield from _flatten_definitions(element)
