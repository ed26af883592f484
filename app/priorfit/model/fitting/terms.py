"""What a fit says of each term as a whole: the reply's `terms`, and its prior on a new level."""

from typing import Any

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats
from priorfit.core.posterior.propagation import prior_interval
from priorfit.core.priors.blocks import OFF_ZERO, Block
from priorfit.core.priors.penalty import Priors
from priorfit.core.solve.solution import Solution
from priorfit.core.tuning.pooling import information
from priorfit.design.layout import Layout
from priorfit.design.terms.monomial import Monomial
from priorfit.model.fitting.drafting import Draft
from priorfit.model.fitting.uncertainty import Uncertainty
from priorfit.model.report import SUMMARIES, finite
from priorfit.model.state import NewLevel

MOST_DIFFERENCES = 50
# An unseen level's prior is replaced by the normal that has the same 95% interval.
MATCHED_TAIL = 0.025


def report_terms(
    layout: Layout, found: Solution, coefficients: Floats, spread: Uncertainty | None, level: float
) -> dict[str, Any]:
    reports: dict[str, Any] = {}
    for term, span in zip(layout.terms, layout.spans, strict=True):
        name = term.spellings[0]
        if not term.size and term.blocks:  # a model of no rows
            continue
        if term.effects:
            reports[name] = _group(found, found.scales.block_of(span), term.effects, level)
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


def _group(found: Solution, block: Block, effects: list[str], level: float) -> dict[str, Any]:
    """A scale's interval is χ² for τ² plus a level's sampling variance, as in a one-way ANOVA."""
    sds = np.sqrt(block.variances)
    ends = np.array([sds, sds])
    if not block.scale:
        df, reliability = information(found, block)
        quantiles = special.chdtri(df, np.array([[1 - level], [1 + level]]) / 2)
        ends = ends * np.sqrt(np.maximum(((df - OFF_ZERO) / quantiles - 1) / reliability + 1, 0))
    rows = np.array([sds, np.minimum(ends[0], sds), np.maximum(ends[1], sds)]).T.tolist()
    summaries = (dict(zip(("estimate", "lower", "upper"), row, strict=True)) for row in rows)
    report: dict[str, Any] = {"sd": dict(zip(effects, summaries, strict=True))}
    if len(effects) > 1:
        correlation = block.covariance / np.outer(sds, sds)
        report["correlation"] = (correlation if len(effects) > 2 else correlation[0, 1]).tolist()
    return report


def new_levels(draft: Draft, found: Solution, widening: Floats | None) -> list[NewLevel | None]:
    """For each term, its prior on one more level."""
    stated, layout, noise = draft.spec.stated, draft.design.layout, found.noise or 1.0
    if not any(term.categories for term in layout.terms):
        return [None] * len(layout.terms)
    forms = [prior.form() for prior in stated.statements(layout)]
    statements = np.array([stated.of_term(term) for term in layout.terms])
    priors = Priors(forms, statements, np.arange(len(statements)) + 1)
    variances, roots = found.scales.of_pools(len(statements) + 1)[1:], {}
    for block in filter(lambda block: block.exchangeable, found.scales.blocks):
        factor = 1 if widening is None else widening[block.columns[0, 0]]
        variances[block.pool - 1] *= factor
        if block.width > 1:
            roots[block.pool - 1] = np.linalg.cholesky(factor * block.covariance)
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
