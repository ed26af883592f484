"""Student-t priors, as a sequence of convex problems.

The penalty is not convex: a coefficient can have one minimum near `loc` and another near the data.
So the descent starts from both ends, and then tries each coefficient at its other minimum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from priorfit.core.arrays import NO_INDICES, TINY, Floats
from priorfit.core.failures import NotConverged
from priorfit.core.kernels.active_set import descend_coordinates
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import RowGram
from priorfit.core.priors.penalty import Penalty
from priorfit.core.solve.convex import Minimum, minimize_convex
from priorfit.core.solve.corners import Conditions

TOLERANCE = 1e-10
ROUGH = 1e-3
MOST_ROUNDS = 2_000
FAINT, LEAST_GAIN = 1e-4, 1e-4  # shares of a column's curvature, and of a tail's weight
HOPS_TRIED, OTHER_MODE = 3, 0.3  # a hop changes the log of its weight by at least this
# Sweeps need the whole Gram matrix. What they leave may be this many times their last move.
SWEEPS, MOST_SWEPT, STILL_TO_GO = 200, 2_500, 10
MANY_COLUMNS, PROBES, PROBE_STEPS, PROBE_TOLERANCE = 400, 8, 50, 3e-2
NOISE_ERROR = 3e-3  # a share of φ, which a fold tunes to 1e-2


def search_modes(squares: LeastSquares, penalty: Penalty, start: Floats) -> Floats:
    """A point near the lowest minimum that can be found."""
    tightest = penalty.majorized(penalty.loc)
    faint = np.minimum(tightest.ridge - penalty.ridge, FAINT * squares.diagonal + TINY)
    free_end = minimize_convex(squares, replace(tightest, ridge=penalty.ridge + faint), start).point
    distinct: list[Minimum] = []
    for end in (penalty.loc, free_end, start):
        found = minimize(squares, penalty, end, ROUGH)
        if not any(np.allclose(found.penalty.ridge, o.penalty.ridge, 0.1, 0) for o in distinct):
            distinct.append(found)
    hopped = [_hop_down(minimum, penalty) for minimum in distinct]
    return min(hopped, key=lambda minimum: _objective(minimum, penalty)).point


def _hop_down(best: Minimum, penalty: Penalty) -> Minimum:
    least_gain = LEAST_GAIN * penalty.tail_weight.max()
    while True:
        landings = (minimize(best.squares, penalty, hop, ROUGH) for hop in _hops(best, penalty))
        wanted = _objective(best, penalty) - least_gain
        if not (better := next((m for m in landings if _objective(m, penalty) < wanted), None)):
            return best
        best = better


def _objective(minimum: Minimum, penalty: Penalty) -> float:
    return minimum.deviance + penalty.value(minimum.point)


def minimize(
    squares: LeastSquares, penalty: Penalty, point: Floats, tolerance: float = TOLERANCE
) -> Minimum:
    """The minimum of deviance + penalty that lies downhill from `point`.

    Tails are reweighted until the weights stand still, with SQUAREM (Varadhan and Roland 2008).
    """
    if not penalty.has_tails:
        return minimize_convex(squares, penalty, point)

    def reweighted(at: Floats) -> Minimum:
        return minimize_convex(squares, penalty.majorized(at), at)

    norms, whole = np.sqrt(squares.diagonal), squares.under(penalty.joint)
    root = _root_and_diagonal(whole)
    for attempt in range(MOST_ROUNDS):
        if root is not None or _suits_sweeps(squares, penalty):
            settled = _sweep(whole, penalty, point := penalty.clip(point), tolerance, root)
            if settled and tolerance >= ROUGH and len(point) > MANY_COLUMNS:
                kind = _Unfactored if root is None else Minimum
                return kind(whole, penalty.majorized(point), point)
        first = reweighted(point)
        used, wanted = first.penalty.ridge, penalty.majorized(first.point).ridge
        # Rounding in an ill-conditioned solve can keep the last digits moving.
        unsettled = np.abs(wanted - used) > tolerance * min(1.1**attempt, 1e4) * wanted
        if not unsettled.any():
            return first
        second = reweighted(first.point)
        step, bend = first.point - point, second.point - 2 * first.point + point
        reach = np.linalg.norm(step * norms) / (np.linalg.norm(bend * norms) + TINY)
        reach = min(max(float(reach), 1.0), 100.0)
        leap = reweighted(point + 2 * reach * step + reach**2 * bend)
        gained = _objective(leap, penalty) <= _objective(second, penalty) * (1 + 1e-14)
        point = leap.point if gained else second.point
    raise NotConverged(np.flatnonzero(unsettled))


def _suits_sweeps(squares: LeastSquares, penalty: Penalty) -> bool:
    """Not if most columns are levels or curves, which a factor takes one by one."""
    gram, size = squares.alone.gram, len(penalty.loc)
    head = gram.head if isinstance(gram, StoredGram) else size
    tailed = int(np.count_nonzero(penalty.tail_weight[:head]))
    return size <= min(max(2 * tailed, MANY_COLUMNS), MOST_SWEPT)


def _sweep(
    squares: LeastSquares, penalty: Penalty, point: Floats, tolerance: float, root: Floats | None
) -> bool:
    """Coordinate descent in place, which is cheap, and often leaves just one exact solve to do."""
    conditions, fitted = Conditions(squares, penalty), np.empty(0)
    if (block := root) is None:
        block = squares.square
    else:
        fitted = np.zeros(block.shape[1] - 1)
    rest = np.array([penalty.ridge, penalty.tail_weight, penalty.tail_width, 0 * point])
    program = block, conditions.score(point), point, conditions.edges
    least_gain = (tolerance / STILL_TO_GO) ** 2 * squares.at(point)[0]
    return descend_coordinates(program, rest, fitted, SWEEPS, least_gain)


def _root_and_diagonal(squares: LeastSquares) -> Floats | None:
    """A line for each column, if they so outnumber the rows that a root is the smaller."""
    gram, size = squares.alone.gram, len(squares.diagonal)
    joint = np.concatenate([NO_INDICES, *(own.columns.ravel() for own in squares.joint)])
    if not isinstance(gram, RowGram) or 2 * (gram.matrix.rows + len(joint)) > size:
        return None
    values, vectors = np.linalg.eigh(squares.add_joint(np.zeros((len(joint),) * 2), joint, joint))
    coupling = np.zeros((size, len(joint)))
    coupling[joint] = vectors * np.sqrt(np.maximum(values, 0))
    return np.ascontiguousarray(np.column_stack([gram.root, coupling, squares.diagonal]))


class _Unfactored(Minimum):
    """One that sweeps found, with so many columns that a factor would cost far more."""

    def effective(self, rows: float) -> float:
        """By Hutchinson's (1989) estimate of a trace, if that leaves the noise close enough."""
        if self.penalty.joint:
            return super().effective(rows)
        if (square := self.squares.memo.get(_Unfactored)) is None:
            norms = np.sqrt(self.squares.diagonal + TINY)
            square = self.squares.square / norms / norms[:, None]
            # Single precision is ample for probes, and three times as quick.
            square = self.squares.memo[_Unfactored] = square.astype(np.float32)
        diagonal, ridge = self.squares.diagonal[:, None], self.penalty.ridge[:, None]
        held = self.penalty.face(self.point)[:, None] / (diagonal + ridge + TINY)
        shrunk, scales = held * ridge, np.sqrt(held * diagonal).astype(np.float32)
        probes = np.random.default_rng(0).choice([-1, 1], (len(ridge), PROBES)) * np.sqrt(shrunk)

        def times(flat: Floats) -> Floats:
            steps = flat.reshape(probes.shape)
            products = square @ (scales * steps.astype(np.float32))
            return np.ravel(scales * products + shrunk * steps)

        system = LinearOperator((probes.size,) * 2, times, dtype=float)
        solved, failed = cg(system, probes.ravel(), rtol=PROBE_TOLERANCE, maxiter=PROBE_STEPS)
        counts = len(self.face) - (probes * solved.reshape(probes.shape)).sum(axis=0)
        close = counts.std() / np.sqrt(PROBES - 1) < NOISE_ERROR * (rows - counts.mean())
        return float(counts.mean()) if close and not failed else super().effective(rows)


def _hops(minimum: Minimum, penalty: Penalty) -> Iterator[Floats]:
    """The point with one coefficient moved to its other minimum, most promising first."""
    face, point = minimum.face, minimum.point
    weight, width = penalty.tail_weight[face], penalty.tail_width[face]
    gap, own = (point - penalty.loc)[face], minimum.penalty.ridge[face]
    # With the others refitted, the rest of the objective is curvature × (u − target)².
    curvature = np.maximum(1 / minimum.precision.variances() - own, 1e-12 * own + TINY)
    target = gap * (1 + own / curvature)
    ends = np.array([np.zeros_like(gap), target])
    for _ in range(30):
        ends = curvature * target / (curvature + weight / (width + ends**2))
    room = (penalty.lower - penalty.loc)[face], (penalty.upper - penalty.loc)[face]
    trials = np.vstack([ends, gap]).clip(*room)
    logs = np.log((width + trials**2) / (width + gap**2))
    rise = curvature * (trials - gap) * (trials + gap - 2 * target) + weight * logs
    costs = np.where((np.abs(logs) > OTHER_MODE) & (weight > 0), rise / weight, np.inf)
    ends = costs.argmin(axis=0)
    for place in np.argsort(costs.min(axis=0))[:HOPS_TRIED]:
        if np.isfinite(costs[ends[place], place]):
            hop = point.copy()
            hop[face[place]] += trials[ends[place], place] - gap[place]
            yield hop
