"""The noise and the tuned scales, solved together with the coefficients.

φ = RSS / (rows − effective parameters), and each block takes its own step, until all stand still.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.core.arrays import TINY, Floats
from priorfit.core.likelihood.partitioned import Partitioned
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import RowGram
from priorfit.core.posterior.few_events import skew_score
from priorfit.core.priors.blocks import Block, BlockFit
from priorfit.core.priors.penalty import Penalty
from priorfit.core.priors.scales import UNTUNED, Scales, Sites
from priorfit.core.solve.convex import Minimum
from priorfit.core.solve.heavy_tails import minimize, search_modes
from priorfit.core.solve.newton import FINE, ROUGH
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal, Position, Solution
from priorfit.core.tuning.adaptive import adapt, first_sites, is_crowded
from priorfit.core.tuning.fixed_point import fixed_point, one_by_one
from priorfit.core.tuning.pooling import loosening

MODE_CHANGES, LEAST_GAIN = 4, 1e-6  # another mode must lower the objective by this share
# How closely the terms' own variances are tuned. Their sampling errors are far larger.
ENOUGH = 5e-4
MANY_CURVES = 20
SETTLED = 3e-7  # Newton's method asks for this once its steps move no predictor by 0.005
FASTEST_FALL = 0.25  # of φ, in one Newton step
LONGEST_STEP = 1.0  # of the logarithm of a variance, likewise
INNER_SHARE = 1e-3  # of the last move of the scales: how closely the next minimum is found
OVERSHOOT = 5  # a minimum that moves a predictor this far says nothing of the scales
HASTY_ROUNDS = 4  # of tuning at each strength of a path
TIE_BREAKER = 1e-11  # a share of each column's curvature


def settle(
    problem: Problem, goal: Goal, here: Position, before: Solution | None, tolerance: float
) -> Solution:
    """Minimise over a quadratic, at the noise and scales that its own minimum implies."""
    search, tolerance = _Search(problem, goal, here, before), ROUGH if goal.quick else tolerance
    found, unshrunk = None, None
    if (
        before
        and before.scales.noise
        and (goal.keeps_scales or _is_settled(here, before, tolerance))
    ):
        unshrunk = before.unshrunk
    elif problem.priors.tunes_roughly:
        # The blocks go first, with next to no prior on the adaptive columns, to agree with REML.
        earlier = search.scales.sites
        found = search.tune_blocks(ENOUGH if problem.earlier else max(tolerance, ENOUGH), before)
        unshrunk = search.tune_adaptive(found, earlier)
    if problem.priors.has_tails and not goal.quick:
        found = search.tune_modes(tolerance, afresh=not before)
    elif found and not (search.scales.sites or search.follows_noise):
        found = search.standing(found)
    else:
        found = search.tune(tolerance)
    found.unshrunk, found.stride, found.rough = unshrunk, search.stride, tolerance >= ROUGH
    if isinstance(here.rows, Partitioned) and not goal.quick:  # to share the next expansion's pass
        skew_score(found, here.rows, here.squares.basis.apply(search.point), now=False)
    return found


def _is_settled(here: Position, before: Solution, tolerance: float) -> bool:
    """Whether the scales that suited the last expansion suit this one."""
    if here.rows.is_linear:
        return False
    if tolerance < SETTLED or not before.problem.earlier:
        return tolerance < SETTLED and not before.rough
    # A batch moves a few of many levels far, and the scales answer to them all.
    then, now = before.minimum.squares.quadratic.gram, here.squares.quadratic.gram
    return bool(np.abs(now.diagonal / (then.diagonal + TINY) - 1).mean() < ENOUGH)


class _Search:
    """Its unknowns are the logarithm of φ and, until `scales.noise` fixes them, the blocks'."""

    def __init__(
        self, problem: Problem, goal: Goal, here: Position, before: Solution | None
    ) -> None:
        self.problem, self.goal, self.rows = problem, goal, here.rows
        self.squares, self.point, priors = here.squares, here.point, problem.priors
        self.held = problem.held if goal.dropped is None else problem.held | goal.dropped
        self.seeks_noise = problem.noise is None and priors.depends_on_noise
        self.follows_noise = priors.states_scales or priors.has_tails  # even at fixed scales
        self.scales = before.scales if before else first_scales(problem)
        self.noise = problem.noise or (before and before.assumed_noise) or self._first_noise()
        self.stride = before.stride if before else 0.0
        self._hasty = goal.on_a_path and before is not None
        self._skew: Floats | None = None
        self._built: tuple[Floats, Penalty] | None = None  # at this noise and these scales

    def _first_noise(self) -> float:
        problem, rows = self.problem, self.problem.rows.count
        if problem.earlier or not self.seeks_noise:
            return problem.earlier.noise if problem.earlier else 1.0
        # φ can have three solutions when a prior is far from the data. The smallest is wanted.
        least = problem.null.value / 2
        if self.follows_noise or not problem.priors.tunes_roughly:
            saturated = np.count_nonzero(~self.held) >= rows or problem.has_costly_factor
            least = least / rows if saturated else _least_pearson(self.squares)
        if not problem.rows.is_linear:  # A quadratic can promise a perfect fit.
            least = max(least, FASTEST_FALL * self.squares.quadratic.pearson)
        return max(least / rows, problem.least_noise)

    def tune_blocks(self, tolerance: float, before: Solution | None) -> Solution | None:
        """Fix their strengths. Returns the solution at those, if one is at hand."""
        problem, family, found = self.problem, self.rows.family, None
        first = first_sites(problem, self.squares, self.noise)
        self.scales = Scales(self.scales.blocks, self.scales.unseen, first)
        if self._tuned_blocks:
            if (before or (problem.earlier and not self.rows.is_linear)) and not self.goal.quick:
                near = before or self.solve(ROUGH)
                self._skew = skew_score(near, self.rows, self.squares.quadratic.point)
            # A row's curvature can vanish while its slope does not, so an expansion gets one step,
            # unless the deviance is convex and the fit is near.
            trusted = family.convex and (family.canonical or tolerance <= ENOUGH)
            found = self.tune(tolerance, once=bool(before) and not trusted)
        factors = loosening(found) if found else None
        self.scales = replace(self.scales, factors=factors, noise=self.noise)
        if factors is not None or problem.priors.monotone.any():
            self._built = found = None
        return found

    def tune_adaptive(self, found: Solution | None, earlier: Sites | None) -> Minimum | None:
        """Fix its strengths, from any `earlier` sites that fit. Returns the minimum without it."""

        def solve(sites: Sites, known: Solution | None = None) -> Solution:
            solution = known or self.solve(ROUGH, sites)
            self._move(self._better_noise(solution))
            return solution

        if not (first := self.scales.sites):
            return None
        free = None if is_crowded(self.problem) or self.goal.quick else solve(first, found)
        sites = earlier if earlier and 1 < len(earlier.columns) == len(first.columns) else first
        found = free if free and sites is first else solve(sites)
        self.scales = replace(self.scales, sites=adapt(sites, found, solve))
        return free.minimum if free else None

    @property
    def _tuned_blocks(self) -> list[Block]:
        return [] if self.scales.noise else [b for b in self.scales.blocks if not b.scale]

    def tune(self, tolerance: float, once: bool = False) -> Solution:
        """The solution where the unknowns stand still, or after one step."""
        blocks, found, reach = self._tuned_blocks, list[Solution](), self.goal.reach
        if not (blocks or (self.seeks_noise and (self.follows_noise or not self.scales.noise))):
            return self.standing(self.solve(tolerance))
        last_move, finest = 1.0, (ROUGH if self.goal.quick else FINE) / 10

        def improve(logs: Floats) -> Floats:
            nonlocal last_move
            self._move(float(np.exp(logs[0])), logs[1:])
            found[:] = [self.solve(max(INNER_SHARE * last_move, finest))]
            better = np.clip(self._improved(*found), start - reach, start + reach)
            last_move = min(np.abs(better - logs).max(), 1.0)
            return better

        start = np.concatenate([[np.log(self.noise)], *(block.logs for block in blocks)])
        if not once:
            rounds = HASTY_ROUNDS * (self._hasty and bool(blocks))
            apart = (
                not rounds and sum(len(b.logs) for b in blocks if not b.exchangeable) > MANY_CURVES
            )
            search = one_by_one if apart else partial(fixed_point, rounds=rounds)
            moving = search(improve, start, tolerance)
            found[0].at_jump = moving and not rounds
            return found[0]
        move = improve(start) - start
        if (size := np.abs(move).max()) > tolerance and not self._overshoots(found[0]):
            # The expansion lags a step behind the scales, which could swing them to and fro.
            turned = move[1:] * self.stride < 0
            self.stride = move[1:] / max(size / LONGEST_STEP, 1) / (1 + turned)
            improve(start + np.append(move[0], self.stride))
        return found[0]

    def _overshoots(self, found: Solution) -> bool:
        """The rows have the last word, as a slope far from its origin offsets its intercept."""
        step = self.squares.basis.apply(found.minimum.point) - self.squares.quadratic.point
        most = OVERSHOOT * self.rows.family.unit(self.squares.quadratic)
        suspect = (np.abs(step) * self.problem.extents).max() > most
        return bool(suspect and self.rows.reach(step)[0] > most)

    def tune_modes(self, tolerance: float, afresh: bool) -> Solution:
        """Under heavy tails, go on to any mode that is lower at the tuned strengths."""
        if afresh:
            penalty = self.penalty(self.scales.sites and self.scales.sites.as_ridge)
            self.point = search_modes(self.squares, penalty, self.point)
        for _ in range(MODE_CHANGES):
            at_jump = self.tune(tolerance).at_jump
            found = replace(self.solve(tolerance), at_jump=at_jump)
            self.point = search_modes(self.squares, found.penalty, self.point)
            rival = self.squares.at(self.point)[0] + found.penalty.value(self.point)
            if rival >= found.objective * (1 - LEAST_GAIN):
                break
        return found

    def standing(self, found: Solution) -> Solution:
        """Once no strength follows φ, the minimum stands, and has the φ that it implies."""
        noise = found.assumed_noise and self._better_noise(found)
        found.scales, found.assumed_noise, found.at_jump = self.scales, noise, False
        return found

    def _move(self, noise: float, logs: Floats | None = None) -> None:
        if self.follows_noise or not self.scales.noise:
            self._built = None
        self.noise = self.problem.noise or noise
        self.scales = self.scales.at(logs) if logs is not None and len(logs) else self.scales

    def penalty(self, sites: Sites | None) -> Penalty:
        """With each of these sites as a normal prior."""
        problem, priors = self.problem, self.problem.priors
        if not self._built:
            units = problem.coordinates.units
            strengths, penalty = self.scales.penalty(priors, units, self.noise, self.goal.searched)
            if priors.tunes_roughly and not self.scales.noise:
                penalty = penalty.unbounded(priors.monotone)
            self._built = strengths, penalty.pinned(self.held) if self.held.any() else penalty
        return sites.added_to(self._built[1]) if sites else self._built[1]

    def solve(self, tolerance: float, trial: Sites | None = None) -> Solution:
        """Under some `trial` sites, or else under the ridge that stands for the tuned ones."""
        problem, sites = self.problem, self.scales.sites
        penalty = self.penalty(trial or (sites and sites.as_ridge))
        self.squares = self.squares.under(penalty.joint)
        tuning = problem.priors.tunes_roughly and (trial or not self.scales.noise)
        if tuning and penalty.is_smooth and not penalty.has_tails:
            # One step is exact but for rounding, which tuning need not check.
            minimum = Minimum(self.squares, penalty, penalty.clip(self.point)).stepped()
        else:
            minimum = minimize(self.squares, penalty, self.point, tolerance)
        assert self._built
        self.point, strengths = minimum.point, self._built[0]
        if sites and not tuning:
            strengths = strengths.copy()
            strengths[sites.columns] = sites.ridge / problem.coordinates.units[sites.columns] ** 2
        noise = self.noise if self.seeks_noise else problem.noise
        return Solution(problem, minimum, penalty, strengths, self.scales, noise)

    def _improved(self, found: Solution) -> Floats:
        minimum, noise = found.minimum, self._better_noise(found)
        steps, gaps = [np.log([noise])], minimum.point - self.problem.priors.loc
        moved = gaps
        if self._skew is not None and self._tuned_blocks:
            # The evidence's slope has a term for how the curvature moves with the levels.
            moved = gaps + 2 * minimum.precision.step(self._skew, 0 * gaps)
        for block in self._tuned_blocks:
            columns, own = block.columns, gaps[block.columns]
            if block.width > 1:
                covariances = self.noise * minimum.level_covariances(columns)
            else:
                own *= self.problem.coordinates.units[columns] ** 2
                covariances = block.variance * (1 - minimum.freedom[columns, None])
            fit = BlockFit(own, moved[columns], covariances, noise / self.noise)
            steps.append(block.improved(fit))
        return np.concatenate(steps)

    def _better_noise(self, found: Solution) -> float:
        if not self.seeks_noise or self.goal.reach < np.inf:  # A stand-in's φ is given.
            return self.noise
        least, rows = self.problem.least_noise, self.problem.rows
        if not rows.is_linear:  # far from where it was made, a quadratic can promise a perfect fit
            least = max(least, FASTEST_FALL * self.squares.quadratic.pearson / rows.count)
        noise = found.residual_noise or 0
        if (share := self.problem.informative_share) < 1:
            # Where few rows inform φ, each pooled parameter uses one up.
            used = found.minimum.freedom[self.problem.priors.in_block].sum() * (1 / share - 1)
            most = self.problem.constant.pearson / rows.count
            least = max(least, min(noise / max(1 - used / rows.count, TINY), most))
        return float(max(noise, least))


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
    blocks = [Block(own, pool=at, signal=share) for at, own in pools.items()]
    for block in priors.blocks:
        if block.width > 1:
            metric = problem.moments.level_squares(block.columns)
            metric = np.einsum("lab->ab", metric) if block.exchangeable else metric
        else:
            metric = problem.moments.diagonal[block.columns].sum(keepdims=True)
        blocks.append(replace(block, metric=metric / (total * signal), signal=signal))
    known = problem.earlier.covariances if problem.earlier else {}
    return Scales(tuple(b if b.scale else b.at(b.first(known.get(b.pool))) for b in blocks), share)


def _least_pearson(squares: LeastSquares) -> float:
    """The residual with no priors at all, which no fit can go below."""
    quadratic, zeros = squares.quadratic, np.zeros(len(squares.quadratic.point))
    if isinstance(quadratic.gram, RowGram):
        return 0.0
    squares = LeastSquares(quadratic, Basis(zeros))
    factor = Blocked(squares, TIE_BREAKER * squares.diagonal + TINY, np.arange(len(zeros)))
    if not factor.condition:
        return 0.0
    step = factor.step(quadratic.slope, zeros)
    return quadratic.pearson_at(quadratic.at(quadratic.point + step)[0])
