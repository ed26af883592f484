"""Crossed and nested terms with many levels, against the dense Cholesky factor."""

import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfit
from priorfit.core.linalg import levels
from priorfit.core.solve import corners, subsets
from priorfit.design import layout
from priorfit.limits import Limits
from priorfit.model import report
from priorfit.model.ask import sampling
from priorfit.model.export import dump_model, pack_model, unpack_model
from priorfit.model.fitting import fit_model
from priorfit.schemas.fit import FitOptions
from priorfit.tables.read import from_python
from tests.support.fits import draw, field, fit, rows_of


def table(rows, long, short, family="gaussian", communities=1):
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(long, size=rows), rng.integers(short, size=rows), rng.normal(2, 1, rows)
    h = np.where(rng.random(rows) < 0.95, h - h % communities + g % communities, h) % short
    eta = (0.3 + rng.normal(0, 0.2, long)[g]) * x + rng.normal(-0.6, 0.5, long)[g]
    y = draw(rng, family, eta + rng.normal(0, 0.8, short)[h])
    return {"g": g, "h": h, "above": g % short, "k": rng.integers(70, size=rows), "x": x, "y": y}


@pytest.fixture
def sparse(monkeypatch):
    """Call it to take the path of large models from then on."""

    def switch(probes=False):
        monkeypatch.setattr(layout, "ALWAYS_DENSE", 0)
        monkeypatch.setattr(layout, "FEW_CELLS", 0)
        monkeypatch.setattr(levels, "MOST_DENSE", 0 if probes else levels.MOST_DENSE)

    return switch


@pytest.mark.parametrize("probes", [False, True])
@pytest.mark.parametrize(
    ("formula", "shape", "options"),
    [
        ("(1 | g) + (1 | h)", (1500, 400, 150), {}),
        ("(1 | g) + (1 | h)", (4000, 300, 100, "binomial"), {"family": "binomial"}),
        ("C(g) + C(h)", (5000, 300, 100, "gaussian", 10), {}),
        ("C(g) + C(h)", (4000, 300, 100), {"prior": "flat"}),
        ("(1 | above/g)", (2000, 400, 100), {"priors": {"x": {"type": "flat", "upper": 0.3}}}),
        ("(x | g) + (x || h) + (1 | k)", (4000, 200, 70), {}),
    ],
)
def test_approximate_variances_are_within_five_percent(sparse, formula, shape, options, probes):
    data = table(*shape)
    asked = {"formula": f"y ~ x + {formula}", "covariance": "model", **options}
    exact = priorfit.fit(data, **asked)
    sparse(probes)
    model = priorfit.load(priorfit.fit(data, **asked).export())
    ours, theirs = model.to_dict(), exact.to_dict()
    assert ours["posterior"] == "approximate_variances"
    assert (abs(field(ours) - field(theirs)) < 0.05 * field(theirs, "sd")).all()
    assert_allclose(field(ours, "sd") ** 2, field(theirs, "sd") ** 2, rtol=0.05)
    new = rows_of(data, slice(200)) | {"h": data["h"][200:400]}
    widths = [(p["mean_upper"] - p["mean_lower"]) for p in (model.predict(new), exact.predict(new))]
    assert_allclose(*widths, rtol=0.05)
    assert ours == fit(data, **asked)


def test_an_update_outgrows_the_dense_form_and_equals_the_refit():
    data, formula = table(12_000, 2_500, 500), "y ~ x + (1 | g) + (1 | h)"
    model = priorfit.fit(rows_of(data, slice(60)), formula=formula)
    for rows in slice(60, 300), slice(300, 9000), slice(9000, None):
        model.update(rows_of(data, rows))
        model = priorfit.load(model.export())
    ours, theirs = model.to_dict(), fit(data, formula=formula)
    assert_allclose(field(ours), field(theirs), atol=1e-5)
    assert_allclose(field(ours, "sd"), field(theirs, "sd"), rtol=1e-3)


def test_an_update_of_many_logistic_groups_has_the_means_and_the_scale_of_the_refit():
    """The few rows that the model holds must not skew their own levels for all the others."""
    data, asked = table(60_100, 10_000, 1, "binomial"), {"family": "binomial"}
    model = priorfit.fit(rows_of(data, slice(100, None)), formula="y ~ x + (1 | g)", **asked)
    model.update(rows_of(data, slice(100)))
    ours, theirs = model.to_dict(), fit(data, formula="y ~ x + (1 | g)", **asked)
    assert (abs(field(ours, "mean") - field(theirs, "mean")) < 0.04 * field(theirs, "sd")).all()
    scales = (each["terms"]["(1 | g)"]["sd"]["intercept"]["estimate"] for each in (ours, theirs))
    assert_allclose(*scales, rtol=3e-3)


def test_the_service_takes_more_levels_than_its_limits_on_coefficients(service):
    data = table(90_000, 30_000, 3_000, "poisson")
    asked = {"formula": "y ~ x + (1 | g) + (1 | h)", "family": "poisson"}
    with priorfit.Client(service.url) as client:
        model = client.fit(rows_of(data, slice(100, None)), **asked)
        model.update(new := rows_of(data, slice(100)))
        sd, found = model.to_dict()["terms"]["(1 | h)"]["sd"]["intercept"], model.predict(new)
    assert sd["estimate"] == pytest.approx(0.8, rel=0.05)
    assert (np.array(found["mean_lower"]) < found["prediction"]).all()


def test_levels_under_a_lasso_count_as_dense():
    limits, data = Limits(max_coefficients=100), table(2000, 300, 2)
    assert fit(data, formula="y ~ C(g)", limits=limits)["posterior"] == "gaussian"
    with pytest.raises(priorfit.PriorfitError, match="dense coefficients"):
        fit(data, formula="y ~ C(g)", prior="laplace", limits=limits)


def test_a_row_of_crossed_levels_has_the_same_band_alone(sparse):
    sparse()
    model = priorfit.fit(table(2000, 200, 70), formula="y ~ x + (x | g) + (1 | h)")
    rows = {"x": np.array([1.0, 2, 3]), "g": np.array([5, -1, -1]), "h": np.array([7, 7, -1])}
    alone = [model.predict(rows_of(rows, [row]))["mean_upper"][0] for row in range(3)]
    assert_allclose(alone, model.predict(rows)["mean_upper"], rtol=1e-12)


def test_slopes_by_plain_levels_count_as_dense_under_a_prior_with_a_corner():
    asked = {"prior": "laplace", "limits": Limits(max_coefficients=4000)}
    with pytest.raises(priorfit.PriorfitError, match=r"\(1 \+ x \| g\)"):
        fit(table(20_000, 3_000, 2), formula="y ~ x * C(g)", **asked)


@pytest.mark.parametrize("prior", ["flat", {"type": "normal", "lambda": 2}])
def test_stated_priors_on_many_slopes_give_the_dense_answer(sparse, prior):
    data, asked = table(2000, 100, 2), {"formula": "y ~ x * C(g)", "prior": prior}
    exact = fit(data, covariance="model", **asked)
    sparse()
    by_levels = fit(data, covariance="model", **asked)
    assert by_levels["posterior"] == "approximate_variances"
    assert list(by_levels["coefficients"]) == list(exact["coefficients"])
    assert_allclose(field(by_levels, "estimate"), field(exact, "estimate"), atol=1e-7)
    assert_allclose(field(by_levels, "sd"), field(exact, "sd"), rtol=1e-3)


@pytest.mark.parametrize("confounding", [0, 1])
def test_many_tuned_slopes_are_covered_far_from_zero(confounding):
    rng, g = np.random.default_rng(0), np.arange(10_000) % 1000
    heights, slopes = rng.normal(size=1000), rng.normal(1, 0.3, 1000)
    x = rng.normal(confounding * heights[g])
    curve = heights[g] + slopes[g] * x
    data = {"x": x + 2020, "g": g, "y": rng.normal(curve)}
    model = priorfit.fit(data, formula="y ~ x * C(g)")
    reply, found = model.to_dict(), model.predict(data)
    slope = reply["coefficients"]["x"]
    assert slope["lower"] < slopes.mean() < slope["upper"] < slope["lower"] + 0.06
    assert 0.93 < np.mean((found["mean_lower"] < curve) & (curve < found["mean_upper"])) < 0.97
    assert "x:g[7]" in reply["coefficients"]
    assert not reply["warnings"]
    updated = priorfit.load(model.export()).update(rows_of(data, slice(50)))
    assert updated.to_dict()["rows"] == 10_050


@pytest.mark.parametrize("term", ["g", "(1 | g)", "(1 | g:h)"])
def test_a_label_in_another_case_is_found_among_many(term):
    data = table(3000, 1000, 2)
    data["g"] = [f"Straße {number}" for number in data["g"]]
    model = priorfit.fit(data, formula=f"y ~ {term}")
    with pytest.raises(priorfit.PriorfitError, match="differs only in case"):
        model.predict({"g": [data["g"][0].upper()], "h": [0]})


@pytest.mark.parametrize(("term", "family"), [("(x | g)", "gaussian"), ("C(g)", "poisson")])
def test_questions_draw_only_the_levels_that_they_need(monkeypatch, term, family):
    data = table(3000, 600, 2, family)
    model = priorfit.fit(data, formula=f"y ~ x + {term}", family=family)
    one, other = rows_of(data, slice(3)), rows_of(data, slice(3, 5))

    def answers():
        by_rows = model.contrast(one, other)["difference"]
        named = model.contrast(coefficients={"x": 1, f"g[{data['g'][0]}]": 1})["difference"]
        spreads = np.std(model.predict(one, draws=3000)["draws"], axis=1)
        return [by_rows["sd"], by_rows["upper"] - by_rows["lower"], *named.values(), *spreads]

    monkeypatch.setattr(sampling, "FEW_CELLS", np.inf)
    from_all = answers()
    monkeypatch.setattr(sampling, "FEW_CELLS", 0)
    assert_allclose(answers(), from_all, rtol=0.08)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 3) * C(g)", "y ~ C(g) + x:C(g)"])
def test_many_tuned_curves_in_years_answer_as_a_plain_category_does(formula):
    rng, g = np.random.default_rng(0), np.append(np.arange(6000) % 600, 7)
    x, (heights, slopes) = rng.normal(size=len(g)), rng.normal(1, 0.3, (2, 600))
    y, sds = rng.normal(heights[g] + slopes[g] * x, 0.5), []
    for origin in 0, 2020:
        model = priorfit.fit({"x": x + origin, "g": g, "y": y}, formula=formula)
        typical = model.contrast({"x": [origin + 1]}, {"x": [origin]})["difference"]
        commonest = model.contrast({"x": [origin + 1], "g": [7]}, {"x": [origin], "g": [7]})
        assert typical == commonest["difference"]
        sds.append(typical["sd"])
    assert_allclose(*sds, rtol=0.05)


@pytest.mark.parametrize(
    ("terms", "family", "options"),
    [
        ("x + C(g)", "gaussian", {}),
        ("x + C(g)", "gaussian", {"prior": "flat", "level": 0.8}),
        ("x + C(g)", "gaussian", {"prior": {"type": "laplace", "lambda": 1}}),
        ("x + (x | g) + (1 | h)", "binomial", {}),
        ("x + (1 | g)", "poisson", {"cluster": "k"}),
        ("x + (1 | g)", "gaussian", {"posterior": False}),
    ],
)
def test_levels_that_a_reply_leaves_out_have_the_same_summaries(
    monkeypatch, sparse, terms, family, options
):
    sparse()
    data, asked = table(3000, 200, 70, family), {"formula": f"y ~ {terms}", "family": family}
    listed = priorfit.fit(data, **asked, **options).coefficients()
    monkeypatch.setattr(report, "MOST_LISTED", 100)
    derived = priorfit.load(priorfit.fit(data, **asked, **options).export()).coefficients()
    for name in report.SUMMARIES:
        assert_allclose(derived[name], listed[name], atol=1e-3 if "cluster" in options else 1e-12)


def test_a_model_that_is_packed_in_several_frames_comes_back_whole():
    options = FitOptions(formula="y ~ x + (1 | g)")
    model = fit_model(from_python(table(60_000, 20_000, 2)), options)
    packed = pack_model(model)
    assert len(packed) > 2**20
    assert json.loads(dump_model(unpack_model(packed, Limits()))) == json.loads(dump_model(model))


@pytest.mark.parametrize(
    ("family", "right"),
    [("gaussian", "C(g)"), ("gaussian", "x + z + C(g) + (1 | h)"), ("gamma", "x + z + C(g)")],
)
def test_batches_of_levels_find_the_subset_that_a_tableau_does(monkeypatch, family, right):
    rng = np.random.default_rng(0)
    g, h, (x, z) = np.arange(3000) % 200, rng.integers(70, size=3000), rng.normal(size=(2, 3000))
    y = draw(rng, family, x / 2 + (g < 40) * rng.normal(size=200)[g])
    data, prior = {"g": g, "h": h, "x": x, "z": z, "y": y}, {"type": "l0", "lambda": 5}
    options = {"formula": f"y ~ {right}", "family": family, "prior": prior, "posterior": False}
    swept = fit(data, **options)["metrics"]
    monkeypatch.setattr(subsets, "MANY_LEVELS", 100)
    monkeypatch.setattr(subsets, "Tableau", None)
    assert fit(data, **options)["metrics"] == pytest.approx(swept, rel=1e-4)


def test_a_subset_beside_many_levels_takes_memory_in_proportion():
    data = table(30_000, 10_000, 2) | {"z": np.random.default_rng(1).normal(size=30_000)}
    tracemalloc.start()
    model = fit(data, formula="y ~ x + z + (1 | g)", prior={"type": "l0", "max_nonzero": 1})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model["coefficients"]["z"]["estimate"] == 0
    assert model["coefficients"]["x"]["estimate"] == pytest.approx(0.3, abs=0.03)
    assert peak < 150e6  # A square of the levels would take 700 MB.


@pytest.mark.parametrize(
    ("family", "right", "prior"),
    [
        ("gaussian", "C(g)", {"type": "laplace", "lambda": 0.001}),  # its minima are tied
        ("gaussian", "x + C(g) + C(h)", {"type": "laplace", "lambda": 2, "loc": 0.1, "upper": 1}),
        ("gaussian", "poly(x, 3) + C(g)", "laplace"),
        ("gaussian", "C(g) + C(parent)", {"type": "laplace", "lambda": 0.01}),
        ("gaussian", "C(g) + C(parent)", {"type": "elastic_net", "lambda": 1e-4}),
        ("gaussian", "C(g) + C(parent)", {"type": "normal", "lambda": 1e-3, "upper": 0.1}),
        ("binomial", "x + C(g)", {"type": "elastic_net", "lambda": 0.5}),
        ("poisson", "x + C(g)", {"type": "normal", "lambda": 1, "lower": 0}),
    ],
)
def test_corners_on_many_levels_agree_with_the_active_set(monkeypatch, family, right, prior):
    rng = np.random.default_rng(0)
    g, h, x = np.arange(6000) % 600, rng.integers(70, size=6000), rng.normal(size=6000)
    data = {"g": g, "h": h, "x": x, "y": draw(rng, family, x / 2 + rng.normal(size=600)[g])}
    data["parent"] = g // 4
    options = {"formula": f"y ~ {right}", "family": family, "prior": prior, "posterior": False}
    with monkeypatch.context() as patch:
        patch.setattr(corners, "ActiveSet", None)
        projected = fit(data, **options)["metrics"]
    monkeypatch.setattr(corners, "MANY_CORNERS", np.inf)
    assert projected == pytest.approx(fit(data, **options)["metrics"], rel=1e-7)
