"""One suite for both kinds of model: in this process, and behind a real service."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import priorfit

A = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}
STORES = {"store": ["a", "b", "c"] * 4, "x": list(range(12)), "y": [1.0, 4, 2, 5, 7, 5] * 2}


@pytest.fixture(scope="module")
def client(service):
    with priorfit.Client(service.url) as client:
        yield client


@pytest.fixture(params=["local", "remote"])
def fit(request):
    return priorfit.fit if request.param == "local" else request.getfixturevalue("client").fit


@pytest.mark.parametrize(
    "table",
    [
        lambda: A,
        lambda: pd.DataFrame(A),
        lambda: pl.DataFrame(A),
        lambda: pd.DataFrame(A).to_dict("records"),
        lambda: io.StringIO(pd.DataFrame(A).to_csv(sep=";")),
        lambda: io.BytesIO(pd.DataFrame(A).to_parquet()),
    ],
)
def test_every_kind_of_table(fit, table):
    assert fit(table(), prior="flat").estimates == pytest.approx({"intercept": 0.9, "x": 1.4})


def test_files(fit, tmp_path):
    path = tmp_path / "a.csv"
    pd.DataFrame(A).to_csv(path, index=False)
    pd.DataFrame(A).to_csv(tmp_path / "a.csv.gz", index=False)
    with path.open("rb") as opened, gzip.open(tmp_path / "a.csv.gz") as unpacked:
        for table in path, str(path), opened, unpacked:
            assert fit(table, prior="flat").estimates["x"] == pytest.approx(1.4)


def test_a_contrast_takes_a_files_path(fit, tmp_path):
    pd.DataFrame(A).to_csv(path := tmp_path / "a.csv", index=False)
    found = fit(A, prior="flat").contrast(str(path), {"x": [0.5]})
    assert found["difference"]["estimate"] == pytest.approx(1.4)


def test_arrays_and_numpy_options(fit):
    X, y = np.array(A["x"])[:, None], np.array(A["y"])
    prior = {"type": "normal", "lambda": np.float32(2)}
    model = fit(X=X, y=y, prior=prior, cv={"folds": np.int64(2)}, weights=None)
    assert model.estimates == pytest.approx({"intercept": 1.5, "x0": 1.0})
    assert model.predict(X=X)["prediction"] == pytest.approx([1.5, 2.5, 3.5, 4.5])
    assert fit(X, y, prior=prior).predict(X)["prediction"] == pytest.approx([1.5, 2.5, 3.5, 4.5])


def test_an_update_changes_the_model_and_returns_it(fit):
    model = fit({"x": [0, 1, 2], "y": [1, 3, 2]}, prior="flat")
    assert model.update({"x": [3, 4], "y": [6, None]}, missing="drop") is model
    assert model.estimates == pytest.approx({"intercept": 0.9, "x": 1.4})
    assert model.to_dict()["version"] == 2
    with pytest.raises(priorfit.InvalidInput):
        model.update({"x": [1]})
    assert model.to_dict()["rows"] == 4


def test_a_model_does_not_share_its_description_or_its_callers_arrays(fit):
    X, y = np.arange(4.0), np.array([1.0, 3, 2, 6])
    model = fit(X=X, y=y, prior="flat")
    assert (X.tolist(), y.tolist()) == (A["x"], A["y"])
    X[:] = y[:] = 0
    model.to_dict()["coefficients"].clear()
    assert model.estimates["x0"] == pytest.approx(1.4)


def test_an_unused_column_may_hold_anything(fit):
    frame = pd.DataFrame(A).assign(tags=[[1], {}, None, object()], a=1, b=2)
    model = fit(frame.rename(columns={"b": "a"}), formula="y ~ x", prior="flat")
    assert model.estimates["x"] == pytest.approx(1.4)


@pytest.mark.parametrize(
    "options", [{}, {"formula": "log(y) ~ store + x"}, {"posterior": False}, {"family": "poisson"}]
)
def test_both_give_the_same_answers(client, options):
    options = options | {"id": "twin", "replace": True}
    local, remote = priorfit.fit(STORES, **options), client.fit(STORES, **options)
    client.delete("twin")
    assert local.to_dict() == remote.to_dict()
    assert repr(local) == repr(remote)

    remote = client.load("twin", local.export())
    reloaded = priorfit.load(remote.export())
    rows = {"store": ["b", "new"], "x": [2, 99]}
    expected = local.predict(rows, level=0.8)
    assert expected["warnings"]
    for model in remote, reloaded:
        np.testing.assert_equal(model.predict(rows, level=0.8), expected)
    client.delete("twin")


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"x": [1, 2, "4kg"], "y": [1, 2, 3]}, {}),
        ({"x": [1, None, 3], "y": [1, 2, 3]}, {}),
        ({"x": [1, np.inf, 3], "y": [1, 2, 3]}, {}),
        ({"x": [], "y": []}, {}),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), {}),
        (A, {"formula": "y ~ xx"}),
        (A, {"formula": "y ~ . - z"}),
        (A, {"formula": "y ~ poly(x, 99999)"}),
        (A, {"prior": {"type": "normal", "scale": -1}}),
        (A, {"priors": {"z": "flat"}}),
        (A, {"alpha": 1}),
    ],
)
def test_both_raise_the_same_errors(client, table, options):
    def error_of(fit):
        with pytest.raises(priorfit.PriorfitError) as caught:
            fit(table, **options)
        return type(caught.value), caught.value.code, caught.value.detail, caught.value.errors

    assert error_of(priorfit.fit) == error_of(client.fit)


def test_an_export_loads_from_its_file(tmp_path):
    (tmp_path / "model.json").write_bytes(priorfit.fit(A, prior="flat").export())
    assert priorfit.load(tmp_path / "model.json").estimates["x"] == pytest.approx(1.4)
    with pytest.raises(priorfit.InvalidInput):
        priorfit.load(b"{}")


def test_limits_in_process():
    with pytest.raises(priorfit.TooLarge):
        priorfit.fit(A, limits=priorfit.Limits(max_cells=7))


@pytest.mark.parametrize(
    ("use", "unwanted"),
    [("", "fastapi numba numpy"), ("priorfit.Client()", "fastapi numba scipy pyarrow")],
)
def test_importing_loads_only_what_is_used(use, unwanted):
    script = f"import sys, priorfit\n{use}\nprint(*set(sys.modules) & set({unwanted.split()}))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_plots(fit):
    days = [f"2024-01-{day:02}" for day in range(1, 13)]
    table = STORES | {"store": ["1", "2", "<b>$"] * 4, "day": days, "x": [3, 1, 4, 1, 5, 9] * 2}
    model = fit(table, formula="y ~ x + C(store) + day", prior="flat")
    [points] = model.plot().data
    x = model.to_dict()["coefficients"]["x"]
    assert (points.y[0], points.x[0]) == ("x", x["estimate"])
    assert points.x[0] - points.error_x.arrayminus[0] == pytest.approx(x["lower"])

    effect, drawn = model.effect("x"), model.plot("x").data
    for trace, key in zip(drawn, ["mean_lower", "mean_upper", "prediction"], strict=True):
        assert trace.y == pytest.approx(effect[key])
    assert len(model.plot("day").data) == 3
    levels = model.plot("store")
    assert (levels.layout.xaxis.type, levels.data[0].x[2]) == ("category", "&lt;b&gt;&#36;")

    bare = fit(STORES, posterior=False)
    assert all(bare.plot(column).to_json() for column in (None, "x", "store"))


def test_a_dry_run_that_is_text_is_refused():
    model = priorfit.fit({"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    with pytest.raises(priorfit.InvalidInput, match="True or False"):
        model.update({"x": [5], "y": [6]}, dry_run="false")
