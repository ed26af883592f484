"""The reply to `predict`: a line for each row or each total, with any draws and kept columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Floats, Indices
from priorfit.core.linalg.matrix import adding
from priorfit.core.threads import numerics
from priorfit.design.inputs import Inputs
from priorfit.errors import InvalidInput
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model import predicting
from priorfit.model.ask.sampling import check_draws, new_effects, sample
from priorfit.model.ask.totals import totals, weights_in_sums
from priorfit.model.batch import WEIGHTS
from priorfit.model.fitting.prior_only import with_kinds_of
from priorfit.model.predicting import INTERVALS, ROWS_AT_ONCE, Placed, outcomes, place
from priorfit.model.report import Caveat
from priorfit.model.state import Model
from priorfit.schemas.fit import PredictOptions
from priorfit.tables.labels import clean_text
from priorfit.tables.table import Table
from priorfit.tables.writers import plain_cells


@np.errstate(all="ignore")
def predict(
    model: Model,
    table: Table,
    options: PredictOptions,
    limits: Limits = DEFAULT_LIMITS,
    new_column: Callable[[int], Any] = np.empty,
) -> dict[str, Any]:
    """The reply, with arrays for columns. Intervals that do not exist are None.

    Many rows are predicted in blocks, which are written to slices of a `new_column` of that length.
    """
    model = with_kinds_of(model, table, limits)
    level, weighed = options.level or model.spec.level, clean_text(options.weights or "")
    inputs = predicting.read_rows(model, table, options, [weighed] if weighed else [])
    if options.draws:
        check_draws(max(table.rows, model.design.layout.size), options.draws, limits)
    kept = {name: plain_cells(table.cells(name)) for name in map(clean_text, options.keep)}
    kept, groups = _groups(table, options.total) if options.total else (kept, None)
    lines, has_rows = table.rows if groups is None else groups.max() + 1, True
    if options.missing == "null" and (gaps := inputs.gaps(range(len(inputs.names)))):
        has_rows = (complete := ~np.any(list(gaps.values()), axis=0)).any()
        inputs = inputs.take(complete) if has_rows else inputs
    if not has_rows:
        found = {name: np.full(lines, np.nan) for name in ("prediction", *INTERVALS)}
        found |= {"draws": np.full((lines, options.draws), np.nan)} if options.draws else {}
        warnings = table.warnings
    elif inputs.rows > ROWS_AT_ONCE and groups is None and not options.draws:
        found, warnings = _in_blocks(model, inputs, level, weighed, new_column)
    else:
        placed, weights = place(model, inputs), _weights(inputs, weighed)
        groups_kept = None if groups is None else groups[inputs.numbers]
        if groups_kept is None:
            found = outcomes(model, placed, level, weights)
        else:
            found = totals(model, placed, groups_kept, lines, level, weights)
        if options.draws:
            found["draws"] = _draws(model, placed, options, groups_kept, lines, weights)
        if inputs.kept is not None:
            found = {name: _with_gaps(v, inputs.kept, lines, groups) for name, v in found.items()}
        warnings = placed.warnings
    if kept:
        found = predicting.with_columns(kept, found, "/total" if options.total else "/keep")
    return predicting.reply(model, level, found, warnings)


def _in_blocks(
    model: Model, inputs: Inputs, level: float, weighed: str, new: Callable[[int], Any]
) -> tuple[dict[str, Any], list[Caveat]]:
    columns: dict[str, Any] = {}
    warnings: list[Caveat] = []
    checked, rows, start = predicting.check_rows(model, inputs), inputs.table.rows, 0
    for first in range(0, inputs.rows, ROWS_AT_ONCE):
        end = min(first + ROWS_AT_ONCE, inputs.rows)
        placed = place(model, block := inputs.at(np.arange(first, end)), checked=checked)
        found = outcomes(model, placed, level, _weights(block, weighed))
        columns = columns or {name: None if v is None else new(rows) for name, v in found.items()}
        stop = rows if end == inputs.rows else block.numbers[-1] + 1
        for name, values in found.items():
            if values is not None:
                columns[name][start:stop] = _with_gaps(values, block.numbers - start, stop - start)
        # Each block may name other unseen levels. The first of each code says enough.
        codes, start = {warning["code"] for warning in warnings}, stop
        warnings += [warning for warning in placed.warnings if warning["code"] not in codes]
    return columns, warnings


def _groups(table: Table, total: bool | str) -> tuple[dict[str, NDArray[Any]], Indices]:
    """The column that names each total, and the total that each row is in."""
    if not isinstance(total, str):
        return {}, np.zeros(table.rows, np.intp)
    levels, codes = table.labels(name := clean_text(total))
    if len(empty := np.flatnonzero(codes < 0)):
        raise table.bad_cells("missing_value", name, empty, "the cell is empty. `total` needs it.")
    return {name: np.array(levels, object)}, codes.astype(np.intp)


def _weights(inputs: Inputs, name: str) -> Floats | None:
    if not name:
        return None
    weights = inputs.extras[name]
    detail = "a new observation's weight must be above zero, and within 1e±30."
    inputs.refuse((weights < WEIGHTS[0]) | (weights > WEIGHTS[1]), "negative_weight", name, detail)
    return weights


def _draws(
    model: Model,
    placed: Placed,
    options: PredictOptions,
    groups: Indices | None,
    lines: int,
    weights: Floats | None,
) -> Floats:
    assert options.draws
    random, predictor = np.random.default_rng(options.seed), model.predictor
    with numerics():
        found = sample(model, options.draws, random, placed.matrix.codes)
        [new] = new_effects(model, [placed])
        eta = placed.eta[1, :, None] + found.moves(placed.matrix)
    eta += new @ found.standard(new.shape[1], random)
    draws, logged = model.family.link.mean(eta), model.spec.target.response.log
    if logged and groups is not None:
        draws += np.reshape(predictor.log_mean(weights), (-1, 1))
        draws += predictor.log_mean_variance**0.5 * found.standard(1, random)
    if options.draws_of == "observation":
        if (noise := predictor.noise) is None:
            detail = "This model has no rows to tell its noise. State `noise_sd`, or add rows."
            raise InvalidInput("no_posterior", detail)
        if groups is None:
            weights = predictor.noise_weights(placed.matrix, weights)
        else:
            weights = weights_in_sums(model, placed, groups, weights)
        each = np.ones((1, 1)) if weights is None else weights[:, None]
        each = each / found.noise_ratios**2 if model.family.has_scale else each
        draws = model.family.draw(draws, noise, each, random)
        if logged and groups is not None:
            draws -= noise / each / 2
    draws = np.exp(np.minimum(draws, 700)) if logged else draws
    return draws if groups is None else adding(np.ones(len(draws)), groups, lines) @ draws


def _with_gaps(values: Any, kept: Indices, rows: int, groups: Indices | None = None) -> Any:
    """With NaN for each row that was not kept, or for each total that has one."""
    if values is None:
        return None
    if groups is not None:
        values[np.delete(groups, kept)] = np.nan
        return values
    whole = np.full((rows, *values.shape[1:]), np.nan)
    whole[kept] = values
    return whole
