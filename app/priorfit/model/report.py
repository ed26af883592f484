"""What a fit found, and the reply that words it."""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.likelihood.families import Family
from priorfit.core.priors.stated import BasePrior
from priorfit.design.layout import Layout
from priorfit.model.spec import Spec

Caveat = dict[str, str]
SUMMARIES = ("estimate", "mean", "sd", "lower", "upper")
MOST_LISTED = 20_000


@dataclass(frozen=True)
class Report:
    """Its arrays may stop short of levels that no reply lists: see `Model.summaries`."""

    rows: float
    coefficients: Floats  # a row for each of SUMMARIES; NaN where a value does not exist
    # Each prior's strength, its unit, whether it is orthogonal, and how far recentring moved it.
    applied: Floats
    noise: float | None
    metrics: dict[str, float | None]
    posterior: str | None
    warnings: list[Caveat]
    extras: dict[str, Any] = field(default_factory=dict)  # keys that only some replies have


def caveat(code: str, detail: str) -> Caveat:
    return {"code": code, "detail": detail}


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def describe(spec: Spec, layout: Layout, report: Report, family: Family) -> dict[str, Any]:
    listed, warnings = listed_columns(layout), deepcopy(report.warnings)
    if unlisted := len(layout.order) - len(listed):
        detail = f"{unlisted:,} coefficients are not listed here. Ask for the table `coefficients`."
        warnings.append(caveat("coefficients_left_out", detail))
    reply: dict[str, Any] = {
        "formula": spec.formula,
        "family": spec.family,
        "rows": int(report.rows) if float(report.rows).is_integer() else report.rows,
        "level": spec.level,
        "coefficients": _coefficients(spec, layout, report, listed),
        **family.describe(report.noise),
        "metrics": dict(report.metrics),
        "posterior": report.posterior,
        "covariance": report.posterior and "model",
    }
    if spec.target.classes:
        reply["positive"] = spec.target.classes[1]
    return {**reply, **deepcopy(report.extras), "warnings": warnings}


def listed_columns(layout: Layout) -> Indices:
    """The columns that a reply has room for: the longest terms' levels go first."""
    order, terms = layout.order, zip(layout.terms, layout.spans, strict=True)
    for term, span in sorted(terms, key=lambda pair: -pair[0].size):
        if len(order) > MOST_LISTED and term.lines:
            order = order[(order < span.start) | (order >= span.stop)]
    return order[:MOST_LISTED]


def _coefficients(spec: Spec, layout: Layout, report: Report, listed: Indices) -> dict[str, Any]:
    statements, assigned = spec.stated.statements(layout), spec.stated.assign(layout)[listed]
    stated = [_as_stated(prior) for prior in statements]
    values = report.coefficients[:, listed].astype(object)
    values[~np.isfinite(report.coefficients[:, listed])] = None
    noise = math.nan if report.noise is None else report.noise

    @cache  # A term's levels share theirs.
    def worded(number: int, strength: float, unit: float, orthogonal: float, move: float) -> Any:
        spelled = statements[number].describe(strength, unit, noise)
        prior: Any = stated[number] | {key: _tidy(value) for key, value in spelled.items()}
        if move and "loc" in prior:
            prior["loc"] += move
        return prior | {"basis": "orthogonal"} if orthogonal else prior

    priors = map(dict, map(worded, assigned.tolist(), *report.applied[:, listed].tolist()))
    return {
        name: {"estimate": at, "mean": mean, "sd": sd, "lower": low, "upper": high, "prior": own}
        for name, at, mean, sd, low, high, own in zip(
            layout.names_of(listed), *values.tolist(), priors, strict=True
        )
    }


def _as_stated(prior: BasePrior) -> dict[str, Any]:
    shape = prior.form()
    stated = prior.model_dump(exclude_none=True, exclude={"standardize", "lambda_", "scale"})
    tuned = {"tuned": "evidence"} if shape.evidence else {"tuned": "cv"} if shape.searched else {}
    if shape.adaptive:
        tuned = {"type": "normal", "tuned": "adaptive"}
    return {"type": stated["type"], **stated, **tuned}


def _tidy(value: float) -> float | None:
    """Without the last digit's rounding, so that a stated 0.3 comes back as 0.3."""
    return finite(float(f"{value:.15g}"))
