"""Adding rows: the earlier ones' summary is moved into the new design, and the fit is run again."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.likelihood.held import HeldRows, can_speak_for, hold, reexpanded
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Combined, Rows, Summary
from priorfit.core.solve.problem import COSTLY_TO_TUNE, EarlierScales, StandIn
from priorfit.core.threads import numerics
from priorfit.design.centring import Earlier, Placement, place_rows
from priorfit.errors import InvalidInput
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.batch import Batch, Wanted, read_batch
from priorfit.model.fitting import fit_model
from priorfit.model.fitting.building import build
from priorfit.model.fitting.drafting import Draft
from priorfit.model.predicting import refuse_case_twins
from priorfit.model.state import Model
from priorfit.model.updating.surprise import surprises
from priorfit.schemas.base import parse_options
from priorfit.schemas.fit import FitOptions, UpdateOptions
from priorfit.tables.table import Table

# The older rows are expanded again while that would move a coefficient by this share of its sd.
SETTLED, MOST_EXPANSIONS = 0.03, 20


def update_model(
    model: Model, table: Table, options: UpdateOptions, limits: Limits = DEFAULT_LIMITS
) -> Model:
    if model.spec.deferred is not None and table.rows:
        told = {"missing", "date_order", "missing_values"}
        given = model.spec.deferred | options.model_dump(exclude_none=True, include=told)
        first = parse_options(FitOptions, given)
        return fit_model(table, first, limits).named(model.id, model.version + 1)
    if model.summary is None:
        detail = (
            "This model has no posterior to update. Fit it again with `posterior` left on, and "
            f"at most max_posterior_coefficients ({limits.max_posterior_coefficients:,})."
        )
        raise InvalidInput("no_posterior", detail)
    with numerics():
        batch, before = _read(model, table, options), model.design
        layout, most = before.layout.grown(batch.inputs), limits.max_posterior_coefficients
        model.spec.stated.check_size(layout, most, "max_posterior_coefficients")
        earlier = Earlier(before, model.report.rows, options.forget)
        placed = place_rows(layout, batch.inputs, batch.weights, limits, earlier)
        return _refit(model, batch, placed, options).named(model.id, model.version + 1)


def _read(model: Model, table: Table, options: UpdateOptions) -> Batch:
    spec, layout = model.spec, model.design.layout
    table.read_as(spec.conventions.told(options.date_order, options.missing_values))
    ranges = zip(model.design.lowest.tolist(), model.design.highest.tolist(), strict=True)
    seen = dict(zip(layout.features, ranges, strict=True))
    wanted = Wanted(layout.features, layout.offset_columns, layout.categories, seen)
    batch = read_batch(table, wanted, spec.target, model.family, options.missing == "drop")
    refuse_case_twins(layout, batch.inputs)
    return batch


def _refit(model: Model, batch: Batch, placed: Placement, options: UpdateOptions) -> Model:
    assert model.summary
    layout, forget, learned = placed.design.layout, options.forget, batch.inputs.table.learned()
    spec = replace(model.spec, conventions=model.spec.conventions.joined(learned))
    carrying = layout.carried(model.design.layout), placed.design.since(model.design), layout.runs
    past = model.summary.carried(*carrying).faded(forget)
    new_lines = layout.new_lines(model.design.layout)
    held = model.held and model.held.carried(*carrying, new_lines).faded(forget)
    draft = Draft.of(spec, batch, placed, model.family)
    traces, all_held = model.traces.carried(*carrying, forget), bool(held and held.is_complete)
    earlier = _earlier_scales(model, None if all_held else traces.stand_in)
    problem = replace(draft.problem, earlier=earlier)
    draft = replace(draft, problem=problem, traces=traces)
    extras = {k: value for k, value in model.report.extras.items() if k in ("cv", "candidates")}
    if not past.is_linear:
        extras["approximate"] = True
    if options.missing == "drop":
        extras["dropped_rows"] = batch.dropped
    warnings = surprises(model, batch)

    def fit_after(past: Rows) -> Model:
        return build(draft.after(past), True, extras, warnings)

    assert isinstance(problem.rows, Observations)
    family = past.family
    if held and all_held:  # Tuned priors go by the shape at the start, which must be a refit's.
        pieces = [held.latest(), problem.rows]
        family = family.started(*np.hstack([(p.target, p.weights, p.copies) for p in pieces]))
    try:
        updated = _with_held(fit_after, past.under(family), held, all_held)
    except InvalidInput:
        if forget == 1:
            raise
        # What only forgotten rows identified must not block all later updates.
        updated = _with_held(fit_after, past.stiffened(), held, False)
    missed = math.ceil(model.report.rows)
    return replace(updated, held=hold(problem.rows, spec.keep_rows, held, missed))


def _earlier_scales(model: Model, stand_in: StandIn | None) -> EarlierScales | None:
    predictor = model.predictor
    if len(predictor.theta) < COSTLY_TO_TUNE or not predictor.noise:
        return None
    pools = enumerate(predictor.new_levels, 1)
    covariances: dict[int, Floats] = {at: new.root @ new.root.T for at, new in pools if new}
    return EarlierScales(stand_in.noise if stand_in else predictor.noise, covariances, stand_in)


def _with_held(
    fit_after: Callable[[Rows], Model], past: Summary, held: HeldRows | None, all_held: bool
) -> Model:
    """The latest rows count exactly, and the older ones are expanded until the fit settles."""
    if held is None:
        return fit_after(past)
    latest, sample = held.latest().under(past.family), held.sample()
    older = past.without(latest)
    if all_held:
        # What is left is rounding, but for the count that forgetting has taken from the rows.
        older = replace(older.faded(0), rows=older.rows)
    expanded, step, stride = older, 0 * older.quadratic.point, 1.0
    for _ in range(MOST_EXPANSIONS):
        parts = replace(expanded, sample=sample), latest
        model = fit_after(Combined(past.family, parts).under(expanded.family))
        if not (sample and model.summary and can_speak_for(sample, older, past)):
            return model
        theta, used = model.summary.quadratic.point, expanded.quadratic
        there = reexpanded(older, sample, model.summary, theta)
        gap = there.quadratic.slope - used.at(theta)[1]
        noise = model.predictor.noise or 0.0
        if (gap**2 <= SETTLED**2 * noise * model.summary.quadratic.gram.diagonal).all():
            return replace(model, summary=model.summary.plus(there, 1).plus(expanded, -1))
        # Fisher's information can understate the curvature, and then full steps swing to and fro.
        last, step = step, theta - used.point
        stride /= 2 if step @ used.gram.times(last) < -last @ used.gram.times(last) / 2 else 1
        expanded = reexpanded(older, sample, model.summary, used.point + stride * step)
    return model
