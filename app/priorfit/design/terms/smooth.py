"""Penalised curves: `s(x)`, `s(x, by=g)`, `s(x, period=24)`, `season(t, year)`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import special

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import Block
from priorfit.core.priors.roughness import Roughness
from priorfit.design.expressions import bad_formula
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Special, Variable
from priorfit.design.terms.base import Line, Term, literal
from priorfit.design.terms.cells import NO_CELLS, ONE_CELL
from priorfit.design.terms.splines import Splines
from priorfit.tables.spelling import excerpt

USUAL_SIZE, SIZES = 20, range(4, 501)
MOST_CURVES = 200
SEASONS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days
SHAPES: dict[Any, int] = {"increasing": 1, "decreasing": -1}
# A curve's mean is this many times as sure as the intercept would be with no features.
CENTRING = 1e4
WIDEST_HEIGHT = 30.0  # a loose prior sd on each coefficient, in sds of the target
FINER, FEWEST_IN_A_STEP, FALSE_ALARM = 3, 5, 1e-4


@dataclass(frozen=True)
class Smooth(Term):
    """The same splines for each cell. Their prior centres each curve on all the rows."""

    splines: Splines
    asked: int  # the number of splines
    direction: int  # of a monotone curve
    seasonal: bool  # it reads the wall clock
    sums: tuple[float, ...]  # of each spline, over the rows

    kind = "smooth"
    heads = "s", "season"

    @classmethod
    def understood(cls, call: Special) -> Special:
        options, [variable] = dict(call.options), call.numbers
        if options.pop("k", USUAL_SIZE) not in SIZES:
            raise bad_formula(f"A smooth's k is a whole number from {SIZES[0]} to {SIZES[-1]}.")
        if call.head == "season":
            if options.pop("", None) not in SEASONS or options or variable.operands:
                raise bad_formula(
                    "A season takes a column of times, then year, week or day, and perhaps by and "
                    "k: season(t, year)."
                )
            return replace(call, clocks=variable.columns)
        period = options.pop("period", None)
        is_cycle = isinstance(period, float) and period > 0 and not options
        is_open = period is None and options in ({}, *({"shape": shape} for shape in SHAPES))
        if not (is_cycle or is_open):
            raise bad_formula(
                "A smooth takes one variable, perhaps by and k, and either a period above zero or "
                "the shape increasing or decreasing: s(x, by=g, k=30), s(x, shape=increasing)."
            )
        return replace(call, spanned=() if variable.operands or is_cycle else call.numbers)

    @classmethod
    def learn(cls, call: Special, place: int, inputs: Inputs) -> Self:
        options: dict[str, Any] = dict(call.options)
        [variable], seasonal = call.numbers, bool(call.clocks)
        asked, direction = int(options.get("k", USUAL_SIZE)), SHAPES.get(options.get("shape"), 0)
        period = SEASONS[options[""]] if seasonal else options.get("period")
        values = inputs.clock(variable.column) if seasonal else inputs.values(variable)
        if not np.ptp(values % period if period else values):
            detail = f"{excerpt(str(call))} has one value in every row, so no curve. Drop it."
            raise inputs.table.bad_cells("not_a_feature", variable.column, [], detail)
        if period:
            splines = Splines.around(period, asked)
        else:
            splines = Splines.over(values, asked, by_steps=bool(direction))
        short = replace(call, options=tuple(pair for pair in call.options if not pair[0]))
        spellings = tuple(dict.fromkeys([str(call), str(short)]))
        learnt = splines, asked, direction, seasonal, (0.0,) * splines.size
        cells = NO_CELLS if call.labels else ONE_CELL
        return cls(place, spellings, call.numbers, call.labels, *learnt, cells=cells).grown(inputs)

    def numbers(self, inputs: Inputs) -> list[Floats]:
        [variable] = self.variables
        return [inputs.clock(variable.column) if self.seasonal else inputs.values(variable)]

    def basis(self, numbers: list[Any], nodes: list[Floats]) -> Iterable[Line]:
        return self.splines.at(*numbers)

    @property
    def patterns(self) -> list[str]:
        curve = literal(self.spellings[0].replace("`", "")) + "[%s]" * len(self.categories)
        return [curve, *(f"{curve}[{number + 1}]" for number in range(self.width))]

    @property
    def is_sound(self) -> bool:
        rises = all(low < high for low, high in pairwise(self.splines.knots))
        is_sized = self.asked in SIZES and SIZES[0] <= self.width == len(self.sums)
        return rises and is_sized and len(self.variables) == 1

    @property
    def lines(self) -> int:
        return self.splines.lines

    @property
    def width(self) -> int:
        return self.splines.size

    @property
    def levels(self) -> int:
        return 0

    @property
    def bounded_by_data(self) -> tuple[Variable, ...]:
        return () if self.splines.cyclic else self.variables

    @cached_property
    def blocks(self) -> Sequence[Block]:
        """Curvature leaves a curve's mean and slope free, so `fixed` gives those a prior."""
        splines, sums = self.splines, np.array(self.sums)
        rows = sums.sum() if splines.anchor is None else sums[0]
        fixed = CENTRING / rows * np.outer(sums, sums) + np.eye(splines.size) / WIDEST_HEIGHT**2
        lower, upper = np.outer([-1, 1], np.full(splines.size, np.inf))
        if self.direction:
            (lower if self.direction > 0 else upper)[1:] = 0
        structure, straight = splines.roughness, 1 if splines.cyclic else 2
        spectrum = np.maximum(np.linalg.eigvalsh(structure)[straight:], 0) * WIDEST_HEIGHT**2
        columns, bounds = np.arange(self.size).reshape(-1, splines.size), (lower, upper)
        prior = Roughness(
            columns, bounds=bounds, structure=structure, fixed=fixed, spectrum=spectrum
        )
        return [prior] if self.size else []

    def grown(self, inputs: Inputs) -> Self:
        """Its knots always span the data, so that new splines can leave the old rows' fit alone."""
        [values] = self.numbers(inputs)
        splines = self.splines.covering(values.min(), values.max(), self.asked)
        sums = splines.sums(values, inputs.copies)
        sums[splines.numbers_of(self.splines)] += self.sums
        if len(cells := super().grown(inputs).cells) > MOST_CURVES:
            detail = (
                f"`by` gives each level a curve, and {len(cells):,} is over the limit of "
                f"{MOST_CURVES}. For many levels, write s(x) + (1 + x | g)."
            )
            raise inputs.table.bad_cells("not_a_feature", self.categories[0].column, [], detail)
        return replace(self, cells=cells, splines=splines, sums=tuple(sums.tolist()))

    def carried_in_cell(self, earlier: Self) -> Indices:
        return self.splines.numbers_of(earlier.splines)

    def places(self, inputs: Inputs) -> Floats:
        """Along its curves, laid end to end."""
        places: Floats = self.splines.places(*self.numbers(inputs))
        if not self.categories:
            return places
        cells, codes = inputs.cells(self.categories)
        return np.asarray(places + 2.0 * np.array(self.cells.find(cells))[codes])

    def fine_steps(self, inputs: Inputs) -> Floats:
        """The `places` that cut these rows evenly, several times finer than its pieces do."""
        steps = min(FINER * self.size, inputs.rows // FEWEST_IN_A_STEP)
        return np.sort(self.places(inputs))[(np.arange(1, steps) * inputs.rows - 1) // steps]


def leaves_a_pattern(sums: Floats, squares: Floats, expected: Floats) -> bool:
    """A score test for steps, from each one's scores, their squares and their information.

    A step's variance is the larger of the model's and the sandwich's, so that neither uneven
    noise nor rare events raise a false alarm.
    """
    variances = np.maximum(squares, expected * squares.sum() / expected.sum()) + TINY
    statistic = np.sum(sums**2 / variances)
    return bool(special.chdtrc(np.count_nonzero(expected), statistic) < FALSE_ALARM)
