"""Cubic B-splines, penalised by their integrated squared curvature (O'Sullivan 1986).

SciPy gives each piece's polynomials once. A row then costs one look-up and Horner's rule, whether
the curve is a cycle, a running sum, or a straight line beyond its knots.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from priorfit.core.arrays import Floats, Indices, scrambled
from priorfit.core.lazy import cached_property

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

DEGREE = 3
TELLING_VALUES = 5000
# A share of the range. Knots any closer would differ mostly by rounding.
SHORTEST_PIECE = 1e-12
# The mean square of a curve whose curvature is white noise, about its best line or a cycle's mean.
LINE_SPREAD, CYCLE_SPREAD = 1 / 420, 1 / 720
# Values span orders of magnitude if their ninth decile is this many times as far from their median
# as their first is. An exponential law has 2.7, and a log-normal law of sd 1 has 3.6.
LOPSIDED, FEWEST_LOPSIDED = 4.0, 10


def telling(distinct: Floats) -> Indices:
    """The sorted values that place knots: the ends, and a sample that parts of a table agree on."""
    if len(distinct) <= TELLING_VALUES:
        return np.arange(len(distinct))
    sample = scrambled(distinct + 0.0).argpartition(TELLING_VALUES)[:TELLING_VALUES]
    return np.union1d(sample, [0, len(distinct) - 1])


@dataclass(frozen=True)
class Splines:
    knots: tuple[float, ...]  # with three more beyond each end of the range
    cyclic: bool = False  # the knots are even, and the range is one period
    # If there is one, the first coefficient is this B-spline's, and the rest are steps between two.
    anchor: int | None = None
    # If there is one, knots and curvature are measured in the logarithm of the distance from it.
    origin: float | None = None

    @classmethod
    def around(cls, period: float, size: int) -> Self:
        return cls(tuple(period * at / size for at in range(-DEGREE, size + DEGREE + 1)), True)

    @classmethod
    def over(cls, values: Floats, size: int, by_steps: bool) -> Self:
        """At most `size` of them. Knots are as dense as the root of the distinct values' density.

        Plain quantiles would starve a long tail, and even spacing the bulk.
        """
        found, pieces = np.unique(values), size - DEGREE
        found = found[telling(found)]
        ranks = [math.ceil(share * (len(found) - 1)) for share in (0.05, 0.1, 0.5, 0.9)]
        least, low, middle, high = found[ranks].tolist()
        lopsided = len(found) >= FEWEST_LOPSIDED and high - middle > LOPSIDED * (middle - low)
        origin = float(2 * found[0] - least) if lopsided else None
        if len(found) > pieces + 1:
            roots = np.sqrt(np.diff(found if origin is None else np.log(found - origin)))
            # An outlier takes one piece at most.
            most = median(roots[:: 1 + len(roots) // 1000].tolist()) * len(roots) / pieces
            along = np.append(0, np.minimum(roots, most).cumsum())
            found = np.interp(np.linspace(0, along[-1], pieces + 1), along, found)
        first, *inner, last = found.tolist()
        knots, shortest = [first], SHORTEST_PIECE * (last - first)
        for knot in inner:
            if knots[-1] + shortest < knot < last - shortest:
                knots.append(knot)
        knots.append(last)
        for added in range(DEGREE):  # by reflection
            knots = [2 * first - knots[2 * added + 1], *knots, 2 * last - knots[-2 * added - 2]]
        return cls(tuple(knots), anchor=0 if by_steps else None, origin=origin)

    @property
    def size(self) -> int:
        return len(self.knots) - 1 - DEGREE * (1 + self.cyclic)

    @property
    def lines(self) -> int:
        """How many can be non-zero at one place."""
        return DEGREE + 1 if self.anchor is None else self.size

    def at(self, values: Any) -> Iterator[tuple[Any, Any]]:
        """The number and the value of each that can be non-zero, at one value or at an array."""
        places, (starts, lines) = self.places(values), self._pieces
        pieces = starts[1:].searchsorted(places, "right")
        places -= starts[pieces]
        for numbers, highest, *lower in lines:
            found = highest[pieces]
            for coefficients in lower:
                found *= places
                found += coefficients[pieces]
            yield numbers[pieces], found

    def sums(self, values: Floats, copies: Floats | None) -> Floats:
        sums = np.zeros(self.size)
        for numbers, found in self.at(np.sort(values) if copies is None else values):  # faster
            sums += np.bincount(numbers, found if copies is None else found * copies, self.size)
        return sums

    @cached_property
    def roughness(self) -> Floats:
        """Scaled so that, as a precision, it lets a curve stray from straight by about 1."""
        halves = np.diff(self._breaks)[:, None] / 2
        nodes = self._breaks[:-1, None] + halves * (1 + np.array([-1, 1]) / math.sqrt(3))  # Gauss's
        weights = halves
        if self.origin is not None:  # the cube of dx / du, where u is that logarithm from 0 to 1
            gaps = np.abs(self._breaks - self._scaled(np.array(self.origin)))
            gaps = np.hypot(gaps[1:], gaps[:-1])[:, None]
            weights = halves * (gaps * np.sum(2 * halves / gaps)) ** 3
        root = (self._spline(nodes, 2) * np.sqrt(weights[..., None])).reshape(-1, self.size)
        return root.T @ root * (CYCLE_SPREAD if self.cyclic else LINE_SPREAD)

    def covering(self, lowest: float, highest: float, size: int) -> Self:
        """With more knots outside its own, as far apart as `size` new splines would have them."""
        if self.cyclic:
            return self
        knots, added = list(self.knots), 0
        step = (max(highest, knots[-1 - DEGREE]) - min(lowest, knots[DEGREE])) / (size - DEGREE)
        while knots[DEGREE] > lowest:
            knots, added = [knots[0] - step, *knots], added + 1
        while knots[-1 - DEGREE] < highest:
            knots.append(knots[-1] + step)
        anchor = None if self.anchor is None else self.anchor + added
        return replace(self, knots=tuple(knots), anchor=anchor)

    def numbers_of(self, earlier: Self) -> Indices:
        """Where the earlier splines are now. In the earlier range, the others are zero."""
        numbers = np.arange(earlier.size) + self.knots.index(earlier.knots[0])
        numbers[0] *= self.anchor is None
        return numbers

    def places(self, values: Any) -> Any:
        """From 0 to 1 over the range."""
        places = self._scaled(values)
        return places - np.floor(places) if self.cyclic else places

    def _scaled(self, values: Any) -> Any:
        return (values - self.knots[DEGREE]) / (self.knots[-1 - DEGREE] - self.knots[DEGREE])

    @cached_property
    def _breaks(self) -> Floats:
        return np.asarray(self._scaled(np.array(self.knots[DEGREE:-DEGREE])))

    @cached_property
    def _spline(self) -> "BSpline":
        from scipy.interpolate import BSpline  # slow to import, and most models do not need it

        mix = np.eye(self.size)[np.arange(len(self.knots) - 1 - DEGREE) % self.size]
        if self.anchor is not None:
            mix = np.tri(self.size)
            mix[:, 1 : self.anchor + 1] -= 1
        return BSpline.construct_fast(self._scaled(np.array(self.knots)), mix, DEGREE)

    @cached_property
    def _pieces(self) -> tuple[Floats, list[tuple[Any, ...]]]:
        """Each piece's start and, by line, its spline's number and coefficients, highest first.

        The first piece and the last are the straight lines beyond the knots.
        """
        starts, powers = np.append(0, self._breaks), range(DEGREE, -1, -1)
        taylor = np.array([self._spline(starts, nu).T / math.factorial(nu) for nu in powers])
        taylor[:-2, :, [0, -1]] = 0
        firsts = np.array([0, *range(len(starts) - 2), len(starts) - 3])
        numbers = np.sort((np.arange(self.lines)[:, None] + firsts) % self.size, axis=0)
        return starts, [*zip(numbers, *taylor[:, numbers, np.arange(len(starts))], strict=True)]
