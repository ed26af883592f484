"""The design matrix: dense columns centred on the fly, and categories kept as codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.passes import add_coded_pairs, add_coded_rows, add_dense_products, scan
from priorfit.core.threads import spans

CELLS_IN_CACHE = 100_000
MOST_CHUNK_ROWS = 16_384


class Coded(NamedTuple):
    """A categorical term: in each row one column, `codes[row]`, is not zero."""

    codes: Indices  # the matrix's size stands for no column
    values: Floats | None  # None for plain indicators


@dataclass(slots=True)
class Matrix:
    """Its columns are ones, then `dense` − `center`, then each of `coded` in turn.

    The last `tail` columns belong to one term, so they are orthogonal to each other.
    """

    dense: Floats
    center: Floats | None
    coded: tuple[Coded, ...]
    size: int
    tail: int = 0
    surveyed: tuple[Floats, Floats] | None = None  # the dense columns' `moments` at unit weights

    @property
    def rows(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        """Cells stored in a row."""
        return 1 + int(self.dense.shape[1]) + len(self.coded)

    def take(self, rows: slice | Indices) -> "Matrix":
        coded = tuple(
            Coded(codes[rows], None if values is None else values[rows])
            for codes, values in self.coded
        )
        return Matrix(self.dense[rows], self.center, coded, self.size, self.tail)

    def shares(self) -> list[slice]:
        """The rows, split between threads."""
        return spans(self.rows, self.rows * (self.width + 8))

    def chunks(self, share: slice) -> Iterator[tuple[slice, "Matrix"]]:
        """Centred pieces small enough to stay in cache, so that the table is never copied."""
        step = min(max(CELLS_IN_CACHE // self.width, 8 * min(self.width, 256)), MOST_CHUNK_ROWS)
        for start in range(share.start, share.stop, step):
            rows = slice(start, min(start + step, share.stop))
            piece = self.take(rows)
            if self.center is not None:
                piece = Matrix(piece.dense - self.center, None, piece.coded, self.size, self.tail)
            yield rows, piece

    def times(self, theta: Floats) -> Floats:
        """Z θ, for a vector or the columns of a matrix. θ may end in a zero, for "no column"."""
        if self.center is not None and self.dense.size > 2 * CELLS_IN_CACHE:
            pieces = self.chunks(slice(0, self.rows))
            return np.concatenate([piece.times(theta) for _, piece in pieces])
        dense = self.dense if self.center is None else self.dense - self.center
        product = dense @ theta[1 : 1 + dense.shape[1]]
        product += theta[0]
        if self.coded and len(theta) == self.size:
            theta = np.concatenate([theta, np.zeros_like(theta[:1])])
        for codes, values in self.coded:
            picked = theta.take(codes, axis=0)
            product += picked if values is None else (picked.T * values).T
        return product

    def sums(self, weights: Floats) -> Floats:
        """Zᵀ weights."""
        sums = np.zeros(self.size + 1, weights.dtype)
        if self.center is not None:
            pieces = self.chunks(slice(0, self.rows))
            return sum((piece.sums(weights[rows]) for rows, piece in pieces), sums[:-1])
        sums[0] = weights.sum()
        sums[1 : 1 + self.dense.shape[1]] = weights @ self.dense
        for codes, values in self.coded:
            np.add.at(sums, codes, weights if values is None else weights * values)
        return sums[:-1]

    def moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each column's weighted sum and sum of squares."""
        count = self.dense.shape[1]
        sums, squares = np.zeros((2, self.size + 1))
        sums[0] = squares[0] = weights.sum()
        center = np.zeros(count) if self.center is None else self.center
        known = self.surveyed if (weights == 1).all() else None
        sums[1 : 1 + count], squares[1 : 1 + count] = known or scan(self.dense, weights, center)[2:]
        for codes, values in self.coded:
            np.add.at(sums, codes, weights if values is None else weights * values)
            np.add.at(squares, codes, weights if values is None else weights * values**2)
        return sums[:-1], squares[:-1]

    def columns(self, wanted: Indices) -> Floats:
        """Some columns, as a dense array with a row for each."""
        picked = np.zeros((len(wanted) + 1, self.rows))
        picked[:-1][wanted == 0] = 1
        places = np.flatnonzero((wanted > 0) & (wanted <= self.dense.shape[1]))
        picked[places] = self.dense.T[wanted[places] - 1]
        if self.center is not None:
            picked[places] -= self.center[wanted[places] - 1, None]
        place_of = np.full(self.size + 1, -1)
        place_of[wanted] = np.arange(len(wanted))
        for codes, values in self.coded:
            picked[place_of[codes], np.arange(self.rows)] = 1 if values is None else values
        return picked[:-1]

    def add_products(self, weights: Floats, panel: Floats, diagonal: Floats) -> None:
        """Add a centred chunk's Zᵀ W Z: its lower triangle, with the coded diagonal set apart."""
        add_dense_products(self.dense, weights, panel)
        for place, (codes, values) in enumerate(self.coded):
            weighted = weights if values is None else weights * values
            squared = weighted if values is None else weighted * values
            add_coded_rows(codes, weighted, squared, self.dense, panel, diagonal)
            for others, factors in self.coded[:place]:
                add_coded_pairs(
                    codes, others, weighted if factors is None else weighted * factors, panel
                )
