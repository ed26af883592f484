"""Lone rows that arrive together get the replies that they would get alone."""

import asyncio
import json
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

import priorfit
from priorfit.model.ask.predictions import predict
from priorfit.model.fitting import fit_model
from priorfit.schemas.fit import FitOptions, PredictOptions
from priorfit.server.routes import batching
from priorfit.server.workers.formats import encode_json
from priorfit.tables.read import from_python, from_query

RNG = np.random.default_rng(0)
DATA = {
    "x": RNG.uniform(1, 5, 300),
    "day": (np.datetime64("2024-01-01") + np.arange(300)).astype(str),
    "g": RNG.choice(["a", "b", "c", "1.1", "7"], 300),
    "y": RNG.poisson(3, 300) + 1,
}
FORMULA = "y ~ s(x) + day + weekday(day) + (1 + x | g)"
USUAL = {"x": [2, 3.5, "4.25"], "day": ["2024-03-05", "13/02/2024"], "g": ["a", "c", 7, "1.10"]}
NOTABLE = {"x": [9, -999, "$3"], "day": ["2025-06-01", "2024-03-05 10:00+02:00"], "g": ["new"]}
REFUSED = {"x": ["", "a", "1,5", 1e300], "day": ["01/02/2024", "soon"], "g": ["A", ""]}


def rows_among(*kinds):
    cells = {name: [cell for kind in kinds for cell in kind[name]] for name in USUAL}
    return [{name: own[RNG.integers(len(own))] for name, own in cells.items()} for _ in range(24)]


def as_table(row, place):
    pairs = [(name, str(cell)) for name, cell in row.items()]
    return from_query(pairs) if place % 2 else from_python([row])


def assert_alike(found, wanted):
    assert list(found) == list(wanted)
    for name, value in wanted.items():
        is_column = isinstance(value, list) and name not in ("warnings", "errors")
        assert found[name] == (pytest.approx(value, rel=1e-7) if is_column else value)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": FORMULA},
        {"formula": "log(y) ~ x + day + g", "posterior": False},
        {"formula": "y ~ day + g + offset(log(x))", "family": "poisson"},
    ],
)
@pytest.mark.parametrize("kinds", [[USUAL], [USUAL, NOTABLE], [USUAL, USUAL, NOTABLE, REFUSED]])
def test_no_row_changes_the_reply_to_another(monkeypatch, options, kinds):
    model, rows = fit_model(from_python(DATA), FitOptions(**options)), rows_among(*kinds)
    asked, alone = PredictOptions(level=0.8), []
    monkeypatch.setattr(batching, "predict", lambda *given: alone.append(1) or predict(*given))

    async def answers(ask):
        tables = map(as_table, rows, range(len(rows)))
        found = await asyncio.gather(
            *(ask(model, t, asked) for t in tables), return_exceptions=True
        )
        return [vars(f) if isinstance(f, Exception) else json.loads(encode_json(f)) for f in found]

    async def by_itself(*given):
        return predict(*given)

    together = asyncio.run(answers(batching.predict_among_others))
    for found, wanted in zip(together, asyncio.run(answers(by_itself)), strict=True):
        assert_alike(found, wanted)
    assert not (alone and kinds == [USUAL])
    assert not batching._waiting


def test_requests_on_many_connections_each_get_their_own_reply(service, http):
    with priorfit.Client(service.url) as client:
        model = client.fit(DATA, formula=FORMULA)
    paths = [f"/models/{model.id}/predict?{urlencode(row)}" for row in rows_among(USUAL, NOTABLE)]
    address = urlsplit(service.url)
    with ExitStack() as opened:
        ends = [socket.create_connection((address.hostname, address.port)) for _ in paths]
        for end, path in zip(map(opened.enter_context, ends), paths, strict=True):
            end.sendall(f"GET {path} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode())
        for end, path in zip(ends, paths, strict=True):
            (reply := opened.enter_context(HTTPResponse(end))).begin()
            assert_alike(json.load(reply), http.get(path).json())
