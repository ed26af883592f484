"""The design matrix's columns: the same at fit, update and predict.

Where all of a monomial's lower powers are in the model, its variables are shifted before they are
multiplied. That changes only the basis, and saves the digits that raw powers lose.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import NO_INDICES, Floats, Indices
from priorfit.core.basis import Basis
from priorfit.core.lazy import cached_property
from priorfit.core.matrix import Matrix
from priorfit.tables.design.inputs import Inputs
from priorfit.tables.design.outline import Outline
from priorfit.tables.design.parts import Cell, Key, Part, Variable, cells_in, monomials, with_levels
from priorfit.tables.design.powers import conversion, power

# From this many levels on, it pays to keep a category's block of the Gram matrix diagonal.
LONG_TAIL = 64
CONSTANT: Key = frozenset(), frozenset()


class Unseen(NamedTuple):
    """Rows whose cell in a part has no column."""

    part: int
    rows: Indices
    cells: list[Cell]
    values: Floats


class Divisor(NamedTuple):
    """A shifted column, and a column of lower powers that it expands into."""

    column: int
    lower: int
    sign: int
    powers: tuple[list[int], list[int], list[int]]  # the variables, and their powers in each


@dataclass(frozen=True)
class Layout:
    """The matrix's columns: the ones, the `plain` table columns, then each part's."""

    intercept: bool
    plain: tuple[str, ...]
    plain_places: tuple[int, ...]  # in the formula's order
    parts: tuple[Part, ...]  # dense before categorical, and lower powers first
    offsets: tuple[Variable, ...]

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The numeric columns read, plain ones first."""
        others = [variable.column for part in self.parts for variable, _ in part.powers]
        return tuple(dict.fromkeys([*self.plain, *others])) if others else self.plain

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.categories))

    @cached_property
    def levels(self) -> dict[str, set[str]]:
        """The labels seen in each categorical column."""
        levels: dict[str, set[str]] = {name: set() for name in self.categories}
        for part in self.parts:
            for cell in (*part.cells, part.baselines, part.omitted or ()):
                for name, label in zip(part.categories, cell, strict=False):
                    levels[name].update([label] if label else [])
        return levels

    @cached_property
    def starts(self) -> list[int]:
        """Each part's first column, and then the number of columns."""
        return list(
            accumulate((len(part.cells) for part in self.parts), initial=1 + len(self.plain))
        )

    @cached_property
    def size(self) -> int:
        return self.starts[-1]

    @cached_property
    def dense(self) -> int:
        return len(self.plain) + sum(not part.categories for part in self.parts)

    @cached_property
    def categorical_parts(self) -> range:
        return range(self.dense - len(self.plain), len(self.parts))

    @cached_property
    def tail(self) -> int:
        last = len(self.parts) - 1
        levels = len(self.parts[last].cells) if self.parts and last not in self.tangled_parts else 0
        return levels if levels >= LONG_TAIL else 0

    @cached_property
    def names(self) -> list[str]:
        return ["intercept", *self.plain, *(p.name(cell) for p in self.parts for cell in p.cells)]

    @cached_property
    def order(self) -> Indices:
        """The columns as the user sees them: the intercept if there is one, then the formula's."""
        places = [-1, *self.plain_places, *(p.place for p in self.parts for _ in p.cells)]
        return np.argsort(places, kind="stable")[0 if self.intercept else 1 :]

    @cached_property
    def parents(self) -> dict[int, list[tuple[int | None, list[int]]]]:
        """For each part that is shifted, its divisors, of which None is the constant."""
        places: dict[Key, int | None] = {part.key: at for at, part in enumerate(self.parts)}
        places[CONSTANT] = None

        def covers(key: Key, part: Part) -> bool:
            if (at := places.get(key, -1)) in (-1, None):
                return at is None
            other = self.parts[at]
            pairs = zip(other.baselines, part.baselines, strict=True)
            aligned = other.categories == part.categories and other.omitted is None
            implied = part.flat and len(part.categories) == 1 and not other.powers
            return aligned and (implied or all(theirs in (None, own) for theirs, own in pairs))

        return {
            at: [(places[key], lows) for key, lows in part.divisors()]
            for at, part in enumerate(self.parts)
            if part.powers and all(covers(key, part) for key, _ in part.divisors())
        }

    @cached_property
    def tangled_parts(self) -> set[int]:
        links = [(at, parent) for at, found in self.parents.items() for parent, _ in found]
        return {at for link in links if link[1] is not None for at in link if at is not None}

    @cached_property
    def shifted(self) -> tuple[Variable, ...]:
        parts = [self.parts[at] for at in sorted(self.tangled_parts) if at in self.parents]
        return tuple(dict.fromkeys(variable for part in parts for variable, _ in part.powers))

    @cached_property
    def tangled(self) -> Indices:
        spans = [range(self.starts[at], self.starts[at + 1]) for at in sorted(self.tangled_parts)]
        return np.array([column for span in spans for column in span], dtype=np.intp)

    @cached_property
    def degree(self) -> int:
        """The highest power of a shifted variable."""
        return max(
            (high for at in self.tangled_parts for _, high in self.parts[at].powers), default=0
        )

    @cached_property
    def expansion(self) -> list[Divisor]:
        terms = []
        for at in sorted(self.tangled_parts & self.parents.keys()):
            part = self.parts[at]
            variables = [self.shifted.index(variable) for variable, _ in part.powers]
            highs = [high for _, high in part.powers]
            for parent, lows in self.parents[at]:
                for column, cell in enumerate(part.cells, self.starts[at]):
                    for lower, sign in self._spell(parent, cell):
                        terms.append(Divisor(column, lower, sign, (variables, lows, highs)))
        return terms

    def _spell(self, part: int | None, cell: Cell) -> list[tuple[int, int]]:
        """A cell in signed columns. A baseline has none: it is the ones less the other levels."""
        if part is None:
            return [(0, 1)]
        if cell in self.parts[part].place_of:
            return [(self.column(part, cell), 1)]
        return [(0, 1), *((other, -1) for other in range(self.starts[part], self.starts[part + 1]))]

    def column(self, part: int, cell: Cell) -> int:
        return self.starts[part] + self.parts[part].place_of[cell]

    def shift(self, source: Floats, target: Floats, center: Floats) -> Basis:
        """From powers on some nodes to powers on others, and with `center` taken off."""
        lift = np.zeros(self.size, center.dtype)
        lift[1 : 1 + self.dense] = -center
        if not self.expansion:
            return Basis(lift)
        block = np.zeros((len(self.tangled), len(self.tangled)), center.dtype)
        place = dict(zip(self.tangled.tolist(), range(len(self.tangled)), strict=True))
        shares = conversion(source, target)
        for column, lower, sign, powers in self.expansion:
            if lower:
                block[place[lower], place[column]] = sign * shares[powers].prod()
            else:
                lift[column] += shares[powers].prod()
        return Basis(lift, self.tangled, block)

    def lower_powers(self) -> list[Indices]:
        """For each tangled column, the places among the tangled ones of its divisors."""
        found: dict[int, list[int]] = {column: [] for column in self.tangled.tolist()}
        for column, lower, _, _ in self.expansion:
            found[column] += [lower] if lower else []
        return [np.searchsorted(self.tangled, sorted(lower)) for lower in found.values()]

    def with_levels_of(self, inputs: Inputs) -> "Layout":
        """With a column for each new cell in these rows."""
        parts = [
            part.with_cells(cells_in([inputs.labels[name] for name in part.categories])[0])
            if part.categories
            else part
            for part in self.parts
        ]
        return replace(self, parts=tuple(parts))

    def offset(self, inputs: Inputs) -> Floats | None:
        return reduce(np.add, map(inputs.values, self.offsets)) if self.offsets else None

    def matrix(self, inputs: Inputs, nodes: Floats) -> tuple[Matrix, list[Unseen]]:
        """The matrix before centring, with derived columns in the precision of `nodes`."""
        dense, terms = inputs.features[:, inputs.places(self.plain)], self.categorical_parts
        if self.dense > len(self.plain):
            plain, dense = dense, np.empty((inputs.rows, self.dense), nodes.dtype, order="F")
            dense[:, : len(self.plain)] = plain
            for at in range(len(self.parts) - len(terms)):
                dense[:, self.starts[at] - 1] = self._monomial(at, inputs, nodes)
        codes, values, unseen = np.empty((len(terms), inputs.rows), np.int32), None, []
        for line, at in enumerate(terms):
            if self.parts[at].powers:
                values = np.ones(codes.shape, nodes.dtype) if values is None else values
                values[line] = self._monomial(at, inputs, nodes)
            rows, cells = self._fill_codes(at, inputs, codes[line])
            if cells:
                sizes = np.ones(len(rows)) if values is None else values[line, rows]
                unseen.append(Unseen(at, rows, cells, sizes))
        return Matrix(dense, None, codes, values, self.size, self.tail), unseen

    def _monomial(self, at: int, inputs: Inputs, nodes: Floats) -> Floats:
        factors = []
        for variable, high in self.parts[at].powers:
            shifted = at in self.tangled_parts
            own = (
                nodes[self.shifted.index(variable), :high]
                if shifted
                else np.zeros(high, nodes.dtype)
            )
            factors.append(power(inputs.values(variable), own))
        return reduce(np.multiply, factors)

    def _fill_codes(
        self, at: int, inputs: Inputs, codes: NDArray[np.int32]
    ) -> tuple[Indices, list[Cell]]:
        """Returns the rows whose cell has no column, and those cells."""
        part, start = self.parts[at], self.starts[at]
        cells, places = cells_in([inputs.labels[name] for name in part.categories])
        columns = [start + part.place_of.get(cell, self.size - start) for cell in cells]
        new = [cell not in part.place_of and not part.is_baseline(cell) for cell in cells]
        rows = np.flatnonzero(np.array(new)[places]) if any(new) else NO_INDICES
        if columns == [*range(start, start + len(cells))]:
            np.add(places, np.int32(start), out=codes)
        else:
            codes[:] = np.array(columns, np.int32).take(places)
        return rows, list(compress(cells, new))


def lay_out(
    outline: Outline, textual: set[str], inputs: Inputs, is_flat: Callable[[Part], bool]
) -> Layout:
    """`textual` are the columns that hold labels."""
    formula, plain = outline.formula, dict(outline.single)
    found: dict[Key, Part] = {}
    for place in sorted(
        [*outline.compound, *(plain.pop(name) for name in textual if name in plain)]
    ):
        for part in monomials(formula.terms[place], place, textual):
            found.setdefault(part.key, part)
    # A column that is also inside a product is shifted with it.
    for variable in {variable for part in found.values() for variable, _ in part.powers}:
        if not variable.log and variable.column in plain:
            part = Part((variable.column,), plain.pop(variable.column), ((variable, 1),))
            found.setdefault(part.key, part)
    in_order = sorted(found.values(), key=lambda part: (len(part.pieces), part.place, part.degree))
    levelled = with_levels(in_order, found, inputs.labels, is_flat, formula.intercept)
    parts = _longest_last(sorted(levelled, key=lambda part: (bool(part.categories), part.degree)))
    offsets = tuple(Variable(factor.column, factor.log) for factor in formula.offsets)
    return Layout(formula.intercept, tuple(plain), tuple(plain.values()), parts, offsets)


def _longest_last(parts: Sequence[Part]) -> tuple[Part, ...]:
    """Move to the end the part with most cells, among those with no other powers to precede."""
    if not parts:
        return ()
    sharing = Counter(part.key[1] for part in parts)
    alone = [part for part in parts if part.categories and sharing[part.key[1]] == 1]
    last = max(alone, key=lambda part: len(part.cells), default=None)
    return tuple(sorted(parts, key=lambda part: part is last))
