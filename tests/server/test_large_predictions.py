"""Predictions that are made in blocks and sent from a file give what small ones do."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from priorfit.model.predicting import INTERVALS, ROWS_AT_ONCE
from priorfit.tables.read import ARROW_FILE, ARROW_STREAM, CSV
from priorfit.tables.writers import write_arrow
from tests.support.models import fit

# A cycle whose length does not divide a block's, with an incomplete row at each end.
CYCLE = {"x": [None, 0.5, 9.0, 2.0, 1.0, 3.0, None], "g": list("abazbab")}
REPEATS = ROWS_AT_ONCE // 5 + 10
ROWS = 7 * REPEATS
READERS = {
    "application/json": json.loads,
    CSV: lambda body: pyarrow.csv.read_csv(io.BytesIO(body)).to_pydict(),
    ARROW_STREAM: lambda body: pa.ipc.open_stream(body).read_all().to_pydict(),
    ARROW_FILE: lambda body: pa.ipc.open_file(body).read_all().to_pydict(),
}


@pytest.fixture(scope="module")
def path(http):
    data = {"x": [0, 1, 2, 3, 4, 5], "g": list("ababab"), "y": [1, 3, 2, 6, 4, 7]}
    return f"/models/{fit(http, data, prior='normal')['id']}/predict"


def post(http, path, columns, accept="application/json"):
    headers = {"Content-Type": ARROW_STREAM, "Accept": accept}
    return http.post(path, content=write_arrow(columns), headers=headers)


@pytest.mark.parametrize("accept", READERS)
def test_each_row_is_as_in_a_small_table(http, path, accept):
    small = post(http, f"{path}?missing=null", CYCLE).json()
    columns = {name: cells * REPEATS for name, cells in CYCLE.items()}
    columns["note"] = [None] * (ROWS - 1) + ["last"]
    reply = post(http, f'{path}?missing=null&keep=["note"]', columns, accept)
    large = READERS[accept](reply.content)
    for name in ("prediction", *INTERVALS):
        expected = np.tile(np.array(small[name], float), REPEATS)
        np.testing.assert_allclose(np.array(large[name], float), expected, rtol=1e-12)
    assert large["note"][-1] == "last"
    if accept == "application/json":
        extrapolation, unseen = large["warnings"]
        assert extrapolation["detail"].startswith(f"{REPEATS:,} of {5 * REPEATS:,} rows")
        assert unseen == small["warnings"][1]


def test_a_fault_in_a_later_block_names_its_row_in_the_table(http, path):
    rows = ROWS_AT_ONCE + 5
    problem = post(http, path, {"x": np.ones(rows), "g": ["a"] * (rows - 1) + ["B"]}).json()
    assert (problem["code"], problem["errors"][0]["row"]) == ("ambiguous_label", rows)


def test_large_replies_that_are_read_together_do_not_mix(http, path):
    def predicted(x):
        columns = {"x": np.full(50_000, x), "g": ["a"] * 50_000}
        return post(http, path, columns).json()["prediction"]

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(predicted, range(5)))
    for x, reply in enumerate(replies):
        [one] = http.get(path, params={"x": x, "g": "a"}).json()["prediction"]
        np.testing.assert_allclose(reply, np.full(50_000, one), rtol=1e-12)
