"""Many levels with little data in each, where Laplace's method biases the scales and the intercept.

Each level of such a term is integrated out by quadrature, given the rest. A quadratic that gives
the levels the same means and variances then stands in for the deviance, as in expectation
propagation, and is tuned as least squares is.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import ROOT_TINY, TINY, Floats
from priorfit.core.failures import NotConverged
from priorfit.core.likelihood.families.measurements import Gaussian
from priorfit.core.likelihood.links import IDENTITY, LOGIT
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Combined, Summary
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.posterior.few_events import FEW_LEVELS, skew_score
from priorfit.core.posterior.quadrature import NEGLIGIBLE, SHAPE_STEP, Nodes
from priorfit.core.priors.blocks import OFF_ZERO, WIDEST, Block, scored
from priorfit.core.solve.newton import Solver, at_strengths_of, descend
from priorfit.core.solve.problem import Problem, StandIn
from priorfit.core.solve.solution import Fit, Goal, Position, Solution
from priorfit.core.tuning.evidence import ENOUGH, LONGEST_STEP, settle
from priorfit.core.tuning.fixed_point import LARGEST_JUMP, fixed_point

# What Laplace's method may miss: sds of the scale, and a share of the intercept's variance.
NOTABLE_BIAS, NOTABLE_DOUBT = 0.3, 0.15
TOLERANCE, PULL = 1e-3, 0.2  # in η and in logarithms
MOST_ROUNDS, RUNAWAY = 30, 100  # and a move that shows that they diverge
INNER_SHARE = 0.05  # of the last round's move: how closely the next stand-in is tuned
FRESH = 0.98  # the share of the rows that a stand-in must have integrated, to serve an update
LEAST_SHARE = 0.7  # of the longest term's levels
LONGEST_STRIDES = np.array([1.65, 4])  # the factors on φ and on the shape, in a round
FEWEST_PAIRS = 20  # of yes-or-no rows that share a level, without which they say nothing of τ


class ThinLevels(Exception):
    """With their pool, it ends a search by Laplace's method, whose scales might run off."""


def watched(solve: Solver) -> Solver:
    """From its second step, as the first says little, it raises if levels are thin."""

    def checked(at: Position, before: Solution | None, tolerance: float) -> Solution:
        found = solve(at, before, tolerance)
        groups = [block for block in found.scales.blocks if block.exchangeable]
        groups.sort(key=lambda block: -len(block.columns))
        for block in groups if before and at.rows.family.link is not IDENTITY else ():
            # A much longer term may be nested in it, and the rest could then not be held.
            if len(block.columns) > LEAST_SHARE * len(groups[0].columns) and _is_thin(found, block):
                raise ThinLevels(block.pool)
        return found

    return checked


def _is_thin(found: Solution, block: Block) -> bool:
    """Whether it is a term of intercepts, and the next term of Laplace's series would matter."""
    if block.width > 1 or len(block.columns) <= FEW_LEVELS:
        return False
    learnt, moments = found.minimum.freedom[columns := block.columns[:, 0]], found.problem.moments
    variances, information = block.variance * (1 - learnt), learnt @ learnt + 1
    bias = (learnt * (1 - learnt)) @ variances / np.sqrt(32 * information)
    doubt = (learnt @ variances) ** 2 / (2 * information * block.variance * learnt.sum() + TINY)
    if bias < NOTABLE_BIAS and doubt < NOTABLE_DOUBT:
        return False
    rows, priors = moments.first[columns], found.problem.priors
    told = found.problem.rows.family.link is not LOGIT or rows @ (rows - 1) / 2 >= FEWEST_PAIRS
    unbounded = np.isinf([priors.lower[columns], priors.upper[columns]]).all()
    return bool(told and unbounded and np.allclose(rows, moments.diagonal[columns]))


def resumed(problem: Problem, goal: Goal, at: Position) -> Fit | None:
    """After a small batch, which is added to the earlier rows' stand-in by Laplace's method."""
    known, rows = problem.earlier and problem.earlier.stand_in, at.rows
    if not known or known.rows < FRESH * rows.count:
        return None
    batch, old, basis = rows.leaves[-1], known.quadratic, at.squares.basis
    past = Summary(rows.family, rows.count - batch.count, old, old, None, np.empty(0))
    both = Combined(rows.family, (past, batch))
    start = Position(both, LeastSquares(both.expand(old.point), basis), basis.invert(old.point))
    solve = partial(settle, problem, replace(goal, reach=LONGEST_STEP))
    fit = descend(problem, solve, start, None, goal)
    found, site = fit.solution, fit.position.squares.quadratic
    if (skew := skew_score(found, batch, fit.theta)) is not None:
        site = replace(site, slope=site.slope + skew)
    end = Position(both, LeastSquares(site, basis), fit.point)
    found = at_strengths_of(found, found.penalty)(end, None, ENOUGH)
    return _at_mode(goal, at, found, known._replace(quadratic=site))


def _at_mode(goal: Goal, at: Position, found: Solution, known: StandIn) -> Fit:
    """The joint mode, under the scales of the stand-in's solution."""
    for block in filter(lambda block: block.pool == known.pool, found.scales.blocks):
        found.scales = found.scales.having(replace(block, efficiency=known.efficiency))
    mode = descend(found.problem, at_strengths_of(found, found.penalty), at, None, goal)
    return replace(mode, integrated=found, stand_in=known)


class _Site(NamedTuple):
    quadratic: Quadratic  # which stands in for the deviance
    scores: Floats  # as in `Averages`
    pearson: float


class Integration:
    """Its unknowns are θ and the logarithms of φ, the shape and the blocks' scales."""

    def __init__(self, problem: Problem, goal: Goal, at: Position, pool: int) -> None:
        """It starts from the mode at the first scales."""
        self.problem, self.goal, self.rows = problem, goal, at.rows
        self.extents = problem.extents + ROOT_TINY
        untuned = replace(goal, leeway=PULL, reach=0)
        self.start = descend(problem, partial(settle, problem, untuned), at, None, untuned)
        found = self.found = self.start.solution
        self.block = found.scales.of_pool(pool)
        self.columns = self.block.columns[:, 0]
        found.scales = found.scales.having(replace(self.block, yields=False))  # until the end
        self.extents[self.columns] /= np.sqrt(len(self.columns))  # Together they count as one.
        self.curvatures = self.start.position.squares.quadratic.gram.diagonal[self.columns]

    def fit(self) -> Fit:
        found, rows = self._run(TOLERANCE), self.rows
        block, basis = found.scales.of_pool(self.block.pool), self.problem.coordinates.basis
        efficiency, drift = (
            (1.0, 0 * self.start.point) if block.scale else self._doubt(found, block)
        )
        found.scales = found.scales.having(replace(block, yields=self.block.yields))
        found = self._settled(site := found.minimum.squares.quadratic, found)
        known = StandIn(
            site, basis.apply(drift), rows.count, found.noise or 1, block.pool, efficiency
        )
        at = Position(rows, LeastSquares(rows.expand(self.start.theta), basis), self.start.point)
        return _at_mode(self.goal, at, found, known)

    def _doubt(self, found: Solution, block: Block) -> tuple[float, Floats]:
        """The block's `efficiency`, and the drift of v, from the response to a pull on τ."""
        learnt = found.minimum.freedom[self.columns]
        information = (learnt @ learnt + OFF_ZERO) / 2
        metric = block.metric + 2 * PULL * information * WIDEST / block.variance
        self.found = replace(found, scales=found.scales.having(replace(block, metric=metric)))
        pulled = self._run(10 * TOLERANCE)
        fall = max(block.logs[0] - pulled.scales.of_pool(block.pool).logs[0], TOLERANCE)
        efficiency, moves = PULL / fall / np.exp(fall), found.minimum.point - pulled.minimum.point
        drift = moves / fall / np.sqrt(efficiency * information)
        return min(efficiency, 1), drift

    def _run(self, tolerance: float) -> Solution:
        """Along a ridge that the rows hardly tilt, it stops short of the very top."""
        start = self._unknowns(self.found.noise or 1, self.rows.family.shape)
        self._last_move = 1.0
        fixed_point(self._improve, start, tolerance, MOST_ROUNDS)
        if self._last_move > LARGEST_JUMP:
            raise NotConverged
        return self.found

    def _unknowns(self, noise: float, shape: float) -> Floats:
        found, scales = self.found, self.found.scales
        theta = self.problem.coordinates.basis.apply(found.minimum.point)
        logs = np.log([noise, shape or 1]), *(block.logs for block in scales.blocks)
        return np.concatenate([theta * self.extents, *logs])

    def _improve(self, unknowns: Floats) -> Floats:
        theta, logs = np.split(unknowns, [self.problem.size])
        (noise, shape), last, pool = np.exp(logs[:2]), self.found, self.block.pool
        if self.rows.family.fits_shape:
            self.rows = self.rows.under(replace(self.rows.family, shape=float(shape)))
        scales = replace(last.scales, blocks=last.scales.at(logs[2:]).blocks)
        fall = last.scales.of_pool(pool).variance / scales.of_pool(pool).variance
        precisions = fall * last.penalty.ridge[self.columns] / (last.noise or 1)
        site = self._site(theta / self.extents, noise, precisions)
        before = replace(last, scales=scales, assumed_noise=noise)
        self.found = self._settled(site.quadratic, before, INNER_SHARE * self._last_move)
        better = self._unknowns(*np.exp(logs[:2]) * self._factors(site, noise))
        self._last_move = np.abs(better - unknowns).max()
        if not self._last_move < RUNAWAY:
            raise NotConverged
        return better

    def _factors(self, site: _Site, noise: float) -> Floats:
        """On φ and the shape. They can trade with τ, so they too are kept off zero."""
        found, factors = self.found, np.ones(2)
        if not self.problem.noise:
            others = found.effective - found.minimum.freedom[self.columns].sum()
            factors[0] = scored(site.pearson / noise + others - self.rows.count, found.spare_rows)
        if len(site.scores):  # Divided by the shape, the score is nearly linear in it.
            here, on = 2 * site.scores
            factors[1] = scored(here, (here - on / np.exp(SHAPE_STEP)) / SHAPE_STEP)
        return np.clip(factors, 1 / LONGEST_STRIDES, LONGEST_STRIDES)

    def _settled(self, site: Quadratic, before: Solution, closely: float = 0) -> Solution:
        squares = LeastSquares(site, basis := self.problem.coordinates.basis)
        here = Position(self.rows.under(Gaussian()), squares, basis.invert(site.point))
        goal = replace(self.goal, reach=LONGEST_STEP)
        return settle(self.problem, goal, here, before, max(closely, ENOUGH))

    def _site(self, theta: Floats, noise: float, precisions: Floats) -> _Site:
        """Other terms keep Laplace's method."""
        columns, rows = self.columns, self.rows
        skew = skew_score(self.found, rows, theta, but=self.block.pool)
        skew = 0 * theta if skew is None else skew
        sds = (precisions + self.curvatures / noise) ** -0.5
        gaps, ridge = (theta - self.problem.priors.loc)[columns], noise * precisions
        others = np.array([0 * sds, 2 * sds * (ridge * gaps - skew[columns]), ridge * sds**2])
        nodes = Nodes(rows.family, theta, columns, sds)
        (first, second), (mean, scores) = nodes.over(rows, others, noise)
        means, variances = sds * first, sds**2 * np.maximum(second - first**2, 0.1)
        self.curvatures = noise * np.maximum(1 / variances - precisions, NEGLIGIBLE * precisions)
        gram, slope = mean.gram.stored(), mean.slope + skew
        point, missed = theta.copy(), np.zeros(len(theta))
        own, factors = np.maximum(gram.diagonal[columns], ROOT_TINY), np.ones(len(theta))
        # A level's mean slope is its prior's pull on its mean, which quadrature finds more exactly.
        missed[columns] = (ridge * (gaps + means) - slope[columns]) / own
        point[columns], factors[columns] = theta[columns] + means, np.sqrt(self.curvatures / own)
        pearson = self._pearson(mean, noise)
        # Least squares would leave that sum, less φ for each effective level.
        left = max(pearson - noise * (1 - precisions * variances).sum(), pearson / 100)
        slope, gram = slope + gram.times(missed), gram.stretched(factors)
        return _Site(Quadratic(point, left, slope, gram, left), scores, pearson)

    def _pearson(self, mean: Quadratic, noise: float) -> float:
        """As far as rows are alone in their levels, only the law's shape can tell φ from τ."""
        rows, null, family = self.rows, self.problem.constant, self.rows.family

        def sums(piece: Observations) -> Floats:
            plain = piece.intercept_only().expand(null.point).value
            return np.array([family.likeliest_deviance(piece, noise), plain])

        at_hand = (
            part for part in rows.leaves if family.has_scale and not isinstance(part, Summary)
        )
        likeliest, plain = sum((part.total(sums) for part in at_hand), np.zeros(2))
        if not likeliest:
            return mean.pearson
        alone = min(len(self.columns) / (family.informative_share(null) * rows.count), 1)
        by_law = noise * rows.count * mean.value / (likeliest * null.value / plain)
        return float(mean.pearson ** (1 - alone) * by_law**alone)
