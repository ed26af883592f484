import asyncio
import gc
import json
import pickle
import time
import tracemalloc

import pytest

from priorfit.errors import Conflict, NotFound, PreconditionFailed, PriorfitError, Unavailable
from priorfit.limits import DEFAULT_LIMITS
from priorfit.model.export import pack_model
from priorfit.model.fitting import fit_model
from priorfit.model.updating import update_model
from priorfit.schemas.fit import FitOptions, UpdateOptions
from priorfit.store import models, open_store, turns
from priorfit.store.cache import footprint
from priorfit.store.receipts import Claim, Receipt
from priorfit.tables.read import from_python
from tests.support.postgres import execute

pytestmark = pytest.mark.anyio


def table(rows):
    return from_python({"x": list(range(rows)), "y": [row**2 for row in range(rows)]})


async def put(store, name="m", rows=4, **options):
    model = fit_model(table(rows), FitOptions(), DEFAULT_LIMITS)
    return await store.models.put(name, model, pack_model(model), **options)


async def add_row(model):
    await asyncio.sleep(0)
    updated = update_model(model, table(1), UpdateOptions(), DEFAULT_LIMITS)
    return updated, pack_model(updated)


async def rows_and_version(store, name="m"):
    model = (await store.models.get(name)).model
    return model.to_dict()["rows"], model.version


async def test_a_replica_finds_a_new_model_at_once(store, replica):
    receipt = await put(store, None)
    loaded = (await replica.models.get(receipt.id)).model
    assert json.loads(receipt.reply) == loaded.to_dict()
    assert (loaded.id, loaded.version) == (receipt.id, 1)
    assert (await replica.models.get(receipt.id)).model is loaded


async def test_a_taken_id_is_refused_unless_replaced(store):
    await put(store)
    with pytest.raises(Conflict):
        await put(store, rows=5)
    assert await rows_and_version(store) == (4, 1)
    await put(store, rows=6, replace=True)
    assert await rows_and_version(store) == (6, 2)


async def test_models_are_listed_in_pages_and_deleted(store):
    for name in "cBab":
        await put(store, name)
    await store.models.delete("b")
    assert [summary["id"] for summary in await store.models.page("B")] == ["a", "c"]
    assert await store.models.page(limit=1) == [
        {"id": "B", "version": 1, "formula": "y ~ x", "family": "gaussian", "rows": 4}
    ]
    for attempt in (store.models.get, store.models.delete):
        with pytest.raises(NotFound):
            await attempt("b")


async def test_updates_from_two_replicas_all_count(store, replica):
    await put(store)
    await asyncio.gather(*(where.models.update("m", add_row) for where in [store, replica] * 10))
    await store.models.follow_changes()
    assert await rows_and_version(store) == (24, 21)


async def test_an_update_is_redone_if_its_model_is_deleted_and_made_again(store, replica):
    await put(store)
    seen = []

    async def overtaken(model):
        seen.append(model.version)
        if len(seen) == 1:
            await replica.models.delete("m")
            await put(replica, rows=9)
        return await add_row(model)

    await store.models.update("m", overtaken)
    assert (seen, await rows_and_version(store)) == ([1, 1], (10, 2))


async def test_an_update_does_not_revive_a_deleted_model(store, replica):
    async def too_late(model):
        await replica.models.delete("m")
        return await add_row(model)

    await put(store)
    with pytest.raises(NotFound):
        await store.models.update("m", too_late)
    assert await store.models.page() == []


async def test_one_key_makes_one_model_and_one_update(store, replica):
    both = [store, replica] * 2
    [made] = set(await asyncio.gather(*(put(s, None, claim=Claim("fit", "a")) for s in both)))
    update = Claim("update", "b")
    [_] = set(
        await asyncio.gather(*(s.models.update(made.id, add_row, claim=update) for s in both))
    )
    assert [(listed["rows"], listed["version"]) for listed in await store.models.page()] == [(5, 2)]


async def test_a_change_reaches_a_replica_that_only_reads(store, replica):
    await put(store)
    await replica.models.get("m")
    await store.models.delete("m")
    await put(store, rows=7)
    async with asyncio.timeout(30):
        while await rows_and_version(replica) != (7, 1):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_a_replica_that_missed_part_of_the_log_forgets_everything(location, monkeypatch):
    monkeypatch.setattr(models, "CHANGES_KEPT", 1)
    monkeypatch.setattr("priorfit.store.FOLLOW_SECONDS", 3600)
    async with open_store(location) as store, open_store(location) as replica:
        await put(replica)
        for name in "mabc":
            await put(store, name, rows=7, replace=True)
        await replica.models.follow_changes()
        assert await rows_and_version(replica) == (7, 2)


async def test_a_load_that_a_delete_overtakes_is_not_kept(store, replica, monkeypatch):
    loop, unpack_model = asyncio.get_running_loop(), models.unpack_model

    def slow_load(*arguments):
        asyncio.run_coroutine_threadsafe(replica.models.delete("m"), loop).result()
        return unpack_model(*arguments)

    await put(store)
    monkeypatch.setattr(models, "unpack_model", slow_load)
    await replica.models.get("m")
    with pytest.raises(NotFound):
        await replica.models.get("m")


async def test_a_large_model_is_kept_in_parts_and_parsed_elsewhere(store, location, monkeypatch):
    jobs = []

    async def run_heavy(job):
        jobs.append(job)
        return pickle.loads(pickle.dumps(job))()

    monkeypatch.setattr(models, "PART_BYTES", 100)
    await put(store, rows=9)
    receipt = await put(store, replace=True)
    async with open_store(location, run_heavy=run_heavy) as replica:
        loaded = await asyncio.gather(*(replica.models.get("m") for _ in range(3)))
    assert [entry.model.to_dict() for entry in loaded] == [json.loads(receipt.reply)] * 3
    assert len(jobs) == 1
    await store.models.delete("m")
    assert execute(location, "SELECT COUNT(*) FROM priorfit_parts") == [(0,)]


async def test_a_damaged_model_is_the_servers_fault_and_can_be_replaced(store, replica, location):
    await put(store)
    execute(location, "UPDATE priorfit_parts SET part = substr(part, 1, 500)")
    with pytest.raises(PriorfitError, match="damaged") as raised:
        await replica.models.get("m")
    assert raised.value.status == 500
    await put(replica, replace=True)
    assert await rows_and_version(replica) == (4, 2)


async def test_memory_is_bounded_and_a_dropped_model_loads_again(store):
    first = await put(store, "first")
    store.models.cache.max_bytes = limit = int(2.5 * store.models.cache.nbytes)
    await put(store, "busy")
    busy = await store.models.get("busy")
    for name in "abc":
        await put(store, name)
        assert await store.models.get("busy") is busy
    assert len(store.models.cache) == 2
    assert store.models.cache.nbytes <= limit
    assert (await store.models.get("first")).model.to_dict() == json.loads(first.reply)


async def test_a_slow_update_commits_beside_a_stream_of_quick_ones(store, replica, monkeypatch):
    monkeypatch.setattr(turns, "LEASE_SECONDS", 0.9)
    attempts, quick = [], []

    async def slow(model):
        attempts.append(model.version)
        await asyncio.sleep(1)  # Its place in the queue has to be renewed.
        return await add_row(model)

    await put(store)
    task = asyncio.create_task(store.models.update("m", slow))
    while not task.done():
        quick.append(await replica.models.update("m", add_row))
        assert len(attempts) <= 2
    await task
    await store.models.follow_changes()
    assert await rows_and_version(store) == (5 + len(quick), 2 + len(quick))


async def test_the_place_of_a_dead_process_lapses(store, location):
    await put(store)
    execute(location, f"INSERT INTO priorfit_turns VALUES ('m', 1, {time.time() + 0.3})")
    await store.models.update("m", add_row)
    assert execute(location, "SELECT * FROM priorfit_turns") == []


async def test_an_update_of_a_model_that_is_always_replaced_gives_up(store, replica):
    async def overtaken(model):
        await put(replica, replace=True)
        return await add_row(model)

    await put(store)
    with pytest.raises(Unavailable, match="kept replacing"):
        await store.models.update("m", overtaken)


async def test_of_two_updates_on_one_condition_one_is_stored(store, replica):
    expected = [(await put(store)).tag]
    updates = (where.models.update("m", add_row, expected=expected) for where in (store, replica))
    outcomes = await asyncio.gather(*updates, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {Receipt, PreconditionFailed}


async def test_a_replica_reads_and_restores_an_earlier_version(store, replica):
    await put(store)
    await store.models.update("m", add_row)
    earlier = await replica.models.get("m", 1)
    await replica.models.rollback("m", 1)
    assert await replica.models.get("m", 1) is earlier
    assert [kept["rows"] for kept in await store.models.versions("m")] == [4, 5, 4]


@pytest.mark.parametrize("levels", [2, 1000])
def test_the_cache_counts_what_a_model_allocates(levels):
    data = {"g": [f"g{row % levels}" for row in range(3000)], "y": [row % 7 for row in range(3000)]}
    sent = pickle.dumps(fit_model(from_python(data), FitOptions(), DEFAULT_LIMITS), protocol=5)
    tracemalloc.start()
    try:
        held = [pickle.loads(sent) for _ in range(5)]
        counted = sum(map(footprint, held))
        gc.collect()
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counted == pytest.approx(allocated, rel=0.2)


async def test_a_model_stays_in_memory_while_its_update_is_committed(store, monkeypatch):
    await put(store)
    await store.models.follow_changes()
    write, held = store.models._database.write, []

    async def write_and_follow(transaction):
        written = await write(transaction)
        await store.models.follow_changes()
        held.append(store.models.cache.get("m"))
        return written

    monkeypatch.setattr(store.models._database, "write", write_and_follow)
    await store.models.update("m", add_row)
    assert held[0].model.version == 1
    assert store.models.cache.get("m").model.version == 2
