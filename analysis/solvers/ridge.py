"""Ridge-penalized linear models with one effect for each item, under squared or hinge loss.

A row's prediction is (Z·x)[row]: its item's effect plus the shared effects of its group. The vector
x holds the shared effects, then the item effects.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from analysis.solvers import FloatArray, IntArray, solve_conjugate_gradient, sum_by_group

DUALITY_GAP_TOLERANCE = 1e-11
MAX_INTERIOR_POINT_STEPS = 200
STEP_SOLVE_TOLERANCE = 1e-4
"""The tolerance of a step's linear solve. It can be large, because each step starts from the true
residual and corrects the previous step.
"""
DAMPING = 1e-4
"""The damping term, which bounds a row's weight and thus the cost of a solve. It shortens the steps
without changing the optimum.
"""


@dataclass
class RidgeModel:
    """The incidence matrix Z and the penalties of one model."""

    item: IntArray
    group: IntArray
    """The zero-based, consecutive group index of each row. `item` holds the item index."""
    group_effects: sparse.csr_array
    """The indicator matrix of groups by shared effects."""
    penalty: FloatArray
    """The ridge penalty of each element of x."""

    def __post_init__(self) -> None:
        self.shared_count = int(self.group_effects.shape[1])
        # An item with one row couples no two groups, so it contributes only to the diagonal.
        self._is_singleton = np.bincount(self.item)[self.item] == 1
        self._linked_item = np.unique(self.item[~self._is_singleton], return_inverse=True)[1]
        self._effect_groups = self.group_effects.T.tocsr()

    def apply_incidence(self, effects: FloatArray) -> FloatArray:
        """Return Z·`effects`, the prediction for each row."""
        group_sums: FloatArray = self.group_effects @ effects[: self.shared_count]
        return group_sums[self.group] + effects[self.shared_count :][self.item]

    def apply_transpose(self, values: FloatArray) -> FloatArray:
        """Return Zᵀ·`values`."""
        shared_sums = sum_by_group(self.group, values) @ self.group_effects
        return np.append(shared_sums, sum_by_group(self.item, values))

    def solve_system(self, weights: FloatArray, rhs: FloatArray, rtol: float = 1e-10) -> FloatArray:
        """Solve (Zᵀ·diag(`weights`)·Z + diag(penalty))·x = `rhs` without forming the matrix.

        The item effects are eliminated, and the conjugate gradient method finds the shared effects
        to the relative tolerance `rtol`.
        """
        shared_count, is_linked = self.shared_count, ~self._is_singleton
        item_diagonal = sum_by_group(self.item, weights) + self.penalty[shared_count:]
        multiplier = weights / item_diagonal[self.item]
        group_diagonal = sum_by_group(self.group, weights * (1 - multiplier * self._is_singleton))
        coupling = sparse.csr_array(
            (np.sqrt(weights * multiplier)[is_linked], (self._linked_item, self.group[is_linked])),
            shape=(self._linked_item.max(initial=-1) + 1, len(group_diagonal)),
        )
        coupling_transpose = coupling.T

        def apply_schur_complement(effects: FloatArray) -> FloatArray:
            group_sums = self.group_effects @ effects
            product = group_diagonal * group_sums - coupling_transpose @ (coupling @ group_sums)
            return np.asarray(self._effect_groups @ product + self.penalty[:shared_count] * effects)

        diagonal = self._effect_groups @ sum_by_group(self.group, weights * (1 - multiplier))
        forward_terms = sum_by_group(self.group, multiplier * rhs[shared_count:][self.item])
        reduced_rhs = rhs[:shared_count] - self._effect_groups @ forward_terms
        shared_effects = solve_conjugate_gradient(
            apply_schur_complement, diagonal + self.penalty[:shared_count], reduced_rhs, rtol=rtol
        )
        back_terms = multiplier * (self.group_effects @ shared_effects)[self.group]
        item_effects = rhs[shared_count:] / item_diagonal - sum_by_group(self.item, back_terms)
        return np.append(shared_effects, item_effects)


def minimize_hinge_loss(model: RidgeModel, sign: FloatArray, margin: FloatArray) -> FloatArray:
    """Return the x that minimizes Σ max(0, `margin` − `sign`·Zx) + ½ Σ penalty·x² for `model`.

    The method is a primal-dual interior-point method. With a dual variable in [0, 1] for each row,
    the optimality conditions are

        penalty·x = Zᵀ(sign·dual),    sign·Zx − margin = surplus − slack,
        dual·surplus = (1 − dual)·slack = 0.

    Each Newton step is one weighted ridge solve. Raises ArithmeticError if the duality gap is not
    below DUALITY_GAP_TOLERANCE after MAX_INTERIOR_POINT_STEPS steps.
    """
    effects = np.zeros(len(model.penalty))
    dual, complement, surplus, slack = np.full((4, len(sign)), 0.5)
    centering = 0.2
    for _ in range(MAX_INTERIOR_POINT_STEPS):
        duality_gap = (dual @ surplus + complement @ slack) / (2 * len(sign))
        if duality_gap < DUALITY_GAP_TOLERANCE:
            return effects
        barrier = centering * duality_gap
        weights = 1 / (surplus / dual + slack / complement + DAMPING)
        violation = margin - sign * model.apply_incidence(effects)
        residual = violation + barrier / dual - barrier / complement
        rhs = model.apply_transpose(sign * (dual + weights * residual)) - model.penalty * effects
        effect_step = model.solve_system(weights, rhs, STEP_SOLVE_TOLERANCE)
        dual_step = weights * (residual - sign * model.apply_incidence(effect_step))
        updates = (
            (dual, dual_step),
            (complement, -dual_step),
            (surplus, (barrier - surplus * dual_step) / dual - surplus),
            (slack, (barrier + slack * dual_step) / complement - slack),
        )
        step_size = 0.99 / max(0.99, *(-(step / variable).min() for variable, step in updates))
        for variable, step in (*updates, (effects, effect_step)):
            variable += step_size * step
        centering = max(0.1, (1 - step_size) ** 2)
    raise ArithmeticError(f"the hinge loss did not converge in {MAX_INTERIOR_POINT_STEPS} steps")
