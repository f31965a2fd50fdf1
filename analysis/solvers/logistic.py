"""Logistic regression with crossed annotator and item intercepts, by Laplace maximum likelihood.

    logit P(y = 1) = x·β + u_annotator + u_item,    u ~ N(0, σ²) with one σ for each grouping

The estimator is that of lme4's `glmer`: Bates, Mächler, Bolker and Walker (2015), "Fitting linear
mixed-effects models using lme4", Journal of Statistical Software 67(1).

The parameters are β, σ_annotator and σ_item, in that order. The optimizer's `point` holds log(σ² +
VARIANCE_OFFSET) in place of each σ. The objective has a nonzero slope in that coordinate at σ = 0,
so a variance can reach zero and increase again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import logit

from analysis.solvers import FloatArray, IntArray
from analysis.solvers.design import Design, LogisticData
from analysis.solvers.laplace import Evaluation, LaplaceObjective

VARIANCE_OFFSET = 0.25
MIN_VARIANCE = 1e-7
MAX_SD = 30.0
MAX_COEFFICIENT = 50.0
FINITE_DIFFERENCE_STEP = 1e-5
MAX_REFINEMENT_STEPS = 8
STEP_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Sensitivity:
    """A matrix for each kind of unit: the parameters (columns) minus their one-step estimate
    without each unit (rows).
    """

    annotators: FloatArray
    items: FloatArray
    cells: FloatArray
    cell_index: IntArray
    """For each entry of `LogisticData.annotators`, its row in `cells`."""
    covariate_slopes: FloatArray
    """For each row of the data, the parameters' derivatives with respect to its last covariate."""


@dataclass(frozen=True)
class LogisticFit:
    """The estimates of a logistic mixed model. `annotator_effects` are posterior modes."""

    coefficients: FloatArray
    sd_annotator: float
    sd_item: float
    annotator_effects: FloatArray
    sensitivity: Sensitivity


class NotConvergedError(ArithmeticError):
    """The likelihood has no strict, finite maximum."""


def fit_logistic(data: LogisticData, *, item_effects: bool = True) -> LogisticFit:
    """Fit the model to `data`, whose first covariate must be the intercept.

    If `item_effects` is False, σ_item is fixed at zero. Raises NotConvergedError if no strict,
    finite maximum is found.
    """
    optimizer = _Optimizer(Design(data), item_effects)
    try:
        return optimizer.refine_optimum(optimizer.find_optimum())
    except np.linalg.LinAlgError as error:
        raise NotConvergedError from error


def _compute_variances(point: FloatArray) -> FloatArray:
    return np.exp(point[-2:]) - VARIANCE_OFFSET


def _stack_terms(evaluation: Evaluation) -> FloatArray:
    """Return the terms of `evaluation` whose gradients determine a `Sensitivity`."""
    return np.append(evaluation.contributions, evaluation.covariate_slopes)


class _Optimizer:
    """The bounded minimization of the Laplace objective of one design."""

    def __init__(self, design: Design, item_effects: bool) -> None:
        self.design, self.objective = design, LaplaceObjective(design)
        coefficient_limit = np.full(design.covariates.shape[1], MAX_COEFFICIENT)
        log_min = np.log(MIN_VARIANCE + VARIANCE_OFFSET)
        log_max = np.log(MAX_SD**2 + VARIANCE_OFFSET)
        self.lower = np.append(-coefficient_limit, [log_min, log_min])
        self.upper = np.append(coefficient_limit, [log_max, log_max if item_effects else log_min])

    def evaluate_at(self, point: FloatArray) -> tuple[Evaluation, FloatArray]:
        """Return the evaluation at `point`, and the gradient with respect to `point`."""
        evaluation = self.objective.evaluate_at(point[:-2], _compute_variances(point))
        gradient = evaluation.gradient.copy()
        gradient[-2:] *= np.exp(point[-2:])
        return evaluation, gradient

    def find_optimum(self) -> FloatArray:
        """Return an approximation of the nearest local optimum, by L-BFGS-B."""
        design = self.design
        initial_point = np.zeros(len(self.lower))
        initial_point[0] = logit(np.average(design.outcome, weights=design.row_multiplicity))
        initial_point[-2:] = np.log(0.5 + VARIANCE_OFFSET)
        # The first step is as long as the gradient. Scaling keeps it from reaching a far optimum.
        row_count = design.row_multiplicity.sum()

        def compute_scaled_objective(point: FloatArray) -> tuple[float, FloatArray]:
            evaluation, gradient = self.evaluate_at(point)
            return evaluation.value / row_count, gradient / row_count

        optimization = minimize(
            compute_scaled_objective,
            initial_point.clip(self.lower, self.upper),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(self.lower, self.upper),
            options={"ftol": 0, "gtol": 1e-4 / row_count**0.5, "maxfun": 200},
        )
        return np.asarray(optimization.x)

    def refine_optimum(self, point: FloatArray) -> LogisticFit:
        """Take Newton steps from `point` until a step is below STEP_TOLERANCE, and return the fit.

        Raises LinAlgError if the Hessian is not positive definite, and NotConvergedError if the
        steps do not shrink or a bound other than a variance's lower bound is active.
        """
        for _ in range(MAX_REFINEMENT_STEPS):
            evaluation, gradient = self.evaluate_at(point)
            is_fixed = (point <= self.lower) & ((gradient >= 0) | (self.lower == self.upper))
            if is_fixed[:-2].any() or (point >= self.upper)[~is_fixed].any():
                break
            basis = np.eye(len(point))[~is_fixed]
            probes = [self.evaluate_at(point + FINITE_DIFFERENCE_STEP * axis) for axis in basis]
            differences = np.array([basis @ (slope - gradient) for _, slope in probes])
            hessian = differences / FINITE_DIFFERENCE_STEP
            inverse_factor = np.linalg.inv(np.linalg.cholesky((hessian + hessian.T) / 2))
            newton_matrix = -inverse_factor.T @ inverse_factor @ basis
            step = basis @ gradient @ newton_matrix
            point = (point + step / max(1, np.abs(step).max())).clip(self.lower, self.upper)
            if np.abs(step).max() < STEP_TOLERANCE:
                base_terms = _stack_terms(evaluation)
                deltas = [_stack_terms(probe) - base_terms for probe, _ in probes]
                return self._build_fit(point, evaluation.modes, deltas, newton_matrix)
        raise NotConvergedError

    def _build_fit(
        self, point: FloatArray, modes: FloatArray, deltas: list[FloatArray], newton: FloatArray
    ) -> LogisticFit:
        """Return the fit at the optimum `point`, whose random effects have the posterior `modes`.

        `deltas` are the finite differences of the units' contributions along each free parameter,
        and the matrix `newton` maps a gradient to a Newton step.
        """
        design, item_start = self.design, self.design.annotator_count
        sds = np.where(point[-2:] > self.lower[-2:], np.sqrt(_compute_variances(point)), 0)
        sd_jacobian = np.divide(np.exp(point[-2:]), 2 * sds, out=np.zeros(2), where=sds > 0)
        jacobian = np.append(np.ones(len(point) - 2), sd_jacobian)
        shifts = np.column_stack(deltas) @ (newton * jacobian / FINITE_DIFFERENCE_STEP)
        block_ends = np.cumsum([item_start, design.item_count, len(design.cell_item)])
        annotators, items, cells, rows = np.split(shifts, block_ends)
        cell_index = design.row_cells.T[design.row_index]
        return LogisticFit(
            coefficients=point[:-2],
            sd_annotator=float(sds[0]),
            sd_item=float(sds[1]),
            annotator_effects=modes[:item_start] * (sds[0] > 0),
            sensitivity=Sensitivity(
                annotators, items[design.item_index], cells, cell_index, rows[design.row_index]
            ),
        )
