import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from priorfit.server.routes.flips import MAX_UNSTORED_EVENTS, NDJSON
from tests.support.service import wait_until


@pytest.fixture
def coin():
    return uuid4().hex


def stream(http, content, key=None, **options):
    headers = {"content-type": NDJSON} | ({"Idempotency-Key": key} if key else {})
    return http.post("/beta/update", params=options, content=content, headers=headers).json()


def counts(http, coin):
    reply = http.get(f"/beta/{coin}").json()
    return reply.get("successes"), reply.get("failures")


def event_lines(pairs):
    return "".join(f'{{"event": "{name}", "outcome": {outcome}}}\n' for name, outcome in pairs)


@contextmanager
def open_stream(service, coin):
    """Gives a function that sends a chunk, and the connection, which is cut on leaving."""
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(
            f"POST /beta/update?id={coin} HTTP/1.1\r\nHost: localhost\r\n"
            f"Idempotency-Key: {coin}\r\nContent-Type: {NDJSON}\r\n"
            "Transfer-Encoding: chunked\r\n\r\n".encode()
        )
        yield lambda chunk: connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk)), connection


def conversation(service, query=""):
    return connect(f"ws://127.0.0.1:{service.port}/beta/update?{query}", proxy=None)


def test_options_come_from_the_query(http, coin):
    reply = stream(http, b'H\r\n\r\n"T"\r\n1', id=coin, prior='{"alpha": 2, "beta": 5}', level=0.5)
    assert [reply[name] for name in ("alpha", "beta", "level", "accepted")] == [4, 6, 0.5, 3]
    assert stream(http, b"H\n", id=coin, prior='{"alpha": 1, "beta": 1}')["status"] == 409
    assert stream(http, b"H\n", id=coin, prior="{")["status"] == 422
    assert stream(http, b"H\n", ID=coin)["status"] == 422


def test_an_empty_stream_creates_its_coin(http, coin):
    assert stream(http, b"", id=coin)["accepted"] == 0
    assert counts(http, coin) == (0, 0)


@settings(max_examples=25)
@given(
    pairs=st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 1))),
    plain=st.text("HT"),
    random=st.randoms(use_true_random=False),
)
def test_any_split_and_order_gives_one_posterior(http, pairs, plain, random):
    lines = [*event_lines(pairs).splitlines(), *(f'"{flip}"' for flip in plain)]
    random.shuffle(lines)
    cut, coin = random.randint(0, len(lines)), uuid4().hex
    text = "\n".join(lines[:cut]).encode()
    stream(http, (text[at : at + 7] for at in range(0, len(text), 7)), id=coin)
    http.post("/beta/update", json={"id": coin, "observations": [*map(json.loads, lines[cut:])]})
    won = {name for name, outcome in pairs if outcome}
    lost = {name for name, _ in pairs} - won
    assert counts(http, coin) == (len(won) + plain.count("H"), len(lost) + plain.count("T"))


@pytest.mark.parametrize(
    ("bad", "status"), [(b"maybe", 422), (b"H" + b" " * 5000, 413)], ids=[0, 1]
)
def test_a_bad_line_keeps_what_came_before_and_the_mended_stream_resumes(http, coin, bad, status):
    before, after = b"H\n" * 200_000 + b"\n", b"\nT\n" * 200_000
    refusal = stream(http, before + bad + after, key=coin, id=coin)
    assert (refusal["status"], refusal["line"], refusal["accepted"]) == (status, 200_002, 200_000)
    assert counts(http, coin) == (200_000, 0)
    assert stream(http, before + b"T" + after, key=coin, id=coin)["accepted"] == 400_001
    assert counts(http, coin) == (200_000, 200_001)


def test_a_bad_first_line_creates_nothing(http, coin):
    refusal = stream(http, b"\nflip\nH\n", id=coin)
    assert (refusal["line"], refusal["accepted"]) == (2, 0)
    assert counts(http, coin) == (None, None)


def test_an_open_stream_is_visible_and_a_cut_one_resumes(service, http, coin):
    with open_stream(service, coin) as (send, _):
        send(b"H\nH\nhe")
        wait_until(lambda: counts(http, coin) == (2, 0))
        send(b"ads\nT\nt")
        wait_until(lambda: counts(http, coin) == (3, 1))
    whole = b"H\nH\nheads\nT\ntrue\nT\n"
    first = stream(http, whole, key=coin, id=coin)
    assert (first["successes"], first["failures"], first["accepted"]) == (4, 2, 6)
    stream(http, b"H\n", id=coin)
    assert stream(http, whole, key=coin, id=coin) == first
    assert counts(http, coin) == (5, 2)
    assert "Traceback" not in service.log


def test_a_stream_that_outlasts_the_service_is_told_to_come_again(start_service, coin):
    service = start_service(drain_seconds=1, fit_workers=1)
    with open_stream(service, coin) as (send, connection):
        send(b"H\n")
        wait_until(lambda: counts(service.http, coin) == (1, 0))
        service.stop()
        assert connection.recv(12) == b"HTTP/1.1 503"
    assert "Traceback" not in service.log


@pytest.mark.parametrize("other", [b"H\nH\nH\n", b"T\nH\nH\nH\n", b"H\nT\n", b""])
def test_another_stream_under_a_used_key_is_refused(http, coin, other):
    stream(http, b"H\nT\nH\n", key=coin, id=coin)
    assert stream(http, other, key=coin, id=coin)["code"] == "idempotency_key_reused"
    assert counts(http, coin) == (2, 1)


def test_a_retry_that_races_its_original_counts_nothing_twice(http, coin):
    def send(size):
        chunks = (b"H\nT\nT\n" * size for _ in range(60_000 // size))
        return stream(http, chunks, key=coin, id=coin)["accepted"]

    with ThreadPoolExecutor(3) as senders:
        assert list(senders.map(send, [100, 600, 5000])) == [180_000] * 3
    assert counts(http, coin) == (60_000, 120_000)


def test_a_long_stream_holds_no_more_memory_than_a_short_one(service, http, coin):
    process, readings = psutil.Process(service.process.pid), []

    def chunks():
        for _ in range(1500):
            readings.append(process.memory_info().rss)
            yield (b"H" + b" " * 98 + b"\n") * 1000

    assert stream(http, chunks(), key=coin, id=coin)["accepted"] == 1_500_000
    assert max(readings) - readings[0] < 30 * 2**20


def test_without_an_id_events_count_once_up_to_a_limit(http):
    reply = stream(http, event_lines([("a", 0), ("a", 1), ("a", 1)]))
    assert [reply[name] for name in ("id", "successes", "failures", "duplicates")] == [
        None,
        1,
        0,
        1,
    ]
    many = event_lines((number, 0) for number in range(MAX_UNSTORED_EVENTS + 1))
    assert stream(http, many)["code"] == "too_many_events"


def test_each_message_is_answered_once_it_is_stored(service, http, coin):
    messages = {
        "H": (1, 0),
        b'["T", 0]': (1, 2),
        '{"event": "a", "outcome": 0}': (1, 3),
        '[{"event": "a", "outcome": 1}]': (2, 2),
    }
    with conversation(service, f"id={coin}") as talk:
        for message, expected in messages.items():
            talk.send(message)
            reply = json.loads(talk.recv())
            assert (reply["successes"], reply["failures"]) == counts(http, coin) == expected


def test_a_bad_message_counts_for_nothing_and_the_socket_goes_on(service):
    with conversation(service) as talk:
        for message in ("H", "[1, 1, 7]", "H"):
            talk.send(message)
        _, refusal, last = (json.loads(talk.recv()) for _ in range(3))
    assert (refusal["status"], refusal["errors"][0]["pointer"]) == (422, "/2")
    assert last["successes"] == 2


def test_bad_options_close_the_socket_with_a_problem(service):
    with conversation(service, "level=2") as talk:
        assert json.loads(talk.recv())["errors"][0]["pointer"] == "/level"
        with pytest.raises(ConnectionClosedError, match="1008"):
            talk.recv()
