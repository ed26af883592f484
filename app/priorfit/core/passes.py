"""The loops over rows that NumPy cannot do in one pass."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.compiled import helper, kernel, reads, writes
from priorfit.core.threads import in_parallel, spans

# Up to this many columns a tile stays in cache, and beats BLAS's syrk by up to 2.5 times.
TILE_COLUMNS = 256
TILE_ROWS = 384

Four = tuple[float, float, float, float]


class Scan(NamedTuple):
    """Each column's range, and its weighted sum and sum of squares about a centre."""

    lowest: Floats
    highest: Floats
    total: Floats
    squares: Floats


def scan(table: Floats, weights: Floats, center: Floats) -> Scan:
    """One pass over a table. A cell that is not finite makes its column's total so."""

    def scan_share(rows: slice) -> Floats:
        found = np.zeros((4, table.shape[1]))
        found[0], found[1] = np.inf, -np.inf
        if table.flags.c_contiguous:
            _scan_rows(table[rows], weights[rows], center, found)
        else:
            _scan_columns(table[rows], weights[rows], center, found)
        return found

    first, *others = in_parallel(scan_share, spans(len(table), table.size))
    for other in others:
        first[0], first[1] = np.minimum(first[0], other[0]), np.maximum(first[1], other[1])
        first[2:] += other[2:]
    return Scan(*first)


@kernel(reads(2), reads(1), reads(1), writes(2))
def _scan_rows(table: Floats, weights: Floats, center: Floats, found: Floats) -> None:
    lowest, highest, total, squares = found[0], found[1], found[2], found[3]
    for row in range(table.shape[0]):
        weight, cells = weights[row], table[row]
        for column in range(len(cells)):
            cell = cells[column]
            lowest[column] = cell if cell < lowest[column] else lowest[column]
            highest[column] = cell if cell > highest[column] else highest[column]
        for column in range(len(cells)):
            gap = cells[column] - center[column]
            total[column] += weight * gap
            squares[column] += weight * gap * gap


@kernel(reads(2, "A"), reads(1), reads(1), writes(2))
def _scan_columns(table: Floats, weights: Floats, center: Floats, found: Floats) -> None:
    for column in range(table.shape[1]):
        lowest, highest, total, squares = np.inf, -np.inf, 0.0, 0.0
        for row in range(table.shape[0]):
            cell = table[row, column]
            lowest = cell if cell < lowest else lowest
            highest = cell if cell > highest else highest
            gap = cell - center[column]
            total += weights[row] * gap
            squares += weights[row] * gap * gap
        found[0, column], found[1, column] = lowest, highest
        found[2, column], found[3, column] = total, squares


def add_dense_products(dense: Floats, weights: Floats, panel: Floats) -> None:
    """Add the lower triangle of [1, dense]ᵀ W [1, dense] to the top left of `panel`."""
    end = 1 + dense.shape[1]
    if 1 < end <= TILE_COLUMNS:
        _add_tiles(dense, np.sqrt(weights), panel)
        return
    panel[0, 0] += weights.sum()
    if end > 1:
        scaled = dense * np.sqrt(weights)[:, None]
        panel[1:end, 0] += weights @ dense
        panel[1:end, 1:end] += scaled.T @ scaled


@kernel(reads(2, "A"), reads(1), writes(2))
def _add_tiles(dense: Floats, roots: Floats, panel: Floats) -> None:
    size = 1 + dense.shape[1]
    padded, stride = size + -size % 4, TILE_ROWS + 8
    buffer = np.zeros(padded * stride + 8)
    skip = -(np.intp(buffer.ctypes.data) // 8) % 8  # to the start of a cache line
    tile = buffer[skip : skip + padded * stride].reshape(padded, stride)
    for start in range(0, len(roots), TILE_ROWS):
        count = min(TILE_ROWS, len(roots) - start)
        rows, scales = dense[start : start + count], roots[start : start + count]
        for row in range(count):
            tile[0, row] = scales[row]
        for column in range(1, size):
            for row in range(count):
                tile[column, row] = rows[row, column - 1] * scales[row]
        for top in range(0, size, 4):
            for left in range(0, top + 1, 4):
                block = _products(tile, top, left, count)
                for down in range(min(4, size - top)):
                    for across in range(min(4, size - left)):
                        panel[top + down, left + across] += block[down][across]


@helper
def _products(tile: Floats, top: int, left: int, count: int) -> tuple[Four, Four, Four, Four]:
    """Four columns times four others, with all sixteen sums held in registers."""
    a = b = c = d = (0.0, 0.0, 0.0, 0.0)
    for row in range(count):
        others = tile[left, row], tile[left + 1, row], tile[left + 2, row], tile[left + 3, row]
        a, b = _plus(a, tile[top, row], others), _plus(b, tile[top + 1, row], others)
        c, d = _plus(c, tile[top + 2, row], others), _plus(d, tile[top + 3, row], others)
    return a, b, c, d


@helper
def _plus(sums: Four, by: float, x: Four) -> Four:
    return sums[0] + by * x[0], sums[1] + by * x[1], sums[2] + by * x[2], sums[3] + by * x[3]


@kernel(reads(1, dtype="intp"), reads(1), reads(1), reads(2, "A"), writes(2), writes(1))
def add_coded_rows(
    codes: Indices, weights: Floats, squares: Floats, dense: Floats, panel: Floats, diagonal: Floats
) -> None:
    for row in range(len(codes)):
        if codes[row] < len(panel):
            diagonal[codes[row]] += squares[row]
            panel[codes[row], 0] += weights[row]
            for column in range(dense.shape[1]):
                panel[codes[row], 1 + column] += weights[row] * dense[row, column]


@kernel(reads(1, dtype="intp"), reads(1, dtype="intp"), reads(1), writes(2))
def add_coded_pairs(codes: Indices, others: Indices, weights: Floats, panel: Floats) -> None:
    for row in range(len(codes)):
        if codes[row] < len(panel) and others[row] < len(panel):
            panel[codes[row], others[row]] += weights[row]
