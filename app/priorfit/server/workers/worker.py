"""The server's handles on the template and on the workers. `process.py` is what they run."""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from priorfit.errors import PriorfitError, Unavailable
from priorfit.server.workers.messages import PID_BYTES, Channel, Upload

T = TypeVar("T")

_START_TEMPLATE = "from priorfit.server.workers.process import run_template; run_template({}, {})"
_ENVIRONMENT = {
    # macOS otherwise aborts a fork that comes to use a system library.
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    # glibc otherwise gives back each large array, and the next has to fault its pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class _Child:
    """A process that lives as long as its lifeline is open. A thread of its own talks to it."""

    def __init__(self) -> None:
        near, channel = socket.socketpair()
        self._channel = Channel(near)
        self._lifeline, lifeline = socket.socketpair()
        self._lifeline.setblocking(False)
        self._thread = ThreadPoolExecutor(1, "worker")
        self.far_ends = channel, lifeline
        self.pid = 0

    def is_alive(self) -> bool:
        try:
            return bool(self._lifeline.recv(1))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def close(self) -> None:
        """End the process, whatever it is doing."""
        if self._lifeline.fileno() >= 0:
            self._lifeline.close()
            self._thread.submit(self._channel.socket.close)
            self._thread.shutdown(wait=False)

    async def _talk(self, exchange: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(exchange, *arguments))
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise Unavailable(
                "worker_died",
                "The process that had this job died, perhaps for want of memory. "
                "Nothing was changed. Try again, or send a smaller table.",
            ) from None


class Worker(_Child):
    """Does one job at a time. Its `pid` is 0 from when it is sent a job until it has taken it."""

    async def run(self, job: Callable[..., T], upload: Upload | None = None) -> T:
        """`job(upload)` or `job()` in the process. Cancelling this ends the process."""
        try:
            outcome: T = await self._talk(self._call, job, upload)
        except BaseException:
            self.close()
            raise
        if isinstance(outcome, PriorfitError):
            raise outcome
        return outcome

    def _call(self, job: Callable[..., Any], upload: Upload | None) -> Any:
        self.pid = 0
        body = [upload.content] if upload and isinstance(upload.content, int) else []
        self._channel.send((job, upload), *body)
        self.pid = int.from_bytes(self._channel.socket.recv(PID_BYTES, socket.MSG_WAITALL))
        outcome, files = self._channel.receive()
        return outcome._replace(rest=files[0]) if files else outcome


class Template(_Child):
    """Starts to load at once."""

    def __init__(self) -> None:
        super().__init__()
        channel, lifeline = self.far_ends
        with channel, lifeline:
            ends = channel.fileno(), lifeline.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START_TEMPLATE.format(*ends)],
                stdin=subprocess.DEVNULL,
                pass_fds=ends,
                env=_ENVIRONMENT | os.environ,
            )
        self.pid = self._process.pid

    async def loaded(self) -> Any:
        """Wait until it can fork. Returns the small model that it fitted to warm up."""
        return (await self._talk(self._channel.receive))[0]

    def fork(self) -> Worker:
        """A worker that can be given a job at once. If the fork fails, so does that job."""
        worker = Worker()
        self._thread.submit(self._hand_over, *worker.far_ends)
        return worker

    def close(self) -> None:
        super().close()
        self._process.kill()
        self._process.wait()

    def _hand_over(self, channel: socket.socket, lifeline: socket.socket) -> None:
        with channel, lifeline:
            self._channel.send(None, channel.fileno(), lifeline.fileno())
            self._channel.receive()
