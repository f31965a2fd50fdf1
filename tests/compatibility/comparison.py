"""Compares JSON values. The actual value may have keys that the expected value lacks."""

import json
import math


def find_differences(expected, actual, ignored_keys=(), tolerance=0.0, json_path=""):
    """Yield a description of each part of `expected` that `actual` lacks or contradicts.

    Keys in `ignored_keys` are skipped at any depth. Numbers, including numbers in strings, may
    differ by the absolute `tolerance`. `json_path` is the location of `expected`, used as a message
    prefix.
    """
    comparison_options = (ignored_keys, tolerance)
    if isinstance(expected, dict) and isinstance(actual, dict):
        for json_key, expected_value in expected.items():
            if json_key in ignored_keys:
                continue
            if json_key in actual:
                yield from find_differences(
                    expected_value,
                    actual[json_key],
                    *comparison_options,
                    f"{json_path}[{json_key!r}]",
                )
            else:
                yield f"{json_path}: key {json_key!r} is missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{json_path}: expected {len(expected)} elements, got {len(actual)}"
            return
        for index, element_pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*element_pair, *comparison_options, f"{json_path}[{index}]")
    elif expected != actual and not is_close(expected, actual, tolerance):
        yield f"{json_path}: expected {json.dumps(expected)[:200]}, got {json.dumps(actual)[:200]}"


def is_close(expected, actual, tolerance):
    try:
        return type(expected) is type(actual) and math.isclose(
            float(expected), float(actual), rel_tol=0, abs_tol=tolerance
        )
    except TypeError, ValueError:
        return False


def assert_contains(expected, actual, ignored_keys=(), tolerance=0.0):
    """Raise AssertionError, listing up to 30 differences, unless `actual` contains `expected`.

    `ignored_keys` and `tolerance` are passed to `find_differences`.
    """
    differences = list(find_differences(expected, actual, ignored_keys, tolerance))
    assert not differences, "\n".join([f"{len(differences)} differences:", *differences[:30]])
