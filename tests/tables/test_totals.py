import io

import pandas as pd
import pytest

from priorfit.tables.read import from_python
from tests.support.workbooks import workbook

A, B, C, D = "a,1,12", "b,2,13", "c,3,17", "d,4,18"


def as_csv(text):
    return io.StringIO(text)


def as_frame(text):
    return pd.read_csv(io.StringIO(text))


def as_workbook(text):
    return io.BytesIO(workbook(a=[line.split(",") for line in text.splitlines()]))


def as_json(text):
    return io.StringIO(as_frame(text).to_json(orient="records", lines=True))


def as_parquet(text):
    return io.BytesIO(as_frame(text).to_parquet())


def read(*rows, form=as_csv):
    return from_python(form("\n".join(["shop,ads,y", *rows])))


@pytest.mark.parametrize("form", [as_csv, as_frame, as_workbook, as_json, as_parquet])
@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([A, B, C, D, ",10,60"], "row 5"),
        ([A, B, C, D, "All,10,60"], "'All'"),
        (["Total: 4 shops,10,60", A, B, C, D], "row 1"),
        ([A, B, C, D, "Total,2.5,60"], "'Total'"),
        ([A, B, "North total,3,25", C, D, "South total,7,35", "Grand total,10,60"], "row 6"),
        (["Total,10,60", "Subtotal,1,12", A, "Subtotal,9,48", B, C, D], "row 4"),
        ([A, B, ",3,25", C, D, ",7,35", "Summe,10,60"], "row 3"),
        ([A, B, "Subtotal,3,25", C, D], "row 3"),
    ],
)
def test_totals_are_left_out_and_named(form, rows, named):
    table = read(*rows, form=form)
    assert table.labels("shop").levels == ("a", "b", "c", "d")
    assert table.matrix(["ads", "y"]).tolist() == [[1, 12], [2, 13], [3, 17], [4, 18]]
    [warning] = table.warnings
    assert warning["code"] == "totals_row"
    assert named in warning["detail"]


@pytest.mark.parametrize(
    "note", ["Provisional", "Source: tills,,", "\n* rounded,,", "Made by finance,,"]
)
@pytest.mark.parametrize("caption", ["Total", "All", ""])
def test_before_a_footnote(note, caption):
    table = read(A, B, C, D, f"{caption},10,60", note)
    assert table.numbers("y").tolist() == [12, 13, 17, 18]
    assert [warning["code"] for warning in table.warnings] == ["footnote", "totals_row"]


@pytest.mark.parametrize("caption", ["Total", ""])
def test_a_caption_leaves_its_column_numbers(caption):
    table = read("2021,1,12", "2022,2,13", "2023,3,17", f"{caption},6,42")
    assert table.numbers("shop").tolist() == [2021, 2022, 2023]


@pytest.mark.parametrize(
    "rows",
    [
        [A, B, C, "Total,4,18"],
        [A, B, C, ",6,18"],
        [A, B, ",3,25"],
        [A, B, "Total,3,25", C, "Total,1,1", D, "Total,2,2"],
    ],
)
def test_rows_that_only_resemble_totals_stay(rows):
    table = read(*rows)
    assert (table.rows, table.warnings) == (len(rows), [])


def test_what_may_be_data_is_refused(refusal):
    error = refusal(read, A, B, C, "All,5,42")
    assert (error.code, error.errors[0]["row"]) == ("totals_row", 4)


def test_errors_count_the_rows_as_sent(refusal):
    error = refusal(read, "Total,10,60", A, B, C, "d,4kg,18")
    assert "row 5 (line 6" in error.detail


@pytest.mark.parametrize("row", [2, 4])
def test_a_cell_that_is_no_value_keeps_its_row(refusal, row):
    data = {"shop": ["Total", "a", "b", "c"], "ads": [6, 1, 2, 3], "y": [9, 2, 3, 4], "z": [1] * 4}
    data["z"][row - 1] = [1]
    assert refusal(from_python, data).errors[0]["row"] == row


def as_categories(text):
    return as_frame(text).astype({"shop": "category"})


@pytest.mark.parametrize("form", [as_csv, as_frame, as_categories, as_json, as_parquet])
@pytest.mark.parametrize("caption", ["Total", "ИТОГО", "All", ""])
@pytest.mark.parametrize("summed", [120, 300], ids=["the rows above", "all rows"])
def test_a_total_far_from_both_ends(form, caption, summed):
    ads, y = [1 + row % 7 for row in range(300)], [10 + row % 11 for row in range(300)]
    rows = [f"small {row},{ads[row]},{y[row]}" for row in range(300)]
    rows.insert(120, f"{caption},{sum(ads[:summed])},{sum(y[:summed])}")
    table = read(*rows, form=form)
    assert table.numbers("y").tolist() == y
    assert len(table.labels("shop").levels) == 300
    assert "row 121" in table.warnings[0]["detail"]


@pytest.mark.parametrize("label", ["Total Oil", "All Saints", ""])
def test_ordinary_rows_far_from_the_ends_stay(label):
    rows = [f"{label if row % 90 == 80 else 'a'},{row % 7},{row % 91}" for row in range(300)]
    table = read(*rows)
    assert (table.rows, table.warnings) == (300, [])
