"""What a formula asks of a table, and which of its columns `.` leaves out."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from functools import lru_cache

import numpy as np

from priorfit.design.expressions import bad_formula
from priorfit.design.formula import parse_formula
from priorfit.design.syntax import Factor, Formula, Special, Variable, quote
from priorfit.limits import Limits
from priorfit.tables.columns import Kind
from priorfit.tables.names import names_a_counter, names_an_id, telling
from priorfit.tables.spelling import excerpt, listed
from priorfit.tables.table import Table


class Outline:
    """It is worked out once, as a formula may have 20,000 terms."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.text = formula, str(formula)
        # Terms go by their places in the formula. The single ones are just a column.
        terms = dict(enumerate(formula.terms))
        self.specials = {at: term for at, term in terms.items() if isinstance(term, Special)}
        self.products = {at: term for at, term in terms.items() if not isinstance(term, Special)}
        lone = {at: term[0] for at, term in self.products.items() if len(term) == 1}
        self.single = {factor.variable.head: at for at, factor in lone.items() if factor.is_bare}
        self.compound = sorted(self.products.keys() - self.single.values())

        # A bare column's own cells say whether it holds labels, unless it is also under `by`.
        factors, specials = dict.fromkeys(formula.factors()), self.specials.values()
        self.bare = _columns(factor for factor in factors if factor.is_bare)
        by = (label for call in specials if call.head.isalpha() for label in call.labels)
        self.divided_by = {label.head for label in by if not label.calendar}
        measured = {f: None for f in factors if not f.categorical or f.variable.calendar}
        self.measured = _columns(measured)  # as numbers or times
        self.wrapped = _columns(factor for factor in measured if not factor.is_bare)
        self.categorical = _columns(factor for factor in factors if factor not in measured)
        seasons = (name for call in specials for name in call.clocks)
        self.clocks = *_columns(factor for factor in factors if factor.variable.calendar), *seasons

        self.open_degrees = list({str(f.variable): None for f in factors if f.degree == "auto"})
        self.bases: dict[Variable, str] = {}  # one that is stated once holds in every term
        for variable, _, _, base in factors:
            if base is not None and self.bases.setdefault(variable, base) != base:
                raise bad_formula(f"{excerpt(str(variable))} has two baselines. Keep one of them.")

    def at_degrees(self, degrees: dict[str, int]) -> "Outline":
        """With each `poly(x, auto)` settled."""

        def settled(f: Factor) -> Factor:
            return f._replace(degree=degrees[str(f.variable)]) if f.degree == "auto" else f

        terms = self.specials | {at: tuple(map(settled, t)) for at, t in self.products.items()}
        return Outline(replace(self.formula, terms=tuple(terms[at] for at in sorted(terms))))


@lru_cache(maxsize=8)
def outline_of(text: str, columns: tuple[str, ...], limits: Limits) -> Outline:
    return Outline(parse_formula(text, columns, limits))


def row_ids(table: Table, dotted: Set[str], kinds: Mapping[str, Kind], arms: bool) -> list[str]:
    """The columns that `.` took in, but which only tell the rows apart.

    `kinds` has those that are not numbers. Where each row is one of the `arms` of a trial, its
    name is what the table is about.
    """
    texts = [name for name, kind in kinds.items() if kind == "identifier" and name in dotted]
    numbers = [name for name in telling(table.names) if name in dotted and name not in kinds]
    return ([] if arms else texts) + [name for name in numbers if _numbers_the_rows(table, name)]


def leave_out(table: Table, ids: list[str], formulas: list[Formula]) -> None:
    """Warn that these columns are left out, or refuse a formula that has no others."""
    first = quote(ids[0][:80])
    for formula in formulas:
        if formula.dotted and formula.columns() <= set(ids):
            detail = (
                "it differs in every row, as an ID does, and `.` finds no other feature. To use "
                f'it, name it in the formula: "{formula.response.text} ~ {first}".'
            )
            raise table.bad_cells("not_a_feature", ids[0], [], detail)
    cause = f"`.` leaves out row IDs, which differ in every row: {listed(ids)}."
    table.warn("left_out", f"{cause} To use one, name it in the formula: `. + {first}`.")


def _numbers_the_rows(table: Table, name: str) -> bool:
    is_id = names_an_id(name)
    if not (is_id or names_a_counter(name)) or table.rows < 2:
        return False
    values = table.numbers(name)
    if not is_id:
        return values[0] in (0, 1) and np.array_equiv(np.diff(values), table.steps)
    filled = values[~np.isnan(values)]
    if len(filled) <= len(values) / 2 or (filled % 1).any():
        return False
    # Floats cannot tell long IDs apart.
    exact = np.abs(filled).max() < 2**53
    return len(np.unique(filled) if exact else table.labels(name).levels) == len(filled)


def _columns(factors: Iterable[Factor]) -> tuple[str, ...]:
    return tuple({name: None for factor in factors for name in factor.variable.columns})
