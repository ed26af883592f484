"""Changes of coordinates that centre columns and untangle powers."""

from dataclasses import dataclass, field

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.lazy import cached_property


@dataclass(frozen=True)
class Basis:
    """The matrix B = I + N, where N is `lift` in its first row and `block` among `tangled`.

    Column j of Z B is column j of Z, plus some of the ones, plus some of its lower powers.
    """

    lift: Floats
    tangled: Indices = field(default_factory=lambda: NO_INDICES)
    block: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @cached_property
    def is_identity(self) -> bool:
        return not (len(self.tangled) or np.count_nonzero(self.lift))

    @cached_property
    def absolute(self) -> "Basis":
        """The same change were none of its parts to cancel, which is how errors pass through it."""
        return self if self.is_identity else Basis(abs(self.lift), self.tangled, abs(self.block))

    def apply(self, point: Floats) -> Floats:
        """B point: coefficients of Z B as coefficients of Z."""
        moved = point.copy()
        if self.is_identity:
            return moved
        moved[0] += self.lift @ point
        if len(self.tangled):
            moved[self.tangled] += self.block @ point[self.tangled]
        return moved

    def pull(self, slope: Floats) -> Floats:
        """Bᵀ slope: products with the columns of Z as products with those of Z B."""
        if self.is_identity:
            return slope.copy()
        pulled: Floats = slope + np.multiply.outer(self.lift[: len(slope)], slope[0])
        if len(self.tangled):
            pulled[self.tangled] += self.block.T @ slope[self.tangled]
        return pulled

    def invert(self, moved: Floats) -> Floats:
        """B⁻¹ moved."""
        point = moved.copy()
        if len(self.tangled):
            # Lower powers come first, so the block is triangular and needs no pivoting.
            for row in reversed(range(len(self.tangled))):
                point[self.tangled[row]] -= self.block[row] @ point[self.tangled]
        point[0] -= self.lift @ point
        return point

    def among(self, kept: Indices) -> "Basis":
        """The same change on sorted coordinates that include the first and all tangled ones."""
        return Basis(self.lift[kept], np.searchsorted(kept, self.tangled), self.block)
