"""The prediction scores of Govindarajan, Van Durme and White (2019).

    ρ   = Pearson's correlation between labels and predictions
    R1  = 1 − MAE / MAE₀
    wR1 = Σ MAE₀·R1 / Σ MAE₀, over the properties

MAE is the mean absolute error, and MAE₀ is the MAE of always predicting the median label. A score
that is undefined, as when all labels are equal, is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from analysis.solvers import FloatArray


@dataclass(frozen=True)
class Score:
    """The scores of one property."""

    name: str
    item_count: int
    rho: float
    mae: float
    baseline_mae: float

    @classmethod
    def from_predictions(cls, name: str, labels: FloatArray, predictions: FloatArray) -> Self:
        """Score the `predictions` of the property `name` on the items with non-NaN `labels`."""
        has_label = ~np.isnan(labels)
        labels, predictions = labels[has_label], predictions[has_label]
        if not len(labels):
            return cls(name, 0, np.nan, np.nan, np.nan)
        has_variance = np.ptp(labels) > 0 and np.ptp(predictions) > 0
        rho = float(np.corrcoef(labels, predictions)[0, 1]) if has_variance else np.nan
        errors = (float(np.abs(labels - y).mean()) for y in (predictions, np.median(labels)))
        return cls(name, len(labels), rho, *errors)

    @property
    def r1(self) -> float:
        """The score R1 = 1 − MAE / MAE₀."""
        return 1 - self.mae / self.baseline_mae if self.baseline_mae > 0 else np.nan


@dataclass(frozen=True)
class Scores:
    """The scores of several properties."""

    properties: tuple[Score, ...]

    @classmethod
    def from_predictions(
        cls, names: Sequence[str], labels: FloatArray, predictions: FloatArray
    ) -> Self:
        """Score `predictions` against `labels`. Both are matrices of items by the properties in
        `names`.
        """
        return cls(tuple(map(Score.from_predictions, names, labels.T, predictions.T, strict=True)))

    @property
    def mean_rho(self) -> float:
        """The mean of ρ over the properties for which it is defined."""
        correlations = [score.rho for score in self.properties if not np.isnan(score.rho)]
        return fmean(correlations) if correlations else np.nan

    @property
    def weighted_r1(self) -> float:
        """The weighted mean wR1 over the properties for which R1 is defined."""
        scores = [score for score in self.properties if score.baseline_mae > 0]
        weights = [score.baseline_mae for score in scores]
        return fmean([score.r1 for score in scores], weights) if scores else np.nan
