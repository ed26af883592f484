import datetime
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from priorfit.errors import InvalidInput
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables.arrow_columns import joined_columns
from priorfit.tables.columns import Numbers
from priorfit.tables.labels import canonical_label, sort_labels
from priorfit.tables.objects import ShortTable
from priorfit.tables.read import from_python, from_query, read_json, read_table
from priorfit.tables.table import Table


def column(values):
    return from_python({"a": values})


def labels(table):
    levels, codes = table.labels("a")
    return [None if code < 0 else levels[code] for code in codes]


def in_every_format(values):
    frame = pd.DataFrame({"a": values, "y": 1})
    parquet = io.BytesIO()
    frame.to_parquet(parquet)
    return [
        column(values),
        column(np.array(values)),
        column(pa.array(values)),
        from_python(frame),
        from_python(frame.astype("category")),
        from_python(frame.astype(object)),
        from_python(frame.convert_dtypes()),
        from_python(pl.DataFrame({"a": values})),
        from_python([{"a": value} for value in values]),
        from_query([("a", "" if value is None else str(value)) for value in values]),
        read_json(json.dumps({"data": {"a": values}}, default=str).encode(), DEFAULT_LIMITS)[0],
        read_table(frame.to_csv().encode(), None, DEFAULT_LIMITS),
        read_table(frame.to_csv(sep=";", decimal=",").encode(), None, DEFAULT_LIMITS),
        read_table(parquet.getvalue(), None, DEFAULT_LIMITS),
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 10], ["1", "2", "10"]),
        ([1.0, 2.5, None, -0.0, 1e-7], ["1", "2.5", None, "0", "1e-07"]),
        (["1", "1.0", "01", " 1 "], ["1", "1", "01", "1"]),
        ([2**53 + 1, 2**53], ["9007199254740993", "9007199254740992"]),
        ([True, False], ["true", "false"]),
        ([True, None], ["true", None]),
        (["Zu\u0308rich", "Zürich", "NA", ""], ["Zürich", "Zürich", "NA", None]),
        (["NA"], ["NA"]),
        (["1", "NA"], ["1", None]),
        ([datetime.date(2024, 1, 5)], ["2024-01-05"]),
        ([datetime.datetime(2024, 1, 5, 9, 30)], ["2024-01-05 09:30:00"]),
    ],
)
def test_a_label_is_the_same_in_every_format(values, expected):
    for table in in_every_format(values):
        assert labels(table) == expected


@given(st.text() | st.floats() | st.integers() | st.datetimes() | st.text("01.e-+", max_size=6))
def test_a_canonical_label_stays_as_it_is(value):
    assert canonical_label(canonical_label(value)) == canonical_label(value)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_has_one_label_however_it_is_spelled(value):
    assert canonical_label(f"{value:.17e}") == canonical_label(value)


def test_labels_sort_by_value_only_when_all_are_numbers():
    assert sort_labels(["10", "9", "-1", "9"]) == ("-1", "9", "10")
    assert sort_labels(["10", "9", "a"]) == ("10", "9", "a")
    assert column(pd.Categorical(["b"], categories=["z", "b"])).labels("a").levels == ("b",)
    assert column(np.array([0.1], np.float32)).labels("a").levels == ("0.1",)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "NA", "", "2,5"], "number"),
        (["TRUE", "false", None], "number"),
        (["true", "false", "true", "maybe"], "label"),
        (["north", "south", "north", "7"], "label"),
        (["1st", "2nd", "1st"], "label"),
        (["10mg", "20mg", "10mg"], "label"),
        (["u1", "u2", "u3"], "identifier"),
        (["u1"], "label"),
        (["1. Male", "2. Female", "1. Male"], "label"),
        (["1. Yes", "1. Yes"], "label"),
        (["02134", "10001", "02134"], "label"),
        (["0", "10", "007.5"], "number"),
        (["2010-11", "2011-12", "2011-12"], "label"),
        (["1.2.10", "1.2.11", "1.2.10"], "label"),
        (["1:10", "1:20", "1:10"], "label"),
        (["(1)", "(2)", "(1)"], "label"),
        (["$0-$10", "$10+", "$10+"], "label"),
        (["2024-01-05", "2024-01-05T10:00:00Z"], "date"),
        (["05.01.2024", "1/5/24 9:30 AM", "5-Jan-24", "January 5, 2024"], "date"),
        (np.array(["2024-01-05", "NaT"], "datetime64[ns]"), "date"),
        (pd.Series(pd.to_datetime(["2024-01-05"], utc=True)), "date"),
    ],
)
def test_kinds(values, kind):
    assert column(values).kind("a") == kind


@pytest.mark.parametrize(
    ("values", "code", "row"),
    [
        ([1, 2, "4kg"], "not_a_number", 3),
        ([1, "4kg"], "not_a_number", 2),
        ([1, 1, "four"], "not_a_number", 3),
        ([*range(10), *["tbd"] * 30], "not_a_number", 11),
        (["$3", "$3", "€4"], "not_a_number", 3),
        (["5%", "0", "7"], "not_a_number", 3),
        (["1.5 kg", "1.5 kg", "2 kg"], "not_a_number", 1),
        (["1_000", "1", "2"], "not_a_number", 1),
        (["north", "North", "north"], "ambiguous_label", 2),
        (["east", "east", "East."], "ambiguous_label", 3),
        ([1, float("inf")], "not_finite", 2),
        (["a", b"b"], "bad_cell", 2),
        (["a", "\ud800"], "bad_cell", 2),
        (np.array(["a", "\ud800"]), "bad_cell", 2),
    ],
)
def test_doubtful_columns_name_the_cell(refusal, values, code, row):
    error = refusal(column, values)
    assert (error.code, error.errors[0]["row"], error.errors[0]["column"]) == (code, row, "a")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$3.75", "$1,200", "-$2", "($4.50)", "7"], [3.75, 1200, -2, -4.5, 7]),
        (["1.200,50 €", "3 €", "2.000 €", "1 300,5 €"], [1200.5, 3, 2000, 1300.5]),
        (["5%", "1.1 %", "0", "-2.125%"], [0.05, 0.011, 0, -0.02125]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
    ],
)
def test_amounts_are_numbers_in_every_format(cells, values):
    for table in in_every_format(cells):
        if not isinstance(table, ShortTable) or "," not in "".join(cells):
            assert table.numbers("a").tolist() == values


def test_an_amount_that_could_be_two_is_refused(refusal):
    assert refusal(column, ["1.200 €", "950 €"]).code == "ambiguous_number"


@given(st.text("019.,e+-_ infa٣", max_size=6))
def test_every_way_to_a_number_agrees(cell):
    def outcome(table):
        try:
            return str(abs(table.matrix(["a"])[0, 0])), bool(table.matrix(["a"])[0, 0] < 0)
        except InvalidInput as error:
            return error.code

    ways = [[cell], pa.array([cell]), np.array([cell]), [cell] * 20]
    assert len({outcome(column(cells)) for cells in ways}) == 1


@pytest.mark.parametrize("rows", [3, 100])
def test_times_give_the_instant_and_the_wall_clock(rows):
    local = pd.date_range("2024-10-27 01:00:00.25", periods=rows, freq="h", tz="Europe/Berlin")
    clock = local.tz_localize(None)
    for stamps, instant in (local, local.tz_convert(None)), (clock, clock):
        for cells in pd.Series(stamps), list(stamps), list(map(str, stamps)):
            times = column(cells).times("a")
            assert times.instant.tolist() == (instant.as_unit("us").asi8 / 86_400e6).tolist()
            assert times.clock.tolist() == (clock.as_unit("us").asi8 / 86_400e6).tolist()


@pytest.mark.parametrize("freq", ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h", "min"])
def test_a_pandas_period_is_its_start(freq):
    periods = pd.Series([*pd.period_range("2023-11-05", periods=3, freq=freq), pd.NaT])
    starts = (periods.dt.start_time - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(column(periods).times("a").instant, starts, rtol=1e-15)


@pytest.mark.parametrize("gap", [None, "NA", "?"])
def test_digits_under_a_date_s_name_are_dates_in_every_format(gap):
    cells = ["20240131", "20240201", gap]
    csv = io.StringIO("date,y\n" + "".join(f"{cell or ''},1\n" for cell in cells))
    parquet = io.BytesIO(pd.DataFrame({"date": cells}).to_parquet())
    for data in {"date": cells}, {"date": np.array(cells[:2])}, csv, parquet:
        table = from_python(data)
        assert table.kind("date") == "date"
        assert table.times("date").instant[:2].tolist() == [19753, 19754]


def test_joined_parts_keep_their_labels():
    for first, label in (np.array([True]), "true"), (np.array([2**53 + 1]), str(2**53 + 1)):
        joined = joined_columns([Numbers(first), Numbers(np.array([np.nan]))])
        assert labels(Table(2, {"a": joined}, None)) == [label, None]


def test_c_takes_any_cells_as_labels():
    assert labels(column([1, 2, "4kg", "A", "a"])) == ["1", "2", "4kg", "A", "a"]


def test_an_error_is_small_however_bad_the_column(refusal):
    error = refusal(column, [*range(5000), *["x" * 10_000] * 1000])
    assert len(error.errors) == 20
    assert len(json.dumps([error.detail, error.errors])) < 2500
    assert "999 more" in error.detail


@pytest.mark.parametrize(
    ("name", "words"),
    [("prcie", "mean 'price'?"), ("z", "'price', 'y'")],
)
def test_a_missing_column_names_the_near_miss(name, words):
    with pytest.raises(InvalidInput) as caught:
        from_python({"price": [1], "y": [2]}).require(["y", name])
    assert caught.value.code == "missing_column"
    assert caught.value.errors[0]["column"] == name
    assert words in caught.value.detail


@pytest.mark.parametrize("order", "CF")
def test_a_numpy_matrix_is_not_copied(order):
    X = np.arange(6.0).reshape(2, 3).copy(order)
    table = from_python(X=X, y=[[1], [2]] * np.ones(1))
    assert np.shares_memory(table.matrix(["x0", "x1", "x2"]), X)
    assert table.matrix(["x1", "x2"]).tolist() == [[1, 2], [4, 5]]
    assert table.matrix(["x1", "x0"]).tolist() == [[1, 0], [4, 3]]
    assert table.matrix(["x2", "y"]).tolist() == [[2, 1], [5, 2]]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"X": [1, 2], "y": range(2)}, {"x0": [1, 2], "y": [0, 1]}),
        ({"X": [[1, "a"], [2, "a"]]}, {"x0": [1, 2], "x1": ["a", "a"]}),
        ({"X": np.array([[1, "a"], [2, "a"]])}, {"x0": [1, 2], "x1": ["a", "a"]}),
        ({"X": np.ma.masked_equal([1, -99], -99)}, {"x0": [1, None]}),
        ({"X": pd.DataFrame({"a": [1]}), "y": pd.DataFrame({"z": [2]})}, {"a": [1], "y": [2]}),
        ({"X": sparse.csr_array([[0, 2]])}, {"x0": [0], "x1": [2]}),
        ({"data": np.eye(1), "y": pl.Series([2])}, {"x0": [1], "y": [2]}),
        ({"data": np.array([(1, 2.5)], [("a", int), ("b", float)])}, {"a": [1], "b": [2.5]}),
        ({"data": {"a": 3.5, "g": "north"}}, {"a": [3.5], "g": ["north"]}),
        ({"data": pl.LazyFrame({"a": [1]})}, {"a": [1]}),
        ({"data": pa.table({"a": [1]})}, {"a": [1]}),
        ({"data": pd.DataFrame([[1, 2]])}, {"0": [1], "1": [2]}),
        ({"data": {"a": pd.Series([1, pd.NA], dtype="Int64")}}, {"a": [1, None]}),
        ({"data": {"a": [np.float32(1), np.int8(2), pd.NA]}}, {"a": [1, 2, None]}),
    ],
)
def test_python_objects(contents, given, expected):
    assert contents(from_python(**given)) == expected


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"data": {"a": [1]}, "y": [1]},
        {"data": 3},
        {"data": {"a": [1, 2], "b": [1]}},
        {"data": {"a": np.eye(2)}},
        {"data": {"a": {1, 2}}},
        {"data": {"a": np.array([1j])}},
        {"data": {"a": np.array([1], "timedelta64[D]")}},
        {"data": pd.DataFrame([[1, 2]], columns=["a", "a"])},
        {"X": np.zeros((1, 1, 1))},
        {"X": [[1], [2, 3]]},
        {"X": np.eye(2), "y": [1]},
        {"X": np.eye(2), "y": 1},
    ],
)
def test_objects_that_are_no_table(refusal, given):
    assert refusal(from_python, **given).status == 422


def test_the_limit_holds_in_process(refusal):
    assert refusal(from_python, X=np.eye(4), limits=Limits(max_cells=15)).status == 413


def test_a_query_string(refusal):
    table = from_query([("a", "1"), ("b", "2.5"), ("a", "3e1"), ("b", "4")])
    assert table.matrix(["b", "a"]).tolist() == [[2.5, 1], [4, 30]]
    assert from_query([("a", "1"), ("b", "2")] * 2).matrix(["a", "b"]).tolist() == [[1, 2]] * 2
    assert refusal(from_query, [("a", "1"), ("a", "2"), ("b", "1")]).code == "ragged_rows"
    with pytest.raises(InvalidInput, match="not a number"):
        from_query([("a", "1_0")]).matrix(["a"])


def test_numbers_and_queries_do_not_load_arrow():
    script = (
        "import sys; from priorfit.tables.read import *; from_python(X=[1]).numbers('x0');"
        "from_query([('a', 'b')]).labels('a'); sys.exit('pyarrow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
