"""Zᵀ W Z, stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.kernels.compiled import Lines, Out, Places, kernel
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis
from priorfit.core.threads import in_parallel, spans

Runs = tuple[tuple[int, int], ...]  # for each term with many levels: those, and the columns of each

# A column is a mix of others if they explain all but this share of its sum of squares.
DEPENDENT = 1e-13
NO_TAIL: Floats = np.empty((0, 1, 1))
# The share by which a diagonal must grow to keep a singular matrix's Cholesky factor sound.
STIFFENING = 1e-7
MANY_LEVELS = 1000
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


@dataclass(frozen=True)
class StoredGram:
    """A symmetric matrix whose last columns, those of the terms with many levels, are sparse.

    No row is in two levels of the last term, so `tail` has just a small square for each. The rest
    of the products among those terms are `links` plus its transpose.
    """

    panel: Floats  # every row of the columns before those terms
    tail: Floats = field(default_factory=lambda: NO_TAIL)
    links: sparse.csr_array | None = None  # lower triangular, so its diagonal is halved
    middle: Runs = ()  # the terms between the panel and the tail

    @property
    def runs(self) -> Runs:
        return *self.middle, (len(self.tail), self.tail.shape[1])

    @property
    def _tail_start(self) -> int:
        return len(self.panel) - self.tail[..., 0].size

    @property
    def first(self) -> Floats:
        return self.panel[:, 0]

    @property
    def diagonal(self) -> Floats:
        if not len(self.tail):
            return self.panel.diagonal()
        diagonal = np.append(self.panel.diagonal(), np.zeros(np.subtract(*self.panel.shape)))
        if self.links is not None:
            diagonal[self.panel.shape[1] :] = 2 * self.links.diagonal()
        diagonal[self._tail_start :] = self.tail.diagonal(0, 1, 2).ravel()
        return diagonal

    @cached_property
    def cells(self) -> Any:
        """The panel, as a sparse matrix if it is large and curves or levels leave it empty."""
        if self.panel.shape[1] < MANY_COLUMNS or self.panel.size < MANY_CELLS:
            return self.panel
        if np.count_nonzero(filled := self.panel != 0) > SPARSE * filled.size:
            return self.panel
        places = np.divmod(np.flatnonzero(filled), filled.shape[1])
        return sparse.csr_array((self.panel[places], places), filled.shape)

    @cached_property
    def _beside_head(self) -> Any:
        return self.cells[self.panel.shape[1] :].T

    def times(self, vector: Floats) -> Floats:
        head, start = self.panel.shape[1], self._tail_start
        product: Floats = self.cells @ vector[:head]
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
        head = self.panel.shape[1]
        if among.max(initial=0) < head:
            return picked(np.ascontiguousarray(self.panel), wanted, among)
        cells, down, across = np.zeros((len(wanted), len(among))), wanted < head, among < head
        panel, levels = np.ascontiguousarray(self.panel), among[~across]
        cells[:, across] = picked(panel, wanted, among[across])
        cells[np.ix_(down, ~across)] = picked(panel, levels, wanted[down]).T
        if not down.all():
            rows = self._of_levels()[wanted[~down] - head][:, levels - head].tocoo()
            cells[np.flatnonzero(~down)[rows.row], np.flatnonzero(~across)[rows.col]] = rows.data
        return cells

    def _of_levels(self) -> sparse.csr_array:
        """All that lies outside the panel and its transpose."""
        tail, middle = block_diagonal([self.tail]), self._tail_start - self.panel.shape[1]
        if self.links is None:
            return tail
        below = sparse.block_diag([sparse.csr_array((middle, middle)), tail])
        return sparse.csr_array(self.links + self.links.T + below)

    def square(self) -> Floats:
        return self.block(np.arange(len(self.panel)))

    def through(self, basis: Basis) -> "StoredGram":
        """Bᵀ G B, for a basis that leaves the tail alone."""
        if basis.is_identity:
            return self
        panel = basis.adjoint(basis.adjoint(self.panel).T).T
        return replace(self, panel=np.ascontiguousarray(panel))

    def carried(self, change: sparse.csr_array, runs: Runs) -> "StoredGram":
        """Mᵀ G M, with these runs. Among their columns M may only move levels about."""
        head, new_head = self.panel.shape[1], change.shape[1] - columns_in(runs)
        panel = np.ascontiguousarray(change.T @ (change[:head, :new_head].T @ self.panel.T).T)
        if not runs:
            return StoredGram(panel)
        (levels, width), places = runs[-1], change.indices - new_head
        alone = self.links is None and len(runs) == 1 and width == self.tail.shape[1]
        if alone and places[:head].max() < 0 <= places[head:].min(initial=0):
            tail = np.zeros((levels, width, width))
            tail[places[head::width] // width] = self.tail
            return StoredGram(panel, tail)
        moves, old = change[:, new_head:], self._of_levels()
        if moves[:head].nnz:  # a term has outgrown the panel
            dense = sparse.csr_array(self.panel)
            old = sparse.block_array([[dense[:head], dense[head:].T.tocsr()], [dense[head:], old]])
        else:
            moves = moves[head:]
        new = sparse.csr_array(moves.T @ old @ moves)
        middle = new.shape[0] - levels * width
        gram = StoredGram(panel, squares_in(new[middle:, middle:], width), None, runs[:-1])
        return replace(gram, links=_halved(new[:, :middle], new.shape[0])) if middle else gram

    def plus(self, other: "StoredGram", weight: float = 1.0) -> "StoredGram":
        links, other = self.links, other.scaled(weight)
        if links is not None and other.links is not None:
            links = links + other.links
        return StoredGram(self.panel + other.panel, self.tail + other.tail, links, self.middle)

    def plus_squares(self, added: Sequence[LevelSquares]) -> "StoredGram":
        panel, tail, links, head = self.panel, self.tail, self.links, self.panel.shape[1]
        panel = panel.copy() if any(own.span.start < head for own in added) else panel
        for columns, squares in added:
            if columns[0, 0] < head:
                panel[columns[:, :, None], columns[:, None, :]] += squares
            elif links is not None and columns[0, 0] < self._tail_start:
                own = columns - head
                cells = np.broadcast_arrays(squares, own[:, :, None], own[:, None])
                values, *places = (part.ravel() for part in cells)
                links = links + _halved(sparse.coo_array((values, places)), links.shape[0])
            else:
                tail = tail + squares
        return StoredGram(panel, tail, links, self.middle)

    def level_squares(self, columns: Indices) -> Floats:
        """For each level of a term, a row of `columns`, the square among them."""
        if columns[0, 0] < (head := self.panel.shape[1]):
            return np.asarray(self.panel[columns[:, :, None], columns[:, None, :]])
        if self.links is None or columns[0, 0] >= self._tail_start:
            return self.tail
        span = slice(columns[0, 0] - head, columns[-1, -1] + 1 - head)
        half = squares_in(self.links[span, span], columns.shape[1])
        return half + half.mT

    def scaled(self, weight: float) -> "StoredGram":
        if weight == 1:
            return self
        links = None if self.links is None else weight * self.links
        return StoredGram(weight * self.panel, weight * self.tail, links, self.middle)

    def stretched(self, factors: Floats) -> "StoredGram":
        """With some levels' columns of Z, and the panel's means in those levels, times factors."""
        head, links, last = self.panel.shape[1], self.links, factors[self._tail_start :]
        if links is not None:
            links = sparse.csr_array(links * factors[head:] * factors[head:, None])
        last = last.reshape(-1, 1, self.tail.shape[1])
        change = self.panel / (self.diagonal + TINY)[:, None] * (factors - 1)[:, None]
        products = self.times(change := change + np.eye(*change.shape))
        panel = np.vstack([change.T @ products, factors[head:, None] * products[head:]])
        return StoredGram(panel, self.tail * last * last.mT, links, self.middle)

    def stiffened(self) -> "StoredGram":
        """With a diagonal just large enough to make it invertible."""
        panel, links = self.panel.copy(), self.links
        np.fill_diagonal(panel, panel.diagonal() * (1 + STIFFENING))
        links = None if links is None else links + sparse.diags_array(STIFFENING * links.diagonal())
        tail = self.tail * (1 + STIFFENING * np.eye(self.tail.shape[1]))
        return StoredGram(panel, tail, links, self.middle)

    def stored(self) -> "StoredGram":
        return self


def columns_in(runs: Sequence[Sequence[int]]) -> int:
    return sum(levels * width for levels, width in runs)


def by_level(squares: Floats, rows: Floats) -> Floats:
    """Each level's square times that level's rows. NumPy is slow on many small products."""
    if rows.ndim == 1 and squares.shape[1] == 1:
        return squares.ravel() * rows
    if len(squares) > MANY_LEVELS and rows.size < MANY_COLUMNS * len(rows):
        return np.asarray(stacked(squares) @ rows)
    return (squares @ rows.reshape(*squares.shape[:2], rows.size // len(rows))).reshape(rows.shape)


def stacked(squares: Floats) -> sparse.bsr_array:
    places = np.arange(len(squares) + 1, dtype=np.int32)
    return sparse.bsr_array((squares, places[:-1], places), (squares[..., 0].size,) * 2)


def block_diagonal(squares: Sequence[Floats]) -> sparse.csr_array:
    """Of some terms' stacks of small squares."""
    parts = [stacked(stack).tocsr() for stack in squares]
    return parts[0] if len(parts) == 1 else sparse.block_diag(parts, format="csr")


def squares_in(matrix: sparse.csr_array, width: int) -> Floats:
    """The small squares down its diagonal."""
    cells = np.ndindex(width, width)
    lines = [matrix.diagonal(column - row)[min(row, column) :: width] for row, column in cells]
    return np.array(lines).T.reshape(-1, width, width)


def _halved(columns: sparse.sparray, size: int) -> sparse.csr_array:
    """The `links` of the first columns of a symmetric matrix."""
    lower = sparse.tril(columns)
    values = np.where(lower.row == lower.col, 0.5, 1) * lower.data
    return sparse.csr_array((values, lower.coords), (size, size))


def picked(table: Floats, rows: Indices, columns: Indices) -> Floats:
    """The cells in these rows and columns, which must exist. NumPy is several times slower."""
    found = np.empty((len(rows), len(columns)))
    shares = spans(len(rows), found.size)
    in_parallel(lambda some: _pick(table, rows[some], columns, found[some]), shares)
    return found


@kernel
def _pick(table: Lines, rows: Places, columns: Places, found: Out[Lines]) -> None:
    for place, row in enumerate(rows):
        cells, filled = table[row], found[place]
        for at, column in enumerate(columns):
            filled[at] = cells[np.uintp(column)]
