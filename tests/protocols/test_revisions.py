"""Tests of which protocol changes preserve the meaning of stored answers."""

import pytest

from protocols.loading import list_builtin_protocols, load_protocol, parse_protocol
from protocols.revisions import find_incompatibilities, list_changes

SOURCE = """name = "events"
title = "Events"
instructions = "Read."
derived = [{ key = "gain", of = "after", minus = "before" }]

[items]
kind = "predicate"

[scales.truth]
type = "binary"
true = "yes"
false = "no"
confidence = { labels = ["unsure", "sure"] }

[scales.degree]
type = "rating"
labels = ["low", "", "high"]

[scales.tense]
type = "choice"
categories = { past = "earlier", future = "later" }

[[questions]]
key = "happened"
scale = "truth"
text = "Did it happen?"

[[questions]]
key = "time"
scale = "tense"
text = "When?"
when = { happened = true }

[[questions]]
key = "before"
scale = "degree"
text = "Before?"

[[questions]]
key = "after"
scale = "degree"
text = "After?"
"""


def parse_pair(old_text, new_text):
    """Return the protocol of SOURCE, and the protocol of SOURCE with `old_text` replaced by
    `new_text`.
    """
    assert old_text in SOURCE
    return parse_protocol(SOURCE), parse_protocol(SOURCE.replace(old_text, new_text))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_changes"),
    [
        ('"Events"', '"Happenings"', ["changed the title"]),
        ("When?", "At what time?", ["reworded the question time"]),
        ('"low", ""', '"lowest", "medium"', ["reworded the scale degree"]),
        ('"unsure"', '"not sure"', ["reworded the scale truth"]),
        ("degree", "amount", []),
        ("[items]", 'language = "en-GB"\n[items]', ["changed the language"]),
        ("[items]", "[items]\nper_hit = 3", ["changed the items per HIT"]),
        (
            '"After?"',
            '"After?"\n[[questions]]\nkey = "real"\nscale = "truth"\ntext = "Real?"',
            ["added the question real"],
        ),
    ],
)
def test_rewording_and_additions_are_compatible(old_text, new_text, expected_changes):
    protocols = parse_pair(old_text, new_text)

    assert not list(find_incompatibilities(*protocols))
    assert list_changes(*protocols) == expected_changes


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_reason"),
    [
        ('"events"', '"other"', "the name 'events'"),
        ('"predicate"', '"argument"', "items.kind has changed from 'predicate' to 'argument'"),
        ("[items]", "[items]\nveridical = true", "items.veridical"),
        ("[items]", 'language = "he"\n[items]', "language has changed"),
        ('key = "time"', 'key = "tense"', "'time' is removed or has another key"),
        ("happened = true", "happened = false", "'time' has another when"),
        ('"", "high"', '"", "", "high"', "points from [1, 2, 3] to [1, 2, 3, 4]"),
        ('type = "rating"', 'type = "rating"\nfirst = 0', "to [0, 1, 2]"),
        ('type = "rating"', 'type = "rating"\nnot_applicable = "none"', "to [1, 2, 3, n/a]"),
        ("future =", "present =", "from [past, future] to [past, present]"),
        ('scale = "tense"', 'scale = "truth"', "type from choice to binary"),
        ('"unsure", "sure"', '"unsure", "fair", "sure"', "other confidence levels"),
        ('"low", "", "high"', '"High", "", "Low"', "moved the label 'High' from 3 to 1"),
        ('"yes"\nfalse = "no"', '"no"\nfalse = "yes"', "moved the label 'no' from false to true"),
        ('"unsure", "sure"', '"sure", "unsure"', "moved the label 'sure'"),
        ('of = "after", minus = "before"', 'of = "before", minus = "after"', "property 'gain'"),
    ],
)
def test_a_change_of_meaning_is_reported_with_its_reason(old_text, new_text, expected_reason):
    assert expected_reason in next(find_incompatibilities(*parse_pair(old_text, new_text)))


@pytest.mark.parametrize("protocol_name", list_builtin_protocols())
def test_a_protocol_is_compatible_with_itself(protocol_name):
    protocols = load_protocol(protocol_name), load_protocol(protocol_name)

    assert not [*find_incompatibilities(*protocols), *list_changes(*protocols)]
