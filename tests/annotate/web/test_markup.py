"""Tests of the text direction of sentences, and of highlights inside words."""

from types import SimpleNamespace

import pytest

from annotate.services.items import DisplayItem
from annotate.web import markup


@pytest.mark.parametrize(
    ("text", "study_direction", "expected_direction"),
    [
        ("iPhone Pro Max מעולה.", "rtl", "rtl"),
        ("A café.", "rtl", "auto"),
        ("Google شركة كبيرة.", "ltr", "rtl"),
        ("שלום is a greeting.", "ltr", "ltr"),
    ],
)
def test_direction_does_not_depend_on_the_first_word(text, study_direction, expected_direction):
    protocol = SimpleNamespace(direction=study_direction)

    assert markup.detect_direction(text, protocol) == expected_direction


@pytest.mark.parametrize(
    ("start", "end", "is_in_word"), [(0, 7, False), (1, 7, True), (0, 5, True), (8, 12, False)]
)
def test_a_highlight_inside_a_word_is_marked(start, end, is_in_word):
    item = DisplayItem("بكتابهم جديد.", [(start, end, "argument")], {})

    assert ("data-in-word" in markup.render_highlights(item)) == is_in_word
