"""The families of counts and of successes, and where a new count falls if its rate is uncertain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy import special

from priorfit.core.arrays import ROOT_TINY, TINY, Floats, Indices, Mask
from priorfit.core.kernels.elementary import exp, log1p
from priorfit.core.likelihood.families.base import Curve, Family, ShapeScore, Shrunk, falling_root
from priorfit.core.likelihood.links import LARGEST_ETA, LOGIT, expectation
from priorfit.core.linalg.passes import Derivatives
from priorfit.core.linalg.quadratic import Quadratic

if TYPE_CHECKING:
    from priorfit.core.likelihood.observations import Observations
    from priorfit.core.likelihood.rows import Rows

LARGEST_COUNT = 1e15
# Whole numbers that are mostly larger than this may well be amounts of money.
TYPICAL_COUNT = 25


class Binomial(Family):
    """The share of successes among a row's trials, which are its weight.

    Shares of no stated trials have a shape of 1. Only their residuals can tell how much they vary.
    """

    link = LOGIT

    @property
    def is_continuous(self) -> bool:
        return self.shape > 0

    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        # Written in the odds of the less likely outcome, which neither overflow nor round to 1.
        odds = exp(-np.abs(eta))
        likely = 1 / (1 + odds)
        unlikely = odds * likely
        surprise = 0.5 + np.copysign(0.5, eta) - target
        deviance = 2 * (anchor + log1p(odds) + surprise * eta)
        variance = likely * unlikely
        return deviance, np.copysign(unlikely, eta) - surprise, variance, variance

    def anchor(self, target: Floats, weights: Floats | float = 1.0) -> Floats:
        anchor, mixed = np.zeros(len(target)), (target > 0) & (target < 1)
        anchor[mixed] = -special.entr(target[mixed]) - special.entr(1 - target[mixed])
        return anchor

    def recession(self, target: Floats) -> Floats:
        return np.asarray(super().recession(target) + (target == 1))

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """One trial has the curve's own. Of several, the share of successes.

        The successes, each spread over its unit interval, are taken as a beta law of the same
        mean and variance, and so is a continuous share.
        """
        is_beta = self.is_continuous and noise < 1
        if (trials := curve.weights) is None and not is_beta:
            return self.band(curve)
        mean = expectation(special.expit, curve.center, curve.sd)
        square = expectation(lambda eta: special.expit(eta) ** 2, curve.center, curve.sd)
        doubt = np.maximum(square - mean**2, 0)
        if is_beta or trials is None:
            return _beta_ends(mean, curve.per_weight(noise) * (mean - square) + doubt, curve.tail)
        own, span = trials * np.clip(noise, 1, np.maximum(trials, 1)) * (mean - square), trials + 1
        variance = (own + trials**2 * doubt + 1 / 12) / span**2
        ends = np.array(_beta_ends((trials * mean + 0.5) / span, variance, curve.tail))
        low, high = np.minimum(np.floor(ends * span) / trials, 1)
        return low, high

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        if self.is_continuous and noise < 1:
            size = np.maximum(weights / (noise + ROOT_TINY) - 1, 1e-3)
            return np.asarray(random.beta(mean * size + TINY, (1 - mean) * size + TINY))
        trials = np.clip(np.round(weights), 1, 1e15).astype(np.int64)
        if noise > 1:  # a beta-binomial of that dispersion
            size = np.maximum((trials - noise) / (noise - 1), 1e-3)
            mean = random.beta(mean * size + TINY, (1 - mean) * size + TINY)
        return np.asarray(random.binomial(trials, mean) / trials)

    def extra_variance_advice(self, target: Floats) -> str:
        return "Add the term that sets these groups of trials apart."


def _beta_ends(mean: Floats, variance: Floats, tail: float) -> tuple[Floats, Floats]:
    size = np.clip(mean * (1 - mean) / (variance + TINY) - 1, 0.1, LARGEST_COUNT)
    shapes = mean * size + TINY, (1 - mean) * size + TINY
    return special.betaincinv(*shapes, tail), special.betaincinv(*shapes, 1 - tail)


class Counts(Family):
    """The variance is φ μ + shape μ², where φ is at least 1."""

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        weights = 1.0 if curve.weights is None else curve.weights
        center, shape = curve.center + np.log(weights), curve.per_weight(self.shape)
        low, high = count_interval(center, curve.normal_sd(), shape, curve.tail, noise)
        return low / weights, high / weights

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        rate = mean * weights
        if self.shape or noise > 1:
            size = 1 / (self.shape / weights + max(noise - 1, 1e-30) / (rate + 1e-100))
            rate = random.gamma(size, rate / size)
        return np.asarray(random.poisson(np.minimum(rate, LARGEST_COUNT)) / weights)


class Poisson(Counts):
    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        mean = exp(np.minimum(eta, LARGEST_ETA))
        residual = target - mean
        return 2 * (target * (anchor - eta) - residual), residual, mean, mean

    def extra_variance_advice(self, target: Floats) -> str:
        counts = not (target % 1).any() and target.sum() < TYPICAL_COUNT * np.count_nonzero(target)
        return 'Use "family": "negative_binomial".' if counts else 'For amounts, use "tweedie".'


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Its shape is by maximum likelihood, as in R's `glm.nb` and lme4's `glmer.nb`."""

    shape: float = 0.1

    log_shapes = np.linspace(np.log(1e-8), np.log(1e6), 48)
    fits_shape, canonical = True, False

    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        mean = exp(np.minimum(eta, LARGEST_ETA))
        inflation, observed = 1 + shape * mean, 1 + shape * target
        slope, information = (target - mean) / inflation, mean / inflation
        log_ratio = log1p(shape * target) - log1p(shape * mean) - np.maximum(eta - LARGEST_ETA, 0)
        deviance = 2 * (target * (anchor - eta) - observed / shape * log_ratio)
        return deviance, slope, information * observed / inflation, information

    def likeliest_shape(self, rows: "Rows", at: Quadratic, shrunk: Shrunk) -> float:
        """Groups are integrated out, which adds the slope of Laplace's determinant."""
        score, known = rows.shape_score(at.point), np.minimum(self.shape * shrunk.curvatures, 1)

        def integrated(log_shape: float) -> float:
            grown = known * np.exp(log_shape) / self.shape  # a curvature is μ / (1 + shape μ)
            return score(log_shape) + float(shrunk.levels @ (grown / (1 - known + grown))) / 2

        return falling_root(integrated, self.shape, *self.log_shapes[[0, -1]])

    def shape_score(self, rows: "Observations", eta: Floats) -> ShapeScore:
        target, weights = rows.target, rows.weights
        counts, places = np.unique(target, return_inverse=True)
        mean, count_weights = self.link.mean(eta), np.bincount(places, weights)
        residuals = target - mean

        def score(log_shape: float) -> float:
            size = float(np.exp(-log_shape))
            change = residuals / (size + mean)
            own = weights @ (change - np.log1p(np.maximum(change, -1 + 1e-16)))
            return float(size * (own - count_weights @ _digamma_excess(counts, size)))

        return score

    def describe(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": self.shape}


def _digamma_excess(counts: Floats, size: float) -> Floats:
    """ψ(size + y) − ψ(size) − log(1 + y / size), by its series where the direct form cancels."""
    if size < 1e3:
        return np.asarray(special.psi(size + counts) - special.psi(size) - np.log1p(counts / size))
    first = counts / (size * (size + counts))
    return first / 2 + first * (1 / size + 1 / (size + counts)) / 12


def count_interval(
    center: Floats, sd: Floats, shape: Floats | float, tail: float, noise: float = 1.0
) -> tuple[Floats, Floats]:
    """For a count with variance φ μ + shape μ², where log μ is normal.

    The count is taken as the negative binomial with the same mean and variance. Under a very wide
    curve that law piles up at zero, so the upper end is never below the curve's own.
    """
    variance = np.minimum(sd**2, 9.0)
    mean = np.exp(np.clip(center + variance / 2, -300, np.log(LARGEST_COUNT)))
    spread = np.maximum((1 + shape) * np.expm1(variance) + shape, 1e-12) + max(noise - 1, 0) / mean
    curve_end = np.floor(np.exp(np.minimum(center - special.ndtri(tail) * sd, 300)))
    both = np.append(mean, mean), np.append(spread, spread), np.repeat([tail, 1 - tail], len(mean))
    low, high = _quantile(*both).reshape(2, -1)
    return low, np.maximum(high, curve_end)


def _quantile(mean: Floats, spread: Floats, probability: Floats) -> Floats:
    """The smallest count whose distribution function reaches `probability`."""
    size, odds = 1 / spread, spread * mean

    def reaches(counts: Floats, rows: Indices) -> Mask:
        share = odds[rows] / (1 + odds[rows])
        beyond = special.betainc(np.maximum(counts, 0) + 1, size[rows], share)
        return np.where(counts < 0, False, ~(beyond > 1 - probability[rows]))

    # Wilson and Hilferty's approximation is rarely more than a count away.
    ninth = (spread + 1 / mean) / 9
    guess = mean * np.maximum(1 - ninth + special.ndtri(probability) * np.sqrt(ninth), 0) ** 3
    below, above = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)
    rows, trial, stride = np.arange(len(mean)), np.round(np.minimum(guess, LARGEST_COUNT)), 1.0
    while len(rows):
        reached = reaches(trial, rows)
        above[rows[reached]], below[rows[~reached]] = trial[reached], trial[~reached]
        rows = rows[(above[rows] - below[rows] > 1) & (below[rows] < LARGEST_COUNT)]
        low, high = below[rows], above[rows]
        trial = np.where(np.isinf(high), low + stride, np.floor((low + high) / 2))
        trial = np.where(np.isinf(low), np.maximum(high - stride, -1), trial)
        stride *= 2
    return np.where(np.isinf(above), below, above)
