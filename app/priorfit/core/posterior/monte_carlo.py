"""Seeded draws from a density of up to a hundred dimensions, given a Gaussian that is near it."""

from collections.abc import Callable

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, in_proportion
from priorfit.core.failures import NotConverged

# Minus the log density at each row of points, and its gradient.
Energy = Callable[[Floats], tuple[Floats, Floats]]

# Importance sampling is far more exact for its cost, but only in a few dimensions.
PRIMES = 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53
FEW_DIMENSIONS, PILOTS, PILOT_POINTS, POINTS = 10, 5, 1024, 16_384
LEAST_EFFECTIVE = 0.1  # the share of the points that their weights must be worth
# A density whose weights keep this share for each dimension is mildly skewed, and needs fewer.
MILD, MILD_POINTS = 0.92, 4096
LEAST_WEIGHT = 1e-6  # of a pilot's point, below which the weights may be evened out
LOGISTIC_SCALE = 0.62  # a little wider than the target, whose sd is 1
CHAINS, WARMING, KEPT, LEAPS, ACCEPTANCE = 256, 15, 32, 5, 0.75
RUNAWAY = 1e6  # sds; chains go so far only where rounding has left the density improper
JITTER = 1e-12  # of each variance, so that rounding leaves a scatter positive definite
FEWEST_DRAWS = 1024  # that are kept; twice as many in few dimensions


def weighted_sample(energy: Energy, mean: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Rows of points, and their weights."""
    size = len(mean)
    for _ in range(PILOTS * (size <= len(PRIMES))):
        points, weights = _importance(energy, mean, root, PILOT_POINTS)
        share = _effective(weights)
        while _effective(weights) < LEAST_EFFECTIVE and (weights[weights > 0] < LEAST_WEIGHT).any():
            weights = np.sqrt(weights) / np.sqrt(weights).sum()
        if share > MILD**size:
            points, weights = _importance(energy, *_moments(points, weights, root), MILD_POINTS)
            if _effective(weights) > MILD**size:
                return points, weights
        mean, root = _moments(points, weights, root)
    if size <= FEW_DIMENSIONS:
        points, weights = _importance(energy, mean, root, POINTS)
        if _effective(weights) > LEAST_EFFECTIVE:
            return points, weights
    points = _hamiltonian(energy, mean, root)
    return points, np.full(len(points), 1 / len(points))


def thinned(points: Floats, weights: Floats, directions: Floats) -> Floats:
    """Fewer points of equal weight, with the same quantiles along some directions.

    This is sliced optimal transport (Rabin et al. 2012), from a systematic resample.
    """
    count = FEWEST_DRAWS * (2 if points.shape[1] <= FEW_DIMENSIONS else 1)
    shares = (np.arange(count) + 0.5) / count
    few = points[in_proportion(weights, count)].T.copy()
    spread = np.atleast_2d(np.cov(few))
    slices = []
    for direction in directions:
        order = (values := points @ direction).argsort()
        quantiles = np.interp(shares, weights[order].cumsum() - weights[order] / 2, values[order])
        move = spread @ direction
        slices.append((direction, quantiles, move / (direction @ move + TINY)))
    for direction, quantiles, move in slices * 3:
        values = direction @ few
        values[values.argsort()] -= quantiles
        few -= move[:, None] * values
    return few.T


def sample_ends(values: Floats, tail: float) -> Floats:
    """The equal-tailed interval of each row of draws, by Hazen's plotting positions."""
    ordered, place = np.sort(values, axis=1), max(tail * values.shape[1] - 0.5, 0)
    outer, inner = (ordered[:, [at, -1 - at]] for at in (int(place), int(place) + 1))
    return (outer + place % 1 * (inner - outer)).T


def sample_marginals(values: Floats, tail: float) -> Floats:
    """The mean, sd, lower and upper end of each row of draws."""
    return np.array([values.mean(axis=1), values.std(axis=1), *sample_ends(values, tail)])


def _importance(energy: Energy, mean: Floats, root: Floats, count: int) -> tuple[Floats, Floats]:
    """From logistic laws, whose tails are as long as a log-concave target's can be.

    The points are a Kronecker sequence, which covers the space more evenly than random ones.
    """
    strides = np.sqrt(PRIMES[: len(mean)])
    uniform = (0.5 + np.outer(np.arange(count), strides)) % 1
    points = mean + LOGISTIC_SCALE * special.logit(uniform) @ root.T
    logs = -energy(points)[0] - np.log(uniform * (1 - uniform)).sum(axis=1)
    return points, special.softmax(np.nan_to_num(logs, nan=-np.inf))


def _effective(weights: Floats) -> float:
    return float(1 / (weights @ weights) / len(weights))


def _moments(points: Floats, weights: Floats, root: Floats) -> tuple[Floats, Floats]:
    """The mean, and a root of the covariance that leans on the last where points are few."""
    mean, doubt = weights @ points, len(root) * (weights @ weights)
    white = np.linalg.solve(root, (points - mean).T)
    if not np.abs(white).max() < RUNAWAY:
        raise NotConverged
    scatter = (white * weights) @ white.T
    lean = np.diag(doubt + JITTER * scatter.diagonal())
    return mean, root @ np.linalg.cholesky((scatter + lean) / (1 + doubt))


def _hamiltonian(energy: Energy, mean: Floats, root: Floats) -> Floats:
    """Hamiltonian Monte Carlo (Neal 2011), with many short chains that share their tuning."""
    random, stride = np.random.default_rng(0), 0.4
    points = mean + random.standard_normal((CHAINS, len(mean))) @ root.T / 4
    (level, gradient), visited = energy(points), []
    for turn in range(WARMING + KEPT):
        strides = stride * random.uniform(0.5, 1.5, (CHAINS, 1))
        momenta = random.standard_normal(points.shape)
        trial, before = points, level + np.vecdot(momenta, momenta) / 2
        trial_gradient = gradient
        for _ in range(int(np.clip(1.5 / stride, LEAPS, 4 * LEAPS))):
            momenta -= strides / 2 * trial_gradient @ root
            trial = trial + strides * momenta @ root.T
            trial_level, trial_gradient = energy(trial)
            momenta -= strides / 2 * trial_gradient @ root
        rise = trial_level + np.vecdot(momenta, momenta) / 2 - before
        taken = rise < random.exponential(size=CHAINS)
        points = np.where(taken[:, None], trial, points)
        level[taken], gradient[taken] = trial_level[taken], trial_gradient[taken]
        visited.append(points)
        if turn < WARMING:
            stride *= np.exp(taken.mean() - ACCEPTANCE)
            if turn % 4 == 3:
                recent = np.vstack(visited[-3:])
                root = _moments(recent, np.full(len(recent), 1 / len(recent)), root)[1]
    return np.vstack(visited[WARMING:])
