"""Passes over a matrix's rows, on all cores."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.families import Family, Gaussian
from priorfit.core.gram import StoredGram
from priorfit.core.kernels.blocks import BLOCK
from priorfit.core.kernels.squares import symmetrize
from priorfit.core.kernels.sweep import ZEROS, on_blocks, sweep
from priorfit.core.kernels.tiles import empty_tile
from priorfit.core.matrix import Matrix
from priorfit.core.threads import in_parallel

# Up to this many columns the sweep's own products stay in cache, and are quicker than BLAS.
TILED_COLUMNS = 300

_NO_VECTOR, _NO_TABLE = np.empty(0), np.empty((0, 0))


class Outcomes(NamedTuple):
    family: Family
    target: Floats
    anchor: Floats
    weights: Floats
    offset: Floats | None = None


class Totals(NamedTuple):
    deviance: float
    pearson: float
    slope: Floats
    curvatures: Floats  # of each row
    gram: StoredGram | None


def total_rows(
    matrix: Matrix,
    outcomes: Outcomes,
    theta: Floats,
    with_gram: bool,
    expected: bool = False,
    by_rows: bool = False,
) -> Totals:
    """The deviance at θ with its derivatives. `expected` takes Fisher's information."""
    family, dense, size = outcomes.family, matrix.dense, matrix.size
    by_row, width = not dense.flags.f_contiguous, dense.shape[1]
    by_blas = with_gram and width > TILED_COLUMNS and not len(matrix.codes)
    height = 4 * (width // 4 + 1) if with_gram and not by_blas else 0
    curvatures = np.empty(matrix.rows if by_blas or by_rows else 0)
    inputs = (
        on_blocks(family.rows).address,
        family.shape,
        expected,
        outcomes.target,
        outcomes.anchor,
        outcomes.weights,
        _NO_VECTOR if outcomes.offset is None else outcomes.offset,
        np.ascontiguousarray(dense) if by_row else dense.T,
        by_row,
        np.zeros(width) if matrix.center is None else matrix.center.copy(),
        matrix.codes,
        _NO_TABLE if matrix.values is None else matrix.values,
        np.concatenate([theta, [0.0]]),
        theta[1 : 1 + width].nonzero()[0],
        np.arange(width),
    )
    shape = (size + 1, size - matrix.tail) if with_gram else (0, 0)

    def total_share(share: slice) -> list[Floats]:
        slope, diagonal, panel = np.zeros(size + 1), np.zeros(size + 1), np.zeros(shape)
        scratch, square = (
            (np.zeros((ZEROS + 1, BLOCK)), empty_tile(height)),
            np.zeros((height, height)),
        )
        outputs = slope, curvatures, square, panel, diagonal
        sums = sweep(*inputs, share.start, share.stop, *scratch, *outputs)
        for rows, chunk in matrix.chunks(share) if by_blas else ():
            roots = np.sqrt(curvatures[rows])[:, None]
            scaled = np.hstack([roots, chunk.dense * roots])
            panel[:-1] += scaled.T @ scaled
        return [np.array(sums), slope, square, panel, diagonal]

    found, *others = in_parallel(total_share, matrix.shares(size + shape[0] * shape[1]))
    for other in others:
        for total, part in zip(found, other, strict=True):
            total += part
    (deviance, pearson), slope, square, panel, diagonal = found
    gram = None
    if with_gram:
        symmetrize(square, np.arange(1 + width if height else 0), diagonal, panel)
        gram = StoredGram(panel[:-1], diagonal[shape[1] : -1])
    return Totals(float(deviance), float(pearson), slope[:-1], curvatures, gram)


def products(matrix: Matrix, weights: Floats, vector: Floats, with_gram: bool) -> Totals:
    """Zᵀ W Z `vector` as the slope, and Zᵀ W Z itself if it is wanted."""
    zeros = np.zeros(matrix.rows)
    return total_rows(matrix, Outcomes(Gaussian(), zeros, zeros, weights), -vector, with_gram)


def column_sums(matrix: Matrix, values: Floats) -> Floats:
    """Zᵀ `values`."""
    outcomes = Outcomes(Gaussian(), values, values, np.ones(matrix.rows))
    return total_rows(matrix, outcomes, np.zeros(matrix.size), with_gram=False).slope
