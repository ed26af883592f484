"""How far intervals reach toward those that the fit would have without the adaptive prior."""

from collections.abc import Callable

import numpy as np

from priorfit.core.arrays import TINY, Floats
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.factors import factorize
from priorfit.core.solve.convex import Minimum
from priorfit.core.solve.solution import Solution

# Rows for each adaptive column: from the first a hedge grows cheap, and from the second it is full.
ROOMY = 3, 8
# An estimate this many sds from the unpenalised one is trusted no more than that one is.
DISTRUSTED, FEW_COLUMNS = 2.0, 6
# A move may change the predictions this many times as much as it would were no columns alike. One
# that must be corrected loses half of any part whose variance is inflated by the second.
MOST_INFLATION, HALVED = 3, 8


def hedge(
    found: Solution, fitted: Covariance, noise: float, reported: Callable[[Covariance], Covariance]
) -> Floats | None:
    """A move of the posterior's mean, and one more direction of its spread.

    A middling effect is shrunk as if it were null, and that can bias other columns too. So each
    interval reaches toward the one without the adaptive prior, and covers it once they clearly
    disagree: a form of the limited translation of Efron and Morris (1971).
    """
    if not ((free := found.unshrunk) and (sites := found.scales.sites) and noise):
        return None
    sds = np.sqrt(reported(fitted).variances())
    free_sds = np.sqrt(noise * reported(free.precision.rough).variances())
    kinked, joint, columns = found.penalty.kinked, found.problem.priors.in_joint, sites.columns
    gaps, plain = free.point - found.minimum.point, ~(kinked | joint)
    # Where the rows cannot tell columns apart, the mixture's widest component still holds.
    widest = np.sqrt(sites.widest) / found.problem.coordinates.units[columns]
    kept = np.ones(len(sds))
    kept[columns] = np.minimum(widest / (free_sds[columns] + TINY), 1)
    gaps, free_sds = gaps * kept * plain, np.maximum(free_sds * kept, sds)
    # Among many columns small gaps are sure to arise, and all of them would widen each prediction.
    usual = min(max(np.log(len(columns) / FEW_COLUMNS) / 2, 0), DISTRUSTED / 2)
    shares = np.clip((np.abs(gaps) / (free_sds + TINY) - usual) / (DISTRUSTED - usual), 0, 1) / 2
    # A column that the others predict unusually well takes on the bias of their shrinkage.
    sums, follows = free.squares.gram.first, found.problem.priors.unstated[0]
    centred = free.squares.diagonal - follows * sums**2 / sums[0]
    inflation = free_sds**2 * centred
    exposure = np.maximum(inflation[columns] / (np.median(inflation[columns]) + TINY), 1)
    least = np.interp(exposure * found.problem.rows.count / len(columns), ROOMY, (0, 0.5))
    shares[columns] = np.maximum(shares[columns], least * plain[columns])
    wider = sds + shares * (free_sds - sds + np.maximum(np.abs(gaps) / 2 - free_sds / 5, 0))
    # Its interval also leans to the unshrunk side, where the two together reach further.
    toward = np.abs(gaps)
    toward[columns] += (1 - 1 / exposure) * np.minimum(2 * (free_sds - sds), toward)[columns]
    moves: Floats = np.sign(gaps) * np.array([shares * toward, np.sqrt(wider**2 - sds**2)])
    # The intercept follows, so that the average row's predictor stays where it is.
    moves[:, 0] = -moves[:, 1:] @ sums[1:] / sums[0] * follows
    free_sds[0] = np.inf if follows else free_sds[0]
    return _as_the_rows_allow(moves, free, np.where(joint | ~kinked, free_sds, 0), noise)


def _as_the_rows_allow(moves: Floats, free: Minimum, sds: Floats, noise: float) -> Floats:
    """Columns that are much alike may each move far, but only so that their effects cancel."""
    costs = np.vecdot(moves, free.squares.gram.stored().times(moves.T).T) / noise
    if (costs <= MOST_INFLATION * np.square(moves / (sds + TINY)).sum(axis=1) + 1).all():
        return moves
    stiffness = np.where(sds > 0, HALVED * noise / sds**2, 0)
    factor = factorize(free.squares, stiffness, np.flatnonzero(sds))
    return factor.solve((stiffness * moves).T).T * (1 + 1 / HALVED)
