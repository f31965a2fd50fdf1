"""Accuracy of pooled labels against the responses of held-out annotators."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis.aggregation.pooled import compute_pooled_labels
from analysis.features.parses import add_syntax
from analysis.readers import read_responses
from tests.analysis.crowds import RELEASE_PREFIXES, read_genericity_release
from tests.analysis.prediction.release import get_treebank_paths

KEY_COLUMNS = ["item", "property"]
COLUMNS = [
    *KEY_COLUMNS,
    "annotator",
    "response",
    "confidence",
    "split",
    "lemma",
    "sentence",
    "root",
]


@pytest.fixture(scope="module")
def long_table_paths(data_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("long")
    for item_kind in RELEASE_PREFIXES:
        table = read_genericity_release(data_directory, item_kind)[COLUMNS].astype(
            {"confidence": int}
        )
        table.to_csv(output_directory / f"{item_kind}.csv", index=False)
    return sorted(output_directory.iterdir())


@pytest.mark.parametrize(
    ("feature_source", "judgment_count", "min_auc"),
    [("lemmas", 1, 0.64), ("corpus", 1, 0.68), ("corpus", 2, 0.68)],
)
def test_pooled_binary_labels_reach_the_minimum_auc(
    data_directory, long_table_paths, record_metric, feature_source, judgment_count, min_auc
):
    corpus_options = (
        [f"--corpus={corpus_path}" for corpus_path in get_treebank_paths(data_directory)]
        if feature_source == "corpus"
        else []
    )
    script_path = data_directory.parent / "tools/heldout.py"
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    script_output = subprocess.check_output(
        [
            sys.executable,
            script_path,
            *long_table_paths,
            f"--judgments={judgment_count}",
            *corpus_options,
        ],
        env=os.environ | {"PATH": search_path},
        text=True,
    )

    auc_by_method = {
        method_name: float(metric_value)
        for method_name, metric_value in (
            output_field.split("=") for output_field in script_output.split()
        )
    }
    description = f"Held-out AUC, {feature_source}, judgments: {judgment_count}"
    record_metric(f"{description}: `pooled`", auc_by_method["pooled"], minimum=min_auc)
    record_metric(f"{description}: `label`", auc_by_method["label"], "")
    record_metric(f"{description}: the vote", auc_by_method["vote"], "")


def compute_errors(rating_rows):
    return pd.Series(
        {
            (column, metric_name): metric_value
            for column in ("value", "pooled")
            for metric_name, metric_value in {
                "r": rating_rows[column].corr(rating_rows["held_out"]),
                "RMSE": np.sqrt(((rating_rows[column] - rating_rows["held_out"]) ** 2).mean()),
                "MAE": (rating_rows[column] - rating_rows["held_out"]).abs().mean(),
            }.items()
        }
    )


@pytest.mark.parametrize("feature_source", ["lemmas", "corpus"])
def test_pooled_ratings_have_lower_error_than_single_ratings(
    data_directory, record_metric, feature_source
):
    """For items with two applicable ratings, hold out each rating and predict it from the other.

    `feature_source` selects lemma features alone or with corpus syntax.
    """
    responses = read_responses(data_directory / "protoroles/protoroles_eng_ud1.2_11082016.tsv.gz")
    items = responses.items.reset_index()
    items = (
        add_syntax(items, get_treebank_paths(data_directory))
        if feature_source == "corpus"
        else items
    )
    table = responses.table
    table = table.loc[
        table["applicable"] & table["value"].notna(), [*KEY_COLUMNS, "annotator", "value"]
    ]
    table = table.sample(frac=1, random_state=0)
    rating_ranks, rating_counts = (
        table.groupby(KEY_COLUMNS).cumcount(),
        table.groupby(KEY_COLUMNS)["value"].transform("size"),
    )
    property_metrics = []
    for held_out_rank in range(2):
        is_held_out = (rating_counts == 2) & (rating_ranks == held_out_rank)
        training_rows, test_rows = (
            table[~is_held_out],
            table.loc[is_held_out, [*KEY_COLUMNS, "value"]],
        )
        rating_rows = test_rows.rename(columns={"value": "held_out"}).merge(
            training_rows, on=KEY_COLUMNS
        )
        rating_rows = rating_rows.merge(
            compute_pooled_labels(training_rows, items, binary=False), on=KEY_COLUMNS
        )
        property_metrics += [
            compute_errors(property_rows)
            for _, property_rows in rating_rows.groupby("property")
            if len(property_rows) >= 500
        ]

    property_metrics = pd.DataFrame(property_metrics)
    for (column, metric_name), metric_value in property_metrics.mean().items():
        predictor_name = "`pooled`" if column == "pooled" else "the one rating"
        record_metric(
            f"Against the other rating, {feature_source}: {metric_name} of {predictor_name}",
            float(metric_value),
            "",
        )
    assert (property_metrics["pooled", "RMSE"] < property_metrics["value", "RMSE"]).all()
    assert property_metrics["pooled", "r"].mean() > property_metrics["value", "r"].mean()
