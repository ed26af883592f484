"""Choosing among subsets: a quick local search, and branch and bound to prove or better it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import NO_INDICES, Floats, Indices, Mask
from priorfit.core.factors import DEPENDENT
from priorfit.core.lazy import cached_property

# The best objective with only these members allowed, tolls aside; the least that losing each one
# would add to it; and how much each seems to matter.
Relaxation = Callable[[Indices], tuple[float, Floats, Floats]]


@dataclass(frozen=True)
class Rules:
    """What each option costs, and how many of each group may be taken."""

    tolls: Floats
    groups: Indices
    quotas: Floats  # of each option's group
    tie: float  # objectives this close are equal

    def room(self, members: Indices) -> Floats:
        """For each option, how many more of its group fit."""
        taken = np.bincount(self.groups[members], minlength=self.groups.max() + 1)
        return self.quotas - taken[self.groups]


@dataclass(frozen=True)
class Squares:
    """A least-squares problem in the options alone: base − 2 targetᵀx + xᵀ H x."""

    base: float
    target: Floats
    diagonal: Floats
    rows: Callable[[Indices], Floats]  # of H, whose columns had unit length before any partialling

    @cached_property
    def _square(self) -> Floats:
        square = self.rows(np.arange(len(self.target)))
        square.flat[:: len(square) + 1] += DEPENDENT
        return square

    def relax(self, members: Indices) -> tuple[float, Floats, Floats]:
        if not len(members):
            return self.base, np.empty(0), np.empty(0)
        block = self._square.take(members, axis=0).take(members, axis=1)
        upper, failed = lapack.dpotrf(block.T, overwrite_a=True)
        if failed:
            return -np.inf, np.zeros(len(members)), np.abs(self.target[members])
        root = lapack.dtrtri(upper, overwrite_c=True)[0]
        explained = self.target[members] @ root
        costs = (root @ explained) ** 2 / np.einsum("ij,ij->i", root, root)
        return self.base - explained @ explained, costs, costs


def local_search(squares: Squares, rules: Rules, members: Indices) -> tuple[Indices, float]:
    """Add, drop or swap one option at a time while that helps. Returns them and their objective."""
    rows, best = squares.rows(members), (members, np.inf)
    while True:
        inverse = np.linalg.inv(rows[:, members] + DEPENDENT * np.eye(len(members)))
        weights, mixes = inverse @ squares.target[members], inverse @ rows
        objective = squares.base - weights @ squares.target[members] + rules.tolls[members].sum()
        if not objective < best[1]:
            return best
        best = members, float(objective)
        pulls = squares.target - weights @ rows
        novelty = squares.diagonal - np.einsum("ij,ij->j", rows, mixes)
        outside = np.ones(len(pulls), dtype=bool)
        outside[members] = False
        has_room = rules.room(members) > 0
        adds = _gains(pulls, novelty, outside & has_room) - rules.tolls
        drops = rules.tolls[members] - weights**2 / inverse.diagonal()
        gone, new = NO_INDICES, NO_INDICES
        if drops.max(initial=0) > rules.tie:
            gone = drops.argmax(axis=0, keepdims=True)
        elif adds.max() > rules.tie:
            new = adds.argmax(axis=0, keepdims=True)
        else:
            freed = mixes / inverse.diagonal()[:, None]
            allowed = outside & (has_room | (rules.groups == rules.groups[members, None]))
            swaps = _gains(pulls + freed * weights[:, None], novelty + freed * mixes, allowed)
            swaps += drops[:, None] - rules.tolls
            if not swaps.max(initial=0) > rules.tie:
                return best
            gone, new = np.divmod(swaps.ravel().argmax(axis=0, keepdims=True), len(pulls))
        if len(gone):
            members, rows = np.delete(members, gone), np.delete(rows, gone, axis=0)
        members, rows = np.concatenate([members, new]), np.concatenate([rows, squares.rows(new)])


def _gains(pulls: Floats, novelty: Floats, allowed: Mask) -> Floats:
    return np.where(allowed & (novelty > 100 * DEPENDENT), pulls**2 / novelty, -np.inf)


def branch_and_bound(
    relax: Relaxation, rules: Rules, best: Indices, objective: float, budget: float
) -> tuple[Indices, bool]:
    """The best subset found, and whether the search was complete.

    Dropping options can only raise the deviance, so a set's fit bounds all of its subsets
    (Furnival and Wilson 1974). Child i keeps the i most important open options and drops the next.
    """
    count = len(rules.tolls)
    waiting = [(-np.inf, NO_INDICES, np.arange(count))]
    while waiting:
        bound, kept, open_ = waiting.pop()
        if bound >= objective - rules.tie:
            continue
        room = rules.room(kept)
        open_ = open_[room[open_] > 0]
        members = np.concatenate([kept, open_])
        if (budget := budget - max(len(members) / count, 0.1)) < 0:
            return best, False
        value, costs, importance = relax(members)
        whole = value + rules.tolls[members].sum()
        if -np.inf < whole < objective - rules.tie and rules.room(members).min() >= 0:
            best, objective = members, whole
        order = np.argsort(-importance[len(kept) :])
        open_, floor = open_[order], value + rules.tolls[kept].sum()
        left = dict(zip(rules.groups[open_].tolist(), room[open_].tolist(), strict=True))
        for place, cost in enumerate(costs[len(kept) :][order].tolist()):
            if floor + cost < objective - rules.tie:
                waiting.append((floor + cost, np.append(kept, open_[:place]), open_[place + 1 :]))
            floor += rules.tolls[open_[place]]
            left[group := rules.groups[open_[place]]] -= 1
            if left[group] < 0 or floor >= objective - rules.tie:
                break
    return best, True
