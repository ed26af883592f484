"""Sums over rows, in closed form.

A group's average is treated as one row: it has an η of its own, by the delta method, and is one
observation with the weight that gives the sum its variance. That is exact for a Gaussian model and
for rows that are alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats, Indices
from priorfit.core.likelihood.families import Curve, Family
from priorfit.core.likelihood.links import IDENTITY, LARGEST_ETA, LOG, Link, expectation
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.matrix import Matrix, adding
from priorfit.core.posterior.monte_carlo import sample_ends
from priorfit.design.syntax import Variable
from priorfit.errors import bad_option
from priorfit.model.ask.sampling import new_effects
from priorfit.model.batch import WEIGHTS
from priorfit.model.predicting import CELLS_AT_ONCE, INTERVALS, Placed, interval_width, sampled_rows
from priorfit.model.state import Model

Summing = Callable[[Floats], Floats]
MOST_SAMPLED_GROUPS = 5000  # each needs a sum for every draw


def totals(
    model: Model, placed: Placed, groups: Indices, count: int, level: float, weights: Floats | None
) -> dict[str, Any]:
    family, predictor, logged = model.family, model.predictor, model.spec.target.response.log
    if logged and not family.least_squares:
        detail = "Under log() and heavy tails a row has no mean to sum. Use the Gaussian family."
        raise bad_option("invalid_option", "/total", detail)
    link, noise = LOG if logged else family.link, predictor.noise or 0.0
    add: Summing = partial(np.bincount, groups, minlength=count)  # type: ignore[assignment]
    peaks, eta = placed.eta[:2] + logged * predictor.log_mean(weights)
    prediction = add(link.mean(peaks))
    if (posterior := predictor.posterior) is None:
        return {"prediction": prediction} | dict.fromkeys(INTERVALS)
    sizes, tail = np.maximum(add(np.ones(len(eta))), 1), (1 - level) / 2
    [new] = new_effects(model, [placed])
    center, variance, slopes = _with_new_levels(link, eta, new, groups, sizes)
    variance += _variances(posterior.covariance, placed.matrix, adding(slopes, groups, count))
    # Under flat priors the sum at the mode is the unbiased one. Shrunk levels need Jensen's gap.
    if link is not IDENTITY and (any(predictor.new_levels) or (peaks != eta).any()):
        averaged = add(expectation(link.mean, eta, np.sqrt(placed.eta[2]))) / sizes
        gap = link.eta(averaged) - link.eta(expectation(link.mean, center, np.sqrt(variance)))
        # Under a canonical link the skew cancels it: it is real only as far as the mean was moved.
        moved = link.eta(prediction / sizes) - link.eta(add(link.mean(eta)) / sizes)
        real = gap.clip(np.minimum(moved, 0), np.maximum(moved, 0))
        center = center + (real if family.canonical and not logged else gap)
    if logged:
        variance += predictor.log_mean_variance
    curve = Curve(center, np.sqrt(variance), interval_width(predictor.df, tail), tail)
    if (sample := posterior.sample) is not None and count <= MOST_SAMPLED_GROUPS:
        sums = np.zeros((count, sample.shape[1]))
        for rows, draws in sampled_rows(posterior, placed):
            np.add.at(sums, groups[rows], link.mean(draws))
        curve = curve.between(link.eta(sample_ends(sums, tail) / sizes))
    band, each = family.band(curve), weights_in_sums(model, placed, groups, weights)
    if logged:
        # A sum of log-normals, as the log-normal of the same variance (Fenton 1960).
        means = link.mean(eta)
        own = np.log1p(add(means**2 * np.expm1(noise / each)) / add(means) ** 2) + TINY
        ends = family.interval(curve._replace(center=center - own / 2, weights=1 / own), 1.0)
        found = sizes * link.mean(np.array([*ends, *band]))
    else:
        alike = _unit_variance(family, link.eta(add(link.mean(eta)) / sizes))
        weight = np.nan_to_num(sizes**2 * alike / add(_unit_variance(family, eta) / each), nan=1)
        ends = family.interval(curve._replace(weights=weight.clip(*WEIGHTS)), noise)
        found = sizes * np.array([*ends, *band])
        if not family.is_continuous and weights is None:
            found[:2] = found[:2].round()
    columns = {"prediction": prediction, **dict(zip(INTERVALS, found, strict=True))}
    if link is not IDENTITY and (new.nnz or (prediction < found[2]).any()):
        columns["expected"] = sizes * expectation(link.mean, center, curve.sd)
    return columns if predictor.noise is not None else columns | dict.fromkeys(INTERVALS[:2])


def weights_in_sums(
    model: Model, placed: Placed, groups: Indices, weights: Floats | None
) -> Floats:
    """Those at which independent rows of the family's own law would give each sum its variance."""
    predictor, inputs = model.predictor, placed.inputs
    effects: Floats = np.ones(len(groups))
    weights = predictor.noise_weights(placed.matrix, weights)
    each = effects if weights is None else weights
    if shared := predictor.shared_noise:
        places = inputs.values(Variable(shared.column)) if shared.reach else None
        if not shared.reach and inputs.table.present([shared.column]):
            places = inputs.table.labels(shared.column).codes[inputs.numbers].astype(float)
        effects = shared.design_effects(groups, places)[groups]
    if not (model.spec.target.response.log and predictor.noise):
        return each / effects
    spread = np.clip((predictor.noise + predictor.smearing.spread) / each, 0, LARGEST_ETA)
    return np.asarray(predictor.noise / (np.log1p(effects * np.expm1(spread)) + TINY))


def _with_new_levels(
    link: Link, eta: Floats, new: sparse.csr_array, groups: Indices, sizes: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each group's η, what unseen levels add to its variance, and its slope in each row's η.

    Their effects can be too wide for a tangent, so means and slopes are averaged over them.
    """
    if not new.nnz:
        center = link.eta(np.bincount(groups, link.mean(eta), len(sizes)) / sizes)
        slopes = link.slope(eta) / np.maximum(sizes * link.slope(center), TINY)[groups]
        return center, np.zeros(len(sizes)), slopes
    spread = np.sqrt(new.power(2).sum(axis=1))
    mean = np.bincount(groups, expectation(link.mean, eta, spread), len(sizes)) / sizes
    slopes = expectation(link.slope, eta, spread) / sizes[groups]
    summing = adding(slopes, groups, len(sizes)).tocsr()
    squares = (summing @ new).power(2)
    reach, center, sd = np.sqrt(squares.sum(axis=1)), link.eta(mean), np.zeros(len(sizes))
    if link is LOG:
        # Each effect scales the rows that it reaches by a log-normal factor.
        shares = (summing @ abs(new).sign()).power(2)
        inverses = shares.copy()
        inverses.data = 1 / shares.data
        factors = squares.multiply(inverses).expm1()
        variance = np.log1p(shares.multiply(factors).sum(axis=1) / mean**2)
        return center - variance / 2, variance, slopes / mean[groups]
    for _ in range(1 if link is IDENTITY else 30):
        center = center + link.eta(mean) - link.eta(expectation(link.mean, center, sd))
        sd = reach / (slope := expectation(link.slope, center, sd))
    return center, sd**2, slopes / slope[groups]


def _variances(covariance: Covariance, matrix: Matrix, summing: sparse.csc_array) -> Floats:
    """Of weighted sums of the rows' η."""
    sums, step = matrix.sums_by(summing), 10 * CELLS_AT_ONCE // (covariance.shared.shape[1] + 1) + 1
    roots = (sums[at : at + step] @ covariance.shared for at in range(0, sums.shape[0], step))
    shared = np.hstack([np.vecdot(root, root) for root in roots])
    return np.asarray(shared + (sums @ covariance.local).power(2).sum(axis=1))


def _unit_variance(family: Family, eta: Floats) -> Floats:
    """Of an observation, but for a constant factor."""
    mean = family.link.mean(eta)
    information = family.derivatives(mean, family.anchor(mean), eta, family.shape)[3]
    return np.asarray(family.link.slope(eta) ** 2 / np.maximum(information, TINY))
