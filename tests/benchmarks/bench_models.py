"""CPU time of the mixed models against lme4, and of the statistics on small and large studies."""

from time import process_time

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from analysis.aggregation.adjusted import compute_adjusted_ratings
from analysis.aggregation.normalized import compute_normalized_labels
from analysis.agreement.binary import binary_agreement
from analysis.agreement.coefficients import compute_ordinal_agreement
from analysis.simulation import Crowd
from tests.analysis.crowds import (
    RELEASE_PREFIXES,
    find_lme4_mismatches,
    read_genericity_release,
    run_lme4,
    simulate_binary,
    simulate_ratings,
)


def measure_cpu_time(estimator, table):
    with threadpool_limits(1):
        start_time = process_time()
        result = estimator(table)
        return process_time() - start_time, result


def fit_all_properties(table):
    return {
        property_name: binary_agreement(property_table)
        for property_name, property_table in table.groupby("property")
    }


def replicate_tenfold(table):
    """Return ten copies of `table`, with ten times the annotators and one connected design."""
    hit_indices = pd.factorize(table["item"])[0] // 10
    annotator_indices = pd.factorize(table["annotator"])[0]
    annotator_offsets = np.random.default_rng(0).integers(
        10, size=(hit_indices.max() + 1, annotator_indices.max() + 1)
    )
    table_copies = (
        table.assign(
            item=table["item"] + f"/{copy_index}",
            annotator=10 * annotator_indices
            + (copy_index + annotator_offsets[hit_indices, annotator_indices]) % 10,
        )
        for copy_index in range(10)
    )
    return pd.concat(table_copies, ignore_index=True)


@pytest.mark.parametrize("item_kind", RELEASE_PREFIXES)
def test_model_fit_time_against_lme4(data_directory, record_metric, tmp_path, item_kind):
    table = read_genericity_release(data_directory, item_kind)

    lme4_fits = run_lme4(data_directory, table, tmp_path)
    # One run of half a second varies by 50%, so this is the median of five.
    timed_runs = [measure_cpu_time(fit_all_properties, table) for _ in range(5)]
    median_seconds, fits_by_property = sorted(timed_runs, key=lambda timed_run: timed_run[0])[2]

    speedup = float(lme4_fits["seconds"].sum() / median_seconds)
    record_metric(
        f"Six fits, {item_kind}s, train + dev: lme4", float(lme4_fits["seconds"].sum()), "s"
    )
    record_metric(
        f"Six fits, {item_kind}s, train + dev: ours, with α and intervals", median_seconds, "s"
    )
    record_metric(
        f"Six fits, {item_kind}s, train + dev: our speed over lme4's", speedup, "×", minimum=20
    )
    assert not any(
        find_lme4_mismatches(fit, lme4_fits.loc[property_name])
        for property_name, fit in fits_by_property.items()
    )


@pytest.mark.parametrize(
    ("description", "estimator"),
    [
        ("Six fits with intervals", fit_all_properties),
        ("Normalized labels", compute_normalized_labels),
    ],
)
def test_cpu_time_at_tenfold_scale(data_directory, record_metric, description, estimator):
    table = read_genericity_release(data_directory, "argument")[
        ["item", "annotator", "property", "value", "ridit"]
    ]

    baseline_seconds, _ = measure_cpu_time(estimator, table)
    tenfold_seconds, _ = measure_cpu_time(estimator, replicate_tenfold(table))

    record_metric(f"{description}, arguments, train + dev", baseline_seconds, "s")
    record_metric(
        f"{description}, ten times that with ten times the annotators", tenfold_seconds, "s"
    )


@pytest.mark.parametrize(
    ("item_count", "annotator_count", "redundancy"),
    [(100, 10, 3), (100_000, 5_000, 3), (5_000, 1_000, 10), (10, 3_000, 3_000)],
)
def test_cpu_time_for_one_simulated_property(
    record_metric, item_count, annotator_count, redundancy
):
    crowd_parameters = Crowd(annotator_count, redundancy)
    design_description = (
        f"{item_count:,} items, {annotator_count:,} annotators, {redundancy:,} per item"
    )

    binary_seconds, agreement = measure_cpu_time(
        binary_agreement, simulate_binary(item_count, crowd_parameters)
    )
    rating_seconds, _ = measure_cpu_time(
        lambda rating_table: (
            compute_ordinal_agreement(rating_table),
            compute_adjusted_ratings(rating_table),
        ),
        simulate_ratings(item_count, crowd_parameters),
    )

    record_metric(f"True/false agreement, {design_description}", binary_seconds, "s")
    record_metric(f"Rating agreement and labels, {design_description}", rating_seconds, "s")
    assert agreement.kappa_mean.lower < agreement.kappa_mean.upper
