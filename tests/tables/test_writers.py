import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from priorfit.tables.writers import write_arrow, write_csv


def rows(body):
    return list(csv.reader(io.StringIO(body.decode(), newline="")))


def test_csv_keeps_every_digit_and_leaves_missing_cells_empty():
    values = np.array([1 / 3, -1e-300, np.nan])
    header, *body = rows(write_csv({"a": values, "b,c": values}))
    assert header == ["a", "b,c"]
    assert [float(row[0]) for row in body[:2]] == [1 / 3, -1e-300]
    assert body[2] == ["", ""]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1"])
def test_text_cannot_run_in_a_spreadsheet(text):
    assert rows(write_csv({text: np.array([text, "a"])})) == [["'" + text], ["'" + text], ["a"]]


@pytest.mark.parametrize("file", [False, True])
def test_arrow_carries_its_metadata(file):
    body = write_arrow({"a": np.array([1.5])}, {"id": "m"}, file=file)
    table = (pa.ipc.open_file if file else pa.ipc.open_stream)(body).read_all()
    assert table.to_pydict() == {"a": [1.5]}
    assert table.schema.metadata == {b"id": b"m"}
