"""The one pass over the rows: the deviance, its slope and its curvature, a block at a time.

Each core's share is a single compiled call, so threads never wait for each other, and each block
is read from memory once.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from priorfit.core.arrays import Floats
from priorfit.core.kernels import blocks, compiled
from priorfit.core.kernels.blocks import BLOCK
from priorfit.core.kernels.compiled import Codes, Lines, Out, Places, Vector, helper, kernel
from priorfit.core.linalg.gram import StoredGram, columns_in
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.threads import in_parallel

# The lines of `work`: what a family's `derivatives` is given, what it returns, and ones.
TARGET, ANCHOR, ETA, LOSS, PULL, BEND, INFORMATION, ONES = range(8)
# Single precision serves for correlations with no smaller eigenvalue, and squares in this range.
LEAST_EIGENVALUE, SINGLE_RANGE = 1e-3, 1e25
_NO_VECTOR, _NO_LINES, _NO_SINGLES = np.empty(0), np.empty((0, 0)), np.empty((0, 0), np.float32)

# A row's deviance, slope, curvature, and the curvature's expectation.
Derivatives = tuple[Any, Any, Any, Any]


def squared_error(target: Any, anchor: Any, eta: Any, shape: float) -> Derivatives:
    residual = target - eta
    return residual * residual, residual, 1.0, 1.0


class Outcomes(NamedTuple):
    derivatives: Callable[[Any, Any, Any, float], Derivatives]
    shape: float
    target: Floats
    anchor: Floats
    weights: Floats
    offset: Floats | None = None
    expected: bool = False  # a row's curvature is Fisher's information


class RowSums(NamedTuple):
    deviance: float
    pearson: float
    slope: Floats
    gram: StoredGram | None


def total_rows(
    matrix: Matrix,
    outcomes: Outcomes,
    theta: Floats,
    with_gram: bool = False,
    curvatures: Floats = _NO_VECTOR,
) -> RowSums:
    """The deviance at θ with its derivatives. Each row's curvature goes into any `curvatures`."""
    dense, size, end = matrix.dense, matrix.size, matrix.coded
    *middle, (_, width) = matrix.runs or [(0, 1)]
    is_sparse = with_gram and matrix.has_few_products
    if (middle or is_sparse) and with_gram and not len(curvatures):
        curvatures = np.empty(matrix.rows)
    if is_sparse:
        sums = total_rows(matrix, outcomes, theta, False, curvatures)
        return sums._replace(gram=_sparse_gram(matrix, curvatures))
    family = on_blocks(outcomes.derivatives).address, float(outcomes.shape), bool(outcomes.expected)
    offset = _NO_VECTOR if outcomes.offset is None else outcomes.offset
    observed = outcomes.target, outcomes.anchor, outcomes.weights, offset
    by_row = not dense.flags.f_contiguous
    lines = np.ascontiguousarray(dense) if by_row else dense.T
    values = _NO_LINES if matrix.values is None else matrix.values
    table = lines, by_row, matrix.origin, matrix.codes, values
    curved = np.arange(end) if matrix.curved is None else matrix.curved
    point = np.concatenate([theta, [0.0]]), bool(np.count_nonzero(theta[1:end])), curved[1:] - 1
    height, single = (len(curved) + -len(curved) % 4) * with_gram, with_gram and matrix.single
    count, head = size - end + len(curved), matrix.head - end + len(curved)
    levels, inputs = max(count + 1, height) * with_gram, (family, observed, table, point)

    def total_share(share: slice) -> list[Floats]:
        tile = blocks.empty_tile(height, "f" if single else "d") if with_gram else _NO_LINES
        work = np.zeros((ONES + 1, BLOCK)), np.empty(max(BLOCK, end), np.intp), np.arange(end - 1)
        room = (*work, _NO_LINES, tile) if single else (*work, tile, _NO_SINGLES)
        sums = np.zeros(size + 1), np.zeros((levels, max(head, height))), np.zeros((levels, width))
        totals = _sweep(*inputs, (share.start, share.stop, matrix.sampled), room, curvatures, sums)
        return [np.array(totals), *sums]

    more_cells = height**2 // 64 + with_gram * 3 * len(matrix.codes) ** 2
    found, *others = in_parallel(total_share, matrix.shares(more_cells, size + levels * head))
    for other in others:
        for total, part in zip(found, other, strict=True):
            total += part
    (deviance, pearson), slope, lower, diagonal = found
    if not with_gram:
        return RowSums(float(deviance), float(pearson), slope[:-1], None)
    _mirror(lower, diagonal, head, height)
    panel = np.ascontiguousarray(lower[:count, :head])
    if single and not _suits_singles(panel):
        matrix.single = False
        return total_rows(matrix, outcomes, theta, with_gram, curvatures)
    if count < size:
        among, panel = panel, np.zeros((size, size))
        panel[np.ix_(curved, curved)] = among
    tail = _squares(diagonal[head + columns_in(middle) : count])
    gram = StoredGram(panel, tail, _links(matrix, curvatures) if middle else None, tuple(middle))
    return RowSums(float(deviance), float(pearson), slope[:-1], gram)


def _sparse_gram(matrix: Matrix, curvatures: Floats) -> StoredGram:
    cells, head = matrix.as_sparse, matrix.head
    whole = sparse.csr_array((cells * curvatures[:, None]).T) @ cells
    return StoredGram.of(whole[:, :head], whole[head:, head:], matrix.runs)


def _suits_singles(square: Floats) -> bool:
    """Whether rounding of a part in ten million leaves it right in every direction."""
    diagonal = square.diagonal()
    if not ((diagonal > 1 / SINGLE_RANGE) & (diagonal < SINGLE_RANGE)).all():
        return False
    return not lapack.dpotrf((square - np.diag(LEAST_EIGENVALUE * diagonal)).T)[1]


def _links(matrix: Matrix, curvatures: Floats) -> sparse.csr_array:
    """As in `StoredGram`: the products of each middle line with itself and all later ones."""
    lines, size = sum(width for _, width in matrix.runs), matrix.size - matrix.head
    codes = matrix.codes[-lines:] - np.int32(matrix.head)
    values = (codes < size) * (1.0 if matrix.values is None else matrix.values[-lines:])
    codes = np.minimum(codes, size - 1)
    links: sparse.csr_array = sparse.csr_array((size, size))
    for line in range(lines - matrix.runs[-1][1]):
        products = values[line:] * (values[line] * curvatures)
        products[0] /= 2
        places = codes[line:].ravel(), np.tile(codes[line], lines - line)
        links = links + sparse.csr_array((products.ravel(), places), (size, size))
    return links


def _squares(bands: Floats) -> Floats:
    """Each level's square, from each column's products with itself and the ones before it."""
    effects = np.arange(width := bands.shape[1])
    later, apart = np.maximum.outer(effects, effects), np.abs(effects[:, None] - effects)
    return bands.reshape(-1, width, width)[:, later, apart]


def products(matrix: Matrix, weights: Floats, vector: Floats, with_gram: bool) -> RowSums:
    """Zᵀ W Z `vector` as the slope, and Zᵀ W Z itself if it is wanted."""
    zeros = np.zeros(matrix.rows)
    outcomes = Outcomes(squared_error, 0.0, zeros, zeros, weights)
    return total_rows(matrix, outcomes, -vector, with_gram)


def column_sums(matrix: Matrix, values: Floats) -> Floats:
    """Zᵀ `values`."""
    outcomes = Outcomes(squared_error, 0.0, values, values, np.ones(matrix.rows))
    return total_rows(matrix, outcomes, np.zeros(matrix.size)).slope


@cache
def on_blocks(rows: Callable[..., Derivatives]) -> Any:
    """A family's `derivatives`, compiled to run along the lines of `work`."""
    compiled.strict_helper(rows)

    def evaluate(work: Floats, shape: float) -> None:
        for at in range(BLOCK):
            found = rows(work[at], work[ANCHOR * BLOCK + at], work[ETA * BLOCK + at], shape)
            work[LOSS * BLOCK + at], work[PULL * BLOCK + at] = found[0], found[1]
            work[BEND * BLOCK + at], work[INFORMATION * BLOCK + at] = found[2], found[3]

    return compiled.callback(evaluate, rows)


@kernel
def _sweep(
    family: tuple[int, float, bool],
    observed: tuple[Vector, Vector, Vector, Vector],
    table: tuple[Lines, bool, Out[Vector], Codes, Lines],
    point: tuple[Out[Vector], bool, Places],
    span: tuple[int, int, float],
    room: tuple[Out[Lines], Out[Places], Places, Out[Lines], Out[Annotated[Floats, "float32", 2]]],
    curvatures: Out[Vector],
    sums: tuple[Out[Vector], Out[Lines], Out[Lines]],
) -> tuple[float, float]:
    """Returns the deviance and Pearson's sum. An empty `offset`, `curvatures` or tile is absent.

    `lines` is the dense table in whichever orientation is contiguous. Only its `curved`
    columns are multiplied together, and θ is zero at all of them unless it `moves`.
    """
    (address, shape, expected), (target, anchor, weights, offset) = family, observed
    (lines, by_row, center, codes, values), (theta, moves, curved) = table, point
    (first, last, sampled), (slope, panel, diagonal) = span, sums
    work, places, every, tile, single_tile = room
    deviance, pearson, end, work[ONES] = 0.0, 0.0, 1 + len(center), 1.0
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        block, own = (lines, by_row, start, center), weights[start : start + count]
        levels = codes, values, start, work[ONES]
        eta, pulls = work[ETA, :count], work[PULL, :count]
        bends = work[INFORMATION if expected else BEND, :count]
        for row in range(count):
            at = np.uintp(start + row)
            work[TARGET, row], work[ANCHOR, row] = target[at], anchor[at]
            eta[row] = theta[0] + (offset[at] if len(offset) else 0.0)
        # Rows that are held out, and columns that have no coefficient, are skipped.
        used = places[: blocks.nonzero(own if by_row else theta[1:end], places)]
        if not by_row:
            blocks.add_lines(block, used, theta[1:end], eta)
        elif moves:
            blocks.add_dots(block, used, theta[1:end], eta)
        blocks.add_levels(levels, theta, eta)
        compiled.call_back(address, work, shape)
        loss, chi, pull = _weigh(own, work)
        deviance, pearson, slope[0] = deviance + loss, pearson + chi, slope[0] + pull
        if by_row:
            blocks.add_lines(block, used, pulls, slope[1:end])
        else:
            blocks.add_dots(block, every, pulls, slope[1:end])
        blocks.add_level_sums(levels, pulls, slope)
        for row in range(count if len(curvatures) else 0):
            curvatures[np.uintp(start + row)] = bends[row]
        if len(tile):
            blocks.fill_tile(block, curved, bends, tile)
            blocks.add_products(tile, count, panel)
            blocks.add_level_products(levels, tile[:end], bends, panel, diagonal, work[LOSS])
        if len(single_tile):
            some = bends[: max(int(sampled * count), 1)]
            for row in range(len(some)):
                some[row] *= count / len(some)
            blocks.fill_tile(block, curved, some, single_tile)
            blocks.add_products(single_tile, len(some), panel)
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


@kernel
def _mirror(panel: Out[Lines], diagonal: Lines, head: int, tiled: int) -> None:
    """Fill in the categories' diagonal, and the upper triangle, which is zero past the tile's."""
    for row in range(head):
        cells = panel[row]
        cells[row] += diagonal[row, 0]
        for column in range(row):
            if cells[column] or row < tiled:  # A write down a column misses the cache.
                panel[column, row] = cells[column]
