import pytest

from priorfit.errors import InvalidInput
from priorfit.store import receipts
from priorfit.store.receipts import Claim
from tests.support.postgres import execute
from tests.support.stores import flip

pytestmark = pytest.mark.anyio


def age(location, hours):
    execute(location, f"UPDATE priorfit_receipts SET expires = expires - {hours * 3600}")


async def test_a_key_holds_for_a_day_and_is_then_free(store, location):
    await flip(store, claim=Claim("key", "first"))
    age(location, 23.9)
    assert (await store.receipts.find(Claim("key", "first"))).id == "c"
    with pytest.raises(InvalidInput, match="different request"):
        await flip(store, claim=Claim("key", "second"))

    age(location, 0.2)
    assert await store.receipts.find(Claim("key", "first")) is None
    for _ in range(2):
        assert await flip(store, claim=Claim("key", "second")) == (2, 0)


async def test_only_expired_keys_are_purged(store, location, monkeypatch):
    monkeypatch.setattr(receipts, "PURGED_AT_ONCE", 2)
    for key in "abcde":
        await flip(store, claim=Claim(key, "request"))
    age(location, 25)
    await flip(store, claim=Claim("young", "request"))
    await store.receipts.purge()
    assert execute(location, "SELECT key FROM priorfit_receipts") == [("young",)]


def test_a_large_die_keeps_a_small_receipt_that_gives_the_same_reply(service):
    roll = {"id": "receipted", "prior": list(range(10_000)), "observations": [7], "level": 0.5}
    request = {"json": roll, "headers": {"Idempotency-Key": "large-die"}}
    first = service.http.post("/dirichlet/update", **request)
    service.http.delete("/dirichlet/receipted").raise_for_status()
    assert service.http.post("/dirichlet/update", **request).content == first.content
    sql = "SELECT length(reply) FROM priorfit_receipts WHERE key = 'large-die'"
    [(kept,)] = execute(str(service.folder / "priorfit.db"), sql)
    assert kept < len(first.content) / 20
