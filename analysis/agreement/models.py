"""The two logistic mixed models of binary responses, and the chance agreement that they imply.

    bias model:  logit P(true)  = β0 + u_annotator + u_item
    pair model:  logit P(agree) = γ0 + γ1·c + u_first + u_second + u_item

The u are normal random intercepts. The pair model has a row for each unordered pair of judgments of
an item, and c is the product of the pair's ridit confidences.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

from analysis import solvers
from analysis.agreement import Estimate, Judgments
from analysis.agreement.bootstrap import Bootstrap, Influence
from analysis.solvers import FloatArray, IntArray, sum_by_group
from analysis.solvers.design import LogisticData
from analysis.solvers.logistic import LogisticFit, fit_logistic

MAX_PAIR_COUNT = 1_000_000
MIN_PANEL_SIZE = 10
NORMAL_QUANTILES = ndtri((np.arange(9999) + 0.5) / 9999)


@dataclass(frozen=True)
class FittedModel:
    """A fit, with the influence of each item, annotator and judgment on its parameters."""

    fit: LogisticFit
    influence: Influence


class Panels:
    """The judgments, grouped into the panels that the models treat as items.

    The number of pairs is quadratic in an item's judgments. If it exceeds MAX_PAIR_COUNT, the items
    with most judgments are split evenly into panels of at most `max_size` annotators. Otherwise
    each item is one panel.
    """

    def __init__(self, judgments: Judgments) -> None:
        self.judgments = judgments
        item, item_sizes = judgments.item, judgments.item_sizes
        self.max_size = int(item_sizes.max())
        while (
            self.max_size > MIN_PANEL_SIZE
            and item_sizes @ (item_sizes.clip(max=self.max_size) - 1) > 2 * MAX_PAIR_COUNT
        ):
            self.max_size -= 1 + self.max_size // 20
        panel_counts = -(-item_sizes // self.max_size)
        first_panels = panel_counts.cumsum() - panel_counts
        self.panel = first_panels[item] + solvers.compute_group_offsets(item) % panel_counts[item]
        self.order = np.argsort(self.panel, kind="stable")

    def list_pairs(self) -> IntArray:
        """Return the indices of the two judgments of each pair within a panel."""
        return self.order[solvers.list_group_pairs(self.panel[self.order])]

    def fit_bias_model(self, *, item_effects: bool) -> FittedModel:
        """Fit the bias model, with u_item only if `item_effects`. Raises NotConvergedError."""
        outcome, intercept = self.judgments.value[self.order], np.ones((len(self.order), 1))
        return self._fit_model(self.order[:, None], outcome, intercept, item_effects)

    def fit_pair_model(
        self, pairs: IntArray, covariates: FloatArray, *, item_effects: bool = True
    ) -> FittedModel:
        """Fit the pair model to `pairs`, the result of `list_pairs`. Raises NotConvergedError.

        `covariates` has a row for each pair. If `item_effects` is False, σ_item is fixed at zero.
        """
        is_agreement = np.equal(*self.judgments.value[pairs].T)
        return self._fit_model(pairs, is_agreement.astype(float), covariates, item_effects)

    def _fit_model(
        self, members: IntArray, outcome: FloatArray, covariates: FloatArray, item_effects: bool
    ) -> FittedModel:
        """Fit a logistic mixed model of `outcome` on `covariates`.

        Each row of `members` holds the indices of the judgments in one observation. If
        `item_effects` is False, σ_item is fixed at zero.
        """
        judgments = self.judgments
        row_panels = self.panel[members[:, 0]]
        _, first_rows, panel = np.unique(row_panels, return_index=True, return_inverse=True)
        observations = LogisticData(outcome, covariates, judgments.annotator[members], panel)
        fit = fit_logistic(observations, item_effects=item_effects)
        sensitivity = fit.sensitivity
        judgment_influence = np.zeros((len(judgments.item), sensitivity.cells.shape[1]))
        judgment_influence[members] = sensitivity.cells[sensitivity.cell_index]
        panel_item = judgments.item[members[first_rows, 0]]
        item_influence = sum_by_group(panel_item, sensitivity.items, len(judgments.item_sizes))
        missing_count = len(judgments.annotator_names) - len(sensitivity.annotators)
        annotator_influence = np.pad(sensitivity.annotators, ((0, missing_count), (0, 0)))
        return FittedModel(fit, Influence(item_influence, annotator_influence, judgment_influence))


@dataclass(frozen=True)
class ChanceAgreement:
    """The estimate of p_e, with the terms that the intervals of κ need."""

    p_e: Estimate
    influence: Influence
    """The influence on log(1 − p_e)."""
    bias: float
    """The expected amount by which log(1 − p_e) is underestimated."""


def compute_chance_agreement(intercept: float, sd_annotator: float) -> float:
    """Return the probability that two annotators agree if their responses depend only on their own
    biases.

        p_e = π̄² + (1 − π̄)²,    π̄ = E[logistic(b)],    b ~ N(`intercept`, `sd_annotator`²)

    The expectation is a mean over evenly spaced quantiles, because random draws can change κ by
    more than 0.01.
    """
    return _compute_match_probability(expit(intercept + sd_annotator * NORMAL_QUANTILES).mean())


def estimate_chance_agreement(bias_model: FittedModel, bootstrap: Bootstrap) -> ChanceAgreement:
    """Return the p_e of `bias_model`, with its influences and its interval from `bootstrap`.

    `compute_chance_agreement` defines p_e.
    """
    fit = bias_model.fit
    # p_e is symmetric in the two responses, so π̄ is that of the rarer one, which loses no digits.
    sign = -1 if fit.coefficients[0] > 0 else 1
    probabilities = expit(sign * fit.coefficients[0] + fit.sd_annotator * NORMAL_QUANTILES)
    mean, density = probabilities.mean(), probabilities * (1 - probabilities)
    gradient = np.array([sign * density.mean(), (density * NORMAL_QUANTILES).mean(), 0])
    logit_influence = bias_model.influence @ (gradient / (mean * (1 - mean)))
    # p_e has zero slope at π̄ = ½, so its interval is the image of the interval of π̄.
    half_width = bootstrap.compute_half_width(logit_influence)
    rate_bounds = expit(np.minimum(logit(mean) + np.array([half_width, -half_width]), 0))
    logit_variance = len(logit_influence.annotators) * logit_influence.annotators.var(ddof=1)
    return ChanceAgreement(
        p_e=Estimate(*map(_compute_match_probability, (mean, *rate_bounds))),
        influence=bias_model.influence @ (gradient * (1 - 2 * mean) / (mean * (1 - mean))),
        bias=float(mean * (1 - mean) * logit_variance),
    )


def _compute_match_probability(probability: float) -> float:
    return float(probability**2 + (1 - probability) ** 2)
