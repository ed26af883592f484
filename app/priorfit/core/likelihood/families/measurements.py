"""The families of any real number: normal noise, which is least squares, and Student's t."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from priorfit.core.arrays import Floats, Mask
from priorfit.core.kernels.elementary import log1p
from priorfit.core.likelihood.families.base import Curve, Family, ShapeScore, falling_root
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.linalg.passes import Derivatives, squared_error
from priorfit.core.linalg.quadratic import Quadratic

if TYPE_CHECKING:
    from priorfit.core.likelihood.observations import Observations
    from priorfit.core.likelihood.rows import Rows

# An outlier's curvature is negative. It keeps this share of its weight, so that each step descends.
LEAST_CURVATURE = 0.02
# As shares of the predictor's size: the scale of an exact fit, and the least that steps resolve.
LEAST_SCALE, LEAST_UNIT = 1e-13, 1e-6


class Gaussian(Family):
    link = IDENTITY
    has_scale = least_squares = True
    derivatives = staticmethod(squared_error)

    def anchor(self, target: Floats, weights: Floats | float = 1.0) -> Floats:
        return target

    def refuses(self, target: Floats) -> Mask:
        return np.zeros(len(target), dtype=bool)

    def recession(self, target: Floats) -> Floats:
        return np.zeros(len(target))

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        reach = curve.width * np.sqrt(curve.sd**2 + curve.per_weight(noise))
        return curve.center - reach, curve.center + reach

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        return np.asarray(random.normal(mean, np.sqrt(noise / weights)))

    def describe(self, noise: float | None) -> dict[str, float | None]:
        return {"noise_sd": None if noise is None else noise**0.5}


@dataclass(frozen=True)
class StudentNoise(Gaussian):
    """Noise that outliers hardly move (Lange, Little and Taylor 1989).

    The shape is its scale s, or s / √w at a weight of w. The deviance is the squared residual where
    that is small, so φ is s² df / (df + 1).
    """

    shape: float = 1.0
    df: float = 4.0

    fits_shape = True
    least_squares = convex = False

    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        """The information is the row's weight in the EM algorithm."""
        residual, reach = target - eta, anchor * shape * shape
        ratio = residual * residual / reach
        weight = 1 / (1 + ratio)
        curvature = weight * np.maximum(2 * weight - 1, LEAST_CURVATURE)
        return reach * log1p(ratio), weight * residual, curvature, weight

    def anchor(self, target: Floats, weights: Floats | float = 1.0) -> Floats:
        return np.full(len(target), self.df / weights)

    def level(self, target: Floats, weights: Floats, offset: Floats | None) -> float:
        return _median(target if offset is None else target - offset, weights)

    def started(self, target: Floats, weights: Floats, frequency: Floats | None) -> Self:
        """At the median distance from the median, which no outlier can move."""
        copies = np.ones(len(target)) if frequency is None else frequency
        gaps = np.abs(target - _median(target, weights)) * np.sqrt(weights / copies)
        return replace(self, shape=_median(gaps, copies * (gaps > 0)) if gaps.any() else 1.0)

    def unit(self, at: Quadratic) -> float:
        return self.shape + LEAST_UNIT * _size(at)

    def likeliest_shape(self, rows: "Rows", at: Quadratic, shrunk: float) -> float:
        """Shrunk coefficients are integrated out, as in a mixed model, so they use up rows."""
        expected = max(rows.count - shrunk, 1) * self.df / (self.df + 1)
        score, least = rows.shape_score(at.point), max(LEAST_SCALE * _size(at), 1e-60)
        ends = np.log(least), np.log(self.unit(at)) + 30
        return falling_root(lambda log_scale: score(log_scale) - expected, self.shape, *ends)

    def shape_score(self, rows: "Observations", eta: Floats) -> ShapeScore:
        """Pearson's statistic over s², without the constant that `likeliest_shape` takes off."""
        squares = (rows.target - eta) ** 2
        weighted, widths = rows.weights * squares, squares / rows.anchor
        return lambda log_scale: float((weighted / (np.exp(2 * log_scale) + widths)).sum())

    def summarised_score(self, scores: Floats, pearson: float) -> ShapeScore:
        return lambda log_scale: float(pearson / np.exp(2 * log_scale))

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """The noise's reach, widened for its estimated scale, and the curve's add in squares."""
        quantile = special.stdtrit(self.df, curve.tail) * curve.width / special.ndtri(curve.tail)
        scale = np.sqrt(curve.per_weight(noise) * (1 + 1 / self.df))
        reach = np.hypot(curve.width * curve.sd, quantile * scale)
        return curve.center - reach, curve.center + reach

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        scale = np.sqrt(noise / weights * (1 + 1 / self.df))
        return np.asarray(mean + scale * random.standard_t(self.df, mean.shape))

    def describe(self, noise: float | None) -> dict[str, float | None]:
        return {"noise_sd": None if noise is None else self.shape, "df": self.df}


def _median(values: Floats, weights: Floats) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _size(at: Quadratic) -> float:
    return float(np.sqrt(at.magnitudes(at.point) / at.gram.first[0]))
