"""Branch and bound: the proof that a subset is best, or a better one, within a budget."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import NO_INDICES, Floats, Indices

# The best objective with only some members allowed, prices aside; the least that losing each one
# would add to it; and how much each seems to matter.
Relaxed = tuple[float, Floats, Floats]


class Rules(NamedTuple):
    """What each option costs, and how many of each group may be taken."""

    prices: Floats
    groups: Indices
    max_nonzero: Floats  # of each option's group
    tie: float  # objectives this close are equal

    def room(self, members: Indices) -> Floats:
        """For each option, how many more of its group fit."""
        taken = np.bincount(self.groups[members], minlength=self.groups.max(initial=0) + 1)
        return self.max_nonzero - taken[self.groups]


def branch_and_bound(
    relax: Callable[[Indices], Relaxed],
    rules: Rules,
    best: Indices,
    objective: float,
    budget: float,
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
