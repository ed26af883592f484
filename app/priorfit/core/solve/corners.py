"""Which coordinates rest on a corner or a bound at the minimum, and the test of optimality."""

import numpy as np

from priorfit.core.arrays import NO_INDICES, TINY, Floats, Indices
from priorfit.core.kernels.active_set import ActiveSet, fill_excess
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.gram import DEPENDENT, StoredGram
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.rearranged import factor_rearranged, many_curves
from priorfit.core.priors.penalty import Penalty

# The share of the residual's length that one coordinate may leave unexplained.
TOLERANCE = 1e-10
# What rounding leaves of a sum's terms: about a hundred units in the last place.
ROUNDING = 2e-14
# With no more coordinates than this, all are in the working set from the start.
ALL_COORDINATES = 300
MOST_ADMITTED, NEARLY = 100, 0.95
FIRST_ROOM = 776  # coordinates; growing past it costs a copy, and 768 would share cache sets
MOST_ROUNDS = 200
MANY_CORNERS, SOME_CORNERS = 500, 50  # among levels; and in or beside many curves
DAMPING, FAINTER = 1e-7, 1e-4  # a share of each curvature; and of that, where ties are held anyway
ARMIJO = 1.5  # a step may go this far, where the minimum along it is at 1
BRISK_ROUNDS = 8  # of projected Newton or pivoting, which need more only for ties or cycles
SHARE_PIVOTED = 0.8  # after those
# Of interior steps: the share of the duality gap that each aims at, and at which they end; how far
# each goes to the boundary; and the share by which weights are shaken, to leave just one minimum.
CENTRING, CLOSED, INSIDE, SHAKE = 0.05, 1e-8, 0.99, 0.02
UNTIED = 1e-6  # the squared part of a standard normal probe that lies along ties


class Conditions:
    """Those of Karush, Kuhn and Tucker. Each coordinate is judged in its own column's units."""

    def __init__(self, squares: LeastSquares, penalty: Penalty) -> None:
        self.squares, self.penalty = squares, penalty
        self.edges = np.array([penalty.loc, penalty.lasso / 2, penalty.lower, penalty.upper])
        curvature = squares.diagonal + penalty.ridge
        self._allowed = TOLERANCE * np.sqrt(curvature * squares.quadratic.value) + TINY

    def score(self, point: Floats) -> Floats:
        """Minus half the gradient of the smooth part."""
        return self.squares.slope(point) + self.penalty.normal_score(point)

    def slack(self, point: Floats) -> Floats:
        """The violation that is allowed."""
        lengths, sizes = self.squares.magnitudes, np.abs(point)
        return self._allowed + ROUNDING * (lengths * (sizes @ lengths) + self.penalty.ridge * sizes)

    def excess(self, point: Floats, score: Floats, slack: Floats, share: float = 1) -> Floats:
        """Each coordinate's violation over what is allowed, under a share of the lasso."""
        edges = self.edges if share == 1 else self.edges * [[1], [share], [1], [1]]
        fill_excess(score, point, edges, slack, found := np.empty(len(point)))
        return found

    def broken(self, point: Floats) -> Indices:
        return (~(self.excess(point, self.score(point), self.slack(point)) <= 1)).nonzero()[0]


class WorkingSet:
    """A growing set of coordinates, while the rest stay on their corners and bounds."""

    def __init__(self, conditions: Conditions, start: Floats) -> None:
        self.conditions, self.point, penalty = conditions, start.copy(), conditions.penalty
        self._score, self._slack = conditions.score(start), conditions.slack(start)
        self._columns, self._outside = NO_INDICES, penalty.movable.copy()
        self._active = ActiveSet(min(len(start), FIRST_ROOM))
        self._earlier: tuple[float, Floats] | None = None
        self._is_whole = len(start) <= ALL_COORDINATES
        self._admit((self._outside if self._is_whole else penalty.face(start)).nonzero()[0])

    def descend(self, lasso: Floats) -> bool:
        """Go to the minimum under these lasso weights, and say if that surely came."""
        conditions, point = self.conditions, self.point
        likely = None if self._is_whole else self._foreseen(lasso)
        conditions.edges[1] = lasso / 2
        crowded = likely is not None and self._admit_violators(
            conditions.excess(point, likely, self._slack, NEARLY)
        )
        while True:
            edges = conditions.edges.take(self._columns, axis=1)
            if crowded:  # Others wait to come in, so this minimum is not the last.
                self._active.approach(edges)
            arrived = not crowded and self._active.run(edges, self._slack[self._columns] / 2)
            point[self._columns] = self._active.point
            if self._is_whole:
                return arrived
            self._score = conditions.score(point)
            excess = conditions.excess(point, self._score, self._slack)
            if not (crowded or np.count_nonzero((excess > 1) & self._outside)):
                return bool(excess.max() <= 1)
            # Those that nearly violate come too, as each that is missed costs another round.
            nearly = conditions.excess(point, self._score, self._slack, NEARLY)
            crowded = self._admit_violators(np.maximum(excess, nearly))

    def _foreseen(self, lasso: Floats) -> Floats:
        """The score at the next weights. Along a path it is piecewise linear in them."""
        weight, earlier = 2 * self.conditions.edges[1].sum(), self._earlier
        self._earlier = weight, self._score
        if not earlier or earlier[0] == weight:
            return self._score
        ahead = (lasso.sum() - weight) / (weight - earlier[0])
        return np.asarray(self._score + ahead * (self._score - earlier[1]))

    def _admit_violators(self, excess: Floats) -> bool:
        """The other coordinates that want to move or, if too many, which it says, the worst."""
        new = ((excess > 1) & self._outside).nonzero()[0]
        if crowded := len(new) > (room := max(MOST_ADMITTED, len(self._columns) // 5)):
            new = np.sort(new[np.argpartition(-excess[new], room)[:room]])
        if len(new):
            self._admit(new)
        return crowded

    def _admit(self, new: Indices) -> None:
        known, self._columns = len(self._columns), np.concatenate([self._columns, new])
        self._outside[new] = False
        strip = self.conditions.squares.crossed(new, self._columns)
        strip.flat[known :: len(self._columns) + 1] += self.conditions.penalty.ridge[new]
        self._active.extend(strip, self._score[new], self.point[new])


def choose_face(conditions: Conditions, start: Floats, smooth: Precision | None) -> Floats:
    """The minimum, for which any `smooth` coordinates are first solved in terms of the others."""
    for method in _pivot_curves, projected_newton:
        if (point := method(conditions, start)) is not None:
            return point
    if not smooth:
        (working := WorkingSet(conditions, start)).descend(conditions.penalty.lasso)
        return working.point
    kinked, score = np.flatnonzero(conditions.penalty.kinked), conditions.score(start)
    cross = conditions.squares.crossed(kinked, np.arange(len(start)))
    responses, step = smooth.solve(cross.T), smooth.solve(score)
    schur = cross[:, kinked] - cross @ responses + np.diag(conditions.penalty.ridge[kinked])
    active = ActiveSet(len(kinked))
    active.extend(schur, score[kinked] - cross @ step, start[kinked])
    active.run(conditions.edges.take(kinked, axis=1), conditions.slack(start)[kinked] / 2)
    point = start + step - responses @ (active.point - start[kinked])
    point[kinked] = active.point
    return point


def _pivot_curves(conditions: Conditions, start: Floats) -> Floats | None:
    """The minimum among curves and many corners, by block pivoting (Júdice and Pires 1994).

    Each step goes to the minimum on a face, past any edge, and all that are then wrong change
    sides. In the end a random few wait each time, which breaks any cycle. A projected step would
    be short, as a curve's coefficients are tightly coupled.
    """
    squares, penalty, point = conditions.squares, conditions.penalty, start.copy()
    walls = sum(np.count_nonzero(penalty.kinked[own.span]) for own in squares.joint)
    by_levels = walls and _many_levels_have_corners(conditions)
    beside_curves = many_curves(squares.joint) and np.count_nonzero(penalty.kinked) > SOME_CORNERS
    if not (by_levels or beside_curves):
        return None
    face, corner, random = penalty.face(point), penalty.clip(penalty.loc), np.random.default_rng(0)
    sides = np.sign(point - penalty.loc) * penalty.lasso
    for count in range(MOST_ROUNDS):
        parts = squares, penalty.ridge, np.flatnonzero(face)
        factor = factor_rearranged(*parts) or (by_levels and Blocked(*parts))
        if not (factor and factor.is_sound):
            break
        point += factor.solve(conditions.score(point) - sides / 2)
        edges = np.where([sides > 0, sides < 0], corner, [penalty.lower, penalty.upper])
        score, inside = conditions.score(point), np.clip(point, *edges)
        broken = conditions.excess(point, score, conditions.slack(point)) > 1
        if not (wrong := np.where(face, point != inside, broken)).any():
            return point
        wrong &= (count < BRISK_ROUNDS) | (random.random(len(point)) < SHARE_PIVOTED)
        sides = np.where(face, sides, _sides(penalty, point, score))
        point, face = np.where(wrong, inside, point), face ^ wrong
    return None


def _many_levels_have_corners(conditions: Conditions) -> bool:
    """Levels of one coefficient, which a blocked factor can hold or free one by one."""
    kinked, gram = conditions.penalty.kinked, conditions.squares.alone.gram
    if len(kinked) < MANY_CORNERS or not isinstance(gram, StoredGram):
        return False
    narrow = all(width == 1 for _, width in gram.runs)
    return bool(narrow and kinked[gram.head :].sum() >= MANY_CORNERS)


def _sides(penalty: Penalty, point: Floats, score: Floats) -> Floats:
    """The lasso's slope, on the side of its corner where each coordinate is or wants to go."""
    return np.sign(np.where(point == penalty.loc, score, point - penalty.loc)) * penalty.lasso


def projected_newton(conditions: Conditions, point: Floats) -> Floats | None:
    """The minimum if many levels have corners, where an active set's factor would be dense.

    Each step eliminates the levels, and stops each at its edge (Bertsekas 1982). Where many minima
    nearly tie those steps are short, and it starts again from `_interior_point`.
    """
    squares, penalty, kinked = conditions.squares, conditions.penalty, conditions.penalty.kinked
    if not _many_levels_have_corners(conditions):
        return None
    gram = squares.gram.stored()
    damping, corner = DAMPING * squares.diagonal + TINY, penalty.clip(penalty.loc)
    damping[(penalty.ridge > 0) | ~kinked] *= FAINTER  # These cannot tie among themselves.
    damping[squares.basis.coupled] = TINY  # Raw powers are all but dependent, and yet not tied.
    for count in range(MOST_ROUNDS):
        if count == BRISK_ROUNDS:
            point = _interior_point(conditions, point, penalty.ridge + FAINTER * damping)
        score, face = conditions.score(point), penalty.face(point)
        broken = conditions.excess(point, score, conditions.slack(point)) > 1
        if count >= BRISK_ROUNDS and (broken & face).any():
            broken &= face  # A tied level seems to violate until the others have settled.
        sides = _sides(penalty, point, score)
        edges = np.where([sides > 0, sides < 0], corner, [penalty.lower, penalty.upper])
        free = np.flatnonzero(face | broken)
        if (factor := Blocked(squares, penalty.ridge + damping, free)).condition < DEPENDENT:
            break
        if broken.any():
            score -= sides / 2
            step = factor.solve(score)
            move = np.clip(point + step, *edges) - point
            while move @ (gram.times(move) + penalty.ridge * move) > ARMIJO * score @ move:
                step /= 2
                move = np.clip(point + step, *edges) - point
            point = np.clip(point + step, *edges)
            continue
        # Among tied minima, follow a direction that only the damping holds, until a basis is left.
        probe = np.random.default_rng(0).standard_normal(len(point)) * np.sqrt(damping)
        if (tie := factor.solve(damping * factor.solve(probe))) ** 2 @ damping < UNTIED:
            return point
        shares = np.nan_to_num((edges - point) / tie, nan=np.inf)
        side, first = np.unravel_index(np.abs(shares).argmin(), shares.shape)
        point = np.clip(point + shares[side, first] * tie, *edges)
        point[first] = edges[side, first]
    return None


def _interior_point(conditions: Conditions, start: Floats, ridge: Floats) -> Floats:
    """A point on about the right face, by the primal-dual method (Wright 1997).

    A coordinate is its corner plus one positive part, less another. Each part has a multiplier:
    the room between the lasso's pull and its limit on that side. A wall is a far higher limit.
    """
    squares, penalty, point = conditions.squares, conditions.penalty, start.copy()
    free, at = np.flatnonzero(penalty.movable), np.flatnonzero(penalty.kinked)
    walls, sides = np.array([penalty.upper[at], penalty.lower[at]]), np.array([[1.0], [-1.0]])
    nearer = walls[np.abs(walls - point[at]).argmin(axis=0), np.arange(len(at))]
    corner = np.where(penalty.lasso[at] > 0, penalty.clip(penalty.loc)[at], nearer)
    # Beside a wall alone, a lasso that is faint against the ridge stands in.
    curvature, value = squares.diagonal[at] + ridge[at], squares.quadratic.value
    faint = SHAKE * ridge[at] * np.sqrt(value / len(at) / curvature)
    weights = np.where(penalty.lasso[at] > 0, penalty.lasso[at] / 2, faint)
    weights *= np.random.default_rng(0).uniform(1, 1 + SHAKE, len(at))
    limits = weights + (walls == corner) * np.sqrt(curvature * value)
    typical = (weights @ np.abs(point[at] - corner) / len(at) + TINY) / weights
    parts, rooms = np.maximum(sides * (point[at] - corner), 0) + typical, limits.copy()
    for _ in range(MOST_ROUNDS):
        if (gap := np.mean(parts * rooms)) < CLOSED * typical[0] * weights[0]:
            break
        stiffness, score = np.zeros(len(point)), conditions.score(point)
        stiffness[at] = 1 / (parts / rooms).sum(axis=0)
        drift = (sides * (CENTRING * gap / rooms - parts)).sum(axis=0)
        score[at] += stiffness[at] * drift - (limits[0] - rooms[0])
        step = Blocked(squares, ridge + stiffness, free).solve(score)
        opened = -sides * stiffness[at] * (step[at] - drift)
        grown = (CENTRING * gap - parts * opened) / rooms - parts
        share = INSIDE / max(INSIDE, -(grown / parts).min(), -(opened / rooms).min())
        point, parts, rooms = point + share * step, parts + share * grown, rooms + share * opened
    point[at] = np.where((parts / typical > rooms / weights).any(axis=0), point[at], corner)
    return penalty.clip(point)
