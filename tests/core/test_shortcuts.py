"""The shortcuts that only large tables take end where the long way does."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import priorfit
from priorfit.core.likelihood import outlying
from priorfit.core.linalg import basis, blocked, factors, gram, orthogonal, rearranged
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.solve import corners, heavy_tails, problem, starts
from priorfit.core.tuning import estimate, paths, validation
from priorfit.errors import InvalidInput
from priorfit.limits import Limits
from tests.core.test_optimality import deviance_gradient, subgradient
from tests.support.fits import columns, correlated, draw, field, fit, rows_of


def assert_optimal(reply, X, y):
    design = np.column_stack([np.ones(len(y)), X])
    centred = design - np.append(0, X.mean(axis=0))
    force = -deviance_gradient(reply, design, y, 1, 0)
    low, high = np.array([subgradient(entry, 1) for entry in reply["coefficients"].values()]).T
    slack = 1e-6 * np.linalg.norm(centred, axis=0)
    assert (force >= low - slack).all()
    assert (force <= high + slack).all()


def sparse_table(seed, family, rows, width, rho=0.5):
    rng = np.random.default_rng(seed)
    X = correlated(rng, rows, width, rho)
    return X + rng.normal(size=width), draw(rng, family, X[:, :80:8] @ rng.normal(size=10) / 4)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("gaussian", {"type": "laplace", "lambda": 30}),
        ("gaussian", {"type": "laplace", "lambda": 1e-3}),
        ("gaussian", {"type": "elastic_net", "lambda": 10, "lower": 0}),
        ("binomial", {"type": "laplace", "lambda": 5}),
        ("poisson", {"type": "laplace", "lambda": 20, "upper": 0.05}),
    ],
)
def test_a_wide_table(order, family, prior):
    X, y = sparse_table(0, family, 100, 2_500, 0.9)
    reply = fit(X=np.asarray(X, order=order), y=y, family=family, prior=prior, posterior=False)
    assert 0 < np.count_nonzero(field(reply)) < 400
    assert_optimal(reply, X, y)


@pytest.fixture
def narrowings(monkeypatch):
    """The number of columns in each narrower problem that is made."""
    sizes, narrowed = [], starts._narrowed
    monkeypatch.setattr(
        starts, "_narrowed", lambda *args: sizes.append(len(args[1])) or narrowed(*args)
    )
    return sizes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("family", "width"), [("gaussian", 300), ("binomial", 120), ("poisson", 120)]
)
def test_a_tall_lasso_on_the_columns_in_play(narrowings, order, family, width):
    X, y = sparse_table(2, family, 21_000, width)
    options = {"X": np.asarray(X, order=order), "y": y, "family": family}
    prior = {"type": "laplace", "lambda": 1_000}
    reply = fit(
        **options, prior=prior, priors={"x1": {"type": "normal", "lambda": 1}}, posterior=False
    )
    assert 0 < narrowings[0] < width / 2
    assert_optimal(reply, X, y)
    whole = fit(**options, prior=prior, priors={"x1": {"type": "normal", "lambda": 1}})
    assert_allclose(field(reply), field(whole), atol=1e-8)
    assert reply["metrics"] == pytest.approx(whole["metrics"], rel=1e-9)


@pytest.mark.parametrize(("family", "width"), [("gaussian", 300), ("binomial", 120)])
def test_columns_that_were_wrongly_left_out_come_back(narrowings, monkeypatch, family, width):
    monkeypatch.setattr(starts, "WITHIN_REACH", 1.5)
    monkeypatch.setattr(starts, "SAMPLE_LEEWAY", 1e3)
    X, y = sparse_table(3, family, 21_000, width, 0.8)
    strength = 600 if family == "gaussian" else 200
    prior = {"type": "laplace", "lambda": strength}
    reply = fit(X=X, y=y, family=family, prior=prior, posterior=False)
    assert len(narrowings) > 1
    assert_optimal(reply, X, y)


@pytest.mark.parametrize("columns_are", ["plain", "collinear", "huge", "tiny"])
def test_a_single_precision_curvature_changes_no_answer(columns_are):
    X, y = sparse_table(0, "binomial", 4_000, 80)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1] if columns_are == "collinear" else X[:, 1]
    X[:, 2] *= {"huge": 1e30, "tiny": 1e-30}.get(columns_are, 1)
    prior = {"type": "normal", "lambda": 1e-3, "standardize": True}
    rough, exact = (
        fit(X=X, y=y, family="binomial", prior=prior, posterior=p) for p in (False, True)
    )
    assert_allclose(field(rough), field(exact), rtol=1e-8)
    assert rough["metrics"] == pytest.approx(exact["metrics"], rel=1e-10)


@pytest.mark.parametrize(
    ("family", "rows", "width", "tolerance"),
    [("gaussian", 100, 2_500, 1e-8), ("gaussian", 2_000, 260, 1e-8), ("poisson", 4_000, 80, 1e-3)],
)
def test_a_lasso_path_scores_as_separate_fits_do(family, rows, width, tolerance):
    X, y = sparse_table(4, family, rows, width)
    folds, shared = np.arange(rows) % 3, {"family": family, "posterior": False}
    path = fit(columns(X, y=y, f=folds), prior="laplace", cv={"folds": "f"}, **shared)["cv"]["path"]
    for point in path[5::6]:
        prior, total = {"type": "laplace", "lambda": point["lambda"], "standardize": True}, 0
        for held in (folds == fold for fold in range(3)):
            weights = field(fit(X=X[~held], y=y[~held], prior=prior, **shared))
            eta, seen = weights[0] + X[held] @ weights[1:], y[held]
            counted = 2 * (seen * (np.log(np.maximum(seen, 1)) - eta - 1) + np.exp(eta))
            total += ((seen - eta) ** 2 if family == "gaussian" else counted).sum()
        assert_allclose(point["loss"], total / rows, rtol=tolerance)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - x0 + s(x0)"])
def test_a_wide_lasso_path_never_forms_the_whole_gram_matrix(formula):
    X, y = sparse_table(0, "gaussian", 60, 3_000)
    options = {"data": columns(X, y=y), "formula": formula, "prior": "laplace", "posterior": False}
    fit(**options)  # so that loading the kernels is not counted
    tracemalloc.start()
    fit(**options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * 3_000**2


@pytest.mark.parametrize("prior", ["laplace", "l0", "student_t"])
def test_a_search_that_ends_early_chooses_as_the_whole_one_does(monkeypatch, prior):
    X, y = sparse_table(0, "gaussian", 150, 90)
    whole = fit(columns(X, y=y), prior=prior, posterior=False)["cv"]
    monkeypatch.setattr(validation, "MANY_COLUMNS", 50)
    early = fit(columns(X, y=y), prior=prior, posterior=False)["cv"]
    assert len(early["path"]) < len(whole["path"])
    assert_allclose([early["lambda"], early["loss"]], [whole["lambda"], whole["loss"]], rtol=1e-9)


def losses_of(reply):
    return [point["loss"] for point in reply["cv"]["path"]]


@pytest.mark.parametrize(("rows", "rho"), [(400, 0.5), (400, 0.9999), (50, 0.5)])
def test_a_kept_tableau_scores_as_fresh_ones_do(monkeypatch, rows, rho):
    X, y = sparse_table(0, "gaussian", rows, 160, rho)
    options = {"X": X, "y": y, "prior": "l0", "priors": {"x1": {"type": "normal", "lambda": 9}}}
    kept = losses_of(fit(**options, posterior=False))
    monkeypatch.setattr(paths, "_subset_path", paths._plain_path)
    # Further on, the members pass through the rows, and rounding chooses among equals.
    compared = slice(None if rows > 160 else 14)
    assert_allclose(kept[compared], losses_of(fit(**options, posterior=False))[compared], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_subsets_beside_groups_score_as_a_fit_at_each_strength_does(monkeypatch, family):
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(600, 4)), rng.integers(20, size=600)
    y = draw(rng, family, X[:, 0] / 2 + X[:, 1] / 5 + rng.normal(size=20)[g] / 2)
    options = {"data": columns(X, y=y, g=g), "formula": "y ~ . - g + (1 | g)", "family": family}
    kept = losses_of(fit(**options, prior="l0"))
    monkeypatch.setattr(paths, "_subset_path", paths._plain_path)
    assert_allclose(kept, losses_of(fit(**options, prior="l0")), rtol=2e-3)


@pytest.mark.parametrize("rho", [0.5, 0.99])
def test_student_t_folds_score_alike_without_a_factor(monkeypatch, rho):
    X, y = sparse_table(0, "gaussian", 1_000, 80, rho)
    factored = losses_of(fit(X=X, y=y, prior="student_t", posterior=False))
    monkeypatch.setattr(heavy_tails, "MANY_COLUMNS", 50)
    swept = losses_of(fit(X=X, y=y, prior="student_t", posterior=False))
    assert swept != factored
    assert_allclose(swept, factored, rtol=3e-4)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - x0 + s(x0, k=8)"])
def test_sweeps_along_the_rows_end_where_those_over_the_products_do(monkeypatch, formula):
    X, y = sparse_table(0, "gaussian", 60, 450)
    prior = {"type": "student_t", "scale": 0.02, "upper": 0.3}
    options = {"data": columns(X, y=y), "formula": formula, "prior": prior, "posterior": False}
    by_rows = field(fit(**options, noise_sd=1))
    monkeypatch.setattr(heavy_tails, "_root_and_diagonal", lambda _: None)
    assert 0 < np.abs(by_rows - field(fit(**options, noise_sd=1))).max() < 1e-7


@pytest.mark.parametrize("rho", [0.5, 0.99])
def test_no_single_change_betters_a_subset_of_many_columns(rho):
    X, y = sparse_table(1, "gaussian", 120, 80, rho)
    X[:, 1], price = X[:, 0] - X[:, 8], 0.7
    reply = fit(columns(X, y=y), prior={"type": "l0", "lambda": price}, posterior=False)
    kept = set(np.flatnonzero(field(reply)[1:]))
    X, y = X - X.mean(axis=0), y - y.mean()

    def objective(members):
        residuals = y - X[:, members] @ np.linalg.lstsq(X[:, members], y)[0]
        return residuals @ residuals + price * len(members)

    changes = product([None, *kept], [None, *set(range(80)) - kept])
    best = min(objective(list((kept | {new}) - {gone, None})) for gone, new in changes)
    assert len(kept) > 16
    assert reply["metrics"]["objective"] == pytest.approx(best, rel=1e-9)


def test_a_clear_subset_of_hundreds_of_columns_is_still_proved():
    rng = np.random.default_rng(5)
    X = correlated(rng, 1_000, 200)
    y = X[:, [5, 50, 150]] @ [1, -1, 1] + rng.normal(size=1_000)
    replies = [fit(X=X, y=y, prior={"type": "l0", "max_nonzero": size}) for size in (3, 4)]
    assert [reply["optimal"] for reply in replies] == [True, False]


@pytest.mark.parametrize(("rows", "prior"), [(30, "adaptive"), (400, "normal"), (400, "flat")])
def test_a_sparse_basis_of_products_is_the_dense_one(monkeypatch, rows, prior):
    rng, found = np.random.default_rng(0), []
    X = rng.normal(1, size=(rows, 7))
    data = columns(X, y=X[:, 0] * X[:, 1] + rng.normal(size=rows))
    for cost in 0, np.inf:
        monkeypatch.setattr(basis, "SPARSE_COST", cost)
        reply = fit(data, formula="y ~ x0*x1*x2*x3*x4*x5*x6", prior=prior)
        found.append([field(reply), field(reply, "sd")])
    assert_allclose(*found, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("curve", ["x + s(x)", "x * a + s(x, shape=increasing)"])
def test_a_curve_beside_groups_needs_no_qr(monkeypatch, curve, family):
    rng, rows, found, factored = np.random.default_rng(0), 100_000, [], []
    x, g, a = rng.normal(size=rows), rng.integers(40, size=rows), rng.choice(["a", "b"], rows)
    y = draw(rng, family, np.tanh(x) + rng.normal(size=40)[g] / 2)
    data, qr = {"x": x, "g": g, "a": a, "y": y}, factors.Orthogonal
    monkeypatch.setattr(factors, "Orthogonal", lambda *parts: factored.append(1) or qr(*parts))
    for by_qr in False, True:
        if by_qr:
            monkeypatch.setattr(blocked.Blocked, "is_poor_through_curves", False)
        model = priorfit.fit(data, formula=f"y ~ {curve} + (1 | g)", family=family)
        found.append(model.predict({"x": [-3, 0, 1], "g": [0, 1, 99], "a": ["a", "b", "a"]}))
        assert bool(factored) == by_qr
    width = found[1]["mean_upper"] - found[1]["mean_lower"]
    for name in "prediction", "mean_lower", "mean_upper":
        assert_allclose((found[0][name] - found[1][name]) / width, 0, atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_monotone_curve_beside_a_lasso_on_many_levels_is_found_by_pivoting(monkeypatch, family):
    rng, rows = np.random.default_rng(0), 8_000
    x, g = rng.normal(size=rows), rng.integers(600, size=rows)
    data = {
        "x": x,
        "g": [f"g{at}" for at in g],
        "y": draw(rng, family, np.tanh(3 * x) + rng.normal(size=600)[g] / 2),
    }
    options = {"formula": "y ~ g + s(x, shape=increasing)", "family": family, "posterior": False}
    options["prior"] = {"type": "laplace", "lambda": 8}
    options["priors"] = {"s(x, shape=increasing)": {"type": "normal", "scale": 5}}
    with monkeypatch.context() as patch:
        patch.setattr(corners, "_interior_point", lambda *_: pytest.fail("projected steps stalled"))
        pivoted = field(fit(data, **options))
    monkeypatch.setattr(corners, "MANY_CORNERS", np.inf)
    assert_allclose(pivoted, field(fit(data, **options)), atol=1e-6)


def crossed_table(family, rows, levels, others):
    rng = np.random.default_rng(0)
    (x, z), g, h = rng.normal(size=(2, rows)), *rng.integers([[levels], [others]], size=(2, rows))
    effects = rng.normal(size=levels)[g] + rng.normal(size=others)[h]
    eta = (x + np.sin(2 * z) + effects) / 2
    return {"x": x, "z": z, "g": g, "h": h, "y": draw(rng, family, eta)}


@pytest.mark.parametrize(
    ("family", "right", "prior"),
    [
        ("gaussian", "poly(x, 2) + z * C(g) + (1 + x | h)", {}),
        ("gaussian", "x + s(z) + C(g)", {"prior": "student_t"}),
        ("binomial", "x + s(z, by=g, k=5) + (1 | h)", {}),
        ("poisson", "x + C(g) + C(h)", {"prior": {"type": "laplace", "lambda": 3}}),
    ],
)
def test_a_sparse_panel_fits_and_updates_as_a_dense_one_does(monkeypatch, family, right, prior):
    data, found = crossed_table(family, 900, 6, 300), []
    for _ in range(2):
        model = priorfit.fit(
            rows_of(data, slice(700)), formula=f"y ~ {right}", family=family, **prior
        )
        model = priorfit.load(model.export()).update(rows_of(data, slice(700, None)))
        found.append([model.predict(data)[name] for name in ("prediction", "mean_upper")])
        for name, value in ("MANY_COLUMNS", 2), ("MANY_CELLS", 0), ("SPARSE", 1):
            monkeypatch.setattr(gram, name, value)
        monkeypatch.setattr(Matrix, "has_few_products", property(lambda own: own.size > 1))
    assert 0 < np.abs(np.subtract(*found)).max() < 1e-5


@pytest.mark.parametrize("right", ["x * C(g)", "poly(x, 2) * C(g) + s(z) + (1 | h)"])
def test_eliminating_many_slopes_changes_nothing(monkeypatch, right):
    data, found = crossed_table("poisson", 2000, 60, 8), []
    options = {"family": "poisson", "prior": {"type": "normal", "lambda": 2}}
    for name, value in ("MANY_COLUMNS", 2), ("MANY_CELLS", 0), ("SPARSE", 1):
        monkeypatch.setattr(gram, name, value)
    for most in np.inf, 100:
        monkeypatch.setattr(rearranged, "MOST_LEFT_DENSE", most)
        reply = priorfit.fit(data, formula=f"y ~ {right}", **options).predict(data)
        found.append([reply["prediction"], reply["mean_upper"]])
    assert 0 < np.abs(np.subtract(*found)).max() < 1e-6


def test_raw_powers_beside_many_levels_need_only_a_small_qr(monkeypatch):
    data, found, sizes = crossed_table("gaussian", 2000, 40, 400), [], []
    data["x"] += 30
    options = {"formula": "y ~ poly(x, 5) + s(z) + (1 | g) + (1 | h)"}
    start = orthogonal.Orthogonal.__init__
    monkeypatch.setattr(
        orthogonal.Orthogonal, "__init__", lambda *got: sizes.append(len(got[2])) or start(*got)
    )
    for most in factors.MANY_FIRM, np.inf:
        monkeypatch.setattr(factors, "MANY_FIRM", most)
        model = priorfit.fit(data, prior={"type": "normal", "lambda": 1e-6}, **options)
        found.append([model.predict(data)[name] for name in ("prediction", "mean_upper")])
        assert (max(sizes) < 10) == (most < np.inf)
    assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize(("family", "prior"), [("poisson", "laplace"), ("binomial", "l0")])
def test_a_path_about_few_fits_chooses_as_well_as_whole_fits_do(monkeypatch, family, prior):
    data = crossed_table(family, 2000, 40, 60)
    data |= {f"w{at}": np.random.default_rng(1 + at).normal(size=2000) for at in range(30)}
    options = {"formula": "y ~ . + (1 | g) + (1 | h)", "family": family, "prior": prior}
    whole = fit(data, **options)["cv"]
    monkeypatch.setattr(problem, "MANY_POOLED", 0)
    quick = fit(data, **options)["cv"]
    [same] = [point for point in whole["path"] if point["lambda"] == quick["lambda"]]
    assert same["loss"] == pytest.approx(whole["loss"], rel=2e-4)
    assert 0 < abs(quick["loss"] / whole["loss"] - 1) < 1e-3


@pytest.mark.parametrize("prior", ["laplace", {"type": "normal", "lambda": "cv"}])
def test_a_path_about_few_fits_follows_a_steep_effect(monkeypatch, prior):
    data = crossed_table("binomial", 1500, 40, 60)
    data["y"] = draw(np.random.default_rng(1), "binomial", 6 * data["x"])
    options = {"formula": "y ~ x + z + (1 | g) + (1 | h)", "family": "binomial", "prior": prior}
    whole = fit(data, **options)["cv"]
    monkeypatch.setattr(problem, "MANY_POOLED", 0)
    assert fit(data, **options)["cv"]["lambda"] == pytest.approx(whole["lambda"], rel=0.4)


def test_a_path_about_few_fits_does_not_depend_on_the_unit(monkeypatch):
    data, options = crossed_table("gaussian", 1000, 40, 60), {"prior": "laplace"}
    options["formula"], y = "y ~ x + z + (1 | g) + (1 | h)", data["y"] + 30 * data["x"]
    monkeypatch.setattr(problem, "MANY_POOLED", 0)
    losses = [fit(data | {"y": unit * y}, **options)["cv"]["loss"] / unit**2 for unit in (1, 1e-4)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


def test_a_path_among_few_subsets_keeps_its_whole_fits(monkeypatch):
    data = crossed_table("gamma", 1000, 40, 60)
    options = {"formula": "y ~ x + z + (1 | g) + (1 | h)", "family": "gamma", "prior": "l0"}
    whole = fit(data, **options)["cv"]
    monkeypatch.setattr(problem, "MANY_POOLED", 0)
    assert fit(data, **options)["cv"] == whole


def test_a_few_rows_far_out_in_a_large_table_get_no_rival_fit(monkeypatch):
    data, found = crossed_table("student_t", 5000, 1, 1), []
    data["x"][:3] = 6
    for share in outlying.HARMLESS_SHARE, 0:
        monkeypatch.setattr(outlying, "HARMLESS_SHARE", share)
        with monkeypatch.context() as patch:
            if share:
                patch.setattr(estimate, "at_level", lambda *_: pytest.fail("a rival was fitted"))
            found.append(field(fit(data, formula="y ~ x + z", family="student_t")))
    assert_allclose(*found, atol=1e-5)


def test_a_start_from_some_of_the_rows_does_not_tune_curves_to_their_noise(monkeypatch):
    rng, rows, found = np.random.default_rng(0), 100_000, []
    x, g = rng.uniform(-5, 5, rows), rng.integers(30, size=rows)
    data = {"x": x, "g": g, "y": draw(rng, "binomial", np.tanh(x) * rng.uniform(0.2, 1, 30)[g])}
    start = starts._from_sample
    monkeypatch.setattr(
        starts, "_from_sample", lambda *parts: found.append(start(*parts)) or found[0]
    )
    model = priorfit.fit(data, formula="y ~ s(x, by=g)", family="binomial", posterior=False)
    assert np.abs(found[0].squares.quadratic.point[1:]).max() < 3
    assert np.abs(model.coefficients()["estimate"]).max() < 3


def test_bias_is_not_looked_for_in_each_of_thousands_of_levels():
    rng, rows = np.random.default_rng(0), 12_000
    g, h = rng.integers(3_000, size=rows), rng.integers(4_000, size=rows)
    data = {
        "g": [f"g{at}" for at in g],
        "h": h,
        "y": draw(rng, "gaussian", rng.normal(size=4_000)[h]),
    }
    tracemalloc.start()
    priorfit.fit(data, formula="y ~ g + (1 | h)", prior="normal")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # One column of H⁻¹ for each level of g takes 160 MB.


@pytest.mark.parametrize("levels", [127, 128, 129, 33_000])
def test_narrow_category_codes_do_not_overflow(levels):
    codes = np.tile(np.arange(-1, levels), 2)
    labels = pd.Categorical.from_codes(codes, [f"level{code:05}" for code in range(levels)])
    data = pd.DataFrame({"kind": labels, "y": codes + np.repeat([-1.0, 1.0], levels + 1)})
    limits = {"limits": Limits(max_coefficients=levels), "posterior": False, "missing": "drop"}
    prior = {"type": "normal", "lambda": 2}
    for table in data, data.dropna():
        model = priorfit.fit(table, formula="y ~ kind - 1", prior=prior, **limits)
        assert_allclose(model.coefficients()["estimate"], np.arange(levels) / 2, atol=1e-9)


def test_of_two_faulty_long_columns_the_first_is_named():
    cells = np.tile(["red", "Red", "blue"], 10_000)
    with pytest.raises(InvalidInput, match="'a'"):
        fit({"a": cells, "b": cells[::-1], "y": np.arange(len(cells))})


@pytest.mark.parametrize("rows_are", ["plain", "sorted", "rarely set"])
def test_a_start_from_some_of_the_rows_ends_at_the_optimum(rows_are):
    X, y = sparse_table(6, "binomial", 30_000, 80)
    X = X[:, :30]
    X[:, 1] = X[:, 1] > np.quantile(X[:, 1], 0.997) if rows_are == "rarely set" else X[:, 1]
    order = X[:, 0].argsort() if rows_are == "sorted" else np.arange(len(y))
    options = {"X": X[order], "y": y[order], "family": "binomial", "posterior": False}
    assert_optimal(fit(**options, prior={"type": "normal", "lambda": 1}), X, y)
