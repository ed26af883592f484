"""Whether the residuals refute the spread that the model gives them.

Each test is an F test of the mean squared Pearson residual, in the rows that stand out in some
way, against that of all rows. It allows for the residuals' kurtosis, as Koenker (1981) does.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.kernels.blocks import level_sums
from priorfit.core.likelihood.held import joined
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import Partitioned, TableRows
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


def is_tally(table: TableRows) -> bool:
    """Whether most patterns of the columns have as many rows of yes as of no, as in a cross table.

    Only then are whole weights clearly counts: a survey's are often whole too.
    """

    def unpaired(rows: Observations) -> Floats:
        keys = rows.matrix.times(np.random.default_rng(0).random(rows.matrix.size))
        patterns = np.unique(keys.astype(np.float32), return_inverse=True)[1]
        gaps = np.bincount(patterns, rows.copies * (2 * rows.target - 1))
        return np.array([np.abs(gaps).sum(), len(gaps)])

    gaps, patterns = table.ask("tally", None, unpaired)
    return bool(gaps <= patterns / 2)


def unequal_spread(
    found: Floats, dispersion: float, table: TableRows, count: float, most: float, thin: bool
) -> float | None:
    """The ratio of variances in the rows that most clearly have another spread, if any do.

    `found` are `_weighings`, and `count` takes in the rows that they leave out. `thin` levels' own
    η follows their residuals.
    """
    (length, of_squares, squares, _), dense = found[:, 0], table.preview.matrix.coded
    _, by_weight, *sides, levels = np.hsplit(found, [1, 2, 2 + dense, 2 + 2 * dense])
    high, low = (side[:, : -1 if thin else None] for side in sides)
    tested = by_weight, high, low, _pooled(high, low), levels[:, levels[0] >= FEWEST_IN_A_LEVEL]
    total, total_square, weighted, largest = np.hstack(tested)
    others = max(count - length, 0)
    mean = (squares + others * dispersion) / (length + others)
    sizes, ratios = total**2 / total_square, weighted / total / mean
    variance = max(of_squares * length / squares**2 - 1, 2)
    if table.is_linear:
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


def _weighings(sandwich: Sandwich, rows: Observations, middle: Floats | None = None) -> Floats:
    """For each weighing: the weights' sum, sum of squares, product with the squares, and largest.

    First come the rows' number, and two sums of the squares themselves. Then rows are weighed by
    their own weights, which may be a survey's and no precisions; by their squared distance above,
    and below, the `middle` of each dense column and of η; and by their level.
    """
    found, matrix = sandwich.residuals_of(rows), rows.matrix
    squares, gaps = found.squares, np.vstack([matrix.dense.T, found.eta])

    def totals(gaps: Floats) -> Floats:
        weights = np.square(gaps, out=gaps)
        sums = weights.sum(1), np.vecdot(weights, weights), weights @ squares
        return np.array([*sums, weights.max(1)])

    gaps -= (gaps.sum(axis=1) / matrix.rows if middle is None else middle)[:, None]
    high, low = totals(np.maximum(gaps, 0)), totals(np.minimum(gaps, 0, out=gaps))
    counts = level_sums(matrix.codes, None, np.ones(len(squares)), matrix.size)
    levels = [counts, counts, level_sums(matrix.codes, None, squares, matrix.size), 0 * counts + 1]
    own = totals(np.sqrt(rows.weights / rows.copies)[None])
    plain = np.array([matrix.rows, squares @ squares, squares.sum(), 1])
    return np.column_stack([plain, own, high, low, levels])


def _pooled(some: Floats, others: Floats) -> Floats:
    both = some + others
    both[3] = np.maximum(some[3], others[3])
    return both


class Rarity(NamedTuple):
    """Which rows are rare: those of a rare level, and those that a column of flags picks out."""

    levels: list[Mask]  # for each line of codes
    flags: list[tuple[int, float]]  # a dense column, and how far out its usual rows lie

    @classmethod
    def of(cls, matrix: Matrix, level_counts: Floats) -> "Rarity":
        levels = [(line > 0) & (line < RARE_SHARE * line.sum()) for line in level_counts]
        if not (known := matrix.surveyed):
            return cls(levels, [])
        shares = known.squares / matrix.rows / (known.highest - known.lowest) ** 2
        ends = np.minimum(matrix.origin - known.lowest, known.highest - matrix.origin)
        flags = (shares < RARE_SHARE) & (ends <= 2 * shares * (known.highest - known.lowest))
        return cls(levels, [(at, 2 * ends[at]) for at in np.flatnonzero(flags).tolist()])

    def among(self, matrix: Matrix) -> Mask:
        rare = np.zeros(matrix.rows, dtype=bool)
        for levels, codes in zip(self.levels, matrix.codes, strict=True):
            rare |= levels[codes]
        for at, usual in self.flags:
            rare |= np.abs(matrix.dense[:, at] - matrix.origin[at]) > usual
        return rare


def anticipate_sample(table: Partitioned) -> None:
    """Start on the sample in the next pass, with the preview's guess at any unknown counts."""
    counts = table.ask("levels", None, _level_counts, now=False)
    _sample_of_parts(table, _level_counts(table.preview) if counts is None else counts, now=False)


def weighings_of_stream(sandwich: Sandwich, batch: Observations, earlier: Floats | None) -> Floats:
    """Of a small batch, about the middle of all the rows, and of such batches before it."""
    sums, rows = sandwich.curvature.first, batch if batch.frequency is None else batch.repeated(1)
    own = _weighings(sandwich, rows, np.append(rows.matrix.origin, sums @ sandwich.theta / sums[0]))
    return own if earlier is None else _pooled(own, earlier)


def carried_weighings(found: Floats, change: sparse.csr_array, fade: float) -> Floats:
    """Into an update's design, at this weight."""
    others, levels = np.hsplit(found, [-change.shape[0]])
    carried = np.hstack([others, levels @ change])
    carried[:3] *= fade
    return carried


def weighings_of_sample(sandwich: Sandwich, table: TableRows) -> Any:
    """Of copies of rows from all over the table, and as many again of those that are rare."""
    if isinstance(table, Observations):
        if table.frequency is not None or table.count > SAMPLE_ROWS:
            rare = Rarity.of(table.matrix, _level_counts(table)).among(table.matrix)
            table = _spaced(table, rare, list(map(_even_places, _sizes(table, rare))))
        return _weighings(sandwich, table)
    sampled, found = _sample_of_parts(table, table.ask("levels", None, _level_counts))
    if isinstance(found, list):
        return _weighings(sandwich, joined(found).under(table.family))
    means, matrix = found / found[0], table.preview.matrix
    middle = np.append(means[1 : matrix.coded] + matrix.origin, means @ [*sandwich.theta, 1])

    def weighings(piece: Observations) -> Floats | None:
        return _weighings(sandwich, some, middle) if (some := sampled(piece)).length else None

    return table.total(weighings, _pooled)


def _sample_of_parts(table: Partitioned, counts: Floats, now: bool = True) -> Any:
    """What takes the same rows as in memory; and those rows if they may travel, or else their sums.

    Each part must know how many rare ones come before it.
    """
    rarity, length = Rarity.of((few := table.preview).matrix, counts), table.length
    about, sizes = np.array(rarity.levels).tobytes(), None

    def sized(piece: Observations) -> dict[int, list[int]]:
        return {piece.start: _sizes(piece, rarity.among(piece.matrix))}

    def sampled(piece: Observations) -> Observations:
        if not sizes:
            return piece.pieces_at(_even_places(length))[0]
        each = np.array(list(sizes.values()))
        before, totals = each[: list(sizes).index(piece.start)].sum(axis=0), each.sum(axis=0)
        places = map(operator.sub, map(_even_places, totals), before)
        return _spaced(piece, rarity.among(piece.matrix), list(places))

    def sums(piece: Observations) -> Floats:
        ones = np.ones((some := sampled(piece)).length)
        return np.append(some.matrix.sums(ones), 0 if some.offset is None else some.offset.sum())

    is_even = few.frequency is None and len(np.unique(rarity.among(few.matrix))) == 1
    if not (is_even or (sizes := table.ask("rare", about, sized, operator.or_, now))):
        return None
    work = sums if table.spare < 2 * SAMPLE_ROWS else lambda piece: [sampled(piece)]
    return sampled, table.ask("sample", sizes and about, work, now=now)


def _level_counts(rows: Observations) -> Floats:
    width = rows.matrix.size + 1
    return np.array([np.bincount(codes, rows.frequency, width) for codes in rows.matrix.codes])


def _sizes(rows: Observations, rare: Mask) -> list[int]:
    """The copies of all the rows, and of the rare ones."""
    copies = rare.sum() if rows.frequency is None else rows.frequency @ rare
    return [int(rows.count), int(copies)]


def _spaced(rows: Observations, rare: Mask, places: list[Indices]) -> Observations:
    """The usual rows at some places among all the copies, and others among the rare rows'."""
    found = []
    for among, own in zip((np.arange(rows.length), np.flatnonzero(rare)), places, strict=True):
        own = own[own >= 0]
        if rows.frequency is not None:
            own = np.searchsorted(rows.frequency[among].cumsum(), own, side="right")
        found.append(among[own[own < len(among)]])
    return rows.take(np.append(found[0][~rare[found[0]]], found[1]))


def _even_places(total: int) -> Indices:
    """Out of step with any cycle in the rows."""
    turns = np.arange(count := min(total, SAMPLE_ROWS))
    return ((turns + turns * _GOLDEN % 1) * (total / max(count, 1))).astype(np.intp)
