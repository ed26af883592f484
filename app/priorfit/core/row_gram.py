"""Zᵀ W Z for a wide table, worked out from the rows as it is needed."""

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.basis import Basis
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.core.matrix import Matrix
from priorfit.core.passes import column_sums, products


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
        self._gathered: dict[int, Floats] = {}
        self._pattern: Floats = np.empty(0)
        self._spectrum: tuple[Floats, Floats, Floats] | None = None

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
        if not len(used := np.flatnonzero(vector)):
            return np.zeros_like(vector)
        if len(used) > self.matrix.rows:
            return products(self.matrix, self.weights, vector, with_gram=False).slope
        return column_sums(self.matrix, self.weights, vector[used] @ self._columns(used))

    def _columns(self, wanted: Indices) -> Floats:
        """A sparse fit's few columns are kept, as gathering one misses the cache at every row."""
        if not 0 < len(wanted) <= self.matrix.rows:
            return self.matrix.columns(wanted)
        if new := [column for column in wanted.tolist() if column not in self._gathered]:
            self._gathered.update(zip(new, self.matrix.columns(np.array(new)), strict=True))
        return np.array([self._gathered[column] for column in wanted.tolist()])

    def rows(self, wanted: Indices) -> Floats:
        """A with A Aᵀ = `block(wanted)`: a row for each column, and a column for each row."""
        if self._source is None:
            counted, columns = self.weights > 0, self._columns(wanted)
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

    def whitened(self, wanted: Indices, scales: Floats) -> tuple[Floats, Floats]:
        """W with W Wᵀ = (I + AᵀA)⁻¹, and A W, where A is `rows(wanted)` times `scales`.

        Tuning asks again and again at multiples of the same scales, which share eigenvectors.
        """
        pattern = np.zeros(self.matrix.size)
        pattern[wanted] = scales / scales[0]
        again = len(self._pattern) and np.allclose(pattern, self._pattern, rtol=1e-13, atol=0)
        if not (again and self._spectrum):
            rows = self.rows(wanted)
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

        gram = products(self.matrix, self.weights, np.zeros(self.matrix.size), with_gram=True).gram
        assert gram is not None
        return gram


Gram = StoredGram | RowGram
