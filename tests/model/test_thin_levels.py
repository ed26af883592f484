"""Many levels of a few rows each, against R's `glmer` at `nAGQ = 25` and against the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import priorfit
from tests.support.fits import field, fit, rows_of

FORMULA = "y ~ x + (1 | g)"


def table(family, rows, rate, scale, seed=0):
    """700 levels, and the true mean of each row."""
    rng = np.random.default_rng(seed)
    g, x, levels = rng.integers(700, size=rows), rng.normal(size=rows), rng.normal(0, scale, 700)
    mean = rate * np.exp(0.4 * x + levels[g])
    mean = special.expit(np.log(mean / (1 - rate))) if family == "binomial" else mean
    y = {
        "binomial": lambda: 1 * (rng.random(rows) < mean),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(0.5, 2, rows)),
        "gamma": lambda: rng.gamma(0.3, mean / 0.3),
        "tweedie": lambda: rng.gamma(rng.poisson(mean**0.5 / 2), 2 * mean**0.5),
        "gaussian": lambda: rng.normal(np.log(mean)),
    }[family]()
    return {"x": x, "g": g, "y": y}, np.log(mean) if family == "gaussian" else mean


def scale_of(reply):
    return reply["terms"]["(1 | g)"]["sd"]["intercept"]


def covered(model, data, mean):
    found = model.predict(data)
    return np.mean((found["mean_lower"] < mean) & (mean < found["mean_upper"]))


@pytest.mark.parametrize(
    ("case", "means", "sds", "scale"),
    [
        (("binomial", 1050, 0.3, 1.5), [-0.865, 0.358], [0.131, 0.101], 1.866),
        (("binomial", 2100, 0.05, 2), [-3.255, 0.445], [0.226, 0.092], 2.391),
        (("poisson", 2100, 0.05, 2), [-3.338, 0.453], [0.195, 0.039], 2.345),
    ],
)
def test_the_answers_of_glmer_by_quadrature(case, means, sds, scale):
    """By Laplace's method it has scales of 1.43, 5.23 and 2.85."""
    reply = fit(table(*case)[0], formula=FORMULA, family=case[0], prior="flat")
    assert (abs(field(reply, "mean")[:2] - means) < 0.2 * np.array(sds)).all()
    assert_allclose(field(reply, "sd")[:2], sds, rtol=0.07)
    assert scale_of(reply)["estimate"] == pytest.approx(scale, rel=0.02)
    assert not reply["warnings"]


@pytest.mark.parametrize(
    ("family", "options", "dispersion"),
    [("gamma", {}, 1 / 0.3), ("negative_binomial", {}, 2), ("tweedie", {"power": 1.5}, 4)],
)
def test_the_levels_do_not_take_up_the_dispersion(service, family, options, dispersion):
    data, _ = table(family, 2100, 1, 0.5)
    with priorfit.Client(service.url) as client:
        reply = client.fit(data, formula=FORMULA, family=family, **options).to_dict()
    assert reply["dispersion"] == pytest.approx(dispersion, rel=0.1)
    assert scale_of(reply)["lower"] < 0.5 < scale_of(reply)["upper"]
    assert abs(field(reply, "mean")[0]) < 3 * field(reply, "sd")[0]


@pytest.mark.parametrize("term", ["(1 | g)", "C(g)"])
@pytest.mark.parametrize(
    "case",
    [("poisson", 4900, 0.05, 0.5), ("binomial", 4900, 0.05, 0.5), ("gaussian", 2100, 1, 0.15)],
)
def test_bands_cover_where_the_scale_is_hardly_known(case, term):
    tables, asked = [table(*case, seed) for seed in range(4)], {"family": case[0]}
    shares = [covered(priorfit.fit(t[0], formula=f"y ~ x + {term}", **asked), *t) for t in tables]
    assert np.mean(shares) > 0.93
    assert min(shares) > 0.85


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_an_update_is_near_the_refit_when_most_rows_are_gone(family):
    data, asked = table(family, 2800, 0.3, 1.2)[0], {"formula": FORMULA, "family": family}
    model = priorfit.fit(rows_of(data, slice(2400)), **asked, keep_rows=800)
    ours, theirs = model.update(rows_of(data, slice(2400, None))).to_dict(), fit(data, **asked)
    assert (abs(field(ours, "mean") - field(theirs, "mean")) < 0.7 * field(theirs, "sd")).all()
    assert scale_of(ours)["estimate"] == pytest.approx(scale_of(theirs)["estimate"], rel=0.03)


def test_a_fold_may_lack_all_the_rows_of_a_level():
    data, asked = table("poisson", 1050, 1, 1.5)[0], {"family": "poisson", "cv": {"folds": 3}}
    pooled, plain = (fit(data, formula=each, **asked)["cv"]["loss"] for each in (FORMULA, "y ~ x"))
    assert pooled < 0.8 * plain


def test_crossed_levels_that_outnumber_the_rows_have_an_answer():
    rng = np.random.default_rng(0)
    g, k, x = rng.integers(300, size=300), rng.integers(150, size=300), rng.normal(size=300)
    data = {"x": x, "g": g, "k": k, "y": rng.gamma(2, np.exp(0.4 * x + rng.normal(0, 2, 300)[g]))}
    reply = fit(data, formula=f"{FORMULA} + (1 | k)", family="gamma")
    assert abs(field(reply, "mean")[1] - 0.4) < 3 * field(reply, "sd")[1]
    assert scale_of(reply)["lower"] < 2 < scale_of(reply)["upper"]


def test_partitions_give_the_fit_in_memory(tmp_path):
    frame = pd.DataFrame(table("gamma", 2100, 1, 0.5)[0])
    for number, start in enumerate((0, 700, 1400)):
        frame[start : start + 700].to_parquet(tmp_path / f"{number}.parquet")
    ours, theirs = (
        priorfit.fit(data, formula=FORMULA, family="gamma").to_dict() for data in (tmp_path, frame)
    )
    assert (abs(field(ours, "mean") - field(theirs, "mean")) < 0.03 * field(theirs, "sd")).all()
    assert_allclose(field(ours, "sd"), field(theirs, "sd"), rtol=0.03)


def test_tweedie_with_few_amounts_and_no_intercept():
    data, mean = table("tweedie", 4900, 0.003, 0.5)
    data["one"] = np.ones(4900)
    model = priorfit.fit(data, formula="y ~ 0 + one + x + (1 | g)", family="tweedie", power=1.5)
    assert model.to_dict()["dispersion"] == pytest.approx(4, rel=0.2)
    assert covered(model, data, mean) > 0.93


def test_residuals_that_go_with_thin_slopes_are_seldom_taken_for_unequal_spread():
    tables = (table("poisson", 2100, 0.3, 1, seed)[0] for seed in range(6))
    replies = (fit(data, formula="y ~ x + (x | g)", family="poisson") for data in tables)
    assert sum(reply["covariance"] == "robust" for reply in replies) <= 2


@pytest.mark.parametrize("scale", [0.3, 1])
def test_gamma_rows_that_are_alone_in_their_levels(scale):
    """Only the law's shape tells the noise from the levels. Laplace's bands cover 53% and 70%."""
    shares = []
    for rng in map(np.random.default_rng, range(4)):
        x = rng.normal(size=500)
        mean = np.exp(0.4 * x + rng.normal(0, scale, 500))
        data = {"x": x, "g": np.arange(500), "y": rng.gamma(3, mean / 3)}
        shares.append(covered(priorfit.fit(data, formula=FORMULA, family="gamma"), data, mean))
    assert np.mean(shares) > 0.92


def test_a_yes_or_no_that_is_alone_in_its_level_predicts_the_base_rate():
    data = table("binomial", 700, 0.1, 0)[0] | {"g": np.arange(700)}
    found = priorfit.fit(data, formula=FORMULA, family="binomial").predict({"x": [0], "g": [-1]})
    assert found["prediction"][0] == pytest.approx(0.1, abs=0.03)


def test_the_slope_of_a_flag_moves_only_the_rows_that_have_it():
    rng = np.random.default_rng(0)
    g, b = rng.integers(500, size=3000), rng.integers(2, size=3000)
    y = 1 * (b * rng.normal(0, 2, 500)[g] + rng.logistic(size=3000) > 1)
    reply = fit({"g": g, "b": b, "y": y}, formula="y ~ b + (0 + b | g)", family="binomial")
    [term] = reply["terms"].values()
    assert term["sd"]["b"]["estimate"] == pytest.approx(2, rel=0.06)


def test_the_inner_of_two_nested_terms_is_integrated():
    rng = np.random.default_rng(1)
    g, h = rng.integers(300, size=2400), rng.integers(2, size=2400)
    eta = rng.normal(size=300)[g] + rng.normal(0, 1.5, (300, 2))[g, h]
    data = {"g": g, "h": h, "y": 1 * (eta + rng.logistic(size=2400) > 0)}
    inner = fit(data, formula="y ~ (1 | g/h)", family="binomial")["terms"]["(1 | g:h)"]
    assert inner["sd"]["intercept"]["estimate"] == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_small_updates_of_a_large_model_stay_with_the_refit(service, family):
    rng = np.random.default_rng(0)
    g, x = rng.integers(22_000, size=66_000), rng.normal(size=66_000)
    eta = 0.5 * x - 1 + rng.normal(size=22_000)[g]
    y = (
        rng.gamma(1, np.exp(eta))
        if family == "gamma"
        else 1 * (eta + rng.logistic(size=len(g)) > 0)
    )
    data, asked = {"x": x, "g": g, "y": y}, {"formula": FORMULA, "family": family}
    with priorfit.Client(service.url) as client:
        model = client.fit(rows_of(data, slice(65_400)), **asked)
        for start in 65_400, 65_700:
            model.update(rows_of(data, slice(start, start + 300)))
        ours, scale = model.coefficients(), scale_of(model.to_dict())
    theirs = (refit := priorfit.fit(data, **asked)).coefficients()
    gaps = abs(np.subtract(ours["mean"], theirs["mean"])) / theirs["sd"]
    assert np.quantile(gaps, 0.95) < 0.03
    assert gaps.max() < 0.4
    assert_allclose(np.array(ours["sd"])[:2], theirs["sd"][:2], rtol=0.02)
    assert scale == pytest.approx(scale_of(refit.to_dict()), rel=0.003)
