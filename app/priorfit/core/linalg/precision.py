"""The posterior's precision H = G + diag(ridge), factored by the method that suits G."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from priorfit.core.arrays import NO_INDICES, TINY, Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.kernels.outer import add_squares_under, compressed, subtract_gram
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, StoredGram, block_diagonal, picked
from priorfit.core.linalg.levels import SeparateLevels, factor_levels
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import RowGram

# Cholesky loses as many digits as the condition number has; below this reciprocal, QR takes over.
POOR_CONDITION = 1e-8
LARGEST_QR, FAINTEST_PRIOR = 2_500, 1e-100  # columns; and the least pivot of one with a prior
# A column takes part in a mix of dependent ones if its share is above this.
INVOLVED = 1e-6
# Woodbury's identity divides by the ridge, so it cannot take one this far below the usual.
WEAK_RIDGE = 1e-6
SPARSE, MANY_CELLS = 0.06, 100_000  # the share of cells that are filled, of at least so many
MANY_CURVED = 300  # columns, from which it pays to eliminate curves one by one
MANY_BESIDE_CURVES = 1_000  # columns; with fewer, a stored factor is cheap and has QR behind it


class Precision:
    """It covers the sorted coordinates in `free`. The others are held where they are."""

    condition = 1.0  # an estimate of the reciprocal condition number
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

    def _spread(self, rows: Floats) -> Floats:
        """From the free coordinates to all."""
        if len(rows) == self.size:
            return rows
        spread = np.zeros((self.size, *rows.shape[1:]))
        spread[self.free] = rows
        return spread


def factorize(squares: LeastSquares, ridge: Floats, free: Indices) -> Precision:
    """Raises `Unidentified` if H is singular."""
    if isinstance(gram := squares.alone.gram, RowGram) and len(free) > gram.matrix.rows:
        coupled = sum(own.columns.size for own in squares.joint)
        if not coupled or (2 * coupled < gram.matrix.rows and len(free) > MANY_BESIDE_CURVES):
            return Wide(squares, gram, ridge, free)
    by_curves = (curves := _separate_curves(squares, free)).size > max(MANY_CURVED, len(free) / 3)
    if by_curves and (factor := ByCurves(squares, ridge, free, curves)).condition > POOR_CONDITION:
        return factor
    blocked = Blocked(squares, ridge, free)
    if blocked.condition > POOR_CONDITION or blocked.is_poor_through_curves:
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


class Elimination(NamedTuple):
    """Of the terms with many levels. It holds while only the other columns' priors change."""

    key: bytes
    levels: SeparateLevels
    cross: Any  # their products with the other columns, sparse if those are mostly levels too
    reduced: Any  # their precision's inverse, times that
    explained: Floats  # what they take from those columns' precision


_latest: WeakKeyDictionary[LeastSquares, Elimination] = WeakKeyDictionary()
_curves: WeakKeyDictionary[LeastSquares, tuple[bytes, Indices]] = WeakKeyDictionary()


def _eliminate(squares: LeastSquares, ridge: Floats, free: Indices, cut: int) -> Elimination:
    gram, key = squares.gram.stored(), free.tobytes() + ridge[free[cut] :].tobytes()
    if (found := _latest.get(squares)) and found.key == key:
        return found
    levels = factor_levels(gram, ridge, free[cut:])
    if found and len(found.key) == len(key) and found.key.startswith(free.tobytes()):
        cross = found.cross
    else:
        cross = picked(np.ascontiguousarray(gram.panel), free[cut:], free[:cut])
        large = gram.links is None and cross.size > MANY_CELLS
        if large and np.count_nonzero(cross) < SPARSE * cross.size:
            cross = sparse.csr_array(cross)
    if isinstance(cross, sparse.csr_array):
        whitened, explained = block_diagonal([levels.whiteners]) @ cross, np.zeros((cut, cut))
        subtract_gram(*compressed(whitened), explained)
        reduced, explained = block_diagonal([levels.roots]) @ whitened, -explained
    else:
        explained = cross.T @ (reduced := levels.solve(cross))
    _latest[squares] = Elimination(key, levels, cross, reduced, explained)
    return _latest[squares]


def _cholesky(block: Floats, lengths: Floats) -> tuple[Floats, int, float]:
    """The factor, the last column that it reached, and the condition at columns of unit length."""
    upper, failed_at = lapack.dpotrf(block.T, overwrite_a=True)
    condition = 0 if failed_at else lapack.dpocon(upper / lengths, 1)[0]
    return upper, (failed_at or len(block)) - 1, condition


class Blocked(Precision):
    """Cholesky's factor of what is left once the terms with many levels are eliminated.

    The coefficients of one level must be free or held together.
    """

    levels: SeparateLevels | None = None

    def __init__(self, squares: LeastSquares, ridge: Floats, free: Indices) -> None:
        super().__init__(squares, free)
        gram, total = squares.alone.gram, (squares.diagonal + ridge)[free]
        if isinstance(gram, RowGram) and len(free) <= gram.matrix.rows:
            block = squares.add_joint(gram.block(free), free, free)
        else:
            gram = squares.gram.stored()
            block = gram.block(free[: free.searchsorted(gram.panel.shape[1])])
        cut = len(block)
        block.flat[:: cut + 1] = total[:cut]
        self.upper, self.weakest = block, 0
        self.condition = float(np.count_nonzero(total > 0) == len(total))
        if cut < len(free) and self.condition:
            _, self.levels, _, self.reduced, explained = _eliminate(squares, ridge, free, cut)
            block -= explained
        if cut and self.condition:
            self._factor(block, total[:cut])

    def _factor(self, block: Floats, diagonal: Floats) -> None:
        self._lengths = np.sqrt(diagonal)
        self.upper, self.weakest, self.condition = _cholesky(block, self._lengths)

    @property
    def is_poor_through_curves(self) -> bool:
        """Then QR would win back no digits, as a curve's prior comes already squared."""
        curves = [own.columns[0] for own in self.squares.joint if len(own.columns) == 1]
        if not curves or self.condition < DEPENDENT:
            return False
        others = np.isin(self.free[: len(self.upper)], np.concatenate(curves), invert=True)
        root, lengths = self.upper[:, others], self._lengths[others]
        return not others.any() or _cholesky(root.T @ root, lengths)[2] > POOR_CONDITION

    def solve_free(self, scores: Floats) -> Floats:
        if not self.levels:
            return np.asarray(lapack.dpotrs(self.upper, scores)[0])
        cut = len(self.upper)
        head = scores[:cut] - self.reduced.T @ scores[cut:]
        head = lapack.dpotrs(self.upper, head)[0] if cut else head
        return np.concatenate([head, self.levels.solve(scores[cut:]) - self.reduced @ head])

    @cached_property
    def _root(self) -> Floats:  # type: ignore[override]
        """But for what the levels have when the other columns are held."""
        inverse = lapack.dtrtri(self.upper)[0] if len(self.upper) else self.upper
        if not self.levels:
            return inverse
        if isinstance(self.reduced, sparse.csr_array):
            return np.vstack([inverse, -self.reduced @ inverse])
        return np.vstack([inverse, blas.dtrmm(-1.0, inverse, self.reduced.T, trans_a=True).T])

    def variances(self) -> Floats:
        if not self.levels:
            return super().variances()
        if not isinstance(self.reduced, sparse.csr_array):
            return self.covariance(True).variances()[self.free]
        inverse = lapack.dpotri(self.upper)[0].T
        own, shared = inverse.diagonal().copy(), np.zeros((self.reduced.shape[0], 1, 1))
        inverse.flat[:: len(own) + 1] /= 2  # One triangle gives half of each level's sum.
        add_squares_under(*compressed(self.reduced), inverse, shared)
        return np.asarray(np.append(own, 2 * shared) + self.levels.rough.variances()[self.free])

    def covariance(self, rough: bool = False) -> Covariance:
        if not self.levels:
            return super().covariance()
        own = self.levels.rough if rough else self.levels.covariance()
        root = self._spread(self._root)
        return replace(own, shared=np.hstack([root, own.shared]) if own.shared.size else root)


def _separate_curves(squares: LeastSquares, free: Indices) -> Indices:
    """Free curves of one width that share no row, as in `s(x, by=g)`. Each has a line."""
    curves = [own for own in squares.joint if len(own.columns) == 1]
    if sum(own.columns.size for own in curves) <= MANY_CURVED:
        return NO_INDICES
    if (known := _curves.get(squares.alone)) and known[0] == free.tobytes():
        return known[1]
    panel, chosen = squares.alone.gram.stored().panel, list[Indices]()
    barred = np.isin(np.arange(len(panel)), free, invert=True)
    reaches = [(own, panel[own.span].any(axis=0)) for own in curves]
    for own, reach in sorted(reaches, key=lambda pair: np.count_nonzero(pair[1])):
        if not barred[own.span].any() and (not chosen or len(chosen[0]) == own.columns.size):
            chosen.append(own.columns[0])
            barred[: panel.shape[1]] |= reach
    _curves[squares.alone] = free.tobytes(), (found := np.sort(chosen, axis=0))
    return found


class ByCurves(Blocked):
    """Separate curves are eliminated as levels are, and all else is dense."""

    def __init__(
        self, squares: LeastSquares, ridge: Floats, free: Indices, curves: Indices
    ) -> None:
        Precision.__init__(self, squares, free)
        gram, total = squares.alone.gram.stored(), squares.diagonal + ridge
        inside, roughness = np.isin(free, curves), {at[0, 0]: own for at, own in squares.joint}
        rest, self._ridge, self._order = free[~inside], ridge, np.argsort(inside, kind="stable")
        own = gram.level_squares(curves) + ridge[curves][..., None] * np.eye(curves.shape[1])
        own += [roughness[first] for first in curves[:, 0]]
        self.levels = SeparateLevels(self.size, curves.ravel(), own)
        self.reduced = self.levels.solve(cross := gram.crossed(rest, curves.ravel()).T)
        block = squares.add_joint(gram.block(rest), rest, rest) + np.diag(ridge[rest])
        self._factor(block - cross.T @ self.reduced, total[rest])
        inflation = np.vecdot(self.levels.roots, self.levels.roots) * total[curves]
        self.condition = min(self.condition, 1 / inflation.max())

    def solve_free(self, scores: Floats) -> Floats:
        return super().solve_free(scores[self._order])[self._order.argsort()]

    def covariance(self, rough: bool = False) -> Covariance:
        """A model keeps it in the usual form."""
        if not rough:
            return Blocked(self.squares, self._ridge, self.free).covariance()
        assert self.levels
        return replace(self.levels.rough, shared=self._spread(self._root[self._order.argsort()]))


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

    @cached_property
    def among_weak(self) -> Covariance:
        root = np.zeros((self.size, len(self.flat_root)))
        root[self.free[self.weak]] = self.flat_root
        return Covariance.of(root)

    def covariance(self, rough: bool = False) -> Covariance:
        squares = self.squares
        stored = LeastSquares(squares.quadratic.stored(), squares.basis, squares.joint)
        return factorize(stored, self.ridge, self.free).covariance(rough)
