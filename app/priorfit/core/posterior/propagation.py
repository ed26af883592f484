"""The posterior: a Gaussian, found by expectation propagation where a prior is not normal.

A Hessian at the MAP is wrong at a corner or a wall. Expectation propagation (Minka 2001) instead
gives each such prior a Gaussian stand-in, its site, that matches the moments of the true prior
times everything else, its cavity. Precisions here are in the deviance's units: φ over a variance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.precision import Precision, factorize
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.posterior.tilted import Tilted
from priorfit.core.priors.penalty import Penalty

TOLERANCE, CIRCLING = 1e-3, 0.25  # in standard deviations
MOST_SWEEPS = 300
LEAST_CAVITY, INFORMED = 1e-12, 1e-6  # shares of a precision: rounding, and clearly more
RARE = 0.00135  # three standard deviations


class Cavity(NamedTuple):
    """What everything but its own site says of each coefficient, as an offset from the MAP."""

    precision: Floats
    pull: Floats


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
    cavity: Cavity  # of the free ones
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
        covariance = factor.covariance()
    else:
        factor = known if known and known.is_of(free) else factorize(squares, penalty.ridge, free)
        covariance, step, tilted = factor.covariance(), 0 * point, None
        cavity = Cavity(1 / covariance.variances()[free], step[free])
    moments = point + step, covariance.scaled(noise)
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
    for sweep in range(MOST_SWEEPS):
        widening = widening if sweep < MOST_SWEEPS // 6 else 0
        try:
            factor = factorize(squares, penalty.ridge + precision, free)
            variances = factor.variances()
            if precision.min() < 0 and (precision[free] * variances > 1 - 1e-9).any():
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
        tilted = tilt(penalty, sited, point[sited], rest, noise)
        mean, variance, _ = tilted.moments()
        wanted = np.maximum(noise / variance - rest.precision, -widening * rest.precision)
        total = rest.precision + wanted
        shifts = np.abs(mean - step[sited]) / np.sqrt(variance)
        error = max(shifts.max(), np.abs(total * variances[places] - 1).max() / 2)
        # Between two modes the sites can circle for ever; ever smaller steps find the middle.
        if error < (TOLERANCE if sweep < MOST_SWEEPS - 1 else CIRCLING):
            return factor, step, cavity, tilted
        damping = min(damping * 1.1, 0.9) if error < last_error else max(damping * 0.6, 0.1)
        damping = damping if sweep < MOST_SWEEPS // 2 else min(damping, 3 / sweep)
        precision[sited] += damping * (wanted - precision[sited])
        pull[sited] += damping * (mean * total - rest.pull - pull[sited])
        last_error = error
    raise NotConverged


def tilt(penalty: Penalty, at: Indices, origin: Floats, cavity: Cavity, noise: float) -> Tilted:
    """The priors at some coordinates, but for their normal part, times their cavities."""
    return Tilted(
        cavity.precision / noise,
        cavity.pull / noise,
        penalty.loc[at] - origin,
        penalty.lasso[at] / (2 * noise),
        penalty.tail_weight[at] / (2 * noise),
        penalty.tail_width[at],
        penalty.lower[at] - origin,
        penalty.upper[at] - origin,
    )


def prior_interval(
    penalty: Penalty, at: Indices, noise: float, tail: float
) -> tuple[Floats, Floats]:
    """Equal tails of proper priors, with no data."""
    ridge, peak = penalty.ridge[at], penalty.clip(penalty.loc)[at]
    if not (penalty.kinked[at].any() or penalty.has_tails):
        reach = -special.ndtri(tail) * np.sqrt(noise / ridge)
        return peak - reach, peak + reach
    curvature = penalty.majorized(penalty.loc).ridge[at] + penalty.lasso[at] ** 2 / noise
    cavity = Cavity(ridge + 1e-10 * curvature, ridge * (penalty.loc[at] - peak))
    low, high = tilt(penalty, at, peak, cavity, noise).interval(tail, np.inf)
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
    precision = posterior.cavity.precision - ridge
    informed = precision > INFORMED * posterior.cavity.precision
    gap = (posterior.cavity.pull + ridge * (point - penalty.loc[free])) / precision
    low, high, center = penalty.lower[free], penalty.upper[free], point + gap
    if (proper := stated[free]).any():
        low[proper], high[proper] = prior_interval(penalty, free[proper], noise, RARE)
    edge = np.clip(center, low, high)
    anchor = np.where(proper, penalty.clip(penalty.loc)[free], edge)
    # The conflict itself inflates an estimated noise, and would hide behind it.
    own_noise = noise * np.maximum(1 - precision * gap**2 / (noise * df), 1e-3)
    doubt = special.stdtrit(max(df, 1), RARE) ** 2 * own_noise / precision
    far = informed & ((center - anchor) ** 2 > (edge - anchor) ** 2 + doubt)
    found[free[far]] = center[far]
    return found
