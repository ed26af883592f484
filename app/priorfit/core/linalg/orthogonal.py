"""Factors by QR, for columns that are too nearly dependent for Cholesky's."""

from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.failures import Unidentified
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, StoredGram
from priorfit.core.linalg.precision import POOR_CONDITION, Precision
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic

FAINTEST_PRIOR = 1e-100  # the least pivot of a column that has one
# A column takes part in a mix of dependent ones if its share is above this.
INVOLVED = 1e-6


class Orthogonal(Precision):
    """QR of a square root of G under the priors' pseudo-rows, which loses half as many digits.

    Raw powers need it, and so do dependent columns under a very weak prior.
    """

    condition = POOR_CONDITION

    def __init__(self, squares: LeastSquares, ridge: Floats, free: Indices) -> None:
        super().__init__(squares, free)
        square = squares.curvature.stored().square()
        self.norms = np.sqrt(np.where(square.diagonal() > 0, square.diagonal(), 1.0))
        upper, order, rank, _ = lapack.dpstrf(square / np.outer(self.norms, self.norms), DEPENDENT)
        upper, self.kept = np.triu(upper[:rank]), order[:rank] - 1
        self.whitener = upper[:, :rank]
        data = squares.basis.adjoint(upper.T[np.argsort(order)] * self.norms[:, None])[free].T
        stacked = np.vstack([data, np.diag(np.sqrt(ridge[free]))])
        self.sizes = np.linalg.norm(stacked, axis=0)
        self.sizes[self.sizes == 0] = 1
        stacked /= self.sizes
        # Heavy rows first, with pivoting, keeps Householder accurate on the light ones.
        rows = np.argsort(-np.abs(stacked).max(axis=1), kind="stable")
        q, self.upper, self.order = linalg.qr(stacked[rows], mode="economic", pivoting=True)
        self.projector = q[np.argsort(rows)[:rank]].T
        self._check_rank(ridge[free][self.order] > 0)
        self._root = lapack.dtrtri(self.upper)[0][np.argsort(self.order)] / self.sizes[:, None]

    def _check_rank(self, has_prior: Mask) -> None:
        pivots = np.abs(self.upper.diagonal())
        if len(lost := np.flatnonzero(pivots < np.where(has_prior, FAINTEST_PRIOR, DEPENDENT))):
            rank = lost[0]
            mix = linalg.solve_triangular(self.upper[:rank, :rank], self.upper[:rank, rank:])
            involved = np.flatnonzero(np.abs(mix).max(axis=1, initial=0) > INVOLVED)
            raise Unidentified(self.free[np.concatenate([self.order[involved], self.order[rank:]])])

    def step(self, slope: Floats, prior_score: Floats) -> Floats:
        """The slope goes through Q, as forming the score would lose the digits that QR saves."""
        scaled_slope = (slope / self.norms)[self.kept].astype(float)
        scaled_prior = (prior_score[self.free] / self.sizes)[self.order].astype(float)
        target = self.projector @ lapack.dtrtrs(self.whitener, scaled_slope, trans=1)[0]
        target += lapack.dtrtrs(self.upper, scaled_prior, trans=1)[0]
        step = lapack.dtrtrs(self.upper, target)[0][np.argsort(self.order)]
        return self._spread(step / self.sizes)


class Bordered(Precision):
    """QR of only the few columns that may need it, once `inner` has taken the `firm` ones."""

    condition = POOR_CONDITION

    def __init__(self, inner: Precision, ridge: Floats, free: Indices, firm: Mask) -> None:
        super().__init__(squares := inner.squares, free)
        self._inner = inner
        self._border = border = np.flatnonzero(~firm)
        cross = squares.quadratic.gram.stored().crossed(np.arange(self.size), border)
        self._responses, zeros = self._inner.solve(cross), np.zeros(len(border))
        left = cross[border] - cross.T @ self._responses
        quadratic = Quadratic(zeros, 0.0, zeros, StoredGram((left + left.T) / 2), 0.0)
        own = LeastSquares(quadratic, squares.basis.among(border))
        try:
            self._outer = Orthogonal(own, ridge[border], border.searchsorted(free[~firm[free]]))
        except Unidentified as failure:
            raise Unidentified(border[failure.columns]) from None
        self._root = self._followed(self._outer.covariance().shared)[free]  # the border's part

    def _followed(self, moves: Floats) -> Floats:
        """These of the border, with those that the firm columns make in answer."""
        found = -self._responses @ self._outer.squares.basis.apply(moves)
        found[self._border] = moves
        return found

    def step(self, slope: Floats, prior_score: Floats) -> Floats:
        scores = np.asarray(slope + prior_score, float)
        left = slope[self._border] - self._responses.T @ scores
        moves = self._outer.step(left, prior_score[self._border])
        return self._inner.solve(scores) + self._followed(moves)

    def solve_free(self, scores: Floats) -> Floats:
        return super().solve_free(scores) + self._inner.solve(self._spread(scores))[self.free]

    def variances(self) -> Floats:
        return super().variances() + self._inner._spread(self._inner.variances())[self.free]

    def level_squares(self, columns: Indices) -> Floats:
        return super().covariance().level_squares(columns) + self._inner.level_squares(columns)

    def covariance(self, rough: bool = False) -> Covariance:
        own = self._inner.covariance(rough)
        return replace(own, shared=np.hstack([self._spread(self._root), own.shared]))
