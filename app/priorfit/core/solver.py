"""Student-t priors, as a sequence of convex problems.

The penalty is not convex: a coefficient can have one minimum near `loc` and another near the data.
So the descent starts from both ends, and then tries each coefficient at its other minimum.
"""

from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.convex import Minimum, minimize_convex
from priorfit.core.failures import NotConverged
from priorfit.core.penalty import Penalty
from priorfit.core.quadratic import Bowl

TOLERANCE = 1e-10
QUICK_TOLERANCE = 1e-3
MOST_ROUNDS = 2_000


def minimize(bowl: Bowl, penalty: Penalty, start: Floats, quick: bool = False) -> Minimum:
    """The minimum of deviance + penalty. `quick` takes the one nearest `start`, roughly."""
    if not penalty.tail_weight.any():
        return minimize_convex(bowl, penalty, start)
    if quick:
        return _descend(bowl, penalty, start, QUICK_TOLERANCE)
    tightest = penalty.majorized(penalty.loc)
    faint = np.minimum(tightest.ridge - penalty.ridge, 1e-4 * bowl.diagonal + 1e-300)
    free_end = minimize_convex(bowl, replace(tightest, ridge=penalty.ridge + faint), start).point
    ends = [_descend(bowl, penalty, end, QUICK_TOLERANCE) for end in (penalty.loc, free_end)]
    best = min(ends, key=lambda end: _objective(end, penalty))
    for _ in range(len(start)):
        if (hop := _best_hop(best, penalty)) is None:
            break
        landed = _descend(bowl, penalty, hop, QUICK_TOLERANCE)
        if _objective(landed, penalty) >= _objective(best, penalty):
            break
        best = landed
    return _descend(bowl, penalty, best.point, TOLERANCE)


def _objective(minimum: Minimum, penalty: Penalty) -> float:
    return minimum.deviance + penalty.value(minimum.point)


def _descend(bowl: Bowl, penalty: Penalty, point: Floats, tolerance: float) -> Minimum:
    """Reweight until the weights stand still, sped up by SQUAREM (Varadhan and Roland 2008)."""

    def reweighted(at: Floats) -> Minimum:
        return minimize_convex(bowl, penalty.majorized(at), at)

    norms = np.sqrt(bowl.diagonal)
    for attempt in range(MOST_ROUNDS):
        first = reweighted(point)
        used, wanted = first.penalty.ridge, penalty.majorized(first.point).ridge
        # Rounding in an ill-conditioned solve can keep the last digits moving.
        unsettled = np.abs(wanted - used) > tolerance * min(1.1**attempt, 1e4) * wanted
        if not unsettled.any():
            return first
        second = reweighted(first.point)
        step, bend = first.point - point, second.point - 2 * first.point + point
        reach = np.linalg.norm(step * norms) / (np.linalg.norm(bend * norms) + 1e-300)
        reach = min(max(float(reach), 1.0), 100.0)
        leap = reweighted(point + 2 * reach * step + reach**2 * bend)
        gained = _objective(leap, penalty) <= _objective(second, penalty) * (1 + 1e-14)
        point = leap.point if gained else second.point
    raise NotConverged(np.flatnonzero(unsettled))


def _best_hop(minimum: Minimum, penalty: Penalty) -> Floats | None:
    """The point with one coefficient moved to its other minimum, if the rest allow that a gain."""
    face, point = minimum.face, minimum.point
    weight, width = penalty.tail_weight[face], penalty.tail_width[face]
    gap, own = (point - penalty.loc)[face], minimum.penalty.ridge[face]
    # With the others refitted, the rest of the objective is curvature × (u − target)².
    curvature = np.maximum(1 / minimum.factor.variances() - own, 1e-12 * own + 1e-300)
    target = gap * (1 + own / curvature)
    ends = np.array([np.zeros_like(gap), target])
    for _ in range(30):
        ends = curvature * target / (curvature + weight / (width + ends**2))
    trials = np.vstack([ends, gap])
    trials = np.clip(
        trials, (penalty.lower - penalty.loc)[face], (penalty.upper - penalty.loc)[face]
    )
    rise = curvature * (trials - gap) * (trials + gap - 2 * target)
    rise += weight * np.log((width + trials**2) / (width + gap**2))
    far = np.abs(trials - gap) > 0.1 * np.abs(gap)
    gains = np.where(far & (weight > 0), -rise / weight, 0)
    if not gains.max(initial=0) > 1e-6:
        return None
    end, place = np.unravel_index(np.argmax(gains), gains.shape)
    hop = point.copy()
    hop[face[place]] += trials[end, place] - gap[place]
    return hop
