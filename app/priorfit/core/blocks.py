"""Compiled arithmetic on a block of rows. Four lines go together, to share their loads.

A `Block` is a window on a table's contiguous lines, which are its rows or its columns. Its cells
are centred by one number for the line and one for the place along it; one of the two is zero.
"""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.compiled import helper, strict_helper

BLOCK = 256

Four = tuple[float, float, float, float]
# The lines, the first line, the first place along them, and the two centres.
Block = tuple[Floats, int, int, Floats, Floats]


@strict_helper
def _gap(cell: float, center: float) -> float:
    """Never reordered with the product after it, which would lose a timestamp's digits."""
    return cell - center


@helper
def _line(block: Block, line: int) -> tuple[Floats, float]:
    """A line and its centre. Past the end, the last one again."""
    lines, first, start, of_line, _ = block
    line = min(line, len(of_line) - 1)
    return lines[first + line, start:], of_line[line]


@helper
def add_dots(block: Block, vector: Floats, sums: Floats) -> None:
    """Add each line's product with `vector` to that line's sum."""
    of_place, apart = block[4], (len(sums) + 3) // 4
    for line in range(apart):
        (a, at_a), (b, at_b) = _line(block, line), _line(block, line + apart)
        (c, at_c), (d, at_d) = _line(block, line + 2 * apart), _line(block, line + 3 * apart)
        found = (0.0, 0.0, 0.0, 0.0)
        for at in range(len(vector)):
            here = of_place[at]
            gaps = _gap(a[at], here + at_a), _gap(b[at], here + at_b)
            more = _gap(c[at], here + at_c), _gap(d[at], here + at_d)
            found = _plus(found, vector[at], (gaps[0], gaps[1], more[0], more[1]))
        for part in range(4):
            if line + part * apart < len(sums):
                sums[line + part * apart] += found[part]


@helper
def add_picked(block: Block, vector: Floats, used: Indices, sums: Floats) -> None:
    """`add_dots` for a vector that is zero but at `used`."""
    for line in range(len(sums)):
        cells, center = _line(block, line)
        for at in used:
            sums[line] += _gap(cells[at], center + block[4][at]) * vector[at]


@helper
def add_lines(block: Block, multiples: Floats, total: Floats) -> None:
    """Add each line, times its multiple, to `total`."""
    of_place, apart = block[4], (len(multiples) + 3) // 4
    for line in range(apart):
        (a, at_a), (b, at_b) = _line(block, line), _line(block, line + apart)
        (c, at_c), (d, at_d) = _line(block, line + 2 * apart), _line(block, line + 3 * apart)
        by_a, by_b = multiples[line], _or_zero(multiples, line + apart)
        by_c, by_d = _or_zero(multiples, line + 2 * apart), _or_zero(multiples, line + 3 * apart)
        for at in range(len(total) if by_a or by_b or by_c or by_d else 0):
            here = of_place[at]
            first = by_a * _gap(a[at], here + at_a) + by_b * _gap(b[at], here + at_b)
            total[at] += first + by_c * _gap(c[at], here + at_c) + by_d * _gap(d[at], here + at_d)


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
