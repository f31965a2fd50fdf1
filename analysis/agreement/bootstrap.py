"""95% confidence intervals from a bootstrap over items and, if their number suffices, over
annotators.

With fewer than MIN_SAMPLED_ANNOTATORS, only the items are resampled: so small a sample does not
represent other annotators, so the interval describes these annotators on new items.

A replicate is not refitted. It shifts the estimate by the sum of the *influences* of the sampled
units, which for a model is one Newton step from the fit. Four corrections bring the coverage to its
nominal level:

- The sums are expanded by the ratio of Student's t quantile to the normal one, because their
  variance is estimated. Dividing each replicate by its own standard error instead (the bootstrap-t)
  is unstable when one unit has most of the influence.
- The noise of one judgment appears in both its item's and its annotator's influence, so the
  annotators' influences are scaled down until it is counted once.
- Chance agreement is quadratic, so its estimate for new annotators is biased upward. One Newton
  step does not capture that bias, so the interval is shifted by its known value.
- Every statistic has the form 1 − ratio, and the ratio is skewed like a Poisson count of
  disagreements. The interval is symmetric in the ratio's cube root, which removes that skew. For a
  logistic model, it is symmetric in the ratio's logarithm.

A new statistic needs only its `Influence` on log(ratio), for `Bootstrap.build_estimate`.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from analysis.agreement import Estimate, IntervalScope, Judgments
from analysis.solvers import FloatArray, sum_by_group

REPLICATE_COUNT = 1999
CONFIDENCE_LEVEL = 0.95
MIN_PAIRED_ITEMS = 10
MIN_SAMPLED_ANNOTATORS = 15
"""The effective annotator count from which an interval generalizes to new annotators."""
MAX_RESAMPLED_UNITS = 200
MAX_LOG_SHIFT = 50.0
MIN_HALF_WIDTH = 1e-9


@dataclass(frozen=True)
class Influence:
    """The change in each statistic (columns) when the weight of one unit (rows) increases by 1."""

    items: FloatArray
    annotators: FloatArray
    judgments: FloatArray

    def __add__(self, other: Self) -> Influence:
        return Influence(*map(np.add, vars(self).values(), vars(other).values(), strict=True))

    def __sub__(self, other: Self) -> Influence:
        return Influence(*map(np.subtract, vars(self).values(), vars(other).values(), strict=True))

    def __matmul__(self, gradient: FloatArray) -> Influence:
        """Return the influence on a function of the statistics that has the given `gradient`."""
        return Influence(*(unit_terms @ gradient for unit_terms in vars(self).values()))


class Bootstrap:
    """The resampler for the `judgments` of one property. `seed` seeds its replicates.

    `effective_annotator_count` is Kish's effective sample size, 1 / Σ p², where p is an annotator's
    proportion of the paired judgments. It determines `scope`.
    """

    def __init__(self, judgments: Judgments, seed: int) -> None:
        self.judgments, self.seed = judgments, seed
        is_paired = judgments.partner_counts > 0
        self.judgment_weights = is_paired / max(1, int(np.count_nonzero(is_paired)))
        self.annotator_weights = sum_by_group(judgments.annotator, self.judgment_weights)
        self.paired_item_count = int(np.count_nonzero(judgments.item_sizes > 1))
        self.has_enough_items = self.paired_item_count >= MIN_PAIRED_ITEMS
        concentration = float(self.annotator_weights @ self.annotator_weights)
        self.effective_annotator_count = round(1 / (concentration or 1), 6)
        self.scope = IntervalScope.THESE_ANNOTATORS
        if self.effective_annotator_count >= MIN_SAMPLED_ANNOTATORS:
            self.scope = IntervalScope.NEW_ANNOTATORS

    def build_estimate(
        self,
        value: float,
        influence: Influence,
        minimum: float,
        bias: float = 0,
        *,
        is_logistic: bool = False,
    ) -> Estimate:
        """Return `value` with its interval, which lies between `minimum` and 1.

        `influence` is the influence on log(1 − value). `bias` is the amount by which log(1 − value)
        is expected to exceed its value for new annotators. `is_logistic` states that `value` comes
        from a log-odds, so that the interval is symmetric in log(1 − value) itself.
        """
        half_width = self.compute_half_width(influence)
        if np.isnan(half_width):
            return Estimate(value)
        log_shifts = np.array([half_width, -half_width])
        if self.scope is IntervalScope.NEW_ANNOTATORS:
            log_shifts -= np.clip(bias, -half_width / 2, half_width / 2)
        # To first order, a shift d of log(ratio) multiplies the ratio's cube root by 1 + d / 3.
        factors = (1 + log_shifts / 3) ** 3
        if is_logistic:
            factors = np.exp(log_shifts.clip(max=MAX_LOG_SHIFT))
        bounds = 1 - (1 - value) * factors
        return Estimate(value, *bounds.clip(min(minimum, value), 1).tolist())

    def compute_half_width(self, influence: Influence) -> float:
        """Return the half-width of the interval of the one statistic that has `influence`.

        It is NaN with fewer than MIN_PAIRED_ITEMS paired items, or if the standard error is zero.
        """
        if not self.has_enough_items:
            return np.nan
        shifts = self._draw_shifts(influence.items, self.paired_item_count, stream=0)
        if self.scope is IntervalScope.NEW_ANNOTATORS:
            annotator_terms = self._isolate_annotator_terms(influence)
            shifts += self._draw_shifts(annotator_terms, self.effective_annotator_count, stream=1)
        half_width = float(np.quantile(np.abs(shifts), CONFIDENCE_LEVEL))
        return half_width if half_width >= MIN_HALF_WIDTH else np.nan

    def _isolate_annotator_terms(self, influence: Influence) -> FloatArray:
        """Return the annotator terms of `influence`, without the component that its item terms
        already include.
        """
        # Counting every annotator once more doubles each item's judgments, which resampling never
        # does. That component is proportional to an annotator's weight, and is subtracted.
        annotator_terms = influence.annotators - self.annotator_weights * influence.annotators.sum()
        judgment_terms = influence.judgments - self.judgment_weights * influence.judgments.sum()
        # An annotator is in a proportion of the pairs that is twice their weight. High leverage
        # draws the estimate toward that annotator and so understates their influence.
        annotator_terms /= np.sqrt(1 - 2 * self.annotator_weights)
        noise_variance = judgment_terms @ judgment_terms
        total_variance = annotator_terms @ annotator_terms
        if total_variance <= noise_variance:
            return np.zeros(len(annotator_terms))
        return np.asarray(annotator_terms * np.sqrt(1 - noise_variance / total_variance))

    def _draw_shifts(self, influences: FloatArray, sample_size: float, stream: int) -> FloatArray:
        """Resample `influences`, and return each replicate's sum, expanded for `sample_size` units.

        `stream` selects an independent sequence of random numbers.
        """
        # Sorting makes the replicates independent of the names of the units.
        units = np.sort(influences - influences.mean())
        if len(units) > MAX_RESAMPLED_UNITS:
            units = _bundle_units(units)
        draw_counts = _count_draws(len(units), self.seed, stream)
        probability, degrees_of_freedom = (1 + CONFIDENCE_LEVEL) / 2, sample_size - 1
        expansion = stdtrit(degrees_of_freedom, probability) / ndtri(probability)
        expansion *= np.sqrt(sample_size / degrees_of_freedom)
        return np.asarray(draw_counts @ (units - units.mean()) * expansion)


@lru_cache(maxsize=4)
def _count_draws(unit_count: int, seed: int, stream: int) -> FloatArray:
    """Return the number of times that each replicate (rows) draws each of `unit_count` units
    (columns).

    `seed` and `stream` select the random numbers.
    """
    draws = np.random.default_rng([seed, stream]).integers(
        unit_count, size=(REPLICATE_COUNT, unit_count)
    )
    draws += unit_count * np.arange(REPLICATE_COUNT)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def _bundle_units(units: FloatArray) -> FloatArray:
    """Combine the sorted `units` into MAX_RESAMPLED_UNITS values with the same sum of squares."""
    squared_units = np.append(units**2, np.zeros(-len(units) % MAX_RESAMPLED_UNITS))
    bundles: FloatArray = np.sqrt(squared_units.reshape(-1, MAX_RESAMPLED_UNITS).sum(axis=0))
    bundles[::2] *= -1
    return bundles
