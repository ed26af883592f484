"""Zᵀ W Z, stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.cells import block_diagonal, by_level, cells_by_level, picked, squares_in

Runs = tuple[tuple[int, int], ...]  # for each term with many levels: those, and the columns of each

# A column is a mix of others if they explain all but this share of its sum of squares.
DEPENDENT = 1e-13
NO_TAIL: Floats = np.empty((0, 1, 1))
# The share by which a diagonal must grow to keep a singular matrix's Cholesky factor sound.
STIFFENING = 1e-7
MANY_COLUMNS, MANY_CELLS, SPARSE = 200, 1_000_000, 0.1  # of a panel; and the share that is filled


class LevelSquares(NamedTuple):
    """Small squares down a diagonal."""

    columns: Indices  # a row for each level
    squares: Floats  # one for each curve, or one for all levels

    @property
    def are_curves(self) -> bool:
        return len(self.squares) == len(self.columns)

    @property
    def diagonals(self) -> Floats:
        return self.squares.diagonal(0, 1, 2)

    @property
    def span(self) -> slice:
        return slice(self.columns[0, 0], self.columns[-1, -1] + 1)


@dataclass(eq=False)
class StoredGram:
    """A symmetric matrix whose last columns, those of the terms with many levels, are sparse.

    No row is in two levels of the last term, so `tail` has just a small square for each. The rest
    of the products among those terms are `links` plus its transpose.
    """

    panel: Any  # every row of the columns before those terms; sparse if it is large and empty
    tail: Floats = field(default_factory=lambda: NO_TAIL)
    links: sparse.csr_array | None = None  # lower triangular, so its diagonal is halved
    middle: Runs = ()  # the terms between the panel and the tail

    def __post_init__(self) -> None:
        panel, (size, head) = self.panel, self.panel.shape
        is_large = head >= MANY_COLUMNS and size * head >= MANY_CELLS
        if self.is_sparse:
            is_empty = is_large and panel.count_nonzero() <= SPARSE * size * head
            self.panel = panel.tocsr() if is_empty else panel.toarray("C")
        elif is_large and np.count_nonzero(filled := panel != 0) <= SPARSE * size * head:
            places = np.divmod(np.flatnonzero(filled), head)
            self.panel = sparse.csr_array((panel[places], places), panel.shape)

    @classmethod
    def of(cls, panel: Any, rest: sparse.csr_array, runs: Runs) -> "StoredGram":
        """Given all that lies outside the panel and its transpose."""
        if not runs:
            return cls(panel)
        middle = columns_in(runs[:-1])
        links = _halved(rest[:, :middle], rest.shape[0]) if middle else None
        return cls(panel, squares_in(rest[middle:, middle:], runs[-1][1]), links, runs[:-1])

    @property
    def size(self) -> int:
        return int(self.panel.shape[0])

    @property
    def head(self) -> int:
        return int(self.panel.shape[1])

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.panel, np.ndarray)

    @property
    def runs(self) -> Runs:
        return *self.middle, (len(self.tail), self.tail.shape[1])

    @cached_property
    def level_columns(self) -> list[Indices]:
        """For each of the terms with many levels, a line of columns for each level."""
        runs = self.runs if len(self.tail) else ()
        starts = accumulate((levels * width for levels, width in runs), initial=self.head)
        pairs = zip(pairwise(starts), runs, strict=True)
        return [np.arange(*ends).reshape(run) for ends, run in pairs]

    @property
    def _tail_start(self) -> int:
        return self.size - self.tail[..., 0].size

    @cached_property
    def first(self) -> Floats:
        column: Floats = self.panel[:, [0]].toarray() if self.is_sparse else self.panel
        return column[:, 0]

    @property
    def diagonal(self) -> Floats:
        diagonal: Floats = self.panel.diagonal()
        if not len(self.tail):
            return diagonal
        diagonal = np.append(diagonal, np.zeros(self.size - self.head))
        if self.links is not None:
            diagonal[self.head :] = 2 * self.links.diagonal()
        diagonal[self._tail_start :] = self.tail.diagonal(0, 1, 2).ravel()
        return diagonal

    @cached_property
    def _beside_head(self) -> Any:
        return self.panel[self.head :].T

    def times(self, vector: Floats) -> Floats:
        head, start = self.head, self._tail_start
        product: Floats = self.panel @ vector[:head]
        if len(self.tail):
            product[:head] += self._beside_head @ vector[head:]
            product[start:] += by_level(self.tail, vector[start:])
        if self.links is not None:
            product[head:] += self.links @ vector[head:] + self.links.T @ vector[head:]
        return product

    def block(self, wanted: Indices) -> Floats:
        """A fresh square of some sorted rows and columns."""
        return self.crossed(wanted, wanted)

    def crossed(self, wanted: Indices, among: Indices) -> Floats:
        """The cells in some rows and columns."""
        if among.max(initial=0) < (head := self.head):
            return picked(self.panel, wanted, among)
        cells, down, across = np.zeros((len(wanted), len(among))), wanted < head, among < head
        panel, levels = self.panel, among[~across]
        cells[:, across] = picked(panel, wanted, among[across])
        cells[np.ix_(down, ~across)] = picked(panel, levels, wanted[down]).T
        if not down.all():
            rows = self._of_levels()[wanted[~down] - head][:, levels - head].tocoo()
            cells[np.flatnonzero(~down)[rows.row], np.flatnonzero(~across)[rows.col]] = rows.data
        return cells

    def _of_levels(self) -> sparse.csr_array:
        """All that lies outside the panel and its transpose."""
        tail, middle = block_diagonal([self.tail]), self._tail_start - self.head
        if self.links is None:
            return tail
        below = sparse.block_diag([sparse.csr_array((middle, middle)), tail])
        return sparse.csr_array(self.links + self.links.T + below)

    def whole(self) -> Any:
        """As a sparse matrix."""
        panel, head = sparse.csr_array(self.panel), self.head
        beside = sparse.vstack([panel[head:].T, self._of_levels()], "csr")
        return sparse.hstack([panel, beside], "csr")

    def square(self) -> Floats:
        return self.block(np.arange(self.size))

    def through(self, basis: Basis) -> "StoredGram":
        """Bᵀ G B, for a basis that leaves the tail alone."""
        if basis.is_identity:
            return self
        if self.is_sparse:
            change = basis.matrix()
            return replace(self, panel=change.T @ self.panel @ change[: self.head, : self.head])
        panel = basis.adjoint(basis.adjoint(self.panel).T).T
        return replace(self, panel=np.ascontiguousarray(panel))

    def carried(self, change: sparse.csr_array, runs: Runs) -> "StoredGram":
        """Mᵀ G M, with these runs. Among their columns M may only move levels about."""
        head, new_head = self.head, change.shape[1] - columns_in(runs)
        panel = change.T @ (self.panel @ change[:head, :new_head])
        if not runs:
            return StoredGram(panel)
        (levels, width), places = runs[-1], change.indices - new_head
        alone = self.links is None and len(runs) == 1 and width == self.tail.shape[1]
        if alone and places[:head].max() < 0 <= places[head:].min(initial=0):
            tail = np.zeros((levels, width, width))
            tail[places[head::width] // width] = self.tail
            return StoredGram(panel, tail)
        moves = change[:, new_head:]
        outgrown = moves[:head].nnz  # a term leaves the panel
        moves, old = (moves, self.whole()) if outgrown else (moves[head:], self._of_levels())
        return StoredGram.of(panel, sparse.csr_array(moves.T @ old @ moves), runs)

    def plus(self, other: "StoredGram", weight: float = 1.0) -> "StoredGram":
        links, other = self.links, other.scaled(weight)
        if links is not None and other.links is not None:
            links = links + other.links
        return StoredGram(self.panel + other.panel, self.tail + other.tail, links, self.middle)

    def plus_squares(self, added: Sequence[LevelSquares]) -> "StoredGram":
        panel, tail, links, head = self.panel, self.tail, self.links, self.head
        for columns, squares in added:
            if columns[0, 0] >= self._tail_start:
                tail = tail + squares
                continue
            cells = np.broadcast_arrays(squares, columns[:, :, None], columns[:, None])
            values, rows, across = (part.ravel() for part in cells)
            if links is not None and columns[0, 0] >= head:
                own = sparse.coo_array((values, (rows - head, across - head)))
                links = links + _halved(own, self.size - head)
            elif self.is_sparse:
                panel = panel + sparse.csr_array((values, (rows, across)), panel.shape)
            else:
                panel = panel.copy() if panel is self.panel else panel
                panel[rows, across] += values
        return StoredGram(panel, tail, links, self.middle)

    def level_squares(self, columns: Indices) -> Floats:
        """For each level of a term, a row of `columns`, the square among them."""
        if columns[0, 0] < (head := self.head):
            return cells_by_level(self.panel, columns, columns)
        if self.links is None or columns[0, 0] >= self._tail_start:
            return self.tail
        half = cells_by_level(self.links, columns - head, columns - head)
        return half + half.mT

    def scaled(self, weight: float) -> "StoredGram":
        if weight == 1:
            return self
        links = None if self.links is None else weight * self.links
        return StoredGram(weight * self.panel, weight * self.tail, links, self.middle)

    def stretched(self, factors: Floats) -> "StoredGram":
        """With some levels' columns of Z, and the panel's means in those levels, times factors."""
        head, links, last = self.head, self.links, factors[self._tail_start :]
        if links is not None:
            links = sparse.csr_array(links * factors[head:] * factors[head:, None])
        last = last.reshape(-1, 1, self.tail.shape[1])
        change = self.panel / (self.diagonal + TINY)[:, None] * (factors - 1)[:, None]
        change = change + sparse.eye_array(self.size, head)
        products = self.whole() @ change if self.is_sparse else self.times(change)
        parts: Any = change.T @ products, factors[head:, None] * products[head:]
        panel = sparse.vstack(parts) if self.is_sparse else np.vstack(parts)
        return StoredGram(panel, self.tail * last * last.mT, links, self.middle)

    def stiffened(self) -> "StoredGram":
        """With a diagonal just large enough to make it invertible."""
        panel, links = self.panel, self.links
        panel = panel + sparse.diags_array(STIFFENING * panel.diagonal(), shape=panel.shape)
        links = None if links is None else links + sparse.diags_array(STIFFENING * links.diagonal())
        tail = self.tail * (1 + STIFFENING * np.eye(self.tail.shape[1]))
        return StoredGram(panel, tail, links, self.middle)

    def stored(self) -> "StoredGram":
        return self


def columns_in(runs: Sequence[Sequence[int]]) -> int:
    return sum(levels * width for levels, width in runs)


def _halved(columns: sparse.sparray, size: int) -> sparse.csr_array:
    """The `links` of the first columns of a symmetric matrix."""
    lower = sparse.tril(columns)
    values = np.where(lower.row == lower.col, 0.5, 1) * lower.data
    return sparse.csr_array((values, lower.coords), (size, size))
