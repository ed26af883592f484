"""Updates against one fit of all the rows, and exports against the model they came from."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import priorfit
from priorfit.errors import InvalidInput
from priorfit.model.ask.predictions import predict
from priorfit.model.export import dump_model, load_model
from priorfit.model.fitting import fit_model
from priorfit.model.updating import update_model
from priorfit.schemas.fit import FitOptions, PredictOptions, UpdateOptions
from priorfit.tables.read import from_python
from tests.support.fits import FAMILIES, columns, correlated, draw, field, fit, rows_of

PRIORS = [
    "normal",
    {"type": "normal", "scale": 0.5, "loc": 0.1},
    {"type": "normal", "lambda": 2, "standardize": True, "lower": 0},
    {"type": "laplace", "lambda": 3, "standardize": True},
    {"type": "laplace", "scale": 0.3},
    {"type": "elastic_net", "lambda": 3},
    {"type": "student_t", "scale": 0.2},
    {"type": "l0", "lambda": 4},
    "flat",
]


def history(seed, rows=48):
    rng = np.random.default_rng(seed)
    a, b, day = rng.normal(size=rows), rng.uniform(1, 3, rows), np.arange(rows)
    store = np.array(["a", "d"])[day % 2]
    store[20::3], store[30::4] = "c", "b"
    y = a + b**2 + day / 20 + (store == "c") * 2 - (store == "b") * 3 + rng.normal(size=rows)
    return {
        "a": a,
        "b": b,
        "time": 1.7e9 + 60 * day,
        "store": store,
        "w": rng.uniform(0.5, 2, rows),
        "y": y,
    }


def assert_same_model(found, expected, rtol=1e-8):
    assert list(found["coefficients"]) == list(expected["coefficients"])
    sds = np.nan_to_num(field(expected, "sd"))
    for name in ("estimate", "sd", "lower"):
        ours, theirs = field(found, name), field(expected, name)
        assert np.isclose(ours, theirs, rtol=rtol, atol=rtol * sds, equal_nan=True).all(), name
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=rtol)


@pytest.mark.parametrize("prior", PRIORS)
@settings(max_examples=5)
@given(st.integers(0, 999), st.sets(st.integers(12, 47), min_size=1, max_size=4))
def test_gaussian_updates_equal_one_fit(prior, seed, cuts):
    data, ends = history(seed), [*sorted(cuts), 48]
    options = {"formula": "y ~ a + poly(b, 2) + time + store", "weights": "w", "prior": prior}
    options["covariance"] = "model"  # a sandwich is only approximate after an update
    model = priorfit.fit(rows_of(data, slice(ends[0])), **options)
    for start, stop in pairwise(ends):
        model.update(rows_of(data, slice(start, stop)))
    assert_same_model(model.to_dict(), fit(data, **options))


@pytest.mark.parametrize("right", ["a*store + poly(time, 3)", "a*b + time"])
@pytest.mark.parametrize("prior", ["normal", {"type": "normal", "lambda": 1, "standardize": True}])
def test_row_by_row_from_a_single_row(right, prior):
    data = history(0)
    if prior != "normal":
        right = right.replace("poly(time, 3)", "time")
    model = priorfit.fit(rows_of(data, [0]), formula=f"y ~ {right}", prior=prior)
    for row in range(1, 48):
        model.update(rows_of(data, [row]))
    assert_same_model(model.to_dict(), fit(data, formula=f"y ~ {right}", prior=prior))


@pytest.mark.parametrize("seed", [5, 10, 13, 28])
def test_a_power_that_the_first_rows_leave_empty_is_not_fitted_to_rounding(seed):
    data, options = history(seed), {"formula": "y ~ a*store + poly(time, 3)", "prior": "normal"}
    model = priorfit.fit(rows_of(data, [0]), **options)
    for rows in [1], [2], [3], slice(4, None):
        model.update(rows_of(data, rows))
    assert_same_model(model.to_dict(), fit(data, **options))


@pytest.mark.parametrize("noisy", ["x", "arm", None])
def test_rows_that_come_one_at_a_time_get_a_refits_sandwich(noisy):
    rng = np.random.default_rng(0)
    x, arm = rng.exponential(size=300), rng.choice(["a", "b"], 300, p=[0.8, 0.2])
    noise = {"x": 0.3 + x, "arm": np.where(arm == "b", 3, 1), None: 1}[noisy]
    data = {"x": x, "arm": arm, "y": rng.normal(2 * x + 3 * (arm == "b"), noise)}
    model, whole = priorfit.fit(rows_of(data, slice(20))), fit(data)
    for row in range(20, 300):
        model = priorfit.load(model.export()) if row % 10 == 0 else model
        model.update(rows_of(data, slice(row, row + 1)))
    assert model.to_dict()["covariance"] == whole["covariance"] == ("robust" if noisy else "model")
    assert_allclose(field(model.to_dict(), "sd"), field(whole, "sd"), rtol=0.1)


def test_many_levels_arrive_over_time():
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(150, size=900))
    data = {
        "g": group,
        "x": rng.normal(size=900),
        "y": rng.normal(size=150)[group] + rng.normal(size=900),
    }
    model = priorfit.fit(rows_of(data, slice(200)), formula="y ~ x + C(g)")
    model.update(rows_of(data, slice(200, 600))).update(rows_of(data, slice(600, 900)))
    assert_same_model(model.to_dict(), fit(data, formula="y ~ x + C(g)"))


def test_a_baseline_stays_when_an_earlier_label_arrives():
    model = priorfit.fit({"g": ["b", "b", "c", "c"], "y": [1, 3, 6, 8]}, prior="flat")
    found = model.update({"g": ["a"], "y": [0]}).to_dict()["coefficients"]
    assert {name: entry["estimate"] for name, entry in found.items()} == pytest.approx(
        {"intercept": 2, "g[a]": -2, "g[c]": 5}
    )


@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize("prior", ["normal", "flat", {"type": "laplace", "lambda": 2}])
def test_other_families_land_within_half_an_sd(family, prior):
    rng = np.random.default_rng(0)
    X = correlated(rng, 2000, 4)
    data = columns(X + 5, y=draw(rng, family, X @ [0.6, -0.4, 0.2, 0]))
    model = priorfit.fit(rows_of(data, slice(200)), family=family, prior=prior)
    for start in range(200, 2000, 200):
        model.update(rows_of(data, slice(start, start + 200)))
    found, refit = model.to_dict(), fit(data, family=family, prior=prior)
    assert found["approximate"] is True
    assert (np.abs(field(found) - field(refit)) < field(refit, "sd") / 2).all()
    assert found.get("dispersion", 1) == pytest.approx(refit.get("dispersion", 1), rel=0.15)


def test_a_batch_may_hold_one_class():
    model = priorfit.fit(
        {"x": [0, 1, 2, 3], "y": ["no", "yes", "no", "yes"]}, family="binomial", prior="flat"
    )
    before = model.predict({"x": 1})["prediction"]
    assert model.update({"x": [1] * 50, "y": ["yes"] * 50}).predict({"x": 1})["prediction"] > before
    with pytest.raises(InvalidInput, match="'no' or 'yes'"):
        model.update({"x": [1], "y": ["maybe"]})


def test_forgetting_weighs_and_counts_earlier_rows_less():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    data = {"x": x, "y": 2 * x + rng.normal(size=2000)}
    model = priorfit.fit(rows_of(data, slice(20)), prior="flat")
    size = len(model.export())
    for start in range(20, 2000, 20):
        model.update(rows_of(data, slice(start, start + 20)), forget=0.9)
    weights = np.repeat(0.9 ** np.arange(99, -1, -1), 20)
    assert_allclose(
        field(model.to_dict()), field(fit(data | {"w": weights}, weights="w", prior="flat"))
    )
    assert model.to_dict()["rows"] == pytest.approx(weights.sum())
    assert model.to_dict()["noise_sd"] == pytest.approx(1, abs=0.15)
    assert len(model.export()) < size + 100


def exported(family="gaussian"):
    data = history(0) | {"y": draw(np.random.default_rng(0), family, history(0)["a"])}
    options = {
        "formula": "y ~ a*b + store",
        "family": family,
        "priors": {"a": {"type": "laplace", "lower": 0}},
    }
    return fit_model(from_python(data), FitOptions.model_validate(options)), from_python(data)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_model_predicts_and_updates_identically(family):
    model, table = exported(family)
    # As another language's JSON library might write it again.
    text = json.dumps(json.loads(dump_model(model)), sort_keys=True, indent=1).replace(".0,", ",")
    loaded = load_model(text.encode())
    assert loaded.to_dict() == model.to_dict()
    np.testing.assert_equal(
        predict(loaded, table, PredictOptions()), predict(model, table, PredictOptions())
    )
    one, other = (update_model(each, table, UpdateOptions()).to_dict() for each in (model, loaded))
    assert one == other


GROWING = [
    *("x * c", "poly(x, 3)", "s(x)", "s(z, by=d)", "s(z, shape=increasing)"),
    *("s(x, shape=decreasing, by=d)", "(1 + x | g)", "(1 | h)", "z:d"),
]


@settings(max_examples=25)
@given(st.sampled_from(FAMILIES), st.sets(st.sampled_from(GROWING), min_size=2, max_size=3))
@example("binomial", {"(1 | h)", "s(z, shape=increasing)"})
@example("poisson", {"s(x)", "s(z, shape=increasing)", "(1 + x | g)"})
def test_every_version_opens_as_ranges_and_levels_grow(family, terms):
    rng, reach = np.random.default_rng(0), np.linspace(1, 2, 300)
    x, z = rng.uniform(-1, 1, (2, 300)) * reach
    labels = {name: np.array(list("abcdef"))[rng.integers(3 * reach)] for name in "cgh"}
    data = {"x": x, "z": z, "d": rng.choice(["u", "v"], 300), "y": draw(rng, family, z / 2)}
    formula = "y ~ " + " + ".join(sorted(terms))
    model = priorfit.fit(rows_of(data | labels, slice(150)), formula=formula, family=family)
    for batch in slice(150, 155), slice(155, 300):
        model.update(rows_of(data | labels, batch))
        assert priorfit.load(model.export(rows=True)).to_dict() == model.to_dict()


def test_a_model_that_could_not_be_read_back_is_not_saved(http):
    x = (rng := np.random.default_rng(0)).exponential(size=50)
    data = {"x": (1e-40 * x).tolist(), "y": (1e40 * rng.normal(x, x)).tolist()}
    reply = http.post("/fit", json={"data": data, "id": "vast"})
    assert (reply.status_code, reply.json()["code"]) == (422, "out_of_range")
    assert http.get("/models/vast").status_code == 404


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-20],
        lambda text: text.replace(b'"rows":48', b'"rows":49'),
        lambda text: text.replace(b'"base64":"', b'"base64":"AAAA', 1),
        lambda text: text.replace(b'"format_version":2', b'"format_version":3'),
        lambda text: b"[]",
    ],
)
def test_a_damaged_export_is_refused(damage):
    with pytest.raises(InvalidInput):
        load_model(damage(dump_model(exported()[0])))


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_updates_go_on_after_the_baseline_is_forgotten(family):
    rng = np.random.default_rng(0)
    model = priorfit.fit(
        {"g": list("abc") * 9, "y": rng.gamma(9, 1, 27)}, prior="flat", family=family
    )
    for _ in range(50):
        model.update({"g": list("bc") * 50, "y": rng.gamma(9, 2, 100)}, forget=0.3)
    assert_allclose(model.predict({"g": ["b", "a"]})["prediction"], [18, 9], rtol=0.3)


def test_a_drifting_polynomial_keeps_its_digits():
    time = 1.7e9 + np.arange(3000.0)
    data = {"time": time, "y": np.sin(time / 90) + np.random.default_rng(0).normal(size=3000) / 9}
    options = {"formula": "y ~ poly(time, 4)", "prior": "flat"}
    model = priorfit.fit(rows_of(data, slice(20)), **options)
    for start in range(20, 3000, 20):
        model.update(rows_of(data, slice(start, start + 20)), forget=0.5)
    recent = rows_of(data | {"w": np.repeat(0.5 ** np.arange(149, -1, -1), 20)}, slice(1200, None))
    refit, last = priorfit.fit(recent, weights="w", **options), {"time": time[-1]}
    assert_allclose(model.predict(last)["prediction"], refit.predict(last)["prediction"], rtol=1e-7)


def test_a_dispersion_that_starts_at_zero_can_rise():
    first, later = [100, 101, 99, 100], [10, 50, 100, 150, 300] * 20
    options = {"formula": "y ~ 1", "family": "negative_binomial"}
    updated = priorfit.fit({"y": first}, **options).update({"y": later}).to_dict()
    assert updated["dispersion"] == pytest.approx(
        fit({"y": first + later}, **options)["dispersion"], rel=0.1
    )


@pytest.mark.parametrize("slopes", ["time:store", "poly(time, 3):store"])
@pytest.mark.parametrize("priors", [{}, {"intercept": {"type": "normal", "scale": 1e60}}])
def test_a_slope_for_each_store_on_timestamps(slopes, priors):
    data = history(0, rows=200)
    options = {"formula": f"y ~ store + {slopes}", "prior": "flat"}
    near_zero = data | {"time": data["time"] - 1.7e9}
    expected = priorfit.fit(near_zero, **options).predict(near_zero)
    if priors:
        data = data | {"time": near_zero["time"] + 1e4}
    model = priorfit.fit(rows_of(data, slice(20)), priors=priors, **options)
    model.update(rows_of(data, slice(20, None)))
    for name in ("prediction", "upper"):
        assert_allclose(model.predict(data)[name], expected[name], rtol=1e-8)


@pytest.mark.parametrize("seed", [1, 43, 56])
def test_rows_that_a_nearly_separated_fit_gets_badly_wrong_are_added(seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=40), "z": rng.normal(size=40), "g": rng.choice([*"abcdef"], 40)}
    data["y"] = 1 * (2 * data["x"] + np.sin(2 * data["z"]) + rng.logistic(size=40) > 0)
    options = {"formula": "y ~ s(z) + x * g", "family": "binomial"}
    model = priorfit.fit({name: cells[:28] for name, cells in data.items()}, **options)
    model.update({name: cells[28:] for name, cells in data.items()})
    # The two curves have different knots, so the slope is compared.
    ours, refit = (
        one.to_dict()["coefficients"]["x"] for one in (model, priorfit.fit(data, **options))
    )
    assert abs(ours["estimate"] - refit["estimate"]) < 0.02 * refit["sd"]
