"""Accuracy of the labels against the unadjusted mean when each list has its own annotators."""

import runpy

import numpy as np
import pandas as pd
import pytest

from analysis.simulation import Crowd
from tests.analysis.list_designs import (
    MAX_CORRELATION_LOSS,
    build_list_crowd,
    compute_label_table,
    correlate_with_truth,
    simulate_lists,
)

SEED_COUNT = 5
DESIGNS = {
    "2 batches, 3 of 10 annotators": ([-0.5, 0.5], 200, Crowd(10, 3)),
    "2 batches, 1 of 10 annotators": ([-0.5, 0.5], 200, Crowd(10, 1)),
    "20 lists, 3 annotators": (np.linspace(-1, 1, 20), 30, build_list_crowd(3)),
    "20 lists, 1 annotator": (np.linspace(-1, 1, 20), 30, build_list_crowd(1)),
}
LIST_COLUMNS = pytest.mark.parametrize("list_column", ["list", "no list"])


def record_gains(record_metric, description, correlations):
    """Pass to `record_metric` the `correlations` of each label minus the correlation of the mean,
    under `description`.
    """
    for column in ("label", "pooled"):
        record_metric(
            f"{description}: r of `{column}` minus the plain mean's {correlations['mean']:.3f}",
            float(correlations[column] - correlations["mean"]),
            minimum=-MAX_CORRELATION_LOSS,
        )


@LIST_COLUMNS
@pytest.mark.parametrize("judgment_count", [1, 3, 5])
def test_megaveridicality_labels_match_held_out_annotators(
    data_directory, record_metric, judgment_count, list_column
):
    replay_tool = runpy.run_path(data_directory.parent / "tools/replay.py")
    frame = pd.read_csv(data_directory / "mega/veridicality.csv.gz", dtype=str)
    frame, held_out_means = replay_tool["split_responses"](frame, judgment_count, seed=0)

    labels = compute_label_table(frame.rename(columns={"list": list_column}))

    for property_name, property_labels in labels.groupby("property"):
        description = f"{property_name}, judgments: {judgment_count}, {list_column}"
        record_gains(record_metric, description, property_labels.corrwith(held_out_means))


@LIST_COLUMNS
@pytest.mark.parametrize("scale_type", ["rating", "binary", "confidence"])
@pytest.mark.parametrize("design_name", DESIGNS)
def test_simulated_labels_match_the_truth(record_metric, design_name, scale_type, list_column):
    frames = (
        simulate_lists(*DESIGNS[design_name], scale_type, seed=seed) for seed in range(SEED_COUNT)
    )

    correlations = pd.DataFrame(
        correlate_with_truth(frame.rename(columns={"list": list_column})) for frame in frames
    )

    record_gains(record_metric, f"{design_name}, {scale_type}, {list_column}", correlations.mean())
