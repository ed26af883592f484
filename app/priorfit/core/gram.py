"""Zᵀ W Z, stored when the table is tall and worked out from the rows when it is wide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.basis import Basis
from priorfit.core.lazy import cached_property
from priorfit.core.matrix import Matrix
from priorfit.core.threads import in_parallel


@dataclass(frozen=True, slots=True)
class StoredGram:
    """A symmetric matrix whose last block, a category with many levels, is the diagonal `tail`."""

    panel: Floats  # every row of the columns before the tail
    tail: Floats

    @classmethod
    def split(cls, square: Floats, tail: int = 0) -> "StoredGram":
        head = len(square) - tail
        return cls(np.ascontiguousarray(square[:, :head]), square.diagonal()[head:].copy())

    @property
    def first(self) -> Floats:
        return self.panel[:, 0]

    @property
    def diagonal(self) -> Floats:
        return np.concatenate([self.panel.diagonal(), self.tail])

    def times(self, vector: Floats) -> Floats:
        head = self.panel.shape[1]
        product = self.panel @ vector[:head]
        if len(self.tail):
            product[:head] += vector[head:] @ self.panel[head:]
            product[head:] += self.tail * vector[head:]
        return product

    def block(self, wanted: Indices) -> Floats:
        """A fresh square of some sorted rows and columns."""
        head = self.panel.shape[1]
        if len(wanted) == head == len(self.panel):
            return self.panel.copy()
        cut = int(np.searchsorted(wanted, head))
        left = self.panel.take(wanted, axis=0).take(wanted[:cut], axis=1)
        if cut == len(wanted):
            return left
        return np.hstack([left, np.vstack([left[cut:].T, np.diag(self.tail[wanted[cut:] - head])])])

    def crossed(self, wanted: Indices) -> Floats:
        """Some whole rows."""
        head = self.panel.shape[1]
        if not len(self.tail):
            return self.panel[wanted]
        rows, in_head = np.zeros((len(wanted), len(self.panel))), wanted < head
        rows[in_head] = self.panel[:, wanted[in_head]].T
        rows[~in_head, :head] = self.panel[wanted[~in_head]]
        rows[~in_head, wanted[~in_head]] = self.tail[wanted[~in_head] - head]
        return rows

    def square(self) -> Floats:
        return self.block(np.arange(len(self.panel)))

    def through(self, basis: Basis) -> "StoredGram":
        """Bᵀ G B, for a basis that leaves the tail alone."""
        return StoredGram(np.ascontiguousarray(basis.pull(basis.pull(self.panel).T).T), self.tail)

    def plus(self, other: "Gram", weight: float = 1.0) -> "StoredGram":
        stored = other.stored()
        return StoredGram(self.panel + weight * stored.panel, self.tail + weight * stored.tail)

    def scaled(self, weight: float) -> "StoredGram":
        return StoredGram(weight * self.panel, weight * self.tail)

    def stored(self) -> "StoredGram":
        return self


class GramSum:
    """One thread's running total of chunks."""

    def __init__(self, matrix: Matrix) -> None:
        self.panel = np.zeros((matrix.size, matrix.size - matrix.tail))
        self.diagonal = np.zeros(matrix.size)

    def add(self, chunk: Matrix, weights: Floats) -> None:
        chunk.add_products(weights, self.panel, self.diagonal)

    @staticmethod
    def total(sums: Sequence["GramSum"]) -> StoredGram:
        panel, diagonal = sums[0].panel, sums[0].diagonal
        for other in sums[1:]:
            panel += other.panel
            diagonal += other.diagonal
        head = panel.shape[1]
        square = panel[:head]
        np.copyto(square, square.T.copy(), where=np.tri(head, k=-1, dtype=bool).T)
        square.flat[:: head + 1] += diagonal[:head]
        return StoredGram(panel, diagonal[head:])


class RowGram:
    """The same matrix without its p² cells: only the columns asked for are ever multiplied."""

    def __init__(
        self, matrix: Matrix, weights: Floats, source: "tuple[RowGram, Basis] | None" = None
    ):
        self.matrix = matrix
        self.weights = weights
        self._source = source
        # A path of lasso fits asks for much the same block each time.
        self._known = NO_INDICES
        self._known_rows = np.empty((0, np.count_nonzero(weights)))
        self._known_block = np.empty((0, 0))

    @property
    def first(self) -> Floats:
        return self._moments[0]

    @property
    def diagonal(self) -> Floats:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        if self._source is None:
            return self.matrix.moments(self.weights)
        plain, basis = self._source
        diagonal = plain.diagonal + basis.lift * (2 * plain.first + basis.lift * plain.first[0])
        diagonal[basis.tangled] = (self.rows(basis.tangled) ** 2).sum(axis=1)
        return basis.pull(plain.first), diagonal

    def times(self, vector: Floats) -> Floats:
        if self._source is not None:
            plain, basis = self._source
            return basis.pull(plain.times(basis.apply(vector)))
        used = np.flatnonzero(vector)
        if not len(used):
            return np.zeros_like(vector)
        if len(used) * 20 < len(vector):
            return self.matrix.sums(self.weights * (vector[used] @ self.matrix.columns(used)))
        return self.matrix.sums(self.weights * self.matrix.times(vector))

    def rows(self, wanted: Indices) -> Floats:
        """A with A Aᵀ = `block(wanted)`: a row for each column, and a column for each row."""
        if self._source is None:
            counted, columns = self.weights > 0, self.matrix.columns(wanted)
            if not counted.all():
                columns = columns.compress(counted, axis=1)
            columns *= np.sqrt(self.weights[counted])
            return columns
        plain, basis = self._source
        kept = np.union1d(wanted, [0, *basis.tangled])
        return basis.among(kept).pull(plain.rows(kept))[np.searchsorted(kept, wanted)]

    def block(self, wanted: Indices) -> Floats:
        if len(new := np.setdiff1d(wanted, self._known, assume_unique=True)):
            self._learn(new)
        order = np.argsort(self._known)
        places = order[np.searchsorted(self._known, wanted, sorter=order)]
        return self._known_block.take(places, axis=0).take(places, axis=1)

    def _learn(self, new: Indices) -> None:
        rows = self.rows(new)
        cross = rows @ self._known_rows.T
        self._known_block = np.block([[self._known_block, cross.T], [cross, rows @ rows.T]])
        self._known_rows = np.vstack([self._known_rows, rows])
        self._known = np.concatenate([self._known, new])

    def crossed(self, wanted: Indices) -> Floats:
        return self._all_rows[wanted] @ self._all_rows.T

    @cached_property
    def _all_rows(self) -> Floats:
        return self.rows(np.arange(self.matrix.size))

    def through(self, basis: Basis) -> "RowGram":
        return RowGram(self.matrix, self.weights, (self, basis))

    def stored(self) -> StoredGram:
        if self._source is not None:
            return self._source[0].stored().through(self._source[1])

        def add_share(share: slice) -> GramSum:
            running = GramSum(self.matrix)
            for rows, chunk in self.matrix.chunks(share):
                running.add(chunk, self.weights[rows])
            return running

        return GramSum.total(in_parallel(add_share, self.matrix.shares()))


Gram = StoredGram | RowGram
