"""Clients that vanish, dawdle or send too much, and what becomes of everyone else."""

import io
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorfit.tables.read import PARQUET
from tests.support.models import LINE, fit, refusal, slow_fit
from tests.support.raw import begin, read_reply
from tests.support.service import Service, wait_until

JSON = {"Content-Type": "application/json"}
QUEUE = 4


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    settings = {"fit_workers": 1, "max_queue": QUEUE, "stall_seconds": 1, "drain_seconds": 1}
    with Service(tmp_path_factory.mktemp("small"), **settings) as service:
        fit(service.http, id="line")
        yield service
    assert "Traceback" not in service.log


def wait_for_fits(service, depth):
    wait_until(lambda: service.metric("priorfit_queue_depth", queue="fits") == depth)


def begin_slow_fit(service, **headers):
    return begin(service, "/fit", JSON | headers, json.dumps(slow_fit()).encode())


def test_fits_end_when_their_clients_hang_up(small):
    before = small.http.get("/models").json()
    with begin_slow_fit(small), begin_slow_fit(small), begin_slow_fit(small):
        wait_for_fits(small, 3)
    wait_for_fits(small, 0)
    wait_until(lambda: all(child.status() != "running" for child in small.children))
    assert small.http.get("/models").json() == before


def test_small_jobs_pass_slow_fits(small):
    with begin_slow_fit(small), begin_slow_fit(small):
        wait_for_fits(small, 2)
        model = fit(small.http)
        updated = small.http.post(f"/models/{model['id']}/update", json={"data": LINE})
        assert updated.json()["rows"] == 8
        assert small.metric("priorfit_queue_depth", queue="fits") == 2
    wait_for_fits(small, 0)


def test_a_keyed_fit_outlives_its_client_and_a_retry_waits_for_it(small):
    # Too large a body to pass the slow fit, so it stays in flight until that one is dropped.
    body = json.dumps({"data": {name: cells * 10_000 for name, cells in LINE.items()}}).encode()
    keyed = JSON | {"Idempotency-Key": "once"}
    before = len(small.http.get("/models").json()["models"])
    with begin_slow_fit(small) as slow, ThreadPoolExecutor() as threads:
        wait_for_fits(small, 1)
        with begin(small, "/fit", keyed, body):
            wait_for_fits(small, 2)
        retry = threads.submit(small.http.post, "/fit", content=body, headers=keyed)
        wait_for_fits(small, 3)
        # A second run of the retry would have to wait behind this fit.
        with begin_slow_fit(small):
            wait_for_fits(small, 4)
            slow.close()
            assert retry.result().json()["rows"] == 40_000
    wait_for_fits(small, 0)
    assert len(small.http.get("/models").json()["models"]) == before + 1


@pytest.mark.parametrize("path", ["/fit", "/beta/update", "/models/line/predict"])
def test_uploads_that_trickle_take_no_place_and_are_ended(small, path):
    with ExitStack() as held:
        uploads = [held.enter_context(begin(small, path, JSON, length=1500)) for _ in range(9)]
        assert fit(small.http)["rows"] == 4
        uploads[0].settimeout(0.1)
        for _ in range(1000):
            with suppress(TimeoutError):
                uploads[0].sendall(b" ")
                if uploads[0].recv(1, socket.MSG_PEEK):
                    break
        assert read_reply(uploads[0]) == (408, "body_stalled")


def test_silent_connections_and_unfinished_headers_are_closed(small):
    address = "127.0.0.1", small.port
    with (
        socket.create_connection(address, 30) as silent,
        socket.create_connection(address, 30) as unfinished,
        begin(small, "/beta/update") as used,
        begin(small, "/beta/update") as idle,
    ):
        assert read_reply(used)[0] == read_reply(idle)[0] == 200
        for connection in (unfinished, used):
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: loc")
        assert silent.recv(1) == b""
        assert read_reply(unfinished) == read_reply(used) == (408, "headers_stalled")
        assert unfinished.recv(1) == used.recv(1) == b""
        idle.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_reply(idle)[0] == 200


def test_headers_have_a_limit(small):
    assert small.http.get("/health", headers={"Cookie": "a" * 70_000}).is_success
    large = small.http.get("/health", headers={"Cookie": "a" * 90_000})
    assert refusal(large) == (431, "headers_too_large")
    with socket.create_connection(("127.0.0.1", small.port), 30) as endless:
        endless.sendall(b"GET /health HTTP/1.1\r\nCookie: ")
        with pytest.raises(ConnectionError):
            endless.sendall(b"a" * 50_000_000)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_reply_that_is_not_read_waits_on_disk_and_is_dropped(small):
    server, table = psutil.Process(small.process.pid), io.BytesIO()
    pq.write_table(pa.table({"x": pa.repeat(0.1, 400_000)}), table)

    def spooled():
        """The sizes of the server's unnamed files, which psutil does not list."""
        sizes = []
        for file in Path(f"/proc/{server.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if file.readlink().is_relative_to(small.temporary):
                    sizes.append(file.stat().st_size)
        return sizes

    before = server.memory_info().rss
    with begin(small, "/models/line/predict", {"Content-Type": PARQUET}, table.getvalue()) as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        assert server.memory_info().rss - before < 10e6  # The reply takes 38 MB.
        assert 0 < sum(spooled()) < 17e6  # Its numbers take 16.
        wait_until(lambda: not is_open(server, deaf))
    wait_until(lambda: not spooled())


def is_open(server, client):
    return any(c.raddr == client.getsockname() for c in server.net_connections())


def test_a_large_coin_body_costs_the_server_no_memory(small):
    server = psutil.Process(small.process.pid)
    before, body = server.memory_info().rss, b'{"observations": [%b[]]}' % (b"[]," * 10**6)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(small.http.post, "/beta/update", content=body, headers=JSON)
        while not reply.done():
            assert server.memory_info().rss - before < 20e6  # As objects it takes 70 MB.
            small.http.post("/beta/update", json={"observations": "H"}).raise_for_status()
    assert refusal(reply.result()) == (422, "bad_observation")


def test_events_that_take_several_commits_count_once_however_many_send_them(small):
    events = [{"event": n % 5000, "outcome": int(n >= 4000)} for n in range(7000)]
    body = {"id": "many", "observations": [*events, "T"]}
    with ThreadPoolExecutor() as threads:
        replies = threads.map(
            lambda _: small.http.post("/beta/update", json=body, headers={"Idempotency-Key": "m"}),
            range(3),
        )
        first, *others = [reply.json() for reply in replies]
    assert others == [first, first]
    assert (first["alpha"], first["beta"]) == (1 + 3000, 1 + 2000 + 1)
    assert (first["accepted"], first["duplicates"]) == (7001, 0)
    assert small.http.get("/beta/many").json()["beta"] == first["beta"]


def test_a_fit_that_outlasts_the_drain_is_told_so(small):
    with begin_slow_fit(small) as slow:
        wait_for_fits(small, 1)
        small.stop()
        assert read_reply(slow) == (503, "stopping")
