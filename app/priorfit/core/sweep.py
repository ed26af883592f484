"""The one pass over the rows: the deviance, its slope and its curvature, a block at a time.

It is a single compiled call, so threads never wait for each other, and each block is read from
memory once. `lines` is the dense table in whichever orientation is contiguous.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Floats, Indices
from priorfit.core.blocks import (
    BLOCK,
    Block,
    Four,
    add_dots,
    add_lines,
    add_picked,
    add_products,
    fill_tile,
)
from priorfit.core.compiled import (
    COUNT,
    FLAG,
    NUMBER,
    ROW_FUNCTION,
    helper,
    kernel,
    reads,
    writes,
)

Codes = NDArray[np.int32]


@kernel(
    *(ROW_FUNCTION, NUMBER, FLAG),
    *(reads(2), FLAG, writes(1), reads(2, dtype="int32"), reads(2)),
    *(reads(1), reads(1), reads(1), reads(1), reads(1), COUNT, COUNT),
    *(writes(1), writes(1), writes(2), writes(1)),
)
def sweep(
    family: Callable[[float, float, float, float], Four],
    shape: float,
    expected: bool,
    lines: Floats,
    by_row: bool,
    center: Floats,
    codes: Codes,
    values: Floats,
    theta: Floats,
    target: Floats,
    anchor: Floats,
    weights: Floats,
    offset: Floats,
    first: int,
    last: int,
    slope: Floats,
    curvatures: Floats,
    panel: Floats,
    diagonal: Floats,
) -> tuple[float, float]:
    """Returns the deviance and Pearson's sum. An empty `offset`, `values` or `panel` is absent."""
    deviance, pearson, end = 0.0, 0.0, 1 + len(center)
    eta, pulls, zeros = np.empty(BLOCK), np.empty(BLOCK), np.zeros(BLOCK)
    tile = _aligned(end + -end % 4 if len(panel) else 0)
    used = np.flatnonzero(theta[1:end])
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        block = _window(lines, by_row, start, center, zeros[:count])
        for row in range(count):
            eta[row] = theta[0] + (offset[start + row] if len(offset) else 0)
        _add_dense(block, by_row, theta[1:end], used, eta[:count])
        _add_levels(codes, values, start, theta, eta[:count])
        for row in range(count):
            at, weight = start + row, weights[start + row]
            loss, pull, bend, information = (
                family(target[at], anchor[at], eta[row], shape)
                if weight > 0
                else (0.0, 0.0, 0.0, 0.0)
            )
            deviance += weight * loss
            pearson += weight * pull * pull / (information + 1e-100)
            pulls[row], curvatures[at] = weight * pull, weight * (information if expected else bend)
        _add_slope(block, by_row, pulls[:count], slope[:end])
        _add_level_slopes(codes, values, start, pulls[:count], slope)
        if len(panel):
            bends = curvatures[start : start + count]
            fill_tile(block, by_row, bends, tile)
            add_products(tile, end, count, panel)
            _add_level_products(codes, values, start, tile[:end], bends, panel, diagonal)
    return deviance, pearson


@helper
def _aligned(height: int) -> Floats:
    """Lines that start on a cache line, and are padded so that they do not share its sets."""
    stride = BLOCK + 8
    buffer = np.zeros(height * stride + 8)
    skip = -(np.intp(buffer.ctypes.data) // 8) % 8
    return buffer[skip : skip + height * stride].reshape(height, stride)


@helper
def _window(lines: Floats, by_row: bool, start: int, center: Floats, zeros: Floats) -> Block:
    of_line, of_place = (zeros, center) if by_row else (center, zeros)
    return lines, start * by_row, start * (not by_row), of_line, of_place


@helper
def _add_dense(block: Block, by_row: bool, theta: Floats, used: Indices, eta: Floats) -> None:
    if not by_row:
        add_lines(block, theta, eta)
    elif 12 * len(used) > len(theta):
        add_dots(block, theta, eta)
    else:
        add_picked(block, theta, used, eta)


@helper
def _add_slope(block: Block, by_row: bool, pulls: Floats, slope: Floats) -> None:
    total = 0.0
    for row in range(len(pulls)):
        total += pulls[row]
    slope[0] += total
    if by_row:
        add_lines(block, pulls, slope[1:])
    else:
        add_dots(block, pulls, slope[1:])


@helper
def _add_levels(codes: Codes, values: Floats, start: int, theta: Floats, eta: Floats) -> None:
    for term in range(len(codes)):
        own = codes[term, start:]
        for row in range(len(eta)):
            eta[row] += theta[np.uintp(own[row])] * _value(values, term, start + row)


@helper
def _add_level_slopes(
    codes: Codes, values: Floats, start: int, pulls: Floats, slope: Floats
) -> None:
    for term in range(len(codes)):
        own = codes[term, start:]
        for row in range(len(pulls)):
            slope[np.uintp(own[row])] += pulls[row] * _value(values, term, start + row)


@helper
def _add_level_products(
    codes: Codes,
    values: Floats,
    start: int,
    tile: Floats,
    bends: Floats,
    panel: Floats,
    diagonal: Floats,
) -> None:
    """Each category's products with the tile's columns, itself and the categories before it."""
    for term in range(len(codes)):
        own = codes[term, start:]
        for row in range(len(bends)):
            if own[row] < len(panel):
                code, value = np.uintp(own[row]), _value(values, term, start + row)
                diagonal[code] += bends[row] * value * value
                for column in range(len(tile)):
                    panel[code, column] += tile[0, row] * value * tile[column, row]
        for other in range(term):
            theirs = codes[other, start:]
            for row in range(len(bends)):
                if own[row] < len(panel) and theirs[row] < len(panel):
                    value = _value(values, term, start + row) * _value(values, other, start + row)
                    panel[np.uintp(own[row]), np.uintp(theirs[row])] += bends[row] * value


@helper
def _value(values: Floats, term: int, row: int) -> float:
    return float(values[term, row]) if len(values) else 1.0
