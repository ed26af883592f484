"""Arithmetic on a block's categories: a line of `codes` for each term, and one of `values`.

A code past the last column stands for none, and each vector has a spare place for it. Empty
`values` are all 1.
"""

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Floats
from priorfit.core.kernels.compiled import helper

# The codes, the values, and the block's first row.
Levels = tuple[NDArray[np.int32], Floats, int]


@helper
def add_levels(levels: Levels, theta: Floats, eta: Floats) -> None:
    for term in range(len(levels[0])):
        for row in range(len(eta)):
            eta[row] += theta[_code(levels, term, row)] * _value(levels, term, row)


@helper
def add_level_sums(levels: Levels, numbers: Floats, sums: Floats) -> None:
    for term in range(len(levels[0])):
        for row in range(len(numbers)):
            sums[_code(levels, term, row)] += numbers[row] * _value(levels, term, row)


@helper
def add_level_products(
    levels: Levels, tile: Floats, bends: Floats, panel: Floats, diagonal: Floats
) -> None:
    """Each category's products with the tile's columns, itself and the categories before it."""
    for term in range(len(levels[0])):
        for row in range(len(bends)):
            code, value = _code(levels, term, row), _value(levels, term, row)
            diagonal[code] += bends[row] * value * value
            for column in range(len(tile)):
                panel[code, column] += tile[0, row] * value * tile[column, row]
        for other in range(term):
            for row in range(len(bends)):
                code, theirs = _code(levels, term, row), _code(levels, other, row)
                if theirs < panel.shape[1]:
                    value = _value(levels, term, row) * _value(levels, other, row)
                    panel[code, theirs] += bends[row] * value


@helper
def _code(levels: Levels, term: int, row: int) -> np.uintp:
    codes, _, start = levels
    return np.uintp(codes[term, np.uintp(start + row)])


@helper
def _value(levels: Levels, term: int, row: int) -> float:
    _, values, start = levels
    return values[term, np.uintp(start + row)] if len(values) else 1.0
