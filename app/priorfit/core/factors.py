"""Solving with H = G + diag(precision) on some coordinates, by the method that suits G."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.gram import StoredGram
from priorfit.core.kernels.squares import picked
from priorfit.core.lazy import cached_property
from priorfit.core.quadratic import Bowl
from priorfit.core.row_gram import RowGram

# Cholesky loses as many digits as the condition number has; below this reciprocal, QR takes over.
POOR_CONDITION = 1e-8
LARGEST_QR = 2_500
# A column is a mix of others if they explain all but this share of its sum of squares.
DEPENDENT = 1e-13


class Factor(ABC):
    """`free` is sorted; the other coordinates are held where they are."""

    condition = 1.0  # an estimate of the reciprocal condition number

    def __init__(self, bowl: Bowl, free: Indices) -> None:
        self.bowl = bowl
        self.free = free

    def is_of(self, free: Indices) -> bool:
        return self.free.tobytes() == free.tobytes()

    def step(self, slope: Floats, push: Floats) -> Floats:
        """The Newton step for the deviance's slope, in θ, and the penalty's push, in v."""
        step = np.zeros(len(push))
        if len(self.free):
            step[self.free] = self._solve(slope, push)
        return step

    @abstractmethod
    def _solve(self, slope: Floats, push: Floats) -> Floats: ...

    @abstractmethod
    def root(self) -> Floats:
        """R with R Rᵀ = H⁻¹."""

    def variances(self) -> Floats:
        """The diagonal of H⁻¹."""
        return _row_squares(self.root())

    def _force(self, slope: Floats, push: Floats) -> Floats:
        return np.asarray((self.bowl.basis.pull(slope) + push)[self.free], dtype=np.float64)


def factorize(bowl: Bowl, precision: Floats, free: Indices) -> Factor:
    """Raises `Unidentified` if H is singular."""
    gram = bowl.gram
    if isinstance(gram, RowGram) and len(free) > gram.matrix.rows:
        return Dual(bowl, gram, precision, free)
    factor = Cholesky(bowl, precision, free)
    if factor.condition > POOR_CONDITION:
        return factor
    if not np.isfinite(bowl.diagonal + precision).all():
        raise NotConverged(np.flatnonzero(~np.isfinite(bowl.diagonal + precision)))
    if len(precision) <= LARGEST_QR and (precision[free] >= 0).all():
        return Orthogonal(bowl, precision, free)
    if factor.condition > DEPENDENT:
        return factor
    raise Unidentified(free[factor.weakest :][:1])


class Cholesky(Factor):
    """The usual case. A diagonal tail is eliminated first, so many levels cost little."""

    def __init__(self, bowl: Bowl, precision: Floats, free: Indices) -> None:
        super().__init__(bowl, free)
        gram, total = bowl.gram, (bowl.diagonal + precision)[free]
        head = gram.panel.shape[1] if isinstance(gram, StoredGram) else len(precision)
        cut = int(free.searchsorted(head))
        block = gram.block(free[:cut])
        block.flat[:: cut + 1] = total[:cut]
        self.tail, self.reduced = total[cut:], np.empty((0, cut))
        if isinstance(gram, StoredGram) and cut < len(free):
            cross = picked(np.ascontiguousarray(gram.panel), free[cut:], free[:cut])
            scales = self.tail[:, None] ** -0.5
            cross *= scales
            if cut:  # only the triangle that is factored
                block = blas.dsyrk(-1, cross.T, 1, block.T, overwrite_c=True).T
            self.reduced = np.multiply(cross, scales, out=cross)
        self.upper, self.weakest = block, 0
        self.condition = float(np.count_nonzero(total > 0) == len(total))
        if cut and self.condition:
            self.upper, failed_at = lapack.dpotrf(block.T, overwrite_a=True)
            self.weakest = failed_at - 1 if failed_at else cut - 1
            scaled = self.upper / np.sqrt(total[:cut])
            self.condition = 0 if failed_at else lapack.dpocon(scaled, 1)[0]

    def _solve(self, slope: Floats, push: Floats) -> Floats:
        force, cut = self._force(slope, push), len(self.upper)
        if not len(self.tail):
            return np.asarray(lapack.dpotrs(self.upper, force)[0])
        head = force[:cut] - force[cut:] @ self.reduced
        head = lapack.dpotrs(self.upper, head)[0] if cut else head
        return np.concatenate([head, force[cut:] / self.tail - self.reduced @ head])

    @cached_property
    def _inverse(self) -> Floats:
        return lapack.dtrtri(self.upper)[0] if len(self.upper) else self.upper

    def variances(self) -> Floats:
        head = _row_squares(self._inverse)
        if not len(self.tail):
            return head
        return np.concatenate([head, 1 / self.tail + _row_squares(self.reduced @ self._inverse)])

    def root(self) -> Floats:
        if not len(self.tail):
            return self._inverse
        root = linalg.block_diag(self._inverse, np.diag(self.tail**-0.5))
        root[len(self.upper) :, : len(self.upper)] = -self.reduced @ self._inverse
        return root


class Orthogonal(Factor):
    """QR of a square root of G under the priors' pseudo-rows, which loses half as many digits.

    Raw powers need it, and so do dependent columns under a very weak prior.
    """

    condition = POOR_CONDITION

    def __init__(self, bowl: Bowl, precision: Floats, free: Indices) -> None:
        super().__init__(bowl, free)
        square = bowl.quadratic.gram.stored().square()
        self.norms = np.sqrt(np.where(square.diagonal() > 0, square.diagonal(), 1.0))
        upper, order, rank, _ = lapack.dpstrf(square / np.outer(self.norms, self.norms), DEPENDENT)
        upper, self.kept = np.triu(upper[:rank]), order[:rank] - 1
        self.whitener = upper[:, :rank]
        data = bowl.basis.pull(upper.T[np.argsort(order)] * self.norms[:, None])[free].T
        stacked = np.vstack([data, np.diag(np.sqrt(precision[free]))])
        self.sizes = np.linalg.norm(stacked, axis=0)
        self.sizes[self.sizes == 0] = 1
        stacked /= self.sizes
        # Heavy rows first, with pivoting, keeps Householder accurate on the light ones.
        rows = np.argsort(-np.abs(stacked).max(axis=1), kind="stable")
        q, self.upper, self.order = linalg.qr(stacked[rows], mode="economic", pivoting=True)
        self.projector = q[np.argsort(rows)[:rank]].T
        self._check_rank(precision[free][self.order] > 0)

    def _check_rank(self, has_prior: Mask) -> None:
        pivots = np.abs(self.upper.diagonal())
        if len(lost := np.flatnonzero(pivots < np.where(has_prior, 1e-100, DEPENDENT))):
            rank = lost[0]
            mix = linalg.solve_triangular(self.upper[:rank, :rank], self.upper[:rank, rank:])
            involved = np.flatnonzero(np.abs(mix).max(axis=1, initial=0) > 1e-6)
            raise Unidentified(self.free[np.concatenate([self.order[involved], self.order[rank:]])])

    def _solve(self, slope: Floats, push: Floats) -> Floats:
        scaled_slope = (slope / self.norms)[self.kept].astype(float)
        scaled_push = (push[self.free] / self.sizes)[self.order].astype(float)
        target = self.projector @ lapack.dtrtrs(self.whitener, scaled_slope, trans=1)[0]
        target += lapack.dtrtrs(self.upper, scaled_push, trans=1)[0]
        step: Floats = lapack.dtrtrs(self.upper, target)[0][np.argsort(self.order)] / self.sizes
        return step

    def root(self) -> Floats:
        root: Floats = lapack.dtrtri(self.upper)[0][np.argsort(self.order)] / self.sizes[:, None]
        return root


class Dual(Factor):
    """More columns than rows: Woodbury's identity, in n × n. Flat columns are solved apart."""

    def __init__(self, bowl: Bowl, gram: RowGram, precision: Floats, free: Indices) -> None:
        super().__init__(bowl, free)
        self.precision = precision
        relative = precision[free] / np.maximum(bowl.diagonal[free], 1e-300)
        self.weak = relative <= 1e-6 * min(float(np.median(relative)), 1.0)
        if self.weak.sum() > gram.matrix.rows:
            raise Unidentified(free[self.weak])
        self.spread = precision[free][~self.weak] ** -0.5
        whitener, self.firm = gram.whitened(free[~self.weak], self.spread)
        self.loose = gram.rows(free[self.weak]) @ whitener
        self.loose_root = self.loose @ self.loose.T + np.diag(precision[free][self.weak])
        if self.weak.any():
            upper, failed_at = lapack.dpotrf(self.loose_root)
            if failed_at:
                raise Unidentified(free[self.weak])
            self.loose_root = lapack.dtrtri(upper)[0]

    def _solve(self, slope: Floats, push: Floats) -> Floats:
        force, step = self._force(slope, push), np.empty(len(self.free))
        firm_force = force[~self.weak] * self.spread
        fitted = firm_force @ self.firm
        loose_force = force[self.weak] - self.loose @ fitted
        step[self.weak] = self.loose_root @ (loose_force @ self.loose_root)
        fitted += step[self.weak] @ self.loose
        step[~self.weak] = (firm_force - self.firm @ fitted) * self.spread
        return step

    def variances(self) -> Floats:
        variances = np.empty(len(self.free))
        variances[self.weak] = _row_squares(self.loose_root)
        through_loose = _row_squares(self.firm @ (self.loose.T @ self.loose_root))
        variances[~self.weak] = (1 - _row_squares(self.firm) + through_loose) * self.spread**2
        return variances

    def root(self) -> Floats:
        stored = Bowl(self.bowl.quadratic.stored(), self.bowl.basis)
        return factorize(stored, self.precision, self.free).root()


def _row_squares(array: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", array, array)
    return squares
