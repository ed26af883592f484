"""What a family gives: each row's deviance, slope and curvature in its predictor η.

The slope is minus half the deviance's derivative, and the curvature is half its second derivative.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from priorfit.core.arrays import TINY, Floats, Mask
from priorfit.core.likelihood.links import LOG, Link
from priorfit.core.linalg.passes import Derivatives
from priorfit.core.linalg.quadratic import Quadratic

if TYPE_CHECKING:
    from priorfit.core.likelihood.observations import Observations
    from priorfit.core.likelihood.partitioned import TableRows
    from priorfit.core.likelihood.rows import Rows

SHAPE_TOLERANCE = 1e-11

ShapeScore = Callable[[float], float]  # the log-likelihood's slope in the log of the shape


class Curve(NamedTuple):
    """The posterior of η at some rows. An interval reaches `width` × `sd` to each side."""

    center: Floats
    sd: Floats
    width: float
    tail: float  # the probability beyond each end
    weights: Floats | None = None  # a new observation is the average of this many, if not of one

    def between(self, ends: Floats) -> "Curve":
        """The curve whose intervals have these lower and upper ends."""
        return self._replace(center=ends.mean(axis=0), sd=(ends[1] - ends[0]) / (2 * self.width))

    def normal_sd(self) -> Floats:
        """Of the normal law with the same interval, where the curve's is a t law."""
        return self.sd * (self.width / max(-float(special.ndtri(self.tail)), TINY))

    def per_weight(self, variance: float) -> Floats | float:
        return variance if self.weights is None else variance / self.weights


class Shrunk(NamedTuple):
    """The penalised coefficients, which fit some of the noise."""

    parameters: float  # the effective ones, in all
    levels: Floats  # those of each coefficient of a group's levels
    curvatures: Floats  # the mean in the rows of each of these


@dataclass(frozen=True)
class Family(ABC):
    shape: float = 0.0  # a parameter beside the mean that the deviance depends on
    df: float = 0.0  # of the noise's law, if it has them

    link: ClassVar[Link] = LOG
    has_scale: ClassVar[bool] = False  # φ is estimated, and not 1
    fits_shape: ClassVar[bool] = False  # in turn with the coefficients, by `likeliest_shape`
    chooses_shape: ClassVar[bool] = False  # once, by `chosen`; folds and updates keep it
    log_shapes: ClassVar[Floats] = np.empty(0)  # where a summary keeps the `shape_score`
    convex: ClassVar[bool] = True
    least_squares: ClassVar[bool] = False  # the deviance is exactly quadratic in η
    canonical: ClassVar[bool] = True  # the posterior takes the curvature, and not the information
    target_rule: ClassVar[str] = "a count cannot be negative. Correct it."

    @staticmethod
    @abstractmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        """Written so that it runs on arrays, and also compiles for single numbers."""

    @abstractmethod
    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """Where a new observation will fall."""

    @abstractmethod
    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        """A new observation at each mean. `weights` broadcast against the means."""

    @property
    def is_continuous(self) -> bool:
        """Whether its observations are measured, and not counted."""
        return self.has_scale

    def started(self, target: Floats, weights: Floats, frequency: Floats | None) -> Self:
        """With the shape that a fit of these rows starts from."""
        return self

    def level(self, target: Floats, weights: Floats, offset: Floats | None) -> float:
        """A first guess at the intercept."""
        # About one row's value, so that a constant target leaves no residual at all.
        base, total = target[weights.argmax()], weights.sum()
        level = float(self.link.eta(base + weights @ (target - base) / total))
        return level if offset is None else level - float(weights @ offset / total)

    @property
    def kept_share(self) -> float:
        """Of a row's `information`, as its curvature in a summary."""
        return 1.0

    def unit(self, at: Quadratic) -> float:
        """The move in η over which the curvature changes much."""
        return 1.0

    def informative_share(self, null: Quadratic) -> float:
        """Of the rows, those that φ is learnt from, to judge by the fit of an intercept."""
        return 1.0

    def likeliest_deviance(self, rows: "Observations", noise: float) -> float:
        """The deviance at which this φ would be the likeliest, or 0 if the family cannot say."""
        return 0.0

    def likeliest_shape(self, rows: "Rows", at: Quadratic, shrunk: Shrunk) -> float:
        raise NotImplementedError

    def chosen(self, rows: "TableRows", theta: Floats) -> Self:
        raise NotImplementedError

    def shape_score(self, rows: "Observations", eta: Floats) -> ShapeScore:
        raise NotImplementedError

    def summarised_score(self, scores: Floats, pearson: float) -> ShapeScore:
        """From what a summary keeps: its values at the `log_shapes`, and Pearson's statistic."""
        from scipy.interpolate import CubicSpline  # slow to import

        spline = CubicSpline(self.log_shapes, scores)
        return lambda log_shape: float(spline(log_shape))

    def deviance(self, target: Floats, anchor: Floats, eta: Floats) -> Floats:
        return np.asarray(self.derivatives(target, anchor, eta, self.shape)[0])

    def band(self, curve: Curve) -> tuple[Floats, Floats]:
        """Where the mean lies."""
        reach = curve.width * curve.sd
        return self.link.mean(curve.center - reach), self.link.mean(curve.center + reach)

    def anchor(self, target: Floats, weights: Floats | float = 1.0) -> Floats:
        """The part of the deviance that η does not change, so that it is worked out once."""
        anchor = target + np.logical_not(target)
        return np.log(anchor, out=anchor)

    def refuses(self, target: Floats) -> Mask:
        """The rows that break `target_rule`."""
        return target < 0

    def recession(self, target: Floats) -> Floats:
        """The direction in which η can go for ever and fit each row better, or 0."""
        return -np.logical_not(target).astype(float)

    def common_recession(self, target: Floats) -> float:
        """The `recession` that all these rows share, or 0."""
        low, high = self.recession(np.array([target.min(), target.max()])).tolist()
        return float(low) if low == high else 0.0

    def describe(self, noise: float | None) -> dict[str, float | None]:
        """The scale or the shape, as a reply names it."""
        return {}

    def extra_variance_advice(self, target: Floats) -> str:
        """What to do about overdispersion."""
        return "Leave out `noise_sd`."


def falling_root(score: ShapeScore, shape: float, low: float, high: float) -> float:
    """The shape whose log is a root of the score, or an end of its range. By Brent's method."""
    from scipy.optimize import brentq  # slow to import, and predicting does not need it

    for reach in 0.5, 1.5, np.inf:
        start, end = np.clip(np.log(shape) + np.array([-reach, reach]), low, high).tolist()
        if score(start) > 0 > score(end):
            return float(np.exp(brentq(score, start, end, xtol=SHAPE_TOLERANCE)))
    return float(np.exp(low if score(low) <= 0 else high))
