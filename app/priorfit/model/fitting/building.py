"""Solve a problem and make a model of it: the end of every fit and every update."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.solve.refine import refined
from priorfit.core.solve.solution import Fit, Goal
from priorfit.core.solve.starts import for_point
from priorfit.core.tuning.estimate import estimate
from priorfit.design.centring import Design
from priorfit.model.fitting.caveats import explained, fit_caveats
from priorfit.model.fitting.drafting import Draft
from priorfit.model.fitting.terms import new_levels, report_terms
from priorfit.model.fitting.uncertainty import Diagnosis, Uncertainty
from priorfit.model.report import SUMMARIES, Caveat, Report, finite
from priorfit.model.state import Model, Predictor

ROUNDING = 1e-9  # a share of the estimates, within which recentring has moved none


def build(draft: Draft, posterior: bool, extras: dict[str, Any], warnings: list[Caveat]) -> Model:
    spec, design, layout = draft.spec, draft.design, draft.design.layout
    with explained(layout):
        fit, precise, quadratic = _solve(draft, posterior)
        metrics, noise = _metrics(fit), draft.problem.noise or fit.solution.noise
    if posterior and not fit.rows.family.canonical:
        quadratic = fit.rows.expand(fit.theta, expected=True)
    theta, found = precise.astype(float), _estimates(design, fit, precise)
    estimates, spread = draft.recentring.apply(found), None
    coefficients = np.vstack([estimates, np.full((len(SUMMARIES) - 1, len(theta)), np.nan)])
    if posterior and noise is not None:
        with suppress(NoAnswer):
            spread = Uncertainty(draft, fit, quadratic, estimates)
            coefficients[1:], extras = spread.marginals, extras | spread.extras
    if fit.optimal is not None:
        extras = extras | {"optimal": fit.optimal}
    if terms := report_terms(layout, fit.solution, coefficients, spread, spec.level):
        extras = extras | {"terms": terms}
    warnings = [*fit_caveats(draft, fit, posterior, spread), *warnings, *draft.batch.caveats]
    applied, kind = _applied(fit, found, estimates), spread.kind if spread else None
    report = Report(fit.rows.count, coefficients, applied, noise, metrics, kind, warnings, extras)
    unseen = new_levels(draft, fit.solution, spread.widening if spread else None)
    predictor = Predictor(theta, None, unseen, noise, None, shape := fit.rows.family.shape)
    if spread:
        of_noise = spread.noise, finite(spread.df), shape, spread.noise_df
        predictor = Predictor(theta, spread.posterior, unseen, *of_noise)
    summary = _summary(fit, quadratic, theta) if posterior else None
    return Model(spec, design, report, predictor, summary, scores=spread.scores if spread else None)


def _solve(draft: Draft, posterior: bool) -> tuple[Fit, Floats, Quadratic]:
    """As `refined` gives it."""
    problem, layout = draft.problem if posterior else for_point(draft.problem), draft.design.layout
    solve = partial(estimate, goal=Goal(draft.spec.searched))
    if Diagnosis(draft, fit := solve(problem)).tunes_by_dispersion():
        fit = solve(replace(problem, noise=None))
    cells = draft.batch.inputs.rows * (1 + layout.dense + layout.lines)
    return refined(fit, cells, draft.precise_rows, solve)


def _estimates(design: Design, fit: Fit, theta: Floats) -> Floats:
    """The user's coefficients. One that rests on a corner or a bound is exactly there."""
    problem, priors, penalty = fit.problem, fit.problem.priors, fit.solution.penalty
    to_user = problem.structure.to_user if theta.dtype == float else design.to_user(theta.dtype)
    resting = ~(penalty.face(fit.point) | priors.unstated)
    estimates: Floats = np.where(resting, fit.point, to_user.apply(theta).astype(float))
    return np.minimum(np.maximum(estimates, priors.lower), priors.upper) + 0.0  # not −0


def _applied(fit: Fit, found: Floats, estimates: Floats) -> Floats:
    """As in `Report`, from the estimates before and after recentring."""
    coordinates, moves = fit.problem.coordinates, estimates - found
    moves[abs(moves) <= ROUNDING * (abs(found) + abs(found).max())] = 0
    units = np.where(coordinates.unitless, np.nan, coordinates.units)
    return np.array([fit.solution.strengths, units, coordinates.orthogonal, moves], float)


def _metrics(fit: Fit) -> dict[str, float | None]:
    solution, null, deviance = fit.solution, fit.null, fit.solution.minimum.deviance
    return {
        "objective": finite(solution.objective),
        "deviance": deviance,
        "null_deviance": null.value if fit.varies else 0.0,
        "r_squared": finite(1 - deviance / null.value) if fit.varies else None,
        "effective_parameters": solution.effective,
    }


def _summary(fit: Fit, quadratic: Quadratic, theta: Floats) -> Summary:
    """Held rows are later taken out of it, so it stays where its curvature was found."""
    rows = fit.rows
    quadratic = quadratic.moved(theta) if rows.is_linear else quadratic
    plain = None if rows.is_linear else fit.problem.moments.stored()
    scores = rows.scores_on_grid(quadratic.point)
    return Summary(rows.family, rows.count, quadratic.stored(), fit.null.stored(), plain, scores)
