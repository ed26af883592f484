"""Arithmetic on a block's categories: a line of `codes` for each term, and one of `values`.

A code past the last column stands for none, and each vector has a spare place for it. Empty
`values` are all 1.
"""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.kernels.blocks import BLOCK
from priorfit.core.kernels.compiled import (
    Codes,
    Lines,
    OutVector,
    Vector,
    helper,
    kernel,
)

# The codes, the values, the block's first row, and a block of ones.
Levels = tuple[Codes, Floats, int, Floats]


def level_sums(codes: Codes, values: Floats | None, numbers: Floats, size: int) -> Floats:
    """Each of `size` columns' product with `numbers`, or zero where it is not a category's."""
    sums = np.zeros(size + 1)
    if len(codes):
        _add_all_sums(
            codes, np.empty((0, 0)) if values is None else values, np.ones(BLOCK), numbers, sums
        )
    return sums[:-1]


@kernel
def _add_all_sums(
    codes: Codes, values: Lines, ones: OutVector, numbers: Vector, sums: OutVector
) -> None:
    for start in range(0, len(numbers), BLOCK):
        add_level_sums((codes, values, start, ones), numbers[start : start + BLOCK], sums)


@helper
def add_levels(levels: Levels, theta: Floats, eta: Floats) -> None:
    for term in range(len(levels[0])):
        codes, values = _term(levels, term)
        for row in range(len(eta)):
            eta[row] += theta[np.uintp(codes[row])] * values[row]


@helper
def add_level_sums(levels: Levels, numbers: Floats, sums: Floats) -> None:
    for term in range(len(levels[0])):
        codes, values = _term(levels, term)
        for row in range(len(numbers)):
            sums[np.uintp(codes[row])] += numbers[row] * values[row]


@helper
def add_level_products(
    levels: Levels, tile: Floats, bends: Floats, strip: Floats, diagonal: Floats, scaled: Floats
) -> None:
    """Each category's products with the tile's columns, itself and the categories before it.

    `strip` and `diagonal` start at the first category, which follows the tile's last column. The
    last lines are the tail's, whose products with each other go further along `diagonal`.
    """
    first, count = len(tile), len(bends)
    for term in range(len(levels[0])):
        codes, values = _term(levels, term)
        for row in range(count):
            scaled[row] = tile[0, row] * values[row]
        for row in range(count):
            place = np.uintp(codes[row] - first)
            diagonal[place, 0] += scaled[row] * scaled[row]
            strip[place, 0] += scaled[row] * tile[0, row]
        for column in range(1, len(tile)):
            for row in range(count):
                strip[np.uintp(codes[row] - first), column] += scaled[row] * tile[column, row]
        for other in range(term):
            theirs, their_values = _term(levels, other)
            for row in range(count):
                scaled[row] = bends[row] * values[row] * their_values[row]
            in_tail = other >= len(levels[0]) - diagonal.shape[1]
            for row in range(count if in_tail else 0):
                diagonal[np.uintp(codes[row] - first), term - other] += scaled[row]
            _add_pairs(strip, first, codes, theirs, scaled[: 0 if in_tail else count])


@helper
def _add_pairs(strip: Floats, first: int, codes: Codes, theirs: Codes, products: Floats) -> None:
    for row in range(len(products)):
        if theirs[row] < strip.shape[1]:
            strip[np.uintp(codes[row] - first), np.uintp(theirs[row])] += products[row]


@helper
def _term(levels: Levels, term: int) -> tuple[Codes, Floats]:
    codes, values, start, ones = levels
    return codes[term, start:], values[term, start:] if len(values) else ones
