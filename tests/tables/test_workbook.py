import datetime
import io
import zipfile

import pytest

from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables.read import Reading, read_table
from tests.support.workbooks import workbook

TABLE = [["x", "y"], [1, 0.25], [2, 1.234], [3, None]]
EXPECTED = {"x": [1, 2, 3], "y": [0.25, 1.234, None]}
NOTES = [["About"], ["Author", "the sales team"], ["Year", 2024], ["Units", "kg"]]


def read(body, limits=DEFAULT_LIMITS, **reading):
    return read_table(body, None, limits, Reading(**reading))


@pytest.mark.parametrize(
    "sheets",
    [
        {"a": TABLE},
        {"notes": NOTES, "empty": [], "a": [["Sales, week 3"], [], *TABLE, [], ["Source: tills"]]},
        {"a": [[], [], *([None, None, *row] for row in TABLE)]},
    ],
)
def test_the_table_is_found(contents, sheets):
    assert contents(read(workbook(**sheets))) == EXPECTED


def test_of_two_tables_one_must_be_named(contents, refusal):
    body = workbook(old=[["x"], [7]], New=TABLE, notes=NOTES)
    assert "`sheet` to the one that holds the table: 'old', 'New'." in refusal(read, body).detail
    assert "'notes'" in refusal(read, body, sheet="newer").detail
    assert contents(read(body, sheet="new")) == EXPECTED


def test_cells_keep_their_meaning(contents):
    day = datetime.datetime(2024, 2, 1)
    rows = [["# of it", 2024, "on", "t"], ["# a", 1 / 3, True, day], ["# a", 1e-20, False, day]]
    table = read(workbook(a=rows))
    assert table.kind("t") == "date"
    assert table.labels("t").levels == ("2024-02-01",)
    assert table.labels("# of it").levels == ("# a",)
    assert table.numbers("2024").tolist() == pytest.approx([1 / 3, 1e-20], rel=1e-15, abs=0)
    assert table.numbers("on").tolist() == [1, 0]


def test_numbers_typed_as_text_follow_their_own_mark(refusal):
    rows = [["a", "b", "c", "d"], ["2,5", "1,5", 1.234, "1.200"], ["3,25", "4", 2, "950"]]
    table = read(workbook(a=rows))
    assert table.matrix(["a", "c"]).tolist() == [[2.5, 1.234], [3.25, 2]]
    assert refusal(table.numbers, "d").code == "ambiguous_number"


def test_a_fault_names_the_row_of_the_sheet(refusal):
    assert "line 7" in refusal(read, workbook(a=[[], [], *TABLE, ["4kg", 1]])).detail


def test_without_a_header(contents, refusal):
    body = workbook(a=[[1, 2], [3, 4]])
    assert refusal(read, body).code == "no_header"
    assert contents(read(body, header=False)) == {"x0": [1, 3], "x1": [2, 4]}


def with_part(body, name, change):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(body)) as old, zipfile.ZipFile(out, "w", 8) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if name in part else old.read(part))
    return out.getvalue()


def test_limits(refusal):
    body = workbook(a=TABLE)
    assert read(body, Limits(max_cells=6)).rows == 3
    assert refusal(read, body, Limits(max_cells=5)).status == 413
    stray = with_part(body, "sheet1", lambda xml: xml.replace(b'"A4"', b'"XFD1000000"'))
    assert refusal(read, stray).code == "too_many_cells"
    repeated = workbook(a=[["x"], *[["long " * 6000]] * 100])
    assert "unpacks" in refusal(read, repeated, Limits(max_cells=1000)).detail


def test_damage(refusal):
    body = workbook(a=TABLE)
    for damaged in body[:-30], with_part(body, "sheet1", lambda xml: xml[:-250]):
        assert refusal(read, damaged).code == "bad_file"
