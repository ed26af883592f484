"""What every factor of the posterior's precision H = G + diag(ridge) can do."""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.quadratic import LeastSquares

# Cholesky loses as many digits as the condition number has; below this reciprocal, QR takes over.
POOR_CONDITION = 1e-8


class Precision:
    """It covers the sorted coordinates in `free`. The others are held where they are."""

    condition = 1.0  # an estimate of the reciprocal condition number
    is_direct = False  # a solve is as exact as that says, with no iteration
    _root: Floats  # R, with R Rᵀ = H⁻¹ among the free

    def __init__(self, squares: LeastSquares, free: Indices) -> None:
        self.squares, self.free, self.size = squares, free, len(squares.quadratic.point)

    def is_of(self, free: Indices) -> bool:
        return self.free.tobytes() == free.tobytes()

    def solve(self, scores: Floats) -> Floats:
        """H⁻¹ times a vector, or the columns of a matrix."""
        if not len(self.free):
            return np.zeros(scores.shape)
        scores = scores if len(self.free) == self.size else scores[self.free]
        return self._spread(self.solve_free(np.asarray(scores, np.float64)))

    def step(self, slope: Floats, prior_score: Floats) -> Floats:
        """The Newton step for the deviance's slope, in θ, and the prior's score, in v."""
        return self.solve(self.squares.basis.adjoint(slope) + prior_score)

    def solve_free(self, scores: Floats) -> Floats:
        """The same, with rows only for the free coordinates, of which there must be some."""
        return self._root @ (self._root.T @ scores)

    def covariance(self, rough: bool = False) -> Covariance:
        """H⁻¹, with zeros for the coordinates that are held. A rough one is right on average."""
        return Covariance.of(self._spread(self._root))

    def variances(self) -> Floats:
        """The diagonal of H⁻¹, at the free coordinates."""
        return np.asarray(np.vecdot(self._root, self._root))

    def level_squares(self, columns: Indices) -> Floats:
        """For each level of a term, a row of `columns`, the square of H⁻¹ among them."""
        return self.rough.level_squares(columns)

    @cached_property
    def rough(self) -> Covariance:
        return self.covariance(rough=True)

    def _spread(self, rows: Floats) -> Floats:
        """From the free coordinates to all."""
        if len(rows) == self.size:
            return rows
        spread = np.zeros((self.size, *rows.shape[1:]))
        spread[self.free] = rows
        return spread
