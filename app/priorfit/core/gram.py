"""Zᵀ W Z, stored."""

from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.basis import Basis
from priorfit.core.kernels.squares import picked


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
        head = self.panel.diagonal()
        return np.concatenate([head, self.tail]) if len(self.tail) else head

    def times(self, vector: Floats) -> Floats:
        head = self.panel.shape[1]
        product = self.panel @ vector[:head]
        if len(self.tail):
            product[:head] += self.panel[head:].T @ vector[head:]
            product[head:] += (self.tail * vector[head:].T).T
        return product

    def estimate(self, vector: Floats) -> tuple[Floats, None]:
        return self.times(vector), None

    def block(self, wanted: Indices) -> Floats:
        """A fresh square of some sorted rows and columns."""
        head = self.panel.shape[1]
        if len(wanted) == head == len(self.panel):
            return self.panel.copy()
        cut = int(np.searchsorted(wanted, head))
        left = picked(np.ascontiguousarray(self.panel), wanted, wanted[:cut])
        if cut == len(wanted):
            return left
        return np.hstack([left, np.vstack([left[cut:].T, np.diag(self.tail[wanted[cut:] - head])])])

    def crossed(self, wanted: Indices, among: Indices) -> Floats:
        """The cells in some rows and columns."""
        head = self.panel.shape[1]
        if not len(self.tail):
            return picked(np.ascontiguousarray(self.panel), wanted, among)
        rows, in_head = np.zeros((len(wanted), len(self.panel))), wanted < head
        rows[in_head] = self.panel[:, wanted[in_head]].T
        rows[~in_head, :head] = self.panel[wanted[~in_head]]
        rows[~in_head, wanted[~in_head]] = self.tail[wanted[~in_head] - head]
        return rows.take(among, axis=1)

    def square(self) -> Floats:
        return self.block(np.arange(len(self.panel)))

    def through(self, basis: Basis) -> "StoredGram":
        """Bᵀ G B, for a basis that leaves the tail alone."""
        if basis.is_identity:
            return self
        return StoredGram(np.ascontiguousarray(basis.pull(basis.pull(self.panel).T).T), self.tail)

    def plus(self, other: "StoredGram", weight: float = 1.0) -> "StoredGram":
        return StoredGram(self.panel + weight * other.panel, self.tail + weight * other.tail)

    def scaled(self, weight: float) -> "StoredGram":
        return StoredGram(weight * self.panel, weight * self.tail)

    def stiffened(self) -> "StoredGram":
        """With a diagonal just large enough to make it invertible."""
        panel = self.panel.copy()
        np.fill_diagonal(panel, panel.diagonal() * (1 + 1e-7))
        return StoredGram(panel, self.tail * (1 + 1e-7))

    def stored(self) -> "StoredGram":
        return self
