"""Models by ID: served from memory, and written to the database before they are acknowledged."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from priorfit import errors
from priorfit.limits import NO_LIMITS
from priorfit.model.export import unpack_model
from priorfit.model.state import Model
from priorfit.store.backend import Row, SqlConnection, marks
from priorfit.store.cache import Cache, Entry, footprint
from priorfit.store.database import Database
from priorfit.store.receipts import Claim, Receipt, Receipts, find_receipt, keep_receipt
from priorfit.store.turns import Turn

SUMMARY_FIELDS = ("id", "version", "formula", "family", "rows")
PART_BYTES, LARGE_BYTES = 2**18, 2**22
CHANGES_KEPT = 10_000
# An update is overtaken once before it queues, and after that only by replacements of its model.
UPDATE_ATTEMPTS = 5
HEAD = """SELECT version, revision, tag FROM priorfit_models JOIN priorfit_versions
    USING (id, version) WHERE id = ?"""
LAST_REVISION = "SELECT MAX(revision) FROM priorfit_changes"

# Runs the picklable job that parses a large model. A thread would hold the GIL for too long.
RunHeavy = Callable[[Callable[[], Model]], Awaitable[Model]]
# The tags of the versions that a write may follow, `*` for any; or None if it has no condition.
Expected = Collection[str] | None


class Head(NamedTuple):
    """A model's latest version."""

    version: int
    revision: int
    tag: str


class WriteConflict(Exception):
    """Another process wrote to the model while its update was being computed."""


class Models:
    """Each write takes the next revision in a log of changes, which every process follows."""

    def __init__(
        self, database: Database, cache_bytes: int, run_heavy: RunHeavy, keep_versions: int
    ) -> None:
        self.cache = Cache(cache_bytes)
        self._database = database
        self._run_heavy = run_heavy
        self._keep_versions = keep_versions
        self._followed = -1
        self._saving: list[str] = []
        self._loading: dict[str, asyncio.Task[Entry]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, model_id: str, version: int | None = None) -> Entry:
        """The latest version, or the one named."""
        latest = self.cache.get(model_id)
        if version is None or (latest and latest.model.version == version):
            return latest or await self._load(model_id, model_id)
        # An earlier version is held under its tag, so no write makes it stale.
        sql = "SELECT tag FROM priorfit_versions WHERE id = ? AND version = ?"
        if not (rows := await self._database.read(sql, model_id, version)):
            raise _unknown_version(version)
        key = f"{model_id}/{rows[0][0]}"
        return self.cache.get(key) or await self._load(key, model_id, version)

    async def versions(self, model_id: str) -> list[dict[str, Any]]:
        """Those that are kept, oldest first."""
        rows = await self._database.read(
            "SELECT version, summary, created FROM priorfit_versions WHERE id = ? ORDER BY version",
            model_id,
        )
        if not rows:
            raise _unknown_model()
        return [
            {
                "version": version,
                "rows": msgspec.json.decode(summary)["rows"],
                "created": datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds"),
            }
            for version, summary, created in rows
        ]

    async def page(self, after: str = "", limit: int = 100) -> list[dict[str, Any]]:
        """Summaries of the models whose IDs follow `after`, in order."""
        sql = "SELECT summary FROM priorfit_models WHERE id > ? ORDER BY id LIMIT ?"
        rows = await self._database.read(sql, after, limit)
        return [msgspec.json.decode(summary) for (summary,) in rows]

    async def put(
        self,
        model_id: str | None,
        model: Model,
        body: bytes,
        *,
        replace: bool = False,
        claim: Claim | None = None,
        expected: Expected = None,
    ) -> Receipt:
        """Store a model, under a new ID if none is given. Replacing one raises its version.

        `body` is its packed form, which the caller makes as a large one needs another process.
        """
        model_id = model_id or secrets.token_hex(8)

        def check(_: SqlConnection, head: Head | None) -> None:
            _check(expected, head and head.tag)
            if head and not replace:
                mend = "Choose another ID, or set `replace` to true."
                raise errors.Conflict(
                    "id_taken", f"A model with the ID {model_id!r} exists. {mend}"
                )

        return await self._save(model_id, model, body, check, claim)

    async def update(
        self,
        model_id: str,
        change: Callable[[Model], Awaitable[tuple[Model, bytes | None]]],
        *,
        claim: Claim | None = None,
        expected: Expected = None,
    ) -> Receipt:
        """Store `change` of the latest model. It runs again if another process writes first.

        A change that gives no body is a dry run: it is described, and not stored.
        """

        def check(base: Entry, connection: SqlConnection, head: Head | None) -> None:
            if not head or head.tag != base.tag or not turn.has_come(connection):
                raise WriteConflict

        lock = self._locks.setdefault(model_id, asyncio.Lock())
        async with lock, aclosing(Turn(self._database, model_id)) as turn:
            for _ in range(UPDATE_ATTEMPTS):
                base = await self._latest(model_id)
                # The write that made the condition stale may have been this request's first try.
                if expected and (earlier := await Receipts(self._database).find(claim)):
                    return earlier
                _check(expected, base.tag)
                model, body = await change(base.model)
                if body is None:
                    reply = msgspec.json.encode(await asyncio.to_thread(model.to_dict))
                    return Receipt(model_id, reply, tag=base.tag)
                try:
                    return await self._save(model_id, model, body, partial(check, base), claim)
                except WriteConflict:
                    await turn.wait()
        detail = "Other writes kept replacing the model while this update was computed. Try again."
        raise errors.Unavailable("model_busy", detail)

    async def rollback(
        self, model_id: str, version: int, *, claim: Claim | None = None, expected: Expected = None
    ) -> Receipt:
        """Store an earlier state as a new version."""
        earlier, parts = await self._read(model_id, version)

        def check(connection: SqlConnection, head: Head | None) -> None:
            sql = "SELECT 1 FROM priorfit_versions WHERE id = ? AND tag = ?"
            if not head or not connection.execute(sql, [model_id, earlier.tag]):
                raise _unknown_version(version)
            _check(expected, head.tag)

        return await self._save(model_id, earlier.model, b"".join(parts), check, claim)

    async def delete(self, model_id: str, expected: Expected = None) -> None:
        def transaction(connection: SqlConnection) -> None:
            head = _head(connection.execute(HEAD, [model_id]))
            if not head:
                raise _unknown_model()
            _check(expected, head.tag)
            _erase(connection, model_id, head.version)
            _log_change(connection, model_id)

        await self._database.write(transaction)
        self._forget(model_id)

    async def follow_changes(self) -> None:
        """Forget the models that other processes have changed since the last call."""
        if self._followed < 0:
            [(self._followed,)] = await self._database.read(LAST_REVISION)
        sql = "SELECT revision, id FROM priorfit_changes WHERE revision >= ? ORDER BY revision"
        changes = await self._database.read(sql, since := self._followed)
        if not changes or changes[0][0] != since:
            # The log has moved on without us, or the database was restored from a backup.
            self.cache.clear()
            self._loading.clear()
        for model_id, revision in {model_id: at for at, model_id in changes[1:]}.items():
            if model_id not in self._saving:  # Else readers would wait to load our own write.
                self._forget(model_id, unless_revision=revision)
        self._followed = changes[-1][0] if changes else 0

    def _forget(self, model_id: str, unless_revision: int | None = None) -> None:
        self.cache.drop(model_id, unless_revision)
        self._loading.pop(model_id, None)

    async def _latest(self, model_id: str) -> Entry:
        """With what other processes have written since the log of changes was last read."""
        head = _head(await self._database.read(HEAD, model_id))
        self._forget(model_id, unless_revision=head.revision if head else None)
        return await self.get(model_id)

    async def _load(self, key: str, model_id: str, version: int | None = None) -> Entry:
        """Requests that miss together share one load."""
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._fetch(key, model_id, version))
        return await asyncio.shield(self._loading[key])

    async def _fetch(self, key: str, model_id: str, version: int | None) -> Entry:
        try:
            entry, _ = await self._read(model_id, version)
        finally:
            # A change seen meanwhile has struck this load off, and its result is not to be kept.
            if current := self._loading.get(key) is asyncio.current_task():
                del self._loading[key]
        if current:
            self.cache.put(key, entry)
        return entry

    async def _read(self, model_id: str, version: int | None) -> tuple[Entry, list[bytes]]:
        rows = await self._database.read(
            """SELECT kept.version, revision, tag, part FROM priorfit_models AS latest
            JOIN priorfit_versions AS kept
                ON kept.id = latest.id AND kept.version = COALESCE(?, latest.version)
            JOIN priorfit_parts AS parts ON parts.id = kept.id AND parts.version = kept.version
            WHERE latest.id = ? ORDER BY start""",
            version,
            model_id,
        )
        if not rows:
            raise _unknown_version(version) if version else _unknown_model()
        parts = [row[-1] for row in rows]
        run = self._run_heavy if len(parts) > 1 else asyncio.to_thread
        found, revision, tag, _ = rows[0]
        model = (await run(partial(_parse, parts))).named(model_id, found)
        return Entry(model, revision, tag, await asyncio.to_thread(footprint, model)), parts

    async def _save(
        self,
        model_id: str,
        model: Model,
        body: bytes,
        check: Callable[[SqlConnection, Head | None], None],
        claim: Claim | None,
    ) -> Receipt:
        # Before the transaction, which every other write would wait for.
        described, nbytes = await asyncio.to_thread(lambda: (model.to_dict(), footprint(model)))
        tag = secrets.token_hex(8)

        def transaction(connection: SqlConnection) -> tuple[Receipt, Entry | None]:
            if earlier := find_receipt(connection, claim):
                return earlier, None
            check(connection, head := _head(connection.execute(HEAD, [model_id])))
            version = head.version + 1 if head else model.version
            reply = described | {"id": model_id, "version": version}
            summary = msgspec.json.encode({field: reply[field] for field in SUMMARY_FIELDS})
            revision = _log_change(connection, model_id)
            _erase(connection, model_id, version - self._keep_versions)
            _insert(connection, "models", model_id, version, revision, summary)
            _insert(connection, "versions", model_id, version, tag, time.time(), summary)
            for at in range(0, len(body), PART_BYTES):
                _insert(connection, "parts", model_id, version, at, body[at : at + PART_BYTES])
            receipt = Receipt(model_id, msgspec.json.encode(reply), tag=tag)
            keep_receipt(connection, claim, receipt)
            return receipt, Entry(model.named(model_id, version), revision, tag, nbytes)

        self._saving.append(model_id)
        try:
            receipt, entry = await self._database.write(transaction)
        finally:
            self._saving.remove(model_id)
            self._forget(model_id)
        if len(body) > LARGE_BYTES:
            self._database.checkpoint_soon()
        if entry and entry.revision >= self._followed:  # Else a later change may have gone by.
            self.cache.put(model_id, entry)
        return receipt


def _parse(parts: list[bytes]) -> Model:
    try:  # A model that was accepted stays readable when the limits are lowered.
        return unpack_model(b"".join(parts), NO_LIMITS)
    except errors.InvalidInput:
        raise errors.PriorfitError(
            "stored_model_unreadable",
            "The stored model is damaged, or was written by a newer release. "
            "Restore it, or fit it again with `replace`.",
        ) from None


def _head(rows: list[Row]) -> Head | None:
    return Head(*rows[0]) if rows else None


def _insert(connection: SqlConnection, table: str, *row: object) -> None:
    connection.execute(f"INSERT INTO priorfit_{table} VALUES ({marks(row)})", row)


def _erase(connection: SqlConnection, model_id: str, up_to_version: int) -> None:
    """The model's entry in the list, and its versions up to this one."""
    connection.execute("DELETE FROM priorfit_models WHERE id = ?", [model_id])
    for table in ("priorfit_versions", "priorfit_parts"):
        sql = f"DELETE FROM {table} WHERE id = ? AND version <= ?"
        connection.execute(sql, [model_id, up_to_version])


def _log_change(connection: SqlConnection, model_id: str) -> int:
    revision: int = connection.execute(LAST_REVISION)[0][0] + 1
    _insert(connection, "changes", revision, model_id)
    connection.execute("DELETE FROM priorfit_changes WHERE revision < ?", [revision - CHANGES_KEPT])
    return revision


def _check(expected: Expected, tag: str | None) -> None:
    if expected is not None and not (tag and (tag in expected or "*" in expected)):
        detail = "If-Match is not the ETag of the model's latest version. Read the model again."
        raise errors.PreconditionFailed("stale_etag", detail)


def _unknown_version(version: int) -> errors.NotFound:
    detail = f"No model of this ID keeps a version {version}. See GET /models/{{id}}/versions."
    return errors.NotFound("not_found", detail)


def _unknown_model() -> errors.NotFound:
    return errors.NotFound("not_found", "No model has this ID. GET /models lists those there are.")
