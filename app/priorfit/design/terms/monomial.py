"""Products of powers and of categories: `a:b`, `x^2`, `store`, `x:store`."""

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product
from typing import Any

from priorfit.core.arrays import Floats
from priorfit.core.lazy import cached_property
from priorfit.design.expressions import bad_formula
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Factor, Product, Variable
from priorfit.design.terms.base import Line, Term, literal
from priorfit.design.terms.cells import NO_CELLS, Cell, Cells
from priorfit.tables.spelling import excerpt, listed

Key = tuple[frozenset[tuple[Variable, int]], frozenset[Variable]]


@dataclass(frozen=True)
class Monomial(Term):
    """A dense column or, with categories, a column for each of its cells."""

    factors: tuple[int, ...]  # as they were written: a variable's power, or 0 for a category
    baselines: tuple[str | None, ...] = ()  # for each category, a level that has no column
    omitted: Cell | None = None  # a single cell that has no column
    flat: bool = False  # it is categorical, and its prior is flat
    raw: bool = False  # its powers are never shifted

    kind = "monomial"

    @cached_property
    def powers(self) -> tuple[tuple[Variable, int], ...]:
        return tuple(zip(self.variables, filter(None, self.factors), strict=True))

    @property
    def degree(self) -> int:
        return sum(self.factors)

    @cached_property
    def key(self) -> Key:
        return frozenset(self.powers), frozenset(self.categories)

    @property
    def variable(self) -> Variable:
        """Its powers' product, as arithmetic."""
        powers = [v if high == 1 else Variable("^", (v, float(high))) for v, high in self.powers]
        whole = reduce(lambda left, right: Variable("*", (left, right)), powers)
        return whole if whole in self.variables else Variable("I", (whole,))

    def basis(self, numbers: list[Any], nodes: list[Floats]) -> Iterable[Line]:
        """A variable's power is the product of its distances from its own nodes."""
        pairs = zip(numbers, nodes, strict=True)
        return [(0, math.prod(values - node for values, own in pairs for node in own))]

    @property
    def patterns(self) -> list[str]:
        labels = (f"{literal(category)}[%s]" for category in self.categories)
        powers = (literal(name) + f"^{power}" * (power > 1) for name, power in self.powers)
        return [":".join(next(powers if power else labels) for power in self.factors)] * 2

    @property
    def is_sound(self) -> bool:
        counts = sum(power > 0 for power in self.factors), self.factors.count(0)
        return counts == (len(self.powers), len(self.categories)) and self.degree <= 1e6

    def is_baseline(self, cell: Cell) -> bool:
        return cell == self.omitted or any(map(operator.eq, cell, self.baselines))

    def known_labels(self) -> Iterable[tuple[Variable, Cells]]:
        yield from super().known_labels()
        for cell in self.baselines, self.omitted or ():
            pairs = zip(self.categories, cell, strict=False)
            yield from ((name, Cells.of([(label,)])) for name, label in pairs if label)


def monomials(factors: Product, place: int, textual: Container[str]) -> Iterator[Monomial]:
    """Those that a formula's product expands into. `textual` are the columns that hold labels."""

    def choices(factor: Factor) -> list[tuple[Variable, int]]:
        variable = factor.variable
        if factor.categorical or (factor.is_bare and variable.head in textual):
            return [(variable, 0)]
        return [(variable, power + 1) for power in range(int(factor.degree or 1))]

    spellings = tuple(dict.fromkeys(map(":".join, zip(*map(_spellings, factors), strict=True))))
    for chosen in product(*map(choices, factors)):
        merged: dict[Variable, int] = {}
        for variable, power in chosen:
            merged[variable] = merged.get(variable, 0) + power
        variables = tuple(variable for variable, power in merged.items() if power)
        categories = tuple(variable for variable, power in merged.items() if not power)
        yield Monomial(place, spellings, variables, categories, tuple(merged.values()))


@lru_cache(maxsize=1024)
def _spellings(factor: Factor) -> list[str]:
    """As written, without its baseline, without C(), and before its degree was chosen."""
    variable, categorical, degree, base = factor
    ways = (categorical, degree), (False, degree), (categorical, "auto" if degree else None, base)
    return [str(factor), *(str(Factor(variable, *way)) for way in ways)]


def with_levels(
    terms: Sequence[Monomial],
    present: Container[Key],
    inputs: Inputs,
    bases: Mapping[Variable, str],
    is_flat: Callable[[Term], bool],
    intercept: bool,
) -> Iterator[Monomial]:
    """Give each categorical one its cells. With a flat prior or a base, those implied go."""
    for category, base in bases.items():
        if base not in (levels := inputs.category(category).levels):
            cause = f"The baseline {excerpt(base)} is not a level of {excerpt(str(category))}."
            raise bad_formula(f"{cause} Use one of {listed(levels, 12)}.")
    for term in terms:
        if not term.categories:
            yield term
            continue
        flat, (powers, categories) = is_flat(term), term.key
        lone = len(categories) == 1 and not powers
        baselines = tuple(
            bases.get(category, inputs.category(category).levels[0] if flat else None)
            if (intercept if lone else (powers, categories - {category}) in present)
            else None
            for category in term.categories
        )
        spans_constant = flat and not powers and not any(baselines)
        omitted = None
        if spans_constant and intercept:
            found, _ = inputs.cells(term.categories)
            stated = tuple(map(bases.get, term.categories, found[0]))
            omitted = stated if stated in found else found[0]
        intercept = intercept or spans_constant
        term = replace(term, cells=NO_CELLS, baselines=baselines, omitted=omitted, flat=flat)
        yield term.grown(inputs)
