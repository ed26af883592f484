"""The noise and the tuned scales, solved together with the coefficients.

φ = RSS / (rows − effective parameters), and each block takes its own step, until all stand still.
"""

from dataclasses import replace

import numpy as np

from priorfit.core.arrays import TINY, Floats
from priorfit.core.likelihood.partitioned import Partitioned
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.precision import Blocked
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.linalg.row_gram import RowGram
from priorfit.core.posterior.few_events import skew_score
from priorfit.core.priors.blocks import Block, PooledRidge
from priorfit.core.priors.penalty import Penalty
from priorfit.core.priors.scales import UNTUNED, Scales, Sites
from priorfit.core.solve.convex import Minimum
from priorfit.core.solve.heavy_tails import minimize, search_modes
from priorfit.core.solve.newton import FINE, ROUGH
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal, Position, Solution
from priorfit.core.tuning.adaptive import adapt, first_sites, is_crowded, with_sites
from priorfit.core.tuning.fixed_point import fixed_point
from priorfit.core.tuning.pooling import loosening

MODE_CHANGES, LEAST_GAIN = 4, 1e-6  # another mode must lower the objective by this share
# How closely the terms' own variances are tuned. Their sampling errors are far larger.
ENOUGH = 5e-4
SETTLED = 3e-7  # Newton's method asks for this once its steps move no predictor by 0.005
FASTEST_FALL = 0.25  # of φ, in one Newton step


def settle(
    problem: Problem, goal: Goal, here: Position, before: Solution | None, tolerance: float
) -> Solution:
    """Minimise over a quadratic, at the noise and scales that its own minimum implies."""
    search, squares = _Search(problem, goal, here, before), here.squares
    tolerance = ROUGH if goal.quick else tolerance
    at, thorough = search.first_guess(before), problem.priors.has_tails and not goal.quick
    if before and before.scales.noise and tolerance < SETTLED and not here.rows.is_linear:
        at, search.unshrunk = at[:1], before.unshrunk
    elif problem.priors.tunes_roughly:
        # The blocks go first, with next to no prior on the adaptive columns, to agree with REML.
        earlier = search.scales.sites
        at = search.tune_adaptive(search.tune_blocks(at, max(tolerance, ENOUGH), before), earlier)
    if thorough and not before:
        search.point = search_modes(squares, search.penalty(at)[2], here.point)
    for _ in range(MODE_CHANGES):
        tunes = search.seeks_noise or len(at) > 1
        at, at_jump = fixed_point(search.improve, at, tolerance) if tunes else (at, False)
        latest = search.latest if tunes and not thorough else None
        found = latest or search.solve(at, tolerance)
        found.at_jump, found.unshrunk = at_jump, search.unshrunk
        if not thorough:
            break
        search.point = search_modes(squares, found.penalty, search.point)
        rival = squares.at(search.point)[0] + found.penalty.value(search.point)
        if rival >= found.objective * (1 - LEAST_GAIN):
            break
    if isinstance(here.rows, Partitioned) and not goal.quick:  # to share the next expansion's pass
        skew_score(found, here.rows, squares.basis.apply(found.minimum.point), now=False)
    return found


class _Search:
    """Its unknowns are the logarithm of φ, and then each block's `logs`."""

    def __init__(
        self, problem: Problem, goal: Goal, here: Position, before: Solution | None
    ) -> None:
        self.problem, self.goal, self.squares, self.point = problem, goal, here.squares, here.point
        self.held = problem.held if goal.dropped is None else problem.held | goal.dropped
        self.seeks_noise = problem.noise is None and problem.priors.depends_on_noise
        self.scales = before.scales if before else first_scales(problem)
        self.latest: Solution | None = None
        self.unshrunk: Minimum | None = None
        self._rows, self._last_move = here.rows, 1.0
        self._skew: Floats | None = None
        self._finest = (ROUGH if goal.quick else FINE) / 10

    def first_guess(self, before: Solution | None) -> Floats:
        problem, noise = self.problem, self.problem.noise or 1.0
        if before:
            noise = before.assumed_noise or 1.0
        elif problem.earlier:
            noise = problem.earlier.noise
        elif self.seeks_noise:
            # φ can have three solutions when a prior is far from the data. The smallest is wanted.
            rows, priors, least = problem.rows.count, problem.priors, problem.null.value / 2
            if priors.states_scales or priors.has_tails or not priors.tunes_roughly:
                saturated = np.count_nonzero(~self.held) >= rows
                least = least / rows if saturated else _least_pearson(self.squares.quadratic)
            noise = max(least / rows, problem.least_noise)
        return np.concatenate([[np.log(noise)], *(block.logs for block in self.scales.blocks)])

    def tune_blocks(self, at: Floats, tolerance: float, before: Solution | None) -> Floats:
        """Fix their strengths, after which φ is the only unknown."""
        family = self._rows.family
        if before and not self.goal.quick:
            self._skew = skew_score(before, self._rows, self.squares.quadratic.point)
        first = first_sites(self.problem, self.squares, self._noise(at))
        self.scales = Scales(self.scales.blocks, self.scales.unseen, first)
        if len(at) > 1 and before and not (family.canonical and family.convex):
            # A row's curvature can vanish while its slope does not, so an expansion gets one step.
            if np.abs((better := self.improve(at)) - at).max() > tolerance:
                at, self.latest = better, self.solve(better, ROUGH)
        elif len(at) > 1:
            at, _ = fixed_point(self.improve, at, tolerance)
        factors = loosening(self.latest) if self.latest else None
        self.scales = replace(self.scales.at(at[1:]), factors=factors, noise=self._noise(at))
        stands = factors is None and not self.problem.priors.monotone.any()
        self.latest = self.latest if stands else None
        return at[:1].copy()

    def tune_adaptive(self, at: Floats, earlier: Sites | None) -> Floats:
        """Fix the adaptive prior's strengths, from the `earlier` sites if they still fit."""

        def solve(sites: Sites) -> Solution:
            solution, self.latest = self.solve(at, ROUGH, sites), None
            at[:] = self._better_noise(solution) if self.seeks_noise else at
            return solution

        if first := self.scales.sites:
            found = None if is_crowded(self.problem) or self.goal.quick else solve(first)
            self.unshrunk = found.minimum if found else None
            sites = earlier if earlier and len(earlier.columns) == len(first.columns) else first
            found = found if found and sites is first else solve(sites)
            self.scales = replace(self.scales, sites=adapt(sites, found, solve))
        return at

    def _noise(self, logs: Floats) -> float:
        return self.problem.noise or float(np.exp(logs[0]))

    def penalty(self, logs: Floats) -> tuple[Scales, Floats, Penalty]:
        scales, problem = self.scales.at(logs[1:]), self.problem
        units, noise = problem.coordinates.units, self._noise(logs)
        strengths, penalty = scales.penalty(problem.priors, units, noise, self.goal.searched)
        if len(logs) > 1 and problem.priors.tunes_roughly:
            penalty = penalty.unbounded(problem.priors.monotone)
        return scales, strengths, penalty.pinned(self.held) if self.held.any() else penalty

    def solve(self, logs: Floats, tolerance: float, sites: Sites | None = None) -> Solution:
        priors, last = self.problem.priors, self.latest
        noise = self._noise(logs) if self.seeks_noise else self.problem.noise
        same = last and self.scales.noise and (sites is None or sites is last.scales.sites)
        if last and same and not (priors.states_scales or priors.has_tails):
            # No strength follows φ any more, so the minimum stands.
            self.latest = replace(last, scales=self.scales, assumed_noise=noise)
            return self.latest
        scales, strengths, penalty = self.penalty(logs)
        penalty = with_sites(penalty, sites) if sites else penalty
        tuning = priors.tunes_roughly and (sites or len(logs) > 1)
        if tuning and penalty.is_smooth and not priors.has_tails:
            # One step is exact but for rounding, which tuning need not check.
            squares = self.squares.under(penalty.joint)
            minimum = Minimum(squares, penalty, penalty.clip(self.point)).stepped()
        else:
            minimum = minimize(self.squares, penalty, self.point, tolerance)
        self.latest = Solution(self.problem, minimum, penalty, strengths, scales, noise)
        self.point = minimum.point
        return self.latest

    def improve(self, logs: Floats) -> Floats:
        found = self.solve(logs, max(1e-3 * self._last_move, self._finest))
        steps = [self._better_noise(found) if self.seeks_noise else logs[:1]]
        if len(logs) > 1:
            gaps = moved = self.point - self.problem.priors.loc
            if self._skew is not None:
                # The evidence's slope has a term for how the curvature moves with the levels.
                moved = gaps + 2 * found.minimum.precision.step(self._skew, 0 * gaps)
            steps += [_better_scale(found, block, gaps, moved) for block in found.scales.blocks]
        better = np.concatenate(steps)
        self._last_move = min(np.abs(better - logs).max(), 1.0)
        return better

    def _better_noise(self, found: Solution) -> Floats:
        least, rows = self.problem.least_noise, self.problem.rows
        if not rows.is_linear:  # far from where it was made, a quadratic can promise a perfect fit
            least = max(least, FASTEST_FALL * self.squares.quadratic.pearson / rows.count)
        return np.log([max(found.residual_noise or 0, least)])


def _better_scale(found: Solution, block: Block, gaps: Floats, moved: Floats) -> Floats:
    minimum, columns, noise = found.minimum, block.columns, found.assumed_noise or 1.0
    if block.width > 1:
        squares = gaps[columns].T @ moved[columns]
        covariance = noise * minimum.level_covariances(columns).sum(axis=0)
        return block.improved((squares + squares.T) / 2, covariance)
    columns = columns[:, 0]
    squares = (gaps * moved)[columns] @ found.problem.coordinates.units[columns] ** 2
    unlearnt = len(columns) - minimum.freedom[columns].sum()
    return block.improved(np.array([[max(squares, 0)]]), unlearnt * block.variances[None])


def first_scales(problem: Problem) -> Scales:
    """The terms' own blocks and one for each pool, each told how large its effects might be."""
    priors = problem.priors
    if not priors.by_evidence:
        return UNTUNED
    signal, total = problem.signal, problem.moments.first[0]
    pooled = priors.evidence & ~(priors.in_block | priors.adaptive | problem.held)
    sizes = np.bincount(priors.pool, pooled)
    # An equal share for each numeric column and each categorical term.
    share = signal / max(sizes[0] + np.count_nonzero(sizes[1:]), 1)
    pools = {at: np.argwhere(pooled & (priors.pool == at)) for at in np.flatnonzero(sizes).tolist()}
    blocks: list[Block] = [PooledRidge(own, pool=at, signal=share) for at, own in pools.items()]
    for block in priors.blocks:
        metric = problem.moments.diagonal[block.columns].sum(axis=0)[None]
        if block.width > 1:
            metric = problem.moments.stored().level_squares(block.columns).sum(axis=0)
        blocks.append(replace(block, metric=metric / (total * signal), signal=signal))
    known = problem.earlier.covariances if problem.earlier else {}
    starts = (b.logs_of(known[b.pool]) if b.pool in known else b.first() for b in blocks)
    return Scales(tuple(map(Block.at, blocks, starts)), share)


def _least_pearson(quadratic: Quadratic) -> float:
    """The residual with no priors at all, which no fit can go below."""
    if isinstance(quadratic.gram, RowGram):
        return 0.0
    size = len(quadratic.point)
    squares = LeastSquares(quadratic, Basis(np.zeros(size)))
    factor = Blocked(squares, 1e-11 * squares.diagonal + TINY, np.arange(size))
    if not factor.condition:
        return 0.0
    step = factor.step(quadratic.slope, np.zeros(size))
    return quadratic.pearson_at(quadratic.at(quadratic.point + step)[0])
