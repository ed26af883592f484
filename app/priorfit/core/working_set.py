"""Descent on a growing set of coordinates, while the rest stay on their corners and walls."""

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.conditions import Conditions
from priorfit.core.kernels.active_set import Descent

# With no more coordinates than this, all are in the set from the start.
ALL_COORDINATES = 300
MOST_ADMITTED = 100
FIRST_ROOM = 768  # coordinates; growing past it costs a copy


class WorkingSet:
    def __init__(self, conditions: Conditions, start: Floats) -> None:
        self.conditions, self.point = conditions, start.copy()
        self._start, self._force = start, conditions.force(start)
        self._slack = conditions.slack(start)
        self._columns: Indices = NO_INDICES
        self._descent = Descent(min(len(start), FIRST_ROOM))
        penalty = conditions.penalty
        self._outside = penalty.movable.copy()
        self._movable = np.count_nonzero(penalty.movable)
        few = len(start) <= ALL_COORDINATES
        self._admit(np.flatnonzero(self._outside if few else penalty.face(start)))

    @property
    def is_whole(self) -> bool:
        return len(self._columns) == self._movable

    def descend(self) -> bool:
        """Go to the minimum under the conditions' present edges, and say if the set got there."""
        new = self._wanting()
        while True:
            self._admit(new)
            edges = self.conditions.edges.take(self._columns, axis=1)
            arrived = self._descent.run(edges, self._slack[self._columns] / 2)
            self.point[self._columns] = self._descent.point
            if not len(new := self._wanting()):
                return arrived

    def _wanting(self) -> Indices:
        """The other coordinates that may want to move or, if many, the worst that surely do."""
        if self.is_whole:
            return NO_INDICES
        least, most = self.conditions.violation_range(self.point)
        wanting = np.flatnonzero((most > self._slack) & self._outside)
        if len(wanting) <= (room := max(MOST_ADMITTED, len(self._columns) // 5)):
            return wanting
        excess = least[wanting] / self._slack[wanting]
        worst = np.argpartition(-excess, room)[:room]
        return wanting[worst[excess[worst] > 1]]

    def _admit(self, new: Indices) -> None:
        if not len(new):
            return
        gram, ridge = self.conditions.bowl.gram, self.conditions.penalty.ridge
        known, self._columns = self._columns, np.concatenate([self._columns, new])
        self._outside[new] = False
        strip = gram.crossed(new, self._columns)
        strip.flat[len(known) :: len(self._columns) + 1] += ridge[new]
        moves = self._descent.point - self._start[known]
        force = self._force[new] - strip[:, : len(known)] @ moves
        self._descent.extend(strip, force, self._start[new])
