"""Benchmarks of pooled labels and `crowdsem model`. tests/soak times the default training."""

import tracemalloc

import pytest
from threadpoolctl import threadpool_limits

from analysis.aggregation.pooled import compute_pooled_labels
from analysis.features.parses import add_syntax
from analysis.prediction import DEFAULT_ENCODER
from analysis.readers.labels import read_labels
from tests.analysis.crowds import read_genericity_release
from tests.analysis.prediction.release import (
    build_training_arguments,
    get_labels_path,
    get_treebank_paths,
)
from tests.analysis.prediction.toy import require_model_extra
from tests.benchmarks.bench_models import replicate_tenfold
from tests.support.measure import measure_time, run_crowdsem


@pytest.mark.parametrize("feature_column", ["lemma", "syntax"])
def test_pooled_labels(data_directory, record_metric, feature_column):
    table = read_genericity_release(data_directory, "argument")
    items = add_syntax(table.drop_duplicates("item"), get_treebank_paths(data_directory))
    items = items[["item", "annotator", *{"lemma", feature_column}]]
    table = table[["item", "annotator", "property", "value", "ridit"]]
    large_table, large_items = replicate_tenfold(table), replicate_tenfold(items)
    large_items["lemma"] += large_items["item"].str[-2:]  # Each copy has a vocabulary of its own.

    with threadpool_limits(1):
        baseline_seconds, _ = measure_time(lambda: compute_pooled_labels(table, items, binary=True))
        tenfold_seconds, labels = measure_time(
            lambda: compute_pooled_labels(large_table, large_items, binary=True)
        )
        tracemalloc.start()
        compute_pooled_labels(large_table, large_items, binary=True)
        peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()

    metric_prefix = f"Pooled labels by {feature_column}, genericity arguments"
    record_metric(f"{metric_prefix}, train + dev", baseline_seconds, "s")
    record_metric(f"{metric_prefix}, ten times that", tenfold_seconds, "s")
    record_metric(f"{metric_prefix}, ten times that: memory", peak_megabytes, "MB", maximum=2000)
    assert labels["pooled"].notna().all()


def test_training_without_an_encoder(data_directory, record_metric, tmp_path):
    require_model_extra()
    training_options = [
        "--features",
        "lexicon,syntax",
        "--lexicons",
        data_directory / "lexicons",
        "--cache",
        tmp_path,
    ]

    training_seconds, _ = run_crowdsem(
        *build_training_arguments(data_directory, "argument", tmp_path), *training_options
    )
    prediction_seconds, _ = run_crowdsem(
        "model", "predict", tmp_path, *get_treebank_paths(data_directory)
    )

    record_metric("`model train`, genericity arguments, lexicon + syntax", training_seconds, "s")
    record_metric("`model predict` with that, on train + dev", prediction_seconds, "s")


def test_a_small_study_with_the_default_encoder(data_directory, record_metric, tmp_path):
    require_model_extra()
    labels, dev_path = (
        read_labels(get_labels_path(data_directory, "argument")),
        get_treebank_paths(data_directory)[1],
    )
    labels[labels["split"] == "dev"].to_csv(tmp_path / "labels.csv", index=False)
    training_options = ["--corpus", dev_path, "--out", tmp_path, "--cache", tmp_path]

    training_seconds, _ = run_crowdsem("model", "train", tmp_path / "labels.csv", *training_options)
    prediction_seconds, peak_megabytes = run_crowdsem("model", "predict", tmp_path, dev_path)

    record_metric(
        f"`model train`, the arguments of dev, {DEFAULT_ENCODER}, empty cache",
        training_seconds,
        "s",
    )
    record_metric("`model predict` with that, on dev", prediction_seconds, "s")
    record_metric("`model predict` with that: peak memory", peak_megabytes, "MB")
