"""From the body of a coin's or a die's update to what it adds. Workers read the large ones."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from priorfit.counts.flips import Flips, read_message, read_observations
from priorfit.counts.replies import describe_die
from priorfit.counts.requests import MAX_SIDES, CoinOptions, CoinUpdate, DieUpdate, TallyOptions
from priorfit.errors import TooLarge, bad_option
from priorfit.schemas.base import parse_options
from priorfit.server.workers.formats import encode_json
from priorfit.server.workers.messages import Upload
from priorfit.server.workers.options import gather_options, read_object
from priorfit.store.tally import FAILURE, SUCCESS, Added, Addition, Tally, add
from priorfit.tables.labels import canonical_label

# Other writes wait for a commit, and this many events take about twenty milliseconds.
EVENTS_A_COMMIT = 2000

_COIN_SIDES = (SUCCESS, FAILURE)
_UNIFORM = dict.fromkeys(_COIN_SIDES, 1.0)
_unpack = msgspec.msgpack.Decoder(list[tuple[bytes, int]]).decode


class Counted(NamedTuple):
    """An update in parts, each for one commit."""

    id: str  # Empty if nothing is to be stored.
    level: float
    last: Addition
    # Packed, as the server would take ten times the memory for them as objects.
    earlier_events: Sequence[bytes] = ()
    # The result, if there is no ID to store it under.
    unstored: Added | None = None

    def part(self, remaining: int) -> Addition:
        """Plain counts come last, so an update that fails midway is safe to send again."""
        if remaining == 1:
            return self.last
        return self.last._replace(counts={}, events=_unpack(self.earlier_events[1 - remaining]))


def read_flips(upload: Upload) -> Counted:
    update = parse_options(CoinUpdate, _options(upload))
    flips = read_observations(update.observations, "/observations")
    flips.heads += update.successes
    flips.tails += update.failures
    return _counted(update, coin_addition(update, flips))


def read_frame(options: CoinOptions, upload: Upload) -> Counted:
    addition = coin_addition(options, read_message(bytes(upload.view())))
    return _in_parts(options, addition) if options.id else Counted("", options.level, addition)


def coin_addition(options: CoinOptions, flips: Flips) -> Addition:
    prior = dict(zip(_COIN_SIDES, options.prior.shapes, strict=True)) if options.prior else None
    return Addition({SUCCESS: flips.heads, FAILURE: flips.tails}, flips.events, prior, _UNIFORM)


def read_rolls(upload: Upload) -> Counted:
    update = parse_options(DieUpdate, _options(upload))
    rolls: Counter[str] = Counter()
    for label, count in [*Counter(update.observations).items(), *update.counts.items()]:
        rolls[canonical_label(label)] += count
    # So many labels cannot all be sides, and one unknown label is enough for the refusal.
    counts = dict(islice(rolls.items(), MAX_SIDES + 1))
    prior = None if update.prior is None else _sides(update.prior)
    return _counted(update, Addition(counts, prior=prior))


def die_reply(name: str | None, level: float, tally: bytes) -> bytes:
    die = msgspec.json.decode(tally, type=Tally)
    return encode_json({"id": name, **describe_die(die.shapes, die.counts, level)})


def _options(upload: Upload) -> dict[str, Any]:
    options = read_object(upload.view())
    # Validation would otherwise report on each of a million keys.
    if any(
        isinstance(part, dict) and len(part) > MAX_SIDES for part in [options, *options.values()]
    ):
        raise TooLarge("too_many_keys", f"An object may have at most {MAX_SIDES:,} keys.")
    return gather_options(upload.fields, options)


def _counted(options: TallyOptions, addition: Addition) -> Counted:
    if options.id is None:
        return Counted("", options.level, Addition({}), unstored=add(None, addition, {}))
    return _in_parts(options, addition)


def _in_parts(options: TallyOptions, addition: Addition) -> Counted:
    # Neighbours in the index share pages. The sort keeps the order of one event's deliveries.
    events = sorted(addition.events, key=itemgetter(0))
    starts = range(0, len(events) or 1, EVENTS_A_COMMIT)
    *earlier, last = (events[start : start + EVENTS_A_COMMIT] for start in starts)
    packed = list(map(msgspec.msgpack.encode, earlier))
    return Counted(options.id or "", options.level, addition._replace(events=last), packed)


def _sides(prior: list[str] | dict[str, float]) -> dict[str, float]:
    if not 2 <= len(prior) <= MAX_SIDES:
        raise bad_option("invalid_option", "/prior", f"A die has 2 to {MAX_SIDES:,} sides.")
    sides: dict[str, float] = {}
    for given in prior:
        label = canonical_label(given)
        if label in sides:
            raise bad_option("invalid_option", "/prior", f"The side {label!r} is named twice.")
        sides[label] = prior[given] if isinstance(prior, dict) else 1.0
    return sides
