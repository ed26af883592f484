"""What every family must get right, and the Tweedie and Student-t families' own answers."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

import priorfit
from priorfit.core.likelihood.families import FAMILIES
from tests.support.fits import draw, field, fit, rows_of

TARGETS = {"binomial": [0, 0.3, 1], "gamma": [0.1, 1, 7.5]}


@pytest.mark.parametrize("name", FAMILIES)
def test_slope_and_curvature_are_the_deviances_finite_differences(name):
    family, step = FAMILIES[name](), 1e-5
    grid = np.meshgrid(TARGETS.get(name, [0.0, 1.0, 7.0]), np.linspace(-4, 4, 33))
    target, eta = (values.ravel() for values in grid)

    def at(eta):
        return family.derivatives(target, family.anchor(target), eta, family.shape)

    below, (_, slope, curvature, _), above = at(eta - step), at(eta), at(eta + step)
    assert_allclose(slope, (below[0] - above[0]) / (4 * step), rtol=1e-7, atol=1e-8)
    exact, curvature = (below[1] - above[1]) / (2 * step), curvature + 0 * eta
    bent = (exact > 0.02) | family.convex
    assert_allclose(curvature[bent], exact[bent], rtol=1e-7, atol=1e-8)
    assert (curvature > 0).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_deviance_is_zero_at_the_target(name):
    family, target = FAMILIES[name](), np.array([0.2, 0.9])
    eta = family.link.eta(target)
    assert_allclose(family.deviance(target, family.anchor(target), eta), 0, atol=1e-14)


def table(family, rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.normal(size=rows), rng.choice(list("abc"), rows)
    return {"x": x, "z": z, "g": g, "y": draw(rng, family, 0.5 + 0.6 * x + 0.4 * (g == "b"))}


def summaries(reply):
    return np.array([field(reply, name) for name in ("estimate", "sd", "lower", "upper")])


def test_tweedie_fits_amounts_with_zeros():
    data = {"x": [0, 0, 0, 0, 1, 1, 1, 1], "y": [0, 0, 150.5, 249.5, 0, 300.5, 0, 899.5]}
    assert_allclose(field(fit(data, family="tweedie", prior="flat")), np.log([100, 3]))


def test_tweedie_matches_statsmodels():
    data, weights = table("tweedie"), np.linspace(0.5, 3, 120)
    options = {"formula": "y ~ x + z", "family": "tweedie", "prior": "flat", "weights": "w"}
    reply = fit(data | {"w": weights}, power=1.3, **options)
    X, family = sm.add_constant(np.c_[data["x"], data["z"]]), sm.families.Tweedie(var_power=1.3)
    peer = sm.GLM(data["y"], X, family, var_weights=weights).fit(tol=1e-12)
    assert_allclose(summaries(reply)[:2], [peer.params, peer.bse], rtol=1e-5)
    assert_allclose([reply["dispersion"], reply["power"]], [peer.scale, 1.3], rtol=1e-5)
    assert_allclose(reply["metrics"]["deviance"], peer.deviance)


@pytest.mark.parametrize(("power", "noise"), [(1.15, 2.0), (1.5, 0.7), (1.8, 5.0)])
def test_the_tweedie_power_is_the_likeliest(power, noise):
    y = FAMILIES["tweedie"](power).draw(np.full(400, 3.0), noise, 1.0, np.random.default_rng(1))

    def loss(trial):
        peer = sm.families.Tweedie(var_power=trial[0])
        return -peer.loglike(y, np.full(400, y.mean()), scale=np.exp(trial[1]))

    best = minimize(loss, [power, np.log(noise)], method="Nelder-Mead").x[0]
    assert fit({"y": y}, formula="y ~ 1", family="tweedie")["power"] == pytest.approx(
        best, abs=5e-3
    )


@pytest.mark.parametrize("family", ["tweedie", "student_t"])
def test_intervals_hold_new_observations(family):
    model = priorfit.fit(table(family, 2000), family=family)
    new = table(family, 10_000, seed=1)
    found = model.predict(new)
    assert np.mean(new["y"] > found["upper"]) == pytest.approx(0.025, abs=0.008)
    assert 0.94 < np.mean((found["lower"] <= new["y"]) & (new["y"] <= found["upper"])) < 0.98
    assert (found["lower"] == 0).any() == (family == "tweedie")


@pytest.mark.parametrize(("df", "unit"), [(1, 1), (4, 1e-9), (4, 1e12), (30, 1)])
def test_student_t_maximises_the_likelihood_in_any_unit(df, unit):
    data, weights = table("student_t"), np.linspace(0.5, 3, 120)

    def loss(trial):
        mean, scale = trial[0] + trial[1] * data["x"], np.exp(trial[2]) / np.sqrt(weights)
        return -stats.t.logpdf(data["y"], df, mean, scale).sum()

    best = minimize(loss, np.zeros(3)).x
    options = {"formula": "y ~ x", "family": "student_t", "prior": "flat", "weights": "w"}
    reply = fit(data | {"y": unit * data["y"], "w": weights}, df=df, **options)
    found = [*field(reply), reply["noise_sd"]]
    assert_allclose(found, unit * np.array([*best[:2], np.exp(best[2])]), rtol=1e-5)
    assert not reply["warnings"]


@pytest.mark.parametrize("prior", [{}, {"prior": "flat"}])
@pytest.mark.parametrize(("x", "y"), [(0.0, 1e12), (30.0, 0.0)])
def test_student_t_ignores_gross_outliers_wherever_they_lie(x, y, prior):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=95)
    data = {"x": [*clean, *[x] * 5], "y": [*(3 * clean + 0.3 * rng.normal(size=95)), *[y] * 5]}
    assert field(fit(data, family="student_t", **prior))[1] == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("y", [[2.0] * 6, [0.0] * 6, [1, 3, 5, 7, 9, 11]])
def test_student_t_fits_rows_without_noise(y):
    reply = fit({"x": range(6), "y": y}, family="student_t", prior="flat")
    assert_allclose(field(reply), [y[0], y[1] - y[0]], atol=1e-9)


@pytest.mark.parametrize("family", ["tweedie", "student_t"])
@pytest.mark.parametrize("prior", ["flat", "normal", "laplace", "student_t", "l0"])
def test_a_loaded_model_updates_to_near_the_refit(family, prior):
    data, options = table(family, 400), {"family": family, "prior": prior}
    model = priorfit.load(priorfit.fit(rows_of(data, slice(300)), **options).export())
    updated, whole = model.update(rows_of(data, slice(300, None))).to_dict(), fit(data, **options)
    x, wanted = updated["coefficients"]["x"], whole["coefficients"]["x"]
    assert x["estimate"] == pytest.approx(wanted["estimate"], abs=0.4 * wanted["sd"])
    assert x["sd"] == pytest.approx(wanted["sd"], rel=0.1)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("more", [{}, {"prior": "laplace", "weights": "w"}, {"cv": {"folds": "g"}}])
def test_a_frequency_is_the_result_of_repeating_rows(family, more):
    rng = np.random.default_rng(2)
    data = table(family, 60) | {"n": rng.integers(0, 5, 60), "w": rng.uniform(1, 2, 60)}
    options = {"formula": "y ~ poly(x, 2) + z + g", "family": family, **more}
    batches = rows_of(data, slice(45)), rows_of(data, slice(45, None))
    first, later = (rows_of(one, np.arange(len(one["n"])).repeat(one["n"])) for one in batches)
    short, long = priorfit.fit(batches[0], frequency="n", **options), priorfit.fit(first, **options)
    for _ in "fit", "update":
        found, wanted = short.to_dict(), long.to_dict()
        assert found["rows"] == wanted["rows"]
        assert found.get("cv", {}).get("loss") == pytest.approx(wanted.get("cv", {}).get("loss"))
        assert_allclose(summaries(found), summaries(wanted), atol=1e-5)
        short, long = priorfit.load(short.export(rows=True)).update(batches[1]), long.update(later)


def test_huge_frequencies_are_dealt_into_folds_in_bundles():
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [9e9, 1e9, 8e9, 2e9]}
    reply = fit(data, frequency="n", prior="flat", cv={"folds": 2})
    assert (reply["rows"], reply["cv"]["loss"]) == (2e10, pytest.approx(0.125, rel=1e-3))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"frequency": "x"}, "bad_frequency"),
        ({"family": "tweedie", "power": 2}, "invalid_option"),
        ({"power": 1.5}, "invalid_option"),
        ({"family": "student_t", "df": 0}, "invalid_option"),
    ],
)
def test_bad_options_are_refused(options, code):
    with pytest.raises(priorfit.PriorfitError) as refusal:
        fit({"x": [1, 2.5, 3], "y": [1, 2, 4]}, **options)
    assert refusal.value.code == code


@pytest.mark.parametrize("seed", [288, 728])
def test_student_t_settles_on_a_table_of_more_columns_than_rows(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([2, 3, 4, 5, 6, 7, 8, 10]), rng.choice([1, 2, 3, 4, 6, 12])
    x = rng.standard_normal((columns, rows))
    y = x[0] + rng.standard_t(3, rows)
    x, y = (x.round(), y.round()) if seed == 288 else (x, y)
    reply = fit({f"x{at}": line for at, line in enumerate(x)} | {"y": y}, family="student_t")
    assert 0 < reply["noise_sd"] < 2 * y.std()


def test_student_t_gives_a_cell_with_one_outlier_an_interval_of_a_sensible_size():
    rng = np.random.default_rng(8)
    g, h = (40 * rng.random(200) ** 3).astype(int), rng.integers(4, size=200)
    data = {"g": g, "h": h, "y": rng.normal(0, 1, 40)[g] + rng.standard_t(2, 200)}
    reply = fit(data, formula="y ~ C(g) * C(h)", family="student_t")
    assert field(reply, "sd").max() < np.ptp(data["y"]) / 10


@pytest.mark.parametrize("name", FAMILIES)
def test_no_predictor_is_so_far_that_it_seems_to_fit(name):
    family, target, eta = FAMILIES[name](), np.array([0.5]), np.array([-1e5, -400, 400, 1e5])
    assert (family.derivatives(target, family.anchor(target), eta, family.shape)[0] > 10).all()
