"""Flips as a write to the store, however they arrived."""

from priorfit.schemas.counts import CoinOptions
from priorfit.schemas.counts_flips import Flips
from priorfit.schemas.counts_replies import describe_coin
from priorfit.server.encoding import encode_json
from priorfit.store.tallies import Write
from priorfit.store.tally import FAILURE, SUCCESS, Added, Addition

SIDES = (SUCCESS, FAILURE)
UNIFORM = dict.fromkeys(SIDES, 1.0)


def coin_write(options: CoinOptions, flips: Flips, accepted: int = 0, duplicates: int = 0) -> Write:
    """`accepted` and `duplicates` are those of a stream's earlier lines."""

    def answer(added: Added) -> bytes:
        coin = describe_coin(added.tally.shapes, added.tally.counts, options.level)
        totals = {
            "accepted": accepted + added.accepted,
            "duplicates": duplicates + added.duplicates,
        }
        return encode_json({"id": options.id, **coin, **totals})

    prior = dict(zip(SIDES, options.prior.shapes, strict=True)) if options.prior else None
    counts = {SUCCESS: flips.heads, FAILURE: flips.tails}
    return Write(Addition(counts, flips.events, prior, default_prior=UNIFORM), answer)
