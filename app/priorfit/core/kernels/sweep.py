"""The one pass over the rows: the deviance, its slope and its curvature, a block at a time.

It is a single compiled call, so threads never wait for each other, and each block is read from
memory once. `lines` is the dense table in whichever orientation is contiguous.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.kernels.blocks import BLOCK, Four, add_dots, add_lines, add_picked, window
from priorfit.core.kernels.compiled import (
    Codes,
    Lines,
    OutLines,
    OutVector,
    Places,
    Vector,
    call_back,
    callback,
    helper,
    kernel,
    strict_helper,
)
from priorfit.core.kernels.levels import add_level_products, add_level_sums, add_levels
from priorfit.core.kernels.tiles import add_products, fill_tile

# The lines of `work`: what a family's `rows` is given, what it returns, and two constants.
TARGET, ANCHOR, ETA, LOSS, PULL, BEND, INFORMATION, ZEROS, ONES = range(9)


def empty_work() -> Floats:
    work = np.zeros((ONES + 1, BLOCK))
    work[ONES] = 1
    return work


@cache
def on_blocks(rows: Callable[[float, float, float, float], Four]) -> Any:
    """A family's `rows`, compiled to run along the lines of `work`."""
    strict_helper(rows)

    def evaluate(work: Floats, shape: float) -> None:
        for at in range(BLOCK):
            found = rows(work[at], work[ANCHOR * BLOCK + at], work[ETA * BLOCK + at], shape)
            work[LOSS * BLOCK + at], work[PULL * BLOCK + at] = found[0], found[1]
            work[BEND * BLOCK + at], work[INFORMATION * BLOCK + at] = found[2], found[3]

    return callback(evaluate, rows)


@kernel
def sweep(
    family: int,
    shape: float,
    expected: bool,
    target: Vector,
    anchor: Vector,
    weights: Vector,
    offset: Vector,
    lines: Lines,
    by_row: bool,
    center: OutVector,
    codes: Codes,
    values: Lines,
    theta: OutVector,
    used: Places,
    first: int,
    last: int,
    work: OutLines,
    tile: OutLines,
    curvatures: OutVector,
    slope: OutVector,
    square: OutLines,
    strip: OutLines,
    diagonal: OutLines,
) -> tuple[float, float]:
    """Returns the deviance and Pearson's sum. An empty `offset`, `curvatures` or `tile` is absent.

    θ is zero at the dense columns that are not `used`. `square` gets the products of the ones and
    the dense columns; `strip` and `diagonal` get those of the categories.
    """
    deviance, pearson, end = 0.0, 0.0, 1 + len(center)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        block = window(lines, by_row, start, center, work[ZEROS, :count])
        levels = codes, values, start, work[ONES]
        eta, pulls = work[ETA, :count], work[PULL, :count]
        bends = work[INFORMATION if expected else BEND, :count]
        for row in range(count):
            at = np.uintp(start + row)
            work[TARGET, row], work[ANCHOR, row] = target[at], anchor[at]
            eta[row] = theta[0] + (offset[at] if len(offset) else 0.0)
        if by_row and 12 * len(used) < len(center):
            add_picked(block, theta[1:end], used, eta)
        elif by_row:
            add_dots(block, theta[1:end], eta)
        else:
            add_lines(block, theta[1:end], eta)
        add_levels(levels, theta, eta)
        call_back(family, work, shape)
        sums = _weigh(weights[start : start + count], work)
        deviance, pearson, slope[0] = deviance + sums[0], pearson + sums[1], slope[0] + sums[2]
        if by_row:
            add_lines(block, pulls, slope[1:end])
        else:
            add_dots(block, pulls, slope[1:end])
        add_level_sums(levels, pulls, slope)
        for row in range(count if len(curvatures) else 0):
            curvatures[np.uintp(start + row)] = bends[row]
        if len(tile):
            fill_tile(block, by_row, bends, tile)
            add_products(tile, count, square)
            add_level_products(levels, tile[:end], bends, strip, diagonal, work[LOSS])
    return deviance, pearson


@helper
def _weigh(weights: Floats, work: Floats) -> tuple[float, float, float]:
    """Weigh the outputs in place. Returns the deviance, Pearson's sum and the total pull."""
    losses, pulls, bends, information = work[LOSS], work[PULL], work[BEND], work[INFORMATION]
    deviance = pearson = total = 0.0
    for row in range(len(weights)):
        weight, pull = weights[row], pulls[row]
        deviance += _weighed(weight, losses[row])
        pearson += _weighed(weight, pull * pull / (information[row] + 1e-100))
        pulls[row], bends[row] = _weighed(weight, pull), _weighed(weight, bends[row])
        information[row] = _weighed(weight, information[row])
        total += pulls[row]
    return deviance, pearson, total


@helper
def _weighed(weight: float, number: float) -> float:
    """A row that is held out may have overflowed."""
    return weight * (number if weight > 0 else 0.0)
