"""A factor for many curves, as in `s(x, by=g)`, which the Gram matrix keeps as dense columns.

Curves that share no row can be eliminated as levels are, once they are put last.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices, places_among
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, LevelSquares, StoredGram, columns_in
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic

FEWEST_CURVES, MANY_CURVED = 8, 300  # in a term, and columns in all, from which this pays
RIGID = 1e100  # a ridge that holds a coordinate still


class Arrangement(NamedTuple):
    """The columns in an order that ends with some levels, which share no row."""

    order: Indices
    places: Indices  # of each column, in that order
    squares: LeastSquares  # with those levels as the tail, and all else in the panel


_arrangements: WeakKeyDictionary[LeastSquares, Arrangement | None] = WeakKeyDictionary()


def many_curves(joint: tuple[LevelSquares, ...]) -> list[LevelSquares]:
    """The smooths by level, if they have enough columns to be eliminated."""
    terms = [own for own in joint if len(own.squares) >= FEWEST_CURVES]
    return terms if sum(own.columns.size for own in terms) > MANY_CURVED else []


def factor_by_curves(squares: LeastSquares, ridge: Floats, free: Indices) -> "ByCurves | None":
    """If there are many, and the factor is sound."""
    if not (terms := many_curves(squares.joint)):
        return None
    if (alone := squares.alone) not in _arrangements:
        _arrangements[alone] = _arrange(alone.gram.stored(), terms)
    factor = (known := _arrangements[alone]) and ByCurves(squares, ridge, free, known)
    return factor if factor and factor.is_sound else None


def _arrange(gram: StoredGram, terms: list[LevelSquares]) -> Arrangement | None:
    if not len(levels := _longest_levels(gram, terms)):
        return None
    rest, zeros = np.setdiff1d(np.arange(len(gram.panel)), levels), np.zeros(len(gram.panel))
    order = np.append(rest, levels)
    gram = StoredGram(gram.crossed(order, rest), gram.level_squares(levels))
    squares = LeastSquares(Quadratic(zeros, 0.0, zeros, gram, 0.0), Basis(zeros))
    return Arrangement(order, order.argsort(), squares)


def _longest_levels(gram: StoredGram, terms: list[LevelSquares]) -> Indices:
    """A line of columns for each, unless the usual factor is the quicker."""
    terms = sorted(terms, key=lambda own: -own.columns.size)
    (size, head), (count, width) = gram.panel.shape, gram.runs[-1]
    curves, taken = terms[0].columns[:, :0], list[LevelSquares]()
    for term in (term for term in terms if len(term.columns) == len(curves)):
        if all(_match(gram, term, other) for other in (term, *taken)):
            curves, taken = np.hstack([curves, term.columns]), [*taken, term]
    if curves.size > max(count * width, size / 3):
        return curves
    # Crossed terms would take conjugate gradients for each column of the curves.
    if 0 < columns_in(gram.middle) <= head:
        return np.arange(size - count * width, size).reshape(-1, width)
    return NO_INDICES


def _match(gram: StoredGram, one: LevelSquares, other: LevelSquares) -> bool:
    """Whether each curve meets only its like. Where the deviance has a stand-in, all may meet."""
    within = gram.panel[one.columns[..., None], other.columns[:, None]]
    return bool(np.count_nonzero(within) == (gram.cells[one.span, other.span] != 0).sum())


class ByCurves(Precision):
    """`Blocked`, in the order of an arrangement."""

    is_direct = True

    def __init__(
        self, squares: LeastSquares, ridge: Floats, free: Indices, arrangement: Arrangement
    ) -> None:
        super().__init__(squares, free)
        order, places, moved = arrangement
        self._order, self._places, self._ridge = order, places, ridge
        gram, joint = moved.gram.stored(), []
        head, tail = gram.panel.shape[1], np.zeros(gram.tail.shape)
        for columns, own in squares.joint:
            if (first := places[columns[0, 0]] - head) < 0:
                joint.append(LevelSquares(places[columns], own))
            else:
                span = slice(first, first + columns.shape[1])
                tail[:, span, span] = own
        joint.append(LevelSquares(np.arange(head, self.size).reshape(len(tail), -1), tail))
        is_free = places_among(free, self.size)[order] >= 0
        ridge = np.where(is_free, ridge[order], RIGID)
        is_free[head:] = True  # A level is eliminated whole.
        self._inner = inner = Blocked(moved.under(tuple(joint)), ridge, np.flatnonzero(is_free))
        self.condition = inner.condition
        if inner.levels:
            totals = (inner.squares.diagonal + ridge)[head:].reshape(len(tail), -1)
            inflation = np.vecdot(inner.levels.roots, inner.levels.roots) * totals
            self.condition = min(inner.condition, 1 / inflation.max())
        self.is_sound = inner.is_sound and self.condition > DEPENDENT

    def solve_free(self, scores: Floats) -> Floats:
        return self._inner.solve(self._spread(scores)[self._order])[self._places[self.free]]

    def variances(self) -> Floats:
        return self._inner._spread(self._inner.variances())[self._places[self.free]]

    def level_squares(self, columns: Indices) -> Floats:
        return self._inner.level_squares(self._places[columns])

    def covariance(self, rough: bool = False) -> Covariance:
        """A model keeps it in the usual form."""
        if not rough:
            return Blocked(self.squares, self._ridge, self.free).covariance()
        found, at = self._inner.rough, self._places
        return Covariance(found.shared[at], found.own[at], found.level[at])
