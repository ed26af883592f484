"""A factor for many curves or slopes by level, which the Gram matrix keeps in its panel.

Those that share no row can be eliminated as levels are, once they are put last.
"""

from typing import Any, NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Indices, places_among
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.blocked import Blocked
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import DEPENDENT, LevelSquares, StoredGram
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic

FEWEST_CURVES, MANY_CURVED = 8, 300  # in a term, and columns in all, from which this pays
MOST_LEFT_DENSE = 700  # columns of the other long terms; more take conjugate gradients
WIDEST = 50  # columns of a level with slopes
RIGID = 1e100  # a ridge that holds a coordinate still


class Arrangement(NamedTuple):
    """The columns in an order that ends with some terms of levels, where a curve is one level."""

    order: Indices
    places: Indices  # of each column, in that order
    squares: LeastSquares


def many_curves(joint: tuple[LevelSquares, ...]) -> list[LevelSquares]:
    """The smooths by level, if they have enough columns to be eliminated."""
    terms = [own for own in joint if len(own.squares) >= FEWEST_CURVES]
    return terms if sum(own.columns.size for own in terms) > MANY_CURVED else []


def factor_rearranged(squares: LeastSquares, ridge: Floats, free: Indices) -> "Rearranged | None":
    """If there are many, and the factor is sound."""
    curves, gram = many_curves(squares.joint), squares.alone.gram
    many = min(len(squares.basis.coupled), len(free)) > MOST_LEFT_DENSE
    sloped = many and isinstance(gram, StoredGram) and gram.is_sparse
    if not (curves or sloped):
        return None
    if Arrangement not in (memo := squares.alone.memo):
        whole, terms = (gram := gram.stored()).whole(), [own.columns for own in curves]
        terms += _slopes(whole, squares.basis.coupled) if sloped else []
        memo[Arrangement] = _arrange(whole, terms + gram.level_columns)
    factor = (known := memo[Arrangement]) and Rearranged(squares, ridge, free, known)
    return factor if factor and factor.is_sound else None


def _slopes(whole: Any, coupled: Indices) -> list[Indices]:
    """A line for each level of a category, with its slopes. Their common parts meet them all."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

    met = np.diff(whole[coupled][:, coupled].indptr)
    own = coupled[met <= 2 * np.median(met)]
    labels = connected_components(whole[own][:, own], directed=False)[1]
    widths = np.bincount(labels)[labels]
    usual = widths == (width := np.bincount(widths).argmax())
    lines = own[usual][labels[usual].argsort(kind="stable")].reshape(-1, width)
    return [lines] if width < WIDEST else []


def _arrange(whole: Any, terms: list[Indices]) -> Arrangement | None:
    """The longest term alone is eliminated, unless that leaves a large dense factor."""
    size = whole.shape[0]
    separate, coupled = _joined(whole, sorted(terms, key=np.size, reverse=True))
    if not separate:
        return None
    *others, last = coupled + sorted(separate, key=np.size)
    long = [*others, last] if sum(map(np.size, others)) > MOST_LEFT_DENSE else [last]
    moved = np.concatenate(long, axis=None)
    if len(moved) < size / 3:
        return None
    order, head = np.append(np.setdiff1d(np.arange(size), moved), moved), size - len(moved)
    whole, zeros = whole[order][:, order], np.zeros(size)
    gram = StoredGram.of(whole[:, :head], whole[head:, head:], tuple(own.shape for own in long))
    squares = LeastSquares(Quadratic(zeros, 0.0, zeros, gram, 0.0), Basis(zeros))
    return Arrangement(order, order.argsort(), squares)


def _joined(whole: Any, terms: list[Indices]) -> tuple[list[Indices], list[Indices]]:
    """The terms whose levels share no row, joined where they are by the same levels; and the rest.

    Where the deviance has a stand-in, all curves may meet.
    """
    separate, coupled = list[Indices](), list[Indices]()
    for term in terms:
        for at, other in enumerate(separate):
            if len(other) == len(term) and _are_separate(whole, both := np.hstack([other, term])):
                separate[at] = both
                break
        else:
            (separate if _are_separate(whole, term) else coupled).append(term)
    return separate, coupled


def _are_separate(whole: Any, levels: Indices) -> bool:
    rows, columns = whole[levels.ravel()][:, levels.ravel()].nonzero()
    return np.array_equal(rows // levels.shape[1], columns // levels.shape[1])


class Rearranged(Precision):
    """`Blocked`, in the order of an arrangement."""

    def __init__(
        self, squares: LeastSquares, ridge: Floats, free: Indices, arrangement: Arrangement
    ) -> None:
        super().__init__(squares, free)
        order, places, moved = arrangement
        self._order, self._places, self._ridge = order, places, ridge
        gram = moved.gram.stored()
        joint = _rearranged(squares.joint, places, gram)
        is_free = places_among(free, self.size)[order] >= 0
        ridge = np.where(is_free, ridge[order], RIGID)
        is_free[gram.head :] = True  # A level is eliminated whole.
        self._inner = inner = Blocked(moved.under(joint), ridge, np.flatnonzero(is_free))
        self.condition, self.is_direct = inner.condition, inner.is_direct
        if inner.levels:
            totals = (inner.squares.diagonal + ridge)[gram.level_columns[-1]]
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


def _rearranged(
    joint: tuple[LevelSquares, ...], places: Indices, gram: StoredGram
) -> tuple[LevelSquares, ...]:
    """With one for each of the Gram matrix's terms, which may hold several."""
    found = [LevelSquares(places[columns], own) for columns, own in joint]
    merged = [own for own in found if own.span.start < gram.head]
    for columns in gram.level_columns:
        squares = np.zeros((*columns.shape, columns.shape[1]))
        for own in found:
            if 0 <= (first := own.span.start - columns[0, 0]) < columns.shape[1]:
                span = slice(first, first + own.columns.shape[1])
                squares[:, span, span] = own.squares
        merged.append(LevelSquares(columns, squares))
    return tuple(merged)
