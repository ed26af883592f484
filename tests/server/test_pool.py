"""Jobs, limits and the ends of processes, on services whose only fit worker is easy to fill."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import psutil
import pytest

from priorfit.server.workers.messages import Channel
from tests.support.models import LINE, LINE_CSV, fit, refusal, slow_fit
from tests.support.service import Service, wait_until

MAX_BODY = 3 * 2**20
# Too large a body to be tried out of turn.
LONG_LINE = {name: cells * 10_000 for name, cells in LINE.items()}
CSV = {"content-type": "text/csv"}


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    settings = {"fit_workers": 1, "max_queue": 2, "max_body_bytes": MAX_BODY, "stall_seconds": 2}
    with Service(tmp_path_factory.mktemp("tight"), **settings) as service:
        fit(service.http, id="line")
        yield service


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def wait_for_workers(service):
    wait_until(lambda: service.http.get("/health").json()["workers"] == 2)


def wait_for_depth(service, depth):
    wait_until(lambda: service.metric("priorfit_queue_depth", queue="fits") == depth)


def busy_worker(service):
    """The worker that has used a fifth of a second more processor time since this call."""
    before = {child: child.cpu_times().user for child in service.children}
    return wait_until(
        lambda: [w for w in service.children if w.cpu_times().user > before.get(w, 0) + 0.2]
    )[0]


def open_upload(service, sent):
    """A connection that has sent part of a CSV body."""
    connection = socket.create_connection(("127.0.0.1", service.port))
    head = "POST /fit HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
    connection.sendall(f"{head}Content-Length: {MAX_BODY}\r\n\r\n".encode() + b"1\n" * (sent // 2))
    return connection


@pytest.mark.parametrize("path", ["/fit", "/models/line/predict", "/models/line/update"])
def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(tight, path):
    body = b"x\n" + b"1\n" * (MAX_BODY // 2)
    for request in [
        {"content": body, "headers": CSV},
        {"content": iter([body]), "headers": CSV},
        {"files": {"data": body}},
    ]:
        assert refusal(tight.http.post(path, **request)) == (413, "body_too_large")


def test_an_upload_that_is_cut_off_gives_up_its_place_and_its_file(tight):
    def spooled():
        files = psutil.Process(tight.process.pid).open_files()
        return [file for file in files if file.path.startswith(str(tight.temporary))]

    with open_upload(tight, 2**21):
        wait_for_depth(tight, 1)
    wait_for_depth(tight, 0)
    assert not spooled()
    assert "ERROR" not in tight.log


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_body_that_the_disk_cannot_hold_is_refused_for_now(tight):
    server, body = psutil.Process(tight.process.pid), LINE_CSV + "1,3\n" * 2**19
    before = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (2**20 + 2**19 + 1, before[1]))
    try:
        for request in [{"content": body, "headers": CSV}, {"files": {"data": body}}]:
            assert refusal(tight.http.post("/fit", **request)) == (503, "spool_failed")
    finally:
        server.rlimit(psutil.RLIMIT_FSIZE, before)


def test_an_upload_that_stalls_is_ended(tight):
    with open_upload(tight, 10) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    wait_for_depth(tight, 0)


def test_a_long_fit_holds_up_no_prediction_and_its_death_costs_one_request(tight, background):
    http = tight.http
    wait_for_workers(tight)
    doomed = background(http.post, "/fit", json=slow_fit())
    worker = busy_worker(tight)
    waiting = background(fit, http, LONG_LINE)
    wait_for_depth(tight, 2)

    full = http.post("/fit", json={"data": LINE})
    assert refusal(full) == (503, "queue_full")
    assert http.get("/health").json()["status"] == "degraded"
    assert full.headers["retry-after"] == "1"
    assert http.get("/models/line/predict?x=1").is_success
    assert http.post("/models/line/predict", content=LINE_CSV, headers=CSV).is_success
    assert not doomed.done()

    worker.kill()
    assert refusal(doomed.result()) == (503, "worker_died")
    assert waiting.result()["rows"] == 40_000


def test_health_follows_the_workers_and_idle_deaths_cost_nothing(tight):
    wait_for_workers(tight)
    for worker in tight.children:
        worker.kill()
    wait_until(lambda: tight.http.get("/health").json()["workers"] == 0)
    assert tight.http.get("/health").status_code == 503
    assert tight.http.get("/models/line/predict?x=1").is_success
    assert fit(tight.http)["rows"] == 4
    assert tight.http.get("/health").status_code == 200


def test_sigkill_in_the_middle_of_a_fit_leaves_no_worker_and_no_file(tight, background):
    wait_for_workers(tight)
    lost = background(tight.http.post, "/fit", json=slow_fit())
    busy_worker(tight)
    with open_upload(tight, 2**21):
        wait_for_depth(tight, 2)
        tight.stop_leaving_nothing(signal.SIGKILL)
    assert isinstance(lost.exception(), httpx.TransportError)
    tight.start()


def test_the_time_limit_stops_a_fit_and_sigterm_waits_for_one(start_service, background):
    service = start_service(fit_workers=1, fit_seconds=2)
    wait_for_workers(service)
    stopped = background(service.http.post, "/fit?id=slow", json=slow_fit())
    [worker] = wait_until(lambda: service.children[1:])  # The first forks the others.
    drained = background(fit, service.http, LONG_LINE)
    wait_for_depth(service, 2)
    for child in service.children:  # As a terminal or systemd would.
        child.terminate()
    stopping = background(service.stop_leaving_nothing, signal.SIGTERM)

    assert refusal(stopped.result()) == (413, "time_limit")
    assert drained.result()["rows"] == 40_000
    stopping.result()
    assert not worker.is_running()


def test_a_worker_that_keeps_a_model_never_answers_from_the_wrong_one(http):
    rows = {"data": {"x": [2.0] * 100}}  # too many for the server's own process

    def check(name, **query):
        many = http.post(f"/models/{name}/predict", json=rows, params=query).json()
        one = http.post(f"/models/{name}/predict", json={"data": {"x": [2.0]}}, params=query).json()
        assert (many["id"], many["version"]) == (name, one["version"])
        assert many["prediction"][0] == pytest.approx(one["prediction"][0])
        return many["prediction"][0]

    def line(height):
        return {"x": [0, 1, 2, 3], "y": [height, height + 1, height + 3, height + 2]}

    fit(http, line(0), id="kept")
    first = check("kept")
    fit(http, line(10), id="other")
    assert check("kept") == first != check("other")
    http.post("/models/kept/update", json={"data": line(5), "dry_run": True})
    assert check("kept") == first
    http.post("/models/kept/update", json={"data": line(5)})
    assert check("kept") != first == check("kept", version=1)
    http.post("/models/kept/rollback", json={"version": 1})
    assert check("kept") == first
    fit(http, line(20), id="kept", replace=True)
    assert check("kept") == pytest.approx(first + 20)


class Meddler:
    """Caches a property of its owner while it is pickled, as a prediction on the loop may."""

    def __init__(self, owner):
        self.owner = owner

    def __reduce__(self):
        self.owner.cached = 2
        return int, (1,)


def test_an_object_that_gains_a_cached_property_on_its_way_arrives_whole():
    sent = SimpleNamespace(first=None, last=3)
    sent.first = Meddler(sent)
    near, far = socket.socketpair()
    with near, far:
        Channel(near).send(sent)
        assert vars(Channel(far).receive()[0]) == {"first": 1, "last": 3}


def test_a_process_ends_if_it_was_let_go_before_it_began_to_listen():
    near, lifeline = socket.socketpair()
    near.close()
    with lifeline:
        begin = "from priorfit.server.workers.process import _end_with"
        command = [sys.executable, "-c", f"{begin}; _end_with({lifeline.fileno()}); print('ran')"]
        ended = subprocess.run(command, pass_fds=[lifeline.fileno()], capture_output=True)
    assert (ended.stdout, ended.stderr) == (b"", b"")
