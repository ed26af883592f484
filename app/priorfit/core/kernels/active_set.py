"""The exact minimum of a dense quadratic with corners and walls.

A few sweeps of coordinate descent guess which coordinates are free. An active-set method then
solves on that face and updates its Cholesky factor as coordinates come and go (Osborne, Presnell
and Turlach 2000), so correlation between columns does not slow it.
"""

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import Floats, enlarged
from priorfit.core.kernels.compiled import Lines, Out, Places, Vector, helper, kernel
from priorfit.core.linalg.cells import picked

SWEEPS, OVERRELAXATION = 6, 0.4
MOST_ENTERING = 16
MANY_NEWCOMERS = 100  # from which a fresh guess and factor are quicker than updates
FEW_MEMBERS = 80  # which need no LAPACK
SMALL_PIVOT = 1e-10

# The quadratic's `block`; its `score`, which is minus half its gradient at the `point`; and
# `edges`, whose rows are the corner, half the lasso weight, and the two bounds.
Program = tuple[Lines, Out[Vector], Out[Vector], Lines]
# The face's lower Cholesky factor, and its members.
Face = tuple[Out[Lines], Out[Places]]


class ActiveSet:
    """It keeps its factor between runs, so a path of lasso weights costs little more than one."""

    def __init__(self, room: int) -> None:
        self.score, self.point = np.empty(0), np.empty(0)
        # These have room to spare, and only their first rows and columns count.
        self._block: Floats = np.empty((room, room))
        self._face: Face = np.empty((room, room)), np.empty(room, np.intp)
        self._count = self._newcomers = 0

    def extend(self, strip: Floats, score: Floats, point: Floats) -> None:
        """Take in more coordinates. `strip` has their rows of the quadratic, old columns first."""
        old, size, (factor, members) = len(self.point), strip.shape[1], self._face
        if size > len(self._block):
            room = size + size // 2
            self._block = enlarged(self._block[:old, :old], room, room)
            self._face = enlarged(factor[:old, :old], room, room), np.resize(members, room)
        self._block[old:size, :size], self._block[:old, old:size] = strip, strip[:, :old].T
        self.score = np.concatenate([self.score, score])
        self.point = np.concatenate([self.point, point])
        self._newcomers += size - old

    def run(self, edges: Floats, slack: Floats) -> bool:
        """Descend until no coordinate's violation is above its `slack`, and say if that came."""
        program, scratch = (self._block, self.score, self.point, edges), np.empty((7, len(slack)))
        if self._newcomers >= min(MANY_NEWCOMERS, self._count + 1):
            self._count = self._guess_face(program)
        self._newcomers = 0
        self._count, arrived = _descend(program, self._face, self._count, slack, scratch)
        return arrived

    def approach(self, edges: Floats) -> None:
        """Go near the minimum. The next `run` starts with a guess."""
        no_rest, self._count = np.zeros(edges.shape), 0
        no_rest[2] = self._newcomers = 1
        program = self._block, self.score, self.point, edges
        descend_coordinates(program, no_rest, np.empty(0), SWEEPS, 0.0)

    def _guess_face(self, program: Program) -> int:
        (block, _, point, (corner, weight, lower, upper)), (factor, members) = program, self._face
        self.approach(program[3])
        on_face = (lower < point) & (point < upper) & ((point != corner) | (weight == 0))
        count = len(free := on_face.nonzero()[0])
        if count > FEW_MEMBERS:
            root, failed = lapack.dpotrf(picked(block, free, free).T, clean=False, overwrite_a=True)
            if not failed and (root.diagonal() ** 2 > SMALL_PIVOT * block[free, free]).all():
                members[:count], factor[:count, :count] = free, root.T
                return count
        return _factor_independent(program, self._face, free)


@helper
def _excess(score: Vector, point: Vector, edges: Lines, slack: Vector, to: Out[Vector]) -> None:
    """How steeply the objective falls along each coordinate, as a share of its `slack`."""
    for at, value in enumerate(point):
        corner, weight, lower, upper = edges[0, at], edges[1, at], edges[2, at], edges[3, at]
        up = max(score[at] - (weight if value >= corner else -weight), 0.0)
        down = min(score[at] + (weight if value <= corner else -weight), 0.0)
        to[at] = ((up if value < upper else 0.0) - (down if value > lower else 0.0)) / slack[at]


fill_excess = kernel(_excess)


@helper
def _subtract(target: Floats, multiple: float, source: Floats, count: int) -> None:
    for at in range(count):
        target[at] -= multiple * source[at]


@helper
def _dot(one: Floats, other: Floats, count: int) -> float:
    total = 0.0
    for at in range(count):
        total += one[at] * other[at]
    return total


@kernel
def descend_coordinates(
    program: Program, rest: Out[Lines], fitted: Out[Vector], most: int, least_gain: float
) -> bool:
    """Sweep until a sweep gains next to nothing, and say if that came.

    `rest` has a ridge, a Student-t prior's weight and width, and room for the moves. Memory sets
    the pace, so only the block's lower triangle is read, and a score learns of the moves before
    it when its turn comes. If there is room for what the moves have `fitted`, each line of the
    block is instead a line of its root and then its diagonal, and the score is not kept up.
    """
    (block, score, point, edges), moves, by_root = program, rest[3], len(fitted) > 0
    for _ in range(most):
        gain = 0.0
        for at in range(len(point)):
            count = len(fitted) if by_root else at
            own = score[at] - _dot(block[at], fitted if by_root else moves, count)
            gap, curvature = point[at] - edges[0, at], block[at, count] + rest[0, at]
            pull = own + curvature * gap
            curvature += rest[1, at] / (rest[2, at] + gap * gap)
            shrunk = (pull - min(max(pull, -edges[1, at]), edges[1, at])) / curvature
            overshoot = OVERRELAXATION * (shrunk - gap) if rest[1, at] else 0.0
            value = min(max(edges[0, at] + shrunk + overshoot, edges[2, at]), edges[3, at])
            move = moves[at] = value - point[at] if curvature > 0 else 0.0
            score[at] = (score[at] if by_root else own) - move * rest[0, at]
            if move != 0:
                if by_root:
                    _subtract(fitted, -move, block[at], count)
                else:
                    _subtract(score, move, block[at], at + 1)
                point[at], gain = value, gain + curvature * move * move
        if gain <= least_gain:
            return True
    return False


@helper
def _forward(factor: Floats, vector: Floats, count: int) -> None:
    for row in range(count):
        vector[row] = (vector[row] - _dot(factor[row], vector, row)) / factor[row, row]


@helper
def _append(block: Floats, face: Face, count: int, new: int) -> bool:
    """Write the factor's next row, and say whether the new column is independent.

    If it is not, a tiny pivot sends the next step along the null direction, to the first edge.
    """
    (factor, members), row = face, face[0][count]
    for at in range(count):
        row[at] = block[new, members[at]]
    _forward(factor, row, count)
    pivot = block[new, new] - _dot(row, row, count)
    row[count], members[count] = np.sqrt(max(pivot, 1e-14 * block[new, new])), new
    return bool(pivot > SMALL_PIVOT * block[new, new])


@kernel
def _factor_independent(program: Program, face: Face, free: Places) -> int:
    """Factor these in turn. Dependent ones go back to their corners, so the face stays a basis."""
    (block, score, point, edges), count = program, 0
    for has_corner in (False, True):
        for at in free:
            if (edges[1, at] > 0) == has_corner and _append(block, face, count, at):
                count += 1
            elif has_corner and edges[1, at] > 0:
                back = min(max(edges[0, at], edges[2, at]), edges[3, at])
                _subtract(score, back - point[at], block[at], len(point))
                point[at] = back
    return count


@helper
def _remove(face: Face, count: int, gone: int, cosines: Floats, sines: Floats) -> None:
    """Drop a row, and rotate the rest back to a triangle."""
    factor, members = face
    for row in range(gone, count - 1):
        members[row], old, new = members[row + 1], factor[row + 1], factor[row]
        for column in range(gone):
            new[column] = old[column]
        carried = old[gone]
        for column in range(gone, row):
            new[column] = cosines[column] * carried + sines[column] * old[column + 1]
            carried = cosines[column] * old[column + 1] - sines[column] * carried
        new[row] = np.hypot(carried, old[row + 1])
        cosines[row], sines[row] = carried / new[row], old[row + 1] / new[row]


@helper
def _slide(program: Program, face: Face, count: int, sides: Floats, scratch: Floats) -> int:
    """Go to the face's minimum, shedding members that meet an edge. Returns how many stay."""
    (_, score, point, edges), (factor, members), step, left = program, face, scratch[0], scratch[1]
    for at in members[:count]:
        left[at] = score[at] - sides[at] * edges[1, at]
    while True:
        for place in range(count):
            step[place] = left[members[place]]
        _forward(factor, step, count)
        for place in range(count - 1, -1, -1):
            step[place] /= factor[place, place]
            _subtract(step, step[place], factor[place], place)
        share, blocked, stop = 1.0, -1, 0.0
        for place, at in enumerate(members[:count]):
            edge = edges[3, at] if step[place] > 0 else edges[2, at]
            if edges[1, at] > 0 and sides[at] * step[place] < 0:
                edge = min(edge, edges[0, at]) if step[place] > 0 else max(edge, edges[0, at])
            if step[place] != 0 and (edge - point[at]) / step[place] < share:
                share, blocked, stop = max((edge - point[at]) / step[place], 0.0), place, edge
        for place, at in enumerate(members[:count]):
            point[at], left[at] = point[at] + share * step[place], left[at] * (1 - share)
        if blocked < 0:
            return count
        point[members[blocked]] = stop
        _remove(face, count, blocked, scratch[2], scratch[3])
        count -= 1


@kernel
def _descend(
    program: Program, face: Face, count: int, slack: Vector, scratch: Out[Lines]
) -> tuple[int, bool]:
    (block, score, point, edges), members = program, face[1]
    size, sides, before, excess = len(point), scratch[0], scratch[1], scratch[2]
    for at in range(size):
        sides[at], before[at] = np.sign(point[at] - edges[0, at]), point[at]
    for _ in range(100 + 10 * size):
        count = _slide(program, face, count, sides, scratch[3:])
        for at in range(size):
            if point[at] != before[at]:
                _subtract(score, point[at] - before[at], block[at], size)
                before[at] = point[at]
        _excess(score, point, edges, slack, excess)
        for at in members[:count]:
            excess[at] = 0
        entered = _admit(block, face, count, excess)
        if entered == 0:
            return count, True
        for at in members[count : count + entered]:
            rising = score[at] > 0 if point[at] == edges[0, at] else point[at] > edges[0, at]
            sides[at] = 1.0 if rising else -1.0
        count += entered
    return count, False


@helper
def _admit(block: Floats, face: Face, count: int, excess: Floats) -> int:
    """Add the worst violators to the face. A dependent column must enter alone."""
    for entered in range(MOST_ENTERING):
        worst = 0
        for at in range(len(excess)):
            worst = at if excess[at] > excess[worst] else worst
        if not (len(excess) and excess[worst] > 1):
            return entered
        if not _append(block, face, count + entered, worst):
            return max(entered, 1)
        excess[worst] = 0
    return MOST_ENTERING
