"""SQL run off the event loop: one thread that writes, and a few that read."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from priorfit.errors import InvalidInput, Unavailable
from priorfit.store.backend import READ_SECONDS, Backend, Row, SqlConnection
from priorfit.store.schema import prepare
from priorfit.store.sqlite import Sqlite

T = TypeVar("T")

READERS = 3

logger = logging.getLogger("priorfit.store")


def backend_at(location: str) -> Backend:
    """The database named by a path, a PostgreSQL URL or `memory`."""
    if location.startswith(("postgresql://", "postgres://")):
        try:
            from priorfit.store.postgres import Postgres
        except ImportError:
            raise InvalidInput(
                "bad_store", "PostgreSQL needs its driver: install priorfit's `postgres` extra."
            ) from None
        return Postgres(location)
    if not location or "://" in location or "password=" in location:
        raise InvalidInput(
            "bad_store", "The store must be a SQLite file's path, a postgresql:// URL or `memory`."
        )
    return Sqlite(location)


class Database:
    """Writes take turns across all processes, so a transaction never meets a concurrent change.

    Every failure of the database is raised as `Unavailable`.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.last_write_failed = False
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = (
            ThreadPoolExecutor(READERS, "store-reader") if backend.shared else self._writer
        )
        self._connections: dict[int, SqlConnection] = {}
        self._last_cause = ""

    async def open(self) -> None:
        try:
            preparing = self._writer.submit(lambda: prepare(self.backend, self._connection()))
            await asyncio.wrap_future(preparing)
        except self.backend.error as error:
            raise Unavailable(
                "store_unavailable",
                f"The store at {self.backend.location} cannot be opened: "
                f"{_cause(error)}. Check that its place exists and can be written.",
            ) from None

    async def close(self) -> None:
        """Wait for the work that has begun, then let go of the database."""
        await asyncio.to_thread(self._close)

    async def read(self, sql: str, *parameters: Any) -> list[Row]:
        """The rows of one query."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(READ_SECONDS):
                return await loop.run_in_executor(self._readers, self._execute, sql, parameters)
        except TimeoutError:
            raise self._unavailable("read", f"no answer in {READ_SECONDS} seconds") from None
        except self.backend.error as error:
            raise self._unavailable("read", _cause(error)) from None

    async def write(self, transaction: Callable[[SqlConnection], T]) -> T:
        """Run a function as one transaction, and return its result once that is durable."""
        loop = asyncio.get_running_loop()
        try:
            result = await loop.run_in_executor(self._writer, self._transact, transaction)
        except self.backend.error as error:
            self.last_write_failed = True
            raise self._unavailable("written", _cause(error)) from None
        self._last_cause = ""
        return result

    async def change(self, sql: str, *parameters: Any) -> None:
        """Write with one statement."""
        await self.write(lambda connection: connection.execute(sql, parameters))

    def checkpoint_soon(self) -> None:
        """After a large write, and with nobody waiting. If it fails, a later commit does it."""

        def checkpoint(statement: str) -> None:
            with self.backend.writing():
                self._execute(statement)

        if self.backend.checkpoint:
            self._writer.submit(checkpoint, self.backend.checkpoint)

    def _transact(self, transaction: Callable[[SqlConnection], T]) -> T:
        with self.backend.writing():
            self._execute(self.backend.begin)
            connection = self._connection()
            try:
                result = transaction(connection)
                connection.execute("COMMIT")
            except BaseException as error:
                with suppress(self.backend.error):
                    connection.execute("ROLLBACK")
                if isinstance(error, self.backend.error):  # It may now lead to a standby.
                    self._disconnect()
                raise
        return result

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run a statement that is safe to repeat: an idle connection may have died unnoticed."""
        connection = self._connection()
        try:
            return connection.execute(sql, parameters)
        except self.backend.error as error:
            self._disconnect()
            if self.backend.is_timeout(error):
                raise
        return self._connection().execute(sql, parameters)

    def _connection(self) -> SqlConnection:
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self.backend.connect()
        return self._connections[thread]

    def _disconnect(self) -> None:
        if self.backend.shared:  # Otherwise the connection is the data.
            self._connections.pop(threading.get_ident()).close()

    def _close(self) -> None:
        self._readers.shutdown()
        self._writer.shutdown()
        while self._connections:
            self._connections.popitem()[1].close()

    def _unavailable(self, verb: str, cause: str) -> Unavailable:
        if cause != self._last_cause:  # An outage is one line in the log, not one a request.
            self._last_cause = cause
            logger.error("The store cannot be %s: %s", verb, cause)
        return Unavailable(
            "store_unavailable",
            f"The store cannot be {verb}: {cause}. Check its disk or its server, then try again.",
        )


def _cause(error: Exception) -> str:
    """Lines after the first may quote the row at fault."""
    return str(error).partition("\n")[0]
