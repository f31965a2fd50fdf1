"""Agreement on binary responses, as a function of the annotators' confidence.

    κ(c) = (logistic(γ0 + γ1·c) − p_e) / (1 − p_e)

c is the product of a pair's ridit confidences. γ comes from the pair model, and the chance
agreement p_e from the bias model (see `analysis.agreement.models`). Govindarajan, Van Durme and
White (2019), "Decomposing Generalization", TACL 7, section 4.
"""

from contextlib import suppress
from dataclasses import replace
from math import isnan

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from analysis.agreement import BinaryAgreement, CurvePoint, Estimate, Judgments
from analysis.agreement.bootstrap import Bootstrap, Influence
from analysis.agreement.coefficients import estimate_nominal_agreement
from analysis.agreement.confidence import compute_mean_confidence_influence, compute_ridit_influence
from analysis.agreement.models import ChanceAgreement, Panels, estimate_chance_agreement
from analysis.solvers import FloatArray
from analysis.solvers.logistic import LogisticFit, NotConvergedError

CURVE_CONFIDENCES = np.linspace(0, 1, 21).round(2)
MAX_CHANCE_AGREEMENT = 0.995
LARGE_SD, EXTREME_SD, EXTREME_INTERCEPT = 4.0, 7.0, 5.0
HIGH_ALPHA = 2 / 3
NO_ITEM_EFFECTS_NOTE = (
    "Too many items are unanimous for a sound fit of their effects, so both models leave them out. "
    "The resulting 2019 κ cannot be compared with the paper's."
)
NO_FIT_NOTE = "The 2019 κ has no sound fit: the answers are too few or too uniform."
_PANEL_NOTE = "The models take the annotators of a crowded item in panels of {} or fewer."


def binary_agreement(responses: pd.DataFrame, *, seed: int = 0) -> BinaryAgreement:
    """Return α, Fleiss's κ, the 2019 κ and its models for `responses` to one binary property.

    The columns are `item`, `annotator`, `value` and, if confidence was asked, `ridit`. `seed` seeds
    the bootstrap. If a model does not converge, both models are refitted without item effects and
    `converged` is False. Raises ValueError if a value is not 1 or 0, or if two rows have the same
    item and annotator.
    """
    judgments = Judgments.from_frame(responses)
    if not np.isin(judgments.value, (0, 1)).all():
        raise ValueError("the column `value` of a binary property must be 1 or 0")
    bootstrap = Bootstrap(judgments, seed)
    agreement = BinaryAgreement(**vars(estimate_nominal_agreement(bootstrap)))
    if agreement.annotators < 2 or np.ptp(judgments.value) == 0:
        return agreement
    has_confidence = "ridit" in responses and bool(responses["ridit"].notna().any())
    return _KappaEstimator(bootstrap, has_confidence).add_estimates(agreement)


class _KappaEstimator:
    """Adds the model-based statistics to an agreement. Each method returns an updated copy."""

    def __init__(self, bootstrap: Bootstrap, has_confidence: bool) -> None:
        self.bootstrap, self.has_confidence = bootstrap, has_confidence
        self.judgments, self.panels = bootstrap.judgments, Panels(bootstrap.judgments)

    def add_estimates(self, agreement: BinaryAgreement) -> BinaryAgreement:
        """Return `agreement` with the estimates of the first fit that converges.

        The order is: both models with item effects, both without them, and the bias model alone.
        """
        if self.panels.max_size < self.judgments.item_sizes.max():
            agreement = agreement.with_note(_PANEL_NOTE.format(self.panels.max_size))
        with suppress(NotConvergedError):
            return self._fit_models(agreement, item_effects=agreement.pairs > 0)
        agreement = replace(agreement, converged=False)
        with suppress(NotConvergedError):
            return self._fit_models(agreement.with_note(NO_ITEM_EFFECTS_NOTE), item_effects=False)
        with suppress(NotConvergedError):
            fit = self.panels.fit_bias_model(item_effects=False).fit
            agreement = replace(agreement, bias=self._get_biases(fit))
        if agreement.raw_agreement == 1 and not isnan(agreement.alpha.value):
            return self._add_perfect_kappa(agreement)
        return agreement.with_note(NO_FIT_NOTE)

    def _fit_models(self, agreement: BinaryAgreement, *, item_effects: bool) -> BinaryAgreement:
        """Return `agreement` with the estimates of the bias model and, if defined, with κ.

        If `item_effects` is False, σ_item is fixed at zero. Raises NotConvergedError.
        """
        bias_model = self.panels.fit_bias_model(item_effects=item_effects)
        fit = bias_model.fit
        # High agreement implies a large σ_item, but it does not imply a large intercept.
        is_balanced = abs(fit.coefficients[0]) <= EXTREME_INTERCEPT
        _check_fit(fit, allow_large_sd=agreement.alpha.value >= HIGH_ALPHA and is_balanced)
        chance = estimate_chance_agreement(bias_model, self.bootstrap)
        agreement = replace(
            agreement,
            intercept=float(fit.coefficients[0]),
            sd_annotator=fit.sd_annotator,
            sd_item=fit.sd_item if item_effects else np.nan,
            bias=self._get_biases(fit),
            **chance.p_e.to_columns("p_e"),
        )
        if isnan(agreement.alpha.value):
            return agreement
        if agreement.raw_agreement == 1:
            return self._add_perfect_kappa(agreement)
        if agreement.raw_agreement == 0:
            return agreement.with_note(
                "No pair agrees, so the pair model and the 2019 κ do not exist."
            )
        if agreement.p_e > MAX_CHANCE_AGREEMENT:
            note = "One answer is so rare that p_e is nearly 1, and the 2019 κ has no meaning."
            return agreement.with_note(note)
        return self._add_kappa(agreement, chance, item_effects)

    def _get_biases(self, fit: LogisticFit) -> dict[str, float]:
        annotator_effects = fit.annotator_effects.tolist()
        return dict(zip(self.judgments.annotator_names, annotator_effects, strict=True))

    def _add_perfect_kappa(self, agreement: BinaryAgreement) -> BinaryAgreement:
        agreement = replace(agreement, kappa_mean=Estimate(1.0))
        if self.has_confidence:
            agreement = replace(agreement, kappa_low=Estimate(1.0), kappa_high=Estimate(1.0))
        return agreement.with_note("Every pair agrees, so the 2019 κ is 1 without a pair model.")

    def _add_kappa(
        self, agreement: BinaryAgreement, chance: ChanceAgreement, item_effects: bool
    ) -> BinaryAgreement:
        """Return `agreement` with κ at the mean c and, if γ1 is identified, the curve κ(c).

        `chance` is the estimate of p_e. `item_effects` is passed to `Panels.fit_pair_model`.
        """
        pairs, p_e = self.panels.list_pairs(), agreement.p_e
        confidence = self.judgments.ridit[pairs].prod(axis=1)
        mean_c, sd_c = float(confidence.mean()), confidence.std() or 1
        slope_note = _diagnose_slope(confidence, np.ptp(self.judgments.value[pairs], axis=1) == 0)
        if self.has_confidence:
            agreement = replace(agreement, mean_confidence=mean_c).with_note(slope_note)

        def build_covariates(c: FloatArray) -> FloatArray:
            # Standardizing c gives the slope the same scale as the intercept in the optimizer.
            return np.vander((c - mean_c) / sd_c, 1 if slope_note else 2, increasing=True)

        covariates = build_covariates(confidence)
        pair_model = self.panels.fit_pair_model(pairs, covariates, item_effects=item_effects)
        _check_fit(pair_model.fit, allow_large_sd=agreement.alpha.value >= HIGH_ALPHA)
        parameter_influence = pair_model.influence
        if not slope_note:
            slopes = pair_model.fit.sensitivity.covariate_slopes / sd_c
            parameter_influence += compute_ridit_influence(self.judgments, pairs, slopes)

        def compute_log_odds(c: float) -> float:
            return float(build_covariates(np.array([c]))[0] @ pair_model.fit.coefficients)

        intercept = compute_log_odds(0)
        slope = compute_log_odds(1) - intercept

        def estimate_kappa(c: float, c_influence: Influence | None = None) -> Estimate:
            p_agree = float(expit(compute_log_odds(c)))
            gradient = np.append(-p_agree * build_covariates(np.array([c]))[0], [0, 0])
            influence = parameter_influence @ gradient - chance.influence
            if c_influence:
                influence += c_influence @ np.array([-p_agree * slope])
            kappa = (p_agree - p_e) / (1 - p_e)
            # The formula can fall below κ's usual range if p_e > ½, but a bound alone must not.
            min_kappa = -1 if kappa >= -1 else -p_e / (1 - p_e)
            return self.bootstrap.build_estimate(
                kappa, influence, min_kappa, chance.bias, is_logistic=True
            )

        kappa_mean = estimate_kappa(
            mean_c, compute_mean_confidence_influence(self.judgments, pairs)
        )
        agreement = replace(agreement, agree_intercept=intercept, kappa_mean=kappa_mean)
        if slope_note:
            return agreement
        curve = tuple(CurvePoint(c, estimate_kappa(c)) for c in CURVE_CONFIDENCES.tolist())
        return replace(
            agreement,
            agree_confidence=slope,
            kappa_low=curve[0].kappa,
            kappa_high=curve[-1].kappa,
            curve=curve,
        )


def _check_fit(fit: LogisticFit, *, allow_large_sd: bool) -> None:
    """Raise NotConvergedError if the optimum of `fit` is an artifact of the Laplace approximation.

    If nearly all items are unanimous, the approximation favors a very large σ_item and intercept.
    lme4 reports such fits, and κ is then near −50, or 1 where α is 0. `allow_large_sd` states that
    the data support a large σ_item.
    """
    is_skewed = fit.sd_item > LARGE_SD and abs(fit.coefficients[0]) > EXTREME_INTERCEPT
    is_degenerate = (is_skewed or fit.sd_item > EXTREME_SD) and not allow_large_sd
    if is_degenerate or fit.sd_annotator > EXTREME_SD:
        raise NotConvergedError


def _diagnose_slope(confidence: FloatArray, is_agreement: NDArray[np.bool_]) -> str:
    """Return the reason why γ1 has no finite estimate, or an empty string if the estimate is
    finite.

    For each pair, `confidence` is c, and `is_agreement` is whether its two values are equal.
    """
    if np.ptp(confidence) < 1e-9:
        return "Confidence never varies, so the 2019 κ is given at its mean only."
    agree_c, disagree_c = confidence[is_agreement], confidence[~is_agreement]
    is_mixed = len(agree_c) and len(disagree_c)
    if not is_mixed or agree_c.min() >= disagree_c.max() or disagree_c.min() >= agree_c.max():
        return "Confidence separates the agreeing pairs, so the 2019 κ is given at its mean only."
    return ""
