"""The factor that suits a precision, and the one for more columns than rows."""

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, StoredGram
from priorfit.core.linalg.orthogonal import Bordered, Orthogonal
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.rearranged import factor_rearranged
from priorfit.core.linalg.row_gram import RowGram

LARGEST_QR = 2_500  # columns
# Woodbury's identity divides by the ridge, so it cannot take one this far below the usual.
WEAK_RIDGE = 1e-6
MANY_FIRM = 300  # columns that are worth eliminating before a QR, and the most that may be left
MANY_BESIDE_CURVES = 1_000  # columns; with fewer, a stored factor is cheap and has QR behind it


def factorize(squares: LeastSquares, ridge: Floats, free: Indices) -> Precision:
    """Raises `Unidentified` if H is singular."""
    if isinstance(gram := squares.alone.gram, RowGram) and len(free) > gram.matrix.rows:
        coupled = sum(own.columns.size for own in squares.joint)
        if not coupled or (2 * coupled < gram.matrix.rows and len(free) > MANY_BESIDE_CURVES):
            return Wide(squares, gram, ridge, free)
    if rearranged := factor_rearranged(squares, ridge, free):
        return rearranged
    if (blocked := Blocked(squares, ridge, free)).is_sound:
        return blocked
    if not np.isfinite(squares.diagonal + ridge).all():
        raise NotConverged(np.flatnonzero(~np.isfinite(squares.diagonal + ridge)))
    if (ridge[free] >= 0).all():
        firm = _firmly_held(squares, ridge)
        if firm.sum() > MANY_FIRM >= (~firm).sum() and not firm[free].all():
            return Bordered(factorize(squares, ridge, free[firm[free]]), ridge, free, firm)
        if len(ridge) <= LARGEST_QR:
            return Orthogonal(squares, ridge, free)
    if blocked.condition > DEPENDENT:
        return blocked
    raise Unidentified(free[blocked.weakest :][:1])


def _firmly_held(squares: LeastSquares, ridge: Floats) -> Mask:
    """The columns that are the same in θ and v, and that their priors keep well conditioned."""
    firm = ridge > WEAK_RIDGE * squares.diagonal
    for own in squares.joint:
        firm[own.columns] = True
    firm[0] = firm[squares.basis.coupled] = False
    return np.asarray(firm & (squares.basis.lift == 0))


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
    raise Unidentified(free[free >= gram.head])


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
