"""What a formula asks of a table. It is worked out once, as a formula may have 20,000 terms."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from priorfit.design.expressions import bad_formula
from priorfit.design.formula import parse_formula
from priorfit.design.syntax import Factor, Formula, Special, Variable
from priorfit.limits import Limits
from priorfit.tables.spelling import excerpt


class Outline:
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


def _columns(factors: Iterable[Factor]) -> tuple[str, ...]:
    return tuple({name: None for factor in factors for name in factor.variable.columns})
