"""The posterior: a Gaussian, found by expectation propagation where a prior is not normal.

A Hessian at the MAP is wrong at a corner or a wall. Expectation propagation (Minka 2001) instead
gives each such prior a Gaussian stand-in, its site, that matches the moments of the true prior
times everything else, its cavity. Precisions here are in the deviance's units: φ over a variance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.factors import factorize
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.priors.penalty import Penalty

TOLERANCE, CIRCLING = 1e-3, 0.5  # in standard deviations
MOST_SWEEPS = 300
LEAST_CAVITY, INFORMED = 1e-12, 1e-6  # shares of a precision: rounding, and clearly more
ROUNDING, NO_DATA, LEAST_NOISE = 1e-9, 1e-10, 1e-3  # shares of 1, of a prior's curvature, of φ
RARE = 0.00135  # three standard deviations
LIGHT_TAILS, KNOWN_NOISE = 100, 1e6  # degrees of freedom
OMITTED_TAIL = 1e-8  # what a rule for χ² leaves out
_NODES, _WEIGHTS = legendre.leggauss(8)
_NEAR = np.array([0.7, 1.5, 2.5, 4, 6, 9, 14, 24, 48])
_FAR = 48 * 2.5 ** np.arange(1, 10)
_RUNGS = np.linspace(0, 1, 11)
_GRID = np.linspace(-1, 1, 1025)
# From a panel's node masses to its cumulative mass along the grid.
_INTEGRAL = legendre.legval(
    _GRID, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, 7)) / _WEIGHTS, lbnd=-1)
)


class Cavity(NamedTuple):
    """What everything but its own site says of each coefficient, as an offset from the MAP."""

    precision: Floats
    pull: Floats


class Tilted:
    """Some coefficients' exact priors times their cavities, as offsets u from an origin.

    On [lower, upper] each density has the logarithm

    pull u − precision u² / 2 − lasso |u − corner| − power log(1 + (u − corner)² / width).

    Gauss–Legendre panels end on every corner and wall and widen away from every peak, so the same
    rule holds deep in a tail, under a narrow pair of bounds and for a prior with two modes.
    """

    def __init__(self, penalty: Penalty, at: Indices, origin: Floats, rest: Cavity, noise: float):
        """A prior's normal part must be in the `rest`."""
        self.precision, self.pull = rest.precision / noise, rest.pull / noise
        self.lasso, self.corner = penalty.lasso[at] / (2 * noise), penalty.loc[at] - origin
        self.power, self.width = penalty.tail_weight[at] / (2 * noise), penalty.tail_width[at]
        self.lower, self.upper = penalty.lower[at] - origin, penalty.upper[at] - origin
        # The mode, but for the heavy tail.
        score = self.pull - self.precision * self.corner
        shrunk = score - np.clip(score, -self.lasso, self.lasso)
        self._peak = np.clip(self.corner + shrunk / self.precision, self.lower, self.upper)

    def moments(self) -> tuple[Floats, Floats, Floats]:
        """The mean, the variance and the third central moment."""
        _, nodes, masses = self._masses(np.inf)
        mean = (masses * nodes).sum(axis=1)
        gaps = nodes - mean[:, None]
        spread = masses * gaps * gaps
        return self._peak + mean, spread.sum(axis=1), (spread * gaps).sum(axis=1)

    def interval(self, tail: float, df: float) -> tuple[Floats, Floats]:
        """Equal tails, averaged over a noise variance that was estimated with `df` spare rows."""
        knots, _, masses = self._masses(df)
        masses = masses.reshape(len(knots), -1, len(_NODES))
        low = _lower_quantile(knots, masses, tail)
        high = -_lower_quantile(-knots[:, ::-1], masses[:, ::-1, ::-1], tail)
        return self._peak + low, self._peak + high

    def _masses(self, df: float) -> tuple[Floats, Floats, Floats]:
        """Knots and nodes as offsets from the peak, and the probability at each node."""
        knots = self._knots(_NEAR if df > LIGHT_TAILS else np.concatenate([_NEAR, _FAR]))
        halves = np.diff(knots, axis=1)[:, :, None] / 2
        nodes = (knots[:, :-1, None] + halves * (1 + _NODES)).reshape(len(knots), -1)
        spans = (halves * _WEIGHTS).reshape(len(knots), -1)
        pull = self.pull - self.precision * self._peak
        gaussian = nodes * (pull[:, None] - self.precision[:, None] / 2 * nodes)
        gaps = nodes - (self.corner - self._peak)[:, None]
        prior = -self.lasso[:, None] * np.abs(gaps)
        if self.power.any():
            prior -= self.power[:, None] * np.log1p(gaps * gaps / self.width[:, None])
        masses = np.zeros_like(nodes)
        for multiple, share in zip(*_precision_multiples(df), strict=True):
            logs = multiple * gaussian + prior
            mass = np.exp(logs - logs.max(axis=1, keepdims=True)) * spans
            masses += mass * (share / mass.sum(axis=1, keepdims=True))
        return knots, nodes, masses

    def _knots(self, ladder: Floats) -> Floats:
        peak, sharpness = self._peak, np.sqrt(self.precision)
        corner, pull = self.corner - peak, self.pull - self.precision * peak
        rise = np.maximum(np.where(corner > 0, -self.lasso, self.lasso) - pull, 0)
        fall = np.maximum(np.where(corner < 0, -self.lasso, self.lasso) + pull, 0)
        above, below = (np.outer(1 / (sharpness + slope), ladder) for slope in (rise, fall))
        ladders = [np.zeros((len(peak), 1)), above, -below]
        if self.lasso.any() or self.power.any():
            first = 0.7 / (self.lasso + np.sqrt(2 * self.power / self.width) + sharpness)
            last = np.where(self.power > 0, np.abs(corner) + 6 / sharpness, 60 * first)
            rungs = first[:, None] * (last / first)[:, None] ** _RUNGS
            ladders += [corner[:, None], corner[:, None] + rungs, corner[:, None] - rungs]
        if self.power.any():
            # A heavy tail can put a mode between the two; u = 0 is the MAP value.
            curvature = self.precision + 2 * self.power / (self.width + self.corner**2)
            near = np.outer(curvature**-0.5, [-9, -5, -2.5, -1, 0, 1, 2.5, 5, 9])
            ladders.append(near - peak[:, None])
        knots: Floats = np.sort(np.concatenate(ladders, axis=1), axis=1)
        return knots.clip((self.lower - peak)[:, None], (self.upper - peak)[:, None])


def _precision_multiples(df: float) -> tuple[Floats, Floats]:
    """A rule for χ²(df) / df, which turns a normal into Student's t."""
    if df > KNOWN_NOISE:
        return np.ones(1), np.ones(1)
    half = max(df, 0.5) / 2
    low, high = np.log(special.gammaincinv(half, [OMITTED_TAIL, 1 - OMITTED_TAIL]) / half)
    logs = np.linspace(low, high, min(int((high - low) / min(0.6, 0.9 * half**-0.5)) + 2, 120))
    shares = np.exp(half * (logs - np.expm1(logs)))
    return np.exp(logs), shares / shares.sum()


def _lower_quantile(knots: Floats, masses: Floats, probability: float) -> Floats:
    each, totals = np.arange(len(knots)), masses.sum(axis=2)
    through = totals.cumsum(axis=1)
    panel = (through >= probability).argmax(axis=1)
    wanted = probability - (through - totals)[each, panel]
    along = masses[each, panel] @ _INTEGRAL
    step = np.minimum((along[:, 1:] < wanted[:, None]).sum(axis=1), len(_GRID) - 2)
    start, end = along[each, step], along[each, step + 1]
    share = (step + np.clip((wanted - start) / (end - start + TINY), 0, 1)) / (len(_GRID) - 1)
    return np.asarray(knots[each, panel] + share * (knots[each, panel + 1] - knots[each, panel]))


@dataclass(frozen=True)
class Approximation:
    """In the solver's coordinates. Coefficients that are not `free` are known."""

    squares: LeastSquares
    penalty: Penalty
    noise: float
    point: Floats  # the MAP
    mean: Floats
    covariance: Covariance
    free: Indices
    cavity: Cavity | None  # of the free ones, if any is sited
    sited: Indices
    tilted: Tilted | None  # the marginals of the sited ones, as offsets from the MAP


def approximate(
    squares: LeastSquares, penalty: Penalty, point: Floats, noise: float, known: Precision | None
) -> Approximation:
    """`known` is the MAP's own factor, which serves as it is when all priors are normal."""
    free = np.flatnonzero(penalty.movable if noise else penalty.face(point))
    sited = free[(penalty.kinked | (penalty.tail_weight > 0))[free] & (noise > 0)]
    if len(sited):
        factor, step, cavity, tilted = _propagate(squares, penalty, point, noise, sited)
    else:
        factor = known if known and known.is_of(free) else factorize(squares, penalty.ridge, free)
        step, cavity, tilted = 0 * point, None, None
    moments = point + step, factor.covariance().scaled(noise)
    return Approximation(squares, penalty, noise, point, *moments, free, cavity, sited, tilted)


def _propagate(
    squares: LeastSquares, penalty: Penalty, point: Floats, noise: float, sited: Indices
) -> tuple[Precision, Floats, Cavity, Tilted]:
    """Update all sites at once, damped, until their marginals are the tilted ones."""
    free, prior_score = np.flatnonzero(penalty.movable), penalty.normal_score(point)
    places, (precision, pull) = free.searchsorted(sited), np.zeros((2, len(point)))
    precision[sited] = (penalty.majorized(point).ridge - penalty.ridge)[sited]
    precision[sited] += penalty.lasso[sited] ** 2 / (8 * noise)
    pull[sited] = -(squares.slope(point) + prior_score)[sited]
    # A heavy tail can widen a marginal, which needs a negative site, if the others allow one.
    damping, widening, last_error = 0.9, 0.5, np.inf
    best, least_error = None, CIRCLING
    for sweep in range(MOST_SWEEPS):
        widening = widening if sweep < MOST_SWEEPS // 6 else 0
        try:
            factor = factorize(squares, penalty.ridge + precision, free)
            variances = factor.variances()
            if precision.min() < 0 and (precision[free] * variances > 1 - ROUNDING).any():
                raise Unidentified
        except Unidentified:
            if not widening:
                raise
            widening, precision = 0, np.maximum(precision, 0)
            continue
        step = factor.step(squares.at(point)[1], prior_score + pull)
        others = np.maximum(1 / variances - precision[free], LEAST_CAVITY / variances)
        cavity = Cavity(others, step[free] / variances - pull[free])
        rest = Cavity(cavity.precision[places], cavity.pull[places])
        tilted = Tilted(penalty, sited, point[sited], rest, noise)
        mean, variance, _ = tilted.moments()
        wanted = np.maximum(noise / variance - rest.precision, -widening * rest.precision)
        total = rest.precision + wanted
        shifts = np.abs(mean - step[sited]) / np.sqrt(variance)
        error = max(shifts.max(), np.abs(total * variances[places] - 1).max() / 2)
        if error < least_error:
            best, least_error = (factor, step, cavity, tilted), error
        if error < TOLERANCE:
            break
        # Among modes the sites can circle for ever. Steps then shrink, and the best sweep stands.
        damping = min(damping * 1.1, 0.9) if error < last_error else max(damping * 0.6, 0.1)
        damping = damping if sweep < MOST_SWEEPS // 2 else min(damping, 3 / sweep)
        precision[sited] += damping * (wanted - precision[sited])
        pull[sited] += damping * (mean * total - rest.pull - pull[sited])
        last_error = error
    if not best:
        raise NotConverged
    return best


def prior_interval(
    penalty: Penalty, at: Indices, noise: float, tail: float
) -> tuple[Floats, Floats]:
    """Equal tails of proper priors, with no data."""
    ridge, peak = penalty.ridge[at], penalty.clip(penalty.loc)[at]
    if not (penalty.kinked[at].any() or penalty.has_tails):
        reach = -special.ndtri(tail) * np.sqrt(noise / ridge)
        return peak - reach, peak + reach
    curvature = penalty.majorized(penalty.loc).ridge[at] + penalty.lasso[at] ** 2 / noise
    cavity = Cavity(ridge + NO_DATA * curvature, ridge * (penalty.loc[at] - peak))
    low, high = Tilted(penalty, at, peak, cavity, noise).interval(tail, np.inf)
    return peak + low, peak + high


def marginals(
    posterior: Approximation, mean: Floats, covariance: Covariance, tail: float, df: float
) -> Floats:
    """The mean, sd and ends of the user's coefficients. A sited one is its own v."""
    sd = np.sqrt(covariance.variances())
    width = -float(special.stdtrit(df, tail))
    if posterior.tilted is None:
        return np.array([mean, sd, mean - width * sd, mean + width * sd])
    sited, origin = posterior.sited, posterior.point[posterior.sited]
    offset, variance, third = posterior.tilted.moments()
    # A coefficient that moves with a skewed one is skewed too.
    loadings = covariance.crossed(np.arange(len(sd)), sited) / variance / (sd[:, None] + TINY)
    skew = np.clip((loadings * loadings * loadings) @ third, -2, 2)
    lower, upper = (mean + sd * _skewed_quantile(skew, end) for end in (-width, width))
    low, high = posterior.tilted.interval(tail, df)
    found = np.array([mean, sd, lower, upper])
    found[:, sited] = origin + offset, np.sqrt(variance), origin + low, origin + high
    return found


def _skewed_quantile(skew: Floats, normal: float) -> Floats:
    """Of a standardised gamma law (Wilson and Hilferty), continued straight past three sds."""
    within = float(np.clip(normal, -3, 3))
    shifted = within - skew / 6
    bend = skew * shifted / 6
    return shifted * (1 + bend + bend**2 / 3) + normal - within


def conflicts(posterior: Approximation, stated: Mask, df: float) -> Floats:
    """Where a stated prior or a bound is far from all else, the value that all else points to."""
    penalty, noise, free = posterior.penalty, posterior.noise, posterior.free
    found = np.full(len(stated), np.nan)
    if not noise or (penalty.is_smooth and not stated.any()):
        return found
    ridge, point = penalty.ridge[free], posterior.point[free]
    others, pull = posterior.cavity or (noise / posterior.covariance.variances()[free], 0)
    precision = others - ridge
    informed = precision > INFORMED * others
    gap = (pull + ridge * (point - penalty.loc[free])) / precision
    low, high, center = penalty.lower[free], penalty.upper[free], point + gap
    if (proper := stated[free]).any():
        low[proper], high[proper] = prior_interval(penalty, free[proper], noise, RARE)
    edge = np.clip(center, low, high)
    anchor = np.where(proper, penalty.clip(penalty.loc)[free], edge)
    # The conflict itself inflates an estimated noise, and would hide behind it.
    own_noise = noise * np.maximum(1 - precision * gap**2 / (noise * df), LEAST_NOISE)
    doubt = special.stdtrit(max(df, 1), RARE) ** 2 * own_noise / precision
    far = informed & ((center - anchor) ** 2 > (edge - anchor) ** 2 + doubt)
    found[free[far]] = center[far]
    return found
