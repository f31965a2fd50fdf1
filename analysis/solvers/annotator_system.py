"""The annotator system S: the Schur complement of the item block of the Hessian.

S is symmetric, and is passed as one vector of *entries*: its diagonal, then one value for each edge
of the design. The Laplace objective needs solutions of S, log det S, and the entries of S⁻¹ at the
same positions (the selected inverse).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, lapack

from analysis import solvers
from analysis.solvers import FloatArray, IntArray, sum_by_group
from analysis.solvers.design import Design

type AnnotatorSystem = DenseSystem | SparseSystem
type Solver = Callable[[FloatArray], FloatArray]

MAX_DENSE_SIZE = 500
NEIGHBOR_COUNT = 16


def build_annotator_system(design: Design) -> AnnotatorSystem:
    """Return the system of `design`: dense if at most MAX_DENSE_SIZE annotators have edges."""
    system = DenseSystem(design)
    return system if len(system.linked_annotators) <= MAX_DENSE_SIZE else SparseSystem(design)


class DenseSystem:
    """The exact method: a Cholesky factorization over the annotators that have an edge."""

    def __init__(self, design: Design) -> None:
        self.size = design.annotator_count
        self.linked_annotators, indices = np.unique(design.edges, return_inverse=True)
        self.edge_indices = tuple(indices.reshape(design.edges.shape))

    def _compute_cholesky(self, entries: FloatArray) -> FloatArray:
        matrix = np.zeros((len(self.linked_annotators),) * 2, order="F")
        np.fill_diagonal(matrix, entries[self.linked_annotators])
        matrix[self.edge_indices] = entries[self.size :]
        return np.asarray(cho_factor(matrix, overwrite_a=True, check_finite=False)[0])

    def build_solver(self, entries: FloatArray) -> Solver:
        """Return a function that solves S·x = rhs for the S with `entries`.

        Raises LinAlgError if S is not positive definite.
        """
        factor, linked_ids = self._compute_cholesky(entries), self.linked_annotators

        def solve_system(rhs: FloatArray) -> FloatArray:
            solution = rhs / entries[: self.size]
            solution[linked_ids] = cho_solve((factor, False), rhs[linked_ids], check_finite=False)
            return solution

        return solve_system

    def compute_selected_inverse(self, entries: FloatArray) -> tuple[float, FloatArray]:
        """Return log det S, and the entries of S⁻¹ in the layout of `entries`."""
        cholesky_factor = self._compute_cholesky(entries)
        pivots = entries[: self.size].copy()
        pivots[self.linked_annotators] = cholesky_factor.diagonal() ** 2
        inverse = lapack.dpotri(cholesky_factor)[0] if cholesky_factor.size else cholesky_factor
        diagonal = 1 / pivots
        diagonal[self.linked_annotators] = inverse.diagonal()
        return np.log(pivots).sum(), np.concatenate([diagonal, inverse[self.edge_indices]])


class SparseSystem:
    """The method for many annotators, where Cholesky has fill-in. Time is linear in the edges.

    Solutions are exact. The determinant is a product of pivots, and each annotator's pivot is
    conditioned on only the NEIGHBOR_COUNT later annotators who share most items with them
    (Vecchia's approximation). Annotators are ordered by degree, so one of low degree is conditioned
    on all of their neighbors. The selected inverse is the exact derivative of that log-determinant.
    """

    def __init__(self, design: Design) -> None:
        annotator_count = self.size = design.annotator_count
        sources, targets = design.edges
        diagonal, edges = np.arange(annotator_count), annotator_count + np.arange(len(sources))
        indices = np.r_[diagonal, sources, targets], np.r_[diagonal, targets, sources]
        # The numbers start at 1, so that 0 denotes two annotators without an edge.
        self.entry_numbers = sparse.csr_array((np.r_[diagonal, edges, edges] + 1, indices))
        neighborhoods = _find_neighborhoods(design)
        block_sizes = (neighborhoods >= 0).sum(axis=1)
        self.blocks = [
            self._index_blocks(neighborhoods[block_sizes == block_size, :block_size])
            for block_size in np.unique(block_sizes)
        ]

    def _index_blocks(self, neighborhoods: IntArray) -> IntArray:
        """Return the entry numbers of the submatrix S[i, j] for each row of `neighborhoods`."""
        i, j = np.broadcast_arrays(neighborhoods[:, :, None], neighborhoods[:, None, :])
        return np.asarray(self.entry_numbers[i.flatten(), j.flatten()]).reshape(i.shape)

    def build_solver(self, entries: FloatArray) -> Solver:
        """Return a conjugate gradient solver of S·x = rhs for the S with `entries`."""
        pattern, diagonal = self.entry_numbers, entries[: self.size]
        nonzeros = entries[pattern.data - 1]
        matrix = sparse.csr_array((nonzeros, pattern.indices, pattern.indptr), shape=pattern.shape)
        return lambda rhs: solvers.solve_conjugate_gradient(matrix.dot, diagonal, rhs, rtol=1e-10)

    def compute_selected_inverse(self, entries: FloatArray) -> tuple[float, FloatArray]:
        """Return approximations of log det S, and of S⁻¹ in the layout of `entries`."""
        padded_entries = np.append(0.0, entries)
        log_determinant, inverse = 0.0, np.zeros(len(padded_entries))
        for blocks in self.blocks:
            column = np.linalg.solve(padded_entries[blocks], np.eye(blocks.shape[1])[0])
            outer_product = column[:, :, None] * (column / column[:, :1])[:, None, :]
            inverse += sum_by_group(blocks.ravel(), outer_product.ravel(), len(inverse))
            log_determinant -= np.log(column[:, 0]).sum()
        inverse[1 + self.size :] /= 2
        return log_determinant, inverse[1:]


def _find_neighborhoods(design: Design) -> IntArray:
    """Return a row for each annotator of `design`: its index, then its conditioning set.

    Rows are padded with −1.
    """
    node_count = design.annotator_count
    shared_item_counts = sum_by_group(design.link_edge, design.cell_multiplicity[design.links[0]])
    degree = np.bincount(design.edges.ravel(), minlength=node_count)
    rank = degree * node_count + np.arange(node_count)
    is_ascending = rank[design.edges[0]] < rank[design.edges[1]]
    source, neighbor = np.where(is_ascending, design.edges, design.edges[::-1])
    edge_order = np.lexsort((rank[neighbor], -shared_item_counts, source))
    source, neighbor = source[edge_order], neighbor[edge_order]
    offsets = solvers.compute_group_offsets(source)
    is_nearest = offsets < NEIGHBOR_COUNT
    neighborhoods = np.full((node_count, NEIGHBOR_COUNT + 1), -1)
    neighborhoods[:, 0] = np.arange(node_count)
    neighborhoods[source[is_nearest], offsets[is_nearest] + 1] = neighbor[is_nearest]
    return neighborhoods
