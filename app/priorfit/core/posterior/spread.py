"""Whether the residuals refute the spread that the model gives them.

Each test is an F test of the mean squared Pearson residual, in the rows that stand out in some
way, against that of all rows. It allows for the residuals' kurtosis, as Koenker (1981) does.
"""

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.kernels.levels import level_sums
from priorfit.core.likelihood.held import gathered
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.posterior.sandwich import Sandwich

# The more that a gap in variance would cost, the less proof it needs. A ratio r is clear at a
# chance of STRICT × r^STEEPNESS, up to the caller's limit. One below NOTABLE costs little.
STRICT, LENIENT, STEEPNESS, NOTABLE = 1e-3, 0.04, 6, 1.2
SAMPLE_ROWS, RARE_SHARE, FEWEST_IN_A_LEVEL = 600, 0.04, 4
# A Gaussian model's small groups have no power to spare: this many rows allow a unit of kurtosis.
ROWS_PER_KURTOSIS = 20
# A gamma law's tail of a smaller exponent than this is too likely to be worth working out.
LEAST_SURPRISE = 1.0
_GOLDEN = (5**0.5 - 1) / 2


def overdispersed(dispersion: float, spare: float, information: float, most: float) -> bool:
    """Whether Pearson's dispersion is clearly above 1, at this mean information in a row."""
    df, allowed = spare / (1 + 0.5 / information), STRICT * min(dispersion, 10) ** (2 * STEEPNESS)
    return bool(dispersion > NOTABLE and special.chdtrc(df, df * dispersion) < min(allowed, most))


def unequal_spread(sandwich: Sandwich, table: TableRows, count: float, most: float) -> float | None:
    """The ratio of variances in the rows that most clearly have another spread, if any do.

    `count` takes in the rows that are not at hand.
    """
    rows = _sample(table)
    found, matrix = sandwich.residuals_of(rows), rows.matrix
    others = max(count - matrix.rows, 0)
    mean = (found.squares.sum() + others * sandwich.dispersion) / (matrix.rows + others)
    squares = found.squares / mean
    total, total_square, weighted, largest = _weighings(matrix, found.eta, squares)
    sizes, ratios = total**2 / total_square, weighted / total
    variance = max(squares @ squares * len(squares) / squares.sum() ** 2 - 1, 2)
    if rows.is_linear:
        variance = np.minimum(variance, 2 + sizes / ROWS_PER_KURTOSIS)
    else:  # the squares are more skewed than their variance tells
        most /= 3
    surprises = sizes / variance * (ratios - 1 - np.log(ratios))
    if not (surprises > LEAST_SURPRISE + np.log(len(sizes)) / 2).any():
        return None
    own, rest = sizes / variance, np.maximum(count - sizes, 1) / variance
    below = special.betainc(own, rest, np.minimum(ratios * own / (own + rest), 1))
    # Too little spread only makes some intervals too wide, so it needs strict proof.
    allowed = np.minimum(STRICT * np.maximum(ratios, 1) ** STEEPNESS, most)
    # Uneven weights have a longer tail than the F law. Tests of the same rows count as one.
    allowed *= total_square / (total * largest) / len(set(ratios.round(9).tolist()))
    doubts = np.minimum(below, 1 - below) / allowed
    clear = (doubts < 1) & (np.abs(np.log(ratios)) > np.log(NOTABLE))
    return float(ratios[clear][doubts[clear].argmin()]) if clear.any() else None


def _weighings(matrix: Matrix, eta: Floats, squares: Floats) -> Floats:
    """For each weighing: the weights' sum, sum of squares, product with `squares`, and largest.

    Rows are weighed by their level, or their squared distance above, below or beside each mean.
    """

    def totals(gaps: Floats) -> Floats:
        weights = np.square(gaps, out=gaps)
        sums = weights.sum(1), np.vecdot(weights, weights), weights @ squares
        return np.array([*sums, weights.max(1)])

    gaps = np.vstack([matrix.dense.T, eta])
    gaps -= gaps.sum(axis=1, keepdims=True) / matrix.rows
    high, low = totals(np.maximum(gaps, 0)), totals(np.minimum(gaps, 0, out=gaps))
    both = high + low
    both[3] = np.maximum(high[3], low[3])
    counts = level_sums(matrix.codes, None, np.ones(len(squares)), matrix.size)
    levels = [counts, counts, level_sums(matrix.codes, None, squares, matrix.size), 0 * counts + 1]
    return np.hstack([high, low, both, np.array(levels)[:, counts >= FEWEST_IN_A_LEVEL]])


def _sample(table: TableRows) -> Observations:
    """Copies of rows from all over the table, and as many again of those that are rare."""
    rows = table.preview
    if rows.frequency is None and rows.count <= SAMPLE_ROWS:
        return rows
    chosen, rare = _spaced(rows, np.arange(rows.matrix.rows)), _rare(rows)
    if rows is not table and rows.frequency is None and not rare.any():
        return gathered(table, even_places(table.length))
    return rows.take(np.append(chosen[~rare[chosen]], _spaced(rows, np.flatnonzero(rare))))


def _spaced(rows: Observations, among: Indices) -> Indices:
    if rows.frequency is None:
        return among[even_places(len(among))]
    ends = rows.frequency[among].cumsum()
    return among[np.searchsorted(ends, even_places(int(ends.max(initial=0))), side="right")]


def even_places(total: int) -> Indices:
    """Out of step with any cycle in the rows."""
    turns = np.arange(count := min(total, SAMPLE_ROWS))
    return ((turns + turns * _GOLDEN % 1) * (total / max(count, 1))).astype(np.intp)


def _rare(rows: Observations) -> Mask:
    """The rows of a rare level, and those that a column of flags picks out."""
    matrix, rare = rows.matrix, np.zeros(rows.matrix.rows, dtype=bool)
    for codes in matrix.codes:
        rare |= (np.bincount(codes, rows.frequency) < RARE_SHARE * rows.count)[codes]
    if known := matrix.surveyed:
        shares = known.squares / matrix.rows / (known.highest - known.lowest) ** 2
        ends = np.minimum(matrix.origin - known.lowest, known.highest - matrix.origin)
        flags = (shares < RARE_SHARE) & (ends <= 2 * shares * (known.highest - known.lowest))
        for at in np.flatnonzero(flags):
            rare |= np.abs(matrix.dense[:, at] - matrix.origin[at]) > ends[at] * 2
    return rare
