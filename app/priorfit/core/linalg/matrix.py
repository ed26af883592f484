"""The design matrix: dense columns centred on the fly, and categories kept as codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from priorfit.core.arrays import Floats, Indices, places_among
from priorfit.core.kernels.blocks import level_sums
from priorfit.core.kernels.scan import Scan, scan
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.cells import picked
from priorfit.core.linalg.gram import MANY_CELLS, Runs, columns_in
from priorfit.core.threads import spans

FEW_CELLS, CELLS_IN_CACHE = 2_000, 200_000
# Multiplications in a Gram matrix, from which it pays to avoid forming one.
COSTLY_PRODUCTS = 2e7


@dataclass
class Matrix:
    """Its columns are ones, then `dense` − `center`, then those of each coded term.

    In each row few of a coded term's columns are not zero. `codes` has a line for each that says
    which, rising from line to line, where `size` stands for none. The last terms have `runs`
    of many levels, each with as many columns as their term has lines.
    """

    dense: Floats
    center: Floats | None
    codes: NDArray[np.int32]
    values: Floats | None  # at the codes; None where all are 1
    size: int
    runs: Runs = ()
    surveyed: Scan | None = None  # the dense columns' scan about `center`, at unit weights
    # Without categories, its Gram matrices may be in single precision, and then estimated from
    # a share of the rows; or of some columns only.
    single: bool = False
    sampled: float = 1.0
    curved: Indices | None = None

    @classmethod
    def of(cls, dense: Floats) -> "Matrix":
        return cls(dense, None, np.empty((0, len(dense)), np.int32), None, 1 + dense.shape[1])

    @property
    def rows(self) -> int:
        return len(self.dense)

    @property
    def coded(self) -> int:
        """The first column that is not dense."""
        return 1 + int(self.dense.shape[1])

    @property
    def head(self) -> int:
        """The first column of the `runs`."""
        return self.size - columns_in(self.runs)

    @property
    def origin(self) -> Floats:
        """A fresh copy of `center`, with zeros for none."""
        return np.zeros(self.dense.shape[1]) if self.center is None else self.center.copy()

    @property
    def cells(self) -> Floats:
        """The `values`, with the ones written out."""
        return np.ones(self.codes.shape) if self.values is None else self.values

    @property
    def width(self) -> int:
        """Cells stored in a row."""
        return self.coded + len(self.codes)

    @property
    def is_large(self) -> bool:
        """Whether its folds gain by threads. Small fits are mostly Python, where threads queue."""
        return self.rows * self.width > 100_000

    @property
    def has_costly_products(self) -> bool:
        """Whether a pass that forms a Gram matrix costs far more than one that does not."""
        products = self.width**2 + 20 * len(self.codes) ** 2
        return products > 150 and self.rows * products > COSTLY_PRODUCTS

    @property
    def has_few_products(self) -> bool:
        """Whether they would leave most cells of a Gram matrix's panel untouched."""
        return self.size * self.head > max(self.rows * self.width**2, MANY_CELLS)

    def take(self, rows: slice | Indices) -> "Matrix":
        values = None if self.values is None else _along(self.values, rows)
        dense = self.dense
        if isinstance(rows, slice) or not dense.flags.forc or dense.dtype != float:
            dense = dense[rows]
        elif dense.flags.c_contiguous:  # Both of these are far quicker than indexing.
            dense = dense.take(rows, axis=0)
        else:
            dense = picked(dense.T, np.arange(dense.shape[1]), rows.astype(np.intp)).T
        return Matrix(dense, self.center, _along(self.codes, rows), values, self.size, self.runs)

    def shares(self, more: int = 0, results: int = 0) -> list[slice]:
        """The rows, split between threads. Each row's work is as if it had `more` cells."""
        return spans(self.rows, self.rows * (self.width + 8 + more), results)

    def chunks(self, share: slice = slice(None)) -> Iterator[tuple[slice, "Matrix"]]:
        """Centred pieces of a modest size, so that the table is never copied whole."""
        step = min(max(CELLS_IN_CACHE // (2 * self.width), 256), 16_384)
        first, end, _ = share.indices(self.rows)
        for start in range(first, end, step):
            piece = self.take(rows := slice(start, min(start + step, end)))
            if self.center is not None:
                piece.dense, piece.center = piece.dense - self.center, None
            yield rows, piece

    def times(self, theta: Floats) -> Floats:
        """Z θ, for a vector or the columns of a matrix. θ may end in a zero, for "no column"."""
        if self.center is not None and self.dense.size > 2 * CELLS_IN_CACHE:
            return np.concatenate([piece.times(theta) for _, piece in self.chunks()])
        dense = self.dense if self.center is None else self.dense - self.center
        product = dense @ theta[1 : 1 + dense.shape[1]]
        product += theta[0]
        if len(self.codes) and len(theta) == self.size:
            theta = np.concatenate([theta, np.zeros_like(theta[:1])])
        if self.values is not None and 0 < self.codes.size * theta[0].size < FEW_CELLS:
            product += np.einsum("lr,lr...->r...", self.values, theta.take(self.codes, axis=0))
            return product
        if self.values is not None and theta.ndim > 1:
            return np.asarray(product + self.coded_part() @ theta[: self.size])
        for term, codes in enumerate(self.codes):
            found = theta.take(codes, axis=0)
            product += found if self.values is None else (found.T * self.values[term]).T
        return product

    def coded_part(self) -> sparse.csr_array:
        """With zeros in place of the ones and the dense columns."""
        kept = self.size > self.codes.T
        parts = self.cells.T[kept], self.codes.T[kept], np.append(0, kept.sum(axis=1).cumsum())
        return sparse.csr_array(parts, (self.rows, self.size))

    @cached_property
    def as_sparse(self) -> sparse.csr_array:
        dense = np.column_stack([np.ones(self.rows), self.dense - self.origin])
        return sparse.csr_array(self._widened(dense) + self.coded_part())

    def _widened(self, dense: Floats) -> sparse.csr_array:
        """With zeros in the coded columns."""
        head = sparse.csr_array(dense)
        return sparse.csr_array((head.data, head.indices, head.indptr), (len(dense), self.size))

    def sums(self, weights: Floats) -> Floats:
        """Zᵀ weights, in the weights' own precision."""
        sums = np.zeros(self.size + 1, weights.dtype)
        for rows, piece in self.chunks():
            np.add.at(sums, piece.codes.ravel(), (piece.cells * weights[rows]).ravel())
            sums[: self.coded] += np.append(weights[rows].sum(), weights[rows] @ piece.dense)
        return sums[:-1]

    def sums_by(self, adder: sparse.csc_array) -> sparse.csr_array:
        """Weighted sums of its rows, one for each row of the `adder`."""
        ones, table = adder.sum(axis=1), self.dense
        by_column = table.flags.f_contiguous and table.size
        sums = np.array([adder @ line for line in table.T]).T if by_column else adder @ table
        dense = self._widened(np.column_stack([ones, sums - np.outer(ones, self.origin)]))
        return dense + adder.tocsr() @ self.coded_part() if len(self.codes) else dense

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each column's weighted sum and sum of squares."""
        sums = level_sums(self.codes, self.values, weights, self.size)
        squares = sums.copy()
        if self.values is not None:
            squares = level_sums(self.codes, self.values**2, weights, self.size)
        sums[0] = squares[0] = weights.sum()
        if self.dense.size:
            known = self.surveyed if (weights == 1).all() else None
            found = known or scan(self.dense, weights, self.origin)
            sums[1 : self.coded], squares[1 : self.coded] = found[2:]
        return sums, squares

    def columns(self, wanted: Indices) -> Floats:
        """Some columns, as a dense array with a row for each."""
        places = np.flatnonzero((wanted > 0) & (wanted <= self.dense.shape[1]))
        dense = self.dense.T[wanted[places] - 1]
        if self.center is not None:
            dense -= self.center[wanted[places] - 1, None]
        if len(places) == len(wanted):
            return dense
        found = np.zeros((len(wanted) + 1, self.rows))
        found[places], found[:-1][wanted == 0] = dense, 1
        if len(self.codes):
            place_of = places_among(wanted, self.size + 1)
            found[place_of[self.codes], np.arange(self.rows)] = self.cells
        return found[:-1]


def adding(weights: Floats, codes: Indices, count: int | None = None) -> sparse.csc_array:
    """The matrix that weighs rows and adds them up by their codes, of which there are `count`."""
    shape = (count, len(codes)) if count else None
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), shape)


def _along(lines: NDArray[Any], places: slice | Indices) -> NDArray[Any]:
    """These places of each line, contiguous."""
    if isinstance(places, slice):
        return np.ascontiguousarray(lines[:, places])
    return lines.take(places, axis=1)
