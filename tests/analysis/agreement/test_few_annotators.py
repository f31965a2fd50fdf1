"""Tests of confidence intervals with few annotators. tests/soak/soak_coverage.py is the full
simulation.
"""

import numpy as np
import pytest

from analysis.agreement.binary import binary_agreement
from analysis.agreement.coefficients import compute_nominal_agreement, compute_ordinal_agreement
from analysis.sections import interpret_alpha
from tests.analysis.panels import compute_jackknife, draw_panel


def test_three_careful_annotators_read_as_reliable():
    agreement = binary_agreement(draw_panel(3, sd_item=16).simulate_study(seed=0))

    alpha = agreement.alpha
    assert 0.8 < alpha.lower < alpha.value < alpha.upper < 0.97
    assert interpret_alpha(alpha.value, alpha.lower) == "Reliable"
    # The 2019 κ's interval is wider than α's, since it includes the ridit scores' sampling error.
    assert 0.667 < agreement.kappa_mean.lower < agreement.kappa_mean.upper <= 1
    assert agreement.interval_scope == "these annotators"
    assert "describe these annotators" in agreement.note


@pytest.mark.parametrize("annotator_count", [3, 5, 10, 16, 30])
def test_a_careless_annotator_leaves_the_interval_near_the_jackknifes(annotator_count):
    table = draw_panel(annotator_count, careless_count=1, sd_item=12).simulate_study(seed=0)
    expected_alpha, jackknife_width = compute_jackknife(table)

    alpha = compute_nominal_agreement(table).alpha

    assert alpha.value == pytest.approx(expected_alpha)
    assert alpha.upper - alpha.lower < 1.5 * jackknife_width


def test_intervals_cover_the_alpha_of_the_same_annotators_on_many_items():
    coverage_indicators = []
    for panel_seed, design in enumerate([(2, 0), (3, 1), (5, 0), (10, 1)]):
        panel = draw_panel(*design, item_count=60, seed=panel_seed)
        true_alpha, _ = compute_jackknife(panel.simulate_study(seed=1000, scale_factor=200))
        for seed in range(50):
            alpha = compute_nominal_agreement(panel.simulate_study(seed), seed=seed).alpha
            coverage_indicators.append(alpha.lower <= true_alpha <= alpha.upper)

    assert 0.9 <= np.mean(coverage_indicators) <= 0.98


def test_the_scope_depends_on_the_workload_and_not_on_the_head_count():
    table = draw_panel(20).simulate_study(seed=0)
    uneven_table = table[(table["annotator"] < 2) | (table["item"] < 5)]

    assert compute_nominal_agreement(table).interval_scope == "new annotators"
    assert compute_nominal_agreement(uneven_table).interval_scope == "these annotators"


@pytest.mark.parametrize("annotator_count", [2, 3, 16])
@pytest.mark.parametrize("sd_item", [0, 8])
def test_no_bound_lies_outside_its_range(annotator_count, sd_item):
    panel = draw_panel(annotator_count, careless_count=1, item_count=12, sd_item=sd_item)
    minimums = {"alpha": -1 / (annotator_count - 1), "raw_agreement": 0, "p_e": 0.5}
    minimums |= dict.fromkeys(["kappa_fleiss", "kappa_mean", "kappa_weighted"], -1)

    for seed in range(3):
        table = panel.simulate_study(seed)
        for agreement in (
            binary_agreement(table),
            compute_ordinal_agreement(table.assign(value=table["rating"])),
        ):
            row = agreement.to_row()
            for statistic in (statistic for statistic in minimums if statistic in row):
                assert not row[f"{statistic}_lower"] < min(minimums[statistic], row[statistic])
                assert not row[f"{statistic}_upper"] > 1
