"""The optimality conditions, checked from the reply alone with none of the solver's code."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support.fits import FAMILIES, columns, correlated, draw, field, fit


def random_prior(rng, unit, proper):
    loc = float(rng.choice([0, rng.normal() / 2])) / unit
    strength = {"lambda": float(10 ** rng.uniform(-1, 1.5)), "standardize": True}
    either = strength if rng.random() < 0.5 else {"scale": float(10 ** rng.uniform(-1, 0.3)) / unit}
    prior = [
        {"type": "normal", "loc": loc, **either},
        {"type": "normal"},
        {"type": "laplace", "loc": loc, **either},
        {"type": "elastic_net", "loc": loc, "l1_ratio": rng.random(), **strength},
        {"type": "student_t", "loc": loc, "df": rng.uniform(1, 8), **either},
        {"type": "flat"},
    ][rng.integers(5 if proper else 6)]
    low, high = np.sort(rng.normal(size=2)) / unit
    return (
        prior
        | [{}, {}, {}, {"lower": 0}, {"upper": high}, {"lower": low, "upper": high}][
            rng.integers(6)
        ]
    )


def deviance_gradient(reply, design, y, weights, offset):
    eta = design @ field(reply) + offset
    mean, family = np.exp(np.minimum(eta, 300)), reply["family"]
    residual = {
        "gaussian": y - eta,
        "binomial": y - mean / (1 + mean),
        "poisson": y - mean,
        "negative_binomial": (y - mean) / (1 + reply.get("dispersion", 0) * mean),
        "gamma": y / (mean + 1e-300) - 1,
    }[family]
    return -2 * (weights * residual) @ design


def subgradient(entry, noise):
    prior, value = entry["prior"], entry["estimate"]
    gap, strength = value - prior.get("loc", 0), prior.get("lambda", 0)
    ratio = {"laplace": 1, "elastic_net": prior.get("l1_ratio")}.get(prior["type"], 0)
    smooth = 2 * strength * (1 - ratio) * gap
    if prior["type"] == "student_t":
        smooth = 2 * noise * (prior["df"] + 1) * gap / (prior["df"] * prior["scale"] ** 2 + gap**2)
    low = (
        -np.inf
        if value == prior.get("lower")
        else smooth + strength * ratio * (1 if gap > 0 else -1)
    )
    high = (
        np.inf
        if value == prior.get("upper")
        else smooth + strength * ratio * (-1 if gap < 0 else 1)
    )
    assert prior.get("lower", -np.inf) <= value <= prior.get("upper", np.inf)
    return low, high


def check_random_fit(seed, family, shape):
    rng, (rows, count) = np.random.default_rng(seed), shape
    Z, units = (
        correlated(rng, rows, count, rng.choice([0, 0.5, 0.95])),
        10.0 ** rng.integers(-4, 5, count),
    )
    offset, weights = rng.normal(size=rows) / 5, rng.uniform(0.2, 3, rows)
    y = draw(rng, family, Z[:, :3] @ rng.normal(size=3) / 2 + offset + 0.5)
    X = (Z + rng.normal(size=count) * 3) * units
    priors = {f"x{at}": random_prior(rng, unit, rows < 15 * count) for at, unit in enumerate(units)}
    data = columns(X, y=y, w=weights, o=offset)
    reply = fit(data, formula="y ~ . + offset(o)", weights="w", family=family, priors=priors)
    design = np.column_stack([np.ones(rows), X])
    force = -deviance_gradient(reply, design, y, weights, offset)
    noise = reply.get("noise_sd", 0) ** 2 or (reply["dispersion"] if family == "gamma" else 1)
    low, high = np.array([subgradient(entry, noise) for entry in reply["coefficients"].values()]).T
    slack = 1e-6 * np.linalg.norm(design, axis=0)
    assert (force >= low - slack).all()
    assert (force <= high + slack).all()
    assert (field(reply, "lower") < field(reply, "upper")).all()


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(FAMILIES),
    st.sampled_from([(150, 6), (60, 20), (25, 40)]),
)
def test_any_mix_of_priors_bounds_weights_and_families(seed, family, shape):
    check_random_fit(seed, family, shape)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [(40, 300), (30_000, 30)])
def test_very_wide_and_very_tall(family, shape):
    check_random_fit(1, family, shape)


def test_student_t_finds_the_better_of_two_modes_for_each_coefficient():
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = correlated(rng, 12, 2, rng.uniform(-0.9, 0.9))
        y = X @ rng.uniform(-2, 2, 2) + rng.normal(size=12)
        prior = {"type": "student_t", "scale": 0.03, "df": 1}
        reply = fit(columns(X, y=y), formula="y ~ . - 1", prior=prior, noise_sd=1)
        grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 401)] * 2), axis=-1)
        objective = y @ y - 2 * grid @ (X.T @ y) + (grid @ (X.T @ X) * grid).sum(axis=-1)
        objective += 2 * np.log1p((grid / 0.03) ** 2).sum(axis=-1)
        assert reply["metrics"]["objective"] <= objective.min() + 1e-9


def test_the_smallest_of_three_noise_solutions_is_taken():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    reply = fit(
        {"x": x, "y": 10 * x + rng.normal(size=30) / 10}, prior={"type": "normal", "scale": 0.4}
    )
    assert reply["noise_sd"] < 0.2
    assert [warning["code"] for warning in reply["warnings"]] == ["prior_conflict"]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(
    "other", [{"type": "normal", "lambda": 3}, {"type": "laplace", "lambda": 3, "lower": 0}]
)
def test_l0_matches_brute_force(family, other):
    rng = np.random.default_rng(3)
    X = correlated(rng, 70, 7, 0.9)
    data = columns(X, y=draw(rng, family, X @ rng.normal(size=7) / 3))
    options = {"family": family, "priors": {"x0": other}, "posterior": False}
    subsets = [subset for size in range(7) for subset in combinations(list(data)[1:-1], size)]
    objectives = np.array(
        [
            fit(data, formula=" + ".join(["y ~ x0", *s]), prior="flat", **options)["metrics"][
                "objective"
            ]
            for s in subsets
        ]
    )
    sizes = np.array(list(map(len, subsets)))
    cases = [({"max_nonzero": k}, objectives[sizes <= k].min()) for k in range(5)]
    cases += [({"lambda": toll}, (objectives + toll * sizes).min()) for toll in (0.1, 1, 4)]
    for strength, best in cases:
        reply = fit(data, prior={"type": "l0", **strength}, **options)
        assert reply["optimal"] is True
        assert_allclose(reply["metrics"]["objective"], best, rtol=1e-9)


def test_l0_admits_when_it_has_no_proof():
    rng = np.random.default_rng(0)
    X = correlated(rng, 60, 400)
    reply = fit(
        X=X,
        y=X[:, [5, 50, 300]] @ [3, -3, 3] + rng.normal(size=60),
        prior={"type": "l0", "max_nonzero": 3},
    )
    assert reply["optimal"] is False
    assert np.flatnonzero(field(reply)[1:]).tolist() == [5, 50, 300]
    assert np.isnan(field(reply, "sd")).sum() == 397


@pytest.mark.parametrize("seed", range(5))
def test_the_deviance_is_exact_where_huge_terms_cancel(seed):
    rng = np.random.default_rng(seed)
    a, g, y = 1.7e9 + np.arange(40), rng.choice(list("uvw"), 40), rng.normal(size=40)
    prior = {"type": "normal", "lambda": 1, "lower": 1}
    reply = fit({"a": a, "g": g, "y": y}, formula="y ~ a:g", prior=prior)
    w = {name: Fraction(entry["estimate"]) for name, entry in reply["coefficients"].items()}
    residuals = [
        Fraction(y[row]) - w["intercept"] - Fraction(a[row]) * w[f"a:g[{g[row]}]"]
        for row in range(40)
    ]
    assert_allclose(reply["metrics"]["deviance"], float(sum(r * r for r in residuals)), rtol=1e-6)
