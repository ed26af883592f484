"""The factor that suits a precision, and those for what Cholesky's cannot do."""

from contextlib import suppress

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.by_curves import factor_by_curves
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, StoredGram
from priorfit.core.linalg.precision import POOR_CONDITION, Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import RowGram

LARGEST_QR, FAINTEST_PRIOR = 2_500, 1e-100  # columns; and the least pivot of one with a prior
# A column takes part in a mix of dependent ones if its share is above this.
INVOLVED = 1e-6
# Woodbury's identity divides by the ridge, so it cannot take one this far below the usual.
WEAK_RIDGE = 1e-6
MANY_BESIDE_CURVES = 1_000  # columns; with fewer, a stored factor is cheap and has QR behind it


def factorize(squares: LeastSquares, ridge: Floats, free: Indices) -> Precision:
    """Raises `Unidentified` if H is singular."""
    if isinstance(gram := squares.alone.gram, RowGram) and len(free) > gram.matrix.rows:
        coupled = sum(own.columns.size for own in squares.joint)
        if not coupled or (2 * coupled < gram.matrix.rows and len(free) > MANY_BESIDE_CURVES):
            return Wide(squares, gram, ridge, free)
    if by_curves := factor_by_curves(squares, ridge, free):
        return by_curves
    if (blocked := Blocked(squares, ridge, free)).is_sound:
        return blocked
    if not np.isfinite(squares.diagonal + ridge).all():
        raise NotConverged(np.flatnonzero(~np.isfinite(squares.diagonal + ridge)))
    if len(ridge) <= LARGEST_QR and (ridge[free] >= 0).all():
        return Orthogonal(squares, ridge, free)
    if blocked.condition > DEPENDENT:
        return blocked
    raise Unidentified(free[blocked.weakest :][:1])


def check_identified(squares: LeastSquares, free: Indices) -> None:
    """Raises `Unidentified` unless these coordinates need no prior.

    Crossed terms have no factor to show their rank. But if G is singular, then G x = b has no
    solution for a random b, so conjugate gradients fail or run off.
    """
    gram, ridge = squares.gram, np.zeros(len(squares.diagonal))
    if not isinstance(gram, StoredGram) or gram.links is None:
        factorize(squares, ridge, free)
        return
    probe = np.random.default_rng(0).standard_normal(len(ridge)) * np.sqrt(squares.diagonal)
    with suppress(NotConverged):
        if abs(probe @ factorize(squares, ridge, free).solve(probe)) < 0.01 / DEPENDENT:
            return
    raise Unidentified(free[free >= gram.panel.shape[1]])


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


class Wide(Precision):
    """More columns than rows: Woodbury's identity, in n × n. Flat and joint ones go apart."""

    def __init__(self, squares: LeastSquares, gram: RowGram, ridge: Floats, free: Indices) -> None:
        super().__init__(squares, free)
        self.ridge = ridge
        relative = ridge[free] / np.maximum(squares.diagonal[free], TINY)
        self.weak = relative <= WEAK_RIDGE * min(float(np.median(relative)), 1.0)
        if self.weak.sum() > gram.matrix.rows:
            raise Unidentified(free[self.weak])
        self.scales = ridge[free][~self.weak] ** -0.5
        whitener, self.firm = gram.whitened(free[~self.weak], self.scales)
        self.flat = gram.rows(free[self.weak]) @ whitener
        own = squares.add_joint(np.diag(ridge[free][self.weak]), free[self.weak], free[self.weak])
        self.flat_root = self.flat @ self.flat.T + own
        if self.weak.any():
            upper, failed_at = lapack.dpotrf(self.flat_root)
            if failed_at:
                raise Unidentified(free[self.weak])
            self.flat_root = lapack.dtrtri(upper)[0]

    def solve_free(self, scores: Floats) -> Floats:
        steps, firm = np.empty(scores.shape), scores[~self.weak].T * self.scales
        fitted = firm @ self.firm
        flat = (scores[self.weak].T - fitted @ self.flat.T) @ self.flat_root @ self.flat_root.T
        fitted += flat @ self.flat
        steps[self.weak] = flat.T
        steps[~self.weak] = ((firm - fitted @ self.firm.T) * self.scales).T
        return steps

    def variances(self) -> Floats:
        variances, through_flat = np.empty(len(self.free)), self.firm @ self.flat.T @ self.flat_root
        left = 1 - np.vecdot(self.firm, self.firm) + np.vecdot(through_flat, through_flat)
        variances[self.weak] = np.vecdot(self.flat_root, self.flat_root)
        variances[~self.weak] = left * self.scales**2
        return variances

    def level_squares(self, columns: Indices) -> Floats:
        root = np.zeros((self.size, len(self.flat_root)))
        root[self.free[self.weak]] = self.flat_root
        return Covariance.of(root).level_squares(columns)

    def covariance(self, rough: bool = False) -> Covariance:
        squares = self.squares
        stored = LeastSquares(squares.quadratic.stored(), squares.basis, squares.joint)
        return factorize(stored, self.ridge, self.free).covariance(rough)
