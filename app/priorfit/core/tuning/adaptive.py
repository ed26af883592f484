"""The adaptive prior: standardised coefficients share a mixture of normals (Stephens 2017).

Expectation propagation (Minka 2001) gives each coefficient a Gaussian stand-in for the mixture,
its site, and EM sets the mixture's weights. Each posterior mean is also the MAP under one normal
prior, so the fit ends as an ordinary ridge with a λ for each coefficient.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NotConverged
from priorfit.core.kernels.compiled import Lines, Out, Vector, kernel
from priorfit.core.linalg.gram import LevelSquares
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.priors.penalty import Penalty
from priorfit.core.priors.scales import Sites
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Solution

COMPONENTS, WIDE_COMPONENTS = 9, 5
STEPS = np.linspace(0, 1, COMPONENTS)
# The widest variance is at least this many times the target's, and the narrowest is this share of
# a coefficient's sampling variance.
WIDEST, NARROWEST = 4.0, 1 / 64
# Plain EM collapses onto the narrow components, so the wide ones keep this much of the weight.
WIDE_WEIGHT = 0.3
SURE = 0.8  # the same for a lone coefficient; a few say little of the mixture
EM_STEPS = 25
# Between "small" and "large" a site would be negative. It keeps this share of the ridge.
LEAST_SITE = 0.1
# In posterior sds. Between two modes the sites can circle, so it grows with the sweeps.
TOLERANCE, PATIENCE, MOST_SWEEPS = 0.04, 8, 300
# A table that may be in parts has several ways to start, which must all end alike.
TALL, TALL_TOLERANCE = 2_000, 0.002
LONE_ERROR = 0.1  # the share of the tolerance that may go unchecked
MOST_DAMPING, LEAST_DAMPING = 0.3, 0.9
# A ridge that is this share of a column's own curvature only breaks exact ties.
FAINT = 1e-7
# With more coefficients than this share of the rows, a fit without priors says too little.
CROWDED = 0.8
LEAST_RIDGE, FEWEST_SPARE = 1e-15, 0.1  # a share of a cavity; and rows, for the noise


def is_crowded(problem: Problem) -> bool:
    priors = problem.priors
    return bool(np.count_nonzero(priors.adaptive | priors.flat) > CROWDED * problem.rows.count)


def first_sites(problem: Problem, squares: LeastSquares, noise: float) -> Sites | None:
    """Next to no prior or, where that cannot be, an equal share of the signal for each."""
    priors = problem.priors
    columns = np.flatnonzero(priors.adaptive & ~problem.held & (priors.lower < priors.upper))
    if not len(columns):
        return None
    precision = FAINT * squares.diagonal[columns]
    if is_crowded(problem):
        precision += noise * len(columns) / problem.signal * problem.coordinates.units[columns] ** 2
    return Sites(columns, precision, np.zeros(len(columns)), precision)


def adapt(sites: Sites, found: Solution, solve: Callable[[Sites], Solution]) -> Sites:
    """From sites and the solution under them. Sites that are near enough stay as they are."""
    damping, last_error = LEAST_DAMPING if is_crowded(found.problem) else 1.0, np.inf
    tolerance = TALL_TOLERANCE if found.problem.rows.count > TALL else TOLERANCE
    for _ in range(MOST_SWEEPS):
        wanted, error = _matched(sites, found)
        if error < tolerance * (1 + (sites.sweeps / PATIENCE) ** 2):
            return sites if sites.sweeps and last_error == np.inf else wanted
        # A lone site's cavity moves only with φ, by about this share.
        shift = 0 if found.problem.noise else (1 + error**2) / max(found.spare_rows, 1)
        lone = len(sites.columns) == 1 and found.penalty.is_smooth and not found.penalty.has_tails
        if lone and shift * error < LONE_ERROR * tolerance:
            return wanted
        if sites.sweeps:
            damping *= 0.7 if error > last_error else 1.1
            damping = min(max(damping, MOST_DAMPING), LEAST_DAMPING)
        precision = sites.precision + damping * (wanted.precision - sites.precision)
        pull = sites.pull + damping * (wanted.pull - sites.pull)
        sites, last_error = wanted._replace(precision=precision, pull=pull), error
        found = solve(sites)
    raise NotConverged


def _matched(sites: Sites, found: Solution) -> tuple[Sites, float]:
    """The sites that give each coefficient the mixture's moments, and how far the means are off."""
    problem, minimum, columns = found.problem, found.minimum, sites.columns
    squares, units = minimum.squares, problem.coordinates.units[columns]
    noise = problem.noise or max(found.residual_noise or 0, problem.least_noise)
    gaps, variances = (minimum.point - problem.priors.loc)[columns], minimum.variances[columns]
    score, curvature = sites.precision * gaps - sites.pull, squares.diagonal[columns]
    if not variances.all():  # one on a bound is judged with the others held still
        score = squares.slope(minimum.point)[columns]
    cavity = np.minimum(np.maximum(1 / variances - sites.precision, FAINT * curvature), curvature)
    means = gaps + score / cavity
    effects, errors = means * units, noise * units**2 / cavity
    clearest = float((effects**2 - 4 * errors).max())
    widest = max(sites.widest, WIDEST * problem.signal, clearest)
    narrowest = NARROWEST * min(noise / squares.quadratic.gram.first[0], problem.signal)
    components = widest * (narrowest / widest) ** STEPS
    room = min(problem.rows.count / (2 * len(columns)), 1)
    share, spread = _weigh(effects, errors, components, room)
    ridge = cavity * np.maximum(1 / share - 1, LEAST_RIDGE)
    precision = np.maximum(cavity * (1 / spread - 1), LEAST_SITE * ridge)
    misses = (share * means - gaps) * (variances > 0)
    error = float(np.sqrt((misses**2 * cavity / spread).max() / noise))
    pull, freedom = (precision - ridge) * share * means, (cavity / (cavity + precision)).sum()
    return Sites(columns, precision, pull, ridge, widest, sites.sweeps + 1, freedom), error


def _weigh(means: Floats, errors: Floats, variances: Floats, room: float) -> tuple[Floats, Floats]:
    """Each posterior mean and variance, as shares of the cavity's `means` and squared `errors`.

    `room` falls from 1 as the columns come to outnumber the rows.
    """
    squares, totals = means[:, None] ** 2, errors[:, None] + variances
    fits = squares / totals
    likelihoods = np.exp((fits[:, :1] - fits) / 2) / np.sqrt(totals)
    # Always from equal weights, so that they do not depend on the way that led here.
    weights = np.full(COMPONENTS, 1 / COMPONENTS)
    least = room * max(WIDE_WEIGHT, SURE / len(totals) ** 0.5)
    _mix(likelihoods, least, weights, np.empty(COMPONENTS))
    kept, scale = variances / totals, likelihoods @ weights
    likelihoods *= kept
    share = likelihoods @ weights / scale
    spread = np.maximum((likelihoods * kept) @ weights / scale - share**2, 0)
    return share, share + spread * squares[:, 0] / errors


def noise_and_df(found: Solution) -> tuple[float, float]:
    """φ for intervals, and its degrees of freedom. Choosing each adaptive λ uses some up."""
    noise, sites = found.noise or 0.0, found.scales.sites
    if found.problem.noise is not None:
        return noise, np.inf
    spare = left = max(found.spare_rows, FEWEST_SPARE)
    if sites:
        used = sites.freedom - found.minimum.freedom[sites.columns].sum()
        left = min(max(spare - used, spare / 2), spare)
    return noise * spare / left, left


def softened(found: Solution, factors: Floats | None = None) -> Penalty:
    """The sites, and any `factors` on the variances, with the same minimum but for `joint`."""
    penalty, sites, point = found.penalty, found.scales.sites, found.minimum.point
    ridge, joint = penalty.ridge.copy(), penalty.joint
    if sites:
        ridge[sites.columns] = sites.precision
    if factors is not None and factors.max() > 1:
        ridge /= factors
        joint = tuple(_widened(own, found.scales.block_of(own.span).root, factors) for own in joint)
    moved = point - penalty.ridge / ridge * (point - penalty.loc)
    loc = np.where(ridge == penalty.ridge, penalty.loc, moved)
    return replace(penalty, ridge=ridge, loc=loc, joint=joint)


def _widened(own: LevelSquares, root: Floats, factors: Floats) -> LevelSquares:
    """Along each axis of the prior's root."""
    widened = root / factors[own.columns[: len(own.squares), None]]
    return own._replace(squares=own.squares @ widened @ np.linalg.inv(root))


@kernel
def _mix(likelihoods: Lines, least: float, weights: Out[Vector], counts: Out[Vector]) -> None:
    """EM, with one pseudo-count, and `least` of the weight on the wide components."""
    size, wide = len(weights), WIDE_COMPONENTS
    for _ in range(EM_STEPS):
        counts[:] = 0
        for row in likelihoods:
            total = 0.0
            for at in range(size):
                total += row[at] * weights[at]
            for at in range(size):
                counts[at] += row[at] / total
        lack = least
        for at in range(size):
            weights[at] = (counts[at] * weights[at] + 1 / size) / (len(likelihoods) + 1)
            lack -= weights[at] * (at < wide)
        for at in range(size if lack > 0 else 0):
            weights[at] += lack / wide if at < wide else -weights[at] * lack / (1 - least + lack)
