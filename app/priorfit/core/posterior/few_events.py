"""The posterior where events are few, so that the deviance is far from its quadratic.

A slight departure only moves the mean, by Laplace's method (Tierney and Kadane 1986). A larger one
calls for draws from the exact density.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from priorfit.core.arrays import ROOT_TINY, TINY, Floats, scrambled
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import NEGLIGIBLE, Near, Partitioned
from priorfit.core.likelihood.rows import Rows, Summary, sum_of
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.levels import inverse_roots
from priorfit.core.linalg.passes import Derivatives
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.posterior.monte_carlo import thinned, weighted_sample
from priorfit.core.posterior.propagation import Approximation
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Solution

MOST_COEFFICIENTS, MOST_ROWS, ROW_DIRECTIONS, TESTED_DIRECTIONS = 100, 600, 96, 5
FEWEST_ROWS = 100  # in a sample that is to stand for more
FEW_LEVELS = 12  # more groups than this are integrated out, and not drawn
ROWS_PER_DIMENSION = 3  # whose quantiles the kept draws match
SMALL_TABLE = 5000  # its rows cost less to look at than to rule out
# A row whose η has a smaller sd is as good as quadratic: a count of 25 has this one.
NARROW = 0.2
# How far the deviance may depart from its quadratic two sds out. A count of 5 departs by this.
DEPARTURE = 1.5
MOST_LEVERAGE = 2.0  # which only a row that stands for others can pass
SOFTNESS = 0.5  # in sds: the distance over which the sampler's coordinates bend into a bound
CELLS_AT_ONCE = 30_000
NUDGE = 1e-4  # in η, for the curvature's slope


@dataclass(frozen=True)
class SkewedRows:
    """Rows that are not quadratic over the posterior. Their columns are those of the free v."""

    family: Family
    columns: Floats
    eta: Floats  # at the MAP
    sds: Floats  # of η
    target: Floats
    anchor: Floats
    weights: Floats  # over φ

    def at(self, moves: Floats | float) -> Derivatives:
        family = self.family
        return family.derivatives(self.target, self.anchor, self.eta + moves, family.shape)

    @cached_property
    def at_mode(self) -> Derivatives:
        return self.at(0.0)

    def departures(self, moves: Floats) -> Floats:
        """Of each row's deviance from its quadratic."""
        deviance, slope, _, information = self.at_mode
        gaps: Floats = self.at(moves)[0] - deviance + moves * (2 * slope - information * moves)
        return self.weights * gaps


def beyond_quadratic(fit: Fit, found: Approximation, df: float) -> Floats | None:
    """A move of the mean of v or, where that is not enough, columns of draws of v."""
    free, rows, priors = found.free, fit.rows, fit.problem.priors
    # Flat priors ask for the classical intervals.
    classical = found.penalty.is_smooth and priors.flat[free].all()
    if classical or rows.is_linear or not (rows.family.convex and found.noise):
        return None
    if len(free) > MOST_COEFFICIENTS or not (skewed := _skewed_rows(fit, found)):
        return None
    spread, move = found.covariance.crossed(free, free), np.zeros(len(found.point))
    middle = skewed.columns @ (found.mean - found.point)[free]
    # What the rows' slopes gain by being averaged over the posterior.
    _, slope, _, information = skewed.at_mode
    averaged = skewed.at(middle + np.outer([1, -1], skewed.sds))[1].mean(axis=0)
    gains = skewed.weights * (averaged - slope + information * middle)
    move[free] = spread @ (gains @ skewed.columns)
    distinct = np.unique(skewed.sds.round(9), return_index=True)[1]
    picked = distinct[:: -max(len(distinct) // ROW_DIRECTIONS, 1)]
    tested = np.vstack([skewed.columns[picked[::4]], np.eye(len(free))])
    steps = tested @ spread
    steps = 2 * steps / np.sqrt(np.vecdot(steps, tested))[:, None] @ skewed.columns.T
    cubics = np.abs(steps * steps * steps @ (gains / skewed.sds**2))
    steps = steps[cubics.argsort()[-TESTED_DIRECTIONS:]]
    departures = skewed.departures(middle + np.vstack([0 * middle, steps, -steps])).sum(axis=1)
    if np.abs(departures - departures[0]).max() < DEPARTURE:
        return move
    # An estimated φ is raised by what Student's t adds to a 95% interval.
    doubt = float(special.stdtrit(max(df, 1), 0.025) / special.ndtri(0.025)) ** 2
    skewed = replace(skewed, weights=skewed.weights / doubt)
    picked = picked[:: 1 + len(picked) // (ROWS_PER_DIMENSION * len(free))]
    directions = np.vstack([skewed.columns[picked], np.eye(len(free))])
    return _draws(skewed, found, found.noise * doubt, directions)


def may_be_few(problem: Problem, near: Quadratic, rows: float) -> bool:
    """Whether `beyond_quadratic` may want a sample of rows, to judge by a first expansion."""
    family, dense = problem.rows.family, np.arange(1 + problem.structure.dense)
    if problem.size > MOST_COEFFICIENTS or problem.priors.flat.all() or not family.convex:
        return False
    variances = 1 / near.gram.diagonal
    variances[dense] = np.linalg.pinv(np.nan_to_num(near.gram.block(dense))).diagonal()
    sds = np.sqrt(variances * (problem.noise or near.pearson / rows))
    return bool(rows <= SMALL_TABLE or (2 * sds * problem.structure.extents > NARROW).any())


def _skewed_rows(fit: Fit, found: Approximation) -> SkewedRows | None:
    """If they are many, a sample of them that favours those that depart the most."""
    squares, noise, problem, theta = found.squares, found.noise, fit.problem, fit.theta
    root, family = squares.basis.apply(found.covariance.root()), fit.rows.family
    if fit.rows.count > SMALL_TABLE:
        # A level's sd is taken given the rest, as the intercept may share most of it.
        sds, dense = np.sqrt(noise / squares.curvature.diagonal), 1 + problem.structure.dense
        sds[1:dense] = np.linalg.norm(root[1:dense], axis=1)
        if not (sds * problem.extents > NARROW).any():
            return None
    axes = squares.basis.apply(np.eye(len(theta))[:, found.free])
    mix = root @ scrambled(np.arange(root.shape[1]))
    reaches = np.sqrt(found.covariance.variances()[found.free]) * (found.free > 0)

    def skewed_lines(rows: Observations) -> list[Floats]:
        loadings = (chunk.times(root) for _, chunk in rows.matrix.chunks())
        sds = np.hstack([np.linalg.norm(some, axis=1) for some in loadings])
        part = rows.take(wide := np.flatnonzero(sds > NARROW))
        # Rows that are alike become one, so that few levels need no sample however long they are.
        keys = part.matrix.times(mix) + part.predictor(theta) + 1j * part.target
        _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
        weights, part, wide = np.bincount(alike, part.weights), part.take(first), wide[first]
        lines = part.predictor(theta), sds[wide], part.target, part.anchor, weights / noise
        skewed = SkewedRows(family, part.matrix.times(axes), *lines)
        departures = skewed.departures(np.outer([2, -2], skewed.sds))
        sizes = np.sqrt(np.abs(departures).sum(axis=0)) + ROOT_TINY
        weights = np.minimum(skewed.weights, MOST_LEVERAGE / (skewed.at_mode[3] * skewed.sds**2))
        return [skewed.columns, *lines[:-1], weights, sizes]

    def sampled(lines: list[Floats], rate: float, before: float = 0.0) -> list[Floats]:
        """Systematic, by η within the column that moves a row most, so it is fair to each level."""
        columns, eta, *_, weights, sizes = lines
        order = np.lexsort([eta, (np.abs(columns) * reaches).argmax(axis=1)])
        chances = np.minimum(rate * sizes, 1)
        kept = order[np.diff(np.floor(np.append(before + 0.5, chances[order]).cumsum())) > 0]
        return [line[kept] for line in (*lines[:-2], weights / (chances + TINY))]

    def measured(piece: Observations) -> dict[int, tuple[int, float]]:
        return {piece.start: (len(sizes := skewed_lines(piece)[-1]), sizes.sum())}

    if isinstance(rows := fit.rows, Partitioned):  # Only the sample leaves its parts.
        most, each = min(MOST_ROWS, rows.spare), rows.total(measured, operator.or_)
        counts, sums = np.transpose(list(each.values()))
        if not counts.any() or most < min(counts.sum(), FEWEST_ROWS):
            return None
        rate = most / sums.sum() if counts.sum() > most else 1 / ROOT_TINY
        before = dict(zip(each, most * (sums.cumsum() - sums) / sums.sum(), strict=True))
        lines = rows.total(lambda p: sampled(skewed_lines(p), rate, before[p.start]), _stacked)
    else:
        *lines, sizes = whole = rows.total(skewed_lines, _stacked)
        lines = sampled(whole, MOST_ROWS / sizes.sum()) if len(sizes) > MOST_ROWS else lines
    return SkewedRows(family, *lines) if len(lines[0]) else None


def _stacked(*parts: list[Floats]) -> list[Floats]:
    return list(map(np.concatenate, zip(*parts, strict=True)))


def _draws(skewed: SkewedRows, found: Approximation, noise: float, directions: Floats) -> Floats:
    """The sampler's coordinates are in sds from the MAP, and bend softly into any bounds."""
    squares, penalty, free, point = found.squares, found.penalty, found.free, found.point
    root = found.covariance.root()[free]
    sds = np.linalg.norm(root, axis=1)
    columns, (_, slope, _, information) = skewed.columns * sds, skewed.at_mode
    weighted = skewed.weights[:, None] * columns
    # The other rows and the normal priors make a quadratic. Sampled rows may overshoot the whole.
    score = squares.slope(point) + penalty.normal_score(point)
    score = sds * score[free] / noise - slope @ weighted
    whole = squares.gram.block(free) * np.outer(sds, sds) / noise
    values, vectors = np.linalg.eigh(whole - columns.T * information @ weighted)
    curvature = vectors * np.maximum(values, 0) @ vectors.T
    curvature += np.diag(penalty.ridge[free] * sds**2 / noise)
    low, high, loc = (np.array([penalty.lower, penalty.upper, penalty.loc]) - point)[:, free] / sds
    lasso, tail_weight = penalty.lasso[free] * sds / (2 * noise), penalty.tail_weight[free] / noise
    tail_width = penalty.tail_width[free] / sds**2
    bounded, normal = np.isfinite([low, high]).any(), not (lasso.any() or tail_weight.any())

    def inside(points: Floats) -> Floats:
        if not bounded:
            return points
        below, above = np.logaddexp(0, np.array([low - points, points - high]) / SOFTNESS)
        return np.asarray(points + SOFTNESS * (below - above))

    def energy(points: Floats) -> tuple[Floats, Floats]:
        if len(points) * len(columns) > CELLS_AT_ONCE:
            levels, gradients = zip(*map(energy, np.array_split(points, 2)), strict=True)
            return np.concatenate(levels), np.concatenate(gradients)
        offsets = inside(points)
        deviances, slopes, _, _ = skewed.at(offsets @ columns.T)
        pulls, gaps = offsets @ curvature, offsets - loc
        level = deviances @ skewed.weights / 2 + np.vecdot(offsets, pulls / 2 - score)
        gradient = pulls - score - slopes @ weighted
        if not normal:
            level += np.abs(gaps) @ lasso + np.log1p(gaps**2 / tail_width) @ tail_weight / 2
            gradient += lasso * np.sign(gaps) + tail_weight * gaps / (tail_width + gaps**2)
        if not bounded:
            return level, gradient
        # The bend's Jacobian is in proportion to the product of these two.
        log_shares = special.log_expit(np.array([points - low, high - points]) / SOFTNESS)
        above, below = np.exp(log_shares)
        gradient = gradient * (above + below - 1) + (above - below) / SOFTNESS
        return level - log_shares.sum(axis=(0, 2)), gradient

    start = np.linalg.qr((root / sds[:, None]).T).R.T
    points, weights = weighted_sample(energy, (found.mean - point)[free] / sds, start)
    offsets = sds * thinned(inside(points), weights, directions * sds)
    draws = np.tile(point, (len(offsets), 1))
    draws[:, free] += offsets
    return penalty.clip(draws).T


def skew_score(
    found: Solution, rows: Rows, theta: Floats, now: bool = True, but: int = 0
) -> Floats | None:
    """The slope in θ of −½ log det over pooled levels, if any, as in lme4's `glmer`.

    H⁻¹ times it is the move from the joint mode that integrates the levels out.
    """
    blocks = [block for block in found.scales.blocks if block.exchangeable and block.pool != but]
    if not blocks or rows.family.link is IDENTITY:  # noise that is symmetric
        return None
    curvature, roots = found.minimum.squares.curvature, []
    for block in blocks:
        squares: Floats = (curvature.diagonal + found.penalty.ridge)[block.columns, None]
        squares = curvature.stored().level_squares(block.columns) if block.width > 1 else squares
        roots.append(inverse_roots(squares / (found.noise or 1.0)))
    columns = np.concatenate([block.columns.ravel() for block in blocks])
    given_the_rest = Covariance.by_level(np.empty((len(theta), 0)), columns, roots)
    # Rows that are gone are taken to push by a mix of these: a level's push goes with its variance.
    mix = np.zeros((len(theta), 4))
    for block, root in zip(blocks, roots, strict=True):
        mix[block.columns[:, 0], 2] = root[:, 0, 0] ** 2
    mix[0, 0], mix[:, 1], mix[:, 3] = 1, theta, mix[:, 2] * theta

    # In sds, the move is at most half the root of these variances' sum.
    variances = np.vecdot(given_the_rest.own, given_the_rest.own)[columns]
    logs = np.log(np.append(variances, rows.family.shape) + TINY)
    leeway = NEGLIGIBLE / variances.sum() ** 0.5
    about = Near(np.append(logs, theta * found.problem.extents), leeway)

    def pushes(piece: Observations) -> Floats:
        eta = piece.predictor(theta)
        low, high = (piece.derivatives(eta + nudge)[2] for nudge in (-NUDGE, NUDGE))
        return np.asarray((low - high) / (4 * NUDGE) * given_the_rest.own_variances(piece.matrix))

    def total(part: Rows) -> Any:
        if not isinstance(part, Summary):
            return part.ask("skew", about, lambda p: p.matrix.sums(p.weights * pushes(p)), now=now)
        if not isinstance(few := part.sample, Observations):
            return 0
        # A sampled row must not push its own level for all the rows that it stands for.
        shares = few.weights * few.derivatives(few.predictor(theta))[3]
        lines = few.matrix.times(mix)
        fitted = np.linalg.lstsq(lines.T * shares @ lines, few.weights * pushes(few) @ lines)[0]
        return part.quadratic.gram.times(mix @ fitted)

    score: Floats = sum_of(operator.add, map(total, rows.leaves))
    return score
