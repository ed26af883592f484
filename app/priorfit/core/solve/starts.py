"""Where the solver starts. A large table is first fitted on some of its rows, or its columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import TINY, Floats, Indices, Mask
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.row_gram import Gram
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position

SAMPLE_SHARE, SAMPLE_ROWS_PER_COLUMN, RUN = 16, 12, 8
SCREENING_SHARE = 12  # for least squares, where a column that it misses costs two more passes
SAMPLE_LEEWAY = 0.2  # about the error that sampling leaves anyway
FIRST_CURVATURE = 0.375  # this share of the rows gives it as well as the rough start allows
TYPICAL, RECOGNISABLE = 0.2, 1.5  # the most that it misjudges the log of a column's square
# A coefficient on its corner is in play once its score is this share of what would move it.
WITHIN_REACH = 0.75
MOST_IN_PLAY, MOST_NARROWINGS = 0.5, 3
FEWEST_CARRIED, FEWEST_SCREENED = 64, 100  # columns

Fitter = Callable[[Problem, Goal, Position], Fit]


def for_point(problem: Problem) -> Problem:
    """The problem, when no posterior will be wanted, nor the curvature that it needs."""
    rows = problem.rows
    if not (isinstance(rows, Observations) and rows.curvature_cost):
        return problem
    screened = not problem.given and _is_tall(rows) and _may_be_sparse(problem, rows)
    if not rows.is_linear:  # Its answer is where the slope vanishes, whatever the curvature.
        problem = replace(problem, rows=_rough(rows))
    return replace(problem, screened=True) if screened else problem


def first_position(problem: Problem, goal: Goal, fit_from: Fitter) -> Position:
    rows = problem.rows
    if isinstance(rows, Observations) and _is_tall(rows) and not problem.starts_whole:
        with suppress(NoAnswer):
            at = _from_sample(problem, rows, goal, fit_from)
            if at and _may_be_sparse(problem, rows) and not goal.quick:
                at = _from_columns_in_play(problem, rows, goal, at, fit_from)
            if at and (at.exact or not rows.is_linear):
                return at
    return Position(rows, problem.squares, problem.start)


def _rough(rows: Observations, sampled: float = 1.0) -> Observations:
    """With their curvature in single precision, where that halves its cost."""
    single = not (len(rows.matrix.codes) or rows.wide)
    return replace(rows, matrix=replace(rows.matrix, single=single, sampled=sampled))


def _is_tall(rows: Observations) -> bool:
    """Whether it pays to fit a sample of them first."""
    return rows.curvature_cost > 0 and rows.length > max(4 * _sample_size(rows), 20_000)


def _sample_size(rows: Observations) -> int:
    share = SCREENING_SHARE if rows.is_linear else SAMPLE_SHARE
    return max(rows.length // share, SAMPLE_ROWS_PER_COLUMN * rows.matrix.size)


def _may_be_sparse(problem: Problem, rows: Observations) -> bool:
    """Whether a lasso may keep out so many of its plain columns that they are best skipped."""
    # Least squares takes one pass with products, and other fits several.
    priors, fewest = problem.priors, FEWEST_SCREENED * (1.5 if rows.is_linear else 1)
    plain = not (len(problem.structure.to_user.coupled) or rows.family.fits_shape)
    fixed = not (priors.has_l0 or problem.is_tuned)
    sparse = priors.lasso.mean() > 0.5 and priors.flat.sum() <= 1
    return bool(rows.matrix.coded >= max(problem.size, fewest) and plain and fixed and sparse)


def _from_sample(
    problem: Problem, rows: Observations, goal: Goal, fit_from: Fitter
) -> Position | None:
    """The rows are drawn in short runs, which share cache lines."""
    runs = np.random.default_rng(0).integers(rows.length // RUN, size=_sample_size(rows) // RUN)
    sample = _rough(rows.take((RUN * np.sort(runs)[:, None] + np.arange(RUN)).ravel()))
    share, rough = sample.length / rows.length, replace(goal, leeway=SAMPLE_LEEWAY)
    # Rows that each weigh as many would have the scales of curves and groups tuned to their noise.
    weight = 1 if problem.priors.blocks else 1 / share
    sample = replace(sample, weights=sample.weights * weight)
    pilot = replace(problem, rows=sample, given=None, lenient=True) if weight == 1 else problem
    fit = fit_from(pilot, rough, level := at_level(pilot, sample))
    gram, theta = fit.position.squares.quadratic.gram.stored().scaled(1 / share / weight), fit.theta
    seen, whole = level.squares.quadratic.gram.diagonal + TINY, problem.moments.diagonal + TINY
    misjudged = np.abs(np.log(seen / seen[0] / (whole / whole[0]))).max()
    typical = misjudged < TYPICAL
    if not typical:
        # What a handful of sampled rows said of a rare column is better left unsaid.
        variances = 1 / share / gram.diagonal
        rare = np.flatnonzero((variances * problem.extents**2 > 0.1) & (theta != 0))
        theta[rare] *= np.maximum(1 - 2 * variances[rare] / theta[rare] ** 2, 0)
    # The sample's curvature saves a wide table a pass, if it saw each column as the whole does.
    carries = typical and sample.matrix.width > FEWEST_CARRIED
    if rows.is_linear and not (carries and np.mean(theta == 0) > 0.2):
        return None
    if not (typical or rows.family.fits_shape) and misjudged < RECOGNISABLE:
        # Its curvature is good for one step, after which the whole's will last.
        before = position_at(problem, theta, gram)
        theta = fit_from(problem, replace(goal, leeway=np.inf), before).theta
    first = _rough(rows, FIRST_CURVATURE if typical else 1.0) if sample.matrix.single else rows
    at = position_at(problem, theta, gram if carries else None, first)
    better = at.squares.quadratic.value < problem.null.value
    return replace(at, rows=rows, exact=False) if better else None


def _from_columns_in_play(
    problem: Problem, rows: Observations, goal: Goal, at: Position, fit_from: Fitter
) -> Position:
    """The fit of the columns that a lasso may leave in, once all the others are seen to stay out.

    This is a strong rule with its check (Tibshirani et al. 2012).
    """
    rough = fit_from(problem, replace(goal, leeway=SAMPLE_LEEWAY), at)
    at, penalty, theta = rough.position, rough.solution.penalty, rough.theta
    diagonal = at.squares.quadratic.gram.diagonal

    def in_play(point: Floats, reach: float, doubt: Floats | float = 0.0) -> Mask:
        near = np.abs(at.squares.slope(point)) + doubt >= reach * penalty.lasso / 2
        return np.asarray(near | (point != 0) | (penalty.loc != 0))

    playing = in_play(rough.point, WITHIN_REACH)
    for _ in range(MOST_NARROWINGS):
        if playing.mean() > MOST_IN_PLAY:
            break
        narrow = position_at(problem, theta, rows=_narrowed(rows, np.flatnonzero(playing)))
        fit = fit_from(problem, replace(goal, dropped=~playing), narrow)
        theta, last = fit.theta, fit.position.squares.quadratic
        if not problem.screened:
            return position_at(problem, theta)
        gram = StoredGram(last.gram.stored().square() + np.diag(diagonal * ~playing))
        squares, step = LeastSquares(replace(last, gram=gram), at.squares.basis), theta - last.point
        at = Position(rows, squares, fit.position.point, exact=False)
        # The others' slopes are from before the last step. Cauchy and Schwarz bound their change.
        change = 2 * np.sqrt(diagonal * (step @ gram.times(step)))
        if (in_play(fit.point, 1, change) > playing).any():
            at = position_at(problem, theta, gram)
        if not (in_play(fit.point, 1) > playing).any():
            return replace(at, exact=True)
        playing |= in_play(fit.point, WITHIN_REACH)
    return at


def _narrowed(rows: Observations, columns: Indices) -> Observations:
    return replace(rows, matrix=replace(rows.matrix, curved=columns))


def at_level(problem: Problem, rows: Rows) -> Position:
    """Far from the fit, the expected curvature is the safer."""
    level, basis = problem.level, problem.coordinates.basis
    squares = LeastSquares(rows.expand(level.copy(), expected=True), basis)
    return Position(rows, squares, basis.invert(level))


def position_at(
    problem: Problem, theta: Floats, carried: Gram | None = None, rows: Rows | None = None
) -> Position:
    rows, basis = rows or problem.rows, problem.coordinates.basis
    squares = LeastSquares(rows.expand(theta.copy(), carried), basis)
    return Position(rows, squares, basis.invert(theta), exact=carried is None)
