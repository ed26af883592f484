"""Changes of coordinates that centre columns and shift powers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.lazy import cached_property

SPARSE_COST = 25  # of a product with one cell, over that in a dense matrix


@dataclass(frozen=True)
class Basis:
    """The matrix B = I + N, where N is `lift` in its first row and `block` among `coupled`.

    Column j of Z B is column j of Z, plus some of the ones, plus some of its lower powers.
    """

    lift: Floats
    coupled: Indices = field(default_factory=lambda: NO_INDICES)
    block: Any = field(default_factory=lambda: np.empty((0, 0)))  # as `square_of` gives it

    @cached_property
    def is_identity(self) -> bool:
        return not (len(self.coupled) or np.count_nonzero(self.lift))

    @cached_property
    def _lifted(self) -> int:
        """The columns up to the last with a lift. The many of levels and curves seldom have one."""
        return int(self.lift.nonzero()[0].max(initial=-1)) + 1

    @cached_property
    def absolute(self) -> "Basis":
        """The same change were none of its parts to cancel, which is how errors pass through it."""
        return self if self.is_identity else Basis(abs(self.lift), self.coupled, abs(self.block))

    def apply(self, point: Floats) -> Floats:
        """B point: coefficients of Z B as coefficients of Z."""
        moved = point.copy()
        if self.is_identity:
            return moved
        moved[0] += self.lift @ point
        if len(self.coupled):
            moved[self.coupled] += self.block @ point[self.coupled]
        return moved

    def adjoint(self, slope: Floats) -> Floats:
        """Bᵀ slope: products with the columns of Z as products with those of Z B."""
        if self.is_identity:
            return slope.copy()
        pulled = slope.astype(np.result_type(slope, self.lift))
        pulled[: self._lifted] += np.multiply.outer(self.lift[: self._lifted], slope[0])
        if len(self.coupled):
            pulled[self.coupled] += self.block.T @ slope[self.coupled]
        return pulled

    def invert(self, moved: Floats) -> Floats:
        """B⁻¹ moved."""
        point = moved.copy()
        for _ in self.coupled:  # Each round settles one more degree, from the highest down.
            before = point[self.coupled]
            point[self.coupled] = after = moved[self.coupled] - self.block @ before
            if np.array_equal(before, after):
                break
        point[0] -= self.lift @ point
        return point

    def matrix(self) -> Any:
        """B, sparse."""
        size, block = len(self.lift), sparse.coo_array(self.block)
        rows, columns = self.coupled[block.row], self.coupled[block.col]
        lifted = sparse.eye_array(size, 1) @ sparse.csr_array(self.lift[None])
        coupling = sparse.csr_array((block.data, (rows, columns)), (size, size))
        return coupling + lifted + sparse.eye_array(size)

    def among(self, kept: Indices) -> "Basis":
        """The same change on sorted coordinates that include the first and all coupled ones."""
        return Basis(self.lift[kept], np.searchsorted(kept, self.coupled), self.block)


def square_of(size: int, rows: Indices, columns: Indices, cells: Floats) -> Any:
    """Sparse if that pays: among many slopes or products, each has few of the lower powers."""
    if size**2 - SPARSE_COST * len(cells) > SPARSE_COST**3:
        return sparse.csr_array((cells, (rows, columns)), (size, size))
    square = np.zeros((size, size), cells.dtype)
    square[rows, columns] = cells
    return square
