"""Pooled groups, against lme4's answers and closed forms."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import priorfit
from benchmarks.coverage import averaged, judge
from tests.support.fits import FAMILIES, codes, draw, field, fit, rows_of


@pytest.mark.parametrize("name", ["sleepstudy", "radon", "cbpp", "dyestuff2"])
def test_the_answers_of_lme4(public_data, service, name):
    theirs = json.loads((public_data / "r" / "answers.json").read_text())[name]
    asked = {"formula": theirs["formula"], "prior": "flat", **theirs.get("options", {})}
    with priorfit.Client(service.url) as client:
        ours = client.fit(public_data / "r" / theirs["file"], **asked).to_dict()
    for key, entry in theirs["coefficients"].items():
        assert abs(ours["coefficients"][key]["mean"] - entry["estimate"]) < 0.1 * entry["sd"]
    [(term, expected)] = theirs["terms"].items()
    for effect, sd in expected["sd"].items():
        found = ours["terms"][term]["sd"][effect]
        assert found["lower"] <= sd <= found["upper"]
        assert abs(found["estimate"] - sd) < (0.15 * sd or 0.4 * theirs["noise_sd"])
    assert abs(ours["terms"][term].get("correlation", 0) - expected.get("correlation", 0)) < 0.05


def test_a_new_subject_has_a_slope_of_its_own(public_data):
    formula = "Reaction ~ Days + (Days | Subject)"
    model = priorfit.fit(public_data / "r" / "sleepstudy.csv", formula=formula)
    new = model.predict({"Days": [0, 9], "Subject": ["new", "new"]})
    assert_allclose((new["upper"] - new["lower"]) / 2, [71, 131], rtol=0.1)


def test_few_groups_give_the_classical_t_intervals():
    y = np.add.outer([10, 20, 30, 40], [-1, 0, 1]).ravel()
    model = priorfit.fit({"g": list("aaabbbcccddd"), "y": y}, formula="y ~ (1 | g)")
    reach = stats.t.ppf(0.975, 3) * np.std([10, 20, 30, 40], ddof=1)
    new, intercept = model.predict({"g": ["e"]}), model.to_dict()["coefficients"]["intercept"]
    assert new["upper"][0] - 25 == pytest.approx(reach * 1.25**0.5, rel=0.03)
    assert intercept["upper"] - 25 == pytest.approx(reach / 2, rel=0.03)


def test_a_new_group_after_four_is_covered():
    assert averaged(judge, "A new group, after four", 100, 0)[3] >= 0.93


def test_one_row_a_group():
    data = {"g": list("abcdefgh"), "x": range(1, 9), "y": [3, 3, 8, 7, 12, 11, 17, 15]}
    assert "one_row_a_group" in codes(fit(data, formula="y ~ x + (1 | g)"))


def table(family="gaussian", rows=600):
    rng = np.random.default_rng(2)
    g, h, (x, z, t) = (
        rng.integers(40, size=rows),
        rng.integers(6, size=rows),
        rng.normal(size=(3, rows)),
    )
    u = rng.normal(0, [0.6, 0.3], (40, 2))
    eta = 0.2 + u[g, 0] + (0.4 + u[g, 1]) * x + 0.1 * h + 0.4 * np.sin(2 * t)
    return {"g": g, "h": h, "x": x, "z": z, "t": t, "y": draw(rng, family, eta)}


@pytest.mark.parametrize("groups", ["(x | g)", "(x || g)", "(1 | g) + (1 | h)", "(1 | h/g)"])
def test_the_estimates_are_hendersons_at_the_reported_variances(groups):
    data = table()
    reply = fit(data, formula=f"y ~ x + {groups}", prior="flat")
    V = reply["noise_sd"] ** 2 * np.eye(600)
    for name, term in reply["terms"].items():
        labels = [data[column] for column in name.split("| ")[1].rstrip(")").split(":")]
        same = np.all([label[:, None] == label for label in labels], axis=0)
        sds = np.array([sd["estimate"] for sd in term["sd"].values()])
        Z = np.column_stack([np.ones(600), data["x"]])[:, : len(sds)] * sds
        correlation = np.where(np.eye(len(sds)), 1, term.get("correlation", 0))
        V += same * (Z @ correlation @ Z.T)
    X = np.column_stack([np.ones(600), data["x"]])
    weighted = np.linalg.solve(V, X).T
    assert_allclose(
        field(reply)[:2], np.linalg.solve(weighted @ X, weighted @ data["y"]), atol=1e-4
    )


def test_a_slope_far_from_its_origin_changes_no_prediction():
    data = table()
    one, other = (
        priorfit.fit(d, formula="y ~ x + (x | g)").predict(d)
        for d in (data, data | {"x": 20_000 + 30 * data["x"]})
    )
    assert_allclose(one["prediction"], other["prediction"], atol=1e-3)
    assert_allclose(one["mean_upper"], other["mean_upper"], atol=0.02)


@pytest.mark.parametrize("family", [*FAMILIES, "tweedie", "student_t"])
def test_a_lasso_a_bound_a_smooth_and_groups_in_one_fit(family):
    data = table(family)
    priors = {"z": {"type": "laplace", "lambda": 200}, "x": {"type": "adaptive", "lower": 0}}
    asked = {"formula": "y ~ x + z + s(t) + (x | g)", "family": family, "priors": priors}
    model = priorfit.fit(rows_of(data, slice(400)), **asked, cv={"folds": 2})
    model = priorfit.load(model.export(rows=True))
    model.update(rows_of(data, slice(400, None)))
    reply = model.to_dict()
    assert reply["coefficients"]["z"]["estimate"] == 0
    assert 0 < reply["coefficients"]["x"]["lower"] < 0.4 < reply["coefficients"]["x"]["upper"]
    sd = reply["terms"]["(1 + x | g)"]["sd"]["intercept"]
    assert sd["lower"] < 0.6 < sd["upper"]


def test_a_scale_can_be_stated_and_nothing_else():
    asked = {"data": table(), "formula": "y ~ x + (x | g)"}
    reply = fit(**asked, priors={"(x|g)": {"type": "normal", "scale": 0.01}})
    assert reply["terms"]["(1 + x | g)"]["sd"]["x"]["estimate"] == pytest.approx(0.01)
    assert abs(field(reply)[2:]).max() < 0.01
    for priors in {"(x | g)": "laplace"}, {"g[1]": "flat"}:
        with pytest.raises(priorfit.PriorfitError, match="brings its own prior"):
            fit(**asked, priors=priors)


@pytest.mark.parametrize("right", ["x * g + (1 | g)", "(1 | g) + (1 + x | g)"])
def test_levels_that_have_an_effect_twice_are_refused_by_their_terms(right):
    data = {"x": [1, 2, 4, 3, 5, 7], "g": list("aabbcc"), "y": [2, 5, 3, 9, 4, 1]}
    with pytest.raises(priorfit.InvalidInput, match=r"terms .*'\(1 \| g\)'.* Keep one"):
        priorfit.fit(data, formula=f"y ~ {right}")


def test_a_slope_of_labels_is_refused_with_what_to_write():
    data = {"arm": ["low", "high"] * 4, "shop": list("aabbccdd"), "y": range(8)}
    with pytest.raises(priorfit.InvalidInput, match=r"holds labels.*\(1 \| shop/arm\)"):
        priorfit.fit(data, formula="y ~ (0 + arm | shop)")


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_repeated_rows_that_the_groups_fit_exactly(family):
    data = {"x": [1, 2, 4, 3, 5] * 3, "g": list("aabcd") * 3, "y": [2, 5, 3, 9, 4] * 3}
    model = priorfit.fit(data, formula="y ~ x + (x | g)", family=family)
    assert model.predict(data)["prediction"] == pytest.approx(data["y"], rel=1e-4)


def test_an_overshooting_step_does_not_inflate_the_groups():
    """The fit starts at far too small a dispersion, where a large count has little curvature."""
    random = np.random.default_rng(2)
    groups = random.zipf(1.3, 6000) % 1000
    counts = random.negative_binomial(
        0.3, 0.3 / (0.3 + np.exp(random.normal(0, 0.5, 1000))[groups])
    )
    reply = fit(data={"g": groups, "y": counts}, formula="y ~ (1 | g)", family="negative_binomial")
    assert reply["terms"]["(1 | g)"]["sd"]["intercept"]["estimate"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("family", "groups"), [("gaussian", 6), ("gaussian", 80), ("poisson", 80)])
def test_slopes_far_from_zero_fit_as_they_do_about_it(family, groups):
    rng, g, far = np.random.default_rng(0), np.arange(1200) % groups, 1e7
    x, (heights, slopes) = rng.normal(size=1200), rng.normal(0.3, 0.5, (2, groups))
    curve = heights[g] + slopes[g] * x
    y = rng.poisson(np.exp(curve)) if family == "poisson" else rng.normal(curve)

    def answers(origin):
        data = {"x": x + origin, "g": g, "y": y}
        model = priorfit.fit(rows_of(data, slice(900)), formula="y ~ x + (x | g)", family=family)
        model = priorfit.load(model.export(rows=True)).update(rows_of(data, slice(900, None)))
        reply, found = model.to_dict(), model.predict({"x": [origin + 1] * 2, "g": [3, -1]})
        sds, slope = reply["terms"]["(1 + x | g)"]["sd"], reply["coefficients"]["x:g[3]"]
        height = model.contrast(coefficients={"g[3]": 1, "x:g[3]": origin})["difference"]
        assert_allclose(model.draws(2000)["g[3]"].std(), reply["coefficients"]["g[3]"]["sd"], 0.1)
        if origin:
            assert_allclose(
                [*sds["intercept"].values()], np.multiply([*sds["x"].values()], far), 1e-4
            )
        summaries = [one[key] for one in (slope, height) for key in ("estimate", "sd")]
        return [*sds["x"].values(), *summaries, *found["prediction"], *found["mean_upper"]]

    assert_allclose(answers(far), answers(0), rtol=5e-3)


@pytest.mark.parametrize(("family", "slopes"), [("gamma", 0.0), ("gamma", 0.3), ("tweedie", 0.3)])
def test_amounts_in_groups_far_apart_find_their_slopes_at_any_origin(family, slopes):
    """Their first expansion suggests a correlation near 1, from which Σ has to turn."""
    rng, g = np.random.default_rng(1), np.arange(2400) % 120
    x, effects = rng.normal(size=2400), rng.normal(size=(2, 120))
    y = draw(rng, family, 1 + 2 * effects[0, g] + (0.5 + slopes * effects[1, g]) * x)

    def scale(origin):
        reply = fit({"x": x + origin, "g": g, "y": y}, formula="y ~ x + (x | g)", family=family)
        return reply["terms"]["(1 + x | g)"]["sd"]["x"]["estimate"]

    assert scale(50) == pytest.approx(scale(0), rel=0.02)
    assert scale(0) == pytest.approx(slopes, abs=0.08)


def test_a_long_panel_of_two_times_far_from_zero():
    rng, (g, x) = np.random.default_rng(0), np.divmod(np.arange(3000), 2)
    data = {"x": x + 1e7, "g": g // 10, "y": rng.normal(rng.normal(size=150)[g // 10] * x)}
    found = fit(data, formula="y ~ x + (x | g)")["terms"]["(1 + x | g)"]["sd"]["x"]
    assert found["lower"] < 1 < found["upper"] < 1.3


@pytest.mark.parametrize("amounts", [30, 250])
def test_tweedie_bands_cover_where_most_levels_have_no_amount(amounts):
    rng = np.random.default_rng(0)
    g, x = rng.integers(700, size=5000), rng.normal(size=5000)
    mean = 100 * np.exp(0.4 * x + rng.normal(0, 0.5, 700)[g])
    noise = 2 * np.sqrt(mean).sum() / amounts
    y = rng.gamma(rng.poisson(2 * np.sqrt(mean) / noise), noise * np.sqrt(mean) / 2)
    data = {"x": x, "g": g, "y": y}
    model = priorfit.fit(data, formula="y ~ x + (1 | g)", family="tweedie", power=1.5)
    found = model.predict(data)
    assert np.mean((found["mean_lower"] < mean) & (mean < found["mean_upper"])) > 0.92
    assert 0.5 < model.to_dict()["dispersion"] / noise < 2


@pytest.mark.parametrize("seed", range(3))
def test_tweedie_groups_far_apart_do_not_pass_for_noise(seed):
    rng, g = np.random.default_rng(seed), np.arange(400) % 100
    x = rng.normal(size=400)
    y = draw(rng, "tweedie", 0.5 * x + rng.normal(0, 2, 100)[g])
    reply = fit({"x": x, "g": g, "y": y}, formula="y ~ x + (x | g)", family="tweedie", power=1.5)
    assert reply["dispersion"] == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(
    ("term", "groups", "rows", "level", "sds", "glmer_nb"),
    [
        ("(x | g)", 50, 250, 1, (0.5, 0.3), 0.5076),
        ("(1 | g)", 100, 300, 3, (1, 0), 0.4918),
        ("(1 | g)", 30, 150, 2, (1, 0), 0.3731),
    ],
)
def test_a_negative_binomial_has_the_dispersion_of_lme4(term, groups, rows, level, sds, glmer_nb):
    rng, g = np.random.default_rng(0), np.arange(rows) % groups
    x, (slopes, heights) = rng.normal(size=rows), rng.normal(size=(2, groups))[:, g]
    y = draw(rng, "negative_binomial", level + (0.5 + sds[1] * slopes) * x + sds[0] * heights)
    reply = fit({"x": x, "g": g, "y": y}, formula=f"y ~ x + {term}", family="negative_binomial")
    assert reply["dispersion"] == pytest.approx(glmer_nb, rel=0.05)


@pytest.mark.parametrize("origin", [0, 10])
@pytest.mark.parametrize("seed", range(4))
def test_a_faint_slope_does_not_widen_the_groups_heights(seed, origin):
    rng, g = np.random.default_rng(seed), np.arange(1500) % 300
    x = rng.normal(size=1500)
    data = {"x": x + origin, "g": g, "y": 0.5 * x + rng.normal(size=300)[g] + rng.normal(size=1500)}

    def width(term):
        found = priorfit.fit(data, formula=f"y ~ x + {term}").predict({"x": origin, "g": -1})
        return found["mean_upper"] - found["mean_lower"]

    assert_allclose(width("(x | g)"), width("(1 | g)"), rtol=0.02)
