"""What the solver is asked for, and what it returns."""

from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.priors.penalty import Penalty
from priorfit.core.priors.scales import Scales
from priorfit.core.solve.convex import Minimum
from priorfit.core.solve.problem import Problem, StandIn

# Outside least squares, a perfect fit still leaves this much deviance for each unit of weight.
DEVIANCE_ROUNDING = 1e-13
FEW_ROWS = 40  # with more, the evidence keeps a curve from passing through them all
FEWEST_SPARE_ROWS = 1e-6


@dataclass(frozen=True)
class Goal:
    """What to solve a problem for."""

    searched: float = 0.0  # the strength of the priors that are tuned by cross-validation
    dropped: Mask | None = None  # coefficients outside the chosen subset
    leeway: float = 0.0  # how far a row's predictor may be out, where a few digits will do
    reach: float = np.inf  # of the tuned logarithms, where a quadratic holds only near them

    @property
    def quick(self) -> bool:
        return self.leeway > 0

    @property
    def keeps_scales(self) -> bool:
        """Those of the fit before, with its φ."""
        return self.reach == 0

    @property
    def on_a_path(self) -> bool:
        """Then tuning that is slow to settle is cut short, and goes on at the next strength."""
        return self.quick and self.searched > 0


@dataclass(frozen=True)
class Position:
    """A point, and the deviance expanded about it."""

    rows: Rows
    squares: LeastSquares
    point: Floats
    exact: bool = True  # the curvature is this point's own, and not carried from another

    @property
    def unit(self) -> float:
        return self.rows.family.unit(self.squares.quadratic)


@dataclass
class Solution:
    """The minimum over one expansion, with the strengths that it was found at."""

    problem: Problem
    minimum: Minimum
    penalty: Penalty
    strengths: Floats
    scales: Scales
    assumed_noise: float | None  # the φ that the penalty depends on, or that was stated
    at_jump: bool = False  # the strengths have no fixed point, and sit where the face changes
    rough: bool = False  # its scales were tuned only as closely as a first step asks
    unshrunk: Minimum | None = None  # with next to no prior on the adaptive columns
    stride: Floats | float = 0.0  # the scales' last step, where each expansion gets one

    @property
    def objective(self) -> float:
        return self.minimum.deviance + self.penalty.value(self.minimum.point)

    @cached_property
    def effective(self) -> float:
        return self.minimum.effective(self.problem.rows.count)

    @cached_property
    def saturated(self) -> bool:
        """Whether there are as many coefficients as rows, and so the priors settle the fit."""
        rows, movable = self.problem.rows.count, self.penalty.movable
        count = np.count_nonzero(movable & ~(self.problem.priors.in_curve & (rows > FEW_ROWS)))
        return bool(count >= rows and not self.problem.priors.flat[movable].all())

    @cached_property
    def pseudo_rows(self) -> int:
        """In a saturated fit φ can collapse, so one row of half var(y) is added."""
        if self.problem.noise is not None or not self.saturated:
            return 0
        return int(self.assumed_noise is not None or self.problem.rows.count - self.effective < 1)

    @property
    def spare_rows(self) -> float:
        """The degrees of freedom left for the noise."""
        return self.problem.rows.count - self.effective + self.pseudo_rows

    @property
    def residual_noise(self) -> float | None:
        """Pearson's estimate."""
        pearson = self.minimum.squares.quadratic.pearson_at(self.minimum.deviance)
        pearson += self.pseudo_rows * self.problem.null.value / self.problem.rows.count / 2
        return pearson / self.spare_rows if self.spare_rows > FEWEST_SPARE_ROWS else None

    @property
    def noise(self) -> float | None:
        return self.residual_noise if self.assumed_noise is None else self.assumed_noise


@dataclass(frozen=True)
class Fit:
    solution: Solution
    position: Position  # the last expansion, from which a nearby fit can start
    optimal: bool | None = None  # whether the subset, if there is one, is proved best
    integrated: Solution | None = None  # where levels are thin: the minimum of the `stand_in`
    stand_in: StandIn | None = None

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def rows(self) -> Rows:
        """The problem's, under the family's fitted shape."""
        return self.position.rows

    @property
    def point(self) -> Floats:
        return self.solution.minimum.point

    @property
    def theta(self) -> Floats:
        return self.position.squares.basis.apply(self.point)

    @cached_property
    def null(self) -> Quadratic:
        """The intercept's deviance under the family's fitted shape."""
        problem = self.problem
        return (replace(problem, rows=self.rows) if self.rows.family.fits_shape else problem).null

    @property
    def varies(self) -> bool:
        """Whether the intercept leaves anything."""
        rounding = 0 if self.rows.is_linear else DEVIANCE_ROUNDING * self.position.unit**2
        return bool(self.null.value > rounding * (self.null.gram.first[0] + 1e-47))
