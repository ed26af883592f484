"""The exact minimum of a dense quadratic with corners and walls.

A few sweeps of coordinate descent guess which coordinates are free. An active-set method then
solves on that face and updates its Cholesky factor as coordinates come and go (Osborne, Presnell
and Turlach 2000), so correlation between columns does not slow it.

The kernels share `edges`, whose rows are the corner, half the lasso weight, and the two bounds,
and `score`, which is minus half the gradient of the smooth part.
"""

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import Floats, Indices, enlarged
from priorfit.core.kernels.compiled import (
    Lines,
    OutLines,
    OutPlaces,
    OutVector,
    Places,
    Vector,
    helper,
    kernel,
)
from priorfit.core.linalg.gram import picked

SWEEPS, OVERRELAXATION = 6, 0.4
MOST_ENTERING = 16
MANY_NEWCOMERS = 100  # from which a fresh guess and factor are quicker than updates
FEW_MEMBERS = 80  # which need no LAPACK
SMALL_PIVOT = 1e-10


class ActiveSet:
    """It keeps its factor between runs, so a path of lasso weights costs little more than one."""

    def __init__(self, room: int) -> None:
        self.score, self.point = np.empty(0), np.empty(0)
        # These have room to spare, and only their first rows and columns count.
        self._block: Floats = np.empty((room, room))
        self._factor: Floats = np.empty((room, room))
        self._members, self._scratch = np.empty(room, np.intp), np.empty((7, room))
        self._count = self._newcomers = 0

    def extend(self, strip: Floats, score: Floats, point: Floats) -> None:
        """Take in more coordinates. `strip` has their rows of the quadratic, old columns first."""
        old, size = len(self.point), strip.shape[1]
        if size > len(self._block):
            room = size + size // 2
            self._block = enlarged(self._block[:old, :old], room, room)
            self._factor = enlarged(self._factor[: self._count, : self._count], room, room)
            self._members, self._scratch = np.resize(self._members, room), np.empty((7, room))
        self._block[old:size, :size], self._block[:old, old:size] = strip, strip[:, :old].T
        self.score = np.concatenate([self.score, score])
        self.point = np.concatenate([self.point, point])
        self._newcomers += size - old

    def run(self, edges: Floats, slack: Floats) -> bool:
        """Descend until no coordinate's violation is above its `slack`, and say if that came."""
        if self._newcomers >= min(MANY_NEWCOMERS, self._count + 1):
            self._guess_face(edges)
        self._newcomers = 0
        state = self._block, self.score, self.point, edges, slack, self._factor, self._members
        self._count, arrived = _descend(*state, self._count, self._scratch)
        return arrived

    def _guess_face(self, edges: Floats) -> None:
        block, point = self._block, self.point
        rest = np.repeat([[0.0], [0.0], [1.0]], len(point), axis=1)
        descend_coordinates(block, self.score, point, edges, rest, SWEEPS, 0.0)
        corner, weight, lower, upper = edges
        on_face = (lower < point) & (point < upper) & ((point != corner) | (weight == 0))
        count = len(face := on_face.nonzero()[0])
        if count > FEW_MEMBERS:
            square = picked(block, face, face)
            upper, failed = lapack.dpotrf(square.T, clean=False, overwrite_a=True)
            if not failed and (upper.diagonal() ** 2 > SMALL_PIVOT * block[face, face]).all():
                self._count, self._members[:count], self._factor[:count, :count] = (
                    count,
                    face,
                    upper.T,
                )
                return
        state = block, self.score, point, edges, self._factor, self._members
        self._count = _factor_independent(*state, face)


@kernel
def fill_excess(
    score: Vector, point: Vector, edges: Lines, slack: Vector, found: OutVector
) -> None:
    """How steeply the objective falls along each coordinate, as a share of its `slack`."""
    for at in range(len(point)):
        found[at] = _violation(score[at], point[at], edges, at) / slack[at]


@helper
def _violation(score: float, value: float, edges: Floats, at: int) -> float:
    corner, weight, lower, upper = edges[0, at], edges[1, at], edges[2, at], edges[3, at]
    up = max(score - (weight if value >= corner else -weight), 0.0)
    down = min(score + (weight if value <= corner else -weight), 0.0)
    return (up if value < upper else 0.0) - (down if value > lower else 0.0)


@helper
def _subtract(target: Floats, multiple: float, source: Floats, count: int) -> None:
    for at in range(count):
        target[at] -= multiple * source[at]


@kernel
def descend_coordinates(
    block: Lines,
    score: OutVector,
    point: OutVector,
    edges: Lines,
    rest: Lines,
    most: int,
    eps: float,
) -> bool:
    """Sweep until a sweep gains less than `eps`, and say if that came.

    `rest` has the terms that are not in `block`: a ridge, and a Student-t prior's weight and width.
    """
    for _ in range(most):
        gain = 0.0
        for at in range(len(point)):
            gap, curvature = point[at] - edges[0, at], block[at, at] + rest[0, at]
            pull = score[at] + curvature * gap
            curvature += rest[1, at] / (rest[2, at] + gap * gap)
            shrunk = pull - min(max(pull, -edges[1, at]), edges[1, at])
            overshoot = OVERRELAXATION * (shrunk / curvature - gap) if rest[1, at] else 0.0
            value = edges[0, at] + shrunk / curvature + overshoot
            value = min(max(value, edges[2, at]), edges[3, at])
            move = value - point[at]
            if curvature > 0 and move != 0:
                _subtract(score, move, block[at], len(point))
                point[at], score[at] = value, score[at] - move * rest[0, at]
                gain += curvature * move * move
        if gain <= eps:
            return True
    return False


@helper
def _forward(factor: Floats, vector: Floats, count: int) -> None:
    for row in range(count):
        total, entries = 0.0, factor[row]
        for column in range(row):
            total += entries[column] * vector[column]
        vector[row] = (vector[row] - total) / entries[row]


@helper
def _append(block: Floats, factor: Floats, members: Indices, count: int, new: int) -> bool:
    """Write the factor's next row, and say whether the new column is independent.

    If it is not, a tiny pivot sends the next step along the null direction, to the first edge.
    """
    row = factor[count]
    for at in range(count):
        row[at] = block[new, members[at]]
    _forward(factor, row, count)
    pivot = block[new, new]
    for at in range(count):
        pivot -= row[at] * row[at]
    row[count] = np.sqrt(max(pivot, 1e-14 * block[new, new]))
    members[count] = new
    return bool(pivot > SMALL_PIVOT * block[new, new])


@kernel
def _factor_independent(
    block: Lines,
    score: OutVector,
    point: OutVector,
    edges: Lines,
    factor: OutLines,
    members: OutPlaces,
    face: Places,
) -> int:
    """Factor the face in turn. Dependent columns go back to their corners, so it stays a basis."""
    count = 0
    for has_corner in (False, True):
        for at in face:
            if (edges[1, at] > 0) != has_corner:
                continue
            if _append(block, factor, members, count, at):
                count += 1
            elif has_corner:
                back = min(max(edges[0, at], edges[2, at]), edges[3, at])
                _subtract(score, back - point[at], block[at], len(point))
                point[at] = back
    return count


@helper
def _remove(factor: Floats, members: Indices, count: int, gone: int, scratch: Floats) -> None:
    """Drop a row, and rotate the rest back to a triangle."""
    cosines, sines = scratch[0], scratch[1]
    for row in range(gone, count - 1):
        members[row] = members[row + 1]
        old, new = factor[row + 1], factor[row]
        for column in range(gone):
            new[column] = old[column]
        carried = old[gone]
        for column in range(gone, row):
            new[column] = cosines[column] * carried + sines[column] * old[column + 1]
            carried = cosines[column] * old[column + 1] - sines[column] * carried
        new[row] = np.hypot(carried, old[row + 1])
        cosines[row], sines[row] = carried / new[row], old[row + 1] / new[row]


@helper
def _slide(
    score: Floats,
    point: Floats,
    edges: Floats,
    sides: Floats,
    factor: Floats,
    members: Indices,
    scratch: Floats,
) -> int:
    """Go to the face's minimum, shedding members that meet an edge. Returns how many stay."""
    count, step, left = len(members), scratch[0], scratch[1]
    for at in members:
        left[at] = score[at] - sides[at] * edges[1, at]
    while True:
        for place in range(count):
            step[place] = left[members[place]]
        _forward(factor, step, count)
        for place in range(count - 1, -1, -1):
            step[place] /= factor[place, place]
            _subtract(step, step[place], factor[place], place)
        share, blocked, stop = 1.0, -1, 0.0
        for place in range(count):
            at = members[place]
            edge = edges[3, at] if step[place] > 0 else edges[2, at]
            if edges[1, at] > 0 and sides[at] * step[place] < 0:
                edge = min(edge, edges[0, at]) if step[place] > 0 else max(edge, edges[0, at])
            if step[place] != 0 and (edge - point[at]) / step[place] < share:
                share, blocked, stop = max((edge - point[at]) / step[place], 0.0), place, edge
        for place in range(count):
            point[members[place]] += share * step[place]
            left[members[place]] *= 1 - share
        if blocked < 0:
            return count
        point[members[blocked]] = stop
        _remove(factor, members, count, blocked, scratch[2:])
        count -= 1


@kernel
def _descend(
    block: Lines,
    score: OutVector,
    point: OutVector,
    edges: Lines,
    slack: Vector,
    factor: OutLines,
    members: OutPlaces,
    count: int,
    scratch: OutLines,
) -> tuple[int, bool]:
    size, sides, before, excess = len(point), scratch[0], scratch[1], scratch[2]
    for at in range(size):
        sides[at], before[at] = np.sign(point[at] - edges[0, at]), point[at]
    for _ in range(100 + 10 * size):
        count = _slide(score, point, edges, sides, factor, members[:count], scratch[3:])
        for at in range(size):
            if point[at] != before[at]:
                _subtract(score, point[at] - before[at], block[at], size)
                before[at] = point[at]
        for at in range(size):
            excess[at] = _violation(score[at], point[at], edges, at) / slack[at]
        for place in range(count):
            excess[members[place]] = 0
        entered = _admit(block, excess[:size], factor, members, count)
        if entered == 0:
            return count, True
        for place in range(count, count + entered):
            at = members[place]
            rising = score[at] > 0 if point[at] == edges[0, at] else point[at] > edges[0, at]
            sides[at] = 1.0 if rising else -1.0
        count += entered
    return count, False


@helper
def _admit(block: Floats, excess: Floats, factor: Floats, members: Indices, count: int) -> int:
    """Add the worst violators to the face. A dependent column must enter alone."""
    entered = 0
    while entered < min(MOST_ENTERING, len(excess)):
        worst = 0
        for at in range(len(excess)):
            worst = at if excess[at] > excess[worst] else worst
        if not excess[worst] > 1:
            break
        if not _append(block, factor, members, count + entered, worst):
            return max(entered, 1)
        excess[worst] = 0
        entered += 1
    return entered
