"""A model formula once it is parsed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

BARE_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"
_BARE = re.compile(BARE_NAME)

# How tightly each operator binds. A minus sign in front binds between * and ^.
PRECEDENCE = dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 1)
PRECEDENCE |= {"+": 2, "-": 2, "*": 3, "/": 3, "^": 5}
NEGATION = 4

_DAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"
# Each cycle's labels, and the whole steps from one of its starts to a time in days since 1970.
CALENDAR: dict[str, tuple[tuple[str, ...], Callable[[Any], Any]]] = {
    "weekday": (_DAYS, lambda clock: np.floor(clock) + 3),  # day 0 was a Thursday
    "month": (_MONTHS, lambda clock: np.floor(clock).astype("M8[D]").astype("M8[M]")),
    "hour": (tuple(map(str, range(24))), lambda clock: np.floor(24 * clock)),
}


def quote(name: str) -> str:
    """A column's name as a formula spells it: in backticks unless it is a plain word."""
    return name if _BARE.fullmatch(name) else "`" + name.replace("`", "``") + "`"


class Variable(NamedTuple):
    """A column or, if it has operands, a function or an operator applied to them."""

    head: str
    operands: "tuple[Variable | float, ...]" = ()

    @property
    def columns(self) -> tuple[str, ...]:
        if not self.operands:
            return (self.head,)
        inner = [operand.columns for operand in self.operands if isinstance(operand, Variable)]
        return sum(inner, ())

    @property
    def column(self) -> str:
        """The first that it reads."""
        return self.columns[0] if self.operands else self.head

    @property
    def log(self) -> bool:
        return self.head == "log" and bool(self.operands)

    @property
    def calendar(self) -> bool:
        return self.head in CALENDAR and bool(self.operands)

    @property
    def text(self) -> str:
        """As a formula spells it."""
        return _spelt(self, quote)

    def __str__(self) -> str:
        """What its coefficients are named after."""
        return _spelt(self, str)


Operand = Variable | float


def _spelt(operand: Operand, name: Callable[[str], str], context: int = 0) -> str:
    """In brackets if it binds less tightly than its `context`."""
    if isinstance(operand, float):
        return repr(operand).removesuffix(".0")
    head, operands = operand
    if not operands:
        return name(head)
    if head not in PRECEDENCE:
        return f"{head}({_spelt(operands[0], name)})"
    if len(operands) == 1:
        own, text = NEGATION, "-" + _spelt(operands[0], name, NEGATION)
    else:
        own, is_power = PRECEDENCE[head], head == "^"
        left = _spelt(operands[0], name, own + is_power)
        right = _spelt(operands[1], name, NEGATION if is_power else own + 1)
        text = f"{left}^{right}" if is_power else f"{left} {head} {right}"
    return f"({text})" if own < context else text


class Factor(NamedTuple):
    """A variable as a product uses it: `a`, `log(a)`, `C(a)` or `poly(a, 3)`."""

    variable: Variable
    categorical: bool = False
    degree: int | Literal["auto"] | None = None
    base: str | None = None

    @property
    def is_bare(self) -> bool:
        return not (self.categorical or self.degree or self.variable.operands)

    def __str__(self) -> str:
        text = self.variable.text
        if self.base is not None:
            return f'C({text}, base="' + self.base.replace('"', '""') + '")'
        if self.categorical and not self.variable.calendar:
            return f"C({text})"
        return text if self.degree is None else f"poly({text}, {self.degree})"


Product = tuple[Factor, ...]


@dataclass(frozen=True)
class Special:
    """A term that has a kind of its own: a call, `s(x, by=g, k=30)`, or a bar, `(1 + x | g)`."""

    head: str  # the function's name, or the bar: | or ||
    numbers: tuple[Variable, ...]  # a call's first argument, or a bar's slopes
    labels: tuple[Variable, ...]  # a call's `by`, or what follows a bar
    options: tuple[tuple[str, str | float], ...] = ()  # the rest; one with no name is under ""
    intercept: bool = False  # it has one for each level
    clocks: tuple[str, ...] = ()  # the columns that must hold times
    spanned: tuple[Variable, ...] = ()  # the columns that `.` need not add beside it

    def __str__(self) -> str:
        numbers, labels = ([v.text for v in found] for found in (self.numbers, self.labels))
        if not self.head.isalpha():
            effects = " + ".join([str(int(self.intercept)), *numbers])
            return f"({effects} {self.head} {':'.join(labels)})"
        values = [(key, v if isinstance(v, str) else _spelt(v, str)) for key, v in self.options]
        pairs = sorted([*values, *(("by", label) for label in labels)])
        arguments = [*numbers, *(f"{key}={value}" if key else value for key, value in pairs)]
        return f"{self.head}({', '.join(arguments)})"


@dataclass(frozen=True)
class Formula:
    """Its terms are in the formula's order, with `.` and `*` expanded and no repeats."""

    response: Variable
    terms: tuple[Product | Special, ...]
    offsets: tuple[Variable, ...] = ()
    intercept: bool = True
    dotted: frozenset[str] = frozenset()  # columns that came in only through `.`
    removed: frozenset[str] = frozenset()  # columns after a minus, where a typo would go unseen

    def factors(self) -> Iterator[Factor]:
        """Each use of a variable in a term."""
        for term in self.terms:
            if isinstance(term, Special):
                yield from (Factor(variable, degree=1) for variable in term.numbers)
                yield from (Factor(variable, categorical=True) for variable in term.labels)
            else:
                yield from term

    def columns(self) -> set[str]:
        """Those that its terms read."""
        return {name for factor in self.factors() for name in factor.variable.columns}

    def __str__(self) -> str:
        parts = [str(t) if isinstance(t, Special) else ":".join(map(str, t)) for t in self.terms]
        parts += [f"offset({offset.text})" for offset in self.offsets]
        right = " + ".join(parts) or "1"
        return f"{self.response.text} ~ {right}{'' if self.intercept else ' - 1'}"
