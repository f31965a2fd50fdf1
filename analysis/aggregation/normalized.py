"""Normalized labels: the sign and margin of the average annotator's response to a binary property.

With y = ±1 the response and m the ridit confidence, minimize over all properties jointly

    Σ max(0, m − y·(μ_property + θ_item,property + u_annotator + v_annotator,property))
        + ½‖θ‖² + 50(‖u‖² + ‖v‖²) + ‖μ‖² / 200

The label is μ + θ. Govindarajan, Van Durme and White (2019), "Decomposing Generalization", TACL 7,
section 5, leave θ unpenalized. The penalty makes the objective strictly convex, so its optimum is
unique.

If lists differ, θ also has an effect for each of their groupings. That effect's penalty is the
penalty of u + v, multiplied by the estimated ratio of the biases' variance to the grouping's.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from analysis.aggregation.lists import LIST_COLUMNS, ListDesign, cross_indices
from analysis.aggregation.moments import estimate_group_effects, standardize_values
from analysis.ridit import get_ridits
from analysis.solvers import FloatArray, IntArray, build_indicators
from analysis.solvers.ridge import RidgeModel, minimize_hinge_loss

PROPERTY_PENALTY = 0.01
ANNOTATOR_PENALTY = 100.0
ITEM_PENALTY = 1.0
CONTENT_PROPORTION = 0.5
"""The prior proportion of the variance between annotators that is due to their lists."""


def compute_normalized_labels(responses: pd.DataFrame) -> pd.DataFrame:
    """Return the columns `item`, `property` and `label`. A positive label means true.

    `responses` has the columns `item`, `annotator`, `property`, `value` (1 or 0) and, if confidence
    was asked, `ridit`, and the optional columns of `ListDesign.from_responses`. Rows without a
    value are ignored.
    """
    responses = responses[responses["value"].notna()]
    if responses.empty:
        return responses[["item", "property"]].assign(label=0.0)
    item, annotator, property_index = (
        pd.factorize(responses[column])[0] for column in ("item", "annotator", "property")
    )
    label_index = cross_indices(item, property_index)
    _, label_rows = np.unique(label_index, return_index=True)
    list_effects, list_index, list_penalty = _build_list_effects(responses, item, property_index)
    # A group is one annotator on one property in one list. Its rows share all effects but θ.
    group = cross_indices(annotator, property_index, list_index)
    _, group_rows = np.unique(group, return_index=True)
    label_effects = sparse.hstack([build_indicators(property_index), list_effects], format="csr")
    bias_indices = annotator[group_rows], cross_indices(annotator, property_index)[group_rows]
    blocks = [label_effects[group_rows], *map(build_indicators, bias_indices)]
    group_effects, effect_count = sparse.hstack(blocks, format="csr"), label_effects.shape[1]
    penalty = np.r_[
        np.full(property_index.max() + 1, PROPERTY_PENALTY),
        list_penalty,
        np.full(group_effects.shape[1] - effect_count, ANNOTATOR_PENALTY),
        np.full(len(label_rows), ITEM_PENALTY),
    ]
    model = RidgeModel(label_index, group, group_effects, penalty)
    sign = 2 * responses["value"].to_numpy(float) - 1
    effects = minimize_hinge_loss(model, sign, get_ridits(responses))
    labels = label_effects[label_rows] @ effects[:effect_count] + effects[model.shared_count :]
    return (
        responses[["item", "property"]].iloc[label_rows].reset_index(drop=True).assign(label=labels)
    )


def _build_list_effects(
    responses: pd.DataFrame, item: IntArray, property_index: IntArray
) -> tuple[sparse.csr_array, IntArray, FloatArray]:
    """Return the indicators of the rows' list effects, each row's list, and each effect's penalty.

    `item` and `property_index` hold the indices of the rows of `responses`.
    """
    blocks, list_index, penalties = [sparse.csr_array((len(item), 0))], 0 * item, [np.zeros(0)]
    columns = responses.filter([*LIST_COLUMNS, "value"])
    for row_indices in pd.Series(item).groupby(property_index).indices.values():
        table, item_index = columns.iloc[row_indices], pd.factorize(item[row_indices])[0]
        # As in the paper, an annotator's mean on the items that only they judged is their bias.
        design = ListDesign.from_responses(table, item_index, merge_single_judgments=True)
        z_scores = standardize_values(table["value"].to_numpy(float))
        groupings, bias_variance, _ = estimate_group_effects(z_scores, design, CONTENT_PROPORTION)
        # The coarsest grouping comes first, so that `list_index` keeps the finest.
        for group, variance in reversed(groupings):
            list_index[row_indices] = group[item_index]
            matrix_entries = np.ones(len(row_indices)), (row_indices, group[item_index])
            blocks.append(sparse.csr_array(matrix_entries, (len(item), group.max() + 1)))
            penalty = ANNOTATOR_PENALTY / 2 * bias_variance / variance
            penalties.append(np.full(group.max() + 1, penalty))
    return sparse.hstack(blocks, format="csr"), list_index, np.concatenate(penalties)
