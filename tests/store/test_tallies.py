import asyncio
import random

import pytest

from priorfit.errors import Conflict, NotFound, Unavailable
from priorfit.store import events, open_store, tallies
from priorfit.store.receipts import Claim
from priorfit.store.tally import Addition
from tests.support.postgres import execute
from tests.support.stores import counts, flip

pytestmark = pytest.mark.anyio


async def test_two_replicas_lose_no_flip(store, replica):
    async def write(where):
        return [(await flip(where))[0] for _ in range(10)]

    replies = await asyncio.gather(*(write(where) for where in [store, replica] * 32))
    assert sorted(count for reply in replies for count in reply) == list(range(1, 641))
    assert await counts(store) == await counts(replica) == (640, 0)


async def test_two_replicas_count_each_event_once_in_any_order(store, replica):
    exposures = [(b"\0%d" % user, 0) for user in range(1500)]
    delivered = (exposures + [(user, 1) for user, _ in exposures[:400]]) * 2
    random.Random(0).shuffle(delivered)
    parts = [delivered[at::6] for at in range(6)]
    await asyncio.gather(
        *(flip([store, replica][at % 2], heads=0, events=part) for at, part in enumerate(parts))
    )
    assert await counts(store) == (400, 1100)


async def test_two_replicas_honour_one_key(store, replica):
    claim = Claim("key", "request")
    replies = await asyncio.gather(*(flip(where, claim=claim) for where in [store, replica] * 4))
    assert {*replies, await counts(store)} == {(1, 0)}


async def test_counts_events_and_keys_outlive_a_restart(location):
    for _ in range(2):
        async with open_store(location) as store:
            await flip(store, heads=10**15, claim=Claim("key", "request"))
            assert await flip(store, heads=0, events=[(b"a", 0)]) == (10**15, 1)


async def test_a_refusal_does_not_spoil_the_writes_that_share_its_commit(store):
    other = {"success": 2, "failure": 2}
    outcomes = await asyncio.gather(
        flip(store),
        flip(store, events=[(b"a", 1)], prior=other),
        flip(store),
        return_exceptions=True,
    )
    assert [outcomes[0], type(outcomes[1]), outcomes[2]] == [(1, 0), Conflict, (2, 0)]
    assert await flip(store, heads=0, events=[(b"a", 1)]) == (3, 0)


async def test_a_writer_that_gives_up_does_not_strand_the_others(store):
    quitter, stayer = (asyncio.create_task(flip(store, coin)) for coin in "ab")
    await asyncio.sleep(0)
    quitter.cancel()
    assert await stayer == (1, 0)


async def test_counts_events_and_keys_commit_together(store, location):
    write = {"events": [(b"a", 1)], "claim": Claim("key", "request")}
    # The count and the key are written first, and then the event breaks this constraint.
    execute(location, "CREATE UNIQUE INDEX one_event ON priorfit_newest_events (outcome)")
    await flip(store, "other", events=[(b"a", 1)])
    with pytest.raises(Unavailable):
        await flip(store, **write)
    execute(location, "DROP INDEX one_event")
    assert await flip(store, **write) == await counts(store) == (2, 0)


async def test_pages_are_in_byte_order_and_deleting_frees_the_events(store, location):
    for coin in ["a", "a.1", "B", "a-1"]:
        await flip(store, coin, events=[(b"a", 1)])
    await store.tallies.delete("coin", "a")
    assert [name for name, _ in await store.tallies.page("coin")] == ["B", "a-1", "a.1"]
    assert [name for name, _ in await store.tallies.page("coin", "B", 1)] == ["a-1"]
    assert await store.tallies.page("die") == []
    assert execute(location, "SELECT COUNT(*) FROM priorfit_newest_events") == [(3,)]


@pytest.mark.parametrize("coin", ["a\0b", "'; DROP TABLE priorfit_tallies; --", "%s?"])
async def test_an_odd_id_is_only_unknown(store, coin):
    with pytest.raises(NotFound):
        await store.tallies.delete("coin", coin)


async def test_events_count_once_in_whichever_tier_they_are(store, replica, location, monkeypatch):
    monkeypatch.setattr(events, "CAPACITIES", (10, 40))
    monkeypatch.setattr(events, "SPILL_EVERY", 5)
    draw, best = random.Random(0), {}
    for batch in range(40):
        some = [(b"%d" % draw.randrange(300), int(draw.random() < 0.3)) for _ in range(25)]
        for name, outcome in some:
            best[name] = max(outcome, best.get(name, 0))
        heads = sum(best.values())
        assert await flip([store, replica][batch % 2], "c", 0, some) == (heads, len(best) - heads)

    def sizes():
        return [execute(location, f"SELECT COUNT(*) FROM {tier}")[0][0] for tier in events.TIERS]

    assert sizes()[:2] == [10, 40]
    await store.tallies.delete("coin", "c")
    assert sizes() == [0, 0, 0]


async def test_slow_rolls_keep_their_order_and_let_a_flip_by(store, monkeypatch):
    monkeypatch.setattr(tallies, "ROLLING_SECONDS", -1)
    addition = Addition({"a": 1}, prior={"a": 1, "b": 1})
    roll = tallies.Write(addition, lambda added: b"%d" % added.tally.counts["a"])
    rolls = asyncio.gather(*(store.tallies.add("die", "d", roll) for _ in range(20)))
    await asyncio.sleep(0)
    await flip(store)
    assert not rolls.done()
    assert [int(receipt.reply) for receipt in await rolls] == list(range(1, 21))
