"""The families of measurements: any real number, and amounts that cannot be negative."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, chebpts1
from numpy.random import Generator
from scipy import special

from priorfit.core.arrays import ROOT_TINY, TINY, Floats, Mask, scrambled
from priorfit.core.kernels.elementary import exp, expm1, log1p
from priorfit.core.likelihood.families.base import Curve, Family, ShapeScore, Shrunk, falling_root
from priorfit.core.likelihood.links import IDENTITY, LARGEST_ETA
from priorfit.core.linalg.passes import Derivatives, squared_error
from priorfit.core.linalg.quadratic import Quadratic

if TYPE_CHECKING:
    from priorfit.core.likelihood.observations import Observations
    from priorfit.core.likelihood.partitioned import TableRows
    from priorfit.core.likelihood.rows import Rows

# An outlier's curvature is negative. It keeps this share of its weight, so that each step descends.
LEAST_CURVATURE = 0.02
# As shares of the predictor's size: the scale of an exact fit, and the least that steps resolve.
LEAST_SCALE, LEAST_UNIT = 1e-13, 1e-6
NO_NOISE = 1e-30  # stands for the φ of an exact fit
POWERS, POWER_TOLERANCE = (1.01, 1.99), 1e-4
POWER_NODES = 1.5 + 0.49 * chebpts1(20)
# The series is summed at this spacing in the log of its largest term's place, with these terms.
SERIES_SPACING, TERMS = 0.05, np.arange(25)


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

    @property
    def kept_share(self) -> float:
        """This gives Fisher's information on average.

        An outlier's own curvature is all but zero, so its quadratic would pull a thin level far
        past the outlier itself.
        """
        return (self.df + 1) / (self.df + 3)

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

    def likeliest_shape(self, rows: "Rows", at: Quadratic, shrunk: Shrunk) -> float:
        """Shrunk coefficients are integrated out, as in a mixed model, so they use up rows."""
        expected = max(rows.count - shrunk.parameters, 1) * self.df / (self.df + 1)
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


class Gamma(Family):
    """No zeros, and one coefficient of variation, whose square is φ."""

    has_scale = True
    canonical = False
    target_rule = "a gamma target must be above zero. Correct it, or choose another family."

    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        log_ratio = np.minimum(anchor - eta, LARGEST_ETA)
        excess = expm1(log_ratio)
        return 2 * (excess - log_ratio), excess, excess + 1, 1.0

    def refuses(self, target: Floats) -> Mask:
        return target <= 0

    def likeliest_deviance(self, rows: "Observations", noise: float) -> float:
        shapes = np.maximum(rows.weights / rows.copies / noise, ROOT_TINY)
        return float(2 * rows.weights @ (np.log(shapes) - special.psi(shapes)))

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """On the log scale, the noise's and the curve's reach to each side add in squares."""
        shape = 1 / curve.per_weight(max(noise, NO_NOISE))
        tail = max(special.ndtr(-curve.width), TINY)
        below, above = special.gammaincinv(shape, tail), special.gammainccinv(shape, tail)
        ends = np.array([below, special.gammaincinv(shape, 0.5), above])
        low, median, high = np.log(np.maximum(ends / shape, TINY))
        center, reach = curve.center + median, curve.width * curve.sd
        below, above = np.hypot(reach, median - low), np.hypot(reach, high - median)
        return self.link.mean(center - below), self.link.mean(center + above)

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        shape = weights / max(noise, NO_NOISE)
        return np.asarray(random.gamma(shape, mean / shape))

    def describe(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": noise}


@dataclass(frozen=True)
class Tweedie(Family):
    """A Poisson number of gamma amounts. The variance is φ μᵖ, and the shape is p."""

    shape: float = 1.5

    has_scale = chooses_shape = True
    canonical = False
    target_rule = "a Tweedie amount cannot be negative. Correct it, or choose another family."

    @staticmethod
    def derivatives(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
        falling, rising = shape - 1, 2 - shape
        eta = np.maximum(np.minimum(eta, LARGEST_ETA), -LARGEST_ETA)
        observed, expected = target * exp(-falling * eta), exp(rising * eta)
        saturated = target * exp(-falling * anchor)
        deviance = 2 * ((observed - saturated) / falling + (expected - saturated) / rising)
        return deviance, observed - expected, falling * observed + rising * expected, expected

    def chosen(self, rows: "TableRows", theta: Floats) -> Self:
        """The power and φ that are likeliest together (Dunn and Smyth 2005)."""
        from scipy.optimize import minimize  # slow to import, and predicting does not need it

        work = partial(self._sums, theta, rows.preview is not rows)
        sums, logs, copies = rows.total(work, _added)
        unit, count = sums[0] / sums[1], rows.count
        # But for a pole at 2 the deviance is smooth in the power, so a few values tell all.
        values = (2 - POWER_NODES) * sums[2:] / unit ** (2 - POWER_NODES) / count
        tamed = Chebyshev.fit(POWER_NODES, values, len(values) - 1)

        def loss(trial: Floats) -> float:
            power, log_noise = trial[0], trial[1] + np.log(2 - trial[0])
            peaks = (2 - power) * (logs.real - np.log(unit)) + logs.imag - log_noise
            series = copies @ _log_series(peaks, power)
            return float(tamed(power) / 2 / np.exp(log_noise) - series / count)

        first = np.log(abs(tamed(self.shape)) / (2 - self.shape) + 1e-12)
        simplex = np.array([1.5, first]) + np.array([[0, 0], [0.1, 0], [0, 0.3]])
        options: Any = {"initial_simplex": simplex, "xatol": POWER_TOLERANCE}
        bounds = POWERS, (first - 10, first + 10)
        found = minimize(loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options)
        return replace(self, shape=round(float(found.x[0]), 3))

    def _sums(self, theta: Floats, binned: bool, rows: "Observations") -> list[Any]:
        """Also a tally of log amount + i log weight. In bins, that gives no row away."""
        target, weights, eta = rows.target, rows.weights, rows.predictor(theta)
        losses = (self.derivatives(target, rows.anchor, eta, power)[0] for power in POWER_NODES)
        some = np.flatnonzero(target > 0)
        logs = rows.anchor[some] + 1j * np.log((weights / rows.copies)[some])
        if binned:  # rounded at random, which leaves no bias
            dither = (1 + 1j) * (scrambled(rows.start + some) - 0.5)
            logs = SERIES_SPACING * np.round(logs / SERIES_SPACING + dither)
        sums = np.array([weights @ target, weights.sum(), *map(weights.dot, losses)])
        return _added([sums, logs, rows.copies[some]])

    def likeliest_deviance(self, rows: "Observations", noise: float) -> float:
        if not (some := (rows.target > 0) & (rows.weights > 0)).any():
            return 0.0
        rising, copies = 2 - self.shape, rows.copies[some]
        peaks = rising * rows.anchor[some] + np.log(rows.weights[some] / copies / noise / rising)
        low, high = (_log_series(peaks + side * SERIES_SPACING, self.shape) for side in (-1, 1))
        return float(noise * copies @ (high - low) / SERIES_SPACING)

    def informative_share(self, null: Quadratic) -> float:
        """Those above zero."""
        return float(-np.expm1(-null.gram.first[0] / ((2 - self.shape) * null.pearson + NO_NOISE)))

    def interval(self, curve: Curve, noise: float) -> tuple[Floats, Floats]:
        """The mass at zero is the law's own. The rest is a gamma law that keeps its moments."""
        variance = np.minimum(curve.normal_sd() ** 2, 9.0)
        mean = self.link.mean(curve.center + variance / 2)
        own = curve.per_weight(max(noise, NO_NOISE)) * (mean + TINY) ** (self.shape - 2)
        spread = own + (1 + own) * np.expm1(variance)  # the squared coefficient of variation
        above_zero = -np.expm1(-1 / ((2 - self.shape) * spread))
        size = 1 / (above_zero * spread - (1 - above_zero))
        beyond = np.minimum(np.array([[1 - curve.tail], [curve.tail]]) / above_zero, 1)
        low, high = special.gammainccinv(size, beyond) * mean / (above_zero * size)
        return low, high

    def draw(self, mean: Floats, noise: float, weights: Floats, random: Generator) -> Floats:
        falling, rising = self.shape - 1, 2 - self.shape
        rate = np.clip(weights * mean**rising / (max(noise, NO_NOISE) * rising), TINY, 1e15)
        amounts = random.gamma(random.poisson(rate) * rising / falling, falling / rising)
        return np.asarray(amounts * mean / rate)

    def describe(self, noise: float | None) -> dict[str, float | None]:
        return {"dispersion": noise, "power": self.shape}


def _added(*parts: list[Any]) -> list[Any]:
    sums, logs, copies = zip(*parts, strict=True)
    distinct, places = np.unique(np.concatenate(logs), return_inverse=True)
    return [sum(sums), distinct, np.bincount(places, np.concatenate(copies))]


def _log_series(peaks: Floats, power: float) -> Floats:
    """log(y × the density of y at a mean of y), where the count of amounts has these log means."""
    ends = np.array([peaks.min(), peaks.max()]) // SERIES_SPACING
    grid = SERIES_SPACING * np.arange(ends[0], ends[1] + 2)[:, None]
    rate, size = np.exp(np.minimum(grid, 20)), (2 - power) / (power - 1)
    # The terms make a bell of this sd, which a sum over every few of them measures as well.
    stride = np.ceil(0.7 * np.sqrt(rate * (power - 1)))
    counts = np.maximum(np.round(rate) - len(TERMS) // 2 * stride, 1) + stride * TERMS
    poisson = counts * np.log(rate) - rate - special.gammaln(counts + 1)
    gamma = size * (counts * np.log(size * rate) - rate) - special.gammaln(size * counts)
    largest = (terms := poisson + gamma).max(axis=1)
    sums = largest + np.log(np.exp(terms.T - largest).sum(axis=0) * stride[:, 0])
    # Further out its terms cancel too much, and the sum goes as the root of the rate.
    sums += np.maximum(grid[:, 0] - 20, 0) / 2
    return np.asarray(np.interp(peaks, grid[:, 0], sums))
