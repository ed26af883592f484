from uuid import uuid4

import httpx
import pytest

import priorfit
from priorfit.client import connection
from tests.support.service import free_port

A = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}


@pytest.fixture
def client(service):
    with priorfit.Client(service.url) as client:
        yield client


class LosesAnswers(httpx.HTTPTransport):
    """The service gets every request, but every other answer is lost on its way back."""

    requests = 0

    def handle_request(self, request):
        response = super().handle_request(request)
        self.requests += 1
        if self.requests % 2:
            response.close()
            raise httpx.ReadError("connection reset")
        return response


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(connection, "sleep", taken.append)
    return taken


def test_the_life_of_a_stored_model(client):
    name = uuid4().hex
    model = client.fit(A, id=name)
    with pytest.raises(priorfit.Conflict):
        client.fit(A, id=name)
    assert client.model(name).to_dict() == model.to_dict()
    assert name in [summary["id"] for summary in client.models()]
    assert client.load(name, model.export(), replace=True).to_dict()["version"] == 2
    client.delete(name)
    with pytest.raises(priorfit.NotFound):
        model.predict(A)


def test_the_other_routes(client):
    preview = client.preview(A, prior="flat", at={"x": [10]})
    assert preview["prediction"]["prediction"] == pytest.approx([14.9])
    assert client.health()["status"] == "ok"
    assert "# TYPE" in client.metrics()


def test_lists_follow_their_pages(client, monkeypatch):
    monkeypatch.setattr(connection, "PAGE_SIZE", 2)
    names = {client.coins.update(uuid4().hex)["id"] for _ in range(5)}
    assert names <= {coin["id"] for coin in client.coins}


@pytest.mark.parametrize("name", ["", "..", "a/export", "a?b"])
def test_an_id_cannot_reach_another_route(client, name):
    with pytest.raises(priorfit.NotFound):
        client.delete(name)


def test_options_too_long_for_a_url(client):
    names = [f"a_long_and_descriptive_name_{place}" for place in range(1500)]
    table = {name: [place, 1, 0] for place, name in enumerate(names)} | {"y": [1, 2, 3]}
    priors = dict.fromkeys(names, {"type": "normal", "lambda": 1})  # noqa: RUF024
    assert len(client.fit(table, priors=priors, posterior=False).estimates) == 1501


def test_retries_count_once(service, pauses, tmp_path):
    name = uuid4().hex
    (tmp_path / "rows.csv").write_text("x,y\n4,7\n5,9\n")
    with priorfit.Client(service.url, transport=LosesAnswers()) as client:
        model = client.fit(A, id=name).update(tmp_path / "rows.csv")
        client.coins.update(name, "HHT")
        client.coins.stream(name, "HT")
        assert client.coins.get(name)["successes"] == 3
        assert (model.to_dict()["rows"], client.model(name).to_dict()["version"]) == (6, 2)
        with pytest.raises(priorfit.Unavailable, match="may have been carried out"):
            client.delete(name)
    assert len(pauses) >= 6


def test_a_busy_service_is_given_the_time_that_it_asks_for(pauses):
    problem = {"code": "queue_full", "detail": "Busy."}
    busy = httpx.MockTransport(
        lambda _: httpx.Response(503, json=problem, headers={"Retry-After": "2"})
    )
    with pytest.raises(priorfit.Unavailable, match="Busy"):
        priorfit.Client(transport=busy, retries=2).health()
    assert len(pauses) == 2
    assert min(pauses) >= 2


@pytest.mark.parametrize("status", [200, 301, 404, 502])
def test_an_answer_from_something_else(status):
    other = httpx.MockTransport(lambda _: httpx.Response(status, html="<h1>nginx</h1>"))
    with pytest.raises(priorfit.PriorfitError, match="Check the URL"):
        priorfit.Client(transport=other, retries=0).health()


def test_no_service_is_said_plainly_and_without_the_password():
    with pytest.raises(priorfit.Unavailable, match="priorfit serve") as caught:
        priorfit.Client(f"me:hunter2@127.0.0.1:{free_port()}", retries=0).health()
    assert "hunter2" not in str(caught.value)


def test_the_api_key(start_service):
    key = uuid4().hex
    url = start_service(api_key=key, store="memory", fit_workers=1).url
    with priorfit.Client(url, key) as client:
        assert list(client.models()) == []
    with priorfit.Client(url) as client, pytest.raises(priorfit.Unauthorized):
        client.fit(A)
