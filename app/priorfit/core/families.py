"""The likelihoods. A family gives each row's deviance, slope and curvature in its predictor η.

The slope is minus half the deviance's derivative, and the curvature is half its second derivative.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats, Mask
from priorfit.core.quantiles import count_interval

# exp stays finite, and so does its square.
LARGEST_ETA = 300.0


class Rows(NamedTuple):
    deviance: Floats
    slope: Floats
    curvature: Floats | float
    information: Floats | float  # the curvature's expectation


class Curve(NamedTuple):
    """The posterior of η at some rows. An interval reaches `width` × `sd` to each side."""

    center: Floats
    sd: Floats
    width: float
    tail: float  # the probability beyond each end


@dataclass(frozen=True)
class Family(ABC):
    """`shape` is a parameter of the likelihood beside the mean, known with `shape_information`."""

    shape: float = 0.0
    shape_information: float = 0.0

    target_rule: ClassVar[str] = "a count cannot be negative. Correct it."
    has_noise: ClassVar[bool] = False  # φ is not 1
    has_shape: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False  # the deviance is exactly quadratic in η
    canonical: ClassVar[bool] = True  # the curvature is its own expectation
    exponential: ClassVar[bool] = True  # the mean is exp(η)
    proportions: ClassVar[bool] = False  # the target is a share of successes

    @abstractmethod
    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows: ...

    @abstractmethod
    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """Where a new observation will fall."""

    def band(self, curve: Curve) -> tuple[Floats, Floats]:
        """Where the mean lies."""
        reach = curve.width * curve.sd
        return self.mean(curve.center - reach), self.mean(curve.center + reach)

    def anchor(self, target: Floats) -> Floats:
        """The part of the deviance that η does not change, so that it is worked out once."""
        return np.log(target + np.logical_not(target))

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

    def reshaped(self, target: Floats, eta: Floats, weights: Floats, past: "Family") -> "Family":
        """With the shape that fits these rows, and the earlier ones, best."""
        return self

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

    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows:
        residual = target - eta
        return Rows(residual * residual, residual, 1.0, 1.0)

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

    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows:
        # Written in the odds of the less likely outcome, which neither overflow nor round to 1.
        odds = np.exp(-np.abs(eta))
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        surprise = ~np.signbit(eta) - target
        deviance = 2 * (anchor + np.log1p(odds) + surprise * eta)
        variance = likely * unlikely
        return Rows(deviance, np.copysign(unlikely, eta) - surprise, variance, variance)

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
    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows:
        mean = self.mean(eta)
        residual = target - mean
        return Rows(2 * (target * (anchor - eta) - residual), residual, mean, mean)

    def extra_variance_advice(self, target: Floats) -> str | None:
        return 'Use "family": "negative_binomial".'


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    shape: float = 0.1

    has_shape = True
    canonical = False
    SHAPES: ClassVar[tuple[float, float]] = (1e-8, 1e6)

    def spell(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": self.shape}

    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows:
        mean = self.mean(eta)
        inflation, observed = 1 + self.shape * mean, 1 + self.shape * target
        slope, information = (target - mean) / inflation, mean / inflation
        change = self.shape * slope
        log_ratio = np.where(change > -0.5, np.log1p(change), np.log(observed / inflation))
        deviance = 2 * (target * (anchor - eta) - observed / self.shape * log_ratio)
        return Rows(deviance, slope, information * observed / inflation, information)

    def reshaped(self, target: Floats, eta: Floats, weights: Floats, past: Family) -> Family:
        """Maximum likelihood, as in R's `glm.nb`."""
        from scipy import optimize  # slow to import, and predicting does not need it

        mean = self.mean(eta)
        counts, places = np.unique(target, return_inverse=True)
        count_weights = np.bincount(places, weights)

        def score(log_shape: float) -> float:
            shape = float(np.exp(log_shape))
            change = shape * (target - mean) / (1 + shape * mean)
            log_ratio = np.log1p(np.maximum(change, -1 + 1e-16))
            own = weights @ (change - log_ratio) - count_weights @ _digamma_excess(
                counts, 1 / shape
            )
            return float(own / shape**2 - past.shape_information * (shape - past.shape))

        low, high = np.log(self.SHAPES)
        near = max(np.log(self.shape) - 0.5, low), min(np.log(self.shape) + 0.5, high)
        if score(near[0]) > 0 > score(near[1]):
            found = optimize.brentq(score, *near, xtol=1e-11)
        elif score(low) > 0 > score(high):
            found = optimize.brentq(score, low, high, xtol=1e-11)
        else:
            found = low if score(low) <= 0 else high
        shape = float(np.exp(found))
        information = weights @ (mean / (1 + shape * mean)) ** 2 / 2
        return NegativeBinomial(shape, past.shape_information + float(information))


def _digamma_excess(counts: Floats, size: float) -> Floats:
    """ψ(size + y) − ψ(size) − log(1 + y / size), by its series where the direct form cancels."""
    if size < 1e3:
        direct: Floats = special.psi(size + counts) - special.psi(size) - np.log1p(counts / size)
        return direct
    first = counts / (size * (size + counts))
    return first / 2 + first * (1 / size + 1 / (size + counts)) / 12


class Gamma(Family):
    target_rule = "a gamma target must be above zero. Correct it, or choose another family."
    has_noise = True
    canonical = False

    def spell(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": noise}

    def refuses(self, target: Floats) -> Mask:
        return target <= 0

    def rows(self, target: Floats, anchor: Floats, eta: Floats) -> Rows:
        log_ratio = np.minimum(anchor - eta, LARGEST_ETA)
        excess = np.expm1(log_ratio)
        return Rows(2 * (excess - log_ratio), excess, excess + 1, 1.0)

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
