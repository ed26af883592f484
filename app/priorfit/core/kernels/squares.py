"""Moving the cells of square matrices about, which NumPy does several times more slowly."""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import (
    Lines,
    OutLines,
    Places,
    kernel,
)
from priorfit.core.threads import in_parallel, spans


def picked(table: Floats, rows: Indices, columns: Indices) -> Floats:
    """The cells in these rows and columns, all of which must exist."""
    found = np.empty((len(rows), len(columns)))
    if len(shares := spans(len(rows), found.size)) == 1:
        _pick(table, rows, columns, found)
    else:
        in_parallel(lambda some: _pick(table, rows[some], columns, found[some]), shares)
    return found


@kernel
def _pick(table: Lines, rows: Places, columns: Places, found: OutLines) -> None:
    for row in range(len(rows)):
        cells, filled = table[rows[row]], found[row]
        for column in range(len(columns)):
            filled[column] = cells[np.uintp(columns[column])]


@kernel
def assemble(square: Lines, strip: Lines, diagonal: Lines, panel: OutLines) -> None:
    """A symmetric panel from the lower triangles of `square`, and of `strip` below it."""
    top, head = len(panel) - len(strip), panel.shape[1]
    for row in range(top):
        for column in range(row + 1):
            panel[row, column] = square[row, column]
    for row in range(len(strip)):
        for column in range(head):
            panel[np.uintp(top + row), column] = strip[row, column]
    for row in range(head):
        if row >= top:
            panel[row, row] += diagonal[row - top, 0]
        for column in range(row):
            panel[column, row] = panel[row, column]
