"""Where models, coins and dice are kept: in SQLite, in PostgreSQL or in memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Literal

from priorfit.errors import Unavailable
from priorfit.store.database import Database, backend_at
from priorfit.store.models import Models, RunHeavy
from priorfit.store.receipts import Receipts
from priorfit.store.tallies import Tallies

DEFAULT_CACHE_BYTES = 512 * 2**20
FOLLOW_SECONDS = 0.2
PURGE_SECONDS = 60
HEALTH_SECONDS = 2

Health = Literal["ok", "read_only", "unavailable"]


class Store:
    def __init__(self, database: Database, models: Models) -> None:
        self.location = database.backend.location
        self.models = models
        self.tallies = Tallies(database)
        self.receipts = Receipts(database)
        self._database = database

    async def health(self) -> Health:
        """Whether the database answers, and whether it takes writes if the last one failed."""
        health: Health = "unavailable"
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(HEALTH_SECONDS):
                await self._database.read("SELECT format FROM priorfit_store")
                health = "read_only"
                if self._database.last_write_failed:
                    await self._database.change("UPDATE priorfit_store SET probes = probes + 1")
                    self._database.last_write_failed = False
                health = "ok"
        return health


@asynccontextmanager
async def open_store(
    location: str,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
    run_heavy: RunHeavy = asyncio.to_thread,
    keep_versions: int = 10,
) -> AsyncIterator[Store]:
    """Open the store at a SQLite path, a PostgreSQL URL or `memory`, creating it if it is new."""
    database = Database(backend_at(location))
    upkeep: list[asyncio.Task[None]] = []
    try:
        await database.open()
        store = Store(database, Models(database, cache_bytes, run_heavy, keep_versions))
        await store.models.follow_changes()
        upkeep.append(asyncio.create_task(_repeat(store.models.follow_changes, FOLLOW_SECONDS)))
        upkeep.append(asyncio.create_task(_repeat(store.receipts.purge, PURGE_SECONDS)))
        yield store
    finally:
        for task in upkeep:
            task.cancel()
        await database.close()


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        with suppress(Unavailable):  # Logged already; models in memory are served meanwhile.
            await chore()
        await asyncio.sleep(seconds)
