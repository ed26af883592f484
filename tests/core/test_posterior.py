"""Intervals against quadrature, a long MCMC run and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import priorfit
from priorfit.core.likelihood.families.counts import count_interval
from priorfit.errors import InvalidInput
from tests.support.fits import codes, columns, correlated, draw, field, fit

PRIORS = {
    "laplace": ({"type": "laplace", "scale": 0.1}, lambda w: -np.abs(w) / 0.1),
    "elastic_net": ({"type": "elastic_net", "lambda": 20}, lambda w: -5 * np.abs(w) - 5 * w**2),
    "student_t": ({"type": "student_t", "scale": 0.1}, lambda w: -2 * np.log1p(w**2 / 0.03)),
    "bound": ({"type": "flat", "lower": 0}, lambda w: np.where(w >= 0, 0, -np.inf)),
    "box": (
        {"type": "normal", "scale": 0.5, "lower": -0.1, "upper": 0.3},
        lambda w: np.where((w >= -0.1) & (w <= 0.3), -2 * w**2, -np.inf),
    ),
}


def assert_close(reply, sds, lowers, uppers, tolerance):
    assert_allclose(field(reply, "sd"), sds, rtol=tolerance)
    widths = np.subtract(uppers, lowers)
    assert (np.abs(field(reply, "lower") - lowers) < tolerance * widths).all()
    assert (np.abs(field(reply, "upper") - uppers) < tolerance * widths).all()


def summarise(axis, mass):
    mass = mass / mass.sum()
    sd = np.sqrt(mass @ (axis - mass @ axis) ** 2)
    return sd, *np.interp([0.025, 0.975], mass.cumsum(), axis + (axis[1] - axis[0]) / 2)


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("slope", [-3, -0.2, 0.05, 0.6, 3])
def test_one_dimension_is_exact(name, slope):
    (prior, log_prior), x = PRIORS[name], np.linspace(-1, 1, 60)
    reply = fit({"x": x, "y": slope * x}, formula="y ~ x - 1", prior=prior, noise_sd=1)
    axis = (np.arange(-250_000, 250_000) + 0.5) / 50_000
    logs = -(x @ x) * (axis - slope) ** 2 / 2 + log_prior(axis)
    assert_close(reply, *summarise(axis, np.exp(logs - logs.max())), tolerance=1e-3)


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("other", ["same", "intercept"])
@pytest.mark.parametrize("seed", range(3))
def test_two_dimensions_against_quadrature(name, other, seed):
    (prior, log_prior), rng = PRIORS[name], np.random.default_rng(seed)
    X = (
        correlated(rng, 30, 2, 0.8)
        if other == "same"
        else np.column_stack([np.ones(30), rng.normal(3, 1, 30)])
    )
    y = X @ [0.5, -0.2] + rng.normal(size=30)
    reply = fit(
        columns(X, y=y),
        formula="y ~ . - 1" if other == "same" else "y ~ x1",
        prior=prior,
        noise_sd=1,
    )
    axis = (np.arange(-500, 500) + 0.5) / 100 / (2 if other == "same" else 1)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    logs = grid @ (X.T @ y) - (grid @ (X.T @ X) * grid).sum(axis=-1) / 2 + log_prior(grid[..., 1])
    logs += log_prior(grid[..., 0]) if other == "same" else 0
    mass = np.exp(logs - logs.max())
    assert_close(
        reply,
        *np.transpose([summarise(axis, mass.sum(axis=1 - at)) for at in (0, 1)]),
        tolerance=0.1,
    )


def metropolis(rng, X, y, log_prior, start, steps):
    """One coordinate at a time in many chains, with the noise drawn under its 1/φ prior."""
    chains, gram, target, kept = np.tile(start, (400, 1)), X.T @ X, X.T @ y, []
    for sweep in range(400):
        rss = y @ y - 2 * chains @ target + (chains @ gram * chains).sum(axis=1)
        noise = rss / rng.chisquare(len(y), len(chains))
        for at, step in enumerate(steps):
            move = 2 * step * rng.normal(size=len(chains))
            gain = move * (target[at] - chains @ gram[at] - move * gram[at, at] / 2) / noise
            gain += log_prior(chains[:, at] + move) - log_prior(chains[:, at])
            chains[:, at] += move * (np.log(rng.random(len(chains))) < gain)
        kept += [chains.copy()] * (sweep >= 150)
    return np.concatenate(kept)


@pytest.mark.parametrize("name", ["laplace", "student_t", "bound", "box", "elastic_net"])
def test_twelve_dimensions_with_estimated_noise_against_mcmc(name):
    (prior, log_prior), rng = PRIORS[name], np.random.default_rng(0)
    X = correlated(rng, 100, 12, 0.6)
    y = X @ np.array([0.6, -0.2, 0, 0.3] * 3) + rng.normal(size=100)
    reply = fit(columns(X, y=y), formula="y ~ . - 1", prior=prior)
    # A prior stated by λ has a scale that goes with φ.
    power = reply["noise_sd"] ** -2 if "lambda" in prior else 1
    draws = metropolis(
        rng, X, y, lambda w: power * log_prior(w), field(reply, "mean"), field(reply, "sd")
    )
    assert reply["posterior"] == "expectation_propagation"
    assert_close(
        reply, draws.std(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0), tolerance=0.1
    )


def test_a_wide_fit_has_the_exact_posterior():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 200)), rng.normal(size=30)
    design = np.column_stack([np.ones(30), X])
    covariance = np.linalg.inv(design.T @ design + np.diag([0] + [4.0] * 200))
    reply = fit(X=X, y=y, prior={"type": "normal", "scale": 0.5}, noise_sd=1)
    assert_allclose(field(reply, "sd"), np.sqrt(covariance.diagonal()))
    assert_allclose(
        reply["metrics"]["effective_parameters"], np.trace(covariance @ design.T @ design)
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson", "negative_binomial"])
def test_new_observations_are_covered(family):
    rng, hits = np.random.default_rng(0), []
    for _ in range(40):
        X = correlated(rng, 300, 4)
        y = draw(rng, family, 2 + X @ rng.normal(size=4) / 3)
        found = priorfit.fit(X=X[:100], y=y[:100], family=family).predict(columns(X[100:]))
        hits += list((found["lower"] <= y[100:]) & (y[100:] <= found["upper"]))
    assert 0.93 < np.mean(hits) < (0.97 if family in ("gaussian", "gamma") else 0.99)


@pytest.mark.parametrize("shape", [0, 0.5])
def test_count_quantiles(shape):
    means = 10.0 ** np.arange(-3, 7, 0.37)
    law = stats.nbinom(1 / shape, 1 / (1 + shape * means)) if shape else stats.poisson(means)
    low, high = count_interval(np.log(means), 0 * means, shape, 0.025)
    assert_allclose([low, high], [law.ppf(0.025), law.ppf(0.975)], rtol=1e-6)


def test_an_unseen_level_is_predicted_from_its_terms_prior():
    data = {"g": ["a", "a", "b", "b"], "y": [1, 2, 5, 6]}
    model = priorfit.fit(data, prior={"type": "normal", "loc": 1, "scale": 3}, noise_sd=1)
    intercept, found = (
        model.to_dict()["coefficients"]["intercept"],
        model.predict({"g": ["new", "a"]}),
    )
    assert_allclose(found["prediction"][0], intercept["estimate"] + 1)
    reach = stats.norm.ppf(0.975) * np.hypot(intercept["sd"], 3)
    assert_allclose(found["mean_upper"][0] - found["prediction"][0], reach, rtol=1e-5)
    assert codes(found) == ["unseen_level"]
    with pytest.raises(InvalidInput, match="flat prior"):
        priorfit.fit(data, prior="flat").predict({"g": ["new"]})
    with pytest.raises(InvalidInput, match="case"):
        model.predict({"g": ["A"]})


@pytest.mark.parametrize(
    ("prior", "conflict"),
    [
        ({"type": "normal", "loc": -1.2, "scale": 0.3}, True),
        ({"type": "normal", "loc": -1.2, "scale": 1e-3}, True),
        ({"type": "laplace", "loc": -1.2, "scale": 0.1}, True),
        ({"type": "flat", "upper": 0}, True),
        ({"type": "normal", "loc": 1.2, "scale": 0.3, "lower": 0}, False),
        ("normal", False),
    ],
)
def test_a_prior_that_the_data_contradict_is_named(prior, conflict):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    assert (
        codes(fit({"x": x, "y": x + rng.normal(size=60)}, prior=prior))
        == ["prior_conflict"] * conflict
    )


@pytest.mark.parametrize(
    ("source", "expected"), [("poisson", []), ("negative_binomial", ["overdispersion"])]
)
def test_overdispersion_is_named(source, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    assert (
        codes(
            fit({"x": x, "y": draw(rng, source, 2 + x / 2)}, family="poisson", covariance="model")
        )
        == expected
    )


@pytest.mark.parametrize("prior", [{"scale": 0.01, "df": 1}, {"lambda": 100}])
def test_differences_are_the_rows_own_where_heavy_tails_give_each_level_a_mode(prior):
    rng = np.random.default_rng(1)
    g, x = rng.integers(5, size=300_000), rng.normal(size=300_000)
    data = {"g": g, "x": x, "y": rng.normal(1 + 0.3 * x + 10 * rng.normal(size=5)[g])}
    ours, theirs = (
        fit(data, formula="y ~ x + C(g)", prior=each)["terms"]["C(g)"]["differences"]["1"]
        for each in ({"type": "student_t", **prior}, "flat")
    )
    assert ours == pytest.approx(theirs, abs=0.1 * theirs["sd"])
