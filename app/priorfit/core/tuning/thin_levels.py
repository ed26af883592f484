"""Many levels with little data in each, where Laplace's method biases the scales and the intercept.

Each level of such a term is integrated out by quadrature, given the rest. A quadratic that gives
the levels the same means and variances then stands in for the deviance, as in expectation
propagation, and is tuned as least squares is.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.core.arrays import ROOT_TINY, TINY, Floats
from priorfit.core.likelihood.families.measurements import Gaussian
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.posterior.few_events import FEW_LEVELS, skew_score
from priorfit.core.posterior.quadrature import NEGLIGIBLE, NODES, SHAPE_STEP, Nodes
from priorfit.core.priors.blocks import OFF_ZERO, WIDEST, Block
from priorfit.core.solve.newton import Solver, at_strengths_of, descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position, Solution
from priorfit.core.tuning.evidence import ENOUGH, FASTEST_FALL, LONGEST_STEP, settle
from priorfit.core.tuning.fixed_point import fixed_point

# What Laplace's method may miss: sds of the scale, and a share of the intercept's variance.
NOTABLE_BIAS, NOTABLE_DOUBT = 0.3, 0.15
TOLERANCE, PULL = 1e-3, 0.2  # in η and in logarithms
LEAST_SHAPE = 1e-4


class ThinLevels(Exception):
    """With their pool, it ends a search by Laplace's method, whose scales might run off."""


def watched(solve: Solver) -> Solver:
    """From its second step, as the first says little, it raises if levels are thin."""

    def checked(at: Position, before: Solution | None, tolerance: float) -> Solution:
        found = solve(at, before, tolerance)
        for block in found.scales.blocks if before and at.rows.family.link is not IDENTITY else ():
            if _is_thin(found, block):
                raise ThinLevels(block.pool)
        return found

    return checked


def _is_thin(found: Solution, block: Block) -> bool:
    """Whether it is a term of intercepts, and the next term of Laplace's series would matter."""
    if not block.exchangeable or block.width > 1 or len(block.columns) <= FEW_LEVELS:
        return False
    learnt, moments = found.minimum.freedom[columns := block.columns[:, 0]], found.problem.moments
    variances, information = block.variance * (1 - learnt), learnt @ learnt + 1
    bias = (learnt * (1 - learnt)) @ variances / np.sqrt(32 * information)
    doubt = (learnt @ variances) ** 2 / (2 * information * block.variance * learnt.sum() + TINY)
    missed = bias > NOTABLE_BIAS or doubt > NOTABLE_DOUBT
    return missed and np.allclose(moments.first[columns], moments.diagonal[columns])


class Integration:
    """Its unknowns are θ and the logarithms of φ, the shape and each level's prior precision."""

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
        self.curvatures = self.start.position.squares.quadratic.gram.diagonal[self.columns]

    def fit(self) -> Fit:
        """The mode under the scales, the noise and the shape that quadrature gives."""
        found, rows = self._run(TOLERANCE), self.rows
        block, drift = found.scales.of_pool(self.block.pool), None
        if not block.scale:
            block, drift = self._doubt(found, block)
        found.scales = found.scales.having(replace(block, yields=self.block.yields))
        found = self._settled(found.minimum.squares.quadratic, found)
        squares = LeastSquares(rows.expand(self.start.theta), self.problem.coordinates.basis)
        at, solve = Position(rows, squares, self.start.point), at_strengths_of(found, found.penalty)
        mode = descend(self.problem, solve, at, None, self.goal)
        return replace(mode, integrated=found, drift=drift)

    def _doubt(self, found: Solution, block: Block) -> tuple[Block, Floats]:
        """The block with its `efficiency`, and a `Fit.drift`, from the response to a pull on τ."""
        learnt = found.minimum.freedom[self.columns]
        information = (learnt @ learnt + OFF_ZERO) / 2
        metric = block.metric + 2 * PULL * information * WIDEST / block.variance
        self.found = replace(found, scales=found.scales.having(replace(block, metric=metric)))
        pulled = self._run(10 * TOLERANCE)
        fall = max(block.logs[0] - pulled.scales.of_pool(block.pool).logs[0], TOLERANCE)
        efficiency, moves = PULL / fall / np.exp(fall), found.minimum.point - pulled.minimum.point
        drift = moves / fall / np.sqrt(efficiency * information)
        return replace(block, efficiency=min(efficiency, 1)), drift

    def _run(self, tolerance: float) -> Solution:
        fixed_point(self._improve, self._unknowns(self.rows.family.shape), tolerance)
        return self.found

    def _unknowns(self, shape: float) -> Floats:
        found, noise = self.found, self.found.noise or 1.0
        theta = self.problem.coordinates.basis.apply(found.minimum.point)
        positive = np.append([noise, shape or 1], found.penalty.ridge[self.columns] / noise)
        return np.append(theta * self.extents, np.log(positive))

    def _improve(self, unknowns: Floats) -> Floats:
        theta, logs = np.split(unknowns, [self.problem.size])
        (noise, shape), precisions = np.exp(logs[:2]), np.exp(logs[2:])
        if self.rows.family.fits_shape:
            self.rows = self.rows.under(replace(self.rows.family, shape=float(shape)))
        site, scores = self._site(theta / self.extents, noise, precisions)
        self.found = self._settled(site, self.found)
        if len(scores):  # Newton's step, on a score that is nearly linear in the shape itself
            fall = max(scores[0] - scores[1] / np.exp(SHAPE_STEP), TINY) / SHAPE_STEP
            factor = np.clip(1 + scores[0] / fall, FASTEST_FALL, 1 / FASTEST_FALL)
            shape = max(shape * factor, LEAST_SHAPE)
        return self._unknowns(shape)

    def _settled(self, site: Quadratic, before: Solution) -> Solution:
        squares = LeastSquares(site, basis := self.problem.coordinates.basis)
        here = Position(self.rows.under(Gaussian()), squares, basis.invert(site.point))
        return settle(self.problem, replace(self.goal, reach=LONGEST_STEP), here, before, ENOUGH)

    def _site(self, theta: Floats, noise: float, precisions: Floats) -> tuple[Quadratic, Floats]:
        """The stand-in, and any scores of the shape. Other terms keep Laplace's method."""
        columns, rows = self.columns, self.rows
        skew = skew_score(self.found, rows, theta, but=self.block.pool)
        skew = 0 * theta if skew is None else skew
        moves = np.outer(NODES, sds := (precisions + self.curvatures / noise) ** -0.5)
        gaps = (theta - self.problem.priors.loc)[columns]
        others = noise * precisions * (gaps + moves) ** 2 - 2 * moves * skew[columns]
        shares, (mean, scores) = Nodes(rows.family, theta, columns, moves).over(rows, others, noise)
        means = (shares * moves).sum(axis=0)
        variances = np.maximum((shares * (moves - means) ** 2).sum(axis=0), sds**2 / 10)
        self.curvatures = noise * np.maximum(1 / variances - precisions, NEGLIGIBLE * precisions)
        gram, slope, (point, missed) = (
            mean.gram.stored(),
            mean.slope + skew,
            np.outer([1, 0], theta),
        )
        own, factors = np.maximum(gram.diagonal[columns], ROOT_TINY), np.ones(len(theta))
        # A level's mean slope is its prior's pull on its mean, which quadrature finds more exactly.
        missed[columns] = (noise * precisions * (gaps + means) - slope[columns]) / own
        point[columns], factors[columns] = theta[columns] + means, np.sqrt(self.curvatures / own)
        pearson = self._pearson(mean, noise)
        # Least squares would leave that sum, less φ for each effective level.
        pearson = max(pearson - noise * (1 - precisions * variances).sum(), pearson / 100)
        slope, gram = slope + gram.times(missed), gram.stretched(factors)
        return Quadratic(point, pearson, slope, gram, pearson), scores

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
