"""Simulated studies by a fixed panel of annotators, and a jackknife that gives reference
intervals.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.simulation import CONFIDENCE_THRESHOLDS, Crowd, assign_items
from tests.analysis.crowds import add_ridits

RATING_THRESHOLDS = (-3, -1, 1, 3)


@dataclass(frozen=True)
class Panel:
    """Annotators with fixed `biases`. The responses of the annotators in the mask `is_careless` are
    independent of the item.

    `is_assigned` has one row for each item and one column for each annotator.
    """

    biases: np.ndarray
    is_careless: np.ndarray
    is_assigned: np.ndarray
    sd_item: float

    def simulate_study(self, seed, scale_factor=1):
        """Return a long table with a binary `value`, its `ridit`, and a `rating` from 0 to 4.

        `seed` seeds the items and the noise. The assignment is repeated `scale_factor` times.
        """
        rng = np.random.default_rng([seed, 2])
        item, annotator = np.nonzero(np.tile(self.is_assigned, (scale_factor, 1)))
        item_effects = rng.normal(0.3, self.sd_item, item.max() + 1)[item]
        scores = np.where(self.is_careless[annotator], 0, item_effects + self.biases[annotator])
        scores += rng.logistic(size=len(item))
        certainty = np.abs(scores) + rng.normal(size=len(item))
        table = pd.DataFrame({"item": item, "annotator": annotator, "property": "p"}).assign(
            value=(scores > 0).astype(float),
            confidence=np.searchsorted(CONFIDENCE_THRESHOLDS, certainty) + 1,
            rating=np.searchsorted(RATING_THRESHOLDS, scores),
        )
        return add_ridits(table)


def draw_panel(
    annotator_count, careless_count=0, *, redundancy=None, item_count=200, sd_item=2.5, seed=0
):
    """Return a panel of `annotator_count` annotators, of whom `careless_count` are careless.

    Each of `item_count` items gets `redundancy` judgments, in HITs; by default one from each
    annotator. `sd_item` is the standard deviation of the item effects in log-odds, and `seed` seeds
    the biases and the assignment.
    """
    crowd = Crowd(annotator_count, redundancy or annotator_count, unevenness=0)
    assignments = assign_items(item_count, crowd, seed=seed)
    is_assigned = pd.crosstab(assignments["item"], assignments["annotator"]).to_numpy(bool)
    biases = np.random.default_rng([seed, 3]).normal(0, 0.6, is_assigned.shape[1])
    return Panel(biases, np.arange(len(biases)) < careless_count, is_assigned, sd_item)


def compute_item_coincidences(value_counts):
    """Return each item's coincidence matrix, from `value_counts` by item (rows) and value."""
    diagonals = value_counts[..., None] * np.eye(value_counts.shape[-1])
    products = value_counts[..., None] * value_counts[..., None, :] - diagonals
    return products / np.maximum(value_counts.sum(axis=-1) - 1, 1)[..., None, None]


def compute_alpha(coincidences):
    """Return ordinal α for each matrix in `coincidences`. For two values it equals nominal α."""
    marginals = coincidences.sum(axis=-1)
    midranks = marginals.cumsum(axis=-1) - marginals / 2
    distances = (midranks[..., None] - midranks[..., None, :]) ** 2
    expected_sums = (marginals[..., None] * marginals[..., None, :] * distances).sum(axis=(-2, -1))
    observed_sums = (coincidences * distances).sum(axis=(-2, -1))
    return 1 - (marginals.sum(axis=-1) - 1) * observed_sums / expected_sums


def compute_jackknife(table):
    """Return α of `value` in `table`, and the width of its normal 95% jackknife interval.

    The variance is the sum of the jackknife variance over items and, with more than two annotators,
    the jackknife variance over annotators.
    """
    indices = tuple(table[column].to_numpy(int) for column in ("annotator", "item", "value"))
    indicators = np.zeros([index.max() + 1 for index in indices])
    indicators[indices] = 1
    value_counts = indicators.sum(axis=0)
    item_coincidences = compute_item_coincidences(value_counts)
    coincidences = item_coincidences.sum(axis=0)
    replicate_sets = [coincidences - item_coincidences]
    if len(indicators) > 2:
        replicate_sets.append(compute_item_coincidences(value_counts - indicators).sum(axis=1))
    variance = sum(
        (len(replicates) - 1) * compute_alpha(replicates).var() for replicates in replicate_sets
    )
    return float(compute_alpha(coincidences)), 2 * 1.96 * np.sqrt(variance)
