"""The Dirichlet posterior of a die, whose shapes are its prior's plus its counts.

A coin is a die with two sides, and each side of any die is by itself a Beta distribution.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

BetaFunction = Callable[..., Any]
QUANTILE_TOLERANCE = 1e-6  # relative, in the area beyond it
NEGLIGIBLE = 1e-300  # a quantile this near to underflow has no digits left


class Marginal(NamedTuple):
    """A side's probability: its moments and its equal-tailed interval."""

    mean: float
    sd: float
    lower: float
    upper: float


def marginal(alpha: float, beta: float, level: float) -> Marginal:
    total = alpha + beta
    mean = alpha / total
    tail = (1 - level) / 2
    lower = _quantile(special.betainc, special.betaincinv, alpha, beta, tail)
    upper = _quantile(special.betaincc, special.betainccinv, alpha, beta, tail)
    sd = math.sqrt(mean * (beta / total) / (total + 1))
    return Marginal(mean, sd, min(lower, upper), upper)  # Rounding can cross ends that touch.


def _quantile(area: BetaFunction, inverse: BetaFunction, a: float, b: float, tail: float) -> float:
    """SciPy's inverse, checked: it is far out at a few shapes, Beta(1000, 1e9) among them."""
    point = inverse(a, b, tail)
    if not math.isclose(area(a, b, point), tail, rel_tol=QUANTILE_TOLERANCE):
        log_odds = optimize.brentq(
            lambda t: area(a, b, special.expit(t)) - tail, -750, 40, maxiter=500
        )
        point = special.expit(log_odds)
    return float(point) if point > NEGLIGIBLE else 0.0


def others(shapes: Sequence[float]) -> list[float]:
    """For each side, the sum of the other shapes. Subtracting from the total could give 0."""
    before = [0.0, *accumulate(shapes[:-1])]
    after = [0.0, *accumulate(shapes[:0:-1])]
    return [left + right for left, right in zip(before, reversed(after), strict=True)]


def shares(weights: Sequence[float]) -> Sequence[float | None]:
    """Each weight over their sum, or None where that is zero. Of counts, this is the MLE."""
    total = sum(weights)
    return [weight / total if total else None for weight in weights]


def mode(shapes: Sequence[float]) -> Sequence[float | None]:
    """Where the joint density peaks, or None for each side if it has no single peak.

    A shape below 1 drives its side to 0. If only one side is left, that side takes everything.

    >>> mode([4, 2]), mode([0.5, 1]), mode([0.5, 0.5])
    ([0.75, 0.25], [0.0, 1.0], [None, None])
    """
    left = [shape >= 1 for shape in shapes]
    return shares(left if sum(left) == 1 else [max(shape - 1, 0) for shape in shapes])


def shapes_from_moments(mean: float, sd: float) -> tuple[float, float]:
    """The Beta with this mean and sd, which exists where sd² < mean (1 − mean)."""
    total = (mean / sd) * ((1 - mean) / sd) - 1
    return mean * total, (1 - mean) * total


def predictive(alpha: float, beta: float, flips: int) -> NDArray[np.float64]:
    """The beta-binomial probabilities of 0 to `flips` heads.

    They are built from the ratios of neighbours: differences of log-gammas lose six digits once
    the shapes reach a billion.
    """
    heads = np.arange(flips)
    tails = flips - 1 - heads
    ratios = (tails + 1) / (heads + 1) * (alpha + heads) / (beta + tails)
    return special.softmax(np.concatenate([[0.0], np.cumsum(np.log(ratios))]))
