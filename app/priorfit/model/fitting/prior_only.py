"""A model of no rows, which is its prior. Its first update is a first fit with the same options."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import NO_INDICES
from priorfit.design.centring import place_rows
from priorfit.design.layout import lay_out
from priorfit.design.outline import outline_of
from priorfit.errors import InvalidInput
from priorfit.limits import Limits
from priorfit.model.fitting.building import build
from priorfit.model.fitting.drafting import Draft, Drafter
from priorfit.model.state import Model
from priorfit.schemas.base import parse_options
from priorfit.schemas.fit import FitOptions
from priorfit.tables.columns import Column, Numbers, Strings
from priorfit.tables.table import Table

# The solver needs a row. One of this weight moves no prior by as much as its rounding.
NO_WEIGHT = 1e-100
_STAND_INS = {"label": "a", "identifier": "a", "date": "1970-01-01"}
_NOT_KEPT = {"id", "replace", "sheet", "header", "encoding", "target"}


def from_priors(kinds: Mapping[str, str], options: FitOptions, limits: Limits) -> Model:
    """`kinds` are those of the table's columns."""

    def stand_in(name: str) -> Column:
        text = _STAND_INS.get("date" if name.casefold() in clocks else kinds[name])
        return Strings([text]) if text else Numbers(np.ones(1))

    refusal = InvalidInput(
        "no_rows",
        "The table has no rows. Send some, or name its columns and state a `scale` for every "
        "prior, the intercept's and any group's included. Name only columns and terms in `priors`, "
        "not single levels, and use no smooth, `cv` or `standardize`.",
    )
    if not kinds or options.cv or options.candidates or options.posterior is False:
        raise refusal
    named = outline_of(options.formula, tuple(kinds), limits).clocks if options.formula else ()
    clocks = set(map(str.casefold, named))
    try:
        drafter = Drafter(Table(1, {name: name for name in kinds}, stand_in), options, limits)
    except InvalidInput as error:
        raise refusal if error.code == "one_class" else error from None
    [proposal], inputs = drafter.proposals, drafter.batch.inputs
    outline, stated = proposal.outline, proposal.stated
    if outline.open_degrees or any(call.head.isalpha() for call in outline.specials.values()):
        raise refusal
    no_rows = inputs.at(NO_INDICES)
    layout = lay_out(outline, drafter.textual, no_rows, stated.is_flat, stated.is_tuned)
    forms = [prior.form() for prior in stated.in_use(layout)]
    unknown_noise = drafter.family.has_scale and options.noise_sd is None
    needs_rows = any(f.standardized or f.l0 or (f.stated and unknown_noise) for f in forms)
    if needs_rows or stated.unknown(layout) or not stated.are_proper_and_stated(layout):
        raise refusal
    kept = options.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude=_NOT_KEPT)
    spec = replace(drafter.draft(proposal).spec, deferred=kept | {"formula": outline.text})
    batch = replace(drafter.batch, weights=np.full(1, NO_WEIGHT))
    draft = Draft.of(spec, batch, place_rows(layout, inputs, batch.weights, limits), drafter.family)
    # An unknown noise is worked at 1, on which no prior's `scale` depends, and is not reported.
    problem = replace(draft.problem, noise=draft.problem.noise or 1)
    extras = drafter.family.describe(None) if unknown_noise else {}
    model = build(replace(draft, problem=problem), True, extras, [])
    report, predictor = model.report, model.predictor
    for values in report.coefficients, predictor.theta:
        values[abs(values) < NO_WEIGHT**0.5] = 0
    metrics = dict.fromkeys(report.metrics, 0.0) | {"r_squared": None}
    report = replace(report, rows=0, metrics=metrics, warnings=[])
    predictor = replace(predictor, noise=None) if unknown_noise else predictor
    return replace(model, report=report, predictor=predictor)


def with_kinds_of(model: Model, table: Table, limits: Limits) -> Model:
    """Empty columns of CSV or JSON have no type, so a question's table may show them to be text."""
    if not (model.spec.deferred and table.rows):
        return model
    table.read_as(model.spec.conventions)
    textual = table.textual(table.present(model.design.layout.features))
    if textual.keys() <= model.spec.conventions.times.keys():
        return model
    names = [*model.columns, *model.design.typical.extras, *model.design.typical.shares]
    kinds = dict.fromkeys(names, "number") | dict.fromkeys(model.design.layout.categories, "label")
    options = parse_options(FitOptions, model.spec.deferred or {})
    return from_priors(kinds | textual, options, limits).named(model.id, model.version)
