"""All the priors of a fit as arrays, one entry a coefficient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.gram import LevelSquares
from priorfit.core.priors.blocks import Block
from priorfit.core.priors.stated import PenaltyForm


@dataclass(frozen=True)
class Penalty:
    """Σ ridge u² + lasso |u| + tail_weight log(1 + u² / tail_width) + l0 [v ≠ 0], u = v − loc.

    `joint` adds the quadratics that couple coefficients, such as a curve's roughness.
    """

    loc: Floats
    lower: Floats
    upper: Floats
    ridge: Floats
    lasso: Floats
    tail_weight: Floats
    tail_width: Floats
    l0: Floats
    joint: tuple[LevelSquares, ...] = ()

    def value(self, point: Floats) -> float:
        gap = point - self.loc
        total = -self.normal_score(point) @ gap + self.lasso @ np.abs(gap) + self.l0 @ (point != 0)
        if self.has_tails:
            total += self.tail_weight @ np.log1p(gap**2 / self.tail_width)
        return float(total)

    def rounding(self, point: Floats) -> float:
        """Of its `value`. A straight curve's roughness is a sum of large terms that cancel."""
        total = 0.0
        for own in self.joint:
            sizes = np.vecdot(np.abs(point[own.columns]), np.sqrt(own.diagonals))
            total += sizes @ sizes
        return float(np.finfo(float).eps * total)

    @cached_property
    def kinked(self) -> Mask:
        """Where the penalty has a corner or a wall."""
        return self.movable & ((self.lasso > 0) | (self.lower > -np.inf) | (self.upper < np.inf))

    @cached_property
    def is_smooth(self) -> bool:
        return not np.count_nonzero(self.kinked)

    @cached_property
    def has_tails(self) -> bool:
        return bool(np.count_nonzero(self.tail_weight))

    @cached_property
    def movable(self) -> Mask:
        return self.lower < self.upper

    def clip(self, point: Floats) -> Floats:
        return np.minimum(np.maximum(point, self.lower), self.upper)

    def face(self, point: Floats) -> Mask:
        """The coordinates that rest on no corner or wall."""
        if self.is_smooth:
            return self.movable.copy()
        inside = (self.lower < point) & (point < self.upper)
        return np.asarray(inside & ((point != self.loc) | (self.lasso == 0)))

    def prior_score(self, point: Floats) -> Floats:
        """Minus half the gradient, on the face, of a penalty without tails."""
        score = self.normal_score(point)
        return score if self.is_smooth else score - self.lasso / 2 * np.sign(point - self.loc)

    def normal_score(self, point: Floats) -> Floats:
        """Minus half the gradient of the quadratic terms."""
        score = self.ridge * (self.loc - point)
        for own in self.joint:
            levels = point[own.span].reshape(len(own.squares), -1, own.columns.shape[1])
            score[own.span] -= (levels @ own.squares).ravel()
        return score

    def unbounded(self, freed: Mask) -> "Penalty":
        if not np.count_nonzero(freed):
            return self
        lower, upper = np.where(freed, [[-np.inf], [np.inf]], [self.lower, self.upper])
        return replace(self, lower=lower, upper=upper)

    def pinned(self, held: Mask) -> "Penalty":
        """With these coordinates held at their prior's peak."""
        peak = self.clip(self.loc)
        lower, upper = np.where(held, peak, self.lower), np.where(held, peak, self.upper)
        return replace(self, lower=lower, upper=upper)

    def majorized(self, point: Floats) -> "Penalty":
        """Each Student-t term as the normal that touches it at `point` and lies above it."""
        weights = self.tail_weight / (self.tail_width + (point - self.loc) ** 2)
        return replace(self, ridge=self.ridge + weights, tail_weight=np.zeros_like(weights))


class Priors:
    """The fields of `PenaltyForm`, stacked. Those of one `statement` share its `max_nonzero`.

    `pool` numbers the groups that may share a tuned scale: 0 for all numeric columns, and another
    for each categorical term. `blocks` are the priors that terms bring with them.
    """

    def __init__(
        self,
        forms: Sequence[PenaltyForm],
        statement: Indices,
        pool: Indices,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.statement, self.pool, self.blocks = statement, pool, blocks
        self.groups = [block.columns for block in blocks if block.exchangeable and not block.yields]
        fields = np.array([*zip(*forms, strict=True)], float).take(statement, axis=1)
        self.loc, self.lower, self.upper, self.ridge, self.lasso, self.tail_df = fields[:6]
        self.l0, self.max_nonzero, self.stated, self.per_noise = fields[6:10]
        flags: list[Mask] = list(fields[10:] > 0)
        self.searched, self.evidence, self.adaptive, self.standardized = flags
        self.flat: Mask = self.ridge + self.lasso + self.tail_df + self.l0 == 0
        self.in_block, self.in_joint, self.in_curve = np.zeros((3, len(statement)), bool)
        for block in blocks:
            columns = block.columns
            self.in_block[columns], self.in_curve[columns] = True, not block.exchangeable
            self.in_joint[columns], self.ridge[columns] = block.width > 1, block.width == 1
            self.adaptive[columns] = self.standardized[columns] = False
            if block.bounds:
                self.lower[columns], self.upper[columns] = block.bounds
        present = (bool(np.count_nonzero(f)) for f in (self.tail_df, self.l0, self.per_noise))
        self.has_tails, self.has_l0, self.states_scales = present
        self.searching = bool(np.count_nonzero(self.searched))
        self.by_evidence = bool(blocks or np.count_nonzero(self.evidence))
        self.depends_on_noise = self.states_scales or self.by_evidence or self.has_tails
        # Scales of this kind are far less sure than any tolerance that they could be tuned to.
        self.tunes_roughly = bool(blocks or np.count_nonzero(self.adaptive))
        self._no_tails = np.zeros(len(statement)), np.ones(len(statement))
        self.bounded: Mask = np.isfinite(self.lower) | np.isfinite(self.upper)
        # Nothing was said about these coefficients, so they may absorb a change of basis.
        self.unstated: Mask = ~self.bounded & (self.flat | (self.evidence & (self.loc == 0)))
        # The steps of monotone curves, which only the MAP itself holds to their bounds. In tuning,
        # steps at rest would pass for smoothness. In the posterior, they would tilt a flat stretch.
        self.monotone: Mask = self.in_curve & self.bounded

    def strengths(self, noise: float, variances: Floats, searched: float) -> Floats:
        """Each λ, given φ, the tuned priors' variances and the cross-validated strength."""
        per_noise = self.per_noise
        if self.by_evidence:
            per_noise = per_noise + self.evidence / variances
        return np.asarray(self.stated + noise * per_noise + searched * self.searched)

    def penalty(self, strengths: Floats, units: Floats, noise: float) -> Penalty:
        """The penalty with each strength applied to `units` × the coefficient."""
        linear = strengths * units
        square = linear * units
        weight, width = self._no_tails
        if self.has_tails:
            weight = (self.tail_df > 0) * noise * (self.tail_df + 1)
            width = np.where(self.tail_df > 0, self.tail_df * noise / square, 1.0)
        terms = self.ridge * square, self.lasso * linear, weight, width, self.l0 * strengths
        return Penalty(self.loc, self.lower, self.upper, *terms)
