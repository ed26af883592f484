"""A table in parts gives the fit of all its rows in memory."""

import json
import os
import signal
import subprocess
import tracemalloc
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream, wait
from scipy.special import expit

import priorfit
from priorfit.errors import InvalidInput
from priorfit.partitions.digest import Survey
from priorfit.tables.read import from_python
from tests.partitions.tap import Tap, marked_part, rows_seen
from tests.support.service import SCRIPTS

ROWS = 24_000
CUTS = [0, 700, 700, 9_000, 20_000, ROWS]  # uneven, and one part is empty


@pytest.fixture(scope="module")
def frame():
    """Sorted by x and by store, so that no part is like the whole."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.gamma(4, 0.5, ROWS)), random.normal(size=ROWS)
    store = np.sort(random.integers(12, size=ROWS))[::-1]
    user = random.integers(150, size=ROWS)
    eta = 0.3 * x + np.sin(2 * z) / 2 + store / 20 + random.normal(0, 0.3, 150)[user] - 1
    mean = np.exp(eta)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "store": [f"s{number:02}" for number in store],
            "kind": np.where(random.random(ROWS) < 0.3, "a", "b"),
            "user": user,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROWS) // 30, "D"),
            "w": random.integers(0, 4, ROWS),
            "gappy": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(size=ROWS)),
            "y": eta + random.normal(size=ROWS),
            "uneven": eta + random.normal(size=ROWS) * np.exp(z / 4),
            "wild": eta + random.standard_t(3, ROWS),
            "won": np.where(random.random(ROWS) < expit(eta), "won", "lost"),
            "rare": np.isin(np.arange(ROWS), [9_500, 15_000, 23_000, 23_990]).astype(int),
            "count": random.poisson(mean * random.gamma(3, 1 / 3, ROWS)),
            "amount": random.gamma(2, mean / 2),
            "claims": random.gamma(2 * random.poisson(mean**0.5), mean**0.5 / 2),
            "drifting": random.normal(np.sin(np.arange(ROWS) / 100)),
        }
    )


def write(frame, folder, suffix="parquet", cuts=CUTS):
    for number, (start, end) in enumerate(pairwise(cuts), 8):
        getattr(frame[start:end], f"to_{suffix}")(folder / f"part.{number}.{suffix}", index=False)
    return folder


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = write(frame, tmp_path_factory.mktemp("parts"))
    (folder / "_SUCCESS").touch()
    (folder / "README.md").write_text("Not a table.")
    return folder


def assert_same(found, wanted, share=0.01):
    found, wanted = found.to_dict(), wanted.to_dict()
    for key in "rows", "formula", "covariance", "posterior", "dropped_rows":
        assert found.get(key) == wanted.get(key)
    ours, theirs = (pd.DataFrame(model["coefficients"]).T for model in (found, wanted))
    assert list(ours.index) == list(theirs.index)
    columns = ["estimate", "mean", "sd", "lower", "upper"]
    assert ((ours[columns] - theirs[columns]).abs().T / theirs["sd"]).to_numpy(float).max() < share
    assert [w["code"] for w in found["warnings"]] == [w["code"] for w in wanted["warnings"]]
    if "cv" in wanted:
        assert found["cv"]["loss"] == pytest.approx(wanted["cv"]["loss"], rel=1e-5)


CASES = {
    "default": {"formula": "y ~ x + z + store"},
    "baselines": {"formula": "y ~ poly(x, 3) + store * kind + z:kind", "prior": "flat"},
    "curves": {"formula": "y ~ s(x) + s(z, by=kind) + weekday(day) + season(day, year)"},
    "groups": {"formula": "count ~ x + (1 + z | user) + (1 | store)", "family": "poisson"},
    "labels": {"formula": "won ~ x + z + store", "family": "binomial", "positive": "won"},
    "few events": {"formula": "rare ~ x + z", "family": "binomial"},
    "shape": {"formula": "count ~ z + offset(log(x))", "family": "negative_binomial"},
    "gamma": {"formula": "amount ~ x + day", "family": "gamma", "weights": "w"},
    "student": {"formula": "wild ~ x + z", "family": "student_t"},
    "dropped": {
        "formula": "y ~ x + gappy",
        "missing": "drop",
        "frequency": "w",
        "cv": {"folds": 3},
    },
    "sandwich": {"formula": "uneven ~ x + z"},
    "clusters": {"formula": "y ~ x + z", "cluster": "user"},
    "lasso": {"formula": "y ~ x + z + store", "prior": {"type": "laplace", "lambda": "cv"}},
    "heavy tails": {"formula": "y ~ z + gappy", "missing": "drop", "prior": {"type": "student_t"}},
    "stratified": {
        "formula": "won ~ x",
        "family": "binomial",
        "positive": "won",
        "cv": {"folds": 3},
    },
    "ordered": {"formula": "y ~ x + z", "cv": {"folds": 3, "ordered": True}},
    "arithmetic": {"formula": "y ~ log(count + 1 - w * count / 3) + weekday(day):kind"},
    "smearing": {"formula": "log(amount) ~ x"},
    "series": {"formula": "drifting ~ x + day"},
    "small smooth": {"formula": "y ~ x + s(z, k=4)"},
    "fold labels": {"formula": "y ~ x + z", "cv": {"folds": "kind"}},
}


@pytest.mark.parametrize("case", CASES)
def test_a_folder_gives_the_fit_in_memory(frame, folder, case):
    share = 0.1 if case == "few events" else 0.01  # Those intervals are from a random sample.
    assert_same(priorfit.fit(folder, **CASES[case]), priorfit.fit(frame, **CASES[case]), share)


@pytest.mark.parametrize("frequency", [None, "w"])
@pytest.mark.parametrize("keep_rows", [0, 2_000])
def test_unequal_spread_is_judged_on_the_same_rows(frame, tmp_path, frequency, keep_rows):
    """Some levels are rare, and the warning quotes a ratio that is the sample's."""
    table = frame.assign(size=np.minimum(frame["count"], 9))
    options = {"formula": "uneven ~ z + C(size)", "prior": "flat", "frequency": frequency}
    options |= {"keep_rows": keep_rows, "scheduler": "sync"}
    fits = (priorfit.fit(data, **options) for data in (write(table, tmp_path), table))
    found, wanted = (fit.to_dict()["warnings"] for fit in fits)
    assert found == wanted
    assert [warning["code"] for warning in found] == ["unequal_spread"]


def test_the_power_is_that_of_all_the_rows(frame, folder):
    options = {"formula": "claims ~ x + z", "family": "tweedie"}
    assert_same(priorfit.fit(folder, **options), priorfit.fit(frame, **options))


def test_the_model_is_an_ordinary_one(frame, folder):
    options = {"formula": "count ~ x + z + store", "family": "poisson", "keep_rows": 500}
    ours, theirs = (
        priorfit.load(priorfit.fit(data, **options).export(rows=True)) for data in (folder, frame)
    )
    assert ours.effect("x")["prediction"] == pytest.approx(theirs.effect("x")["prediction"], 1e-3)
    assert_same(ours.update(frame[:3000]), theirs.update(frame[:3000]))


@pytest.mark.parametrize(
    ("case", "most"),
    {"default": 2, "labels": 4, "gamma": 4, "student": 5, "shape": 9, "groups": 9}.items(),
)
def test_a_fit_takes_few_passes(folder, case, most):
    passes = []
    priorfit.fit(folder, progress=lambda parts: passes.append(len(parts)) or parts, **CASES[case])
    assert passes[0] == 1
    assert 2 <= passes.count(5) == len(passes) - 1 <= most


@pytest.mark.parametrize("rows", [60, ROWS])
def test_a_column_is_read_one_way_in_every_file(frame, tmp_path, rows):
    """Codes that look like numbers, and shares that look like labels, in the first files."""
    late, table = np.arange(rows) >= rows // 2, frame[["x"]][:rows].reset_index()
    table["code"] = np.where(
        late, np.where(frame["kind"][:rows] == "a", "007", "7"), frame["w"][:rows]
    )
    table["y"] = np.where(late, expit(frame["y"][:rows]), frame["y"][:rows] > 0)
    table.to_csv(tmp_path / "whole.txt", index=False)
    write(table, tmp_path, "csv", [0, rows // 10, rows // 2, rows])
    found = priorfit.fit(str(tmp_path / "part.*.csv"), family="binomial")
    assert_same(found, priorfit.fit(tmp_path / "whole.txt", family="binomial"))
    assert {"code[007]", "code[7]"} < set(found.estimates)
    assert "index" not in found.estimates


@pytest.mark.parametrize("row", [2, 9_004])
def test_a_bad_cell_names_its_file_and_row(frame, tmp_path, row):
    table = frame[["x", "y"]].astype(object)
    table.loc[row, "x"] = "twelve"
    with pytest.raises(InvalidInput, match="twelve") as refusal:
        priorfit.fit(write(table, tmp_path, "csv"))
    name, number = ("part.8.csv", 3) if row == 2 else ("part.11.csv", 5)
    assert name in str(refusal.value)
    assert f"row {number} " in str(refusal.value)
    assert refusal.value.errors[0]["row"] == number


def test_labels_that_clash_across_files_name_a_row(frame, tmp_path):
    table = frame[["x", "y", "kind"]].copy()
    table.loc[9_004, "kind"] = "A"
    with pytest.raises(InvalidInput, match=r"row 5 of .*part\.11\.csv.* differ only in case"):
        priorfit.fit(write(table, tmp_path, "csv"))


def test_an_empty_first_part_says_nothing_of_the_classes(frame, tmp_path):
    table = pd.DataFrame({"x": frame["x"], "y": np.arange(ROWS) % 3 == 0})
    write(table, tmp_path, cuts=[0, 0, 9_000, ROWS])
    assert_same(*(priorfit.fit(data, family="binomial") for data in (tmp_path, table)))


def test_a_small_table_that_may_not_travel_is_dealt_as_in_memory(frame):
    table, options = frame[::8], {"formula": "y ~ x + z", "cv": {"folds": 3}}
    assert_same(priorfit.fit(dd.from_pandas(table, 3), **options), priorfit.fit(table, **options))


def test_cells_of_text_are_not_shown_in_step():
    names = {column: [f"{column}{row}" for row in range(80)] for column in ("name", "email")}
    shown = Survey(None, 100).digest(0, from_python(names)).shown
    rows = [[cell[len(name) :] for cell in shown[name].column.spellings().cells] for name in names]
    assert np.mean(np.equal(*rows)) < 0.05


def test_a_file_past_the_limit_is_read_by_row_groups(frame, tmp_path):
    table, limits = frame[["x", "store", "y"]].copy(), priorfit.Limits(max_cells=40_000)
    table.to_parquet(tmp_path / "all.parquet", row_group_size=5_000)
    assert_same(priorfit.fit(tmp_path, limits=limits), priorfit.fit(table))
    table.loc[21_000, "x"] = np.inf
    table.to_parquet(tmp_path / "all.parquet", row_group_size=5_000)
    with pytest.raises(InvalidInput, match="row 21001") as refusal:
        priorfit.fit(tmp_path, limits=limits)
    assert "all.parquet" in str(refusal.value)
    assert refusal.value.errors[0]["row"] == 21_001


def test_what_cannot_be_fitted_is_refused(frame, folder, tmp_path):
    with pytest.raises(InvalidInput, match="no CSV or Parquet file"):
        priorfit.fit(tmp_path)
    with pytest.raises(InvalidInput, match="needs the table in memory"):
        priorfit.fit(folder, formula="y ~ x", cv={"folds": "loo"})
    frame[["x", "y"]].to_parquet(tmp_path / "a.parquet")
    frame[["z", "y"]].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InvalidInput, match=r"b\.parquet.* no column"):
        priorfit.fit(tmp_path)


def test_memory_does_not_grow_with_the_parts(frame, tmp_path):
    frame[["x", "z", "store", "y"]].to_parquet(tmp_path / "0.parquet")
    peaks = []
    for parts in 2, 4, 24:
        for number in range(1, parts):
            (tmp_path / f"{number}.parquet").write_bytes((tmp_path / "0.parquet").read_bytes())
        tracemalloc.start()
        assert priorfit.fit(tmp_path).to_dict()["rows"] == parts * ROWS
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_a_dask_frame_is_reduced_on_its_scheduler(frame):
    options = {"formula": "y ~ s(x) + store", "cluster": "user"}
    assert_same(priorfit.fit(dd.from_pandas(frame, 11), **options), priorfit.fit(frame, **options))


def test_a_folder_that_dask_wrote_has_the_columns_of_its_frame(frame, tmp_path):
    table = frame[["x", "y", "kind", "w"]].replace({"a": "a é"})
    dd.from_pandas(table, 2).to_parquet(tmp_path / "run=1", partition_on=["kind", "w"])
    wanted = priorfit.fit(table, target="y")
    for source in tmp_path / "run=1", f"{tmp_path}/**/**/*.parquet":
        assert_same(priorfit.fit(source, target="y"), wanted)
    part = pd.read_parquet(next(tmp_path.rglob("*.parquet")))[["x", "y"]]
    assert list(priorfit.fit(part).estimates) == ["intercept", "x"]


@pytest.fixture(scope="module")
def client():
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("keep_rows", [0, 50])
def test_only_the_model_leaves_the_workers(frame, client, monkeypatch, keep_rows):
    table, options = frame[["x", "z", "amount"]], {"target": "amount", "family": "gamma"}
    persisted, received, gather = dd.from_pandas(table, 3).persist(), [], client._gather

    async def watched(*futures, **how):
        received.append(await gather(*futures, **how))
        return received[-1]

    monkeypatch.setattr(client, "_gather", watched)
    model = priorfit.fit(persisted, keep_rows=keep_rows, **options)
    assert received == [[model.export(rows=True)]]
    assert json.loads(model.export())["rows_left_out"] == keep_rows
    assert_same(model, priorfit.fit(table, **options))
    with pytest.raises(InvalidInput, match=r"partition 0.* above zero"):
        priorfit.fit(persisted, target="z", family="gamma")


@pytest.mark.parametrize(
    ("target", "family", "keep_rows", "fewest"),
    [
        ("y", "gaussian", 0, 0),
        ("y", "gaussian", 1_200, 600),  # for the test of unequal spread
        ("count", "negative_binomial", 0, 0),
        ("claims", "tweedie", 50, 50),
        ("rare", "binomial", 0, 0),
        ("rare", "binomial", 800, 700),  # some are held, and others sampled
    ],
)
def test_no_more_rows_travel_than_keep_rows(client, tmp_path, target, family, keep_rows, fewest):
    table, parts = pd.concat(map(marked_part, range(6))), dd.from_map(marked_part, range(6))
    if not keep_rows:  # All on one worker, so that the other would steal some.
        wait(parts := parts.persist(workers=min(client.nthreads())))
    options = {
        "formula": f"{target} ~ a + b + c + d" + " + shop" * (target == "y"),
        "family": family,
    }
    client.register_plugin(Tap(tmp_path), name="tap")
    try:
        model = priorfit.fit(parts, keep_rows=keep_rows, **options)
    finally:
        client.unregister_worker_plugin("tap")
    assert fewest <= rows_seen(tmp_path, table) <= keep_rows
    if target != "rare":
        assert_same(model, priorfit.fit(table, **options))
    else:
        assert model.to_dict()["posterior"] == ("sampled" if keep_rows else "gaussian")


def test_a_fit_outlives_a_killed_worker(frame, folder, tmp_path, client):
    log = tmp_path / "reads"

    def read(path):
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size > 7 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pd.read_parquet(path)

    paths = [folder / f"part.{number}.parquet" for number in range(8, 13)]
    options = {"formula": "y ~ x + z + store"}
    wanted = priorfit.fit(frame, **options)
    assert_same(priorfit.fit(dd.from_map(read, paths, meta=frame[:0]), **options), wanted)
    assert (tmp_path / "killed").exists()
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += ["--local", tmp_path / "model.json", "--scheduler", client.scheduler.address]
    with get_task_stream(client) as tasks:
        subprocess.run([SCRIPTS / "priorfit", "fit", folder, *flags], check=True, timeout=120)
    assert len(tasks.data) > len(paths)
    assert_same(priorfit.load(tmp_path / "model.json"), wanted)
