"""Kill a service again and again under writes, and see what it kept."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import httpx

from tests.support.service import wait_until

ROWS = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}


class Audit(NamedTuple):
    acknowledged: int
    lost: int
    counted_twice: int


def own_client(service):
    """A client for one thread: a shared pool may close a connection that another has just taken."""
    return httpx.Client(base_url=service.url, timeout=60, trust_env=False, verify=False)


class Writer:
    """Adds one at a time to a total of its own, and repeats a write that got no answer."""

    def __init__(self, http, name):
        self.http = http
        self.name = name
        self.acknowledged = 0

    def write(self):
        self.send(f"{self.name}-{self.acknowledged}").raise_for_status()
        self.acknowledged += 1

    def write_until_cut(self):
        with suppress(httpx.TransportError):
            while True:
                self.write()


class Flips(Writer):
    def send(self, key):
        body = {"id": self.name, "successes": 1}
        return self.http.post("/beta/update", json=body, headers={"Idempotency-Key": key})

    def stored(self):
        return self.http.get(f"/beta/{self.name}").json().get("successes", 0)


class Events(Flips):
    def send(self, key):
        body = {"id": self.name, "observations": [{"event": key, "outcome": 1}]}
        return self.http.post("/beta/update", json=body)


class Rows(Writer):
    def send(self, key):
        path, options = f"/models/{self.name}/update", {}
        if not self.acknowledged:
            path, options = "/fit", {"id": self.name}
        return self.http.post(
            path, json={"data": ROWS, **options}, headers={"Idempotency-Key": key}
        )

    def stored(self):
        return self.http.get(f"/models/{self.name}").json().get("rows", 0) // len(ROWS["x"])


def kill_under_writes(service, kills):
    kinds = [Flips] * 3 + [Events] * 3 + [Rows] * 2
    with ExitStack() as clients:
        writers = [
            kind(clients.enter_context(own_client(service)), f"writer-{number}")
            for number, kind in enumerate(kinds)
        ]
        return _audit(service, writers, kills)


def _audit(service, writers, kills):
    pause = random.Random(0)
    lost = 0
    for _ in range(kills):
        with ThreadPoolExecutor(len(writers)) as threads:
            before = [writer.acknowledged for writer in writers]
            running = [threads.submit(writer.write_until_cut) for writer in writers]
            try:
                wait_until(partial(_all_moved_on, writers, before))
                time.sleep(pause.uniform(0, 0.3))
            finally:
                service.stop(signal.SIGKILL)
        for thread in running:
            thread.result()
        service.start()
        lost = max(lost, sum(max(w.acknowledged - w.stored(), 0) for w in writers))
    for writer in writers:
        writer.write()
    return Audit(
        acknowledged=sum(writer.acknowledged for writer in writers),
        lost=lost,
        counted_twice=sum(max(writer.stored() - writer.acknowledged, 0) for writer in writers),
    )


def _all_moved_on(writers, before):
    return all(writer.acknowledged > count for writer, count in zip(writers, before, strict=True))
