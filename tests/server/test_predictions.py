import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import statsmodels.api as sm

from priorfit.errors import PriorfitError
from priorfit.schemas.model import PredictionReply
from priorfit.server.http.sending import negotiate
from priorfit.server.workers.formats import ARROW_FILE
from priorfit.tables.read import ARROW_STREAM
from priorfit.tables.writers import write_arrow
from tests.support.models import LINE, fit, refusal

COLUMNS = ["prediction", "mean_lower", "mean_upper", "lower", "upper"]


@pytest.fixture(scope="module")
def path(http):
    return f"/models/{fit(http)['id']}/predict"


def assert_classical(columns, x, level=0.95):
    line = sm.OLS(LINE["y"], sm.add_constant(LINE["x"])).fit()
    expected = line.get_prediction(np.c_[np.ones(len(x)), x]).summary_frame(1 - level)
    expected = expected.drop(columns="mean_se").to_numpy().T
    np.testing.assert_allclose([columns[name] for name in COLUMNS], expected, atol=1e-9)


@pytest.mark.parametrize("rows", [1, 3, 300])
def test_get_and_post_give_the_classical_intervals(http, path, rows):
    x = np.linspace(0.5, 3, rows).tolist()
    reply = http.get(path, params={"x": x, "_level": 0.9}).json()
    PredictionReply.model_validate(reply)
    assert_classical(reply, x, 0.9)
    assert http.post(path, json={"data": {"x": x, "other": x}, "level": 0.9}).json() == reply
    assert http.post(path + "?level=0.9", json={"data": {"x": x}}).json() == reply


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("application/json", json.loads),
        ("text/csv", lambda body: pyarrow.csv.read_csv(io.BytesIO(body)).to_pydict()),
        (ARROW_STREAM, lambda body: pa.ipc.open_stream(body).read_all().to_pydict()),
        (ARROW_FILE, lambda body: pa.ipc.open_file(body).read_all().to_pydict()),
    ],
)
def test_a_batch_comes_back_in_the_accepted_type(http, path, accept, read):
    x = np.linspace(0, 3, 140_000)
    headers = {"content-type": ARROW_STREAM, "accept": accept}
    reply = http.post(path, content=write_arrow({"x": x}), headers=headers)
    assert reply.headers["content-type"].startswith(accept)
    assert_classical(read(reply.content), x)


@pytest.mark.parametrize(("town", "mean"), [("Z%C3%BCrich", 1.5), ("La+Paz", 4.5)])
def test_a_label_in_the_query_is_unescaped(http, town, mean):
    model = fit(http, {"town": ["Zürich", "La Paz"] * 2, "y": LINE["y"]})
    reply = http.get(f"/models/{model['id']}/predict?town={town}").json()
    assert reply["prediction"] == pytest.approx([mean])


def test_a_model_without_columns_answers_an_empty_query(http):
    reply = http.get(f"/models/{fit(http, formula='y ~ 1')['id']}/predict")
    assert reply.json()["prediction"] == pytest.approx([3])


def test_warnings_travel_beside_csv_and_arrow(http, path):
    reply = http.get(path + "?x=100", headers={"accept": "text/csv"})
    assert reply.headers["priorfit-warnings"] == "extrapolation"
    reply = http.get(path + "?x=100", headers={"accept": ARROW_STREAM})
    about = json.loads(pa.ipc.open_stream(reply.content).schema.metadata[b"priorfit"])
    assert about.items() <= http.get(path + "?x=100").json().items()
    assert about["warnings"]


@pytest.mark.parametrize(
    ("query", "code", "named"),
    [
        ("xx=1", "missing_column", "'x'"),
        ("", "missing_column", "'x'"),
        ("x=1&level=0.9", "unknown_parameter", "_level"),
        ("x=1&_level=95", "invalid_option", "level"),
        ("x=1&_level=0.9&_level=0.8", "invalid_option", "twice"),
    ],
)
def test_a_bad_query_names_its_fault(http, path, query, code, named):
    reply = http.get(f"{path}?{query}")
    assert refusal(reply) == (422, code)
    assert named in reply.json()["detail"]


@pytest.mark.parametrize("cell", ["nan", "inf", "1e999", "", "4kg", "%ff"])
def test_a_cell_that_is_no_number_is_refused(http, path, cell):
    reply = http.get(f"{path}?x={cell}")
    assert refusal(reply)[0] == 422
    assert reply.json()["errors"][0]["column"] == "x"


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("", "application/json"),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        ("*/*, text/csv", "text/csv"),
        ("TEXT/*", "text/csv"),
        ("application/json; q=0.5, text/csv; charset=utf-8", "text/csv"),
        ("application/json;q=0, application/*", ARROW_STREAM),
    ],
)
def test_the_most_liked_type_is_chosen(accept, kind):
    assert negotiate(accept) == kind


def test_no_acceptable_type_is_refused():
    with pytest.raises(PriorfitError) as refused:
        negotiate("text/html, application/json;q=0")
    assert refused.value.status == 406


def test_a_lone_cell_is_read_as_each_model_reads_it(http):
    data = {"day": ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"], "y": [0, 31, 60, 91]}
    models = {
        order: http.post("/fit", json={"data": data, "date_order": order, "prior": "flat"}).json()
        for order in ("dmy", "mdy")
    }
    for order, days in [("dmy", 61), ("mdy", 33)] * 2:
        reply = http.get(f"/models/{models[order]['id']}/predict?day=02/03/2024").json()
        assert reply["prediction"] == pytest.approx([days])
