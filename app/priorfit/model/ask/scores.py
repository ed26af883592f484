"""How well a model predicts rows whose target is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.likelihood.links import LOGIT
from priorfit.limits import Limits
from priorfit.model.batch import Wanted, read_batch
from priorfit.model.fitting.prior_only import with_kinds_of
from priorfit.model.predicting import outcomes, place, reply
from priorfit.model.report import finite
from priorfit.model.state import Model
from priorfit.schemas.ask import ScoreOptions
from priorfit.tables.table import Table


@np.errstate(all="ignore")
def score(model: Model, table: Table, options: ScoreOptions, limits: Limits) -> dict[str, Any]:
    model = with_kinds_of(model, table, limits)
    spec, layout, family = model.spec, model.design.layout, model.family
    level, target = options.level or spec.level, spec.target
    given = table.present([name for name in (target.weights, target.frequency) if name])
    weighed, counted = (n if n in given else None for n in (target.weights, target.frequency))
    target = replace(target, weights=weighed, frequency=counted, cluster=None)
    table.read_as(spec.conventions.told(options.date_order, options.missing_values))
    wanted = Wanted(layout.features, layout.offset_columns, layout.categories, {})
    batch = read_batch(table, wanted, target, family, options.missing == "drop")
    placed, weights, observed = place(model, batch.inputs), batch.weights, batch.outcomes
    repeats = np.ones(len(weights)) if batch.inputs.copies is None else batch.inputs.copies
    each = weights / repeats
    is_weighed = bool((each != 1).any())
    predicted = outcomes(model, placed, level, each if is_weighed else None)
    deviances = family.deviance(observed, family.anchor(observed, each), placed.eta[0])
    actual = np.exp(observed) if target.response.log else observed
    residuals, shares = actual - predicted["prediction"], weights / weights.sum()
    figures = {
        "loss": weights @ deviances / repeats.sum(),
        "rmse": np.sqrt(shares @ residuals**2),
        "mae": shares @ abs(residuals),
        "coverage": None,
    }
    is_yes_or_no = family.link is LOGIT and not (is_weighed or family.is_continuous)
    if predicted["lower"] is not None and not is_yes_or_no:
        inside = (predicted["lower"] <= actual) & (actual <= predicted["upper"])
        figures["coverage"] = np.average(inside, weights=repeats)
    if family.link is LOGIT:
        eta = placed.eta[0]
        figures["log_loss"] = shares @ (np.logaddexp(0, eta) - observed * eta)
        figures["auc"] = _area_under_curve(eta, shares * observed, shares * (1 - observed))
    found: dict[str, Any] = {"rows": int(repeats.sum())}
    found |= {name: finite(figure) for name, figure in figures.items()}
    if options.residuals:
        found["residuals"] = np.full(table.rows, np.nan)
        found["residuals"][batch.inputs.numbers] = residuals
    return reply(model, level, found, placed.warnings + batch.caveats)


def _area_under_curve(eta: Floats, successes: Floats, failures: Floats) -> float:
    """The chance that a success outranks a failure, with half for a tie (Mann and Whitney)."""
    ranks = np.unique(eta, return_inverse=True)[1]
    up, down = np.bincount(ranks, successes), np.bincount(ranks, failures)
    return float(up @ (down.cumsum() - down / 2) / (up.sum() * down.sum()))
