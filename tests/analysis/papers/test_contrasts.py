import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.papers.contrasts import subject_minus_object
from analysis.responses import prepare
from protocols.nonce import nonce_items
from tests.analysis.papers.studies import build_responses, simulate_transitive_study

RATING_STRATEGY = st.integers(1, 5)


def compute_contrast(responses, na_treatment="kept"):
    return subject_minus_object(responses.table).set_index("n/a").loc[na_treatment]


@given(st.lists(st.tuples(RATING_STRATEGY, RATING_STRATEGY), min_size=2, max_size=12))
def test_the_interval_matches_a_paired_t_test(pairs):
    subject_ratings, object_ratings = zip(*pairs, strict=True)
    response_rows = [
        (f"s{sentence_index}:2:1", "subj", rating)
        for sentence_index, rating in enumerate(subject_ratings)
    ]
    response_rows += [
        (f"s{sentence_index}:2:3", "obj", rating)
        for sentence_index, rating in enumerate(object_ratings)
    ]

    contrast = compute_contrast(build_responses(*response_rows))

    differences = [subject_rating - object_rating for subject_rating, object_rating in pairs]
    mean_difference = sum(differences) / len(pairs)
    if len(set(differences)) > 1:
        expected_bounds = stats.ttest_rel(subject_ratings, object_ratings).confidence_interval()
    else:
        expected_bounds = mean_difference, mean_difference
    assert contrast["difference"] == pytest.approx(mean_difference)
    assert (contrast["difference_lower"], contrast["difference_upper"]) == pytest.approx(
        tuple(expected_bounds)
    )


def test_a_token_counts_once_however_many_annotators_and_objects_it_has():
    responses = build_responses(
        ("a:2:1", "subj", 5, True, "ann"),
        ("a:2:1", "subj", 4, True, "bo"),
        ("a:2:3", "obj", 1),
        ("a:2:4", "obj", 2),
        ("a:2:6", "other", 5),
        ("a:8:7", "subj", 3),
        ("a:8:9", "obj", 3),
        ("b:2:1", "subj", 1),
    )

    assert compute_contrast(responses)[["pairs", "difference"]].tolist() == [2, 1.5]


def test_dropping_not_applicable_ratings_drops_incomplete_pairs():
    responses = build_responses(
        ("a:2:1", "subj", 5), ("a:2:3", "obj", 1, False), ("b:2:1", "subj", 5), ("b:2:3", "obj", 3)
    )

    contrast_with_na, contrast_without_na = (
        compute_contrast(responses),
        compute_contrast(responses, "dropped"),
    )

    assert (contrast_with_na["pairs"], contrast_with_na["difference"]) == (2, 3)
    assert (contrast_without_na["pairs"], contrast_without_na["difference"]) == (1, 2)
    assert pd.isna(contrast_without_na["difference_lower"])


def test_nonce_and_corpus_items_are_reported_separately():
    nonce_rows = [
        (item.id, item.function, 5 if item.function == "subj" else 1)
        for item in nonce_items(["add"], sentences_per_verb=3)
    ]

    contrast = compute_contrast(
        build_responses(*nonce_rows, ("a:2:1", "subj", 2), ("a:2:3", "obj", 3))
    )

    assert contrast[["items", "pairs", "difference"]].to_numpy().tolist() == [
        ["corpus", 1, -1],
        ["nonce", 3, 4],
    ]


def test_items_with_opaque_ids_are_paired_by_sentence_and_root():
    frame = simulate_transitive_study(20)
    expected_contrasts = subject_minus_object(prepare(frame).table)
    frame = frame.assign(
        sentence=frame["item"].str.split(":").str[0], root=2, item=pd.factorize(frame["item"])[0]
    )

    pd.testing.assert_frame_equal(subject_minus_object(prepare(frame).table), expected_contrasts)


def test_arguments_of_different_verbs_are_not_paired():
    responses = build_responses(
        ("a:2:1", "subj", 5), ("a:4:5", "obj", 1), ("x", "subj", 5), ("y", "obj", 1)
    )

    assert subject_minus_object(responses.table).empty
