"""Draws from the joint posterior that have the reported intervals, and keep within bounds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from priorfit.core.arrays import Floats, Indices
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.threads import numerics
from priorfit.errors import InvalidInput, TooLarge
from priorfit.limits import Limits
from priorfit.model.predicting import Placed, interval_width
from priorfit.model.state import Model, Posterior
from priorfit.schemas.ask import DrawOptions
from priorfit.tables.labels import Codes

# An interval that is this close to a normal one, in standard deviations, is left as it is.
NEARLY_NORMAL = 0.01
MOST_RESHAPED, REUSED, FEW_CELLS, MOST_CELLS = 2000, 250_000, 2_000_000, 20_000_000
# Directions that are tighter than this, in a correlation matrix, are not reshaped: the changes to
# collinear coefficients, each made alone, would loosen their well-known sum.
TIGHT = 0.05
# A trapezoid rule for the standard normal law, which suits functions that have corners.
SCORES = np.linspace(-7, 7, 85)
MASSES = special.softmax(-(SCORES**2) / 2)


class Sample(NamedTuple):
    """Columns of θ, as offsets from its posterior mean."""

    among: Indices  # the coefficients that were drawn
    offsets: Floats
    plain: Floats  # the same before they were reshaped
    noise_ratios: Floats  # each draw's noise sd over the estimate, which makes a normal law a t

    def moves(self, matrix: Matrix) -> Floats:
        """Of its rows' linear predictors."""
        codes = self.among.searchsorted(matrix.codes).astype(np.int32)
        return replace(matrix, codes=codes, size=len(self.among)).times(self.offsets)

    def standard(self, lines: int, random: Generator) -> Floats:
        """More draws of unit scale, under the same noise."""
        return random.standard_normal((lines, len(self.noise_ratios))) * self.noise_ratios


@np.errstate(all="ignore")
def coefficient_draws(model: Model, options: DrawOptions, limits: Limits) -> dict[str, Any]:
    layout = model.design.layout
    check_draws(layout.size, options.n, limits)
    with numerics():
        offsets = sample(model, options.n, np.random.default_rng(options.seed)).offsets
        draws = model.coefficients_of(posterior_of(model).mean[:, None] + offsets)
    priors = model.spec.stated.arrays(layout)
    draws = draws.clip(priors.lower[:, None], priors.upper[:, None])  # against rounding
    named = dict(zip(layout.names_of(layout.order), draws[layout.order], strict=True))
    return {"id": model.id, "version": model.version, "draws": named, "warnings": []}


def posterior_of(model: Model) -> Posterior:
    if model.predictor.posterior is None:
        detail = "This model has no posterior to draw from. Its options or warnings say why."
        raise InvalidInput("no_posterior", detail)
    return model.predictor.posterior


def check_draws(lines: int, count: int, limits: Limits) -> None:
    if lines * count > limits.max_cells:
        detail = (
            f"{count:,} draws of {lines:,} values are over the limit of {limits.max_cells:,} "
            "cells. Ask for fewer at a time, or raise max_cells."
        )
        raise TooLarge("too_many_cells", detail)


def sample(
    model: Model, count: int, random: Generator, used: Codes | None = None, reuse: bool = False
) -> Sample:
    """Of very many levels, only those whose columns are `used` are drawn.

    Drawing is most of the work, so a sample that need not be fresh can `reuse` another's numbers.
    """
    posterior, df, layout = posterior_of(model), model.predictor.df, model.design.layout
    among, ratios = np.arange(layout.size), np.ones(count)
    if used is not None and layout.size * count > FEW_CELLS:
        among = np.union1d(among[: layout.head], used[used < layout.size])
    if posterior.sample is not None:
        chosen = np.resize(random.permutation(posterior.sample.shape[1]), count)
        plain = posterior.sample[np.ix_(among, chosen)] - posterior.mean[among, None]
        return Sample(among, plain.copy(), plain, ratios)
    shared = posterior.covariance.shared[among]
    cells = shared.shape[1] * count
    normals = _normals()[:cells] if reuse and cells <= REUSED else random.standard_normal(cells)
    plain = shared @ normals.reshape(-1, count)
    if posterior.covariance.own.size:
        reached = np.unique((local := posterior.covariance.local[among]).indices)
        plain += local[:, reached] @ random.standard_normal((len(reached), count))
    if df:
        ratios = np.sqrt(df / np.maximum(random.chisquare(df, count), 1e-30))
        plain *= ratios
    return Sample(among, _reshaped(model, posterior, plain, among), plain, ratios)


@cache
def _normals() -> Floats:
    return np.random.default_rng(2).standard_normal(REUSED)


def new_effects(model: Model, tables: Sequence[Placed]) -> list[sparse.csr_array]:
    """For each table, its rows' loadings on the standardised effects of unseen levels.

    A level has the same columns wherever it occurs, so that all its rows share one effect.
    """
    blocks = [[sparse.csr_array((placed.matrix.rows, 0))] for placed in tables]
    for at in sorted({at for placed in tables for at in placed.unseen}):
        prior = model.predictor.new_levels[at]
        assert prior is not None
        names = (name for one in tables if at in one.unseen for name in one.unseen[at].names)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        width = prior.root.shape[1]
        for placed, own in zip(tables, blocks, strict=True):
            shape = placed.matrix.rows, len(numbers) * width
            if (new := placed.unseen.get(at)) is None:
                own.append(sparse.csr_array(shape))
                continue
            levels = np.array([numbers[name] for name in new.names])[new.levels]
            places = new.rows.repeat(width), np.add.outer(levels * width, range(width)).ravel()
            own.append(sparse.csr_array(((new.values.T @ prior.root).ravel(), places), shape))
    return [sparse.csr_array(sparse.hstack(own)) if own[1:] else own[0] for own in blocks]


def _reshaped(model: Model, posterior: Posterior, plain: Floats, drawn: Indices) -> Floats:
    """A Gaussian copula: skewed coefficients take their own laws, and the rest follow linearly."""
    _, mean, sd, lower, upper = model.summaries
    width = interval_width(model.predictor.df, (1 - model.spec.level) / 2)
    skew = np.maximum(abs(mean - width * sd - lower), abs(mean + width * sd - upper)) / sd
    priors = model.spec.stated.arrays(model.design.layout)
    bounded = (sd > 0) & priors.bounded
    skew[0] *= not priors.flat[0]  # a flat intercept only follows the others
    found = drawn[(bounded | ((sd > 0) & (skew > NEARLY_NORMAL)))[drawn]]
    if not len(found):
        return plain
    found = found[np.argsort(-skew[found])[: min(MOST_RESHAPED, MOST_CELLS // len(sd))]]
    picks: Floats = np.zeros((len(sd), len(found)))
    picks[found, range(len(found))] = 1
    picks = model.weights_on_theta(picks)
    crossed = posterior.covariance.times(picks)
    scales = np.sqrt(np.vecdot(picks.T, crossed.T))
    picks, crossed = picks / scales, crossed / scales
    correlations, center = picks.T @ crossed, (picks.T @ posterior.mean)[:, None]
    picks, crossed = picks[drawn], crossed[drawn]

    def carried(among: Indices | slice, changes: Floats, tight: float) -> Floats:
        softened = correlations[among][:, among] + tight * np.eye(len(changes))
        return np.asarray(crossed[:, among] @ np.linalg.inv(softened) @ changes * (1 + tight))

    floor, ceiling = ((end[found] / scales)[:, None] for end in (priors.lower, priors.upper))
    reported = (model.summaries[1:, found] / scales)[..., None]
    scores = picks.T @ plain
    wanted = _marginal_draws(scores / width, reported, floor, ceiling, width)
    offsets = plain + carried(slice(None), wanted - center - scores, TIGHT)
    if len(walled := np.flatnonzero(bounded[found])):
        values = (center + picks.T @ offsets)[walled]
        inside = values.clip(floor[walled], ceiling[walled])
        reflected = (2 * inside - values).clip(floor[walled], ceiling[walled])
        offsets += carried(walled, reflected - values, 1e-10)
    return offsets


def _marginal_draws(
    scores: Floats, reported: Floats, floor: Floats, ceiling: Floats, width: float
) -> Floats:
    """Scores from −1 to 1 go onto the interval by the cubic that gives the reported mean and sd.

    That is Fleishman's power method (1978). Beyond, they go on straight, or die away at a bound.
    """
    mean, sd, lower, upper = reported
    span = upper - lower

    def bent(scores: Floats, lean: Floats, bulge: Floats) -> Floats:
        inside = scores.clip(-1, 1)
        values = lower + span * abs((1 + inside) / 2 + (1 - inside**2) * (lean + bulge * inside))
        for side, room in (-1, lower - floor), (1, ceiling - upper):
            slope = span * np.maximum(0.5 - 2 * bulge - 2 * side * lean, 0.02)
            room = room.clip(1e-30 * span, 1e9 * span)
            values -= side * room * np.expm1(-slope / room * np.maximum(side * scores - 1, 0))
        return np.asarray(values)

    # The reported mean and sd are those at a known noise, so the cubic is fitted to normal scores.
    lean, bulge = np.zeros((2, len(mean), 1))
    for _ in range(8):
        values = bent(SCORES / width, lean, bulge)
        lean = (lean + (mean - (middle := values @ MASSES[:, None])) / span).clip(-0.4, 0.4)
        shortfall = sd - np.sqrt((values - middle) ** 2 @ MASSES[:, None])
        bulge = (bulge + 4 * shortfall / span).clip(-0.45, 0.25)
    return bent(scores, lean, bulge)
