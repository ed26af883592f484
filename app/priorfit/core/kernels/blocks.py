"""Arithmetic on a block of rows: its dense cells, their products, and its categories.

A `Block` is a window on a table's contiguous lines, which are its rows or its columns.
Four lines go together, to share their loads. Products are taken in a tile that stays in the cache.

`Levels` have a line of `codes` for each term, and one of `values`, or none if all are 1. A code
past the last column stands for none, and each array has a spare place for it.
"""

from typing import Any

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.kernels.compiled import Codes, Out, Vector, helper, kernel, strict_helper

BLOCK, BAND = 256, 128  # rows; and columns whose tile fits in the cache
CACHE_LINE = 64  # bytes

Four = tuple[float, float, float, float]
FourPlaces = tuple[Any, Any, Any, Any]
# The lines, whether they are rows, the first row, and the columns' centres.
Block = tuple[Floats, bool, int, Floats]
# The codes, the values, the block's first row, and a block of ones.
Levels = tuple[Codes, Floats, int, Floats]


@strict_helper
def gap(cell: float, center: float) -> float:
    """Never reordered with the product after it, which would lose a timestamp's digits."""
    return cell - center


@helper
def four_places(count: int, first: int) -> FourPlaces:
    """Lines a quarter of the way apart, which memory serves side by side. The first may repeat."""
    apart = (count + 3) // 4
    b, c, d = first + apart, first + 2 * apart, first + 3 * apart
    return first, b if b < count else first, c if c < count else first, d if d < count else first


@helper
def four_numbers(numbers: Any, places: FourPlaces) -> Four:
    """With zero for a repeat."""
    a, b, c, d = places
    return numbers[a], numbers[b] * (b != a), numbers[c] * (c != a), numbers[d] * (d != a)


@helper
def nonzero(numbers: Floats, room: Indices) -> int:
    """Put their places at the start of `room`, and count them."""
    count = 0
    for place in range(len(numbers)):
        room[np.uintp(count)] = place
        count += numbers[place] != 0
    return count


@helper
def _four_lines(lines: Indices, first: int) -> FourPlaces:
    a, b, c, d = four_places(len(lines), first)
    a, b, c, d = lines[np.uintp(a)], lines[np.uintp(b)], lines[np.uintp(c)], lines[np.uintp(d)]
    return np.uintp(a), np.uintp(b), np.uintp(c), np.uintp(d)  # or Numba checks their signs


@helper
def _four_gaps(block: Block, lines: FourPlaces, mids: Four, at: Any) -> Four:
    table, by_row, start, center = block
    if by_row:
        mids = center[at], center[at], center[at], center[at]
    first, place = np.uintp(start * by_row), np.uintp(start * (not by_row)) + np.uintp(at)
    return (
        gap(table[first + lines[0], place], mids[0]),
        gap(table[first + lines[1], place], mids[1]),
        gap(table[first + lines[2], place], mids[2]),
        gap(table[first + lines[3], place], mids[3]),
    )


@helper
def add_dots(block: Block, lines: Indices, vector: Floats, sums: Floats) -> None:
    """Add each of these lines' product with `vector` to that line's sum."""
    for first in range((len(lines) + 3) // 4):
        a, b, c, d = four = _four_lines(lines, first)
        found = four_numbers(sums, four)
        mids = (0.0, 0.0, 0.0, 0.0) if block[1] else four_numbers(block[3], four)
        for at in range(len(vector)):
            found = plus(found, vector[at], _four_gaps(block, four, mids, at))
        sums[d], sums[c], sums[b], sums[a] = found[3], found[2], found[1], found[0]


@helper
def add_lines(block: Block, lines: Indices, multiples: Floats, total: Floats) -> None:
    """Add each of these lines, times its multiple, to `total`."""
    for first in range((len(lines) + 3) // 4):
        four = _four_lines(lines, first)
        by = four_numbers(multiples, four)
        mids = (0.0, 0.0, 0.0, 0.0) if block[1] else four_numbers(block[3], four)
        for at in range(len(total)):
            total[at] += dot(by, _four_gaps(block, four, mids, at))


@helper
def plus(sums: Four, by: float, x: Four) -> Four:
    return sums[0] + by * x[0], sums[1] + by * x[1], sums[2] + by * x[2], sums[3] + by * x[3]


@helper
def dot(x: Four, y: Four) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]


def empty_tile(height: int, dtype: str) -> Floats:
    """Lines that start on a cache line, and are padded so that they do not share its sets."""
    stride = BLOCK * np.dtype(dtype).itemsize + CACHE_LINE
    buffer = np.zeros(height * stride + CACHE_LINE, np.uint8)
    skip = -buffer.__array_interface__["data"][0] % CACHE_LINE
    return buffer[skip : skip + height * stride].reshape(height, stride).view(dtype)


@helper
def fill_tile(block: Block, columns: Indices, weights: Floats, tile: Floats) -> None:
    """A line for the ones and for each of the `columns`, times the roots of the rows' weights."""
    lines, by_row, start, center = block
    roots, count = tile[0], len(weights)
    for row in range(count):
        roots[row] = np.sqrt(weights[row])
    for place in range(0 if by_row else len(columns)):
        filled, cells, mid = tile[1 + place], lines[columns[place], start:], center[columns[place]]
        for row in range(count):
            filled[row] = gap(cells[row], mid) * roots[row]
    # Four rows go together, so that the table is read in order and the stores are neighbours.
    for row in range(0, count if by_row else 0, 4):
        b, c, d = min(row + 1, count - 1), min(row + 2, count - 1), min(row + 3, count - 1)
        rows = np.uintp(row), np.uintp(b), np.uintp(c), np.uintp(d)
        by = roots[row], roots[row + 1], roots[row + 2], roots[row + 3]
        for place in range(len(columns)):
            filled = tile[1 + place, row:]
            gaps = _four_gaps(block, rows, (0.0, 0.0, 0.0, 0.0), np.uintp(columns[place]))
            for part in range(4):
                filled[part] = gaps[part] * by[part]


@helper
def add_products(tile: Floats, count: int, square: Floats) -> None:
    """The lower triangle, in bands of columns that fit in the cache."""
    for band in range(0, len(tile), BAND):
        for top in range(band, len(tile), 4):
            for left in range(band, min(top + 4, band + BAND), 2):
                _add_eight(tile, count, top, left, square)


@helper
def _add_eight(tile: Floats, count: int, top: int, left: int, square: Floats) -> None:
    """Four columns by two: as many sums as a processor with sixteen registers can hold."""
    t0, t1, t2, t3 = tile[top], tile[top + 1], tile[top + 2], tile[top + 3]
    l0, l1 = tile[left], tile[left + 1]
    zero: Any = tile.dtype.type(0)
    a = b = (zero, zero, zero, zero)
    for row in range(count):
        cells = t0[row], t1[row], t2[row], t3[row]
        a, b = plus(a, l0[row], cells), plus(b, l1[row], cells)
    for down in range(4):
        square[np.uintp(top + down), np.uintp(left)] += a[down]
        square[np.uintp(top + down), np.uintp(left + 1)] += b[down]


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
    levels: Levels, tile: Floats, bends: Floats, panel: Floats, diagonal: Floats, scaled: Floats
) -> None:
    """Each category's products with the tile's columns, itself and the categories before it.

    The last lines are the tail's, whose products with each other go further along `diagonal`.
    """
    count = len(bends)
    for term in range(len(levels[0])):
        codes, values = _term(levels, term)
        for row in range(count):
            cell = scaled[row] = tile[0, row] * values[row]
            diagonal[np.uintp(codes[row]), 0] += cell * cell
            panel[np.uintp(codes[row]), 0] += cell * tile[0, row]
        for column in range(1, len(tile)):
            for row in range(count):
                panel[np.uintp(codes[row]), column] += scaled[row] * tile[column, row]
        for row in range(count):
            scaled[row] = bends[row] * values[row]
        for other in range(term):
            theirs, their_values = _term(levels, other)
            in_tail = other >= len(levels[0]) - diagonal.shape[1]
            for row in range(count if in_tail else 0):
                diagonal[np.uintp(codes[row]), term - other] += scaled[row] * their_values[row]
            for row in range(0 if in_tail else count):
                own, their = np.uintp(codes[row]), np.uintp(theirs[row])
                if their < np.uintp(panel.shape[1]):
                    panel[own, their] += scaled[row] * their_values[row]


@helper
def _term(levels: Levels, term: int) -> tuple[Codes, Floats]:
    codes, values, start, ones = levels
    return codes[term, start:], values[term, start:] if len(values) else ones


def level_sums(codes: Codes, values: Floats | None, numbers: Floats, size: int) -> Floats:
    """Each of `size` columns' product with `numbers`, or zero where it is not a category's."""
    sums = np.zeros(size + 1)
    for term, line in enumerate(codes):
        _add_by_code(line[None], numbers if values is None else numbers * values[term], sums)
    return sums[:-1]


@kernel
def _add_by_code(codes: Codes, numbers: Vector, sums: Out[Vector]) -> None:
    for row, number in enumerate(numbers):
        sums[np.uintp(codes[0, row])] += number
