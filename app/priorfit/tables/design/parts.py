"""A formula's terms as monomials: products of powers, and of indicators of categories."""

import operator
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorfit.core.lazy import cached_property
from priorfit.tables.labels import Labels, sort_labels
from priorfit.tables.terms import Factor, Term

Cell = tuple[str, ...]  # one label from each of a part's categories


class Variable(NamedTuple):
    column: str
    log: bool

    def __str__(self) -> str:
        return f"log({self.column})" if self.log else self.column


Key = tuple[frozenset[tuple[Variable, int]], frozenset[str]]


@dataclass(frozen=True)
class Part:
    """One monomial: a dense column, or a column for each of its cells."""

    term: tuple[str, ...]  # the names by which a prior can address its term
    place: int  # in the formula's order
    pieces: tuple[tuple[Variable, int], ...]  # with their powers; a category has the power 0
    cells: tuple[Cell, ...] = ((),)
    baselines: tuple[str | None, ...] = ()  # for each category, a level that has no column
    omitted: Cell | None = None  # a single cell that has no column
    flat: bool = False  # it is categorical, and its prior is flat

    @cached_property
    def powers(self) -> tuple[tuple[Variable, int], ...]:
        return tuple(piece for piece in self.pieces if piece[1])

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return tuple(variable.column for variable, power in self.pieces if not power)

    @property
    def degree(self) -> int:
        return sum(power for _, power in self.powers)

    @property
    def key(self) -> Key:
        return frozenset(self.powers), frozenset(self.categories)

    @cached_property
    def place_of(self) -> dict[Cell, int]:
        return {cell: place for place, cell in enumerate(self.cells)}

    def name(self, cell: Cell) -> str:
        labels = iter(cell)
        return ":".join(
            f"{variable}[{next(labels)}]"
            if not power
            else f"{variable}" + f"^{power}" * (power > 1)
            for variable, power in self.pieces
        )

    def is_baseline(self, cell: Cell) -> bool:
        return cell == self.omitted or any(map(operator.eq, cell, self.baselines))

    def divisors(self) -> Iterator[tuple[Key, list[int]]]:
        """The monomials of lower powers, each with its power of each variable."""
        for lows in product(*(range(high + 1) for _, high in self.powers)):
            if sum(lows) < self.degree:
                pairs = zip(self.powers, lows, strict=True)
                powers = frozenset((variable, low) for (variable, _), low in pairs if low)
                yield (powers, self.key[1]), list(lows)

    def with_cells(self, found: Sequence[Cell]) -> "Part":
        """With a column for each of these cells too, in sorted order."""
        cells = {*self.cells, *(cell for cell in found if not self.is_baseline(cell))}
        ranks = [
            {label: rank for rank, label in enumerate(sort_labels(labels))}
            for labels in zip(*cells, strict=True)
        ]
        ordered = sorted(cells, key=lambda cell: list(map(dict.__getitem__, ranks, cell)))
        return replace(self, cells=tuple(ordered))


def cells_in(categories: Sequence[Labels]) -> tuple[list[Cell], NDArray[np.integer[Any]]]:
    """The combinations of labels that occur, and each row's place among them."""
    cells: list[Cell] = [(level,) for level in categories[0].levels]
    places: NDArray[np.integer[Any]] = categories[0].codes
    for levels, codes in categories[1:]:
        pairs, places = np.unique(places.astype(np.intp) * len(levels) + codes, return_inverse=True)
        cells = [
            (*cells[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs.tolist()
        ]
    return cells, places


def monomials(term: Term, place: int, categorical: Container[str]) -> Iterator[Part]:
    def choices(factor: Factor) -> list[tuple[Variable, int]]:
        variable = Variable(factor.column, factor.log)
        if is_category(factor, categorical):
            return [(variable, 0)]
        return [(variable, power + 1) for power in range(int(factor.degree or 1))]

    spellings = [
        ":".join(map(str, term)),
        ":".join(str(replace(factor, categorical=False)) for factor in term),
        ":".join(
            str(replace(factor, degree="auto") if factor.degree else factor) for factor in term
        ),
    ]
    for pieces in product(*map(choices, term)):
        merged: dict[Variable, int] = {}
        for variable, power in pieces:
            merged[variable] = merged.get(variable, 0) + power
        yield Part(tuple(dict.fromkeys(spellings)), place, tuple(merged.items()))


def is_category(factor: Factor, textual: Container[str]) -> bool:
    return factor.categorical or (factor.column in textual and not factor.log and not factor.degree)


def with_levels(
    parts: Sequence[Part],
    present: Container[Key],
    labels: Mapping[str, Labels],
    is_flat: Callable[[Part], bool],
    intercept: bool,
) -> Iterator[Part]:
    """Give each categorical part its cells. Under a flat prior, those that others imply go."""
    for part in parts:
        if not part.categories:
            yield part
            continue
        found, _ = cells_in([labels[name] for name in part.categories])
        part = replace(part, cells=(), baselines=(None,) * len(part.categories))
        if is_flat(part):
            powers, categories = part.key
            lone = len(categories) == 1 and not powers
            baselines = tuple(
                labels[name].levels[0]
                if (intercept if lone else (powers, categories - {name}) in present)
                else None
                for name in part.categories
            )
            spans_constant = not powers and not any(baselines)
            omitted = found[0] if spans_constant and intercept else None
            part = replace(part, baselines=baselines, omitted=omitted, flat=True)
            intercept = intercept or spans_constant
        yield part.with_cells(found)
