"""Tuned priors are estimates themselves. These make the intervals allow for that."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import LevelSquares
from priorfit.core.priors.blocks import OFF_ZERO, Block
from priorfit.core.priors.penalty import Penalty
from priorfit.core.solve.solution import Solution

TAIL = 0.025  # where the widened prior matches Student's t
UNNOTICED = 5e-4  # a share of a variance, which is tuned no more closely
LEAST_TRACE, LEAST_RELIABILITY = 1e-12, 1e-3  # of levels that the rows say nothing about
# With more levels than this, the overlaps between their estimates are too small to matter.
FEW_LEVELS = 200
# Rows for each adaptive column: from the first a hedge grows cheap, and from the second it is full.
ROOMY = 3, 8
# An estimate this many sds from the unpenalised one is trusted no more than that one is.
DISTRUSTED, FEW_COLUMNS = 2.0, 6


class Hedge(NamedTuple):
    move: Floats  # of the posterior's mean
    direction: Floats  # one more, of its spread


def noise_and_df(found: Solution) -> tuple[float, float]:
    """φ for intervals, and its degrees of freedom. Choosing each adaptive λ uses some up."""
    noise, sites = found.noise or 0.0, found.scales.sites
    if found.problem.noise is not None:
        return noise, np.inf
    spare = left = max(found.spare_rows, 0.1)
    if sites:
        used = sites.freedom - found.minimum.freedom[sites.columns].sum()
        left = min(max(spare - used, spare / 2), spare)
    return noise * spare / left, left


def information(found: Solution, block: Block) -> tuple[Floats, Floats]:
    """For each of a level's effects, its scale's degrees of freedom and its reliability.

    They are Satterthwaite's (1946). Reliability is τ² over τ² plus a level's sampling variance.
    """
    minimum, factors, traces = found.minimum, found.scales.factors, []
    for columns, variance in zip(block.columns.T, block.variances, strict=True):
        precisions = (found.noise or 1.0) / variance / (1 if factors is None else factors[columns])
        learnt = 1 - precisions * minimum.variances[columns]
        overlaps = learnt
        if len(columns) <= FEW_LEVELS:
            overlaps = np.eye(len(columns)) - precisions * minimum.covariance_with(columns)[columns]
        traces.append([learnt.sum(), np.vdot(overlaps, overlaps.T)])
    first, second = np.maximum(np.transpose(traces), LEAST_TRACE)
    return np.maximum(first**2 / second, 1), np.clip(second / first, LEAST_RELIABILITY, 1)


def doubt(found: Solution, df: float) -> Floats:
    """Factors on the levels' variances that give the classical t intervals for few groups."""
    factors = np.ones(found.problem.size)
    for block in found.scales.blocks:
        if block.exchangeable and not block.scale:
            own, reliability = information(found, block)
            ratio = special.stdtrit(own, TAIL) / special.stdtrit(max(df, 1), TAIL)
            widening = ratio**2 * (own - OFF_ZERO) / own
            if (excess := np.mean((widening - 1) / reliability)) > UNNOTICED:
                factors[block.columns] += excess
    return factors


def softened(found: Solution, factors: Floats | None = None) -> Penalty:
    """A penalty with the same minimum but for its `joint` terms, and the posterior's curvature."""
    penalty, sites, point = found.penalty, found.scales.sites, found.minimum.point
    ridge, joint = penalty.ridge.copy(), penalty.joint
    if sites:
        ridge[sites.columns] = sites.precision
    if factors is not None and factors.max() > 1:
        ridge /= factors
        joint = tuple(LevelSquares(at, square / factors[at[0, 0]]) for at, square in joint)
    moved = point - penalty.ridge / ridge * (point - penalty.loc)
    loc = np.where(ridge == penalty.ridge, penalty.loc, moved)
    return replace(penalty, ridge=ridge, loc=loc, joint=joint)


def hedge(
    found: Solution, fitted: Covariance, noise: float, reported: Callable[[Covariance], Covariance]
) -> Hedge | None:
    """What widens the intervals under the adaptive prior.

    A middling effect is shrunk as if it were null, and that can bias other columns too. So each
    interval reaches toward the one without the adaptive prior, and covers it once they clearly
    disagree: a form of the limited translation of Efron and Morris (1971).
    """
    if not ((free := found.unshrunk) and (sites := found.scales.sites) and noise):
        return None
    sds = np.sqrt(reported(fitted).variances())
    free_sds = np.maximum(np.sqrt(noise * reported(free.covariance).variances()), sds)
    plain = ~(found.penalty.kinked | found.problem.priors.in_joint)
    gaps = (free.point - found.minimum.point) * plain
    # Among many columns small gaps are sure to arise, and all of them would widen each prediction.
    usual = min(max(np.log(len(sites.columns) / FEW_COLUMNS) / 2, 0), DISTRUSTED / 2)
    shares = np.clip((np.abs(gaps) / (free_sds + TINY) - usual) / (DISTRUSTED - usual), 0, 1) / 2
    least = np.interp(found.problem.rows.count / len(sites.columns), ROOMY, (0, 0.5))
    shares[sites.columns] = np.maximum(shares, least * plain)[sites.columns]
    wider = sds + shares * (free_sds - sds + np.maximum(np.abs(gaps) / 2 - free_sds / 5, 0))
    moves = np.array([shares * gaps, np.sign(gaps) * np.sqrt(wider**2 - sds**2)])
    # The intercept follows, so that the average row's predictor stays where it is.
    sums, follows = free.squares.gram.first, found.problem.priors.unstated[0]
    moves[:, 0] = -moves[:, 1:] @ sums[1:] / sums[0] * follows
    return Hedge(*moves)
