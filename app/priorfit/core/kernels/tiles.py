"""The products of a block's columns with each other, by way of a tile that stays in the cache."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.kernels.blocks import BLOCK, Block, fetch, gap, plus
from priorfit.core.kernels.compiled import helper
from priorfit.core.kernels.instructions import LANES, transpose

BAND = 128


def empty_tile(height: int) -> Floats:
    """Lines that start on a cache line, and are padded so that they do not share its sets."""
    stride = BLOCK + LANES
    buffer = np.zeros(height * stride + LANES)
    skip = -(buffer.__array_interface__["data"][0] // 8) % LANES
    return buffer[skip : skip + height * stride].reshape(height, stride)


@helper
def fill_tile(block: Block, by_row: bool, weights: Floats, tile: Floats) -> None:
    """A line of the tile for the ones and for each column, times the roots of the rows' weights."""
    lines, first, start, of_line, of_place = block
    roots, count, width = tile[0], len(weights), lines.shape[1]
    for row in range(count):
        roots[row] = np.sqrt(weights[row])
    if not by_row:
        for column in range(len(of_line)):
            filled, cells = tile[1 + column], lines[column, start:]
            for row in range(count):
                filled[row] = gap(cells[row], of_line[column]) * roots[row]
    elif min(width, count) < LANES:
        for column in range(width):
            filled, rows = tile[1 + column], lines[first:]
            for row in range(count):
                filled[row] = gap(rows[row, column], of_place[column]) * roots[row]
    else:
        for row in range(0, count, LANES):
            for column in range(0, width, LANES):
                # The last squares overlap the ones before, so as not to pass the edge.
                top, left = min(row, count - LANES), min(column, width - LANES)
                transpose(lines[first + top :], of_place, left, roots[top:], tile[1:], top)


@helper
def add_products(tile: Floats, count: int, square: Floats, upcoming: Floats) -> None:
    """The lower triangle, in bands of columns that fit in the cache. Fetches `upcoming`."""
    step, steps = 0, len(tile) * (len(tile) + 4) // 16
    for band in range(0, len(tile), BAND):
        for top in range(band, len(tile), 4):
            for left in range(band, min(top + 4, band + BAND), 2):
                fetch(upcoming, step, steps)
                _add_eight(tile, count, top, left, square)
                step += 1


@helper
def _add_eight(tile: Floats, count: int, top: int, left: int, square: Floats) -> None:
    """Four columns by two: as many sums as a processor with sixteen registers can hold."""
    t0, t1, t2, t3 = tile[top], tile[top + 1], tile[top + 2], tile[top + 3]
    l0, l1 = tile[left], tile[left + 1]
    a = b = (0.0, 0.0, 0.0, 0.0)
    for row in range(count):
        cells = t0[row], t1[row], t2[row], t3[row]
        a, b = plus(a, l0[row], cells), plus(b, l1[row], cells)
    for down in range(4):
        square[np.uintp(top + down), np.uintp(left)] += a[down]
        square[np.uintp(top + down), np.uintp(left + 1)] += b[down]
