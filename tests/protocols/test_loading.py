import pytest

from protocols.item_types import ITEM_TYPES
from protocols.loading import load_protocol, parse_protocol, read_protocol_source
from protocols.question_types import QUESTION_TYPES

PROTOCOL_SOURCE = '''\
name = "telicity"
title = "Does it end?"
instructions = """
[[questions]]
key = "not a key: this is inside a string"
"""

[items]
kind = "predicate"

[scales.yes]
type = "binary"

[scales.degree]
type = "rating"
labels = ["low", "", "high"]
follow_up = { after = [1] }

[[questions]]
key = "ends"
scale = "yes"
text = "{predicate} ends"

[[questions]]
key = "soon"
scale = "degree"
text = "How soon?"
when = { ends = true }
otherwise = 1

[[derived]]
key = "gap"
of = "soon"
minus = "soon"
'''


def test_a_file_saved_on_windows_is_the_same_protocol(write_file):
    path = write_file("\ufeff" + PROTOCOL_SOURCE.replace("\n", "\r\n"), "telicity.toml")

    assert load_protocol(path) == parse_protocol(PROTOCOL_SOURCE)
    assert read_protocol_source(path) == PROTOCOL_SOURCE


def test_properties_are_the_questions_and_then_the_derived_ones():
    protocol = parse_protocol(PROTOCOL_SOURCE)

    assert [
        (property_name, scale.type) for property_name, scale in protocol.properties.items()
    ] == [*(("ends", "binary"), ("soon", "rating"), ("gap", "rating"))]
    assert protocol.questions[1].when == {"ends": ("true",)}
    assert protocol.items.per_hit == 10


def test_an_unknown_name_lists_the_built_in_protocols(catch_input_error):
    assert (
        "genericity-argument, genericity-predicate"
        in catch_input_error(load_protocol, "generic").cause
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_line", "expected_message"),
    [
        ('"telicity"', "telicity", 1, "straight quotes"),
        ('"Does it end?"', '"Does it end?', 2, "close the quote"),
        ('"How soon?"', '"""How soon?', 27, "never closed"),
        ('"telicity"', '"my study"', 1, "without spaces"),
        ("title =", "titel =", 2, "did you mean title?"),
        ('"Does it end?"', '" "', 2, "title is empty"),
        ('"predicate"', '"verb"', 9, f"one of {repr(sorted(ITEM_TYPES))[1:-1]}"),
        ('kind = "predicate"', "", 8, "items.kind is missing"),
        ('kind = "predicate"', 'kind = "predicate"\nper_hit = 0', 10, "at least 1"),
        ('kind = "predicate"', 'kind = "predicate"\nlanguage = "de"', 10, "last [table] above"),
        ('"binary"', '"binery"', 12, f"must be one of {repr(sorted(QUESTION_TYPES))[1:-1]}"),
        ('"binary"', "[1]", 12, f"must be one of {repr(sorted(QUESTION_TYPES))[1:-1]}"),
        ('type = "binary"', "", 11, "needs a type"),
        ('type = "binary"', 'type = "binary"\nlabel = "x"', 13, "did you mean labels?"),
        ('"binary"', '"choice"\ncategories = { "a b" = "x", c = "y" }', 13, "one word of"),
        ('["low", "", "high"]', '["low"]', 16, "needs at least 2"),
        ('["low", "", "high"]', "[1, 2]", 16, "must be text in quotes"),
        ("after = [1]", "after = [4]", 14, "ratings from 1 to 3"),
        ('key = "ends"', 'key = "Ends"', 20, "lower-case letters"),
        ('key = "soon"', 'key = "ends"', 25, "used twice"),
        ('key = "soon"', 'key = "soon"\nkey = "x"', 26, "set twice"),
        ('scale = "degree"', 'scale = "grade"', 26, "no scale is named 'grade'"),
        ('text = "How soon?"', "", 24, "text in entry 2 of questions is missing"),
        ("{predicate}", "{argument}", 22, "but no {argument}"),
        ("ends = true", "gap = 1", 28, "not an earlier question"),
        ("ends = true", 'ends = "yes"', 28, "the answers to 'ends' are true, false"),
        ("otherwise = 1", "otherwise = 4", 29, "a rating on this question's scale"),
        ('key = "gap"', 'key = "soon"', 32, "used twice"),
        ('minus = "soon"', 'minus = "ends"', 33, "one rating scale"),
    ],
)
def test_an_error_names_its_line_and_cause(
    catch_input_error, old_text, new_text, expected_line, expected_message
):
    error = catch_input_error(parse_protocol, PROTOCOL_SOURCE.replace(old_text, new_text), "t.toml")

    assert (error.file, error.line) == ("t.toml", expected_line)
    assert expected_message in error.cause


def test_an_error_in_an_inline_list_of_questions_names_the_entry(catch_input_error):
    questions_toml = """questions = [
        { key = "a", scale = "yes", text = "A" },
        { key = "b", scale = "no", text = "B" },
    ]\n"""
    protocol_source = questions_toml + PROTOCOL_SOURCE[: PROTOCOL_SOURCE.index("[scales.degree]")]

    assert catch_input_error(parse_protocol, protocol_source).line == 3
