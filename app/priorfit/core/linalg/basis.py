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
    block: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @cached_property
    def is_identity(self) -> bool:
        return not (len(self.coupled) or np.count_nonzero(self.lift))

    @cached_property
    def absolute(self) -> "Basis":
        """The same change were none of its parts to cancel, which is how errors pass through it."""
        return self if self.is_identity else Basis(abs(self.lift), self.coupled, abs(self.block))

    @cached_property
    def _multiplier(self) -> Any:
        """A slope for each of many levels has only a few lower powers."""
        spared = self.block.size - SPARSE_COST * np.count_nonzero(self.block)
        return sparse.csr_array(self.block) if spared > SPARSE_COST**3 else self.block

    def apply(self, point: Floats) -> Floats:
        """B point: coefficients of Z B as coefficients of Z."""
        moved = point.copy()
        if self.is_identity:
            return moved
        moved[0] += self.lift @ point
        if len(self.coupled):
            moved[self.coupled] += self._multiplier @ point[self.coupled]
        return moved

    def adjoint(self, slope: Floats) -> Floats:
        """Bᵀ slope: products with the columns of Z as products with those of Z B."""
        if self.is_identity:
            return slope.copy()
        pulled: Floats = slope + np.multiply.outer(self.lift[: len(slope)], slope[0])
        if len(self.coupled):
            pulled[self.coupled] += self._multiplier.T @ slope[self.coupled]
        return pulled

    def invert(self, moved: Floats) -> Floats:
        """B⁻¹ moved."""
        point = moved.copy()
        if len(self.coupled):
            # Lower powers come first, so the block is triangular and needs no pivoting.
            for row in reversed(range(len(self.coupled))):
                point[self.coupled[row]] -= self.block[row] @ point[self.coupled]
        point[0] -= self.lift @ point
        return point

    def among(self, kept: Indices) -> "Basis":
        """The same change on sorted coordinates that include the first and all coupled ones."""
        return Basis(self.lift[kept], np.searchsorted(kept, self.coupled), self.block)
