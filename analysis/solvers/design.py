"""The design of a logistic mixed model, with the indices over which its Hessian is summed.

Terms used throughout the solver:

- A *cell* is one annotator on one item.
- A *link* is a pair of cells of the same item.
- An *edge* is a pair of annotators with at least one link. It is an off-diagonal entry of the
  annotator system.
- Z is the incidence matrix of the random effects. Its columns are the annotators, then the items.
"""

from dataclasses import dataclass

import numpy as np

from analysis import solvers
from analysis.solvers import FloatArray, IntArray, sum_by_group


@dataclass(frozen=True)
class LogisticData:
    """The rows of the model logit P(outcome) = covariates·β + annotator effects + item effect."""

    outcome: FloatArray
    covariates: FloatArray
    annotators: IntArray
    """The zero-based annotator indices of each row: one column, or two columns in ascending order
    that share one set of effects.
    """
    item: IntArray
    """The item index of each row. Indices are zero-based, consecutive and sorted."""


class Design:
    """`LogisticData` in which items with identical rows are stored once, with a multiplicity.

    Most items have one judgment, so one annotator's items have only two distinct patterns.
    `item_index` and `row_index` map the items and rows of `data` to the deduplicated items and
    rows.
    """

    def __init__(self, data: LogisticData) -> None:
        offsets = solvers.compute_group_offsets(data.item)
        hashes = solvers.hash_rows(offsets, data.outcome, *data.covariates.T, *data.annotators.T)
        item_hashes = solvers.hash_groups(data.item, hashes, data.item[-1] + 1)
        _, unique_items, self.item_index, multiplicity = np.unique(
            item_hashes, return_index=True, return_inverse=True, return_counts=True
        )
        item_sizes = np.bincount(data.item)[unique_items]
        self.item = np.arange(len(unique_items)).repeat(item_sizes)
        self.row_index = (item_sizes.cumsum() - item_sizes)[self.item_index[data.item]] + offsets
        first_rows = np.searchsorted(data.item, unique_items)
        source_rows = first_rows[self.item] + solvers.compute_group_offsets(self.item)

        self.outcome, self.covariates = data.outcome[source_rows], data.covariates[source_rows]
        self.annotators = np.ascontiguousarray(data.annotators[source_rows].T)
        self.annotator_count, self.item_count = int(self.annotators.max()) + 1, len(unique_items)
        self.item_multiplicity = multiplicity.astype(np.float64)
        self.row_multiplicity = self.item_multiplicity[self.item]
        self._index_cells()

    def _index_cells(self) -> None:
        """Set the index arrays of the cells, links and edges."""
        stride = self.annotator_count
        cell_keys, row_cells = np.unique(self.item * stride + self.annotators, return_inverse=True)
        self.row_cells = row_cells.reshape(self.annotators.shape)
        self.cell_item, self.cell_annotator = np.divmod(cell_keys, stride)
        self.cell_multiplicity = self.item_multiplicity[self.cell_item]

        self.links = np.ascontiguousarray(solvers.list_group_pairs(self.cell_item).T)
        source, target = self.cell_annotator[self.links]
        edge_keys, self.link_edge = np.unique(source * stride + target, return_inverse=True)
        self.edges = np.array(np.divmod(edge_keys, stride))
        self.row_edge: IntArray | None = None
        if len(self.annotators) == 2:
            row_keys = self.annotators[0] * stride + self.annotators[1]
            self.row_edge = np.searchsorted(edge_keys, row_keys)

    def apply_incidence(self, effects: FloatArray) -> FloatArray:
        """Return Z·`effects`: for each row, the sum of its annotators' and its item's effects."""
        row_sums: FloatArray = effects[self.annotator_count :][self.item]
        for annotator in self.annotators:
            row_sums += effects[annotator]
        return row_sums

    def apply_transpose(self, values: FloatArray) -> FloatArray:
        """Return Zᵀ·`values`. The annotators' sums include multiplicities; the items' sums
        do not.
        """
        row_terms, sum_count = values * self.row_multiplicity, self.annotator_count
        annotator_sums = sum(sum_by_group(group, row_terms, sum_count) for group in self.annotators)
        return np.concatenate([annotator_sums, sum_by_group(self.item, values)])

    def sum_by_cell(self, values: FloatArray) -> FloatArray:
        """Return the sum of `values` over the rows of each cell."""
        cell_sums = [sum_by_group(cell, values, len(self.cell_item)) for cell in self.row_cells]
        return np.asarray(np.add.reduce(cell_sums))
