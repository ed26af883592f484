"""Passes over a matrix's rows, on all cores."""

from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.compiled import row_function
from priorfit.core.families import Family, Gaussian
from priorfit.core.gram import StoredGram
from priorfit.core.matrix import Matrix
from priorfit.core.sweep import sweep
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
    matrix: Matrix, outcomes: Outcomes, theta: Floats, with_gram: bool, expected: bool = False
) -> Totals:
    """The deviance at θ with its derivatives. `expected` takes Fisher's information."""
    family, dense = outcomes.family, matrix.dense
    by_row = not dense.flags.f_contiguous
    by_blas = with_gram and dense.shape[1] > TILED_COLUMNS and not len(matrix.codes)
    curvatures, function = np.empty(matrix.rows), row_function(family.rows)
    inputs = (
        np.ascontiguousarray(dense) if by_row else dense.T,
        by_row,
        np.zeros(dense.shape[1]) if matrix.center is None else matrix.center.copy(),
        matrix.codes,
        _NO_TABLE if matrix.values is None else matrix.values,
        np.append(theta, 0.0),
        outcomes.target,
        outcomes.anchor,
        outcomes.weights,
        _NO_VECTOR if outcomes.offset is None else outcomes.offset,
    )

    def total_share(share: slice) -> list[Floats]:
        slope, diagonal = np.zeros(matrix.size + 1), np.zeros(matrix.size)
        panel = np.zeros((matrix.size, matrix.size - matrix.tail)) if with_gram else _NO_TABLE
        outputs = slope, curvatures, _NO_TABLE if by_blas else panel, diagonal
        sums = sweep(function, family.shape, expected, *inputs, share.start, share.stop, *outputs)
        for rows, chunk in matrix.chunks(share) if by_blas else ():
            roots = np.sqrt(curvatures[rows])[:, None]
            scaled = np.hstack([roots, chunk.dense * roots])
            panel += scaled.T @ scaled
        return [np.array(sums), slope, panel, diagonal]

    found, *others = in_parallel(total_share, matrix.shares())
    for other in others:
        for total, part in zip(found, other, strict=True):
            total += part
    (deviance, pearson), slope, panel, diagonal = found
    gram = _symmetric(panel, diagonal) if with_gram else None
    return Totals(float(deviance), float(pearson), slope[:-1], curvatures, gram)


def products(matrix: Matrix, weights: Floats, vector: Floats, with_gram: bool) -> Totals:
    """Zᵀ W Z `vector` as the slope, and Zᵀ W Z itself if it is wanted."""
    zeros = np.zeros(matrix.rows)
    return total_rows(matrix, Outcomes(Gaussian(), zeros, zeros, weights), -vector, with_gram)


def column_sums(matrix: Matrix, weights: Floats, values: Floats) -> Floats:
    """Zᵀ W `values`."""
    outcomes = Outcomes(Gaussian(), values, values, weights)
    return total_rows(matrix, outcomes, np.zeros(matrix.size), with_gram=False).slope


def _symmetric(panel: Floats, diagonal: Floats) -> StoredGram:
    head = panel.shape[1]
    square = panel[:head]
    np.copyto(square, square.T.copy(), where=np.tri(head, k=-1, dtype=bool).T)
    square.flat[:: head + 1] += diagonal[:head]
    return StoredGram(panel, diagonal[head:])
