"""The prior on a smooth's curves, each of which has a scale of its own."""

from dataclasses import dataclass, field

import numpy as np

from priorfit.core.arrays import TINY, Floats
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import FIRST_SHARE, LEAST_FREEDOM, WIDEST, Block, BlockFit

CURVE_OFF_ZERO = 0.15  # many curves are in truth straight
ROUNDING = 1e-14
FEW = 20  # curves; among more, each starts as it would among these
# The slopes of a step that are trusted, and the most that they may add to it, in log τ².
SLOPES, LEAP = (0.05, 2), 1.0


@dataclass(frozen=True)
class Roughness(Block):
    """A curve's precision: `structure` / τ², plus `fixed` / `signal` where that says nothing.

    It has a row of `columns`, one of the `logs` and a square of the `metric` for each curve.
    """

    structure: Floats = field(kw_only=True)
    fixed: Floats = field(kw_only=True)
    # The eigenvalues of `structure` over those of `fixed`. Far out in x, `fixed` is the stronger.
    spectrum: Floats = field(kw_only=True)

    @cached_property
    def variances(self) -> Floats:
        each = np.full(len(self.columns), self.scale**2) if self.scale else np.exp(self.logs)
        return each[:, None]

    @property
    def precision(self) -> Floats:
        return np.asarray(self.structure / self.variances[..., None] + self.fixed / self.signal)

    @property
    def _shares(self) -> Floats:
        """Each curve's share of the signal at τ = 1, were its coefficients independent."""
        return np.asarray(self.metric.trace(0, 1, 2) / self.structure.diagonal().max() + TINY)

    def first(self, covariance: Floats | None) -> Floats:
        """Wiggly, as a straight start can be a mode; but not wildly so among many curves."""
        return np.asarray(np.log(FIRST_SHARE / np.maximum(self._shares, self._shares.sum() / FEW)))

    def learnt(self, covariances: Floats) -> tuple[Floats, Floats]:
        """The sums over each curve's bends of the share that the rows set, and of its square."""
        own = self.structure / self.variances[..., None]
        # Under an exactly straight curve, `fixed` is lost in the rounding of the rest.
        stiffened = self.precision * (1 + ROUNDING * np.eye(self.width))
        shares = np.linalg.solve(stiffened, own) - covariances @ own
        return shares.trace(0, 1, 2), np.einsum("lab,lba->l", shares, shares)

    def improved(self, fit: BlockFit) -> Floats:
        """The step of Fellner (1986) and Schall (1991), lengthened by Newton's method.

        Alone it crawls where a curve is faint, and among many curves some always are.
        """
        variances, structure = self.variances[:, 0], self.structure
        pulls = np.stack([fit.gaps, fit.moved]) @ structure / self.variances
        left = fit.covariances @ structure / self.variances[..., None]
        penalised = self.spectrum / (self.spectrum + self.variances / self.signal)
        learnt = penalised.sum(axis=1) - left.trace(0, 1, 2)
        wide = variances * self._shares / WIDEST
        # A straight line's roughness is all rounding, which must not decide the scale.
        rounding = ROUNDING * (fit.gaps * fit.moved) @ structure.diagonal() / variances
        rough = np.maximum(np.vecdot(pulls[0], fit.moved) + rounding, 0)
        freedom, total = np.maximum(learnt, LEAST_FREEDOM) + wide, rough + CURVE_OFF_ZERO
        # The slopes of those two in log τ².
        freeing = np.vecdot(penalised, penalised) - np.einsum("lab,lba->l", left, left) - learnt
        roughening = 2 * np.einsum("la,lab,lb->l", pulls[0], fit.covariances, pulls[1]) - rough
        slopes = np.clip((freeing + wide) / freedom - roughening / total, *SLOPES)
        steps = np.log(total / freedom)
        return np.asarray(self.logs + steps + np.clip(steps / slopes - steps, -LEAP, LEAP))
