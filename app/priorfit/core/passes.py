"""Passes over a matrix's rows, on all cores."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.families import Family, Gaussian
from priorfit.core.gram import StoredGram
from priorfit.core.kernels.squares import assemble
from priorfit.core.kernels.sweep import empty_work, on_blocks, sweep
from priorfit.core.kernels.tiles import empty_tile
from priorfit.core.matrix import Matrix
from priorfit.core.threads import in_parallel

_NO_VECTOR, _NO_TABLE = np.empty(0), np.empty((0, 0))


class Outcomes(NamedTuple):
    family: Family
    target: Floats
    anchor: Floats
    weights: Floats
    offset: Floats | None = None
    expected: bool = False  # a row's curvature is Fisher's information


class Totals(NamedTuple):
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
) -> Totals:
    """The deviance at θ with its derivatives. Each row's curvature goes into any `curvatures`."""
    family, dense, size, end = outcomes.family, matrix.dense, matrix.size, matrix.coded
    by_row = not dense.flags.f_contiguous
    inputs = (
        on_blocks(family.rows).address,
        family.shape,
        outcomes.expected,
        outcomes.target,
        outcomes.anchor,
        outcomes.weights,
        _NO_VECTOR if outcomes.offset is None else outcomes.offset,
        np.ascontiguousarray(dense) if by_row else dense.T,
        by_row,
        matrix.origin,
        matrix.codes,
        _NO_TABLE if matrix.values is None else matrix.values,
        np.concatenate([theta, [0.0]]),
        theta[1:end].nonzero()[0],
    )
    height, head = (end + -end % 4) * with_gram, size - matrix.tail
    levels = size + 1 - end if height else 0

    def total_share(share: slice) -> list[Floats]:
        scratch = empty_work(), empty_tile(height) if height else _NO_TABLE
        shapes = size + 1, (height, height), (levels, head), levels
        outputs = [np.zeros(shape) for shape in shapes]
        sums = sweep(*inputs, share.start, share.stop, *scratch, curvatures, *outputs)
        return [np.array(sums), *outputs]

    more_cells = height**2 // 64 + with_gram * 3 * len(matrix.codes) ** 2
    shares = matrix.shares(more_cells, size + height**2 + levels * head)
    found, *others = in_parallel(total_share, shares)
    for other in others:
        for total, part in zip(found, other, strict=True):
            total += part
    (deviance, pearson), slope, square, strip, diagonal = found
    gram = None
    if with_gram:
        gram = StoredGram(np.zeros((size, head)), diagonal[head - end : -1])
        assemble(square, strip[:-1], diagonal, gram.panel)
    return Totals(float(deviance), float(pearson), slope[:-1], gram)


def products(matrix: Matrix, weights: Floats, vector: Floats, with_gram: bool) -> Totals:
    """Zᵀ W Z `vector` as the slope, and Zᵀ W Z itself if it is wanted."""
    zeros = np.zeros(matrix.rows)
    return total_rows(matrix, Outcomes(Gaussian(), zeros, zeros, weights), -vector, with_gram)


def column_sums(matrix: Matrix, values: Floats) -> Floats:
    """Zᵀ `values`."""
    outcomes = Outcomes(Gaussian(), values, values, np.ones(matrix.rows))
    return total_rows(matrix, outcomes, np.zeros(matrix.size)).slope
