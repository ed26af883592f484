"""Powers in a form that keeps their digits: x³ stands as (x − a)(x − b)(x − c).

This is Newton's basis. The nodes a, b, c are the mean and then Leja points of the data (Reichel
1990), which keeps the columns far from parallel however x is spread. Raw powers have all their
nodes at zero. A monomial is shifted only where all its lower powers are in the model, so that
nothing changes but the basis.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.basis import Basis, square_of
from priorfit.design.syntax import Variable
from priorfit.design.terms.base import Term
from priorfit.design.terms.monomial import Key, Monomial

CONSTANT: Key = frozenset(), frozenset()
_ONES = -1  # stands for the constant among the terms' places


class Shifts:
    """Terms go by their places in a layout, in which they have these `starts`."""

    def __init__(self, terms: Sequence[Term], starts: Sequence[int]) -> None:
        self.monomials = {at: term for at, term in enumerate(terms) if isinstance(term, Monomial)}
        self._starts, divisors = starts, _divisors(self.monomials)
        linked = {one for at, found in divisors.items() if found != [_ONES] for one in (at, *found)}
        self._divisors = {at: found for at, found in divisors.items() if at in linked}
        # Those that expand into others, and those others.
        self.terms = {at: term for at, term in self.monomials.items() if at in linked}
        columns = [column for at in self.terms for column in range(starts[at], starts[at + 1])]
        self.coupled = np.array(columns, np.intp)
        variables = {variable: None for term in self.terms.values() for variable in term.variables}
        self.variables = {variable: row for row, variable in enumerate(variables)}  # of the nodes
        self.degree = max((max(term.factors) for term in self.terms.values()), default=0)

    def nodes_of(self, at: int, nodes: Floats) -> list[Floats]:
        """A term's own, for each of its powers."""
        powers = self.monomials[at].powers if at in self.monomials else ()
        if at not in self.terms:
            return [np.zeros(high, nodes.dtype) for _, high in powers]
        return [nodes[self.variables[variable], :high] for variable, high in powers]

    def basis(self, source: Floats, target: Floats, center: Floats) -> Basis:
        """From powers on some nodes to powers on others, and with `center` taken off."""
        lift = np.zeros(self._starts[-1], center.dtype)
        lift[1 : 1 + len(center)] = -center
        if not self.terms:
            return Basis(lift)
        conversions = dict(zip(self.variables, _conversion(source, target), strict=True))
        shares = []
        for at in self._divisors:
            own = (conversions[name][: high + 1, high] for name, high in self.terms[at].powers)
            shares.append(reduce(np.multiply.outer, own).ravel()[:-1])
        columns, lowers, signs, divisors = self._expansions
        cells, inside = signs * np.concatenate(shares)[divisors], lowers >= 0
        lift[self.coupled[columns[~inside]]] += cells[~inside]
        block = square_of(len(self.coupled), lowers[inside], columns[inside], cells[inside])
        return Basis(lift, self.coupled, block)

    def lower_powers(self) -> list[Indices]:
        """For each coupled column, the places among the coupled ones of its divisors."""
        if not self.terms:
            return []
        columns, lowers = self._expansions[:2, self._expansions[1] >= 0]
        columns, lowers = np.divmod(
            np.sort(columns * len(self.coupled) + lowers), len(self.coupled)
        )
        return np.split(lowers, columns.searchsorted(np.arange(1, len(self.coupled))))

    @cached_property
    def _expansions(self) -> Indices:
        """A shifted column, one that it expands into, the sign, and a count of the divisors.

        Columns go by their places among the coupled ones, and the constant is at −1.
        """
        owners = np.repeat([*self._divisors], [*map(len, self._divisors.values())])
        lowers, starts = np.concatenate([*self._divisors.values()]), np.append(self._starts, 0)
        plain = np.array([starts[owners], starts[lowers], 0 * lowers + 1, np.arange(len(lowers))])
        levelled = np.isin(owners, [at for at, term in self.terms.items() if term.categories])
        entries: list[int] = []
        for count in np.flatnonzero(levelled).tolist():
            term, levels = self.terms[owners[count]], self.terms[lowers[count]].cells
            start, first = plain[:2, count].tolist()
            for column, place in enumerate(levels.find([*term.cells]), start):
                is_base = place == len(levels)  # which is the ones less the other levels
                entries += column, 0 if is_base else first + place, 1, count
                for other in range(place) if is_base else ():
                    entries += column, first + other, -1, count
        found = np.hstack([plain[:, ~levelled], np.array(entries, np.intp).reshape(-1, 4).T])
        found[:2] = self.coupled.searchsorted(found[:2], "right") - 1
        return found


def _divisors(terms: dict[int, Monomial]) -> dict[int, list[int]]:
    """Of each monomial that can be shifted, in lexical order of their powers."""
    if not (variables := {name: None for term in terms.values() for name in term.variables}):
        return {}
    # The powers are the digits of one number. In an odd base such numbers hash well.
    base = 1 + 2 * max(term.degree for term in terms.values())
    units = {name: base**digit for digit, name in enumerate(variables)}
    places = defaultdict(dict, {frozenset[Variable](): {0: _ONES}})  # by categories, then powers
    for at, term in terms.items():
        places[term.key[1]][sum(units[name] * high for name, high in term.powers)] = at

    def divisors(term: Monomial) -> list[int]:
        numbers, known = [0], places[term.key[1]]
        for name, high in reversed(term.powers):
            steps = range(0, units[name] * (high + 1), units[name])
            numbers = [step + number for step in steps for number in numbers]
            if not all(map(known.__contains__, numbers)):
                return []
        found = list(map(known.__getitem__, numbers))
        covered = not term.categories or all(_covers(terms[at], term) for at in found)
        return found[:-1] if covered else []

    return {at: found for at, term in terms.items() if not term.raw and (found := divisors(term))}


def _covers(lower: Monomial, term: Monomial) -> bool:
    """Whether a divisor's columns span each of a term's cells."""
    pairs = zip(lower.baselines, term.baselines, strict=True)
    aligned = lower.categories == term.categories and (lower.omitted is None or lower is term)
    implied = term.flat and len(term.categories) == 1 and not lower.powers
    return aligned and (implied or all(theirs in (None, own) for theirs, own in pairs))


def choose_nodes(candidates: Floats, weights: Floats, mean: float, count: int) -> Floats:
    """Each further node is the value where the weighted product so far is largest."""
    nodes, product = [mean], np.sqrt(weights)
    while len(nodes) < count:
        product *= np.abs(candidates - nodes[-1])
        product /= product.max() or 1
        nodes.append(candidates[product.argmax()])
    return np.array(nodes)


def _conversion(source: Floats, target: Floats) -> Floats:
    """By variable, column k has power k on the `target` nodes in powers on the `source`."""
    variables, degree = source.shape
    found = np.zeros((variables, degree + 1, degree + 1), source.dtype)
    found[:, 0, 0] = 1
    for at in range(degree):
        found[:, 1:, at + 1] = found[:, :-1, at]
        found[:, :-1, at + 1] += (source - target[:, at, None]) * found[:, :-1, at]
    return found
