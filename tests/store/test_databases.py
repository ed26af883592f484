"""What each database needs in order to be safe."""

import asyncio
import fcntl
import json
from contextlib import closing

import pytest

from priorfit.errors import NotFound, Unavailable
from priorfit.store import database, models, open_store, postgres, sqlite
from priorfit.store.receipts import Claim
from tests.store.test_models import add_row, put, rows_and_version
from tests.support.postgres import execute
from tests.support.stores import counts, flip

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_replicas_agree_in_any_encoding(cluster, encoding):
    name = encoding.lower()
    execute(
        cluster.url(), f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
    )
    async with open_store(cluster.url(name)) as store, open_store(cluster.url(name)) as replica:
        await put(store)
        await replica.models.get("m")
        claim = Claim("key", "request")
        assert len({await store.models.update("m", add_row, claim=claim) for _ in range(2)}) == 1
        await replica.models.follow_changes()
        assert await rows_and_version(replica) == (5, 2)
        with pytest.raises(NotFound):
            await replica.models.get("東京")


@pytest.mark.parametrize(("server", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_commit_waits_for_the_disk_whatever_the_server_says(cluster, server, ours):
    async with open_store(f"{cluster.new_schema()}%20-csynchronous_commit%3D{server}") as store:
        shown = await store._database.write(lambda link: link.execute("SHOW synchronous_commit"))
    assert shown == [(ours,)]


@pytest.mark.parametrize("side", [postgres, database], ids=["at the server", "at the client"])
async def test_a_blocked_read_times_out(cluster, monkeypatch, side):
    monkeypatch.setattr(side, "READ_SECONDS", 1)
    async with open_store(location := cluster.new_schema()) as store:
        await flip(store)
        with closing(database.backend_at(location).connect()) as other:
            other.execute("BEGIN; LOCK priorfit_tallies")
            with pytest.raises(Unavailable, match=r"statement timeout|no answer"):
                await counts(store)
        assert await counts(store) == (1, 0)


async def test_the_lock_is_waited_for_once(location, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.2)
    monkeypatch.setattr(postgres.Postgres, "begin", postgres.Postgres.begin.replace("20s", "200ms"))
    backend, statements = database.backend_at(location), []
    async with open_store(location) as store:
        with closing(backend.connect()) as other:
            other.execute(backend.begin)
            run = type(other).execute
            monkeypatch.setattr(
                type(other), "execute", lambda *a: statements.append(a[1]) or run(*a)
            )
            with pytest.raises(Unavailable, match="lock"):
                await flip(store)
        assert statements.count(backend.begin) == 1
        assert await flip(store) == (1, 0)


async def test_sqlite_commits_and_checkpoints_only_under_the_file_lock(tmp_path, monkeypatch):
    run, locked = sqlite.SqliteConnection.execute, []

    def noting_the_lock(connection, sql, parameters=()):
        rows = run(connection, sql, parameters)
        if sql in ("COMMIT", sqlite.Sqlite.checkpoint):  # A commit may end in one.
            with (tmp_path / "s.db-lock").open() as lock, pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked.append(sql)
        return rows

    monkeypatch.setattr(sqlite.SqliteConnection, "execute", noting_the_lock)
    monkeypatch.setattr(models, "LARGE_BYTES", 0)
    async with open_store(str(tmp_path / "s.db")) as store:
        await put(store)
    assert locked == ["COMMIT", "COMMIT", sqlite.Sqlite.checkpoint]


async def test_a_stream_of_updates_does_not_grow_the_file(tmp_path):
    async def large(model):
        return model, json.dumps("x" * 2**20).encode()

    pages = []
    async with open_store(path := str(tmp_path / "s.db"), keep_versions=3) as store:
        await put(store)
        for _ in range(12):
            await store.models.update("m", large)
            pages += await asyncio.to_thread(execute, path, "PRAGMA page_count")
    assert pages[3] == pages[-1] < (3.2 * 2**20 / 4096,)
