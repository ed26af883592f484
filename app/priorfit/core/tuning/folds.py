"""Which rows are held out together. A row's fold follows from its number in the whole table."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorfit.core.arrays import Indices, scrambled
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.solve.problem import Problem

SMALL_TABLE = 10_000  # rows
MOST_REFITS, ALWAYS_AFFORDABLE = 5_000, 100
# A refit costs double at this many cells. A search multiplies that, and so do smooths or groups.
HALVING_CELLS, COST_OF_TUNING = 200_000, 5

Rule = Callable[[Observations], Indices]  # a number for each row of a piece


class Folds(NamedTuple):
    number: int
    rule: Rule  # each row's fold from 0, or −1 for a row that is only ever trained on
    ordered: bool = False  # a fold is predicted from the earlier folds alone

    def sizes(self, rows: Observations) -> Any:
        return np.bincount(self.rule(rows) + 1, rows.frequency, self.number + 1)[1:]

    def held_out(self, fold: int, rows: Observations) -> Observations:
        return rows.take(np.flatnonzero(self.rule(rows) == fold))

    def training(self, fold: int, rows: Observations) -> Observations:
        mask = self.rule(rows) < fold if self.ordered else self.rule(rows) != fold
        return replace(rows, weights=rows.weights * mask)

    def affordable(self, problem: Problem) -> "Folds":
        """With neighbours merged if they are too many. Single rows have a quicker way."""
        single = isinstance(problem.rows, Observations) and self.number == problem.rows.length
        if single or self.number <= (count := affordable_refits(problem)):
            return self
        return Folds(count, lambda piece: self.rule(piece) * count // self.number, self.ordered)


def affordable_refits(problem: Problem) -> int:
    rows, priors = problem.rows, problem.priors
    assert isinstance(rows, TableRows)
    rounds = priors.searching + bool(priors.blocks or rows.preview.matrix.runs)
    cost = (1 + rows.length * rows.preview.matrix.width / HALVING_CELLS) * COST_OF_TUNING**rounds
    return max(int(MOST_REFITS / cost), ALWAYS_AFFORDABLE)


def shuffled(rows: TableRows, count: int, seed: int, stratified: bool) -> Folds:
    """Deal the rows at random; if `stratified`, so that each fold gets its share of each class."""
    if rows.length <= SMALL_TABLE:
        classes = rows.total(lambda p: {p.start: stratified & (p.target > 0.5)}, operator.or_)
        if len(successes := np.concatenate([*classes.values()])) <= SMALL_TABLE:  # with any repeats
            order = np.random.default_rng(seed).permutation(len(successes))
            dealt = order[np.argsort(successes[order], kind="stable")].argsort() % count
            each = np.split(dealt, np.cumsum([*map(len, classes.values())]))
            own = dict(zip(classes, each, strict=False))
            return Folds(count, lambda piece: own[piece.start])
    places, salt = _places(rows, stratified), np.random.default_rng(seed).integers(2**62)

    def rule(piece: Observations) -> Indices:  # Each round of dealing starts at a random fold.
        rounds, turns = np.divmod(places(piece), count)
        return np.asarray((turns + count * scrambled(rounds + salt)) % count, np.intp)

    return Folds(count, rule)


def in_order(rows: TableRows, count: int, first: int, size: int, ordered: bool = True) -> Folds:
    """The rows from the `first` on, in blocks of `size`."""
    places = _places(rows, False)
    return Folds(count, lambda piece: np.maximum((places(piece) - first) // size, -1), ordered)


def _places(rows: TableRows, stratified: bool) -> Rule:
    """Among all the rows, with any successes after the failures."""

    def classes(piece: Observations) -> Any:
        return (stratified & (piece.target > 0.5)) == [[False], [True]]

    counts = rows.total(lambda piece: {piece.start: classes(piece).sum(axis=1)}, operator.or_)
    sizes = np.transpose(list(counts.values()))
    firsts = dict(zip(counts, (sizes.cumsum().reshape(2, -1) - sizes).T[..., None], strict=True))
    return lambda piece: ((of := classes(piece)) * (firsts[piece.start] + of.cumsum(1) - 1)).sum(0)
