"""Each column's range and sums, in one pass."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.kernels.blocks import dot, four_numbers, four_places, gap
from priorfit.core.kernels.compiled import Lines, Out, Vector, helper, kernel
from priorfit.core.threads import in_parallel, spans


class Scan(NamedTuple):
    """Each column's range, and its weighted sum and sum of squares about a centre."""

    lowest: Floats
    highest: Floats
    total: Floats
    squares: Floats


def scan(table: Floats, weights: Floats, center: Floats) -> Scan:
    """One pass over a table. A cell that is not finite makes its column's total so."""
    table = table if table.flags.forc else table.copy(order="K")

    def scan_share(rows: slice) -> Floats:
        found = np.zeros((4, table.shape[1]))
        if table.flags.f_contiguous:
            _scan_columns(table.T, rows.start, weights[rows], center, found)
        else:
            found[:2] = table[rows.start]
            _scan_rows(table[rows], weights[rows], center, found)
        return found

    first, *others = in_parallel(scan_share, spans(len(table), table.size, 4 * table.shape[1]))
    for other in others:
        first[0], first[1] = np.minimum(first[0], other[0]), np.maximum(first[1], other[1])
        first[2:] += other[2:]
    return Scan(*first)


@kernel
def _scan_rows(table: Lines, weights: Vector, center: Vector, found: Out[Lines]) -> None:
    lowest, highest, total, squares = found[0], found[1], found[2], found[3]
    for row in range((len(table) + 3) // 4):
        rows = four_places(len(table), row)
        by = four_numbers(weights, rows)
        a, b, c, d = table[rows[0]], table[rows[1]], table[rows[2]], table[rows[3]]
        for at in range(len(center)):
            lowest[at] = min(lowest[at], a[at], b[at], c[at], d[at])
            highest[at] = max(highest[at], a[at], b[at], c[at], d[at])
        for at in range(len(center)):
            mid = center[at]
            x = gap(a[at], mid), gap(b[at], mid), gap(c[at], mid), gap(d[at], mid)
            total[at] += dot(by, x)
            squares[at] += dot(by, (x[0] * x[0], x[1] * x[1], x[2] * x[2], x[3] * x[3]))


@kernel
def _scan_columns(
    lines: Lines, first: int, weights: Vector, center: Vector, found: Out[Lines]
) -> None:
    for column in range(len(lines)):
        cells, total, squares = lines[column, first:], 0.0, 0.0
        lowest = highest = _rank(cells[0])
        for row in range(len(weights)):
            rank, x = _rank(cells[row]), gap(cells[row], center[column])
            lowest, highest = min(lowest, rank), max(highest, rank)
            total, squares = total + weights[row] * x, squares + weights[row] * x * x
        found[0, column], found[1, column] = _ranked(lowest), _ranked(highest)
        found[2, column], found[3, column] = total, squares


@helper
def _rank(number: float) -> np.int64:
    """An integer that sorts as the number does. Only a search among integers is vectorised."""
    bits = np.float64(number).view(np.int64)
    return bits ^ ((bits >> 63) & (2**63 - 1))


@helper
def _ranked(rank: np.int64) -> float:
    return np.int64(rank ^ ((rank >> 63) & (2**63 - 1))).view(np.float64)
