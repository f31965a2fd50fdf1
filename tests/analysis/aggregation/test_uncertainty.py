import pandas as pd
import pytest

from analysis.aggregation import compute_label_uncertainty
from protocols.question_types import MeasurementLevel, Scale
from protocols.question_types.binary import BinaryScale
from protocols.question_types.rating import RatingScale

SCALES = {"alive": BinaryScale(), "size": RatingScale(labels=[""] * 5)}


class UnitIntervalScale(Scale):
    level = MeasurementLevel.INTERVAL

    @property
    def bounds(self):
        return 0, 1


def build_labels(response_counts, disagreement, applicable=1.0, mean=3.0):
    label_columns = {
        "responses": response_counts,
        "disagreement": disagreement,
        "applicable": applicable,
    }
    return pd.DataFrame(label_columns).assign(property="size", mean=mean, pooled=3.0, pooled_sd=1.0)


def test_binary_uncertainty_is_twice_the_probability_of_the_wrong_sign():
    labels = pd.DataFrame({"property": "alive", "pooled": [0, 1.96, -3.92], "pooled_sd": [1, 1, 2]})

    assert compute_label_uncertainty(labels, SCALES).tolist() == pytest.approx(
        [1, 0.05, 0.05], abs=1e-4
    )


def test_rating_uncertainty_increases_with_variance_and_with_fewer_judgments():
    uncertainty = compute_label_uncertainty(
        build_labels([3, 1, 3, 9], [0.6, None, 0.0, 0.0]), SCALES
    )

    assert uncertainty[0] > uncertainty[2] > uncertainty[3]
    assert uncertainty[1] > uncertainty[2]


def test_interval_uncertainty_equals_that_of_the_same_values_on_five_points():
    labels = build_labels([3, 1, 3, 9], [0.6, None, 0.1, 0.0])

    uncertainty = compute_label_uncertainty(labels, {"size": UnitIntervalScale(type="unit")})

    assert uncertainty.tolist() == pytest.approx(compute_label_uncertainty(labels, SCALES).tolist())


def test_a_single_rating_has_an_uncertainty_unless_it_is_not_applicable():
    labels = build_labels([1, 1, 1], float("nan"), [1.0, 1.0, 0.0], [1.0, 5.0, float("nan")])

    assert compute_label_uncertainty(labels, SCALES).notna().tolist() == [True, True, False]
