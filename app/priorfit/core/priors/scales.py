"""The tuned part of the priors, at some value."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.linalg.gram import LevelSquares
from priorfit.core.priors.blocks import Block
from priorfit.core.priors.penalty import Penalty, Priors


class Sites(NamedTuple):
    """Gaussian stand-ins for the adaptive prior. A precision is φ over a variance."""

    columns: Indices
    precision: Floats
    pull: Floats  # the precision times the site's distance from the prior's `loc`
    ridge: Floats  # the λ whose MAP is the posterior mean
    widest: float = 0.0
    sweeps: int = 0
    freedom: float = 0.0  # the effective parameters, which count the choice of each λ too

    @property
    def as_ridge(self) -> "Sites":
        return Sites(self.columns, self.ridge, 0 * self.pull, self.ridge)

    def added_to(self, penalty: Penalty) -> Penalty:
        ridge, loc = penalty.ridge.copy(), penalty.loc.copy()
        ridge[self.columns] = self.precision
        loc[self.columns] += self.pull / self.precision
        return replace(penalty, ridge=ridge, loc=loc)


@dataclass(frozen=True)
class Scales:
    blocks: tuple[Block, ...]
    unseen: float  # the variance of a tuned prior that the rows say nothing about
    sites: Sites | None = None  # of the adaptive prior
    factors: Floats | None = None  # on the variances of plain categories' levels
    noise: float | None = None  # once the blocks are tuned, the φ that fixed their strengths

    def at(self, logs: Floats) -> "Scales":
        ends = pairwise(accumulate((len(block.logs) for block in self.blocks), initial=0))
        blocks = tuple(b.at(logs[slice(*own)]) for b, own in zip(self.blocks, ends, strict=True))
        return Scales(blocks, self.unseen, self.sites)

    def block_of(self, span: slice) -> Block:
        """The first that lies in these columns."""
        return next(b for b in self.blocks if span.start <= b.columns[0, 0] < span.stop)

    def of_pool(self, pool: int) -> Block:
        return next(b for b in self.blocks if b.pool == pool)

    def having(self, block: Block) -> "Scales":
        """With this in place of its pool's block."""
        blocks = tuple(block if b.pool == block.pool else b for b in self.blocks)
        return replace(self, blocks=blocks)

    def of_pools(self, count: int) -> Floats:
        """The variance of each pool's tuned prior."""
        variances = np.full(count, self.unseen)
        for block in self.blocks:
            variances[block.pool] = block.variances.flat[0]
        return variances

    def penalty(
        self, priors: Priors, units: Floats, noise: float, searched: float
    ) -> tuple[Floats, Penalty]:
        """Each coefficient's strength, and the penalty that they make, but for the `sites`."""
        variances, tuned_at = np.full(len(units), self.unseen), self.noise or noise
        if self.blocks:
            variances = self.of_pools(priors.pool.max() + 1)[priors.pool]
        joint = []
        for block in self.blocks:
            variances[block.columns] = block.variances
            if block.width > 1:
                squares = (noise if block.scale else tuned_at) * block.precision
                squares = squares.reshape(-1, block.width, block.width)
                widening = 1 if self.factors is None else self.factors[block.columns[0, 0]]
                joint.append(LevelSquares(block.columns, squares / widening))
        if self.factors is not None:
            variances *= self.factors
        strengths = priors.strengths(noise, variances * (noise / tuned_at), searched)
        penalty = priors.penalty(strengths, units, noise)
        return strengths, replace(penalty, joint=tuple(joint)) if joint else penalty


UNTUNED = Scales((), 1.0)
