"""Reading the rows that a fit or an update learns from: features, target and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.links import LOGIT
from priorfit.core.likelihood.observations import Observations
from priorfit.core.linalg.matrix import Matrix
from priorfit.design.centring import LARGEST, SMALLEST, TOO_EXTREME
from priorfit.design.inputs import Inputs, read_inputs
from priorfit.design.layout import Layout
from priorfit.errors import InvalidInput, bad_option
from priorfit.model.report import Caveat, caveat
from priorfit.model.spec import Target
from priorfit.tables.labels import canonical_label, no_then_yes, with_opposite
from priorfit.tables.spelling import excerpt, listed
from priorfit.tables.table import Table

WEIGHTS = 1e-30, 1e30  # the range of a row's weight
_AS_BIT = {"false": "0", "true": "1"}


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    target: Target
    outcomes: Floats  # for the binomial family, the share of successes
    weights: Floats  # with the trials and the frequency in them
    dropped: int

    @property
    def caveats(self) -> list[Caveat]:
        detail = f"Incomplete rows left out: {self.dropped:,}."
        return [caveat("dropped_rows", detail)] if self.dropped else []

    def observations(self, family: Family, matrix: Matrix, layout: Layout) -> Observations:
        outcomes, offset = np.ascontiguousarray(self.outcomes), layout.offset(self.inputs)
        offset = None if offset is None else np.ascontiguousarray(offset)
        frequency = self.inputs.copies
        each = self.weights if frequency is None else self.weights / frequency
        lines = outcomes, family.anchor(outcomes, each), self.weights, offset, frequency
        return Observations(family, matrix, *lines, self.inputs)


@dataclass(frozen=True)
class Wanted:
    """The columns to read beside the target's."""

    features: tuple[str, ...]
    offsets: Sequence[str]
    categories: Sequence[str]
    seen: Mapping[str, Sequence[float]]  # the features' ranges in earlier batches
    checked: bool = False  # an earlier reading found these rows complete, and gave their warnings

    def others(self, target: Target, family: Family) -> tuple[list[str], list[str]]:
        """With the target's: the numbers that are not features, and the labels."""
        response, labelled = [target.response.column], _is_labelled(target, family)
        extras = [*response * (not labelled), *_amount_names(target), *self.offsets]
        return extras, [*self.categories, *response * labelled, *filter(None, [target.cluster])]


def _amount_names(target: Target) -> list[str]:
    return [name for name in (target.weights, target.trials, target.frequency) if name is not None]


def _is_labelled(target: Target, family: Family) -> bool:
    return family.link is LOGIT and target.trials is None and not target.shares


def holds_shares(table: Table, name: str) -> bool:
    """Whether a binomial target lies from 0 to 1, and not only at the ends."""
    try:
        values = table.numbers(name)
    except InvalidInput:
        return False
    return bool(((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any())


def read_batch(
    table: Table, wanted: Wanted, target: Target, family: Family, drop: bool, positive: Any = None
) -> Batch:
    response, amounts = target.response.column, _amount_names(target)
    inputs = read_inputs(table, wanted.features, *wanted.others(target, family))
    for name in amounts:
        inputs = _counting(inputs, name, target)
    counted = inputs.rows
    if not wanted.checked:
        inputs = inputs.complete(drop)
        inputs.warn_of_suspects(wanted.seen)
    weights = np.ones(inputs.rows)
    for name in amounts:
        weights = weights * inputs.extras[name]
        extreme = weights != weights.clip(*WEIGHTS)
        inputs.refuse(extreme, "out_of_range", name, "it is too large or too small. Rescale it.")
    if _is_labelled(target, family):
        target = replace(target, classes=target.classes or classes_of(inputs, response, positive))
        outcomes = _successes(inputs, target)
    else:
        outcomes = _amounts(inputs, target, family)
    inputs.copies = None if target.frequency is None else inputs.extras[target.frequency]
    return Batch(inputs, target, outcomes, weights, counted - inputs.rows)


def _counting(inputs: Inputs, name: str, target: Target) -> Inputs:
    """The rows whose weight, trials or frequency, whichever this column holds, is not zero."""
    values, response = inputs.extras[name], target.response.column
    detail = "it cannot be negative. Use 0 to leave a row out."
    inputs.refuse(values < 0, "negative_weight", name, detail)
    if name == target.trials and not target.shares:
        detail = f"there are more successes than {excerpt(name)} has trials. Correct one of them."
        inputs.refuse(inputs.extras[response] > values, "bad_target", response, detail)
    if name == target.frequency:
        detail = "a frequency is a whole number of rows. For other amounts, use `weights`."
        inputs.refuse(values % 1 > 0, "bad_frequency", name, detail)
    return inputs.take(values != 0)


def _amounts(inputs: Inputs, target: Target, family: Family) -> Floats:
    name, outcomes = target.response.column, inputs.values(target.response)
    if target.shares:
        detail = "the model's target is a share, from 0 to 1. Divide a count by its trials."
        inputs.refuse((outcomes < 0) | (outcomes > 1), "bad_target", name, detail)
        return outcomes
    if target.trials is not None and holds_shares(inputs.table, name):
        detail = f"Column {excerpt(name)} looks like shares, but this model reads it as counts."
        inputs.table.warn("suspect_value", f"{detail} Multiply shares by their trials.")
    inputs.refuse(family.refuses(outcomes), "bad_target", name, family.target_rule)
    largest = max(outcomes.max(), -outcomes.min())
    if not SMALLEST < (largest or 1) < LARGEST**0.75:
        raise inputs.table.bad_cells("out_of_range", name, [], TOO_EXTREME)
    return outcomes if target.trials is None else outcomes / inputs.extras[target.trials]


def classes_of(inputs: Inputs, name: str, positive: object) -> tuple[str, str]:
    levels, codes = inputs.labels[name]
    shown, stated = listed(levels, 5), None if positive is None else canonical_label(positive)
    if len(levels) == 1:
        if stated is not None and not _same(levels[0], stated):
            return levels[0], stated
        if (pair := with_opposite(levels[0])) is None:
            detail = f"the target has one class, {shown}. A first fit needs rows of both."
            raise inputs.table.bad_cells("one_class", name, [], detail)
        levels = pair
    if len(levels) > 2 or levels[0].casefold() == levels[1].casefold():
        stray = ~np.isin(codes, np.argsort(-np.bincount(codes))[: min(2, len(levels) - 1)])
        detail = (
            f"a binomial target has two labels that differ in more than case, not {shown}. "
            "Correct the stray ones or, if it counts successes, name the column of `trials`."
        )
        inputs.refuse(stray, "bad_target", name, detail)
    first, second = no_then_yes(*levels)
    if stated is None or _same(second, stated):
        return first, second
    if _same(first, stated):
        return second, first
    detail = f"`positive` is {excerpt(str(positive))}, but the target's labels are {shown}."
    raise bad_option("invalid_option", "/positive", detail)


def _successes(inputs: Inputs, target: Target) -> Floats:
    assert target.classes is not None
    name, (failure, success) = target.response.column, target.classes
    levels, codes = inputs.labels[name]
    bits = [1 if _same(one, success) else 0 if _same(one, failure) else np.nan for one in levels]
    if bits == [0, 1]:
        return codes.astype(float)
    outcomes: Floats = np.array(bits, float).take(codes)
    detail = f"the model's target is {excerpt(failure)} or {excerpt(success)}. Use one of those."
    inputs.refuse(np.isnan(outcomes), "bad_target", name, detail)
    return outcomes


def _same(label: str, other: str) -> bool:
    return _AS_BIT.get(label, label) == _AS_BIT.get(other, other)
