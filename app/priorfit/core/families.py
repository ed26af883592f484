"""The likelihoods. A family gives each row's deviance, slope and curvature in its predictor η.

The slope is minus half the deviance's derivative, and the curvature is half its second derivative.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from priorfit.core import dispersion
from priorfit.core.arrays import Floats, Mask
from priorfit.core.kernels.elementary import exp, expm1, log1p
from priorfit.core.quantiles import count_interval

# exp stays finite, and so does its square.
LARGEST_ETA = 300.0


# A row's deviance, slope, curvature, and the curvature's expectation.
Rows = tuple[Any, Any, Any, Any]


class Curve(NamedTuple):
    """The posterior of η at some rows. An interval reaches `width` × `sd` to each side."""

    center: Floats
    sd: Floats
    width: float
    tail: float  # the probability beyond each end


@dataclass(frozen=True)
class Family(ABC):
    """`shape` is a parameter beside the mean. `shape_scores` are what earlier rows said of it."""

    shape: float = 0.0
    shape_scores: tuple[float, ...] = ()

    target_rule: ClassVar[str] = "a count cannot be negative. Correct it."
    has_noise: ClassVar[bool] = False  # φ is not 1
    has_shape: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False  # the deviance is exactly quadratic in η
    canonical: ClassVar[bool] = True  # the curvature is its own expectation
    exponential: ClassVar[bool] = True  # the mean is exp(η)
    proportions: ClassVar[bool] = False  # the target is a share of successes

    @staticmethod
    @abstractmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        """Written so that it runs on arrays, and also compiles for single numbers."""

    @abstractmethod
    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """Where a new observation will fall."""

    def deviance(self, target: Floats, anchor: Floats, eta: Floats) -> Floats:
        return np.asarray(self.rows(target, anchor, eta, self.shape)[0])

    def band(self, curve: Curve) -> tuple[Floats, Floats]:
        """Where the mean lies."""
        reach = curve.width * curve.sd
        return self.mean(curve.center - reach), self.mean(curve.center + reach)

    def anchor(self, target: Floats) -> Floats:
        """The part of the deviance that η does not change, so that it is worked out once."""
        anchor = target + np.logical_not(target)
        return np.log(anchor, out=anchor)

    def link(self, mean: float) -> float:
        return float(np.log(max(mean, 1e-300)))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, LARGEST_ETA))

    def refuses(self, target: Floats) -> Mask:
        """The rows that break `target_rule`."""
        return target < 0

    def escape(self, target: Floats) -> Floats:
        """The direction in which η can go for ever and fit each row better, or 0."""
        return -np.logical_not(target).astype(float)

    def common_escape(self, target: Floats) -> float:
        """The `escape` that all these rows share, or 0."""
        low, high = self.escape(np.array([target.min(), target.max()])).tolist()
        return float(low) if low == high else 0.0

    def reshaped(self, target: Floats, eta: Floats, weights: Floats) -> "Family":
        """With the shape that fits these rows, and the earlier ones, best."""
        return self

    def scores_with(self, target: Floats, eta: Floats, weights: Floats) -> tuple[float, ...]:
        """The `shape_scores` once these rows are earlier ones too."""
        return ()

    def spell(self, noise: float | None) -> dict[str, float | None]:
        """The noise or the shape, as a reply names it."""
        return {}

    def extra_variance_advice(self, target: Floats) -> str | None:
        """What to do about overdispersion, where it can arise."""
        return None


class Gaussian(Family):
    has_noise = True
    quadratic = True
    exponential = False

    def spell(self, noise: float | None) -> dict[str, float | None]:
        return {"noise_sd": None if noise is None else noise**0.5}

    @staticmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        residual = target - eta
        return residual * residual, residual, 1.0, 1.0

    def anchor(self, target: Floats) -> Floats:
        return target

    def refuses(self, target: Floats) -> Mask:
        return np.zeros(len(target), dtype=bool)

    def escape(self, target: Floats) -> Floats:
        return np.zeros(len(target))

    def link(self, mean: float) -> float:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        reach = curve.width * np.sqrt(curve.sd**2 + noise)
        return curve.center - reach, curve.center + reach


class Binomial(Family):
    proportions = True
    exponential = False

    @staticmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        # Written in the odds of the less likely outcome, which neither overflow nor round to 1.
        odds = exp(-np.abs(eta))
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        surprise = 0.5 + np.copysign(0.5, eta) - target
        deviance = 2 * (anchor + log1p(odds) + surprise * eta)
        variance = likely * unlikely
        return deviance, np.copysign(unlikely, eta) - surprise, variance, variance

    def anchor(self, target: Floats) -> Floats:
        anchor, mixed = np.zeros(len(target)), (target > 0) & (target < 1)
        anchor[mixed] = -special.entr(target[mixed]) - special.entr(1 - target[mixed])
        return anchor

    def link(self, mean: float) -> float:
        return float(special.logit(np.clip(mean, 1e-15, 1 - 1e-15)))

    def mean(self, eta: Floats) -> Floats:
        probability: Floats = special.expit(eta)
        return probability

    def escape(self, target: Floats) -> Floats:
        directions: Floats = super().escape(target) + (target == 1)
        return directions

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        return self.band(curve)

    def extra_variance_advice(self, target: Floats) -> str | None:
        grouped = ((target > 0) & (target < 1)).any()
        return "Add the term that sets these groups of trials apart." if grouped else None


class Counts(Family):
    """The variance is μ + shape μ²."""

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        return count_interval(curve.center, curve.sd, self.shape, curve.tail)


class Poisson(Counts):
    @staticmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        mean = exp(np.minimum(eta, LARGEST_ETA))
        residual = target - mean
        return 2 * (target * (anchor - eta) - residual), residual, mean, mean

    def extra_variance_advice(self, target: Floats) -> str | None:
        return 'Use "family": "negative_binomial".'


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    shape: float = 0.1

    has_shape = True
    canonical = False

    def spell(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": self.shape}

    @staticmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        mean = exp(np.minimum(eta, LARGEST_ETA))
        inflation, observed = 1 + shape * mean, 1 + shape * target
        slope, information = (target - mean) / inflation, mean / inflation
        log_ratio = log1p(shape * target) - log1p(shape * mean)
        deviance = 2 * (target * (anchor - eta) - observed / shape * log_ratio)
        return deviance, slope, information * observed / inflation, information

    def reshaped(self, target: Floats, eta: Floats, weights: Floats) -> Family:
        score = dispersion.score_function(target, self.mean(eta), weights)
        return replace(self, shape=dispersion.most_likely(score, self.shape_scores, self.shape))

    def scores_with(self, target: Floats, eta: Floats, weights: Floats) -> tuple[float, ...]:
        score = dispersion.score_function(target, self.mean(eta), weights)
        return tuple((dispersion.tabulate(score) + (self.shape_scores or 0)).tolist())


class Gamma(Family):
    target_rule = "a gamma target must be above zero. Correct it, or choose another family."
    has_noise = True
    canonical = False

    def spell(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": noise}

    def refuses(self, target: Floats) -> Mask:
        return target <= 0

    @staticmethod
    def rows(target: Any, anchor: Any, eta: Any, shape: float) -> Rows:
        log_ratio = np.minimum(anchor - eta, LARGEST_ETA)
        excess = expm1(log_ratio)
        return 2 * (excess - log_ratio), excess, excess + 1, 1.0

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """On the log scale, the noise's and the curve's reach to each side add in squares."""
        shape, tail = 1 / max(noise, 1e-30), max(special.ndtr(-curve.width), 1e-300)
        ends = special.gammaincinv(shape, [tail, 0.5]), special.gammainccinv(shape, [tail])
        low, median, high = np.log(np.maximum(np.concatenate(ends) / shape, 1e-300))
        center, reach = curve.center + median, curve.width * curve.sd
        below, above = np.hypot(reach, median - low), np.hypot(reach, high - median)
        return self.mean(center - below), self.mean(center + above)


FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
}
