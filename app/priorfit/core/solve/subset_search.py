"""Choosing among subsets: a quick local search, and branch and bound to prove or better it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.kernels.compiled import Lines, Places, Vector, kernel
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.gram import DEPENDENT, picked

# A member cannot be swept out again past this variance without losing too many digits.
SOUND_VARIANCE = 1e3
LEAST_PIVOT = 100 * DEPENDENT
BATCH = 32  # sweeps that are applied together, and members whose swaps are tried first

# The best objective with only these members allowed, prices aside; the least that losing each one
# would add to it; and how much each seems to matter.
Relaxation = Callable[[Indices], tuple[float, Floats, Floats]]


@dataclass(frozen=True)
class Rules:
    """What each option costs, and how many of each group may be taken."""

    prices: Floats
    groups: Indices
    max_nonzero: Floats  # of each option's group
    tie: float  # objectives this close are equal

    @cached_property
    def _group_count(self) -> int:
        return int(self.groups.max()) + 1

    def room(self, members: Indices) -> Floats:
        """For each option, how many more of its group fit."""
        taken = np.bincount(self.groups[members], minlength=self._group_count)
        return self.max_nonzero - taken[self.groups]


@dataclass(frozen=True)
class Profiled:
    """A least-squares problem in the options alone: base − 2 targetᵀx + xᵀ H x."""

    base: float
    target: Floats
    diagonal: Floats
    rows: Callable[[Indices], Floats]  # of H, whose columns had unit length before any partialling

    @cached_property
    def _square(self) -> Floats:
        return self.rows(np.arange(len(self.target)))

    def relax(self, members: Indices) -> tuple[float, Floats, Floats]:
        if (root := _inverse_root(picked(self._square, members, members))) is None:
            return -np.inf, np.zeros(len(members)), np.abs(self.target[members])
        explained = self.target[members] @ root
        costs = (root @ explained) ** 2 / np.vecdot(root, root)
        return self.base - float(explained @ explained), costs, costs


def _inverse_root(block: Floats) -> Floats | None:
    block.flat[:: len(block) + 1] += DEPENDENT
    upper, failed = lapack.dpotrf(block.T)
    return None if failed else lapack.dtrtri(upper, overwrite_c=True)[0] if len(block) else block


class Tableau:
    """The sweep operator (Goodnight 1979), with lines only for the members and likely entrants.

    A member's pull is its coefficient, and its pivot minus its variance. Another option's are its
    product with the residual, and what the members leave of its squared length. Off the diagonal
    a sweep is a change of rank one, so a batch of them is one matrix product.
    """

    def __init__(self, profiled: Profiled, members: Indices) -> None:
        self._profiled, self._pending = profiled, np.empty((2, BATCH, len(profiled.target)))
        self._start(members)

    def _start(self, members: Indices) -> None:
        profiled, rows = self._profiled, self._profiled.rows(members)
        root = _inverse_root(block := rows.take(members, axis=1))
        inverse = np.linalg.inv(block) if root is None else root @ root.T
        self._lines, weights = inverse @ rows, inverse @ profiled.target[members]
        self.value = profiled.base - weights @ profiled.target[members]
        self.pulls = profiled.target - weights @ rows
        self.pivots = profiled.diagonal + DEPENDENT - np.einsum("ij,ij->j", rows, self._lines)
        self.pulls[members], self.pivots[members] = weights, -inverse.diagonal()
        self._lines[:, members] = -inverse
        self._owners, self._waiting = members, 0

    @property
    def members(self) -> Indices:
        return np.flatnonzero(self.pivots < -0.5)  # no variance is below 1

    def search(self, rules: Rules) -> tuple[Indices, float]:
        """Add, drop or swap one option at a time while that helps. Gives them and the objective."""
        best = NO_INDICES, np.inf
        while (objective := self.value + rules.prices[members := self.members].sum()) < best[1]:
            best = members, objective
            for option in self._best_move(rules, members):
                self._sweep(option)
        return best

    def _best_move(self, rules: Rules, members: Indices) -> list[int]:
        """The options to take out or bring in. A drop goes first, and a swap last."""
        gains, room = self.gains(), rules.room(members)
        savings = (gains + rules.prices)[members]
        if savings.max(initial=0) > rules.tie:
            return [members[savings.argmax()]]
        gains = np.where((room > 0) & (self.pivots > LEAST_PIVOT), gains - rules.prices, 0)
        if gains.max() > rules.tie:
            return [int(gains.argmax())]
        state = self.pulls, self.pivots, rules.prices, room, rules.groups, rules.tie
        for some in np.split(members[np.argsort(-savings)], [BATCH]):
            if len(some) and (swap := _best_swap(self._lines_of(some), some, *state))[0] >= 0:
                return list(swap)
        return []

    def gains(self) -> Floats:
        """What bringing in or taking out each option would take off the `value`."""
        return np.asarray(self.pulls**2 / self.pivots)

    def _sweep(self, at: int) -> None:
        pivot, pull = self.pivots[at], self.pulls[at]
        if pivot < -SOUND_VARIANCE:
            self._start(np.setdiff1d(self.members, at))
            return
        if at not in self._owners:
            self._track(at)
        [line], sign = self._lines_of(np.array([at])), np.sign(pivot)
        line[at] = pivot - sign
        self._pending[:, self._waiting] = line, (scaled := line / pivot)
        self.value -= pull * pull / pivot
        self.pulls, self.pivots = self.pulls - pull * scaled, self.pivots - line * scaled
        self.pulls[at], self.pivots[at] = sign * pull / pivot, -1 / pivot
        self._waiting += 1
        if self._waiting == BATCH:
            self._catch_up()

    def _lines_of(self, options: Indices) -> Floats:
        """As they stand now, but for the diagonal."""
        places = np.empty(len(self.pulls), np.intp)
        places[self._owners] = np.arange(len(self._owners))
        return self._lines[places[options]] - self._owed(options)

    def _owed(self, options: Indices) -> Floats:
        lines, scaled = self._pending[:, : self._waiting]
        return np.asarray(lines.take(options, axis=1).T @ scaled)

    def _catch_up(self) -> None:
        self._lines -= self._owed(self._owners)
        self._lines[np.arange(len(self._owners)), self._owners] = self.pivots[self._owners]
        self._waiting = 0

    def _track(self, wanted: int) -> None:
        """Work out the line of an option, and those of the most promising others."""
        self._catch_up()
        gains, members = self.gains(), self.members
        gains[self._owners], gains[wanted] = -np.inf, np.inf
        count = min(BATCH // 2 + len(self._owners) // 4, len(gains) - len(self._owners))
        new = np.argpartition(-np.nan_to_num(gains), count - 1)[:count]
        rows = self._profiled.rows(new)
        shared = rows.take(self._owners, axis=1) * (self.pivots[self._owners] < -0.5)
        rows[:, members] = 0
        self._lines = np.vstack([self._lines, rows - shared @ self._lines])
        self._owners = np.append(self._owners, new)


@kernel
def _best_swap(
    lines: Lines,
    members: Places,
    pulls: Vector,
    pivots: Vector,
    prices: Vector,
    room: Vector,
    groups: Places,
    best: float,
) -> tuple[int, int]:
    """One of these members and its replacement, if that gains more than `best`; or else −1."""
    gone = new = -1
    for place, member in enumerate(members):
        line, curvature = lines[place], -1 / pivots[member]
        shift = curvature * pulls[member]
        lost = shift * pulls[member] - prices[member]
        for at in range(len(pulls)):
            pull, pivot = pulls[at] + shift * line[at], pivots[at] + curvature * line[at] ** 2
            if pull * pull > (best + lost + prices[at]) * pivot:
                open_ = pivots[at] > -0.5 and (room[at] > 0 or groups[at] == groups[member])
                if open_ and pivot > LEAST_PIVOT:
                    best, gone, new = pull * pull / pivot - prices[at] - lost, member, at
    return gone, new


def branch_and_bound(
    relax: Relaxation, rules: Rules, best: Indices, objective: float, budget: float
) -> tuple[Indices, bool]:
    """The best subset found, and whether the search was complete.

    Dropping options can only raise the deviance, so a set's fit bounds all of its subsets
    (Furnival and Wilson 1974). Child i keeps the i most important open options and drops the next.
    """
    count = len(rules.prices)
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
        whole = value + rules.prices[members].sum()
        if -np.inf < whole < objective - rules.tie and rules.room(members).min() >= 0:
            best, objective = members, whole
        order = np.argsort(-importance[len(kept) :])
        open_, floor = open_[order], value + rules.prices[kept].sum()
        left = dict(zip(rules.groups[open_].tolist(), room[open_].tolist(), strict=True))
        for place, cost in enumerate(costs[len(kept) :][order].tolist()):
            if floor + cost < objective - rules.tie:
                waiting.append((floor + cost, np.append(kept, open_[:place]), open_[place + 1 :]))
            floor += rules.prices[open_[place]]
            left[group := rules.groups[open_[place]]] -= 1
            if left[group] < 0 or floor >= objective - rules.tie:
                break
    return best, True
