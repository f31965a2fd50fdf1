"""Tests of the labels of studies in which each list has its own annotators."""

import io

import numpy as np
import pandas as pd
import pytest

from analysis import export, prepare
from analysis.simulation import Crowd
from tests.analysis.crowds import shuffle_and_rename
from tests.analysis.list_designs import (
    MAX_CORRELATION_LOSS,
    build_list_crowd,
    compute_label_table,
    correlate_with_truth,
    simulate_lists,
)

LIST_EFFECTS = np.linspace(-1, 1, 12)


def compute_list_difference(frame, column):
    """Return the mean of the label `column` in list 1 of `frame`, minus its mean in list 0."""
    labels = compute_label_table(frame)[column].droplevel("property")
    return labels.groupby(labels.index.str.startswith("list 1 ")).mean().diff().iloc[-1]


@pytest.mark.parametrize("list_column", ["list", "batch", "ignored"])
@pytest.mark.parametrize("column", ["label", "pooled"])
def test_the_difference_between_two_batches_with_different_workers_is_kept(list_column, column):
    frame = simulate_lists([-0.5, 0.5], 200, Crowd(8, 3), "rating", bias_sd=0.2)

    difference = compute_list_difference(frame.rename(columns={"list": list_column}), column)

    assert difference == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("scale_type", ["rating", "binary", "confidence"])
@pytest.mark.parametrize(("redundancy", "list_column"), [(1, "list"), (3, "list"), (3, "ignored")])
def test_labels_of_lists_are_as_accurate_as_the_plain_mean(scale_type, redundancy, list_column):
    frame = simulate_lists(LIST_EFFECTS, 80, build_list_crowd(redundancy), scale_type, bias_sd=0.2)

    correlations = correlate_with_truth(frame.rename(columns={"list": list_column}))

    assert correlations.min() > correlations["mean"] - MAX_CORRELATION_LOSS


@pytest.mark.parametrize("scale_type", ["rating", "binary"])
def test_bias_is_removed_within_a_declared_list_even_through_the_long_export(scale_type):
    frame = simulate_lists([0], 400, Crowd(10, 1), scale_type, bias_sd=1)
    exported_frame = pd.read_csv(io.StringIO(export("long", prepare(frame))))

    correlations = correlate_with_truth(exported_frame.assign(truth=frame["truth"]))

    assert correlations[["label", "pooled"]].min() > correlations["mean"] + 0.05


def test_an_annotator_who_works_on_both_lists_does_not_remove_their_difference():
    frame = simulate_lists([-0.5, 0.5], 200, build_list_crowd(3), "rating", bias_sd=0)
    frame = frame.drop(columns="list")
    frame["annotator"] = frame["annotator"].replace("list 1 simulated-1", "list 0 simulated-1")

    assert compute_list_difference(frame, "label") == pytest.approx(1, abs=0.15)
    assert compute_list_difference(frame, "pooled") == pytest.approx(1, abs=0.2)


def test_balanced_lemmas_show_that_single_judgments_were_assigned_at_random():
    frame = simulate_lists([0], 1500, Crowd(12, 1), "rating", bias_sd=1)
    frame["lemma"] = pd.qcut(frame["truth"], 3, labels=False).astype(str)

    pooled_labels = compute_label_table(frame.drop(columns="list"))["pooled"]

    pd.testing.assert_series_equal(pooled_labels, compute_label_table(frame)["pooled"])


@pytest.mark.parametrize("answers", [("true", "false"), ("event", "state")])
def test_a_label_without_confidence_is_graded_by_the_size_of_the_majority(answers):
    majority_sizes = np.arange(40) % 4
    frame = pd.DataFrame(
        (f"item {index:02}", f"annotator {offset}", "p", answers[(index // 4 + offset) % 3 >= size])
        for index, size in enumerate(majority_sizes.tolist())
        for offset in range(3)
    ).set_axis(["item", "annotator", "property", "response"], axis="columns")

    labels = compute_label_table(frame)["label"].unstack().iloc[:, 0].groupby(majority_sizes)

    assert (labels.min().to_numpy()[1:] > labels.max().to_numpy()[:-1] + 0.5).all()
    assert labels.max()[1] < 0 < labels.min()[2]


@pytest.mark.parametrize("scale_type", ["rating", "binary", "confidence"])
def test_labels_of_lists_are_invariant_to_row_order_and_names(scale_type):
    frame = simulate_lists(LIST_EFFECTS[::3], 30, Crowd(4, 2), scale_type)
    renamed_frame, new_item_ids = shuffle_and_rename(frame.assign(list=9 - frame["list"]), 0)

    expected_labels = compute_label_table(frame).rename(new_item_ids)

    pd.testing.assert_frame_equal(
        compute_label_table(renamed_frame), expected_labels, atol=1e-4, check_like=True
    )


def test_a_test_split_without_train_or_dev_is_fitted_with_the_other_items():
    frame = simulate_lists([0], 60, Crowd(5, 2), "confidence")
    splits = np.where(frame["item"].str.endswith("0"), "test", "")

    pd.testing.assert_frame_equal(
        compute_label_table(frame.assign(split=splits)), compute_label_table(frame)
    )
