"""The optimality test that every convex solve ends on."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.kernels.active_set import violations
from priorfit.core.penalty import Penalty
from priorfit.core.quadratic import Bowl

TOLERANCE = 1e-10
ROUNDING = 2e-14


class Conditions:
    """Each coordinate is judged in its own column's units."""

    def __init__(self, bowl: Bowl, penalty: Penalty) -> None:
        self.bowl, self.penalty = bowl, penalty
        self.edges = np.array([penalty.loc, penalty.lasso / 2, penalty.lower, penalty.upper])
        curvature = bowl.diagonal + penalty.ridge
        self._allowed = TOLERANCE * np.sqrt(curvature * bowl.quadratic.value) + 1e-300

    def force(self, point: Floats) -> Floats:
        """Minus half the gradient of the smooth part."""
        return self._force(point, self.bowl.at(point)[1])

    def slack(self, point: Floats) -> Floats:
        """The violation that is allowed."""
        bulk, sizes = self.bowl.bulk, np.abs(point)
        return self._allowed + ROUNDING * (bulk * (sizes @ bulk) + self.penalty.ridge * sizes)

    def excess(self, point: Floats) -> Floats:
        """The violation as a multiple of the slack, signed by the way down."""
        return violations(self.force(point), point, self.edges) / self.slack(point)

    def violation_range(self, point: Floats) -> tuple[Floats, Floats]:
        """The least and the most that each violation can be, by an estimate of the forces."""
        _, slope, error = self.bowl.estimate(point)
        force = self._force(point, slope)
        if error is None:
            exact = np.abs(violations(force, point, self.edges))
            return exact, exact
        error = self.bowl.basis.absolute.pull(error)
        low = violations(force - error, point, self.edges)
        high = violations(force + error, point, self.edges)
        return np.maximum(low, -high), np.maximum(-low, high)

    def hold(self, point: Floats) -> bool:
        """Whether this is the minimum. The exact forces settle what an estimate leaves in doubt."""
        (least, most), slack = self.violation_range(point), self.slack(point)
        if np.count_nonzero(most <= slack) == len(slack):
            return True
        return bool(least is not most and (np.abs(self.excess(point)) <= 1).all())

    def _force(self, point: Floats, slope: Floats) -> Floats:
        return self.bowl.basis.pull(slope) - self.penalty.ridge * (point - self.penalty.loc)
