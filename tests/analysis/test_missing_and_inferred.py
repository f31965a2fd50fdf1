"""Tests of missing responses, and of the note on the scales that are inferred without a
protocol.
"""

import pytest

from analysis import analyze, prepare, read_responses
from protocols.errors import InputError
from tests.analysis.studies import MIXED_PROTOCOL
from tests.analysis.test_responses import build_frame

RATINGS = [1, 2, 3, 4, 5] * 2


@pytest.mark.parametrize("valid_responses", [RATINGS, [True, False], ["state", "event"]])
@pytest.mark.parametrize("cell", [None, " ", "null", "NULL", "NaN", "NA", "#N/A", "<NA>", "\\N"])
def test_a_missing_response_is_left_out_and_counted(valid_responses, cell):
    responses = prepare(build_frame([cell, *valid_responses, cell]))

    assert responses.table.equals(prepare(build_frame([None, *valid_responses])).table)
    assert len(responses.table) == len(valid_responses)
    assert responses.notes[0].startswith("Left out 2 missing responses: ")


@pytest.mark.parametrize("cell", ["None", "undefined", "."])
def test_a_word_for_nothing_is_a_category_only_among_categories(cell):
    assert len(prepare(build_frame([*RATINGS, cell])).table) == len(RATINGS)
    assert cell in prepare(build_frame(["state", "event", cell])).scales["p"].values


def test_a_value_of_the_protocols_scale_is_not_missing():
    frame = build_frame(["None", "null", "N/A", "null"], ["sense", "sense", "after", "after"])

    responses = prepare(frame, MIXED_PROTOCOL)

    assert responses.table[["item", "response"]].to_numpy().tolist() == [["i0", "none"], ["i2", ""]]
    assert responses.notes == ("Left out 2 missing responses: 'null' (2).",)


def test_an_inapplicable_row_without_a_rating_is_kept():
    frame = build_frame([2, "null", -9, -9], applicable=[True, False, False, True])

    table = prepare(frame, missing=[-9]).table

    assert table[["response", "applicable"]].to_numpy().tolist() == [
        ["2", True],
        *[["", False]] * 2,
    ]


def test_the_answer_after_a_missing_one_counts():
    assert prepare(build_frame(["null", 4], item="i")).table["value"].tolist() == [4]


def test_a_property_with_only_missing_responses_has_no_inferred_scale():
    assert list(prepare(build_frame([4, "null", ""], ["p", "q", ""])).scales) == ["p"]


def test_a_table_of_only_missing_responses_is_rejected():
    with pytest.raises(InputError, match=r"nothing but 2 missing responses: empty \(1\), 'NA'"):
        prepare(build_frame(["NA", None]))


@pytest.mark.parametrize(
    ("valid_responses", "codes"),
    [
        (RATINGS, ["-1"]),
        (RATINGS, ["-2", "-1"]),
        (RATINGS, ["9"]),
        (RATINGS, ["8", "9"]),
        (RATINGS, ["99"]),
        (RATINGS, ["no opinion"]),
        ([*RATINGS, 6, 7], ["9"]),
        ([0, *RATINGS], ["-9"]),
        ([-2, -1, 0, 1, 2] * 2, ["9"]),
        ([0, 1] * 5, ["9"]),
    ],
)
def test_a_code_apart_from_the_scale_is_named_until_it_is_declared(valid_responses, codes):
    frame = build_frame([*valid_responses, *codes * 2])

    with pytest.raises(InputError, match=f"is '{codes[0]}', but must be .* --missing"):
        prepare(frame)
    responses = prepare(frame, missing=codes)

    assert responses.table["value"].tolist() == valid_responses
    assert responses.scales == prepare(build_frame(valid_responses)).scales


@pytest.mark.parametrize(
    "ratings", [[-2, -1, 1, 2], [-2, 0, 1, 2, 3], [-1, 0, 1, 2, 3], [1, 2, 3, 4, 7], [1, 5, 9]]
)
def test_a_bipolar_or_sparse_scale_has_no_code(ratings):
    assert prepare(build_frame(ratings)).scales["p"].bounds == (ratings[0], ratings[-1])


def test_a_declared_code_matches_any_spelling_and_an_unused_one_is_reported():
    frame = build_frame([*RATINGS, "-1.0", "−1", "Don't Know"])

    responses = prepare(frame, missing=["-1", "don't know", "77"])

    assert len(responses.table) == len(RATINGS)
    assert responses.notes[1] == "'77' is declared missing, but no response has it."


def test_a_recurring_word_beside_yes_and_no_is_a_category_but_a_misspelling_is_not():
    yes_and_no = ["yes", "no"] * 10

    scale = prepare(build_frame([*yes_and_no, "maybe", "Maybe"])).scales["p"]

    assert scale.values == ("maybe", "no", "yes")
    with pytest.raises(InputError, match="is 'yess', but must be true or false"):
        prepare(build_frame([*yes_and_no, "yess", "yess"]))


def test_every_inferred_scale_is_stated():
    frame = build_frame([True, False, 2, 6, "N/A", "state", "None"], [*"abcccdd"])

    assert prepare(frame).notes == (
        "Inferred without a protocol: true/false judgments for a, b; ratings from 2 to 6 or N/A "
        "for c; choices among 2 categories ('None', 'state') for d.",
    )


@pytest.mark.parametrize(
    ("file_name", "options", "response_count", "expected_alpha"),
    [
        ("22-yes-maybe-no.csv", {}, 48, 0.694947),
        ("24-null-rating.csv", {}, 46, 0.857183),
        ("25-no-opinion-code.csv", {"missing": ["-1"]}, 44, 0.833042),
    ],
)
def test_files_of_other_tools_give_the_reference_alpha(
    data_directory, file_name, options, response_count, expected_alpha
):
    responses = read_responses(data_directory / "field-reports" / file_name, **options)

    agreement = analyze(responses, agreement_only=True).agreement

    assert len(responses.table) == response_count
    assert agreement["alpha"].iloc[0] == pytest.approx(expected_alpha, abs=1e-6)
