"""Tests of influences and interval widths. tests/soak/soak_coverage.py measures the coverage."""

from math import isnan

import numpy as np
import pytest
from scipy.special import stdtrit

from analysis.agreement import Judgments
from analysis.agreement.binary import binary_agreement
from analysis.agreement.coefficients import compute_nominal_agreement
from analysis.agreement.models import Panels
from analysis.simulation import Crowd, Traits
from tests.analysis.crowds import add_ridits, simulate_binary


def compute_width(estimate):
    return estimate.upper - estimate.lower


def fit_model(table, model):
    judgments = Judgments.from_frame(table)
    panels = Panels(judgments)
    if model == "bias":
        return panels.fit_bias_model(item_effects=True)
    pairs = panels.list_pairs()
    return panels.fit_pair_model(pairs, np.vander(judgments.ridit[pairs].prod(axis=1), 2, True))


@pytest.mark.parametrize("model_name", ["bias", "pairs"])
@pytest.mark.parametrize("sampling_unit", ["item", "annotator"])
def test_influences_are_close_to_refitting_without_the_unit(model_name, sampling_unit):
    table = simulate_binary(500, Crowd(40, 3, unevenness=0), Traits(-1, 1, 1.5))
    unit_ids = (
        table["item"].unique()
        if sampling_unit == "item"
        else Judgments.from_frame(table).annotator_names
    )
    full_model = fit_model(table, model_name)

    refitted_coefficients = [
        fit_model(table[table[sampling_unit] != unit_id], model_name).fit.coefficients
        for unit_id in unit_ids[:12]
    ]

    actual_shifts = full_model.fit.coefficients - refitted_coefficients
    influences = getattr(full_model.influence, f"{sampling_unit}s")[:12, : actual_shifts.shape[1]]
    # The bootstrap centres the influences, so only their differences matter.
    assert ((influences - actual_shifts).std(axis=0) < actual_shifts.std(axis=0) / 3).all()


def test_intervals_of_kappa_match_a_jackknife_that_recomputes_the_ridit_scores():
    table = simulate_binary(40, Crowd(8, 8), Traits(0.3, 0.6, 2.5), seed=1)
    agreement = binary_agreement(table)

    refitted_agreements = [
        binary_agreement(add_ridits(table[table["item"] != item_id]))
        for item_id in table["item"].unique()
    ]

    for statistic in ("kappa_mean", "kappa_high"):
        log_ratios = np.log([1 - getattr(fit, statistic).value for fit in refitted_agreements])
        expected_half_width = stdtrit(39, 0.975) * np.sqrt(39 * log_ratios.var())
        estimate = getattr(agreement, statistic)
        half_width = np.log((1 - estimate.value) / (1 - estimate.upper))
        assert half_width == pytest.approx(expected_half_width, rel=0.06)


def test_the_seed_changes_intervals_slightly_and_does_not_change_estimates():
    table = simulate_binary(200)

    first_estimate, repeated_estimate, other_seed_estimate = (
        binary_agreement(table, seed=seed).kappa_mean for seed in (1, 1, 2)
    )

    assert first_estimate == repeated_estimate
    assert other_seed_estimate.value == first_estimate.value
    assert (
        0
        < abs(other_seed_estimate.lower - first_estimate.lower)
        < 0.1 * compute_width(first_estimate)
    )


def test_interval_width_scales_with_the_inverse_square_root_of_sample_size():
    small_study_agreement, large_study_agreement = (
        binary_agreement(simulate_binary(500 * scale_factor, Crowd(50 * scale_factor)))
        for scale_factor in (1, 9)
    )

    for statistic in ("alpha", "kappa_mean"):
        assert (
            2
            < compute_width(getattr(small_study_agreement, statistic))
            / compute_width(getattr(large_study_agreement, statistic))
            < 4.5
        )


def test_an_interval_for_new_annotators_is_wide_for_a_small_crowd_even_with_many_items():
    small_crowd_agreement, large_crowd_agreement = (
        compute_nominal_agreement(simulate_binary(5000, crowd, Traits(sd_annotator=2)))
        for crowd in (Crowd(20, unevenness=0), Crowd(600))
    )

    assert compute_width(small_crowd_agreement.alpha) > 2 * compute_width(
        large_crowd_agreement.alpha
    )


def test_fewer_than_ten_items_give_estimates_without_intervals():
    agreement = binary_agreement(simulate_binary(9, Crowd(6, 6)))

    assert not isnan(agreement.alpha.value)
    assert np.isnan([agreement.alpha.lower, agreement.kappa_mean.lower, agreement.p_e_lower]).all()
    assert "Intervals need 10 items" in agreement.note
