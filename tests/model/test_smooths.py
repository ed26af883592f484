"""Smooths and seasons, against SciPy, mgcv and known curves."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.interpolate import make_smoothing_spline

import priorfit
from priorfit.core.linalg import blocked, factors, rearranged
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import LevelSquares, StoredGram
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.solve import corners
from priorfit.core.threads import numerics
from priorfit.core.tuning.fixed_point import one_by_one
from priorfit.design import layout
from priorfit.errors import InvalidInput
from tests.support.fits import FAMILIES, codes, draw, rows_of

GRID = {"x": np.linspace(0.05, 0.95, 19)}


def wave(rows=400, family="gaussian", turns=1):
    rng = np.random.default_rng(3)
    x = rng.uniform(size=rows)
    return {"x": x, "y": draw(rng, family, np.sin(2 * np.pi * turns * x))}


def band(reply):
    return (np.array(reply["mean_upper"]) - reply["mean_lower"]) / (2 * 1.96)


def test_a_stated_scale_gives_the_smoothing_spline():
    x, y = np.linspace(0, 1, 15), np.random.default_rng(0).normal(size=15)
    priors = {"s(x)": {"type": "normal", "scale": 2}}
    model = priorfit.fit({"x": x, "y": y}, formula="y ~ s(x)", priors=priors, noise_sd=0.5)
    expected = make_smoothing_spline(x, y, lam=0.5**2 / 2**2 / 420)(GRID["x"])
    assert_allclose(model.predict(GRID)["prediction"], expected, atol=1e-3)
    assert model.estimates["intercept"] == pytest.approx(y.mean())


@pytest.mark.parametrize("name", ["mcycle", "births"])
def test_curves_agree_with_mgcv(http, public_data, name):
    answer = json.loads((public_data / "r/answers.json").read_text())[name]
    files = {"data": (public_data / "r" / answer["file"]).read_bytes()}
    model = http.post(
        "/fit", files=files, data={"formula": answer["formula"], "id": name, "covariance": "model"}
    ).json()
    curve = answer["curve"]
    reply = http.post(f"/models/{name}/predict", json={"data": curve["at"]}).json()
    assert np.abs((np.array(reply["prediction"]) - curve["link"]) / curve["sd"]).max() < 0.6
    assert_allclose(band(reply), curve["sd"], rtol=0.15)
    effective = model["metrics"]["effective_parameters"]
    assert effective == pytest.approx(answer["effective_parameters"], abs=1)
    assert "smooth_too_small" not in codes(model)


def test_the_service_fits_updates_and_predicts_as_the_library_does(http):
    days = np.datetime64("2024-01-01") + np.arange(400)
    data, row = wave() | {"t": days.astype(str)}, {"x": 0.3, "t": "2026-05-01"}
    formula = "y ~ s(x) + season(t, year) + weekday(t) + I(x > 0.5)"
    first, later = rows_of(data, slice(300)), rows_of(data, slice(300, None))
    local = priorfit.fit(first, formula=formula).update(later)
    with priorfit.Client(str(http.base_url)) as client:
        client.fit(first, formula=formula, id="curves").update(later)
    reply = http.get("/models/curves/predict", params=row).json()
    assert reply["mean_upper"] == pytest.approx(local.predict([row])["mean_upper"][0])


def test_held_out_error_on_mcycle_is_mgcvs(public_data):
    table = pd.read_csv(public_data / "r/mcycle.csv").assign(fold=lambda rows: rows.index % 5)
    reply = priorfit.fit(table, formula="accel ~ s(times)", cv={"folds": "fold"}).to_dict()
    assert reply["cv"]["loss"] ** 0.5 == pytest.approx(23.718, rel=0.01)  # gam, REML, k = 20


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("term", ["s(x)", "s(x, period=1)"])
def test_every_family_finds_a_curve(family, term):
    model = priorfit.fit(wave(1000, family), formula=f"y ~ {term}", family=family)
    reply, eta = model.predict(GRID), np.sin(2 * np.pi * GRID["x"])
    truth = {"gaussian": eta, "binomial": 1 / (1 + np.exp(-eta))}.get(family, np.exp(eta))
    assert np.abs((reply["prediction"] - truth) / band(reply)).max() < 3.5
    assert 2.5 < model.to_dict()["terms"][term]["effective_parameters"] < 11
    assert not codes(model.to_dict())


@pytest.mark.parametrize(
    "options",
    [
        {"prior": {"type": "laplace"}},
        {"prior": {"type": "l0", "max_nonzero": 1}},
        {"prior": {"type": "student_t", "scale": 1}},
        {"prior": "normal", "priors": {"b": {"type": "flat", "lower": 0}}, "weights": "w"},
        {"cv": {"folds": 3}},
        {"candidates": [{"formula": "y ~ a + x"}, {"formula": "y ~ a + s(x)"}]},
    ],
    ids=str,
)
def test_a_curve_works_beside_other_options(options):
    data = wave()
    a, b, w = np.random.default_rng(1).uniform(0.5, 2, (3, 400))
    data |= {"a": a, "b": b, "w": w, "y": data["y"] + 3 * a}
    model = priorfit.fit(data, formula="y ~ a + b + s(x)", **options)
    assert model.estimates["a"] == pytest.approx(3, abs=0.35)
    curve = model.predict(GRID | {"a": np.ones(19), "b": np.ones(19)})["prediction"]
    assert_allclose(curve, 3 + np.sin(2 * np.pi * GRID["x"]), atol=0.4)


def test_beyond_the_data_it_is_straight_and_less_sure():
    model = priorfit.fit(wave(), formula="y ~ s(x)")
    for way in 1, -1:
        reply = model.predict({"x": 0.5 + way * np.arange(0.5, 5)})
        assert_allclose(np.diff(reply["prediction"], 2), 0, atol=1e-9)
        assert (np.diff(band(reply)) > 0).all()
        assert codes(reply) == ["extrapolation"]


def test_updates_follow_a_curve_far_beyond_its_first_range():
    data = wave(1000, turns=2)
    data = rows_of(data, data["x"].argsort())
    model = priorfit.fit(rows_of(data, slice(100)), formula="y ~ s(x)")
    for start in range(100, 1000, 100):
        model.update(rows_of(data, slice(start, start + 100)))
    refit = priorfit.fit(data, formula="y ~ s(x)")
    ours, theirs = model.predict(GRID), refit.predict(GRID)
    assert (np.abs(ours["prediction"] - theirs["prediction"]) < band(theirs) / 2).all()
    assert model.estimates["intercept"] == pytest.approx(refit.estimates["intercept"])


@pytest.mark.parametrize(("shape", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_never_turns(shape, sign):
    data = wave()
    data["y"] = sign * (data["y"] + 4 * data["x"])
    model = priorfit.fit(data, formula=f"y ~ s(x, shape={shape})")
    curve = sign * model.predict({"x": np.linspace(-1, 2, 500)})["prediction"]
    assert np.diff(curve).min() > -1e-12
    truth = np.sin(2 * np.pi * GRID["x"]) + 4 * GRID["x"]
    assert_allclose(sign * model.predict(GRID)["prediction"], truth, atol=0.5)


def test_a_faint_curve_is_covered_though_it_may_seem_straight():
    rng, covered = np.random.default_rng(0), []
    for x, phase in zip(rng.uniform(size=(150, 80)), rng.uniform(size=150), strict=True):
        truth = 0.3 * np.sin(2 * np.pi * (x + phase))
        model = priorfit.fit({"x": x, "y": rng.normal(truth)}, formula="y ~ s(x)")
        reply = model.predict({"x": x})
        covered.append((reply["mean_lower"] < truth) & (truth < reply["mean_upper"]))
    assert 0.93 < np.mean(covered) < 0.98


def test_a_monotone_band_covers_flat_stretches():
    rng, covered = np.random.default_rng(0), []
    for x in rng.uniform(size=(30, 200)):
        data = {"x": x, "y": draw(rng, "gaussian", 2 * np.tanh(6 * x - 3))}
        reply = priorfit.fit(data, formula="y ~ s(x, shape=increasing)").predict(GRID)
        truth = 2 * np.tanh(6 * GRID["x"] - 3)
        covered.append((reply["mean_lower"] < truth) & (truth < reply["mean_upper"]))
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize("term", ["s(x)", "s(x, shape=increasing) + (1 | g)"])
def test_held_rows_follow_new_knots(term):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 600) * np.repeat([1, 2], 300)
    data = {"x": x, "g": np.arange(600) % 70, "y": draw(rng, "poisson", 1 + np.tanh(x))}
    options = {"formula": f"y ~ {term}", "family": "poisson"}
    model = priorfit.fit(rows_of(data, slice(300)), **options)
    model.update(rows_of(data, slice(300, 500))).update(rows_of(data, slice(500, None)))
    ours, theirs = model.predict(data), priorfit.fit(data, **options).predict(data)
    assert (np.abs(ours["prediction"] - theirs["prediction"]) < band(theirs) / 2).all()


def test_a_frequency_is_repeated_rows():
    data, times = wave(60), np.arange(60) % 3 + 1
    counted = priorfit.fit(data | {"n": times}, formula="y ~ s(x)", frequency="n")
    repeated = priorfit.fit(rows_of(data, np.repeat(np.arange(60), times)), formula="y ~ s(x)")
    assert counted.estimates == pytest.approx(repeated.estimates, abs=1e-5)


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_line_is_fitted(slope):
    x = wave()["x"]
    model = priorfit.fit({"x": x, "y": 1 + slope * x}, formula="y ~ s(x)")
    assert_allclose(model.predict(GRID)["prediction"], 1 + slope * GRID["x"], atol=1e-7)
    assert "smooth_too_small" not in codes(model.to_dict())


def test_a_far_outlier_leaves_the_bulk_its_knots():
    data, stray = wave(), {"x": [1e6], "y": [0]}
    both = {name: np.append(values, stray[name]) for name, values in data.items()}
    updated = priorfit.fit(data, formula="y ~ s(x)").update(stray)
    for model in priorfit.fit(both, formula="y ~ s(x)"), updated:
        assert_allclose(model.predict(GRID)["prediction"], np.sin(2 * np.pi * GRID["x"]), atol=0.4)


def test_each_level_has_its_own_curve_and_mean():
    data = wave(800)
    g = np.arange(800) % 2
    data |= {"g": g, "y": np.where(g, data["y"], 5 + np.random.default_rng(0).normal(size=800))}
    model = priorfit.fit(data, formula="y ~ s(x, by=g)")
    assert model.to_dict()["formula"] == "y ~ g + s(x, by=g)"
    for level, truth in (0, 5), (1, np.sin(2 * np.pi * GRID["x"])):
        assert_allclose(model.predict(GRID | {"g": [level] * 19})["prediction"], truth, atol=0.35)
    with pytest.raises(InvalidInput, match=r"no curve .s\(x, by=g\)\[2\]"):
        model.predict({"x": [0.5], "g": [2]})


@pytest.mark.parametrize("curve", ["s(x, shape=increasing)", "s(x, by=g)"])
@pytest.mark.parametrize("seed", range(8))
def test_an_exact_line_is_fitted_exactly(curve, seed):
    x = np.random.default_rng(seed).random(2000)
    data = {"x": x, "g": np.arange(2000) % 16, "y": 2 * x}
    found = priorfit.fit(data, formula=f"y ~ {curve}").predict(data)
    for name in "prediction", "mean_lower", "mean_upper":
        assert_allclose(found[name], 2 * x, atol=1e-3)


def by_levels(family, curves, groups=70):
    data, rng = wave(3000, family), np.random.default_rng(0)
    others = {"h": rng.integers(groups, size=3000), "z": rng.normal(size=3000)}
    return data | others | {"g": np.arange(3000) % curves, "f": rng.integers(curves, size=3000)}


@pytest.mark.parametrize(
    ("family", "right", "curves", "groups"),
    [
        ("poisson", "z + s(x, by=g)", 17, 1),
        ("gaussian", "s(z, k=8) + s(x, by=g) + (1 + z | h)", 17, 70),
        ("gaussian", "s(x, by=g, k=8) + s(z, by=g, k=6)", 30, 1),
        ("gaussian", "s(x, by=g, k=8) + s(z, by=f, k=6)", 30, 1),
        ("gaussian", "s(x, by=g, k=12) + (1 | h)", 70, 300),
        ("gaussian", "z + s(x, by=g, shape=increasing)", 30, 1),
    ],
)
def test_eliminating_many_curves_changes_nothing(monkeypatch, family, right, curves, groups):
    data, found = by_levels(family, curves, groups), []
    for fewest in (rearranged.MANY_CURVED, np.inf):
        monkeypatch.setattr(rearranged, "MANY_CURVED", fewest)
        reply = priorfit.fit(data, formula=f"y ~ {right}", family=family).predict(data)
        found.append(np.array([reply["prediction"], reply["mean_upper"]]))
        monkeypatch.setattr(blocked, "SPARSE", 0)
    assert 0 < np.abs(found[0] - found[1]).max() < 1e-6


def test_many_curves_beside_crossed_levels_have_their_exact_fit(monkeypatch):
    data, found = by_levels("gaussian", 70, 400), []
    monkeypatch.setattr(layout, "FEW_CELLS", 0)
    for dense in 0, np.inf:
        monkeypatch.setattr(layout, "ALWAYS_DENSE", dense)
        reply = priorfit.fit(data, formula="y ~ s(x, by=g, k=5) + (1 + z | h)").predict(data)
        found.append(reply["prediction"])
    assert 0 < np.abs(found[0] - found[1]).max() < 1e-6


@pytest.mark.parametrize(
    ("family", "right"),
    [("gaussian", "(1 + z | h)"), ("gaussian", "s(z, by=f, k=5)"), ("poisson", "(1 | h)")],
)
def test_conjugate_gradients_on_curves_come_near_the_exact_factor(monkeypatch, family, right):
    data, found = by_levels(family, 40, 400), []
    for most in np.inf, 0:
        monkeypatch.setattr(rearranged, "MOST_LEFT_DENSE", most)
        model = priorfit.fit(data, formula=f"y ~ s(x, by=g, k=8) + {right}", family=family)
        reply = model.predict(data)
        found.append(np.array([reply["prediction"], reply["mean_upper"]]))
    sds = (found[0][1] - found[0][0]) / 2
    assert 0 < (np.abs(found[0] - found[1]) / sds).max() < 0.1


def test_many_scales_settle_soon_though_some_overshoot_or_jump():
    rng, calls = np.random.default_rng(0), []
    roots, slopes = rng.normal(size=200), rng.uniform(0.5, 5, 200)
    jumps = (np.arange(200) < 10) / 2

    def improve(at):
        calls.append(at)
        return at - np.tanh(slopes * (at - roots)) - jumps * np.sign(at - roots)

    with numerics():
        assert one_by_one(improve, np.zeros(200), 1e-3)
    assert_allclose(calls[-1], roots, atol=3e-3)
    assert len(calls) < 35


def test_curves_that_a_stand_in_couples_are_not_eliminated():
    rng, columns = np.random.default_rng(0), 1 + np.arange(400).reshape(-1, 10)
    gram = linalg.block_diag(1, *(root @ root.T for root in rng.normal(size=(40, 10, 20))))
    joint, zeros = (LevelSquares(columns, np.tile(np.eye(10), (40, 1, 1))),), np.zeros(401)
    for coupling in 0, 1:
        quadratic = Quadratic(zeros, 0, zeros, StoredGram(gram + coupling), 0)
        factor = factors.factorize(
            LeastSquares(quadratic, Basis(zeros), joint), zeros, np.arange(401)
        )
        inverse = np.linalg.inv(gram + coupling + np.diag(np.arange(401) > 0))
        assert isinstance(factor, rearranged.Rearranged) != coupling
        assert_allclose(factor.variances(), inverse.diagonal())


@pytest.mark.parametrize("brisk", [0, corners.BRISK_ROUNDS])
def test_many_monotone_curves_beside_a_lasso_need_no_active_set(monkeypatch, brisk):
    data, found = by_levels("gaussian", 30), []
    data["y"] += data["z"] / 5
    options = {"formula": "y ~ z + f + h + s(x, by=g, shape=decreasing)", "posterior": False}
    options["priors"] = {name: {"type": "laplace", "lambda": 40} for name in "zfh"}
    with monkeypatch.context() as patch:
        patch.setattr(corners, "BRISK_ROUNDS", brisk)
        patch.setattr(corners.WorkingSet, "descend", lambda *_: pytest.fail("an active set"))
        found.append(priorfit.fit(data, **options).coefficients()["estimate"])
    monkeypatch.setattr(corners, "MANY_CORNERS", np.inf)
    found.append(priorfit.fit(data, **options).coefficients()["estimate"])
    assert_allclose(*found, atol=1e-6)
    assert np.array_equal(*(np.equal(estimates, 0) for estimates in found))


@pytest.mark.parametrize("right", ["s(x)", "s(x, shape=increasing) + (1 + x | g)"])
def test_a_curve_beside_more_columns_than_rows_needs_no_stored_factor(monkeypatch, right):
    data, rng = wave(100), np.random.default_rng(0)
    data |= {f"z{at}": rng.normal(size=100) for at in range(200)} | {"g": np.arange(100) % 5}
    options, found = {"formula": f"y ~ . + {right}", "prior": "normal"}, []
    for fewest in (0, np.inf):
        monkeypatch.setattr(factors, "MANY_BESIDE_CURVES", fewest)
        reply = priorfit.fit(data, **options).predict(data)
        found.append(np.array([reply["prediction"], reply["mean_upper"]]))
    assert 0 < np.abs(found[0] - found[1]).max() < 1e-6


def test_a_season_goes_by_the_clock_and_has_no_end():
    times = pd.Series(pd.date_range("2024-03-01", periods=1500, freq="h", tz="Europe/Berlin"))
    y = np.cos(2 * np.pi * times.dt.hour / 24) + np.random.default_rng(0).normal(size=1500) / 100
    model = priorfit.fit(pd.DataFrame({"t": times, "y": y}), formula="y ~ season(t, day)")
    reply = model.predict({"t": ["2030-01-01 06:00", "2030-07-01 06:00", "2030-07-01 23:59"]})
    assert_allclose(reply["prediction"], [0, 0, 1], atol=0.01)
    assert not reply["warnings"]


@pytest.mark.parametrize("distinct", [2, 3, 6])
def test_few_values_make_few_coefficients(distinct):
    x = np.arange(60) % distinct
    y = (-1.0) ** x + np.random.default_rng(0).normal(size=60) / 100
    model = priorfit.fit({"x": x, "y": y}, formula="y ~ s(x)")
    assert len(model.estimates) <= distinct + 3
    assert_allclose(model.predict({"x": x})["prediction"], (-1.0) ** x, atol=0.02)


@pytest.mark.parametrize("turns", [9, 20])
def test_it_says_when_the_data_want_more(turns):
    data = wave(3000, turns=turns)
    assert codes(priorfit.fit(data, formula="y ~ s(x)").to_dict()) == ["smooth_too_small"]
    assert not codes(priorfit.fit(data, formula="y ~ s(x, k=100)").to_dict())


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("s(x, k=3)", "from 4 to 500"),
        ("s(x, k=5.5)", "whole number"),
        ("s(x, y)", "one variable"),
        ("s(x, bs='cc')", "period"),
        ("s(x, period=0)", "period above zero"),
        ("s(x, period=1, shape=increasing)", "either"),
        ("s(x):x", "by itself"),
        ("x:s(x)", "by themselves"),
        ("season(x, month)", "year, week or day"),
        ("season(x, year)", "date"),
        ("s(x > 2)", "one value in every row"),
        ("s(x, by=x)", "limit of 200"),
    ],
)
def test_refusals_say_what_to_write(term, words):
    with pytest.raises(InvalidInput, match=words):
        priorfit.fit(wave(), formula=f"y ~ {term}")


@pytest.mark.parametrize("curve", [np.log10, lambda x: np.sin(np.log(x)), lambda x: x / 1e5])
def test_a_variable_that_spans_orders_of_magnitude_is_covered(curve):
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(0, 6, 600)
    data = {"x": x, "y": curve(x) + rng.normal(size=600) / 2}
    later = (x < 3) | (x > 3e5)
    updated = priorfit.fit(rows_of(data, ~later), formula="y ~ s(x)")
    updated = priorfit.load(updated.export()).update(rows_of(data, later))
    for model in priorfit.fit(data, formula="y ~ s(x)"), updated:
        found = model.predict(data)
        assert np.mean((found["mean_lower"] < curve(x)) & (curve(x) < found["mean_upper"])) > 0.85
        assert np.std(found["prediction"] - curve(x)) < 0.15


@pytest.mark.parametrize("seed", [3, 7, 10])
def test_a_curve_beside_groups_with_few_events(seed):
    rng = np.random.default_rng(seed)
    x, g, (heights, slopes) = rng.normal(size=150), np.arange(150) % 15, rng.normal(size=(2, 15))
    data = {"x": x, "g": g, "y": draw(rng, "poisson", heights[g] + (0.4 + slopes[g] / 3) * x - 3)}
    model = priorfit.fit(data, formula="y ~ s(x) + (x | g)", family="poisson")
    assert model.predict(data)["prediction"].sum() == pytest.approx(data["y"].sum())
