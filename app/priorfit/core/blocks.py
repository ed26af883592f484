"""Compiled arithmetic on a block of rows. Four lines go together, to share their loads.

A `Block` is a window on a table's contiguous lines, which are its rows or its columns. Its cells
are centred by one number for the line and one for the place along it; one of the two is zero.
"""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.compiled import helper, strict_helper

BLOCK = 256

Four = tuple[float, float, float, float]
Places = tuple[int, int, int, int]
# The lines, the first line, the first place along them, and the two centres.
Block = tuple[Floats, int, int, Floats, Floats]


@strict_helper
def _gap(cell: float, center: float) -> float:
    """Never reordered with the product after it, which would lose a timestamp's digits."""
    return cell - center


@helper
def _four_lines(block: Block, line: int, apart: int) -> tuple[Places, Four]:
    """The numbers and centres of four lines. Past the end, the last one comes again."""
    first, of_line = block[1], block[3]
    last = len(of_line) - 1
    b, c, d = min(line + apart, last), min(line + 2 * apart, last), min(line + 3 * apart, last)
    places = first + line, first + b, first + c, first + d
    return places, (of_line[line], of_line[b], of_line[c], of_line[d])


@helper
def add_dots(block: Block, vector: Floats, sums: Floats) -> None:
    """Add each line's product with `vector` to that line's sum."""
    lines, _, start, _, of_place = block
    apart = (len(sums) + 3) // 4
    for line in range(apart):
        (a, b, c, d), centers = _four_lines(block, line, apart)
        found = (0.0, 0.0, 0.0, 0.0)
        for at in range(len(vector)):
            place = np.uintp(start + at)  # unsigned, or Numba checks it for a negative index
            cells = lines[a, place], lines[b, place], lines[c, place], lines[d, place]
            found = _plus(found, vector[at], _gaps(cells, centers, of_place[at]))
        for part in range(4):
            if line + part * apart < len(sums):
                sums[line + part * apart] += found[part]


@helper
def add_picked(block: Block, vector: Floats, used: Indices, sums: Floats) -> None:
    """`add_dots` over rows, for a vector that is zero but at `used`."""
    lines, first, _, _, of_place = block
    for line in range(len(sums)):
        for at in used:
            sums[line] += _gap(lines[first + line, at], of_place[at]) * vector[at]


@helper
def add_lines(block: Block, multiples: Floats, total: Floats) -> None:
    """Add each line, times its multiple, to `total`."""
    lines, _, start, _, of_place = block
    apart = (len(multiples) + 3) // 4
    for line in range(apart):
        (a, b, c, d), centers = _four_lines(block, line, apart)
        by_a, by_b = multiples[line], _or_zero(multiples, line + apart)
        by_c, by_d = _or_zero(multiples, line + 2 * apart), _or_zero(multiples, line + 3 * apart)
        for at in range(len(total) if by_a or by_b or by_c or by_d else 0):
            place = np.uintp(start + at)
            cells = lines[a, place], lines[b, place], lines[c, place], lines[d, place]
            gaps = _gaps(cells, centers, of_place[at])
            total[at] += by_a * gaps[0] + by_b * gaps[1] + by_c * gaps[2] + by_d * gaps[3]


@helper
def _gaps(cells: Four, centers: Four, more: float) -> Four:
    a, b = _gap(cells[0], centers[0] + more), _gap(cells[1], centers[1] + more)
    return a, b, _gap(cells[2], centers[2] + more), _gap(cells[3], centers[3] + more)


@helper
def _or_zero(numbers: Floats, at: int) -> float:
    return float(numbers[at]) if at < len(numbers) else 0.0


@helper
def fill_tile(block: Block, by_row: bool, weights: Floats, tile: Floats) -> None:
    """A line of the tile for the ones and for each column, times the roots of the rows' weights."""
    lines, first, start, of_line, of_place = block
    roots = tile[0]
    for row in range(len(weights)):
        roots[row] = np.sqrt(weights[row])
    for column in range(len(of_place) if by_row else 0):
        filled, rows = tile[1 + column], lines[first:]
        for row in range(len(weights)):
            filled[row] = _gap(rows[row, column], of_place[column]) * roots[row]
    for column in range(0 if by_row else len(of_line)):
        filled, cells = tile[1 + column], lines[column, start:]
        for row in range(len(weights)):
            filled[row] = _gap(cells[row], of_line[column]) * roots[row]


@helper
def add_products(tile: Floats, size: int, count: int, panel: Floats) -> None:
    """The lower triangle, four columns by four, with all sixteen sums held in registers."""
    for top in range(0, size, 4):
        t0, t1, t2, t3 = tile[top], tile[top + 1], tile[top + 2], tile[top + 3]
        for left in range(0, top + 1, 4):
            l0, l1, l2, l3 = tile[left], tile[left + 1], tile[left + 2], tile[left + 3]
            a = b = c = d = (0.0, 0.0, 0.0, 0.0)
            for row in range(count):
                others = l0[row], l1[row], l2[row], l3[row]
                a, b = _plus(a, t0[row], others), _plus(b, t1[row], others)
                c, d = _plus(c, t2[row], others), _plus(d, t3[row], others)
            sums = a, b, c, d
            for down in range(min(4, size - top)):
                for across in range(min(4, size - left)):
                    panel[top + down, left + across] += sums[down][across]


@helper
def _plus(sums: Four, by: float, x: Four) -> Four:
    return sums[0] + by * x[0], sums[1] + by * x[1], sums[2] + by * x[2], sums[3] + by * x[3]
