"""The deviance near a point: exact for least squares, and what a model keeps of its rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats, Indices, places_among
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import LevelSquares, Runs, StoredGram
from priorfit.core.linalg.row_gram import Gram

# A value that is this small a share of its terms has lost six digits to cancellation.
CANCELLED = 1e-6


@dataclass(frozen=True, slots=True)
class Quadratic:
    """deviance(point + δ) = value − 2 slopeᵀδ + δᵀ gram δ.

    Expanding about a point near the fit, and not about zero, keeps a small RSS accurate.
    """

    point: Floats
    value: float
    slope: Floats
    gram: Gram
    pearson: float  # the sum of squared Pearson residuals at the point

    def at(self, point: Floats) -> tuple[float, Floats]:
        """The value and slope elsewhere."""
        step = point - self.point
        slope = self.slope - self.gram.times(step)
        return max(float(self.value - step @ (self.slope + slope)), 0.0), slope

    def values(self, points: Floats) -> Floats | None:
        """The value at each column, unless one would lose six digits to cancellation."""
        gram, steps = self.gram.stored(), points - self.point[:, None]
        slopes = 2 * self.slope[:, None] - gram.times(steps)
        values = self.value - np.einsum("ij,ij->j", steps, slopes)
        cancelled = values < CANCELLED * (self.value + self.magnitudes(steps))
        return None if cancelled.any() else values

    def magnitudes(self, steps: Floats) -> Floats:
        """What steps would add to the value were no columns to cancel, which sets its rounding."""
        return np.asarray((np.sqrt(np.abs(self.gram.diagonal)) @ np.abs(steps)) ** 2)

    def pearson_at(self, value: float) -> float:
        """Pearson's statistic at a nearby point where the deviance is `value`."""
        return value * (self.pearson / self.value) if self.value > 0 else value

    def moved(self, point: Floats) -> "Quadratic":
        value, slope = self.at(point)
        return Quadratic(point, value, slope, self.gram, self.pearson_at(value))

    def corrected_by(self, earlier: "Quadratic") -> "Quadratic":
        """BFGS: make a curvature that was carried here agree with the change of slope."""
        gram = self.gram.stored()
        step, change = self.point - earlier.point, earlier.slope - self.slope
        predicted = gram.times(step)
        seen, expected = step @ change, step @ predicted
        if len(gram.tail) or gram.is_sparse or not 0.1 * expected < seen < 10 * expected:
            return self
        pair = np.array([change, predicted])
        gram = StoredGram(pair.T / [seen, -expected] @ pair + gram.panel, gram.tail)
        return Quadratic(self.point, self.value, self.slope, gram, self.pearson)

    def plus(self, other: "Quadratic", weight: float = 1.0) -> "Quadratic":
        other = other.moved(self.point)
        gram = self.gram.stored().plus(other.gram.stored(), weight)
        value, pearson = self.value + weight * other.value, self.pearson + weight * other.pearson
        return Quadratic(self.point, value, self.slope + weight * other.slope, gram, pearson)

    def scaled(self, weight: float) -> "Quadratic":
        gram = self.gram.stored().scaled(weight)
        value, pearson = weight * self.value, weight * self.pearson
        return Quadratic(self.point, value, weight * self.slope, gram, pearson)

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs) -> "Quadratic":
        """For new columns, which on its rows are the old ones times `change`, then shifted."""
        old = self.moved(change @ (point := in_new_columns(self.point, change)))
        gram = old.gram.stored().carried(change, runs).through(shift)
        slope = shift.adjoint(change.T @ old.slope)
        return Quadratic(shift.invert(point), old.value, slope, gram, old.pearson)

    def stored(self) -> "Quadratic":
        return replace(self, gram=self.gram.stored())


def in_new_columns(theta: Floats, change: sparse.csr_array) -> Floats:
    return np.asarray(change.T @ theta / np.maximum(change.sum(axis=0), TINY))


class LeastSquares:
    """A quadratic in the coordinates where the penalty is separable: θ = `basis` v.

    Values and slopes are worked out in θ, which is well conditioned even where v is not. The
    curvatures include a penalty's `joint` terms, whose coefficients are the same in θ and v.
    """

    def __init__(
        self, quadratic: Quadratic, basis: Basis, joint: tuple[LevelSquares, ...] = ()
    ) -> None:
        self.quadratic, self.basis, self.joint = quadratic, basis, joint
        self._alone: LeastSquares | None = None
        self.memo: dict[object, Any] = {}  # what factors of this curvature can share
        self.factored: tuple[Any, Any] = None, None  # a ridge and its known `Precision`
        # Each solve along a path starts where the last one ended.
        self._last: tuple[bytes, float, Floats] = b"", 0.0, quadratic.slope

    def under(self, joint: tuple[LevelSquares, ...]) -> "LeastSquares":
        if joint is self.joint or not (joint or self.joint):
            return self
        squares = LeastSquares(self.quadratic, self.basis, joint)
        squares._alone = self.alone
        return squares

    @property
    def alone(self) -> "LeastSquares":
        """Without `joint`, which tuning keeps changing."""
        if self.joint and not self._alone:
            self._alone = LeastSquares(self.quadratic, self.basis)
        return self._alone or self

    @cached_property
    def curvature(self) -> Gram:
        """In θ."""
        gram = self.quadratic.gram
        return gram.stored().plus_squares(self.joint) if self.joint else gram

    @cached_property
    def gram(self) -> Gram:
        """In v."""
        if self.joint:
            return self.alone.gram.stored().plus_squares(self.joint)
        return self.curvature.through(self.basis)

    @cached_property
    def square(self) -> Floats:
        """All the cells of `gram`, not to be written to."""
        gram = self.gram.stored()
        return np.asarray(gram.square() if len(gram.tail) or gram.is_sparse else gram.panel)

    def crossed(self, wanted: Indices, among: Indices) -> Floats:
        """Some cells of `gram`, which need not be formed for them."""
        return self.add_joint(self.alone.gram.crossed(wanted, among), wanted, among)

    def add_joint(self, cells: Floats, wanted: Indices, among: Indices) -> Floats:
        for own in self.joint:
            first, end = own.span.start, own.span.stop
            if len(rows := ((first <= wanted) & (wanted < end)).nonzero()[0]):
                levels, down = np.divmod(wanted[rows] - first, own.columns.shape[1])
                columns = places_among(among, len(self.quadratic.point))[own.columns[levels]]
                lines, present = own.squares[levels % len(own.squares), down], columns >= 0
                cells[rows[present.nonzero()[0]], columns[present]] += lines[present]
        return cells

    def _with_joint(self, diagonal: Floats) -> Floats:
        diagonal = diagonal.copy()
        for own in self.joint:
            diagonal[own.columns] += own.diagonals
        return diagonal

    @cached_property
    def diagonal(self) -> Floats:
        return self._with_joint(np.maximum(self.alone.gram.diagonal, 0.0))

    @cached_property
    def magnitudes(self) -> Floats:
        """Each column's length were none of its parts to cancel, which sets its rounding error."""
        diagonal = self._with_joint(np.abs(self.quadratic.gram.diagonal))
        return self.basis.absolute.adjoint(np.sqrt(diagonal))

    def at(self, point: Floats) -> tuple[float, Floats]:
        """The deviance at v, and its slope in θ."""
        if (alone := self.alone)._last[0] != (key := point.tobytes()):
            alone._last = key, *self.quadratic.at(self.basis.apply(point))
        return alone._last[1:]

    def slope(self, point: Floats) -> Floats:
        """The deviance's slope in v."""
        return self.basis.adjoint(self.at(point)[1])
