"""The store in a SQLite file, or in memory."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, ClassVar

from priorfit.errors import InvalidInput
from priorfit.store.backend import LOCK_SECONDS, Backend, Row, SqlConnection

MEMORY = "memory"
POLL_SECONDS = 0.001

PRAGMAS = {
    "synchronous": "FULL",
    "fullfsync": "ON",  # A plain fsync is not durable on macOS.
    "cache_size": -16 * 2**10,  # In KiB. It holds the two upper tiers of events.
    "temp_store": "MEMORY",  # Else each statement copies the pages that it changes to a file.
    # In pages of 4 KiB. One batch of events can fill the default, and be written out twice.
    "wal_autocheckpoint": 8000,
    "journal_size_limit": 64 * 2**20,
}


class SqliteConnection:
    def __init__(self, path: str) -> None:
        self._connection = sqlite3.connect(
            path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def close(self) -> None:
        self._connection.close()


class Sqlite(Backend):
    error = sqlite3.Error
    begin = "BEGIN IMMEDIATE"
    checkpoint = "PRAGMA wal_checkpoint"
    find_table = "SELECT 1 FROM sqlite_master WHERE name = ?"
    schema_words: ClassVar = {"name": "TEXT", "bytes": "BLOB", "key_order": "WITHOUT ROWID"}

    def __init__(self, location: str) -> None:
        self.shared = location != MEMORY
        self.location = str(Path(location).expanduser().resolve()) if self.shared else MEMORY

    def connect(self) -> SqlConnection:
        connection = SqliteConnection(self.location if self.shared else ":memory:")
        try:
            for name, value in PRAGMAS.items():
                connection.execute(f"PRAGMA {name} = {value}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def adopt(self, connection: SqlConnection) -> None:
        try:
            # When workers start together SQLite refuses this at once, ignoring its own timeout.
            self._once_free(lambda: connection.execute("PRAGMA journal_mode = WAL"))
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_READONLY:  # A write-protected copy can be read.
                raise

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps each commit, with the checkpoint that ends it, apart from other processes' commits.

        SQLite's own lock is let go before the checkpoint. Up to 3.51.2, a commit at that moment
        can corrupt the file: the "WAL-reset bug" of sqlite.org/wal.html.
        """
        with ExitStack() as held:
            if self.shared:
                try:
                    lock = held.enter_context(Path(f"{self.location}-lock").open("ab"))
                    self._once_free(lambda: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
                except OSError as error:
                    raise sqlite3.OperationalError(f"no write lock ({error.strerror})") from None
            yield

    def is_timeout(self, error: Exception) -> bool:
        return isinstance(error, BlockingIOError) or _code(error) == sqlite3.SQLITE_BUSY

    def _once_free(self, attempt: Callable[[], object]) -> object:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                return attempt()
            except (sqlite3.OperationalError, BlockingIOError) as error:
                if not self.is_timeout(error) or time.monotonic() > deadline:
                    raise
                time.sleep(POLL_SECONDS)


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def back_up(location: str, copy: Path) -> None:
    """A consistent copy of a store in use. It gets its name only once it is whole and on disk."""
    if "://" in location or "password=" in location:
        raise InvalidInput("bad_store", "This copies a SQLite file. For PostgreSQL, use pg_dump.")
    if copy.exists() or not copy.parent.is_dir():
        raise InvalidInput("bad_backup", f"{copy} must be a new name in a folder that exists.")
    store = Path(location).expanduser().absolute()
    with NamedTemporaryFile(dir=copy.parent, prefix=f".{copy.name}.", delete=False) as partial:
        try:
            address = f"{store.as_uri()}?mode=rw"  # By default a missing file would be created.
            with closing(sqlite3.connect(address, LOCK_SECONDS, uri=True)) as connection:
                connection.execute("SELECT format FROM priorfit_store").fetchall()
                connection.execute("VACUUM INTO ?", [partial.name])
            os.fsync(partial.fileno())
            Path(partial.name).rename(copy)
        except sqlite3.Error as error:
            raise InvalidInput("bad_backup", f"{store} cannot be copied: {error}.") from None
        finally:
            Path(partial.name).unlink(missing_ok=True)
