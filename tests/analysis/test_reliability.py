import numpy as np
import pytest

from analysis.reliability import Remedy, assess_properties, compute_mean_reliability


def build_row(alpha, margin=0.05, **columns):
    bounds = (None, None) if alpha is None else (alpha - margin, alpha + margin)
    row = {"property": "p", "scale": "binary", "responses": 300, "items": 100, "pairs": 300}
    row |= {"alpha": alpha, "alpha_lower": bounds[0], "alpha_upper": bounds[1]}
    return row | {"raw_agreement": 0.6} | columns


def test_label_reliability_is_the_share_of_true_variance_in_simulated_means():
    rng = np.random.default_rng(0)
    sizes = np.repeat([1, 9], 50_000)
    true_values = rng.normal(size=len(sizes))
    # One judgment has unit noise variance, so its reliability is 0.5.
    means = true_values + rng.normal(size=len(sizes)) / np.sqrt(sizes)

    [reliability] = assess_properties([build_row(0.5)], {1: 50_000, 9: 50_000})

    assert reliability.value == pytest.approx(np.corrcoef(true_values, means)[0, 1] ** 2, abs=0.01)
    assert compute_mean_reliability(-0.5, 3) == 0


@pytest.mark.parametrize(
    ("row", "expected_remedy"),
    [
        (build_row(0.7), None),
        (build_row(0.7, margin=0.4), Remedy.MORE_ITEMS),
        (build_row(0.1, margin=0.4), Remedy.MORE_ITEMS),
        (build_row(0.45), Remedy.MORE_JUDGMENTS),
        (build_row(0.15), Remedy.REWORDING),
        (build_row(0.05, margin=0.3), Remedy.REWORDING),
        (build_row(-0.1), Remedy.REWORDING),
        (build_row(0.15, raw_agreement=0.95), Remedy.VARIED_ITEMS),
        (build_row(None), Remedy.VARIED_ITEMS),
        (build_row(None, pairs=0, raw_agreement=None), Remedy.OVERLAP),
    ],
)
def test_the_remedy_follows_from_alpha_and_its_interval(row, expected_remedy):
    assert assess_properties([row], {3: 100})[0].remedy is expected_remedy


def test_a_conditional_property_has_fewer_judgments_and_a_category_has_no_row():
    rows = [build_row(0.6), build_row(0.6, responses=150), build_row(0.6, scale="category")]

    properties = assess_properties(rows, {3: 100})

    assert [reliability.judgments_per_item for reliability in properties] == [3, 1.5]
