"""The Laplace approximation to a logistic mixed model's negative log-likelihood, with its gradient.

    f(β, v) = −log P(y | β, û) + ½ Σ (û² / v + log v) + ½ log det H,    H = ZᵀWZ + diag(1 / v)

| Symbol | Meaning                                                        |
|--------|----------------------------------------------------------------|
| β      | The fixed-effect coefficients                                  |
| u, û   | The random effects (annotators, then items) and their mode     |
| v      | The variance of each random effect                             |
| Z      | The incidence matrix of the random effects                     |
| p, W   | Each row's fitted probability, and diag(p(1 − p))              |

A change in β or v moves û, and with it W. The adjoint H⁻¹ ∇ᵤ(½ log det H) accounts for that in
every derivative, at the cost of one more linear solve.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from analysis.solvers import FloatArray, sum_by_group
from analysis.solvers.annotator_system import AnnotatorSystem, build_annotator_system
from analysis.solvers.design import Design

MODE_TOLERANCE = 1e-9
MAX_NEWTON_STEPS = 100
LINE_SEARCH_THRESHOLD = 0.5
"""A Newton step with no component larger than this is taken without a line search."""


class Hessian:
    """The Hessian H with its item block eliminated.

    A vector holds the entries of the annotator effects, followed by those of the item effects.
    `coupling` is H[annotator, item] for each cell, and `multiplier` is `coupling` divided by
    H[item, item].
    """

    def __init__(
        self, design: Design, system: AnnotatorSystem, weights: FloatArray, precision: FloatArray
    ) -> None:
        self.design, self.system = design, system
        annotator_count, edge_count = design.annotator_count, design.edges.shape[1]
        self.diagonal = design.apply_transpose(weights) + precision
        self.item_diagonal = self.diagonal[annotator_count:]
        self.coupling = design.sum_by_cell(weights)
        multiplier = self.multiplier = self.coupling / self.item_diagonal[design.cell_item]
        coupling = self.coupling * design.cell_multiplicity
        reduction = sum_by_group(design.cell_annotator, coupling * multiplier)
        cell_i, cell_j = design.links
        off_diagonal = -sum_by_group(design.link_edge, coupling[cell_i] * multiplier[cell_j])
        if design.row_edge is not None:
            row_weights = weights * design.row_multiplicity
            off_diagonal += sum_by_group(design.row_edge, row_weights, edge_count)
        self.entries = np.concatenate([self.diagonal[:annotator_count] - reduction, off_diagonal])
        self.annotator_solver = system.build_solver(self.entries)

    def solve_system(self, rhs: FloatArray) -> FloatArray:
        """Return H⁻¹·`rhs`, by forward elimination of the items and back substitution."""
        design = self.design
        annotator_rhs, item_rhs = np.split(rhs, [design.annotator_count])
        forward_terms = self.multiplier * design.cell_multiplicity * item_rhs[design.cell_item]
        reduced_rhs = annotator_rhs - sum_by_group(design.cell_annotator, forward_terms)
        annotator_solution = self.annotator_solver(reduced_rhs)
        back_terms = self.multiplier * annotator_solution[design.cell_annotator]
        item_solution = item_rhs / self.item_diagonal - sum_by_group(design.cell_item, back_terms)
        return np.append(annotator_solution, item_solution)

    def compute_variances(self) -> tuple[float, FloatArray, FloatArray]:
        """Return log det H, and the posterior variances of each effect and each row's log-odds."""
        design, annotator_count = self.design, self.design.annotator_count
        log_determinant, inverse = self.system.compute_selected_inverse(self.entries)
        annotator_variance, edge_covariance = inverse[:annotator_count], inverse[annotator_count:]
        # For each cell, the negated covariance of its annotator's and its item's effects.
        covariance = annotator_variance[design.cell_annotator] * self.multiplier
        link_covariance = edge_covariance[design.link_edge]
        for cell, other_cell in (design.links, design.links[::-1]):
            link_terms = link_covariance * self.multiplier[other_cell]
            covariance += sum_by_group(cell, link_terms, len(covariance))
        induced_variance = sum_by_group(design.cell_item, self.multiplier * covariance)
        variance = np.append(annotator_variance, 1 / self.item_diagonal + induced_variance)
        row_covariance = covariance[design.row_cells].sum(axis=0)
        row_variance = design.apply_incidence(variance) - 2 * row_covariance
        if design.row_edge is not None:
            row_variance += 2 * edge_covariance[design.row_edge]
        log_determinant += design.item_multiplicity @ np.log(self.item_diagonal)
        return float(log_determinant), variance, row_variance

    def compute_cell_correction(self, residual: FloatArray, item_adjoint: FloatArray) -> FloatArray:
        """Return the second-order term of the decrease in f when each cell is deleted.

        The deletion changes the mode of the item's effect. One cell can hold most of the
        information about an item, so this term is not negligible. `residual` is the sum of y − p in
        each cell.

        `item_adjoint` is the item block of the adjoint.
        """
        item, multiplier = self.design.cell_item, self.multiplier
        shift = residual / (self.item_diagonal[item] * (1 - multiplier))
        loss_decrease = shift * (residual / 2 + self.coupling * item_adjoint[item])
        return loss_decrease - (np.log1p(-multiplier) + multiplier) / 2


@dataclass(frozen=True)
class Evaluation:
    """The objective f and related quantities at one value of the parameters."""

    value: float
    gradient: FloatArray
    """The gradient of f with respect to β, the annotator variance and the item variance."""
    modes: FloatArray
    contributions: FloatArray
    """The decrease in `value` from deleting each annotator, then each item, then each cell."""
    covariate_slopes: FloatArray
    """The derivative of `value` with respect to the last covariate of one copy of each row."""


class LaplaceObjective:
    """The objective f of one design. Each evaluation is warm-started from the previous modes."""

    def __init__(self, design: Design) -> None:
        self.design, self.system = design, build_annotator_system(design)
        self.multiplicity = np.append(np.ones(design.annotator_count), design.item_multiplicity)
        self.modes = np.zeros(len(self.multiplicity))

    def evaluate_at(self, coefficients: FloatArray, variances: FloatArray) -> Evaluation:
        """Evaluate f at β = `coefficients` and the annotator and item `variances`.

        Raises LinAlgError if the posterior modes do not converge.
        """
        design, item_start = self.design, self.design.annotator_count
        precision = (1 / variances).repeat([item_start, design.item_count])
        offset = design.covariates @ coefficients
        hessian = self._find_modes(offset, precision)
        modes = self.modes
        log_odds = offset + design.apply_incidence(modes)
        probability = expit(log_odds)
        weights, residual = probability * (1 - probability), design.outcome - probability

        log_determinant, effect_variance, row_variance = hessian.compute_variances()
        leverage = weights * row_variance
        # The derivative of ½ log det H with respect to each row's log-odds.
        log_det_slope = leverage * (0.5 - probability)
        adjoint = hessian.solve_system(design.apply_transpose(log_det_slope))
        row_adjoint = design.apply_incidence(adjoint)

        loss = self._compute_loss(log_odds)
        penalty = (modes**2 * precision - np.log(precision)) / 2
        f = design.row_multiplicity @ loss + self.multiplicity @ penalty + log_determinant / 2
        row_slope = log_det_slope - residual - weights * row_adjoint
        offset_slope = design.row_multiplicity * row_slope
        # The derivative of ½ (log v + log det H) with respect to each effect's log v.
        complexity = (1 - precision * effect_variance) / 2 + precision * modes * adjoint
        variance_slope = self.multiplicity * precision * (complexity - precision * modes**2 / 2)
        variance_gradient = [variance_slope[:item_start].sum(), variance_slope[item_start:].sum()]
        gradient = np.append(offset_slope @ design.covariates, variance_gradient)

        row_terms = loss + leverage / 2 + residual * row_adjoint
        cell_terms, cell_residual = design.sum_by_cell(row_terms), design.sum_by_cell(residual)
        cell_terms += hessian.compute_cell_correction(cell_residual, adjoint[item_start:])
        annotator_terms = sum_by_group(design.cell_annotator, cell_terms * design.cell_multiplicity)
        effect_terms = np.append(annotator_terms, sum_by_group(design.item, row_terms))
        effect_terms += penalty - complexity + np.log(hessian.diagonal) / 2
        contributions = np.append(effect_terms, cell_terms)
        return Evaluation(float(f), gradient, modes, contributions, row_slope * coefficients[-1])

    def _compute_loss(self, log_odds: FloatArray) -> FloatArray:
        """Return −log P(y) for each row, given its `log_odds`."""
        softplus: FloatArray = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
        return softplus - self.design.outcome * log_odds

    def _find_modes(self, offset: FloatArray, precision: FloatArray) -> Hessian:
        """Set `self.modes` to û by damped Newton steps on a strictly convex cost, and return H.

        `offset` is each row's fixed-effect log-odds, and `precision` is 1 / v for each effect.
        """
        design = self.design

        def compute_cost(modes: FloatArray) -> float:
            loss = self._compute_loss(offset + design.apply_incidence(modes))
            penalty = self.multiplicity @ (precision * modes**2) / 2
            return float(design.row_multiplicity @ loss + penalty)

        for _ in range(MAX_NEWTON_STEPS):
            probability = expit(offset + design.apply_incidence(self.modes))
            hessian = Hessian(design, self.system, probability * (1 - probability), precision)
            score = design.apply_transpose(design.outcome - probability) - precision * self.modes
            step = hessian.solve_system(score)
            step_norm = np.abs(step).max()
            if step_norm > LINE_SEARCH_THRESHOLD:
                cost = compute_cost(self.modes)
                while (
                    np.abs(step).max() > LINE_SEARCH_THRESHOLD
                    and compute_cost(self.modes + step) > cost
                ):
                    step /= 2
            self.modes = self.modes + step
            if step_norm < MODE_TOLERANCE:
                return hessian
        raise np.linalg.LinAlgError(f"the modes did not converge in {MAX_NEWTON_STEPS} steps")
