"""The negative binomial's α, by maximum likelihood, as in R's `glm.nb`.

Its likelihood is far from quadratic near zero, so earlier rows are kept as their score on a grid.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats

LOG_SHAPES = np.linspace(np.log(1e-8), np.log(1e6), 48)

Score = Callable[[float], float]  # the log-likelihood's slope in log α


def score_function(target: Floats, mean: Floats, weights: Floats) -> Score:
    counts, places = np.unique(target, return_inverse=True)
    count_weights, residuals = np.bincount(places, weights), target - mean

    def score(log_shape: float) -> float:
        size = float(np.exp(-log_shape))
        change = residuals / (size + mean)
        own = weights @ (change - np.log1p(np.maximum(change, -1 + 1e-16)))
        return float(size * (own - count_weights @ _digamma_excess(counts, size)))

    return score


def tabulate(score: Score) -> Floats:
    return np.array([score(at) for at in LOG_SHAPES.tolist()])


def most_likely(score: Score, earlier: Sequence[float], guess: float) -> float:
    # These are slow to import, and predicting does not need them.
    from scipy.interpolate import CubicSpline
    from scipy.optimize import brentq

    past = CubicSpline(LOG_SHAPES, earlier) if earlier else None

    def total(at: float) -> float:
        return score(at) + (float(past(at)) if past else 0)

    low, high = LOG_SHAPES[[0, -1]].tolist()
    for start, end in np.clip(
        np.log(guess) + np.array([[-0.5, 0.5], [-99, 99]]), low, high
    ).tolist():
        if total(start) > 0 > total(end):
            return float(np.exp(brentq(total, start, end, xtol=1e-11)))
    return float(np.exp(low if total(low) <= 0 else high))


def _digamma_excess(counts: Floats, size: float) -> Floats:
    """ψ(size + y) − ψ(size) − log(1 + y / size), by its series where the direct form cancels."""
    if size < 1e3:
        direct: Floats = special.psi(size + counts) - special.psi(size) - np.log1p(counts / size)
        return direct
    first = counts / (size * (size + counts))
    return first / 2 + first * (1 / size + 1 / (size + counts)) / 12
