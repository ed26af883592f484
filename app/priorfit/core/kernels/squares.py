"""Moving the cells of square matrices about, which NumPy does several times more slowly."""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import PLACES, kernel, reads, writes


def picked(table: Floats, rows: Indices, columns: Indices) -> Floats:
    """The cells in these rows and columns, all of which must exist."""
    found = np.empty((len(rows), len(columns)))
    _pick(table, rows, columns, found)
    return found


@kernel(reads(2), PLACES, PLACES, writes(2))
def _pick(table: Floats, rows: Indices, columns: Indices, found: Floats) -> None:
    for row in range(len(rows)):
        cells, filled = table[rows[row]], found[row]
        for column in range(len(columns)):
            filled[column] = cells[np.uintp(columns[column])]


@kernel(reads(2), PLACES, reads(1), writes(2))
def symmetrize(square: Floats, places: Indices, diagonal: Floats, panel: Floats) -> None:
    """Put `square` at sorted `places`, add `diagonal`, and mirror the lower triangle."""
    for row in range(len(places)):
        for column in range(row + 1):
            panel[np.uintp(places[row]), np.uintp(places[column])] = square[row, column]
    for row in range(panel.shape[1]):
        panel[row, row] += diagonal[row]
        for column in range(row):
            panel[column, row] = panel[row, column]
