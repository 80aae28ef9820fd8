"""Weighted least squares on the differences between the nodes of a graph."""

import importlib.util

import numpy as np


def _solve_positive_definite(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, right_hand_side: np.ndarray
) -> np.ndarray:
    """Solve a symmetric positive definite system, given as coordinates without duplicates, for N x C values."""
    size = len(right_hand_side)
    # The extension bundles cholespy, because SciPy is much larger and needs a newer numpy than Blender 4.2 has.
    if importlib.util.find_spec("cholespy") and not importlib.util.find_spec("scipy"):
        import cholespy

        solution = np.zeros(right_hand_side.shape)
        cholespy.CholeskySolverD(size, rows, columns, values, cholespy.MatrixType.COO).solve(right_hand_side, solution)
        return solution

    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    matrix = csc_array((values, (rows, columns)), shape=(size, size))
    factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=2, options={"SymmetricMode": True})
    return factors.solve(right_hand_side)


class DifferenceSolver:
    """Minimizes `sum(weights * (x[second] - x[first] - differences) ** 2) + sum(target_weights * (x - targets) ** 2)`.

    `first` and `second` are the node indices of E distinct edges. `is_free` marks the unknowns among the N nodes; the
    other nodes are fixed at their targets.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, is_free: np.ndarray) -> None:
        self._first = first
        self._second = second
        self._is_free = is_free
        self._is_inner_edge = is_free[first] & is_free[second]
        unknown_index = np.cumsum(is_free, dtype=np.int32) - 1
        starts = unknown_index[first[self._is_inner_edge]]
        ends = unknown_index[second[self._is_inner_edge]]
        self._rows = np.concatenate([starts, ends, unknown_index[is_free]])
        self._columns = np.concatenate([ends, starts, unknown_index[is_free]])

    def solve(
        self, differences: np.ndarray, weights: np.ndarray, targets: np.ndarray, target_weights: np.ndarray | float
    ) -> np.ndarray:
        """Return x, in the shape of `targets`: N, or C x N for C problems that share everything else.

        Each connected set of unknowns needs a fixed neighbor or a positive target weight.
        """
        solutions = np.array(targets, np.float64, ndmin=2)
        if self._is_free.any():
            node_count = len(self._is_free)

            def sum_at_nodes(values: np.ndarray, sign_at_first: int) -> np.ndarray:
                at_first = np.bincount(self._first, values, node_count)
                return np.bincount(self._second, values, node_count) + sign_at_first * at_first

            # Solving for the correction to `targets` removes the fixed nodes and the targets from the right-hand side.
            residuals = differences - (solutions[:, self._second] - solutions[:, self._first])
            right_hand_side = np.column_stack([sum_at_nodes(weights * row, -1)[self._is_free] for row in residuals])
            off_diagonal = -weights[self._is_inner_edge]
            diagonal = (sum_at_nodes(weights, 1) + target_weights)[self._is_free]
            values = np.concatenate([off_diagonal, off_diagonal, diagonal], dtype=np.float64)
            corrections = _solve_positive_definite(self._rows, self._columns, values, right_hand_side.astype(float))
            solutions[:, self._is_free] += corrections.T
        return solutions.reshape(targets.shape)
