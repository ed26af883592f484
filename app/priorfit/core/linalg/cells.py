"""Parts of a dense or sparse matrix: some rows and columns, or a small square for each level."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import Lines, Out, Places, kernel
from priorfit.core.threads import in_parallel, spans

MANY_LEVELS, LONG_ROW = 1000, 200


def by_level(squares: Floats, rows: Floats) -> Floats:
    """Each level's square times that level's rows. NumPy is slow on many small products."""
    if rows.ndim == 1 and squares.shape[1] == 1:
        return squares.ravel() * rows
    if len(squares) > MANY_LEVELS and rows.size < LONG_ROW * len(rows):
        return np.asarray(stacked(squares) @ rows)
    return (squares @ rows.reshape(*squares.shape[:2], rows.size // len(rows))).reshape(rows.shape)


def stacked(squares: Floats) -> sparse.bsr_array:
    places = np.arange(len(squares) + 1, dtype=np.int32)
    return sparse.bsr_array((squares, places[:-1], places), (squares[..., 0].size,) * 2)


def block_diagonal(squares: Sequence[Floats]) -> sparse.csr_array:
    """Of some terms' stacks of small squares."""
    parts = [stacked(stack).tocsr() for stack in squares]
    return parts[0] if len(parts) == 1 else sparse.block_diag(parts, format="csr")


def squares_in(matrix: Any, width: int) -> Floats:
    """The small squares down its diagonal."""
    if width == 1:
        return np.array(matrix.diagonal())[:, None, None]
    columns = np.arange(matrix.shape[0]).reshape(-1, width)
    return cells_by_level(matrix, columns, columns)


def cells_by_level(matrix: Any, rows: Indices, columns: Indices) -> Floats:
    """For each level, a line of both, the cells in its rows and columns."""
    down, across = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
    return np.reshape(matrix[down.ravel(), across.ravel()], down.shape)


def picked(table: Any, rows: Indices, columns: Indices) -> Floats:
    """The cells in these rows and columns, which must exist. NumPy is several times slower."""
    if not isinstance(table, np.ndarray):
        return np.asarray(table[rows][:, columns].toarray())
    table, found = np.ascontiguousarray(table), np.empty((len(rows), len(columns)))
    shares = spans(len(rows), found.size)
    in_parallel(lambda some: _pick(table, rows[some], columns, found[some]), shares)
    return found


@kernel
def _pick(table: Lines, rows: Places, columns: Places, found: Out[Lines]) -> None:
    for place, row in enumerate(rows):
        cells, filled = table[row], found[place]
        for at, column in enumerate(columns):
            filled[at] = cells[np.uintp(column)]
