"""The deviance near a point: exact for the Gaussian family, and all that a model keeps of rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.basis import Basis
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.core.row_gram import Gram


class Estimate(NamedTuple):
    value: float
    slope: Floats
    error: Floats | None = None  # the most by which the slope is out; None if it is exact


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
        return self._after(step, self.gram.times(step))

    def values(self, points: Floats) -> Floats | None:
        """The value at each column, unless one would lose six digits to cancellation."""
        gram, steps = self.gram.stored(), points - self.point[:, None]
        values = self.value - np.einsum(
            "ij,ij->j", steps, 2 * self.slope[:, None] - gram.times(steps)
        )
        return None if (values < 1e-6 * (self.value + self.bulk(steps))).any() else values

    def bulk(self, steps: Floats) -> Floats:
        """What steps would add to the value were no columns to cancel, which sets its rounding."""
        bulk: Floats = (np.sqrt(np.abs(self.gram.diagonal)) @ np.abs(steps)) ** 2
        return bulk

    def estimate(self, point: Floats) -> Estimate:
        """The exact value elsewhere, and the slope to within an error, which may be far quicker."""
        step = point - self.point
        change, error = self.gram.estimate(step)
        return Estimate(*self._after(step, change), error)

    def _after(self, step: Floats, change: Floats) -> tuple[float, Floats]:
        slope = self.slope - change
        return max(float(self.value - step @ (self.slope + slope)), 0.0), slope

    def scatter(self, value: float) -> float:
        """Pearson's statistic at a nearby point where the deviance is `value`."""
        return value * (self.pearson / self.value) if self.value > 0 else value

    def moved(self, point: Floats) -> "Quadratic":
        value, slope = self.at(point)
        return Quadratic(point, value, slope, self.gram, self.scatter(value))

    def corrected_by(self, earlier: "Quadratic") -> "Quadratic":
        """BFGS: make a curvature that was carried here agree with the change of slope."""
        gram, step, change = (
            self.gram.stored(),
            self.point - earlier.point,
            earlier.slope - self.slope,
        )
        predicted = gram.times(step)
        seen, expected = step @ change, step @ predicted
        if len(gram.tail) or not 0.1 * expected < seen < 10 * expected:
            return self
        pair = np.array([change, predicted])
        gram = StoredGram(pair.T / [seen, -expected] @ pair + gram.panel, gram.tail)
        return Quadratic(self.point, self.value, self.slope, gram, self.pearson)

    def plus(self, other: "Quadratic", weight: float = 1.0) -> "Quadratic":
        other = other.moved(self.point)
        return Quadratic(
            self.point,
            self.value + weight * other.value,
            self.slope + weight * other.slope,
            self.gram.stored().plus(other.gram.stored(), weight),
            self.pearson + weight * other.pearson,
        )

    def scaled(self, weight: float) -> "Quadratic":
        gram = self.gram.stored().scaled(weight)
        value, pearson = weight * self.value, weight * self.pearson
        return Quadratic(self.point, value, weight * self.slope, gram, pearson)

    def stored(self) -> "Quadratic":
        return replace(self, gram=self.gram.stored())


class Bowl:
    """A quadratic in the coordinates where the penalty is separable: θ = `basis` v.

    Values and slopes are worked out in θ, which is well conditioned even where v is not.
    """

    def __init__(self, quadratic: Quadratic, basis: Basis) -> None:
        self.quadratic = quadratic
        self.basis = basis
        # Each solve along a path starts where the last one ended.
        self._last: tuple[bytes, Estimate] | None = None

    @cached_property
    def gram(self) -> Gram:
        return self.quadratic.gram.through(self.basis)

    @cached_property
    def diagonal(self) -> Floats:
        return np.maximum(self.gram.diagonal, 0.0)

    @cached_property
    def bulk(self) -> Floats:
        """Each column's length were none of its parts to cancel, which sets its rounding error."""
        return self.basis.absolute.pull(np.sqrt(np.abs(self.quadratic.gram.diagonal)))

    def at(self, point: Floats) -> tuple[float, Floats]:
        """The deviance at v, and its slope in θ."""
        found = self._recall(point)
        if found is None or found.error is not None:
            found = Estimate(*self.quadratic.at(self.basis.apply(point)))
            self._last = point.tobytes(), found
        return found.value, found.slope

    def estimate(self, point: Floats) -> Estimate:
        if (found := self._recall(point)) is None:
            found = self.quadratic.estimate(self.basis.apply(point))
            self._last = point.tobytes(), found
        return found

    def _recall(self, point: Floats) -> Estimate | None:
        return self._last[1] if self._last and self._last[0] == point.tobytes() else None
