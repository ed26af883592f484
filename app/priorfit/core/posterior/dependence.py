"""Noise that rows share, by being in one cluster or near each other in time.

In time, a share of the noise has the correlation exp(−lag / reach), and the rest is independent.
Both are estimated by restricted maximum likelihood, from sums of residuals over short periods. The
inverse of that correlation matrix is tridiagonal, so the work is linear in the periods.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.likelihood.observations import Observations
from priorfit.core.linalg.matrix import adding
from priorfit.core.posterior.sandwich import GroupSums, Sandwich

FEWEST_PERIODS, MOST_PERIODS = 20, 1024
# The likelihood is worked out only if sums of some of these many periods vary this many sds more
# than independent ones would. Twice its log ratio must then reach the χ² of about one table in 100.
RUNS, SUSPECT, CLEAR = (1, 2, 8), 1.5, 7.0
ODDS = 1e-3, 1e3  # the range of a period's shared noise over its own
LONGEST_REACH = 0.25  # of the whole span; slower noise cannot be told from the intercept
MOST_DIRECTIONS = 60  # of the coefficients, whose part in the residuals the likelihood allows for
FORGOTTEN = 0.1  # the root of a period's faded weight
APART = 50  # reaches, at which nothing is shared


@dataclass(frozen=True)
class SharedNoise:
    correlation: float  # of two rows of one cluster, or of one time
    column: str
    reach: float = 0.0  # in time
    others: float = 0.0  # in the average row's cluster

    @classmethod
    def of_clusters(cls, clusters: GroupSums, column: str, dispersion: float) -> Self:
        """By the moments of the residuals' sums, as in Liang and Zeger (1986)."""
        sizes, variances, residuals = clusters.tallies.T
        pairs = (sizes**2 - variances).sum()
        squares = residuals @ residuals / dispersion * len(sizes) / (len(sizes) - 1)
        correlation = np.clip((squares - variances.sum()) / (pairs + TINY), 0, 1)
        return cls(float(correlation), column, others=float(pairs / variances.sum()))

    def design_effects(self, groups: Indices, places: Floats | None) -> Floats:
        """How many times it multiplies the variance of each group's sum.

        `places` are the rows' times or clusters. Without them, clusters are of the usual size.
        """
        sizes = np.maximum(np.bincount(groups), 1)
        if places is None:
            return np.asarray(1 + self.correlation * np.minimum(self.others, sizes - 1))
        order = np.lexsort((places, groups))
        steps = np.diff(places[order]) / (self.reach or 1 / APART)
        lags = np.where(np.diff(groups[order]), APART, np.minimum(steps, APART)).cumsum()
        earlier = np.exp(np.logaddexp.accumulate(np.append(0, lags))[:-1] - lags)
        pairs = 2 * np.bincount(groups[order[1:]], earlier, len(sizes))
        return np.asarray(1 + self.correlation * pairs / sizes)


class Periods(GroupSums):
    """Sums of the design's rows, each in units of its noise. An update adds to them exactly.

    In place of residuals the tallies have working responses, and then times.
    """

    @classmethod
    def of(cls, rows: Observations, theta: Floats, column: str, width: float) -> Self:
        times = rows.inputs.features[:, rows.inputs.place_of[column]]
        codes, copies = _numbered(times, width), rows.copies
        _, slopes, _, information = rows.derivatives(rows.predictor(theta))
        roots = np.sqrt(rows.weights * copies * information)
        lines = copies, copies, roots * slopes / (information + TINY), copies * times
        found = cls.of_rows(rows.matrix, roots, codes, lines)
        found.tallies[:, 2] += found.sums @ theta
        return found.widened(width)

    @property
    def times(self) -> Floats:
        return np.asarray(self.tallies[:, 3] / self.tallies[:, 0])

    @property
    def counts(self) -> Floats:
        return np.asarray(self.tallies[:, 0] ** 2 / self.tallies[:, 1])

    def widened(self, width: float) -> Self:
        """In order of time, and without any that are empty or forgotten."""
        kept = np.flatnonzero(self.tallies[:, 1] > FORGOTTEN * self.tallies[:, 0])
        some = type(self)(self.sums[kept], self.tallies[kept], ())
        places = np.unique(_numbered(some.times, width), return_inverse=True)[1]
        return some.joined(adding(np.ones(len(kept)), places))


def period_width(times: Floats) -> float:
    """A power of 2, so that the periods of a longer series are unions of earlier ones."""
    return float(2 ** np.ceil(np.log2((np.ptp(times) or 1) / MOST_PERIODS)))


def _numbered(times: Floats, width: float) -> Indices:
    return np.asarray(times // width - times.min() // width, np.intp)


class Serial(NamedTuple):
    """Noise that is correlated in time."""

    shared: SharedNoise
    periods: Periods
    inflation: float  # of the noise, as the fit took some of it for signal
    df: float

    def added(self, sandwich: Sandwich) -> Floats:
        """To Rᵀ J R. Columns that change faster than the noise would be surer: not relied on."""
        loadings = _loadings(self.periods, sandwich) * np.sqrt(self.periods.counts)[:, None]
        inverse = _inverse_correlation(np.diff(self.periods.times) / self.shared.reach)[:2]
        shared = loadings.T @ lapack.dptsv(*inverse, loadings)[2] - sandwich.information
        whole = self.inflation * (sandwich.information + self.shared.correlation * shared)
        values, vectors = np.linalg.eigh(whole - sandwich.information)
        values = sandwich.dispersion * sandwich.noise * np.maximum(values, 0)
        return np.asarray(vectors * values @ vectors.T)


def serial_noise(
    periods: Periods, column: str, sandwich: Sandwich, effective: float
) -> Serial | None:
    """None unless the residuals of a fit of these `effective` parameters clearly show it."""
    (_, variances, responses, _), times = periods.tallies.T, periods.times
    sds = np.sqrt(variances * sandwich.dispersion)
    residuals = (responses - periods.sums @ sandwich.theta) / sds
    if len(times) < FEWEST_PERIODS or not _suspect(residuals):
        return None
    from scipy.optimize import minimize  # slow to import

    loadings = _loadings(periods, sandwich)
    leverages, directions = np.linalg.eigh(loadings.T @ loadings)
    directions /= np.sqrt(np.maximum(leverages, 1))  # as earlier batches' weights are stale
    lines = np.column_stack([loadings @ directions[:, -MOST_DIRECTIONS:], residuals])
    counts, gaps = periods.counts, np.diff(times)
    spare = max(counts.sum() - effective, 1)
    independent = np.eye(lines.shape[1])
    independent[-1] = independent[:, -1] = residuals @ lines
    independent[-1, -1] = max(spare, independent[-1, -1])
    lines *= np.sqrt(counts)[:, None]

    def loss_and_scale(logs: Floats) -> tuple[float, float]:
        """Minus twice the log-likelihood, by Woodbury's identity; and the independent noise."""
        odds, reach = np.exp(logs)
        diagonal, beside, log_volume = _inverse_correlation(gaps / reach)
        pivots, _, solved, _ = lapack.dptsv(diagonal + odds * counts, beside, lines)
        root = np.linalg.cholesky(independent - odds * lines.T @ solved).diagonal()
        volumes = np.log(pivots).sum() + log_volume + 2 * np.log(root[:-1]).sum()
        return volumes + 2 * spare * np.log(root[-1]), root[-1] ** 2 / spare

    span, step = times[-1] - times[0], float(np.median(gaps))
    bounds = np.log([ODDS / counts.mean(), (step / 4, max(LONGEST_REACH * span, step))])
    start = np.log([1 / counts.mean(), step]) + np.array([[0, 0], [-1.5, 0], [-1, 1.5]])
    options: Any = {"initial_simplex": start, "xatol": 0.1, "fatol": 0.05}
    search = partial(minimize, method="Nelder-Mead", bounds=bounds, options=options)
    best = search(lambda logs: loss_and_scale(logs)[0], start[0])
    null, null_scale = loss_and_scale(np.array([-np.inf, start[0, 1]]))
    if null - best.fun < CLEAR:
        return None
    (odds, reach), scale = np.exp(best.x).tolist(), loss_and_scale(best.x)[1] / null_scale
    df = max(min(len(times) / 2, span / (4 * reach)), 2)
    return Serial(SharedNoise(odds / (1 + odds), column, reach), periods, scale * (1 + odds), df)


def _loadings(periods: Periods, sandwich: Sandwich) -> Floats:
    """Of each period's standardised residual on the shared root's directions."""
    sds = np.sqrt(periods.tallies[:, 1:2] * sandwich.noise)
    return np.asarray(periods.sums @ sandwich.covariance.shared / sds)


def _suspect(residuals: Floats) -> bool:
    ratios = np.array([np.mean(np.convolve(residuals, np.ones(k), "valid") ** 2) / k for k in RUNS])
    return bool(((ratios - 1) * np.sqrt(len(residuals) / np.array(RUNS)) > SUSPECT).any())


def _inverse_correlation(lags: Floats) -> tuple[Floats, Floats, float]:
    """Its diagonal and the next one; and the log determinant of the correlation matrix."""
    fresh = -np.expm1(-2 * np.maximum(lags, 1e-6))
    own = 1 / fresh - 1
    return 1 + np.append(own, 0) + np.append(0, own), -np.sqrt(own / fresh), np.log(fresh).sum()
