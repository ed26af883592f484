"""Updates outside the Gaussian family against a refit, and the warning of a surprising batch."""

import json
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfit
from priorfit.errors import InvalidInput
from priorfit.model.export import _checksum
from priorfit.model.export.schema import decode_array, encode_array
from tests.support.fits import columns, correlated, draw, field, fit, rows_of

FAMILIES = ["binomial", "poisson", "negative_binomial", "gamma", "tweedie", "student_t"]


def table(family, rows, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = correlated(rng, rows, 3)
    return columns(X, y=draw(rng, family, X @ [1, -0.5, 0] + shift))


def streamed(data, cuts, forget=None, **options):
    model = priorfit.fit(rows_of(data, slice(cuts[0])), **options)
    for start, stop in pairwise(cuts):
        model.update(rows_of(data, slice(start, stop)), forget=forget)
    return model


def held(model):
    return json.loads(model.export())["rows_left_out"]


def is_surprised(model, batch):
    updated = priorfit.load(model.export()).update(batch).to_dict()
    return "surprising_batch" in [warning["code"] for warning in updated["warnings"]]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_steady_stream_from_twenty_rows(family):
    data, options = table(family, 4000), {"family": family, "covariance": "model"}
    found = streamed(data, [20, 40, 100, *range(400, 4001, 400)], **options).to_dict()
    refit = fit(data, **options, power=found.get("power"))
    assert (np.abs(field(found) - field(refit)) < field(refit, "sd") / 4).all()
    # The last coefficient is zero, so its sd is that of a scale which is tuned only roughly.
    assert_allclose(field(found, "sd")[:-1], field(refit, "sd")[:-1], rtol=0.05)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("factor", [3, 1 / 3])
def test_the_level_moves(family, factor):
    data = table(family, 16_000, np.log(factor) * (np.arange(16_000) >= 8000))
    found = streamed(data, [8000, 16_000], family=family).to_dict()
    refit = fit(data, family=family, power=found.get("power"))
    assert_allclose(field(found), field(refit), atol=0.02)
    for name in ("dispersion", "noise_sd"):
        assert found.get(name, 1) == pytest.approx(refit.get(name, 1), rel=0.1)


@pytest.mark.parametrize(
    ("family", "first", "later", "mean"),
    [
        ("negative_binomial", [8, 9, 12, 11] * 13, [28, 29, 32, 31] * 13, 20),
        ("poisson", [1, 2, 3, 2] * 5, [190, 200, 210, 200] * 5, 101),
    ],
)
def test_counts_move(family, first, later, mean):
    model = priorfit.fit({"y": first}, family=family, formula="y ~ 1").update({"y": later})
    assert np.exp(model.estimates["intercept"]) == pytest.approx(mean)


@pytest.mark.parametrize("right", ["poly(t, 3) + g", "t*g + offset(x0)", "g + poly(t, 2):g"])
def test_held_rows_follow_new_levels_and_centres(right):
    rng = np.random.default_rng(0)
    t, g = 1e3 + np.arange(600) / 300, np.array(list("bd"))[np.arange(600) % 2]
    g[200::3], g[400::4] = "c", "e"
    data = table("poisson", 600, t - 1e3) | {"t": t, "g": g, "n": rng.integers(1, 4, 600)}
    options = {"formula": f"y ~ {right}", "family": "poisson", "prior": "flat", "frequency": "n"}
    model, refit = streamed(data, [100, 300, 600], **options), priorfit.fit(data, **options)
    assert model.to_dict()["rows"] == data["n"].sum()
    for name in ("prediction", "mean_upper"):
        assert_allclose(model.predict(data)[name], refit.predict(data)[name], rtol=1e-5)


def test_thin_levels_are_no_worse_than_by_the_summary_alone():
    groups = np.random.default_rng(1).integers(300, size=12_000)
    shift = np.sin(groups) / 2 - np.log(3) * (np.arange(12_000) >= 6000)
    data = table("poisson", 12_000, shift) | {"g": groups}
    options = {"formula": "y ~ x0 + x1 + C(g)", "family": "poisson"}
    refit = field(fit(data, **options))
    with_rows, without = (
        np.abs(field(streamed(data, [6000, 12_000], keep_rows=keep, **options).to_dict()) - refit)
        for keep in (2000, 0)
    )
    assert with_rows[:3].max() < 0.02
    assert with_rows[3:].mean() < without[3:].mean()


@pytest.mark.parametrize(("keep", "tolerance"), [(2000, 1e-6), (400, 0.02)])
def test_forgetting_applies_to_held_rows(keep, tolerance):
    data = table("poisson", 2000, np.arange(2000) / 1000)
    options = {"family": "poisson", "prior": "flat"}
    found = streamed(data, range(100, 2001, 100), 0.8, keep_rows=keep, **options).to_dict()
    weights = np.repeat(0.8 ** np.arange(19, -1, -1), 100)
    refit = fit(data | {"w": weights}, weights="w", **options)
    assert_allclose(field(found), field(refit), atol=tolerance)
    assert found["rows"] == pytest.approx(weights.sum())


@pytest.mark.parametrize("keep", [0, 1, 7, 40])
def test_few_rows_are_held_and_replicas_agree(keep):
    data = table("binomial", 400)
    one, other = (
        streamed(data, [90, 91, 95, 400], family="binomial", keep_rows=keep) for _ in "ab"
    )
    assert held(one) == keep
    assert one.export(rows=True) == other.export(rows=True)


def test_gaussian_models_hold_none_and_wide_rows_count_as_several():
    assert held(priorfit.fit(table("gaussian", 50))) == 0
    X = np.random.default_rng(0).normal(size=(60, 499))
    assert held(priorfit.fit(X, X[:, 0] > 0, family="binomial", keep_rows=40)) == 20


def test_an_export_holds_rows_only_if_asked(service):
    data, later = table("poisson", 2500), table("poisson", 500, 1.0, seed=1)
    with priorfit.Client(service.url) as client:
        remote = client.fit(data, family="poisson")
        bare, whole = remote.export(), remote.export(rows=True)
        updated = remote.update(later).estimates
    assert [json.loads(text)["rows_left_out"] for text in (bare, whole)] == [2000, 0]
    assert json.loads(bare)["model"]["held"] is None
    np.testing.assert_equal(priorfit.load(bare).predict(later), priorfit.load(whole).predict(later))
    assert priorfit.load(whole).update(later).estimates == pytest.approx(updated, rel=1e-9)
    alone = priorfit.fit(data, family="poisson", keep_rows=0).update(later).estimates
    assert priorfit.load(bare).update(later).estimates == pytest.approx(alone, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "damage"),
    [("codes", lambda a: a + 9), ("dense", lambda a: a[1:]), ("fades", lambda a: a * np.nan)],
)
def test_held_rows_that_do_not_fit_are_refused(name, damage):
    model = priorfit.fit(table("poisson", 40) | {"g": list("ab") * 20}, family="poisson")
    document = json.loads(model.export(rows=True))
    rows = document["model"]["held"]
    rows[name] = msgspec.to_builtins(encode_array(damage(decode_array(rows[name]))))
    document["checksum"] = _checksum(document["model"])
    with pytest.raises(InvalidInput, match="not a whole export"):
        priorfit.load(json.dumps(document).encode())


@pytest.mark.parametrize("family", ["gaussian", *FAMILIES])
def test_a_batch_that_contradicts_the_model_is_surprising(family):
    model, batch = priorfit.fit(table(family, 500), family=family), table(family, 200, seed=1)
    wrong = 1 - batch["y"] if family == "binomial" else 100 * batch["y"]
    assert not is_surprised(model, batch)
    assert is_surprised(model, batch | {"y": wrong})
    assert is_surprised(model, batch | {"x0": 12 * batch["x0"]})
    assert is_surprised(model, table(family, 200, 1.5, seed=1))


def test_overdispersion_single_rows_and_new_levels_are_not_surprising():
    data = table("negative_binomial", 4000, 2.0) | {"g": np.array(list("ab") * 2000)}
    model = priorfit.fit(rows_of(data, slice(300)), family="poisson")
    batches = [rows_of(data, [row]) for row in range(300, 330)] + [rows_of(data, slice(330, None))]
    batches.append(table("poisson", 50, 6.0) | {"g": ["c"] * 50})
    assert not any(is_surprised(model, batch) for batch in batches)


@pytest.mark.parametrize("seed", range(4))
def test_events_so_rare_that_no_held_row_has_one(seed):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=25_000), rng.choice(list("abc"), 25_000)
    data = {"x": x, "arm": arm, "y": draw(rng, "binomial", 0.4 * x - 7.5)}
    found = streamed(data, [20_000, 22_500, 25_000], family="binomial").to_dict()
    refit = fit(data, family="binomial")
    assert (np.abs(field(found) - field(refit)) < field(refit, "sd") / 4).all()


def test_a_small_update_under_student_noise_tunes_its_priors_as_the_refit_does():
    rng = np.random.default_rng(23)
    rows, columns = rng.integers(5, 16), rng.integers(1, 4)
    x = rng.normal(size=(rows + 4, columns))
    data = dict(zip("abc", x.T, strict=True)) | {"y": x[:, 0] + rng.standard_t(3, rows + 4)}
    asked = {"formula": "y ~ .", "family": "student_t", "prior": "normal"}
    model = priorfit.fit(rows_of(data, slice(rows)), **asked)
    ours, theirs = model.update(rows_of(data, slice(rows, None))).to_dict(), fit(data, **asked)
    assert (abs(field(ours) - field(theirs)) < 0.01 * field(theirs, "sd")).all()


def assert_predicts_as_the_refit(data, cuts, **options):
    found = streamed(data, cuts, **options).predict(data)
    refit = priorfit.fit(data, **options).predict(data)
    sds = (refit["mean_upper"] - refit["mean_lower"]) / 4
    assert np.quantile(np.abs(found["prediction"] - refit["prediction"]) / sds, 0.95) < 0.5
    assert np.median((found["mean_upper"] - found["mean_lower"]) / sds) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_curve_whose_ends_the_sample_barely_sees(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=3000)
    data = {"x": x, "y": draw(rng, "negative_binomial", 0.4 * x)}
    options = {"family": "negative_binomial", "keep_rows": 200}
    assert_predicts_as_the_refit(
        data, [2000, 3000], formula="y ~ s(x, shape=increasing)", **options
    )


def test_an_outlier_that_is_not_held_does_not_drag_its_thin_level():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=1500), rng.integers(500, size=1500)
    data = {"x": x, "g": g, "y": draw(rng, "student_t", 0.3 * x + 0.7 * rng.normal(size=500)[g])}
    options = {"family": "student_t", "keep_rows": 200}
    assert_predicts_as_the_refit(data, [750, 1000, 1500], formula="y ~ x + (1 + x | g)", **options)


def test_a_straight_curve_is_not_stopped_by_the_rounding_of_its_roughness():
    rng = np.random.default_rng(26)  # where that rounding outweighs a step's gain
    x = rng.normal(size=60)
    data = {"x": x, "y": draw(rng, "student_t", 0 * x)}
    options = {"formula": "y ~ poly(x, 2) + s(x, shape=decreasing)", "family": "student_t"}
    assert_predicts_as_the_refit(data, [30, 40, 50, 60], **options)
