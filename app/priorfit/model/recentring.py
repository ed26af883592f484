"""A tuned category's levels as distances from their mean, which joins the term above them.

The rows cannot tell a shift of all the levels from one of the intercept. Left in, that doubt would
hide every difference between levels. No prediction changes. Before that, groups that were fitted on
orthogonal columns are given their effects as written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.priors.penalty import Priors
from priorfit.design.layout import Layout
from priorfit.design.shifts import CONSTANT
from priorfit.design.terms.group import Group
from priorfit.design.terms.monomial import Monomial

MOST_CELLS = 50  # of an interaction between categories; more of them are like pooled groups


class Averaging(NamedTuple):
    levels: slice
    parents: slice
    parent_of: Indices  # each level's place among the `parents`

    @property
    def shares(self) -> Floats:
        """A row for each parent, with the weights of its levels' mean."""
        member = self.parent_of == np.arange(self.parents.stop - self.parents.start)[:, None]
        return np.asarray(member / np.maximum(member.sum(axis=1, keepdims=True), 1))


@dataclass(frozen=True)
class Recentring:
    steps: tuple[Averaging, ...]
    mixing: sparse.csr_array | None = None  # each group's `to_user`, on each of its levels

    def mixed(self, values: Any) -> Any:
        return values if self.mixing is None or values is None else self.mixing @ values

    def apply(self, values: Floats) -> Floats:
        """To the user's coefficients: a vector, or the columns of a matrix."""
        return self._averaged(self.mixed(values))

    def _averaged(self, values: Floats) -> Floats:
        values = values.copy() if self.steps else values
        for step in self.steps:
            means = step.shares @ values[step.levels]
            values[step.levels] -= means[step.parent_of]
            values[step.parents] += means
        return values

    def adjoint(self, weights: Floats) -> Floats:
        weights = weights.copy()
        for step in reversed(self.steps):
            on_levels = (step.shares > 0) @ weights[step.levels]
            weights[step.levels] += step.shares.T @ (weights[step.parents] - on_levels)
        return weights if self.mixing is None else self.mixing.T @ weights

    def covariance(self, before: Covariance) -> Covariance:
        """Right on the diagonal, and everywhere if no level has a part of its own."""
        if self.mixing is not None:
            shared, own, links = map(self.mixed, (before.shared, before.own, before.links))
            before = Covariance(shared, own, before.level, links)
        long = [step.levels for step in self.steps if before.own[step.levels].any()]
        if long:
            # What the levels' own parts add to their mean becomes a shared direction.
            members = np.zeros((len(before.own), len(long)))
            for at, levels in enumerate(long):
                members[levels, at] = 1
            means = before.local @ np.linalg.qr(before.local.T @ members)[0]
            left = 1 - np.vecdot(means, means) / (np.vecdot(before.own, before.own) + TINY)
            own = before.own * np.sqrt(np.maximum(left, 0))[:, None]
            before = replace(before, shared=np.hstack([before.shared, means]), own=own)
        return replace(before, shared=self._averaged(before.shared)) if self.steps else before


def recentring(layout: Layout, priors: Priors) -> Recentring:
    found = layout.shifts.monomials
    if not layout.lines:
        return Recentring(())
    whole = {
        term.key: (term, layout.spans[at])
        for at, term in found.items()
        if priors.unstated[layout.spans[at]].all() and not (any(term.baselines) or term.omitted)
    }
    steps = list(_of_groups(layout, priors))
    for term, span in sorted(whole.values(), key=lambda pair: -len(pair[0].categories)):
        powers, categories = term.key
        if not priors.evidence[span].all() or (len(categories) > 1 and term.size > MOST_CELLS):
            continue
        # Under the pooled ridge only what moves no estimate is done.
        moves = len(categories) > 1 or span.start in layout.shifts.coupled or bool(powers)
        for category in term.categories if priors.in_block[span].all() or not moves else ():
            key = powers, categories - {category}
            if key == CONSTANT and priors.unstated[0]:
                steps.append(Averaging(span, slice(0, 1), np.zeros(term.size, np.intp)))
            elif key in whole:
                parent, above = whole[key]
                steps.append(Averaging(span, above, _places_in(parent, term)))
    return Recentring(tuple(steps), _mixing(layout))


def _mixing(layout: Layout) -> sparse.csr_array | None:
    if not any(isinstance(term, Group) and term.mixing for term in layout.terms):
        return None
    blocks: list[Any] = [sparse.eye_array(layout.starts[0])]
    for term in layout.terms:
        square = term.to_user if isinstance(term, Group) else np.eye(1)
        blocks.append(sparse.kron(sparse.eye_array(term.size // len(square)), square))
    return sparse.csr_array(sparse.block_diag(blocks))


def _of_groups(layout: Layout, priors: Priors) -> Iterator[Averaging]:
    """Those that stand for a plain category and its slopes."""
    for term, span in zip(layout.terms, layout.spans, strict=True):
        if isinstance(term, Group) and term.yields:
            dense = (pair for pair in layout.shifts.monomials.items() if not pair[1].categories)
            columns = {one.variable: layout.starts[at] for at, one in dense}
            for effect, parent in enumerate([0, *map(columns.get, term.variables)]):
                if parent is not None and priors.unstated[parent]:
                    levels = slice(span.start + effect, span.stop, term.width)
                    yield Averaging(levels, slice(parent, parent + 1), np.zeros(term.levels, int))


def _places_in(parent: Monomial, term: Monomial) -> Indices:
    kept = list(map(term.categories.index, parent.categories))
    return np.array(parent.cells.find([tuple(cell[at] for at in kept) for cell in term.cells]))
