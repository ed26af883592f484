"""Each column's range and sums, in one pass."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.compiled import kernel, reads, writes
from priorfit.core.threads import in_parallel, spans


class Scan(NamedTuple):
    """Each column's range, and its weighted sum and sum of squares about a centre."""

    lowest: Floats
    highest: Floats
    total: Floats
    squares: Floats


def scan(table: Floats, weights: Floats, center: Floats) -> Scan:
    """One pass over a table. A cell that is not finite makes its column's total so."""

    def scan_share(rows: slice) -> Floats:
        found = np.zeros((4, table.shape[1]))
        found[0], found[1] = np.inf, -np.inf
        if table.flags.c_contiguous:
            _scan_rows(table[rows], weights[rows], center, found)
        else:
            _scan_columns(table[rows], weights[rows], center, found)
        return found

    first, *others = in_parallel(scan_share, spans(len(table), table.size))
    for other in others:
        first[0], first[1] = np.minimum(first[0], other[0]), np.maximum(first[1], other[1])
        first[2:] += other[2:]
    return Scan(*first)


@kernel(reads(2), reads(1), reads(1), writes(2))
def _scan_rows(table: Floats, weights: Floats, center: Floats, found: Floats) -> None:
    lowest, highest, total, squares = found[0], found[1], found[2], found[3]
    for row in range(table.shape[0]):
        weight, cells = weights[row], table[row]
        for column in range(len(cells)):
            cell = cells[column]
            lowest[column] = cell if cell < lowest[column] else lowest[column]
            highest[column] = cell if cell > highest[column] else highest[column]
        for column in range(len(cells)):
            gap = cells[column] - center[column]
            total[column] += weight * gap
            squares[column] += weight * gap * gap


@kernel(reads(2, "A"), reads(1), reads(1), writes(2))
def _scan_columns(table: Floats, weights: Floats, center: Floats, found: Floats) -> None:
    for column in range(table.shape[1]):
        lowest, highest, total, squares = np.inf, -np.inf, 0.0, 0.0
        for row in range(table.shape[0]):
            cell = table[row, column]
            lowest = cell if cell < lowest else lowest
            highest = cell if cell > highest else highest
            gap = cell - center[column]
            total += weights[row] * gap
            squares += weights[row] * gap * gap
        found[0, column], found[1, column] = lowest, highest
        found[2, column], found[3, column] = total, squares
