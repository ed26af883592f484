"""The formula language. It is parsed by recursive descent, and never evaluated.

formula := variable "~" sum
sum     := ["+" | "-"] item (("+" | "-") item)*
item    := "0" | "1" | "offset(" expression ")" | call | bar | product    only products nest
call    := head "(" expression ("," [word "="] value)* ")"
bar     := "(" sum ("|" | "||") category ((":" | "/") category)* ")"
product := cross ("*" cross)*
cross   := atom (":" atom)*
atom    := "." | "(" sum ")" | factor
factor  := variable | category | "C(" category [", base=" label] ")" | "poly(" variable "," n ")"
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from priorfit.core.lazy import cached_property
from priorfit.design.expressions import TOKEN, ExpressionParser, bad_formula
from priorfit.design.syntax import CALENDAR, Factor, Formula, Product, Special, Variable
from priorfit.design.terms import SPECIALS
from priorfit.errors import TooLarge
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables.labels import canonical_label
from priorfit.tables.names import in_other_case
from priorfit.tables.spelling import excerpt

MAX_LENGTH = 2_000_000
_OPERAND_COST = 16  # in units of a token, or of a factor copied
_BARS = "|", "||"

# Keyed by their set of factors, since a:b is b:a.
Products = dict[frozenset[Factor], Product]


def parse_formula(text: str, columns: Sequence[str], limits: Limits = DEFAULT_LIMITS) -> Formula:
    """Parse `text`, in which `.` stands for the `columns` that have no other role in it."""
    if len(text) > MAX_LENGTH:
        raise _too_large(limits)
    parser = _Parser(text, columns, limits)
    formula = parser.formula()
    # What follows the dot may respell one of its columns, or give it another role.
    respelled = {own: asked for asked, own in in_other_case(set(parser.asked), columns).items()}
    others = [*formula.offsets, *(v for special in parser.specials for v in special.spanned)]
    taken = {name for variable in others for name in variable.columns}
    if respelled or (taken and parser.has_dot):
        names = (respelled.get(name, name) for name in columns)
        formula = _Parser(text, [name for name in names if name not in taken], limits).formula()
    width = sum(1 if isinstance(t, Special) else math.prod(map(_width, t)) for t in formula.terms)
    if width > limits.max_coefficients:
        raise _too_large(limits)
    return formula


class _Parser(ExpressionParser):
    def __init__(self, text: str, columns: Sequence[str], limits: Limits) -> None:
        self._columns = columns
        self._limits = limits
        # Expansion is paid for before it is done, so that a short formula cannot run long.
        self._budget = 40 * max(limits.max_coefficients, len(columns), 1000)
        self._intercept = True
        self._offsets: dict[Variable, None] = {}
        self._named: set[Factor] = set()
        self._removed: set[str] = set()
        self.specials: dict[Special, int] = {}  # each with the number of products before it
        self.has_dot = False
        super().__init__(text)

    def formula(self) -> Formula:
        if "~" not in self.text or self.token == "~":
            raise bad_formula("A formula has the target, then ~, then the features: y ~ a + b.")
        left = self._factor()
        self._target = left.variable.column
        column = Variable(self._target)
        if left.degree or left.variable not in (column, Variable("log", (column,))):
            raise bad_formula("The left side of a formula is a column or its log: y or log(y).")
        self.expect("~")
        products = list(self._sum(depth=0).values())
        self.expect("")
        if not all(factor.is_bare for factor in self._named):
            products = _without_overlap(products)
        terms, offsets = self._with_specials(products), tuple(self._offsets)
        used = Formula(column, terms).columns()
        if self._target in used.union(*(offset.columns for offset in offsets)):
            detail = f"{excerpt(self._target)} is on both sides of ~. Remove it from the right."
            raise bad_formula(detail)
        dotted, removed = frozenset(used.difference(self.asked)), frozenset(self._removed)
        return Formula(left.variable, terms, offsets, self._intercept, dotted, removed)

    def _with_specials(self, products: list[Product]) -> tuple[Product | Special, ...]:
        """Curves are centred, so a `by` brings its levels' means unless another term has them."""
        if not self.specials:
            return tuple(products)
        levelled = {tuple(factor.variable for factor in product) for product in products}
        levelled |= {special.labels for special in self.specials if special.intercept}
        placed: list[tuple[float, Product | Special]] = list(enumerate(products))
        for special, before in self.specials.items():
            if special.head not in _BARS and special.labels and special.labels not in levelled:
                levelled.add(special.labels)
                [by] = special.labels
                placed.append((before - 0.5, (Factor(by, by.calendar),)))
            placed.append((before - 0.5, special))
        return tuple(term for _, term in sorted(placed, key=lambda pair: pair[0]))

    def _signs(self) -> Iterator[str]:
        """The sign of each item of a sum, which the caller then reads."""
        sign = self.take("+", "-") or "+"
        while sign:
            yield "-" if sign == "+" and self.take("-") else sign
            sign = self.take("+", "-")

    def _sum(self, depth: int) -> Products:
        self.check_depth(depth)
        terms: Products = {}
        for sign in self._signs():
            if depth or not self._whole_item(sign, len(terms)):
                self._combine(terms, sign, depth)
        return terms

    def _combine(self, terms: Products, sign: str, depth: int) -> None:
        start = len(self.asked)
        operand = self._product(depth)
        self._spend(_OPERAND_COST + len(operand))
        if sign == "+":
            terms |= {key: term for key, term in operand.items() if key not in terms}
            return
        self._removed.update(self.asked[start:])
        for key in operand:
            terms.pop(key, None)

    def _whole_item(self, sign: str, place: int) -> bool:
        """Read an item that cannot be part of a product, if one is next."""
        if constant := self.take("0", "1"):
            self._intercept = (constant == "1") == (sign == "+")
            return True
        if (head := self.call()) == "offset":
            self.open()
            self._offsets[self.expression()] = None
            self.expect(")")
        elif head in SPECIALS:
            self.specials.setdefault(SPECIALS[head].understood(self._call()), place)
        elif self._at_bar():
            for special in self._bars():
                self.specials.setdefault(special, place)
        else:
            return False
        if sign == "-" or self.token in (":", "*"):
            raise bad_formula(
                "An offset, a smooth or a group can only be added, by itself. For a curve or a "
                "slope in each level, write s(x, by=g) or (1 + x | g)."
            )
        return True

    def _call(self) -> Special:
        head = self.call()
        self.open()
        numbers = (self.expression(),)
        labels: list[Variable] = []
        options: dict[str, str | float] = {}
        while self.take(","):
            key = self.word()
            named = self.take("=")
            if (key if named else "") in options:
                raise bad_formula(f"{head}(..) has too many arguments, at {excerpt(key)}.")
            if not named:
                options[""] = key
            elif key == "by" and not labels:
                labels.append(self.category())
            else:
                options[key] = self._label() if (number := self.number()) is None else number
        self.expect(")")
        return Special(head, numbers, tuple(labels), tuple(sorted(options.items())))

    def _at_bar(self) -> bool:
        depth = 0
        for match in TOKEN.finditer(self.text, self.position) if self.token == "(" else ():
            depth += (match[0] == "(") - (match[0] == ")")
            if not depth or match[0] in _BARS:
                return depth == 1
        return False

    def _bars(self) -> Iterator[Special]:
        """One for each depth of nesting: (1 | a/b) is (1 | a) + (1 | a:b)."""
        self.expect("(")
        intercept = True
        slopes: dict[Variable, None] = {}
        for sign in self._signs():
            if constant := self.take("0", "1"):
                intercept = (constant == "1") == (sign == "+")
            elif sign == "+" and self.call() not in ("C", "poly", *CALENDAR):
                slopes[self.variable()] = None
            else:
                break
        if not (bar := self.take(*_BARS)) or not (intercept or slopes):
            raise bad_formula(
                "A group's effects are 1 or 0, plus slopes that are numbers: (1 + x + I(x^2) | g). "
                "For a category within groups, write (1 | g/a)."
            )
        groups: dict[Variable, None] = {}
        joint = "/"
        while joint:
            groups[self.category()] = None
            self._spend(len(groups) + len(slopes))
            if (joint := self.take(":", "/")) != ":":
                columns = tuple(group for group in groups if not group.calendar)
                yield Special(bar, tuple(slopes), tuple(groups), (), intercept, spanned=columns)
        self.expect(")")

    def _product(self, depth: int) -> Products:
        terms = self._cross(depth)
        while self.take("*"):
            right = self._cross(depth)
            everything = terms | right | self._interact(terms, right)
            terms = dict(sorted(everything.items(), key=lambda item: len(item[0])))
        return terms

    def _cross(self, depth: int) -> Products:
        terms = self._atom(depth)
        while self.take(":"):
            terms = self._interact(terms, self._atom(depth))
        return terms

    def _interact(self, left: Products, right: Products) -> Products:
        self._spend(sum(map(len, left)) * max(len(right), 1) + sum(map(len, right)) * len(left))
        terms: Products = {}
        for first_key, first in left.items():
            for second_key, second in right.items():
                terms.setdefault(first_key | second_key, tuple(dict.fromkeys(first + second)))
        return terms

    def _atom(self, depth: int) -> Products:
        if self.take("."):
            self.has_dot = True
            self._spend(len(self._columns))
            return self._dot
        if self.take("("):
            terms = self._sum(depth + 1)
            self.expect(")")
            return terms
        factor = self._factor()
        self._named.add(factor)
        return {frozenset([factor]): (factor,)}

    @cached_property
    def _dot(self) -> Products:
        terms = [(Factor(Variable(name)),) for name in self._columns if name != self._target]
        return dict(zip(map(frozenset, terms), terms, strict=True))

    def _factor(self) -> Factor:
        if (head := self.call()) in CALENDAR:
            return Factor(self.category(), categorical=True)
        if head not in ("C", "poly"):
            return Factor(self.variable())
        self.open()
        if head == "C":
            factor = Factor(self.category(), categorical=True, base=self._base())
        else:
            factor = Factor(self.variable(), degree=self._degree())
        self.expect(")")
        return factor

    def _label(self) -> str:
        return self.take("-") + self.word()

    def _base(self) -> str | None:
        if not self.take(","):
            return None
        if not (self.take("base") and self.take("=")) or self.token in (")", ""):
            raise bad_formula('C(..) takes a column, and perhaps its baseline: C(a, base="north").')
        return canonical_label(self._label())

    def _degree(self) -> int | Literal["auto"]:
        self.expect(",")
        if not re.fullmatch(r"auto|[1-9][0-9]*", degree := self.advance()) or self.token == ",":
            raise bad_formula("poly(x, 3) gives raw powers. It takes only a whole degree or auto.")
        return "auto" if degree == "auto" else int(degree[:18])

    def advance(self) -> str:
        self._spend(1)
        return super().advance()

    def _spend(self, work: int) -> None:
        self._budget -= work
        if self._budget < 0:
            raise _too_large(self._limits)


def _without_overlap(terms: Sequence[Product]) -> list[Product]:
    """x would share a coefficient with poly(x, 2) or C(x), so the plain spelling gives way."""
    kept: dict[frozenset[str], Product] = {}
    for term in terms:
        names = frozenset(str(factor.variable) for factor in term)
        rival = kept.setdefault(names, term)
        if len(names) < len(term) or not (_covers(rival, term) or _covers(term, rival)):
            both = " and ".join(excerpt(str(factor)) for factor in dict.fromkeys(rival + term))
            raise bad_formula(f"The formula uses one column in two ways: {both}. Keep one of them.")
        kept[names] = rival if _covers(rival, term) else term
    return list(kept.values())


def _covers(term: Product, other: Product) -> bool:
    return {*term, *(Factor(factor.variable) for factor in term)}.issuperset(other)


def _width(factor: Factor) -> int:
    return factor.degree if isinstance(factor.degree, int) else 1


def _too_large(limits: Limits) -> TooLarge:
    return TooLarge(
        "too_many_coefficients",
        f"The formula expands past the limit of {limits.max_coefficients:,} coefficients. "
        "Use fewer columns or interactions, or raise max_coefficients.",
    )
