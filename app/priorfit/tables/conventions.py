"""What a model remembers of how its table was written, so that later tables are read alike."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from priorfit.tables.dates import Order
from priorfit.tables.labels import canonical_label
from priorfit.tables.spelling import Mark

# Among `numbers` a marker such as ? is missing, and among `words` it is a label.
LabelStyle = Literal["words", "numbers"]


@dataclass(frozen=True)
class Conventions:
    """The default is that of a model in export format 1, which remembered nothing."""

    legacy: bool = True  # labels are read by format 1's rules
    date_order: Order | None = None  # as an option stated it
    missing_values: tuple[str, ...] = ()
    times: dict[str, Order | None] = field(default_factory=dict)  # the columns that are time
    zones: dict[str, str] = field(default_factory=dict)  # of a time that names none
    marks: dict[str, Mark] = field(default_factory=dict)  # decimal marks that a column proved
    labels: dict[str, LabelStyle] = field(default_factory=dict)
    versions: tuple[str, ...] = ()  # the columns in which 1.1 and 1.10 are two labels
    width: int | None = None  # how many of the columns x0, x1, .. there were

    def __hash__(self) -> int:
        return hash((*self.times, *self.labels))

    def told(self, date_order: Order | None, missing_values: list[str | float] | None) -> Self:
        """With a request's options. Its markers add to the others, and its order overrules."""
        if not (date_order or missing_values):
            return self
        markers = dict.fromkeys([*self.missing_values, *map(canonical_label, missing_values or ())])
        return replace(
            self,
            date_order=date_order or self.date_order,
            missing_values=tuple(markers),
            times=dict.fromkeys(self.times, date_order) if date_order else self.times,
        )

    def joined(self, later: "Conventions") -> Self:
        """With what a later table adds. What is settled stays so."""
        return replace(
            self,
            date_order=self.date_order or later.date_order,
            missing_values=later.missing_values,
            times={name: self.times.get(name) or order for name, order in later.times.items()},
            zones=later.zones | self.zones,
            marks=later.marks | self.marks,
            labels=later.labels,
            versions=later.versions,
        )


FRESH = Conventions(legacy=False)
