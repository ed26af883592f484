"""The design matrix's columns: the same at fit, update and predict."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from priorfit.core.arrays import Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.gram import Runs, columns_in
from priorfit.core.linalg.matrix import Matrix
from priorfit.design.inputs import Inputs
from priorfit.design.outline import Outline
from priorfit.design.shifts import Shifts
from priorfit.design.syntax import Variable
from priorfit.design.terms import SPECIALS
from priorfit.design.terms.base import Term
from priorfit.design.terms.cells import Cell, Cells
from priorfit.design.terms.group import Group
from priorfit.design.terms.monomial import Key, Monomial, monomials, with_levels
from priorfit.tables.labels import Codes

# From this many columns on, it pays to keep a term's block of the Gram matrix by levels.
LONG_TAIL = 64
ALWAYS_DENSE, FEW_CELLS = 2_001, 500_000  # columns; and cells of the Gram matrix
MOST_SHIFTED = 1_000  # columns of one category's levels and their slopes, which are then dense

PriorTest = Callable[[Term], bool]


class Unseen(NamedTuple):
    """Rows in levels that have no columns."""

    rows: Indices
    levels: Indices  # each such row's place among the `names`
    names: list[str]
    values: Floats  # what its level's columns would hold: a line for each, a place for each row


@dataclass
class Layout:
    """The matrix's columns: the ones, the `plain` table columns, then each term's."""

    intercept: bool
    plain: tuple[str, ...]
    plain_places: tuple[int, ...]  # in the formula's order
    terms: tuple[Term, ...]  # dense before coded, and lower powers first
    offsets: tuple[Variable, ...]

    def __post_init__(self) -> None:
        plain, terms = self.plain, self.terms
        # Each term's first column, and then the number of columns.
        self.starts = list(accumulate((term.size for term in terms), initial=1 + len(plain)))
        self.spans, self.size = list(map(slice, self.starts, self.starts[1:])), self.starts[-1]
        self.dense = len(plain) + sum(not term.lines for term in terms)
        self.lines = sum(term.lines for term in terms)
        self._has_values = any(term.lines and term.variables for term in terms)
        self.shifts = Shifts(terms, self.starts)
        self.runs = self._runs()
        self.head = self.size - columns_in(self.runs)  # the columns before them

        # The table's columns that are read as numbers or times, plain ones first, and as labels.
        others = [name for term in terms for name in _measured(term)]
        self.features = tuple(dict.fromkeys([*plain, *others])) if others else plain
        categories = (category for term in terms for category in term.categories)
        self.categories = tuple({one.head: None for one in categories if not one.calendar})
        self.offset_columns = tuple(name for offset in self.offsets for name in offset.columns)

    def _runs(self) -> Runs:
        """As in `Matrix`. All but the last stay dense while that is cheap, as it is exact."""
        runs: list[tuple[int, int]] = []
        for at, term in reversed(list(enumerate(self.terms))):
            if at in self.shifts.terms or term.levels * term.lines < LONG_TAIL:
                break
            runs.insert(0, (term.levels, term.lines))
        is_cheap = self.size <= ALWAYS_DENSE or self.size * columns_in(runs[:-1]) <= FEW_CELLS
        return tuple(runs[-1:] if is_cheap else runs)

    @cached_property
    def known_labels(self) -> dict[str, list[Cells]]:
        found = [pair for term in self.terms for pair in term.known_labels()]
        return {
            name: [labels for category, labels in found if category == Variable(name)]
            for name in self.categories
        }

    def names_of(self, columns: Indices) -> list[str]:
        """The long terms come last, and their levels are not named unless some are wanted."""
        if not len(columns):
            return []
        end = columns.max()
        terms = (term for term, at in zip(self.terms, self.starts, strict=False) if at <= end)
        names = ["intercept", *self.plain, *(name for term in terms for name in term.names)]
        return list(map(names.__getitem__, columns.tolist()))

    @cached_property
    def order(self) -> Indices:
        """The columns as the user sees them: the intercept if there is one, then the formula's."""
        places = [-1, *self.plain_places, *(term.place for term in self.terms)]
        sizes = [1] * (1 + len(self.plain)) + [term.size for term in self.terms]
        return np.repeat(places, sizes).argsort(kind="stable")[0 if self.intercept else 1 :]

    def grown(self, inputs: Inputs) -> "Layout":
        """With the columns that these new rows need."""
        terms = tuple(term.grown(inputs) for term in self.terms)
        return self if terms == self.terms else replace(self, terms=terms)

    def carried(self, earlier: "Layout") -> sparse.csr_array:
        """The M for which, on the earlier rows, its columns are the earlier columns times M."""
        terms = zip(self.terms, earlier.terms, self.starts, strict=False)
        places = [np.arange(self.starts[0]), *(at + term.carried(old) for term, old, at in terms)]
        cells = np.ones(earlier.size), np.concatenate(places), np.arange(earlier.size + 1)
        return sparse.csr_array(cells, (earlier.size, self.size))

    def new_lines(self, earlier: "Layout") -> Indices:
        """For each line that a term has gained, where its earlier ones end."""
        now, then = ([term.lines for term in one.terms] for one in (self, earlier))
        return np.cumsum(then, dtype=np.intp).repeat(np.subtract(now, then).astype(np.intp))

    def offset(self, inputs: Inputs) -> Floats | None:
        return reduce(np.add, map(inputs.values, self.offsets)) if self.offsets else None

    def matrix(self, inputs: Inputs, nodes: Floats) -> tuple[Matrix, dict[int, Unseen]]:
        """The matrix before centring, with powers in the precision of `nodes`.

        Also, by the term's place, the rows that it has no columns for.
        """
        dense = inputs.features[:, inputs.places(self.plain)]
        if self.dense > len(self.plain):
            plain, dense = dense, np.empty((inputs.rows, self.dense), nodes.dtype, order="F")
            dense[:, : len(self.plain)] = plain
        codes = np.empty((self.lines, inputs.rows), np.int32)
        values = np.empty(codes.shape, nodes.dtype) if self._has_values else None
        # Terms get a lone row as numbers, on which NumPy is ten times as quick as on short arrays.
        rows, line, unseen = 0 if inputs.rows == 1 else slice(None), 0, {}
        for at, term in enumerate(self.terms):
            first: Any = self.starts[at]  # of each row's cell
            numbers = [own[rows] for own in term.numbers(inputs)]
            basis, top = term.basis(numbers, self.shifts.nodes_of(at, nodes)), line
            if first <= self.dense:
                [(_, dense[rows, first - 1])] = basis
                continue
            if term.categories:
                cells, places = inputs.cells(term.categories)
                found = term.cells.find(cells)
                first = (first + np.array(found, np.int32) * term.width).take(places[rows])
            for column, value in basis:
                codes[line, rows] = first + column
                if values is not None:
                    values[line, rows] = value
                line += 1
            if term.categories and len(term.cells) in found:
                codes[top:line][codes[top:line] >= self.starts[at + 1]] = self.size
                held = None if values is None else values[top:line]
                if new := _unseen(term, cells, found, places, held):
                    unseen[at] = new
        return Matrix(dense, None, codes, values, self.size, self.runs), unseen


def _unseen(
    term: Term, cells: list[Cell], found: list[int], places: Codes, values: Floats | None
) -> Unseen | None:
    none = len(term.cells)
    new = [at == none and not term.is_baseline(cell) for at, cell in zip(found, cells, strict=True)]
    if not any(new):
        return None
    rows, pattern = np.flatnonzero(np.array(new)[places]), term.patterns[0]
    held = np.ones((1, len(rows))) if values is None else values[:, rows]
    names = [pattern % cell for cell in compress(cells, new)]
    return Unseen(rows, np.cumsum(new)[places[rows]] - 1, names, held)


def lay_out(
    outline: Outline, textual: set[str], inputs: Inputs, is_flat: PriorTest, is_tuned: PriorTest
) -> Layout:
    """`textual` are the columns that hold labels."""
    formula, plain = outline.formula, dict(outline.single)
    textual = textual | outline.divided_by
    found: dict[Key, Monomial] = {}
    categories = [plain.pop(name) for name in textual if name in plain]
    for place in sorted([*outline.compound, *categories]):
        for term in monomials(outline.products[place], place, textual):
            found.setdefault(term.key, term)
    # A column that is also inside a product is shifted with it.
    for variable in {variable for term in found.values() for variable in term.variables}:
        if not variable.operands and variable.column in plain:
            term = Monomial(plain.pop(variable.column), (variable.column,), (variable,), (), (1,))
            found.setdefault(term.key, term)
    in_order = sorted(found.values(), key=lambda term: (len(term.factors), term.place, term.degree))
    levelled = with_levels(in_order, found, inputs, outline.bases, is_flat, formula.intercept)
    terms = _by_levels(sorted(levelled, key=lambda term: term.degree), is_tuned)
    for place, call in outline.specials.items():
        terms.append(SPECIALS[call.head].learn(call, place, inputs))
    terms = [t.orthogonalised(inputs) if isinstance(t, Group) and is_tuned(t) else t for t in terms]
    places = tuple(plain.values())
    return Layout(formula.intercept, tuple(plain), places, _in_matrix_order(terms), formula.offsets)


def _by_levels(terms: list[Monomial], is_tuned: PriorTest) -> list[Term]:
    """With the slopes of many levels in a form that can be solved level by level.

    Their powers must stay raw. A stated prior is on those anyway, and a tuned one must then allow
    for a level's intercept to go with its slopes, as a group's does.
    """
    families: dict[tuple[Variable, ...], list[Monomial]] = {}
    for term in terms:
        families.setdefault(term.categories, []).append(term)
    found: list[Term] = []
    for family in families.values():
        first, *slopes = family
        size = first.size * len(family) if slopes and first.size >= LONG_TAIL else 0
        is_whole = not (first.powers or any(any(term.baselines) for term in family))
        if size > MOST_SHIFTED and is_whole and all(map(is_tuned, family)):
            found.append(Group.in_place_of(first, slopes))
        else:
            found += [replace(term, raw=True) for term in family] if size > ALWAYS_DENSE else family
    return found


def _measured(term: Term) -> list[str]:
    """The columns that it reads as numbers or times."""
    calendars = (category for category in term.categories if category.calendar)
    return [name for variable in (*term.variables, *calendars) for name in variable.columns]


def _in_matrix_order(terms: list[Term]) -> tuple[Term, ...]:
    """Dense terms first, and last, by size, those with levels that no other powers must precede."""
    shifted = [term for term in terms if isinstance(term, Monomial) and not term.raw]
    cells = Counter(term.key[1] for term in shifted)
    sizes = {id(term): term.size for term in terms if term.levels}
    sizes |= {id(term): 0 for term in shifted if cells[term.key[1]] > 1}
    return tuple(sorted(terms, key=lambda term: (term.lines > 0, sizes.get(id(term), 0))))
