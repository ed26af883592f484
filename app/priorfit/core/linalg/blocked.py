"""Cholesky's factor, after the terms with many levels are eliminated."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from priorfit.core.arrays import Floats, Indices, places_among
from priorfit.core.kernels.outer import add_squares_under, compressed, subtract_gram
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.cells import by_level, stacked
from priorfit.core.linalg.covariance import Covariance, row_squares
from priorfit.core.linalg.gram import DEPENDENT
from priorfit.core.linalg.levels import CrossedLevels, SeparateLevels, factor_levels
from priorfit.core.linalg.precision import POOR_CONDITION, Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import RowGram

# The share of cells that are filled, of at least so many.
SPARSE, MANY_CELLS = 0.06, 100_000
WIDE = 6  # columns of a level, up to which they make a sparse cell cheaper


class Elimination(NamedTuple):
    """Of the terms with many levels. It holds while only the other columns' priors change."""

    free: bytes
    priors: bytes  # of the levels
    levels: SeparateLevels
    cross: Any  # their products with the other columns, sparse if those are mostly levels too
    reduced: Any  # their precision's inverse, times that
    explained: Floats  # what they take from those columns' precision


def _eliminate(squares: LeastSquares, ridge: Floats, free: Indices, cut: int) -> Elimination:
    gram, key = squares.alone.gram.stored(), free.tobytes()
    joint = [own for own in squares.joint if own.span.start >= gram.head]
    priors = b"".join([ridge[free[cut] :].tobytes(), *(own.squares.tobytes() for own in joint)])
    found: Elimination | None = squares.alone.memo.get(Elimination)
    if found and found[:2] == (key, priors):
        return found
    levels = factor_levels(gram.plus_squares(joint), ridge, free[cut:])
    if found and found.free == key:
        cross = found.cross
    else:
        cross = gram.crossed(free[cut:], free[:cut])
        if gram.links is None and cross.size > MANY_CELLS:
            cross = _sparse_if_quicker(cross, gram.tail.shape[1])
    if isinstance(cross, sparse.bsr_array):
        whitened, explained = stacked(levels.whiteners) @ cross, np.zeros((cut, cut))
        subtract_gram(*compressed(whitened, gram.tail.shape[1]), explained)
        reduced, explained = stacked(levels.roots) @ whitened, -explained
    elif isinstance(levels, CrossedLevels):
        explained = cross.T @ (reduced := levels.solve(cross))
    else:
        whitened = by_level(levels.whiteners, cross)
        reduced, explained = by_level(levels.roots, whitened), whitened.T @ whitened
    squares.alone.memo[Elimination] = found = Elimination(
        key, priors, levels, cross, reduced, explained
    )
    return found


def _sparse_if_quicker(cross: Floats, width: int) -> Any:
    """With a block for each level and each column that it shares a row with."""
    cells = cross.reshape(-1, width, cross.shape[1])
    met = np.asarray(cells.any(axis=1))
    if np.count_nonzero(met) > SPARSE * min(width, WIDE) ** 0.5 * met.size:
        return cross
    (levels, columns), starts = met.nonzero(), np.append(0, met.sum(axis=1).cumsum())
    return sparse.bsr_array((cells[levels, :, columns][..., None], columns, starts), cross.shape)


def _cholesky(block: Floats, lengths: Floats) -> tuple[Floats, int, float]:
    """The factor, the last column that it reached, and the condition at columns of unit length."""
    upper, failed_at = lapack.dpotrf(block.T, overwrite_a=True)
    condition = 0 if failed_at else lapack.dpocon(upper / lengths, 1)[0]
    return upper, (failed_at or len(block)) - 1, condition


class Blocked(Precision):
    """The coefficients of one level must be free or held together."""

    levels: SeparateLevels | None = None

    def __init__(self, squares: LeastSquares, ridge: Floats, free: Indices) -> None:
        super().__init__(squares, free)
        gram, total, dense = squares.alone.gram, (squares.diagonal + ridge)[free], free
        if not isinstance(gram, RowGram) or len(free) > gram.matrix.rows:
            gram = gram.stored()
            dense = free[: free.searchsorted(gram.head)]
        block, cut = squares.add_joint(gram.block(dense), dense, dense), len(dense)
        block.flat[:: cut + 1] = total[:cut]
        self.upper, self.weakest = block, 0
        self.condition = float(np.count_nonzero(total > 0) == len(total))
        if cut < len(free) and self.condition:
            _, _, self.levels, _, self.reduced, explained = _eliminate(squares, ridge, free, cut)
            block -= explained
        self.is_direct = not isinstance(self.levels, CrossedLevels)
        if cut and self.condition:
            self._lengths = np.sqrt(total[:cut])
            self.upper, self.weakest, self.condition = _cholesky(block, self._lengths)

    @property
    def is_sound(self) -> bool:
        return self.condition > POOR_CONDITION or self.is_poor_through_curves

    @property
    def is_poor_through_curves(self) -> bool:
        """Then QR would win back no digits, as a curve's prior comes already squared."""
        curves = [own.columns.ravel() for own in self.squares.joint if own.are_curves]
        if not curves or self.condition < DEPENDENT:
            return False
        others = np.isin(self.free[: len(self.upper)], np.concatenate(curves), invert=True)
        root, lengths = self.upper[:, others], self._lengths[others]
        return not others.any() or _cholesky(root.T @ root, lengths)[2] > POOR_CONDITION

    @cached_property
    def _transposed(self) -> Any:
        """A sparse one is a copy."""
        return self.reduced.T

    def solve_free(self, scores: Floats) -> Floats:
        if not self.levels:
            return np.asarray(lapack.dpotrs(self.upper, scores)[0])
        cut = len(self.upper)
        head = scores[:cut] - self._transposed @ scores[cut:]
        head = lapack.dpotrs(self.upper, head)[0] if cut else head
        return np.concatenate([head, self.levels.solve(scores[cut:]) - self.reduced @ head])

    @cached_property
    def _root(self) -> Floats:  # type: ignore[override]
        """But for what the levels have when the other columns are held."""
        inverse = lapack.dtrtri(self.upper)[0] if len(self.upper) else self.upper
        if not self.levels:
            return inverse
        if isinstance(self.reduced, sparse.bsr_array):
            return np.vstack([inverse, self.reduced @ -inverse])
        return np.vstack([inverse, blas.dtrmm(-1.0, inverse, self.reduced.T, trans_a=True).T])

    @cached_property
    def _halves(self) -> tuple[Floats, Floats] | None:
        """Where that is quicker than a root: H⁻¹ among the dense columns, and within each level.

        Each is to be added to its transpose, as LAPACK gives one triangle.
        """
        if not (self.levels and isinstance(self.reduced, sparse.bsr_array)):
            return None
        dense, width = lapack.dpotri(self.upper)[0].T, self.levels.roots.shape[1]
        dense.flat[:: len(dense) + 1] /= 2
        tail = row_squares(self.levels.roots.reshape(-1, width), width) / 2
        add_squares_under(*compressed(self.reduced, width), dense, tail)
        return dense, tail

    def variances(self) -> Floats:
        if self._halves:
            dense, tail = self._halves
            return 2 * np.append(dense.diagonal(), tail.diagonal(0, 1, 2))
        return self.rough.variances()[self.free] if self.levels else super().variances()

    def level_squares(self, columns: Indices) -> Floats:
        if not self._halves:
            return super().level_squares(columns)
        (dense, tail), at = self._halves, places_among(self.free, self.size)[columns]
        if at.max() < len(dense):
            halves = dense[at[..., None], at[:, None]]
        else:
            levels, places = np.divmod(np.maximum(at - len(dense), 0), tail.shape[1])
            halves = tail[levels[..., None], places[..., None], places[:, None]]
        are_free = np.minimum(at[..., None], at[:, None]) >= 0
        return np.asarray((halves + halves.mT) * are_free)

    def covariance(self, rough: bool = False) -> Covariance:
        if not self.levels:
            return super().covariance()
        own = self.levels.rough if rough else self.levels.covariance()
        root = self._spread(self._root)
        return replace(own, shared=np.hstack([root, own.shared]) if own.shared.size else root)
