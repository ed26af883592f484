"""The adaptive prior, and categories under it."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfit
from benchmarks.coverage import averaged, judge
from tests.support.fits import FAMILIES, codes, columns, correlated, draw, field, fit, rows_of


@pytest.mark.parametrize(
    ("truth", "trials", "needed"),
    [
        ("One strong effect, 100 × 50", 40, 0.85),
        ("Confounders, 200 × 60", 40, 0.85),
        ("Confounders, 100 × 30", 150, 0.91),
        ("Confounders, 1,000 × 30", 40, 0.9),
        ("Five effects, 100 × 300", 12, 0.85),
        ("Logistic, one strong effect, 400 × 40", 40, 0.85),
        ("One outlying level of 30", 40, 0.85),
        ("Levels that go with a column", 40, 0.85),
    ],
)
def test_it_covers_an_awkward_truth_and_predicts_better_than_the_pooled_ridge(
    truth, trials, needed
):
    covered, _, error, _ = averaged(judge, truth, trials, 0)
    assert covered >= needed
    assert error < averaged(partial(judge, prior="normal"), truth, trials, 0)[2]


@pytest.mark.parametrize(
    ("truth", "worse"), [("All alike, 100 × 50", 1.05), ("All alike, 100 × 200", 1.1)]
)
def test_it_costs_little_where_effects_are_alike(truth, worse):
    covered, _, error, _ = averaged(judge, truth, 12, 0)
    assert covered >= 0.9
    assert 1 + error < worse * (1 + averaged(partial(judge, prior="normal"), truth, 12, 0)[2])


def test_its_intervals_are_not_bought_with_width():
    widths = [
        averaged(partial(judge, prior=prior), "One strong effect, 100 × 50", 12, 0)[1]
        for prior in ("adaptive", "flat")
    ]
    assert widths[0] < widths[1]


def table(family, rows=150, width=6):
    rng = np.random.default_rng(1)
    X, g, h = correlated(rng, rows, width), rng.integers(12, size=rows), rng.integers(2, size=rows)
    eta = 0.3 + 0.8 * X[:, 0] - 0.2 * X[:, 1] + 0.3 * h + 2.5 * (g == 3)
    return columns(X, g=np.char.add("g", g.astype(str)), h=h == 1, y=draw(rng, family, eta))


@pytest.mark.parametrize("spelling", ["scale", "lambda"])
@pytest.mark.parametrize(
    ("family", "formula", "shape"),
    [
        *((family, "y ~ .", (150, 6)) for family in FAMILIES),
        ("gaussian", "y ~ x0 + g * C(h)", (150, 6)),
        ("gaussian", "y ~ . - g", (40, 200)),
    ],
)
def test_stating_the_reported_priors_gives_the_same_estimates(family, formula, shape, spelling):
    asked = {"data": table(family, *shape), "formula": formula, "family": family}
    reply = fit(**asked)
    _, *others = reply["coefficients"].items()
    assert {(e["prior"]["type"], e["prior"]["tuned"]) for _, e in others} == {
        ("normal", "adaptive")
    }
    stated = {name: {k: e["prior"][k] for k in ("type", "loc", spelling)} for name, e in others}
    assert_allclose(field(fit(**asked, priors=stated)), field(reply), atol=1e-5)


def test_it_takes_bounds():
    reply = fit(table("gaussian"), formula="y ~ x0 + x1", prior={"type": "adaptive", "upper": 0})
    assert reply["coefficients"]["x0"]["estimate"] == 0
    assert (field(reply, "upper")[1:] <= 0).all()


def test_a_constant_column_moves_nothing():
    data = table("gaussian")
    alone, beside = fit(data), fit(data | {"z": np.full(150, 7.0)})
    for name in ("estimate", "lower"):
        assert_allclose(field(beside, name)[:-1], field(alone, name), atol=1e-9)


def test_nearly_equal_columns_keep_their_large_effects():
    rng = np.random.default_rng(0)
    a = rng.normal(size=200)
    b = a + rng.normal(0, 0.01, 200)
    reply = fit({"a": a, "b": b, "y": 100 * (a - b) + rng.normal(0, 0.3, 200)})
    assert_allclose(field(reply)[1:], [100, -100], rtol=0.08)


def test_a_clear_difference_looks_clear(http):
    data = {"arm": ["vaccine", "placebo"], "k": [8, 162], "n": [18198, 18325]}
    asked = {"data": data, "formula": "k ~ arm", "family": "binomial", "trials": "n"}
    reply = http.post("/fit", json=asked).json()
    difference = reply["terms"]["arm"]["differences"]["vaccine"]
    assert reply["terms"]["arm"]["base"] == "placebo"
    assert_allclose([difference["estimate"], difference["sd"]], [-3, 0.36], rtol=0.05)
    assert reply["coefficients"]["arm[vaccine]"]["upper"] < -1


@pytest.mark.parametrize("levels", [5, 80])
@pytest.mark.parametrize("prior", ["adaptive", "normal"])
def test_levels_are_distances_from_their_mean(prior, levels):
    rng = np.random.default_rng(0)
    g = np.arange(6 * levels) % levels
    y = 100 * rng.normal(size=levels)[g] + rng.normal(size=len(g))
    reply = fit({"g": g, "y": y}, formula="y ~ C(g)", prior=prior)
    means, sd = np.bincount(g, y) / 6, reply["noise_sd"] / 6**0.5
    assert_allclose(field(reply), [means.mean(), *(means - means.mean())], atol=0.05)
    expected = sd * np.sqrt([1 / levels, *[1 - 1 / levels] * levels])
    assert_allclose(field(reply, "sd"), expected, rtol=0.01)


def test_a_slope_beside_its_interaction_is_the_levels_average():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=400), np.tile(["a", "b"], 200)
    data = {"x": x, "arm": arm, "y": np.where(arm == "a", 1, 3) * x + rng.normal(size=400)}
    slope = fit(data, formula="y ~ x * arm")["coefficients"]["x"]
    assert 1.8 < slope["lower"] < slope["estimate"] < slope["upper"] < 2.2


def test_pooling_a_category_biases_no_slope(public_data):
    path = public_data / "r" / "fatalities.csv"
    plain = fit(path, formula="rate ~ beertax + state")["coefficients"]["beertax"]
    assert plain["lower"] < -0.656 < plain["upper"] < 0
    assert "confounded_groups" in codes(fit(path, formula="rate ~ beertax + (1 | state)"))


@pytest.mark.parametrize("others", ["flat", "adaptive", {"type": "normal", "scale": 10}])
def test_a_category_has_the_scale_of_reml_whatever_the_other_priors(public_data, others):
    priors = {"basement": others, "uranium": others}
    formula = "log_radon ~ basement + uranium + C(county)"
    reply = fit(public_data / "r" / "radon.csv", formula=formula, priors=priors)
    assert reply["coefficients"]["county[1]"]["prior"]["scale"] == pytest.approx(0.1564, rel=0.06)


def test_an_update_equals_the_refit():
    data = table("gaussian")
    model = priorfit.fit(rows_of(data, slice(30)))
    model.update(rows_of(data, slice(30, None)))
    for name in ("estimate", "upper"):
        assert_allclose(field(model.to_dict(), name), field(fit(data), name), atol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("seed", range(3))
def test_a_chance_event_in_a_small_level_is_no_outlier(family, seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=3000), "g": rng.integers(1000, size=3000)}
    data["y"] = draw(rng, family, 0.4 * data["x"] - 3)
    found = priorfit.fit(data, formula="y ~ x + C(g)", family=family).estimates
    assert max(abs(value) for name, value in found.items() if "[" in name) < 1


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "terms", ["d0 + d1 + d2", "a + fahrenheit", "a + b + total", "a + b + s(a)"]
)
def test_columns_that_repeat_others_do_not_widen_predictions(family, terms):
    rng = np.random.default_rng(0)
    (a, b), level = rng.normal(size=(2, 300)), rng.integers(3, size=300)
    data = {"a": a, "b": b, "fahrenheit": 32 + 1.8 * a, "total": a + b}
    data |= {f"d{each}": (level == each) * 1.0 for each in range(3)}
    data["y"] = draw(rng, family, 0.5 * a - 0.3 * b + 0.4 * level)

    def width(**options):
        model = priorfit.fit(data, formula=f"y ~ {terms}", family=family, **options)
        found = model.predict(data)
        return np.mean(np.subtract(found["mean_upper"], found["mean_lower"]))

    assert width() == pytest.approx(width(prior={"type": "normal", "scale": 10}), rel=0.2)
