"""What a kind of term gives: its columns, how it takes in new rows, and its record."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import filterfalse
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import Block
from priorfit.design.expressions import parse_variable
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Special, Variable
from priorfit.design.terms.cells import ONE_CELL, Cell, Cells

# A column that can be non-zero in a row, counted from its cell's first, and its value there.
# Each is an array with a place for each row, or one number for all.
Line = tuple[Any, Any]


@dataclass(frozen=True)
class Term(ABC):
    """A basis in some numbers, with adjacent columns for it in each cell of some categories.

    A kind's own fields are what it learnt from the data. Their names are a stored format.
    """

    place: int  # in the formula's order
    spellings: tuple[str, ...]  # by which `priors` can name it; the formula's own comes first
    variables: tuple[Variable, ...]
    categories: tuple[Variable, ...]
    _: KW_ONLY
    cells: Cells = ONE_CELL

    kind: ClassVar[str]
    heads: ClassVar[tuple[str, ...]] = ()  # of the special terms that it is learnt from

    @classmethod
    def understood(cls, call: Special) -> Special:
        """With its `clocks` and `spanned` filled in. Raises `bad_formula` for a wrong option."""
        return call

    @classmethod
    def learn(cls, call: Special, place: int, inputs: Inputs) -> Self:
        """On a model's first rows."""
        raise NotImplementedError

    @abstractmethod
    def basis(self, numbers: list[Any], nodes: list[Floats]) -> Iterable[Line]:
        """Its `lines`, in rising order of their columns. Only powers have `nodes`."""

    @property
    @abstractmethod
    def patterns(self) -> list[str]:
        """The name of a cell, and then of each of its columns, with %s for each label."""

    @property
    @abstractmethod
    def is_sound(self) -> bool:
        """Whether its fields fit each other, as those of a forged record may not."""

    @property
    def lines(self) -> int:
        """How many of its columns can be non-zero in a row, or 0 if it is one dense column."""
        return self.width if self.categories else 0

    @property
    def width(self) -> int:
        """The columns of each cell."""
        return 1

    @cached_property
    def size(self) -> int:
        return len(self.cells) * self.width

    @property
    def levels(self) -> int:
        """How many runs of `lines` columns it has, if no row is in two of them; otherwise 0."""
        return len(self.cells) if self.categories else 0

    @property
    def names(self) -> list[str]:
        """Of its coefficients."""
        _, *patterns = self.patterns
        return [pattern % cell for cell in self.cells for pattern in patterns]

    @property
    def blocks(self) -> Sequence[Block]:
        """The priors that it brings with it, if any, with their bounds. Its first column is 0."""
        return ()

    @property
    def effects(self) -> list[str]:
        """The names of one level's coefficients, if a reply gives their spread over the levels."""
        return []

    @property
    def bounded_by_data(self) -> tuple[Variable, ...]:
        """The variables beyond whose range it only extrapolates."""
        return self.variables

    def numbers(self, inputs: Inputs) -> list[Floats]:
        return [inputs.values(variable) for variable in self.variables]

    def known_labels(self) -> Iterable[tuple[Variable, Cells]]:
        """Each category, with labels that it has seen there."""
        return zip(self.categories, self.cells.apart, strict=False)

    def is_baseline(self, cell: Cell) -> bool:
        """Whether it goes without columns."""
        return False

    def grown(self, inputs: Inputs) -> Self:
        """With the columns that these new rows need, or itself if it has them."""
        found = inputs.cells(self.categories)[0] if self.categories else []
        cells = self.cells.joined([*filterfalse(self.is_baseline, found)], self.categories)
        return self if cells is self.cells else replace(self, cells=cells)

    def carried(self, earlier: Self) -> Indices:
        """Where its earlier columns are now."""
        places = self.cells.places_of(earlier.cells)
        return (places[:, None] * self.width + self.carried_in_cell(earlier)).ravel()

    def carried_in_cell(self, earlier: Self) -> Indices:
        return np.arange(self.width)

    def record(self) -> dict[str, Any]:
        """All but its place, its spellings and its cells."""
        read = [[variable.text for variable in own] for own in (self.variables, self.categories)]
        return {"reads": read} | {name: getattr(self, name) for name in self._learnt()}

    @classmethod
    def from_record(cls, place: int, spellings: tuple[str, ...], record: dict[str, Any]) -> Self:
        """Raises `ValueError`, or the like, unless the record is sound."""
        texts = msgspec.convert(record["reads"], tuple[list[str], list[str]])
        variables, categories = (tuple(map(parse_variable, own)) for own in texts)
        learnt = {name: msgspec.convert(record[name], kind) for name, kind in cls._learnt().items()}
        if not (term := cls(place, spellings, variables, categories, **learnt)).is_sound:
            raise ValueError
        return term

    @classmethod
    def _learnt(cls) -> dict[str, Any]:
        return {field.name: field.type for field in fields(cls)[len(fields(Term)) :]}


def literal(name: object) -> str:
    """As it stands in one of a term's `patterns`."""
    return str(name).replace("%", "%%")
