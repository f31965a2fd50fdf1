"""Loading a built-in protocol or a TOML file, with a line number and a message for every error."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from protocols.errors import InputError
from protocols.fields import KeyPath, SchemaError, StrictModel
from protocols.files import FilePath, check_size, decode_text, quote_value, read_text
from protocols.question_types import QUESTION_TYPES
from protocols.schema import Protocol

BUILTIN_DIRECTORY = Path(__file__).parent / "builtin"
MAX_PROTOCOL_BYTES = 250_000
MAX_NESTING_DEPTH = 20

_SYNTAX_HINTS = {
    "Invalid value": 'text needs straight quotes ("…"), and true and false are lower case',
    "Illegal character '\\n'": 'close the quote, or use """ around text of several lines',
    "Cannot overwrite a value": "this key is set twice",
    "Unterminated string": "a quote is never closed",
    "Unescaped '\\' in a string": "write a backslash as \\\\",
}
# By pydantic's error type.
_MESSAGE_TEMPLATES = {
    "missing": "{key} is missing",
    "string_type": "{key} must be text in quotes",
    "string_too_short": "{key} is empty",
    "string_too_long": "{key} is longer than the limit of {max_length:,} characters",
    "too_short": "{key} needs at least {min_length}, but has {actual_length}",
    "too_long": "{key} has more than the limit of {max_length} entries",
    "greater_than_equal": "{key} must be at least {ge}",
    "less_than_equal": "{key} must be at most {le}",
    "literal_error": "{key} must be {expected}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "{key} must be a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "{key} must be true or false"),
    **dict.fromkeys(("tuple_type", "list_type"), "{key} must be a list, or [[…]] tables"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "{key} must be a table"),
}
_PATTERN_DESCRIPTIONS = {
    r"^[a-z][a-z0-9_]*$": "lower-case letters, digits and _, starting with a letter",
    r"^\w[\w-]*$": "one word of letters, digits, - and _",
    r"^\w[\w.-]*$": "letters, digits, - and _, without spaces",
    r"^[a-zA-Z]{2,3}(-\w{2,8})*$": "a language code such as en or pt-BR",
}
_TOKEN_PATTERN = re.compile(
    r"""
      "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ "{0,5}  |  '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n]++ | \\. )*+ "?  |  ' [^'\n]*+ '?
    | \# [^\n]*+
    | [][{}=,.\n]
    """,
    re.VERBOSE | re.DOTALL,
)


def list_builtin_protocols() -> list[str]:
    """Return the sorted names of the built-in protocols."""
    return sorted(path.stem for path in BUILTIN_DIRECTORY.glob("*.toml"))


def read_protocol_source(name_or_path: FilePath) -> str:
    """Return the TOML source of `name_or_path`, a built-in protocol's name or a file path.

    Raises InputError if `name_or_path` is neither.
    """
    builtin_names = list_builtin_protocols()
    if name_or_path in builtin_names:
        name_or_path = BUILTIN_DIRECTORY / f"{name_or_path}.toml"
    elif not os.path.exists(name_or_path):  # noqa: PTH110 (Path.exists raises on a long name)
        message = f"{str(name_or_path)!r} is neither a file nor a built-in protocol"
        raise InputError(f"{message} ({', '.join(builtin_names)})")
    return read_text(name_or_path, MAX_PROTOCOL_BYTES)


def load_protocol(name_or_path: FilePath) -> Protocol:
    """Return the protocol at `name_or_path`, a built-in protocol's name or a file path.

    Raises InputError if the protocol is missing or invalid.
    """
    return parse_protocol(read_protocol_source(name_or_path), str(name_or_path))


def parse_protocol(text: str, file: str | None = None) -> Protocol:
    """Return the protocol in the TOML `text`. Raises InputError, naming `file`, if invalid."""
    return parse_toml(Protocol, text, file)


def parse_toml[Model: StrictModel](schema: type[Model], text: str, file: str | None) -> Model:
    """Validate the TOML `text` against `schema`. Raises InputError with `file` and the line."""
    encoded_text = text.encode(errors="replace")
    check_size(len(encoded_text), MAX_PROTOCOL_BYTES, file)
    text = decode_text(encoded_text, file)
    line_index = _LineIndex(text, file)
    try:
        return schema.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        hint = _SYNTAX_HINTS.get(error.msg, error.msg[0].lower() + error.msg[1:200])
        line_number = error.lineno if error.pos < len(error.doc) else line_index.last_statement_line
        raise InputError(f"this is not valid TOML: {hint}", file, line_number) from error
    except ValidationError as error:
        key_path, message = _describe_validation_error(error)
        raise InputError(message, file, line_index.find_line(key_path)) from error
    except ValueError as error:  # Python limits the digits of an integer that it parses.
        raise InputError("a number has too many digits", file) from error


def _describe_validation_error(error: ValidationError) -> tuple[KeyPath, str]:
    """Return the key path and the message of the entry of `error` that the user should fix
    first.
    """
    error_entries = error.errors(include_url=False)
    # A misspelled key is also a missing one, but only the misspelling has a line.
    error_entry = max(error_entries, key=lambda detail: detail["type"] == "extra_forbidden")
    key_path = tuple(key for key in error_entry["loc"] if key != "[key]")
    exception = error_entry.get("ctx", {}).get("error")
    if isinstance(exception, SchemaError):
        key_path += exception.key_path
    return key_path, str(exception) if exception else _format_cause(error_entry, key_path)


def _format_cause(error_entry: ErrorDetails, key_path: KeyPath) -> str:
    """Return the message for `error_entry`, a built-in pydantic error at `key_path`."""
    key_name, context = _format_key_path(key_path), error_entry.get("ctx", {})
    if error_entry["type"] == "extra_forbidden":
        return f"{key_name} is not a known key{_suggest_key(str(key_path[-1]))}"
    if description := _PATTERN_DESCRIPTIONS.get(context.get("pattern", "")):
        return f"{quote_value(error_entry['input'])} must be {description}"
    if template := _MESSAGE_TEMPLATES.get(error_entry["type"]):
        return template.format(key=key_name, **context)
    return f"{key_name}: {error_entry['msg']}"


def _format_key_path(key_path: KeyPath) -> str:
    """Return `key_path` as in `scales.likely.labels` or `text in entry 2 of questions`."""
    for index, key in enumerate(key_path):
        if isinstance(key, int):
            entry_label = f"entry {key + 1} of {_format_key_path(key_path[:index])}"
            inner_path = key_path[index + 1 :]
            return f"{_format_key_path(inner_path)} in {entry_label}" if inner_path else entry_label
    return ".".join(str(key)[:60] for key in key_path)


def _suggest_key(key: str) -> str:
    """Return the end of the message about the unknown `key`: a hint, or an empty string."""
    models = (*StrictModel.__subclasses__(), *QUESTION_TYPES.values())
    known_keys = {field_name for model in models for field_name in model.model_fields}
    if key in known_keys:
        return " here; a key belongs to the last [table] above it"
    similar_keys = get_close_matches(key[:60].lower(), sorted(known_keys), n=1)
    return f"; did you mean {similar_keys[0]}?" if similar_keys else ""


class _LineIndex:
    """The line number of each key in a TOML text, which tomllib does not report.

    The text is split into statements: each a table header, or a key with its whole value. The
    constructor raises InputError for nesting beyond `MAX_NESTING_DEPTH`. It must run before
    tomllib, which recurses on brackets and takes quadratic time in the dots of a key.
    """

    def __init__(self, text: str, file: str | None) -> None:
        self._statements: list[tuple[int, str]] = []
        self._inline_table_lines: dict[int, list[int]] = {}
        start_offset = nesting_depth = dot_count = 0
        line_number = first_line = 1
        for match in _TOKEN_PATTERN.finditer(text + "\n"):
            token = match[0]
            nesting_depth += (token in ("[", "{")) - (token in ("]", "}"))
            dot_count = 0 if token in ("=", ",", "\n") else dot_count + (token == ".")
            if max(nesting_depth, dot_count) > MAX_NESTING_DEPTH:
                message = f"values are nested deeper than the limit of {MAX_NESTING_DEPTH} levels"
                raise InputError(message, file, line_number)
            if token == "{" and nesting_depth == 2:
                self._inline_table_lines.setdefault(first_line, []).append(line_number)
            line_number += token.count("\n")
            if token == "\n" and nesting_depth <= 0:
                self._add_statement(first_line, text[start_offset : match.end()])
                start_offset, first_line, nesting_depth = match.end(), line_number, 0
        self._add_statement(first_line, text[start_offset:])

    @property
    def last_statement_line(self) -> int:
        """The first line of the last statement, where any unclosed quote or bracket opens."""
        return self._statements[-1][0] if self._statements else 1

    def find_line(self, key_path: KeyPath) -> int:
        """Return the line of `key_path` or, if the text lacks it, of the nearest parent table."""
        while key_path and key_path not in self._lines:
            key_path = key_path[:-1]
        line_number = self._lines.get(key_path, 1)
        # An array of inline tables is one statement, but usually has a line for each entry.
        entry_index = next((key for key in key_path if isinstance(key, int)), -1)
        entry_lines = self._inline_table_lines.get(line_number, [])
        return entry_lines[entry_index] if 0 <= entry_index < len(entry_lines) else line_number

    def _add_statement(self, line_number: int, statement: str) -> None:
        if statement.strip()[:1] not in ("", "#"):
            self._statements.append((line_number, statement.lstrip()))

    @cached_property
    def _lines(self) -> dict[KeyPath, int]:
        line_by_key_path: dict[KeyPath, int] = {}
        entry_counts: Counter[KeyPath] = Counter()
        table_path: KeyPath = ()
        for line_number, statement in self._statements:
            with suppress(tomllib.TOMLDecodeError):
                key_paths = list(_iterate_key_paths(tomllib.loads(statement)))
                if statement.startswith("["):
                    table_path = _resolve_header(key_paths[-1], entry_counts)
                    key_paths = [table_path[: index + 1] for index in range(len(table_path))]
                else:
                    key_paths = [table_path + key_path for key_path in key_paths]
                for key_path in key_paths:
                    line_by_key_path.setdefault(key_path, line_number)
        return line_by_key_path


def _iterate_key_paths(value: Any, prefix: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the key path of each value nested in `value`, depth first, prefixed by `prefix`."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*prefix, key)
            yield from _iterate_key_paths(child, (*prefix, key))


def _resolve_header(header: KeyPath, entry_counts: Counter[KeyPath]) -> KeyPath:
    """Return the full key path of a table `header`, with the last index of each enclosing array.

    `entry_counts` holds the length of each array of tables, and is incremented for a `[[…]]`
    header.
    """
    key_path: KeyPath = ()
    for key in header:
        if isinstance(key, int):  # The header is `[[…]]`, and opens a new entry.
            entry_counts[key_path] += 1
        else:
            key_path += (entry_counts[key_path] - 1, key) if entry_counts[key_path] else (key,)
    return (*key_path, entry_counts[key_path] - 1) if entry_counts[key_path] else key_path
