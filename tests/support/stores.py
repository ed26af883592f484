"""Short ways to use an open store in a test."""

import json

from priorfit.store.tallies import Write
from priorfit.store.tally import FAILURE, SUCCESS, Addition


async def flip(store, coin="c", heads=1, events=(), prior=None, claim=None):
    """Add to a coin, and give its (successes, failures) as the reply has them."""
    addition = Addition({SUCCESS: heads}, events, prior, default_prior={SUCCESS: 1, FAILURE: 1})
    write = Write(addition, lambda added: json.dumps(added.tally.counts).encode(), claim)
    return tuple(json.loads((await store.tallies.add("coin", coin, write)).reply).values())


async def counts(store, coin="c"):
    [tally] = await store.tallies.get("coin", [coin])
    return tuple(tally.counts.values())
