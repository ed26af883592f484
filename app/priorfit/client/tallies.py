"""Coins and dice, through the service."""

# ruff: noqa: A002 (the service's name for it is `id`)

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ClassVar

import msgspec

from priorfit.client.connection import JSON, Connection, Reply, as_fields, json_of, path_of
from priorfit.errors import PriorfitError
from priorfit.handle import plain_options

_BATCH_FLIPS = 50_000
_FLUSH_SECONDS = 0.02

_encode = msgspec.json.Encoder(enc_hook=lambda value: value.tolist()).encode


class _TallyRoutes:
    _path: ClassVar[str]
    _plural: ClassVar[str]

    def __init__(self, service: Connection) -> None:
        self._service = service

    def update(
        self, id: str | None = None, observations: Iterable[Any] | None = None, **options: Any
    ) -> Reply:
        """Count observations, and return the posterior. Without an `id` nothing is stored."""
        if observations is not None and not isinstance(observations, str):
            observations = list(observations)
        body = plain_options({"id": id, "observations": observations, **options})
        return self._post({}, JSON, json.dumps(body, default=str).encode())

    def get(self, id: str, **options: Any) -> Reply:
        """The posterior, at an optional `level`. For a coin, `flips` adds `predictive`."""
        return self._service._get(path_of(self._path, id), **options)

    def delete(self, id: str) -> None:
        self._service._send("DELETE", path_of(self._path, id))

    def __iter__(self) -> Iterator[Reply]:
        """A summary of each, in order of ID."""
        return self._service._pages(self._path, self._plural)

    def _post(self, query: dict[str, str], media_type: str, body: bytes) -> Reply:
        path, headers = f"{self._path}/update", {"Content-Type": media_type}
        return json_of(self._service._write(path, query, headers, content=body))


class Dice(_TallyRoutes):
    _path, _plural = "/dirichlet", "dice"


class Coins(_TallyRoutes):
    _path, _plural = "/beta", "coins"

    def compare(self, *ids: str, best: str = "highest") -> Reply:
        """Each coin's `probability_best` and `expected_loss` under `arms`, and one `draw`."""
        return self._service._get("/beta/compare", id=ids, best=best)

    def stream(self, id: str, flips: Iterable[Any], **options: Any) -> Reply:
        """Count flips as an iterator gives them, however many and however slowly.

        If the iterator or the service fails, the flips before the failure stay counted.
        """
        path_of(self._path, id)
        post = partial(self._post, as_fields({"id": id, **options}), "application/x-ndjson")
        lines, ended = deque[bytes](), threading.Event()
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(_send_batches, post, lines, ended)
            sending.add_done_callback(lambda _: ended.set())
            try:
                for flip in flips:
                    lines.append(_line(flip))
                    while len(lines) >= _BATCH_FLIPS and not ended.is_set():
                        time.sleep(_FLUSH_SECONDS / 10)
                    if ended.is_set():
                        break
            finally:
                ended.set()
            return sending.result()


def _send_batches(
    post: Callable[[bytes], Reply], lines: deque[bytes], ended: threading.Event
) -> Reply:
    """Post the lines that have gathered, each batch under its own key so that it can be retried.

    One long request could not be: an iterator does not rewind.
    """
    reply: Reply = {}
    sent, totals, last = 0, {"accepted": 0, "duplicates": 0}, False
    try:
        while not last:
            last = ended.wait(0 if len(lines) >= _BATCH_FLIPS else _FLUSH_SECONDS)
            if lines or (last and not reply):
                batch = [lines.popleft() for _ in range(len(lines))]
                reply = post(b"\n".join([*batch, b""]))
                sent += len(batch)
                totals = {key: total + reply[key] for key, total in totals.items()}
    except PriorfitError as error:
        # The error is to count from the start of the stream, not of its batch.
        error.extra |= {key: total + error.extra.get(key, 0) for key, total in totals.items()}
        if line := error.extra.get("line"):
            error.extra["line"] += sent
            error.detail = error.detail.replace(f"Line {line}", f"Line {line + sent}", 1)
        raise
    return reply | totals


def _line(flip: Any) -> bytes:
    """Text goes as it is, so that the lines of a file can be streamed."""
    if isinstance(flip, str):
        flip = flip.encode()
    return flip.strip() if isinstance(flip, bytes) else _encode(flip)
