"""Questions over HTTP and through the client: the same answers as in process."""

import io
from base64 import b64encode

import numpy as np
import pandas as pd
import pytest

import priorfit
from tests.model.test_asking import sample
from tests.support.markdown import run_blocks

FRAME = sample("poisson").assign(id=lambda frame: 2**60 + frame.index, w=2)
OPTIONS = {
    "formula": "y ~ x + t + g",
    "family": "poisson",
    "priors": {"t": {"type": "flat", "lower": 0}},
}
URL = "/models/asked"


@pytest.fixture(scope="module")
def remote(service):
    with priorfit.Client(service.url) as client:
        yield client.fit(FRAME, id="asked", **OPTIONS)


def assert_same(found, wanted):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        for key in wanted:
            assert_same(found[key], wanted[key])
    elif isinstance(wanted, float) or getattr(wanted, "dtype", None) == np.float64:
        assert isinstance(found, np.ndarray) == isinstance(wanted, np.ndarray)
        np.testing.assert_allclose(found, wanted, rtol=1e-7)
    else:
        assert np.array_equal(found, wanted)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.contrast(FRAME.assign(t=1), {"t": 0}, level=0.8),
        lambda model: model.contrast(coefficients={"x": 1, "t": -1}),
        lambda model: model.effect("x"),
        lambda model: model.effect("g", level=0.5),
        lambda model: model.draws(5, seed=3),
        lambda model: model.score(FRAME, residuals=True),
        lambda model: model.coefficients(),
        lambda model: model.predict(FRAME, keep=["id", "g"], weights="w", draws=3),
        lambda model: model.predict(FRAME, total=True, draws=2, draws_of="observation", seed=1),
        lambda model: model.predict(FRAME.mask(FRAME == 1), total="g", missing="null"),
    ],
)
def test_the_client_answers_as_the_library_does(remote, ask):
    assert_same(ask(remote), ask(priorfit.load(remote.export())))
    assert len(remote.versions()) == 1


def test_a_side_of_a_contrast_may_be_a_file(http, remote):
    file = "data:text/csv;base64," + b64encode(b"x,g\n1,a\n2,b\n").decode()
    sides = file, {"x": [1, 2], "g": ["a", "b"]}
    sent, listed = (http.post(f"{URL}/contrast", json={"a": a, "b": {}}).json() for a in sides)
    assert sent["difference"] == listed["difference"]


def test_kept_cells_come_back_unchanged_and_inert(http, remote):
    table = 'id,note,x,t,g\n007,=1+1,1,0,a\n-5,"a,b",,1,b\n'
    request = {
        "content": table,
        "params": {"keep": '["id", "note"]', "missing": "null", "draws": 2},
    }
    headers = {"content-type": "text/csv"}
    reply = http.post(f"{URL}/predict", headers=headers, **request).json()
    assert (reply["id"], reply["note"]) == (["007", "-5"], ["=1+1", "a,b"])
    assert reply["prediction"][1] is reply["draws"][1][0] is None
    text = http.post(f"{URL}/predict", headers=headers | {"accept": "text/csv"}, **request).text
    found = pd.read_csv(io.StringIO(text), dtype=str)
    assert (list(found.id), list(found.note)) == (["007", "-5"], ["'=1+1", "a,b"])
    assert list(found.columns[-2:]) == ["draws_1", "draws_2"]


def test_kept_json_keeps_its_types(http, remote):
    kept = {"key": [2**50 + 1, 7], "gap": [3, None], "flag": [True, False], "text": ["01", None]}
    body = {"data": {"x": [1, 2], "t": [0, 1], "g": ["a", "b"], **kept}, "keep": list(kept)}
    reply = http.post(f"{URL}/predict", json=body).json()
    assert {name: reply[name] for name in kept} == kept


def test_coefficients_come_as_csv(http, remote):
    found = pd.read_csv(
        io.StringIO(http.get(f"{URL}/coefficients", headers={"accept": "text/csv"}).text)
    )
    assert list(found) == ["name", "estimate", "mean", "sd", "lower", "upper"]
    assert dict(zip(found.name, found.estimate, strict=True)) == pytest.approx(remote.estimates)


def test_a_reply_leaves_out_the_levels_of_a_very_long_term():
    frame = pd.DataFrame(
        {"y": np.arange(20_050) % 7, "long": np.arange(20_050), "g": ["a", "b"] * 10_025}
    )
    options = {"prior": {"type": "normal", "lambda": 1}, "posterior": False}
    limits = priorfit.Limits(max_coefficients=30_000)
    model = priorfit.fit(frame, formula="y ~ C(long) + g", limits=limits, **options)
    assert list(model.to_dict()["coefficients"]) == ["intercept", "g[a]", "g[b]"]
    assert len(model.estimates) == 20_053


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("effect", None, 422, "invalid_option"),
        ("effect?column=y", None, 422, "missing_column"),
        ("draws?n=0", None, 422, "invalid_option"),
        ("draws?n=999999999", None, 413, "too_many_cells"),
        ("draws?version=9", None, 404, None),
        ("contrast", [1], 422, "bad_json"),
        ("contrast", {"a": "/tmp/table.csv", "b": {}}, 422, "invalid_option"),
        ("contrast", {"a": "data:;base64,?", "b": {}}, 422, "invalid_option"),
        ("contrast", {"a": [], "b": {}}, 422, "invalid_option"),
        ("contrast", {"a": {"x": None}, "b": {}}, 422, "missing_value"),
        ("score", {"data": {"x": 1, "t": 0, "g": "a"}}, 422, "missing_column"),
        (
            "predict",
            {"data": {"x": 1, "t": 0, "g": "a", "lower": 1}, "keep": ["lower"]},
            422,
            "name_clash",
        ),
    ],
)
def test_refusals(http, remote, path, body, status, code):
    reply = http.request("GET" if body is None else "POST", f"{URL}/{path}", json=body)
    assert reply.status_code == status
    assert code in (None, reply.json()["code"])


def test_the_page_works_as_typed(service):
    [contrast] = run_blocks("docs/asking.md", service)
    assert "'estimate': 1.25" in contrast or "'estimate': 1.2499" in contrast


def test_a_model_of_no_rows_is_stored_and_learns(http):
    options = {"formula": "y ~ 0 + arm", "prior": {"type": "normal", "scale": 2}, "noise_sd": 1}
    made = http.post("/fit", json={"id": "unfitted", "data": {"arm": [], "y": []}, **options})
    assert (made.status_code, made.json()["rows"]) == (201, 0)
    upper = http.get("/models/unfitted/predict?arm=a").json()["mean_upper"]
    assert upper == pytest.approx([2 * 1.959964])
    learnt = http.post("/models/unfitted/update", json={"data": {"arm": "a", "y": 5}}).json()
    assert learnt["coefficients"]["arm[a]"]["mean"] == pytest.approx(4)
