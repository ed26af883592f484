"""One mean prediction against another, or a sum of coefficients against zero.

A quantity's draws are ranked against those of its tangent, whose law is known. That makes the
answer exact where the quantity is a rising function of the tangent, and steadier elsewhere.
"""

from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng
from scipy import sparse, special

from priorfit.core.arrays import TINY, Floats, in_proportion
from priorfit.core.likelihood.links import IDENTITY, LOG, Link
from priorfit.core.threads import numerics
from priorfit.errors import bad_option
from priorfit.limits import Limits
from priorfit.model.ask.effects import place_with_typical
from priorfit.model.ask.sampling import MASSES, SCORES, Sample, new_effects, posterior_of, sample
from priorfit.model.fitting.prior_only import with_kinds_of
from priorfit.model.predicting import Placed, interval_width, reply
from priorfit.model.report import SUMMARIES, finite
from priorfit.model.state import Model
from priorfit.schemas.ask import ContrastOptions
from priorfit.schemas.base import pointer
from priorfit.tables.labels import Codes
from priorfit.tables.read import Reading, from_python
from priorfit.tables.spelling import excerpt, listed

# Draws: a model's coefficients times their number is about CELLS, within these ends.
FEWEST, MOST, CELLS = 2000, 16_000, 200_000
CACHED_CELLS, LARGEST_SAMPLE = 1_000_000, 20_000_000
# The tangent is taken over every row, and the link's bend away from it over at most this many.
BENT_ROWS = 500


class Quantity(NamedTuple):
    """A function of θ and of the unseen levels' effects."""

    estimate: float
    draws: Floats
    gradient: Floats


class Simulation(NamedTuple):
    model: Model
    sample: Sample
    effects: Floats  # of unseen levels

    def tangent(self, gradient: Floats, offsets: Floats) -> Floats:
        new = gradient[self.model.design.layout.size :]
        return gradient[self.sample.among] @ offsets + new @ self.effects

    def ranked(self, quantity: Quantity) -> tuple[Floats, Floats]:
        """Its draws in order, after the t scores at which they stand."""
        if posterior_of(self.model).sample is not None:
            shares = (np.arange(len(quantity.draws)) + 0.5) / len(quantity.draws)
            scores = special.stdtrit(self.model.predictor.df or np.inf, shares)
            return scores, np.sort(quantity.draws)
        known, new = np.split(quantity.gradient, [self.model.design.layout.size])
        sd = np.sqrt(known @ posterior_of(self.model).covariance.times(known) + new @ new)
        scores = self.tangent(quantity.gradient, self.sample.plain) / sd
        return np.sort(scores), np.sort(quantity.draws)

    def summary(self, quantity: Quantity, level: float) -> dict[str, float | None]:
        scores, draws = self.ranked(quantity)
        width = interval_width(self.model.predictor.df, (1 - level) / 2)
        # As for a coefficient, the mean and sd are those at a known noise.
        values = _matched(SCORES, scores, draws)
        mean = float(values @ MASSES)
        variance = float((values - mean) ** 2 @ MASSES)
        ends = _matched(np.array([-width, width]), scores, draws)
        return _summary(quantity.estimate, mean, variance**0.5, *ends)

    def chance_above_zero(self, quantity: Quantity) -> float:
        scores, draws = self.ranked(quantity)
        is_reshaped = self.sample.offsets is not self.sample.plain
        if draws[0] == draws[-1] or (is_reshaped and not draws[0] < 0 < draws[-1]):
            return float(draws[-1] > 0)
        [score] = _matched(np.zeros(1), draws, scores)
        return float(special.stdtr(self.model.predictor.df or np.inf, -score))


@np.errstate(all="ignore")
def contrast(model: Model, options: ContrastOptions, limits: Limits) -> dict[str, Any]:
    level = options.level or model.spec.level
    with numerics():
        if options.coefficients:
            return reply(model, level, _of_coefficients(model, options.coefficients, level), [])
        reading = Reading.of(options, model.columns)
        tables = [from_python(side, None, None, limits, reading) for side in (options.a, options.b)]
        model = reduce(partial(with_kinds_of, limits=limits), tables, model)
        a, b = (place_with_typical(model, table, options) for table in tables)
        warnings = a.warnings + [warning for warning in b.warnings if warning not in a.warnings]
        return reply(model, level, _of_rows(model, a, b, level), warnings)


def _of_coefficients(model: Model, named: dict[str, float], level: float) -> dict[str, Any]:
    layout, reported = model.design.layout, model.summaries
    columns = dict(zip(layout.names_of(layout.order), layout.order.tolist(), strict=True))
    weights = np.zeros(layout.size)
    for name, weight in named.items():
        if name not in columns:
            detail = f"{excerpt(name)} is not a coefficient. They are {listed(list(columns))}."
            raise bad_option("unknown_coefficient", pointer("coefficients", name[:100]), detail)
        weights[columns[name]] = weight
    estimate = float(weights @ reported[0])
    if (posterior := model.predictor.posterior) is None:
        return {"difference": _summary(estimate), "ratio": None, "probability": None}
    gradient = model.weights_on_theta(weights)
    simulation = _simulation(model, 0, np.flatnonzero(gradient))
    draws = gradient @ posterior.mean + simulation.tangent(gradient, simulation.sample.offsets)
    total = Quantity(estimate, draws, gradient)
    difference = simulation.summary(total, level)
    if len(used := np.flatnonzero(weights)) == 1 and level == model.spec.level:
        _, mean, sd, *ends = weights[used] * reported[:, used[0]]
        difference = _summary(estimate, mean, abs(sd), *sorted(ends))
    probability = simulation.chance_above_zero(total)
    return {"difference": difference, "ratio": None, "probability": probability}


def _of_rows(model: Model, first: Placed, second: Placed, level: float) -> dict[str, Any]:
    link = LOG if model.spec.target.response.log else model.family.link
    if model.predictor.posterior is None:
        one, other = (link.mean(placed.eta[0]).mean() for placed in (first, second))
        ratio = _summary(one / other) if min(one, other) > 0 else None
        return {"difference": _summary(one - other), "ratio": ratio, "probability": None}
    loadings = new_effects(model, [first, second])
    used = np.union1d(first.matrix.codes, second.matrix.codes)
    simulation = _simulation(model, loadings[0].shape[1], used)
    a, middle_a = _mean_prediction(simulation, link, first, loadings[0])
    b, middle_b = _mean_prediction(simulation, link, second, loadings[1])
    difference = Quantity(a.estimate - b.estimate, a.draws - b.draws, a.gradient - b.gradient)
    slope_a, slope_b = link.slope(link.eta(np.array([middle_a, middle_b])))
    gap = link.eta(a.draws) - link.eta(b.draws)
    on_link = Quantity(0, gap, a.gradient / slope_a - b.gradient / slope_b)
    ratio = None
    if min(a.estimate, b.estimate) > 0 and np.mean(b.draws <= 0) < (1 - level) / 2:
        gradient = a.gradient / middle_a - b.gradient / middle_b
        quotient = Quantity(a.estimate / b.estimate, a.draws / b.draws, gradient)
        ratio = simulation.summary(quotient, level)
    summary, chance = simulation.summary(difference, level), simulation.chance_above_zero(on_link)
    return {"difference": summary, "ratio": ratio, "probability": chance}


def _mean_prediction(
    simulation: Simulation, link: Link, placed: Placed, new: sparse.csr_array
) -> tuple[Quantity, float]:
    """Also its value at the posterior's mean, where the gradient is taken."""
    matrix, offsets, (peaks, eta, _) = placed.matrix, simulation.sample.offsets, placed.eta
    means, slopes = link.mean(eta), link.slope(eta)
    unseen = slopes @ new if new.nnz else np.zeros(new.shape[1])
    gradient = np.append(matrix.sums(slopes), unseen) / matrix.rows
    draws = means.mean() + simulation.tangent(gradient, offsets)
    if link is not IDENTITY:
        rows, shares = _systematic(slopes * placed.eta[2])
        pieces = min(len(rows) * len(draws) // CELLS + 1, len(rows))
        for some in np.array_split(np.arange(len(rows)), pieces):
            moves = simulation.sample.moves(matrix.take(at := rows[some]))
            moves += new[at] @ simulation.effects if new.nnz else 0
            bent = link.mean(eta[at, None] + moves)
            if matrix.rows == 1:  # without the tangent's rounding, which would swamp a tiny risk
                return Quantity(link.mean(peaks)[0], bent[0], gradient), means[0]
            draws += shares[some] @ (bent - means[at, None] - slopes[at, None] * moves)
    return Quantity(link.mean(peaks).mean(), draws, gradient), means.mean()


def _systematic(sizes: Floats) -> tuple[Any, Floats]:
    """Some rows, chosen in proportion to their sizes, and their weights in a mean over all."""
    if len(sizes) <= BENT_ROWS:
        return np.arange(len(sizes)), np.full(len(sizes), 1 / len(sizes))
    chances = (sizes + TINY) / (sizes + TINY).sum()
    order = np.argsort(chances, kind="stable")
    rows = order[in_proportion(chances[order], BENT_ROWS)]
    return rows, 1 / (BENT_ROWS * len(sizes) * chances[rows])


def _simulation(model: Model, effects: int, used: Codes) -> Simulation:
    is_small = model.design.layout.size * FEWEST <= CACHED_CELLS
    count = min(FEWEST, LARGEST_SAMPLE // (len(used) + 1))
    found = _fixed_sample(model) if is_small else sample(model, count, default_rng(0), used)
    return Simulation(model, found, found.standard(effects, default_rng(1)))


@lru_cache(maxsize=2)
def _fixed_sample(model: Model) -> Sample:
    count = min(max(CELLS // model.design.layout.size, FEWEST), MOST)
    return sample(model, count, default_rng(0), reuse=True)


def _matched(at: Floats, given: Floats, wanted: Floats) -> Floats:
    """From one ordered sample to the same rank in another, and on a straight line beyond."""
    if not given[0] < given[-1]:
        return np.full(len(at), np.median(wanted))
    edge, inside = len(given) // 200 or len(given) // 4, at.clip(given[0], given[-1])
    ends, inner = np.where(at < inside, 0, -1), np.where(at < inside, edge, -1 - edge)
    slopes = np.nan_to_num((wanted[ends] - wanted[inner]) / (given[ends] - given[inner]))
    return np.asarray(np.interp(inside, given, wanted) + slopes * (at - inside))


def _summary(*values: float) -> dict[str, float | None]:
    return dict.fromkeys(SUMMARIES) | dict(zip(SUMMARIES, map(finite, values), strict=False))
