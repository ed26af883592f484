"""A formula's tokens and its arithmetic, which is parsed by precedence climbing.

expression := operand (operator operand)*
operand    := number | "-" operand | "(" expression ")" | variable
variable   := name | function "(" expression ")"
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from priorfit.design.syntax import BARE_NAME, CALENDAR, NEGATION, PRECEDENCE, Operand, Variable
from priorfit.errors import InvalidInput, bad_option
from priorfit.tables.labels import clean_text
from priorfit.tables.spelling import excerpt

MAX_DEPTH = 20
MAX_OPERANDS = 100

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": lambda left, right=None: -left if right is None else left - right,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_QUOTED = "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*+{mark}" for mark in "`\"'")
TOKEN = re.compile(rf"{_QUOTED}|{BARE_NAME}|(?>{_NUMBER})[\w.]*|\*\*|\|\||[<>=!]=|\S")
_NAME = re.compile(rf"`.*`|{BARE_NAME}", re.DOTALL)
_OPENS = re.compile(r"\s*\(")
_SYNONYMS = {"factor": "C"} | {f"np.{name}": name for name in FUNCTIONS}

_BACKTICKS = "Put backticks around a name that holds spaces or signs: `unit price`."
_KNOWN = (
    "It knows I(a / b), log, log1p, sqrt, exp, abs, C(a), poly(a, 3), weekday, month and hour and, "
    f"as terms added by themselves, s(a), season(t, year) and offset(log(a)). {_BACKTICKS}"
)
# For the tokens and functions of R and patsy, and for common slips.
_MENDS = {
    word: mend
    for words, mend in {
        "": "Complete the formula.",
        "`": "Close the backtick.",
        "/ < <= > >= == !=": "Put arithmetic inside I(), as in I(a / b) or I(x > 3).",
        "^ np.power np.square": "Write powers as poly(x, 2) or I(x^2), and interactions as a*b.",
        "| ||": "Add a group by itself, in brackets: + (1 | g).",
        "%": "Write a %in% b as a:b.",
        "& ifelse np.where": "Multiply conditions: I((a > 0) * (b > 0)).",
        "cbind": "Put the successes on the left of ~, and name the column of `trials`.",
        "as.factor ordered relevel Treatment": 'Write C(a), or C(a, base="north").',
        "bs ns cr cc te ti lo rcs": "Write a curve as s(x), and a cycle as s(x, period=24).",
        "scale center standardize": "Write the column itself: tuned priors allow for its unit.",
        "log10 log2 np.log10 np.log2": "Write log(a), or I(log(a) / log(10)).",
        "sin cos np.sin np.cos": "Write a cycle as s(x, period=24), or season(t, year).",
        "Q": _BACKTICKS,
    }.items()
    for word in words.split(" ")
}


def bad_formula(detail: str) -> InvalidInput:
    return bad_option("bad_formula", "/formula", detail)


def parse_variable(text: str) -> Variable:
    """The inverse of `Variable.text`."""
    parser = ExpressionParser(text)
    return parser.category() if parser.call() in CALENDAR else parser.expression()


class ExpressionParser:
    def __init__(self, text: str) -> None:
        self.text = clean_text(text)
        self.token, self.position = "", 0
        self.asked: list[str] = []  # each mention of a column
        self._matches = TOKEN.finditer(self.text)
        self._operands = 0
        self.advance()

    def expression(self, lowest: int = 0) -> Variable:
        """Of at least one column, and with no bare operator that binds less than `lowest`."""
        self._operands = 0
        found = self._operation(0, lowest)
        if isinstance(found, float) or not found.columns:
            raise bad_formula(f"The term before character {self.position + 1} needs a column.")
        return found

    def variable(self) -> Variable:
        if not _NAME.fullmatch(self.token):
            raise self.unexpected("a column's name")
        if not self.call():
            return self.column()
        return self.expression(lowest=max(PRECEDENCE.values()) + 1)

    def category(self) -> Variable:
        """A column to be read as labels, or a part of the calendar."""
        if (head := self.call()) not in (*CALENDAR, "C"):
            return self.column()
        self.open()
        column = self.column()
        self.expect(")")
        return column if head == "C" else Variable(head, (column,))

    def column(self) -> Variable:
        if head := self.call():
            mend = _MENDS.get(head, _KNOWN)
            raise bad_formula(f"The formula cannot use {excerpt(head + '(..)')} there. {mend}")
        if not _NAME.fullmatch(self.token):
            raise self.unexpected("a column's name")
        self.asked.append(self.word())
        return Variable(self.asked[-1])

    def word(self) -> str:
        """The next token, without any quotes."""
        word = self.advance()
        mark = word[:1]
        return clean_text(word[1:-1].replace(2 * mark, mark)) if mark in ("`", '"', "'") else word

    def number(self) -> float | None:
        is_number = re.fullmatch(_NUMBER, self.token) and math.isfinite(float(self.token))
        return float(self.advance()) if is_number else None

    def _operation(self, depth: int, lowest: int = 0) -> Operand:
        left = self._operand(depth)
        while (own := PRECEDENCE.get(self.token, -1)) >= lowest:
            head = self.advance()
            left = Variable(head, (left, self._operation(depth, own + (head != "^"))))
        return left

    def _operand(self, depth: int) -> Operand:
        self._operands += 1
        self.check_depth(depth)
        if self._operands > MAX_OPERANDS:
            raise bad_formula(f"An expression has over {MAX_OPERANDS} parts. Make it a column.")
        if (number := self.number()) is not None:
            return number
        if self.take("-"):
            return Variable("-", (self._operation(depth, NEGATION),))
        if (head := self.call()) in FUNCTIONS:
            self.advance()
        elif self.token != "(":
            return self.column()
        self.expect("(")
        inner = self._operation(depth + 1)
        self.expect(")")
        return Variable(head, (inner,)) if head else inner

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise bad_formula(f"The formula nests more than {MAX_DEPTH} brackets. Flatten it.")

    def advance(self) -> str:
        passed, match = self.token, next(self._matches, None)
        self.token, self.position = (match[0], match.start()) if match else ("", len(self.text))
        self.token = "^" if self.token == "**" else self.token
        return passed

    def take(self, *tokens: str) -> str:
        return self.advance() if self.token in tokens else ""

    def call(self) -> str:
        """The function that is called here, if any."""
        opens = _OPENS.match(self.text, self.position + len(self.token))
        return _SYNONYMS.get(self.token, self.token) if opens and _NAME.match(self.token) else ""

    def open(self) -> None:
        """Pass a function's name and its bracket."""
        self.advance()
        self.expect("(")

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(repr(token) if token else "+, -, : or *")
        self.advance()

    def unexpected(self, wanted: str) -> InvalidInput:
        found = excerpt(self.token) if self.token else "its end"
        return bad_formula(
            f"The formula needs {wanted} at character {self.position + 1}, but has {found}. "
            + _MENDS.get(self.token, _BACKTICKS)
        )
