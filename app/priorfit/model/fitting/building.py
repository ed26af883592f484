"""Solve a problem and make a model of it: the end of every fit and every update."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.posterior.propagation import prior_interval
from priorfit.core.priors.blocks import OFF_ZERO, Block
from priorfit.core.priors.penalty import Priors
from priorfit.core.solve.problem import COSTLY_TO_TUNE
from priorfit.core.solve.refine import refined
from priorfit.core.solve.solution import Fit, Goal, Solution
from priorfit.core.solve.starts import for_point
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.pooling import information
from priorfit.design.centring import Design
from priorfit.design.layout import Layout
from priorfit.design.terms.group import Group
from priorfit.design.terms.monomial import Monomial
from priorfit.model.fitting.caveats import explained, fit_caveats
from priorfit.model.fitting.diagnosis import Diagnosis
from priorfit.model.fitting.drafting import Draft
from priorfit.model.fitting.uncertainty import Uncertainty
from priorfit.model.report import SUMMARIES, Caveat, Report, finite, listed_columns
from priorfit.model.state import Model, NewLevel, Predictor

ROUNDING = 1e-9  # a share of the estimates, within which recentring has moved none
MOST_DIFFERENCES = 50
# An unseen level's prior is replaced by the normal that has the same 95% interval.
MATCHED_TAIL = 0.025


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
    tuned = fit.integrated or fit.solution
    if terms := _report_terms(layout, tuned, coefficients, spread, spec.level):
        extras = extras | {"terms": terms}
    warnings = [*fit_caveats(draft, fit, posterior, spread), *warnings, *draft.batch.caveats]
    applied, kind = _applied(draft, fit, found, estimates), spread.kind if spread else None
    if layout.runs and kind != "expectation_propagation" and not fit.problem.priors.has_l0:
        end = max(layout.head, listed_columns(layout).max(initial=0) + 1)
        coefficients, applied = coefficients[:, :end].copy(), applied[:, :end].copy()
    report = Report(fit.rows.count, coefficients, applied, noise, metrics, kind, warnings, extras)
    unseen = _new_levels(draft, fit.solution, spread.widening if spread else None)
    predictor = Predictor(theta, None, unseen, noise, None, shape := fit.rows.family.shape)
    if spread:
        of_noise = spread.noise, finite(spread.df), shape, spread.noise_df
        departures = spread.shared_noise, spread.noise_slopes, spread.smearing
        predictor = Predictor(theta, spread.posterior, unseen, *of_noise, *departures)
    summary = _summary(fit, quadratic, theta) if posterior else None
    stand_in = fit.stand_in if posterior and len(theta) >= COSTLY_TO_TUNE else None
    traces = (spread or draft).traces._replace(stand_in=stand_in)
    return Model(spec, design, report, predictor, summary, traces=traces)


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


def _applied(draft: Draft, fit: Fit, found: Floats, estimates: Floats) -> Floats:
    """As in `Report`, from the estimates before and after recentring."""
    coordinates, found = fit.problem.coordinates, draft.recentring.mixed(found)
    orthogonal, moves = coordinates.orthogonal.copy(), estimates - found
    for term, span in zip(draft.design.layout.terms, draft.design.layout.spans, strict=True):
        orthogonal[span] |= isinstance(term, Group) and bool(term.mixing)
    moves[abs(moves) <= ROUNDING * (abs(found) + abs(found).max())] = 0
    units = np.where(coordinates.unitless, np.nan, coordinates.units)
    return np.array([fit.solution.strengths, units, orthogonal, moves], float)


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
    quadratic = quadratic if rows.family.convex else rows.kept(theta)
    plain = None if rows.is_linear else fit.problem.moments.stored()
    scores = rows.scores_on_grid(quadratic.point)
    return Summary(rows.family, rows.count, quadratic.stored(), fit.null.stored(), plain, scores)


def _report_terms(
    layout: Layout, found: Solution, coefficients: Floats, spread: Uncertainty | None, level: float
) -> dict[str, Any]:
    """What the fit says of each term as a whole."""
    reports: dict[str, Any] = {}
    for term, span in zip(layout.terms, layout.spans, strict=True):
        name = term.spellings[0]
        if not term.size and term.blocks:  # a model of no rows
            continue
        if isinstance(term, Group):
            reports[name] = _group(found, found.scales.block_of(span), term, level)
        elif term.blocks:
            reports[name] = {"effective_parameters": float(found.minimum.freedom[span].sum())}
        elif isinstance(term, Monomial) and len(term.factors) == len(term.categories) == 1:
            base = term.baselines[0] or (term.omitted[0] if term.omitted else None)
            if 0 < term.size + bool(base) <= MOST_DIFFERENCES:
                reports[name] = _differences(term, base, coefficients[:, span], span, spread)
    return reports


def _differences(
    term: Monomial, base: str | None, own: Floats, span: slice, spread: Uncertainty | None
) -> dict[str, Any]:
    """Of a category's levels, whose summaries are `own`, from its base or else its first level."""
    labels, summaries = [label for (label,) in term.cells], own
    if not base:
        (base, *labels), summaries = labels, own[:, 1:] - own[:, :1]
        if spread:
            summaries[1:] = spread.differences(np.arange(span.start + 1, span.stop), span.start)
    found = (dict(zip(SUMMARIES, map(finite, line), strict=True)) for line in summaries.T.tolist())
    return {"base": base, "differences": dict(zip(labels, found, strict=True))}


def _group(found: Solution, block: Block, term: Group, level: float) -> dict[str, Any]:
    """A scale's interval is χ² for τ² plus a level's sampling variance, as in a one-way ANOVA."""
    effects, root = term.effects, term.to_user @ block.root
    covariance = root @ root.T
    sds = np.sqrt(covariance.diagonal())
    ends = np.array([sds, sds])
    if not block.scale:
        df, reliability = information(found, block, term.to_user)
        quantiles = special.chdtri(df, np.array([[1 - level], [1 + level]]) / 2)
        ends = ends * np.sqrt(np.maximum(((df - OFF_ZERO) / quantiles - 1) / reliability + 1, 0))
    rows = np.array([sds, np.minimum(ends[0], sds), np.maximum(ends[1], sds)]).T.tolist()
    summaries = (dict(zip(("estimate", "lower", "upper"), row, strict=True)) for row in rows)
    report: dict[str, Any] = {"sd": dict(zip(effects, summaries, strict=True))}
    if len(effects) > 1:
        correlation = covariance / np.outer(sds, sds)
        report["correlation"] = (correlation if len(effects) > 2 else correlation[0, 1]).tolist()
    return report


def _new_levels(draft: Draft, found: Solution, widening: Floats | None) -> list[NewLevel | None]:
    """For each term, its prior on one more level."""
    stated, layout, noise = draft.spec.stated, draft.design.layout, found.noise or 1.0
    if not any(term.categories for term in layout.terms):
        return [None] * len(layout.terms)
    forms = [prior.form() for prior in stated.statements(layout)]
    statements = np.array([stated.of_term(term) for term in layout.terms])
    priors = Priors(forms, statements, np.arange(len(statements)) + 1)
    variances, roots = found.scales.of_pools(len(statements) + 1)[1:], {}
    for block in filter(lambda block: block.exchangeable, found.scales.blocks):
        factors = np.ones(1) if widening is None else widening[block.columns[0]]
        variances[block.pool - 1] *= factors[0]
        if block.width > 1:
            roots[block.pool - 1] = block.root * np.sqrt(factors)
    strengths = priors.strengths(noise, variances, draft.spec.searched)
    penalty = priors.penalty(strengths, _typical_units(layout, found, priors), noise)
    peaks, low, high = np.tile(penalty.clip(penalty.loc), (3, 1))
    proper = np.flatnonzero(~priors.flat & (priors.l0 == 0) & penalty.movable & (strengths > 0))
    if len(proper):
        low[proper], high[proper] = prior_interval(penalty, proper, noise, MATCHED_TAIL)
    ones = [np.eye(len(term.effects) or 1) for term in layout.terms]
    middles, sds = (low + high) / 2, (low - high) / (2 * special.ndtri(MATCHED_TAIL))
    return [
        NewLevel(peaks[at], middles[at], roots.get(at, sds[at] * ones[at]))
        if (term.levels or not term.size) and not priors.flat[at]
        else None
        for at, term in enumerate(layout.terms)
    ]


def _typical_units(layout: Layout, found: Solution, by_term: Priors) -> Floats:
    """Where a term's prior is per standard deviation, the root mean square of its levels' own."""
    units, problem = np.ones(len(layout.terms)), found.problem
    for at in np.flatnonzero(by_term.standardized):
        alike = problem.priors.statement[layout.spans[at]] == by_term.statement[at]
        typical = problem.coordinates.units[layout.spans[at]][alike]
        units[at] = np.sqrt(np.mean(typical**2)) if len(typical) else 1
    return units
