"""Noise that is not log-normal, or that rows share, against closed forms and known truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, special

import priorfit
from tests.support.fits import codes, field, fit

WIDE = {"type": "normal", "scale": 100}


def amounts(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": np.exp(1 + 0.5 * x) * rng.exponential(size=rows)})


def series(rows, correlation, seed=0):
    rng, kick = np.random.default_rng(seed), (1 - correlation**2) ** 0.5
    noise = signal.lfilter([kick], [1, -correlation], rng.normal(size=rows + 50))[50:]
    day = pd.date_range("2020-01-01", periods=rows)
    return pd.DataFrame({"day": day, "y": 0.01 * np.arange(rows) + noise})


def streamed(frame, first, batches, **options):
    model = priorfit.fit(frame[:first], **options)
    for rows in np.array_split(np.arange(first, len(frame)), batches):
        model = priorfit.load(model.update(frame.iloc[rows]).export())
    return model


def total_sd(model, rows):
    """Of the noise alone."""
    found = model.predict(rows, total=True)
    whole, curve = (found[f"{kind}upper"] - found[f"{kind}lower"] for kind in ("", "mean_"))
    return np.sqrt(whole**2 - curve**2).item() / 4


def test_the_mean_of_a_logged_target_is_duans():
    frame, options = amounts(), {"formula": "log(y) ~ x"}
    found = priorfit.fit(frame, **options).predict(frame)
    factor = np.mean(frame.y / found["prediction"])
    assert_allclose(found["expected"], factor * found["prediction"], rtol=1e-3)
    later = streamed(frame, 30, 6, **options).predict(frame)
    assert_allclose(later["expected"], found["expected"], rtol=0.01)


@pytest.mark.parametrize("prior", ["adaptive", "flat"])
def test_a_total_of_amounts_that_are_not_log_normal_holds_the_true_one(prior):
    model, new = priorfit.fit(amounts(), formula="log(y) ~ x", prior=prior), amounts(300, 1)
    found = model.predict(new, total=True, draws=2000, draws_of="observation")
    assert found["mean_lower"] < np.exp(1 + 0.5 * new.x).sum() < found["mean_upper"]
    ends = [*found["lower"], *found["upper"]]
    assert_allclose(np.quantile(found["draws"], [0.025, 0.975]), ends, rtol=0.04)


def test_log_normal_noise_keeps_its_formula():
    model = priorfit.fit({"y": np.random.default_rng(0).lognormal(size=500)}, formula="log(y) ~ 1")
    found, noise = model.predict({"row": [1]}), model.to_dict()["noise_sd"] ** 2
    assert_allclose(found["expected"], found["prediction"] * np.exp(noise / 2))


def test_a_new_observation_has_the_noise_of_its_group():
    rng, x = np.random.default_rng(0), np.arange(6000) % 10 == 0
    frame = pd.DataFrame({"x": 1.0 * x, "y": rng.normal(x, 1 + 2 * x)})
    model = streamed(frame, 3000, 2)
    found = model.predict({"x": [0, 1]}, draws=4000, draws_of="observation")
    assert_allclose((found["upper"] - found["lower"]) / 3.92, [1, 3], rtol=0.06)
    assert_allclose(found["draws"].std(axis=1), [1, 3], rtol=0.07)
    assert total_sd(model, {"x": [1] * 100}) == pytest.approx(30, rel=0.07)


def test_an_observed_total_allows_for_its_clusters():
    rng, firm = np.random.default_rng(0), np.arange(4000) % 400
    frame = pd.DataFrame({"firm": firm, "y": rng.normal(size=400)[firm] + rng.normal(size=4000)})
    model = streamed(frame, 1000, 2, formula="y ~ 1", cluster="firm")
    for rows, variance in [
        ({"firm": [0] * 50}, 50 + 50**2),
        ({"firm": range(50)}, 50 + 50),
        ({"row": range(50)}, 50 + 5 * 10**2),
    ]:
        assert total_sd(model, rows) == pytest.approx(variance**0.5, rel=0.1)


def test_a_series_has_the_variances_of_its_autoregression():
    frame, lags = series(3000, 0.7), abs(np.subtract.outer(range(30), range(30)))
    model = priorfit.fit(frame)
    naive = field(fit(frame, covariance="model"), "sd")
    assert_allclose(field(model.to_dict(), "sd"), naive * (1.7 / 0.3) ** 0.5, rtol=0.12)
    assert total_sd(model, frame[:30]) == pytest.approx((0.7**lags).sum() ** 0.5, rel=0.12)
    assert total_sd(model, frame[::100]) == pytest.approx(30**0.5, rel=0.06)
    assert codes(fit(frame, prior="flat")) == ["autocorrelation"]


def test_a_series_is_the_same_shuffled_or_streamed():
    frame = series(1500, 0.7)
    whole = field(fit(frame), "sd")
    assert_allclose(field(fit(frame.sample(frac=1, random_state=0)), "sd"), whole, rtol=1e-3)
    assert_allclose(field(streamed(frame, 10, 8).to_dict(), "sd"), whole, rtol=0.05)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_a_trend_is_covered(correlation):
    replies = [fit(series(200, correlation, seed)) for seed in range(100)]
    found = [reply["coefficients"]["day"] for reply in replies]
    assert 0.9 <= np.mean([each["lower"] < 0.01 < each["upper"] for each in found]) <= 0.99
    assert correlation or sum(reply["covariance"] == "robust" for reply in replies) <= 5


def test_shocks_that_a_panel_shares_count_once_a_year():
    rng, year = np.random.default_rng(0), np.arange(4000) % 200
    panel = {"year": year, "y": rng.normal(size=200)[year] + rng.normal(size=4000)}
    options = {"formula": "y ~ year", "prior": WIDE}
    clustered = fit(panel, cluster="year", **options)
    assert_allclose(field(fit(panel, **options), "sd"), field(clustered, "sd"), rtol=0.15)


def test_whole_survey_weights_take_the_sandwich():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=800), rng.integers(100, 900, 800)
    data = {"x": x, "w": w, "y": rng.binomial(1, special.expit(x))}
    model = priorfit.fit(data, family="binomial", weights="w")
    peer = sm.GLM(data["y"], sm.add_constant(x), sm.families.Binomial(), var_weights=w)
    assert_allclose(field(model.to_dict(), "sd"), peer.fit(cov_type="HC0").bse, rtol=0.05)
    assert codes(model.to_dict()) == ["ambiguous_weights"]
    assert total_sd(model, {"x": [0] * 400}) == pytest.approx(10, rel=0.1)
    assert model.update({"x": [0], "w": [300], "y": [1]}).to_dict()["covariance"] == "robust"


def test_the_weights_of_a_cross_table_are_counts():
    table = {"arm": list("aabb"), "y": [0, 1, 0, 1], "n": [700, 300, 600, 400]}
    model = priorfit.fit(table, family="binomial", weights="n")
    reply = model.to_dict()
    wanted = np.sqrt(np.sum(1 / np.array(table["n"])))
    assert reply["terms"]["arm"]["differences"]["b"]["sd"] == pytest.approx(wanted, rel=0.03)
    assert (reply["covariance"], codes(reply)) == ("model", [])
    assert model.update({"arm": ["a"], "y": [1], "n": [3]}).to_dict()["covariance"] == "model"
