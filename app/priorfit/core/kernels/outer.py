"""Products of a matrix's rows with each other, where the rows are too short or sparse for BLAS."""

from typing import Annotated, Any

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import Lines, Out, Places, Vector, kernel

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


def compressed(rows: Any) -> tuple[Indices, Indices, Floats]:
    """A sparse matrix, as the kernels take it."""
    return rows.indptr.astype(np.intp), rows.indices.astype(np.intp), rows.data


@kernel
def subtract_gram(starts: Places, columns: Places, values: Vector, square: Out[Lines]) -> None:
    """Take off RᵀR, where R has these compressed rows."""
    for row in range(len(starts) - 1):
        for one in range(starts[row], starts[row + 1]):
            cells, value = square[columns[one]], values[one]
            for other in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                cells[np.uintp(columns[other])] -= value * values[other]


@kernel
def add_squares_under(
    starts: Places, columns: Places, values: Vector, inner: Lines, squares: Out[Stack]
) -> None:
    """Each level's square of R `inner` Rᵀ."""
    width = squares.shape[1]
    for row in range(len(starts) - 1):
        for b in range(width):
            partner, total = row - row % width + b, 0.0
            for one in range(starts[row], starts[row + 1]):
                cells, value = inner[columns[one]], values[one]
                for other in range(np.uintp(starts[partner]), np.uintp(starts[partner + 1])):
                    total += value * values[other] * cells[np.uintp(columns[other])]
            squares[row // width, row % width, b] += total
