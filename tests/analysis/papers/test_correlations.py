import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis.papers.correlations import by_property, corners, correlations
from tests.analysis.papers.studies import melt_labels


@given(st.integers(0, 1000), st.integers(14, 60))
def test_r_and_its_interval_match_scipy_on_items_with_both_labels(seed, item_count):
    label_matrix = pd.DataFrame(
        np.random.default_rng(seed).normal(size=(item_count, 2)), columns=["a", "b"]
    )
    label_matrix.loc[:1, "a"] = label_matrix.loc[2:3, "b"] = np.nan
    expected_correlation = stats.pearsonr(label_matrix["a"][4:], label_matrix["b"][4:])

    (row,) = correlations(by_property(melt_labels(label_matrix))).itertuples()

    assert (row.first, row.second, row.items) == ("a", "b", item_count - 4)
    assert (row.r, row.r_lower, row.r_upper) == pytest.approx(
        (expected_correlation.statistic, *expected_correlation.confidence_interval()), abs=1e-6
    )


def test_constant_rare_and_same_question_pairs_are_omitted():
    label_values = np.arange(20.0)
    label_matrix = pd.DataFrame(
        {
            "tense:past": label_values,
            "tense:present": -label_values,
            "constant": 0.1,
            "rare": np.where(label_values < 5, label_values, np.nan),
            "kind": label_values**2,
        }
    )

    property_pairs = correlations(label_matrix)[["first", "second"]].to_numpy().tolist()

    assert property_pairs == [["tense:past", "kind"], ["tense:present", "kind"]]


@pytest.fixture
def symmetric_labels():
    labels_by_item = {"ne": (3, 3), "se": (3, -3), "nw": (-3, 3), "sw": (-3, -3)}
    labels_by_item |= {"east": (9, 0.5), "west": (-9, -0.5), "north": (0.5, 9), "south": (-0.5, -9)}
    labels_by_item |= {"ne too": (2, 2), "sw too": (-2, -2)}
    return pd.DataFrame.from_dict(labels_by_item, orient="index", columns=["a", "b"]).astype(float)


def test_an_example_is_extreme_on_both_properties(symmetric_labels):
    corner_examples = corners(symmetric_labels, correlations(symmetric_labels), {}, count=1)

    assert dict(zip(corner_examples["corner"], corner_examples["item"], strict=True)) == {
        "high a, high b": "ne",
        "high a, low b": "se",
        "low a, high b": "nw",
        "low a, low b": "sw",
    }


def test_examples_prefer_items_with_a_text_and_have_no_duplicate_text(symmetric_labels):
    texts_by_item = {"ne too": "Same.", "east": "Same.", "north": "Other."}

    texts_by_corner = (
        corners(symmetric_labels, correlations(symmetric_labels), texts_by_item)
        .groupby("corner")["text"]
        .agg(list)
    )

    assert texts_by_corner["high a, high b"] == ["Same.", "Other."]
    assert texts_by_corner["high a, low b"] == [""]
