"""Where pooling misleads: an outlying level, a bias in other coefficients, a scale in doubt."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.priors.blocks import LEAST_FREEDOM, OFF_ZERO, Block
from priorfit.core.priors.roughness import CURVE_OFF_ZERO, Roughness
from priorfit.core.solve.convex import Minimum
from priorfit.core.solve.solution import Solution

# How often each test may fire on a term whose levels truly are alike.
FALSE_OUTLIER, FALSE_CONFOUNDING = 0.02, 0.01
# Biases in posterior sds: one that matters, and what may be left of it.
NOTABLE_BIAS, BIAS_LEFT = 0.4, 0.05
# Of another term, for their bias to be looked at: pooled levels, and any. Each takes two solves.
MOST_POOLED, MOST_LEVELS = 50, 500
MOST_TESTED = 2_000  # columns, if they outnumber the rows: the test is cubic in them
TAIL = 0.025  # where the widened prior matches Student's t
T_WIDENING = 2.4  # there t² is about 1 + this / df times the normal's
FOR_BIAS = 2  # a band stays centred on the shrunk curve, so it must also reach over its bias
# On a link's scale. Below the first, Bennett's bound is all rounding. The second keeps a prior
# proper where a level has only events, and so seems infinitely far.
SHORTEST_STEP, WIDEST_EFFECT = 1e-4, 5.0
UNNOTICED = 5e-4  # a share of a variance, which is tuned no more closely
LEAST_TRACE, LEAST_RELIABILITY = 1e-12, 1e-3  # of levels that the rows say nothing about
# With more levels than this, the overlaps between their estimates are too small to matter.
FEW_LEVELS = 200


def loosening(found: Solution) -> Floats | None:
    """Factors on the prior variances of plain categories' levels, if any need one."""
    factors = np.ones(found.problem.size)
    if not (yielding := [block for block in found.scales.blocks if block.yields]):
        return None
    linear = _linear(found)
    for block in yielding:
        widening = max(confounding(found, block, linear)[1].max(initial=0) / BIAS_LEFT, 1)
        outlying = _outlying(found, block, linear)[:, None] if block.width == 1 else 1
        factors[block.columns] = np.maximum(outlying, widening)
    # Whole powers of two stay the same while Newton's method closes in.
    return 2 ** np.log2(factors).round() if factors.max() > 1 else None


def _outlying(found: Solution, block: Block, linear: Minimum) -> Floats:
    """For a level far from the others, the factor that makes its prior as wide as its effect."""
    columns, variance = block.columns[:, 0], block.variances[0]
    # Student's curvature vanishes at an outlier, whose level would then seem infinitely far.
    minimum = found.minimum if found.problem.rows.family.convex else linear
    count, freedom = len(columns), minimum.freedom[columns]
    gaps = (found.minimum.point - found.problem.priors.loc)[columns]
    # An estimate's variance is the prior's times its freedom. Its share of all is then Beta.
    scores = gaps**2 / (variance * freedom + TINY) * (freedom > 0)
    if count < 4 or not scores.any():
        return np.ones(count)
    limit = special.betainccinv(0.5, (count - 2) / 2, FALSE_OUTLIER / count)
    unpooled, surprises = np.abs(gaps) / np.maximum(freedom, LEAST_FREEDOM), scores
    if found.problem.rows.family.link is not IDENTITY:
        # Few events have a longer tail than the normal law, which Bennett (1962) bounds.
        step, unpooled = np.maximum(unpooled, SHORTEST_STEP), np.minimum(unpooled, WIDEST_EFFECT)
        surprises = scores * 2 * ((1 + step) * np.log1p(step) - step) / step**2
    far = surprises > limit * (scores.sum() - scores + surprises) * (count - 1) / count
    far &= scores * (1 - freedom) > NOTABLE_BIAS**2
    return np.where(far, np.maximum(2 * unpooled**2 / variance, 1), 1)


def confounding(
    found: Solution, block: Block, linear: Minimum | None = None
) -> tuple[Indices, Floats]:
    """The coefficients that shrinking these levels has clearly biased, and by how many sds.

    This is Hausman's test (1978) in its score form, which needs no fit without pooling.
    """
    if found.problem.structure.dense > max(found.problem.rows.count, MOST_TESTED):
        return np.empty(0, np.intp), np.empty(0)
    minimum, priors, noise = linear or _linear(found), found.problem.priors, found.noise or 0.0
    compared = minimum.penalty.face(minimum.point) & ~priors.in_joint
    compared[0] = compared[block.columns] = False
    most = np.where(priors.in_block, MOST_POOLED, MOST_LEVELS)
    compared &= (priors.pool == 0) | (np.bincount(priors.pool)[priors.pool] <= most)
    columns = np.flatnonzero(compared & (noise > 0))
    if not len(columns):
        return columns, np.empty(0)
    responses = minimum.covariance_with(columns)
    pulls = np.zeros_like(responses)
    pulls[block.columns] = noise * block.precision @ responses[block.columns]
    biases = (minimum.point - priors.loc) @ pulls
    chance = noise * (pulls * (responses - minimum.precision.solve(pulls))).sum(axis=0)
    sizes = np.abs(biases) / np.sqrt(noise * responses[columns].diagonal())
    limit = special.ndtri(FALSE_CONFOUNDING / 2 / len(columns)) ** 2
    clear = (biases**2 > limit * chance) & (sizes > NOTABLE_BIAS)
    return columns[clear], sizes[clear]


def _linear(found: Solution) -> Minimum:
    """Under the rows' own weights. A curvature that follows the levels would pass for a bias."""
    minimum = found.unshrunk or found.minimum
    if found.problem.rows.is_linear:
        return minimum
    squares, moments = minimum.squares, found.problem.moments.stored()
    gram = moments.scaled(squares.quadratic.gram.first[0] / moments.first[0])
    squares = LeastSquares(replace(squares.quadratic, gram=gram), squares.basis, squares.joint)
    return Minimum(squares, minimum.penalty, minimum.point)


def information(found: Solution, block: Block, effects: Floats) -> tuple[Floats, Floats]:
    """The degrees of freedom and reliability of the scales of some sums of a level's coefficients.

    They are Satterthwaite's (1946). Reliability is τ² over τ² plus a level's sampling variance.
    """
    minimum, factors, columns, traces = found.minimum, found.scales.factors, block.columns, []
    noises = (found.noise or 1.0) / (1 if factors is None else factors[columns[:, 0]])
    squares = minimum.level_covariances(columns).reshape(len(columns), -1)
    for effect in effects / np.linalg.norm(effects @ block.root, axis=1, keepdims=True):
        overlaps = learnt = 1 - noises * (squares @ np.outer(effect, effect).ravel())
        if len(columns) <= FEW_LEVELS:
            sums = np.zeros((found.problem.size, len(columns)))
            sums[columns, np.arange(len(columns))[:, None]] = effect
            covariances = effect @ minimum.precision.solve(sums)[columns]
            overlaps = np.eye(len(columns)) - noises * covariances
        traces.append([learnt.sum(), np.vdot(overlaps, overlaps.T)])
    first, second = np.transpose(traces)
    return _satterthwaite(first, second, block.efficiency)


def _satterthwaite(first: Any, second: Any, efficiency: float = 1.0) -> tuple[Floats, Floats]:
    """From the sums of the shares that the rows have learnt, and of their squares."""
    first, second = np.maximum([first, second], LEAST_TRACE)
    df = np.maximum(efficiency * first**2 / second, 1)
    return df, np.clip(second / first, LEAST_RELIABILITY, 1)


def doubt(found: Solution, df: float) -> Floats:
    """Factors on tuned variances, for few or faint levels and faint curves.

    Few groups get the classical t intervals. A group with slopes has a factor for each axis of its
    `root`, so a faint slope widens nothing else.
    """
    factors = np.ones(found.problem.size)
    for block in (block for block in found.scales.blocks if not block.scale):
        if block.exchangeable:
            own, reliability = information(found, block, np.linalg.inv(block.root))
            ratio = special.stdtrit(own, TAIL) / special.stdtrit(max(df, 1), TAIL)
            widening = ratio**2 * (own - OFF_ZERO) / own
            excess = np.maximum((widening - 1) / reliability, _faintness(own, reliability))
        elif isinstance(block, Roughness):
            covariances = found.minimum.level_covariances(block.columns)
            learnt, squares = block.learnt((found.scales.noise or 1.0) * covariances)
            # The rows keep a tuned scale up by this much. With less, it rests on its wide prior.
            is_tuned = learnt > CURVE_OFF_ZERO / 2
            excess = (is_tuned * FOR_BIAS * _faintness(*_satterthwaite(learnt, squares)))[:, None]
        else:
            continue
        factors[block.columns] += excess * (excess > UNNOTICED)
    return factors


def _faintness(df: Floats, reliability: Floats) -> Floats:
    """Faint levels or bends leave τ² fewer degrees of freedom, and its likelihood a short tail."""
    return np.sqrt(1 + 2 * T_WIDENING * (1 / reliability - 1) ** 2 / df) - 1
