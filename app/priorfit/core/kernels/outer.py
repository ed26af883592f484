"""Products of a matrix's rows with each other, where the rows are too short or sparse for BLAS."""

from typing import Annotated, Any

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import Lines, Out, Places, kernel

Stack = Annotated[Floats, "float64", 3]


@kernel
def add_squares(left: Stack, right: Stack, squares: Out[Stack]) -> None:
    """Each of a stack of matrices, times the transpose of its like in another."""
    for a in range(left.shape[1]):
        for b in range(left.shape[1]):
            for level in range(len(left)):
                total = 0.0
                for at in range(left.shape[2]):
                    total += left[level, a, at] * right[level, b, at]
                squares[level, a, b] += total


def compressed(rows: Any, width: int = 1) -> tuple[Indices, Indices, Floats]:
    """A sparse matrix whose levels have so many rows, as the kernels take it.

    Each level has a list of columns and, for each of those, a line of its rows' values.
    """
    blocks = rows.tobsr((width, 1))
    return blocks.indptr.astype(np.intp), blocks.indices.astype(np.intp), blocks.data[..., 0]


@kernel
def subtract_gram(starts: Places, columns: Places, values: Lines, square: Out[Lines]) -> None:
    """Take off RᵀR, where R has these compressed levels."""
    for level in range(len(starts) - 1):
        first, end = np.uintp(starts[level]), np.uintp(starts[level + 1])
        for one in range(first, end):
            cells, line = square[columns[one]], values[one]
            for other in range(first, end):
                total = line[0] * values[other, 0]
                for at in range(1, len(line)):
                    total += line[at] * values[other, at]
                cells[np.uintp(columns[other])] -= total


@kernel
def add_squares_under(
    starts: Places, columns: Places, values: Lines, inner: Lines, squares: Out[Stack]
) -> None:
    """Each level's square of R `inner` Rᵀ."""
    for level in range(len(starts) - 1):
        first, end = np.uintp(starts[level]), np.uintp(starts[level + 1])
        for one in range(first, end):
            cells, line = inner[columns[one]], values[one]
            for b in range(len(line)):
                total = 0.0
                for other in range(first, end):
                    total += values[other, b] * cells[np.uintp(columns[other])]
                for a in range(len(line)):
                    squares[level, b, a] += total * line[a]
