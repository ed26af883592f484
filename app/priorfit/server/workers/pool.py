"""Worker processes behind bounded queues, so that no job can hold up the event loop."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from typing import TypeVar

from priorfit.errors import TooLarge, Unavailable
from priorfit.model.state import Model
from priorfit.server.logs import logger
from priorfit.server.settings import Settings
from priorfit.server.workers.messages import Upload
from priorfit.server.workers.worker import Template, Worker

T = TypeVar("T")

_CHECK_SECONDS = 0.1
_RETRY_SECONDS = 1
# An idle worker holds the memory of its largest job, and a new one costs only milliseconds.
_IDLE_SECONDS = 10
_TRIAL_SECONDS = 1
_TRIAL_BYTES = 100_000


class Pool:
    """Forks a worker whenever a job finds none idle. The queues say how many jobs run at once."""

    def __init__(self, settings: Settings, template: Template) -> None:
        self.fits = JobQueue(self, settings.fit_workers, settings)
        self.predictions = JobQueue(self, settings.fit_workers + 1, settings)
        # A large reply takes a job for each piece, which must not wait behind long ones.
        self.pieces = JobQueue(self, settings.fit_workers, settings)
        self._template = template
        self._loaded = asyncio.Event()
        self._busy: set[Worker] = set()
        self._idle_since: dict[Worker, float] = {}

    @property
    def ready(self) -> int:
        """How many workers can take a job, or have one. Most are forked only when it comes."""
        return self.predictions.width if self._can_fork() else 0

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in self._children() if child.pid]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Model]:
        """Enters when jobs can run, with a small model for the server to warm up on."""
        try:
            sample = await self._template.loaded()
            self._loaded.set()
            supervisor = asyncio.create_task(self._supervise())
            try:
                yield sample
            finally:
                supervisor.cancel()
        finally:
            for child in self._children():
                child.close()

    async def run(self, job: Callable[..., T], upload: Upload | None, seconds: float) -> T:
        while self._idle_since:
            worker, _ = self._idle_since.popitem()  # The last one used has the warmest caches.
            try:
                return await self._run_in(worker, job, upload, seconds)
            except Unavailable:
                if worker.pid:  # Otherwise it died while idle, and the job is not to blame.
                    raise
        while not self._can_fork():
            self._loaded.clear()
            await self._loaded.wait()
        return await self._run_in(self._template.fork(), job, upload, seconds)

    async def _run_in(
        self, worker: Worker, job: Callable[..., T], upload: Upload | None, seconds: float
    ) -> T:
        self._busy.add(worker)
        try:
            async with asyncio.timeout(seconds):
                return await worker.run(job, upload)
        finally:
            self._busy.remove(worker)
            if worker.is_alive():
                self._idle_since[worker] = time.monotonic()
            else:
                worker.close()

    def _can_fork(self) -> bool:
        return self._loaded.is_set() and self._template.is_alive()

    def _children(self) -> list[Template | Worker]:
        return [self._template, *self._busy, *self._idle_since]

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            for worker, since in list(self._idle_since.items()):
                if time.monotonic() > since + _IDLE_SECONDS:
                    del self._idle_since[worker]
                    worker.close()
            if not self._can_fork():
                await self._replace_template()

    async def _replace_template(self) -> None:
        logger.warning("Replacing the process that starts workers, which died")
        self._loaded.clear()
        self._template.close()
        try:
            self._template = Template()
            await self._template.loaded()
            self._loaded.set()
        except (OSError, Unavailable):
            logger.exception("It did not start")
            await asyncio.sleep(_RETRY_SECONDS)


class JobQueue:
    """The queue for one kind of job, which may use `width` workers at once."""

    def __init__(self, pool: Pool, width: int, settings: Settings) -> None:
        self.width = width
        self._pool = pool
        self._settings = settings
        self._turns = asyncio.Semaphore(width)
        self._trials: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._held = Counter[str]()

    @property
    def depth(self) -> int:
        return self._held["arriving"] + self._held["admitted"]

    @property
    def is_full(self) -> bool:
        return self._held["admitted"] >= self._settings.max_queue

    def arriving(self) -> AbstractContextManager[None]:
        """A body on its way takes no place, however slow it is. A full queue refuses it early."""
        return self._counting("arriving", 1, self.is_full)

    def holding(self, size: int) -> AbstractContextManager[None]:
        """Counts a piece of a body against the disk space that a queue of the largest would use."""
        space = self._settings.max_queue * self._settings.max_body_bytes
        return self._counting("bytes", size, self._held["bytes"] + size > space)

    def admit(self) -> AbstractContextManager[None]:
        """A place in the queue, held until the job ends."""
        return self._counting("admitted", 1, self.is_full)

    @contextmanager
    def _counting(self, what: str, amount: int, is_refused: bool) -> Iterator[None]:
        if is_refused:
            raise Unavailable("queue_full", "Too many jobs are waiting. Try again shortly.")
        self._held[what] += amount
        try:
            yield
        finally:
            self._held[what] -= amount

    async def run(self, job: Callable[..., T], upload: Upload | None = None) -> T:
        """`job(upload)` or `job()` in a worker. The time limit starts when the job does."""
        seconds = self._settings.fit_seconds
        # A small body usually means a quick job, so it is tried out of turn. One that proves slow
        # starts again in its turn. Trials queue by their size's digits, to let the smallest by.
        if self._turns.locked() and upload and upload.size < _TRIAL_BYTES:
            async with self._trials[len(str(upload.size))]:
                if self._turns.locked():
                    with suppress(TimeoutError):
                        return await self._pool.run(job, upload, min(seconds, _TRIAL_SECONDS))
        async with self._turns:
            try:
                return await self._pool.run(job, upload, seconds)
            except TimeoutError:
                detail = (
                    f"The job was stopped at the limit of {seconds:g} seconds. Ask for fewer "
                    "rows, terms, candidates or folds, or raise PRIORFIT_FIT_SECONDS."
                )
                raise TooLarge("time_limit", detail) from None
