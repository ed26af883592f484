"""Zᵀ W Z for a wide table, worked out from the rows as it is needed."""

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import NO_INDICES, Floats, Indices, enlarged
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.covariance import row_squares
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.linalg.passes import column_sums, products
from priorfit.core.threads import in_parallel, spans

FIRST_ROOM = 500_000  # cells
MOSTLY_ZEROS = 10  # columns for each cell of a row, past which a pass is quicker than their product
PRODUCTS_A_CELL = 10  # in a matrix product, take as long as one cell in a pass


class RowGram:
    """The same matrix without its p² cells: only the columns asked for are ever multiplied."""

    def __init__(self, matrix: Matrix, weights: Floats, source: "Source | None" = None) -> None:
        self.matrix, self.weights, self._source = matrix, weights, source
        # Gathering a column misses the cache at every row, so those that were asked for are kept.
        self._columns, self._places = NO_INDICES, np.full(matrix.size, -1)
        self._room: Floats = np.empty((0, 0))
        self._kept: Floats = self._room
        self._pattern: Floats = np.zeros(matrix.size)
        self._spectrum: tuple[Floats, Floats, Floats] | None = None

    @property
    def first(self) -> Floats:
        return self._moments[0]

    @property
    def diagonal(self) -> Floats:
        return self._moments[1]

    @cached_property
    def _counted(self) -> Indices:
        return np.flatnonzero(self.weights)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        if self._source is None:
            return self.matrix.moments(self.weights)
        plain, basis = self._source
        diagonal = plain.diagonal + basis.lift * (2 * plain.first + basis.lift * plain.first[0])
        diagonal[basis.coupled] = (self.rows(basis.coupled) ** 2).sum(axis=1)
        return basis.adjoint(plain.first), diagonal

    def times(self, vector: Floats) -> Floats:
        if self._source is not None:
            plain, basis = self._source
            return basis.adjoint(plain.times(basis.apply(vector)))
        if not len(used := (vector != 0).nonzero()[0]):
            return np.zeros_like(vector)
        if len(used) > self.matrix.rows or self.matrix.rows > self.matrix.size:
            return products(self.matrix, self.weights, vector, with_gram=False).slope
        self._keep(used)
        weighed = np.zeros(self.matrix.rows)
        weighed[self._counted] = vector[self._columns] @ self._kept
        return column_sums(self.matrix, weighed * np.sqrt(self.weights))

    def rows(self, wanted: Indices) -> Floats:
        """A with A Aᵀ = `block(wanted)`: a row for each column, and a column for each row."""
        if self._source is None:
            columns = self.matrix.columns(wanted)
            if len(self._counted) < self.matrix.rows:
                columns = columns.take(self._counted, axis=1)
            columns *= np.sqrt(self.weights[self._counted])
            return columns
        plain, basis = self._source
        kept = np.union1d(wanted, [0, *basis.coupled])
        places = plain._keep(kept) if len(kept) <= self.matrix.rows else None
        rows = plain.rows(kept) if places is None else plain._kept[places]
        return basis.among(kept).adjoint(rows)[np.searchsorted(kept, wanted)]

    @cached_property
    def root(self) -> Floats:
        """All the `rows`."""
        return self.rows(np.arange(self.matrix.size))

    def _keep(self, wanted: Indices) -> Indices:
        """Their places among the kept `rows`."""
        if len(new := wanted[self._places[wanted] < 0]):
            old, count = len(self._columns), len(self._columns) + len(new)
            if count > len(self._room):
                room = min(2 * count + FIRST_ROOM // self.matrix.rows, self.matrix.size)
                self._room = enlarged(self._kept, room, len(self._counted))
            self._room[old:count], self._places[new] = self.rows(new), np.arange(old, count)
            self._columns, self._kept = np.concatenate([self._columns, new]), self._room[:count]
        return self._places[wanted]

    def block(self, wanted: Indices) -> Floats:
        if len(wanted) > MOSTLY_ZEROS * self.matrix.width and self.matrix.head <= self.matrix.rows:
            return self.stored().block(wanted)
        places = self._keep(wanted)
        rows = self._kept[places]
        return rows @ rows.T

    def crossed(self, wanted: Indices, among: Indices) -> Floats:
        if self.matrix.has_few_products:
            return self.stored().crossed(wanted, among)
        others, places = self._keep(among), self._keep(wanted)
        kept, rows = self._kept, self._kept[places]
        shares = spans(len(kept), kept.size * len(rows) // PRODUCTS_A_CELL)
        return np.hstack(in_parallel(lambda some: rows @ kept[some].T, shares)).take(others, axis=1)

    def level_squares(self, columns: Indices) -> Floats:
        if self.matrix.head <= max(self.matrix.rows, columns[0, 0]):
            return self.stored().level_squares(columns)
        return row_squares(self.rows(columns.ravel()), columns.shape[1])

    def whitened(self, wanted: Indices, scales: Floats) -> tuple[Floats, Floats]:
        """W with W Wᵀ = (I + AᵀA)⁻¹, and A W, where A is `rows(wanted)` times `scales`.

        Tuning asks again and again at multiples of the same scales, which share eigenvectors.
        """
        pattern = np.zeros(self.matrix.size)
        pattern[wanted] = scales / scales[0]
        again = np.allclose(pattern, self._pattern, rtol=1e-13, atol=0)
        if not (again and self._spectrum):
            rows = self.root[wanted]
            rows *= pattern[wanted, None]
            kernel, self._pattern, self._spectrum = rows.T @ rows, pattern, None
            upper, failed = lapack.dpotrf(scales[0] ** 2 * kernel + np.eye(len(kernel)))
            if not (again or failed):
                whitener = lapack.dtrtri(upper)[0]
                return whitener, rows @ (scales[0] * whitener)
            values, vectors = np.linalg.eigh(kernel)
            self._spectrum = np.maximum(values, 0), vectors, rows @ vectors
        values, vectors, rotated = self._spectrum
        gains = (1 + scales[0] ** 2 * values) ** -0.5
        return vectors * gains, rotated * (scales[0] * gains)

    def through(self, basis: Basis) -> "RowGram":
        return self if basis.is_identity else RowGram(self.matrix, self.weights, (self, basis))

    def stored(self) -> StoredGram:
        return self._stored

    @cached_property
    def _stored(self) -> StoredGram:
        if self._source is not None:
            return self._source[0].stored().through(self._source[1])
        gram = products(self.matrix, self.weights, np.zeros(self.matrix.size), with_gram=True).gram
        assert gram is not None
        return gram


Gram = StoredGram | RowGram
Source = tuple[RowGram, Basis]  # one that is seen through a basis
