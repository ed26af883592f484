"""What a table's rows say of a model's columns, and made-up rows that say the same.

That is each variable's ends and percentiles, the values that place its knots, and a count of each
level. Variables are summed up one by one, so nothing tells which values shared a row.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask, in_proportion, scrambled
from priorfit.core.tuning.folds import SMALL_TABLE
from priorfit.design.centring import Typical
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Operand, Variable
from priorfit.design.terms.cells import NO_CELLS, Cell
from priorfit.design.terms.splines import telling
from priorfit.model.batch import Batch
from priorfit.model.spec import Target
from priorfit.tables.labels import Codes, Labels
from priorfit.tables.table import Table

MOST_QUANTILES = 100
Crossing = tuple[Variable, ...]  # categories whose labels count together


class Needs(NamedTuple):
    """What a model's terms are learnt from, besides the columns that they read."""

    computed: set[Variable]
    curves: set[Variable]
    crossings: set[Crossing]


class Sketch(NamedTuple):
    names: tuple[str, ...]  # of the features
    variables: list[Variable]  # the lines of the next two, before the outcomes' and the weights'
    ends: Floats
    quantiles: Floats  # of each part in turn
    shares: Floats  # the rows that each of those stands for
    knots: dict[Variable, Floats]
    cells: dict[Crossing, Counter[Cell]]
    typical: Typical

    @classmethod
    def of(cls, batch: Batch, needs: Needs, sample: Indices) -> "Sketch":
        inputs, count = batch.inputs, min(len(sample), MOST_QUANTILES)
        derived = [*map(Variable, inputs.extras), *sorted(needs.computed, key=str)]
        variables = [*map(Variable, inputs.names), *derived]
        others = [*map(inputs.values, derived), batch.outcomes, batch.weights]
        ends = np.vstack([np.transpose(inputs.scanned[:2]), *((x.min(), x.max()) for x in others)])
        ranks = (np.arange(count) + scrambled(sample[:1])) * len(sample) // count
        lines = np.sort([values[sample] for values in (*inputs.features.T, *others)])
        cells = {}
        for crossing in needs.crossings:
            found, places = inputs.cells(crossing)
            counts = np.bincount(places, inputs.copies).tolist()
            cells[crossing] = Counter(dict(zip(found, counts, strict=True)))
        knots = {variable: _telling(inputs.values(variable)) for variable in needs.curves}
        spread = ends, lines[:, ranks.astype(int)], np.full(count, inputs.rows / count)
        typical = Typical.of(inputs, inputs.names, batch.weights)
        return cls(inputs.names, variables, *spread, knots, cells, typical)

    def plus(self, later: "Sketch") -> "Sketch":
        return self._replace(
            ends=np.sort(np.hstack([self.ends, later.ends]))[:, [0, -1]],
            quantiles=np.hstack([self.quantiles, later.quantiles]),
            shares=np.append(self.shares, later.shares),
            knots={at: _telling(np.append(own, later.knots[at])) for at, own in self.knots.items()},
            cells={at: own + later.cells[at] for at, own in self.cells.items()},
            typical=later.typical.after(self.typical, 1),
        )

    def made_up(self, table: Table, target: Target, dropped: int) -> Batch:
        """Rows on which a model learns the same columns as on the real ones."""
        most_levels = max(map(len, self.cells.values()), default=0)
        rows = min(round(self.shares.sum()), SMALL_TABLE) + most_levels + 2
        shuffled: Any = np.random.default_rng(0).permutation
        drawn = np.hstack([self.ends, self.quantiles[:, in_proportion(self.shares, rows - 2)]])
        *lines, outcomes, weights = map(shuffled, drawn)
        columns = dict(zip(self.variables, lines, strict=True))
        columns |= {at: shuffled(np.resize(own, rows)) for at, own in self.knots.items()}
        crossings, labels = {}, dict[str, Labels]()
        for crossing, counts in sorted(self.cells.items(), key=lambda pair: str(pair[0])):
            cells = list(NO_CELLS.joined(list(counts), crossing))
            more = in_proportion(np.array([counts[cell] for cell in cells]), rows - len(cells))
            crossings[crossing] = cells, shuffled(np.append(np.arange(len(cells)), more))
        features = np.reshape([columns[Variable(name)] for name in self.names], (-1, rows)).T
        extras = {at.head: own for at, own in columns.items() if not at.operands}
        inputs = MadeUp(table, self.names, features, extras, labels, None, None, columns, crossings)
        inputs.copies = None if target.frequency is None else extras[target.frequency]
        labels |= {
            at.head: inputs.category(at) for at, *rest in crossings if not (rest or at.calendar)
        }
        return Batch(inputs, target, outcomes, weights, dropped)


@dataclass
class MadeUp(Inputs):
    """What is worked out from several columns is given too, as its rows need not bear that out."""

    columns: dict[Variable, Floats] = field(default_factory=dict)
    crossings: dict[Crossing, tuple[list[Cell], Indices]] = field(default_factory=dict)

    def _computed(self, part: Operand, whole: Variable) -> Floats:
        if isinstance(part, Variable) and part in self.columns:
            return self.columns[part]
        return super()._computed(part, whole)

    def clock(self, name: str) -> Floats:
        return self.columns[Variable(name)]

    def category(self, variable: Variable) -> Labels:
        cells, places = self.crossings[variable,]
        return Labels(tuple(label for (label,) in cells), places)

    def cells(self, categories: Sequence[Variable]) -> tuple[list[Cell], Codes]:
        return self.crossings[tuple(categories)]

    def take(self, wanted: Mask) -> Inputs:
        """They are a sample already."""
        return self


def _telling(values: Floats) -> Floats:
    distinct = np.unique(values)
    return distinct[telling(distinct)]
