"""Tuning by the evidence and by cross-validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfit
from priorfit.core.tuning import folds, validation
from tests.support.fits import FAMILIES, codes, columns, correlated, draw, field, fit, rows_of


def table(family="gaussian", rows=60, count=4, seed=0):
    rng = np.random.default_rng(seed)
    X = correlated(rng, rows, count)
    data = columns(X, y=draw(rng, family, X[:, :2] @ [0.8, -0.5] + 0.5))
    return data | {"g": rng.choice(list("abc"), rows)}


def loss_by_hand(data, splits, **options):
    errors = [
        priorfit.fit(rows_of(data, train), **options).predict(rows_of(data, test))["prediction"]
        - data["y"][test]
        for train, test in splits
    ]
    return np.mean(np.concatenate(errors) ** 2)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("right", [".", "poly(x0, 4) + x1", "x0*x1 + x0*g"])
def test_default_predictions_ignore_units_and_origins(family, right):
    data = table(family)
    moved = data | {"x0": data["x0"] * 1e4 + 4e4, "x1": 3 - data["x1"] / 1e5}
    one, other = (
        priorfit.fit(d, formula=f"y ~ {right}", family=family).predict(d) for d in (data, moved)
    )
    for name in ("prediction", "mean_upper"):
        assert_allclose(one[name], other[name], rtol=1e-6, atol=1e-8)


def test_the_evidence_equations_hold():
    data = table()
    X, y = np.column_stack([data[f"x{at}"] for at in range(4)]), data["y"]
    reply = fit(X=X, y=y, prior="normal")
    scales = np.array(
        [entry["prior"]["scale"] for entry in list(reply["coefficients"].values())[1:]]
    ) * X.std(axis=0)
    freedom, weights = reply["metrics"]["effective_parameters"], field(reply)[1:] * X.std(axis=0)
    assert_allclose(scales**2, (weights @ weights + y.var() / 4) / freedom, rtol=1e-8)
    assert_allclose(
        reply["noise_sd"] ** 2, reply["metrics"]["deviance"] / (60 - freedom), rtol=1e-8
    )


def test_each_categorical_term_has_its_own_scale():
    rng = np.random.default_rng(0)
    big, small = rng.integers(100, size=2000), rng.integers(30, size=2000)
    y = rng.normal(0, 2, 100)[big] + rng.normal(0, 0.5, 30)[small] + rng.normal(size=2000)
    found = fit({"big": big, "small": small, "y": y}, formula="y ~ C(big) + C(small)")[
        "coefficients"
    ]
    assert_allclose(
        [found[name]["prior"]["scale"] for name in ("big[0]", "small[0]")], [2, 0.5], rtol=0.25
    )


@pytest.mark.parametrize("rows", [10, 30])
def test_the_noise_does_not_collapse_with_as_many_coefficients_as_rows(rows):
    for seed in range(10):
        assert fit(table(rows=rows, count=30, seed=seed))["noise_sd"] > 0.3


@pytest.mark.parametrize("kind", ["laplace", "elastic_net", "student_t", "l0", "normal"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "negative_binomial", "gamma"])
def test_stating_the_chosen_strength_gives_the_same_model(kind, family):
    data = table(family)
    tuned = fit(data, family=family, prior={"type": kind, "lambda": "cv"}, cv={"folds": 3})
    best = min(tuned["cv"]["path"], key=lambda point: point["loss"])
    assert (tuned["cv"]["loss"], tuned["cv"]["lambda"]) == (best["loss"], best["lambda"])
    stated = fit(
        data, family=family, prior={"type": kind, "lambda": best["lambda"], "standardize": True}
    )
    assert_allclose(field(tuned), field(stated), atol=1e-9)


@pytest.mark.parametrize("prior", ["normal", "flat", "laplace", {"type": "normal", "lambda": "cv"}])
@pytest.mark.parametrize("scheme", ["column", "loo", "ordered"])
def test_each_fold_is_a_whole_fit_of_its_own(prior, scheme):
    data, rows = table(rows=30), np.arange(30)
    data["x0"][-1] = 40  # so that scaling on all the rows would show
    cv, splits = {
        "column": ({"folds": "fold"}, [(rows % 3 != at, rows % 3 == at) for at in range(3)]),
        "loo": ({"folds": "loo"}, [(rows != at, rows == at) for at in rows]),
        "ordered": (
            {"folds": 2, "ordered": True},
            [(rows < at, rows // 10 == at // 10) for at in (10, 20)],
        ),
    }[scheme]
    formula = "y ~ poly(x0, 2) + x1 + x2"
    found = fit(data | {"fold": rows % 3}, formula=formula, prior=prior, cv=cv)["cv"]
    if found["path"]:
        kind = prior if isinstance(prior, str) else "normal"
        prior = {"type": kind, "lambda": found["lambda"], "standardize": True}
    assert_allclose(
        found["loss"], loss_by_hand(data, splits, formula=formula, prior=prior), rtol=1e-7
    )


def test_leave_one_out_on_many_rows_is_close_to_refitting():
    data, rows = table(rows=700, count=3), np.arange(700)
    data["x2"][0] = 300
    found = fit(data, prior={"type": "normal", "lambda": "cv"}, cv={"folds": "loo"})["cv"]
    prior = {"type": "normal", "lambda": found["lambda"], "standardize": True}
    by_hand = loss_by_hand(
        data, [(rows != at, rows == at) for at in rows], prior=prior, posterior=False
    )
    assert_allclose(found["loss"], by_hand, rtol=1e-4)


def loo_and_refits(monkeypatch, data, **options):
    """The account as if the table were large, and with each row refitted."""
    accounts = []
    for most in (0, len(data["y"])):
        monkeypatch.setattr(validation, "most_refits", lambda _, most=most: most)
        accounts.append(fit(data, cv={"folds": "loo"}, posterior=False, **options)["cv"])
    return accounts


@pytest.mark.parametrize(
    ("family", "prior"),
    [*((family, "flat") for family in FAMILIES), ("gaussian", "laplace"), ("binomial", "laplace")],
)
def test_one_newton_step_is_close_to_refitting(monkeypatch, family, prior):
    data = table(family, rows=200)
    data["w"] = np.random.default_rng(1).integers(1, 3, 200)
    prior = prior if prior == "flat" else {"type": prior, "lambda": 8}
    options = {"formula": "y ~ x0 + x1 + x2", "family": family, "prior": prior, "weights": "w"}
    stepped, refitted = loo_and_refits(monkeypatch, data, **options)
    assert_allclose([stepped["loss"], stepped["se"]], [refitted["loss"], refitted["se"]], rtol=1e-2)
    assert_allclose(stepped["loss"], refitted["loss"], rtol=3e-3)


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("gamma", {"type": "normal", "lambda": 0.1}),
        ("gaussian", {"type": "laplace", "lambda": 1}),
        ("gaussian", {"type": "student_t", "scale": 2}),
    ],
)
def test_rows_that_one_step_would_miss_are_refitted(monkeypatch, family, prior):
    rng = np.random.default_rng(0)
    levels = rng.integers(60, size=150)
    data = {"g": levels, "y": draw(rng, family, rng.normal(0, 1.5, 60)[levels])}
    options = {"formula": "y ~ C(g)", "family": family, "prior": prior}
    stepped, refitted = loo_and_refits(monkeypatch, data, **options)
    assert_allclose(stepped["loss"], refitted["loss"], rtol=2e-2)


def test_leave_one_out_beside_many_levels_has_its_closed_form():
    rng = np.random.default_rng(0)
    levels = rng.integers(4000, size=12_000)
    y = rng.normal(size=4000)[levels] + rng.normal(size=12_000)
    prior = {"type": "normal", "lambda": 2}
    found = fit({"g": levels, "y": y}, formula="y ~ 0 + C(g)", prior=prior, cv={"folds": "loo"})
    others = (np.bincount(levels, y)[levels] - y) / (np.bincount(levels)[levels] - 1 + 2)
    assert_allclose(found["cv"]["loss"], np.mean((y - others) ** 2), rtol=1e-9)


def test_leave_one_out_searches_a_lasso_on_many_rows():
    """It tends to Akaike's criterion (Stone 1977)."""
    data = table("binomial", rows=20_000)
    reply = fit(data, family="binomial", prior="laplace", cv={"folds": "loo"})
    optimism = reply["cv"]["loss"] * 20_000 - reply["metrics"]["deviance"]
    assert reply["cv"]["folds"] == 20_000
    assert_allclose(optimism, 2 * reply["metrics"]["effective_parameters"], rtol=0.05)


@pytest.mark.parametrize("ordered", [False, True])
def test_too_many_folds_are_merged_with_their_neighbours(monkeypatch, ordered):
    monkeypatch.setattr(folds, "MOST_REFITS", 0)
    data, rows = table(rows=800), np.arange(800)
    many, few = ("loo", "late") if ordered else ("pair", "eight")
    data |= {"pair": rows // 2, "eight": rows // 8, "late": np.maximum(rows - 396, 0) // 4}
    merged, stated = (
        fit(data, formula="y ~ x0", prior="flat", cv={"folds": name, "ordered": ordered})["cv"]
        for name in (many, few)
    )
    assert merged == stated
    assert merged["folds"] == 100


def test_the_one_standard_error_rule_shrinks_more():
    least, cautious = (
        fit(table(), prior="laplace", cv={"rule": rule})["cv"] for rule in ("min", "1se")
    )
    assert cautious["lambda"] > least["lambda"]
    assert least["loss"] < cautious["loss"] <= least["loss"] + least["se"]


def test_a_prior_tames_an_overfitted_polynomial():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 10)
    candidates = [{"formula": f"y ~ poly(x, {degree})", "prior": "flat"} for degree in (1, 3, 5)]
    candidates.append({"formula": "y ~ poly(x, 5)"})
    scores = [
        fit({"x": x, "y": 1 + 2 * x + rng.normal(size=10) / 3}, candidates=candidates)["candidates"]
        for _ in range(9)
    ]
    train, held = (
        np.array([[e[name] for e in s] for s in scores]) for name in ("train_loss", "loss")
    )
    assert (np.diff(train[:, :3]) < 0).all()
    assert (np.diff(np.median(held[:, :3], axis=0)) > 0).all()
    assert np.median(held[:, 3]) < np.median(held[:, 2])
    assert [[e["chosen"] for e in s].index(True) for s in scores] == held.argmin(axis=1).tolist()


def test_candidates_share_their_rows_and_survive_one_that_fails():
    data = table()
    data["x3"][:7], data["twin"] = np.nan, data["x0"]
    formulas = ["y ~ x0 + x1", "y ~ x3", "y ~ x0 + twin"]
    reply = fit(
        data, prior="flat", missing="drop", candidates=[{"formula": text} for text in formulas]
    )
    assert (reply["rows"], reply["formula"]) == (53, formulas[0])
    assert reply["candidates"][2]["loss"] is None
    assert "candidate_failed" in codes(reply)


@pytest.mark.parametrize("prior", ["normal", "flat"])
def test_poly_auto_finds_a_clear_cubic(prior):
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        x = rng.uniform(20_000, 60_000, 36)
        u = (x - 40_000) / 20_000
        y = 1 + u - u**2 + 2 * u**3 + rng.normal(size=36) / 20
        found.append(fit({"x": x, "y": y}, formula="y ~ poly(x, auto)", prior=prior)["formula"])
    assert found.count("y ~ poly(x, 3)") >= 24


def test_poly_auto_beside_many_levels_reports_the_exact_loss_of_its_choice():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(-1, 1, 3000), rng.integers(260, size=3000)
    data = {"x": x, "g": g, "y": rng.poisson(np.exp(1 + x - x**2 + rng.normal(size=260)[g] / 2))}
    chosen = fit(data, formula="y ~ poly(x, auto) + (1 | g)", family="poisson")
    stated = fit(data, formula="y ~ poly(x, 2) + (1 | g)", family="poisson", cv={})
    assert (chosen["formula"], chosen["cv"]) == (stated["formula"], stated["cv"])


def test_poly_auto_stops_at_an_exact_fit():
    x = np.arange(20.0)
    assert fit({"x": x, "y": 1 + x**2}, formula="y ~ poly(x, auto)")["formula"] == "y ~ poly(x, 2)"


def test_a_tuned_subset_survives_a_level_with_no_events():
    data = table("negative_binomial", rows=300)
    data["g"][0], data["y"][0] = "z", 0
    assert (
        fit(data, family="negative_binomial", prior="l0")["coefficients"]["g[z]"]["estimate"] == 0
    )


def test_a_wide_lasso_warns_of_its_posterior_and_of_nothing_else():
    assert codes(fit(table(rows=40, count=300), prior={"type": "laplace", "lower": 0})) == [
        "diffuse_posterior"
    ]
