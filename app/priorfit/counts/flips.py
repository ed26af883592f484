"""Coin flips as people write them: in a JSON value, in the lines of a stream or in a message."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from priorfit.errors import InvalidInput, bad_option

MAX_EVENT_BYTES = 256

OUTCOMES: dict[object, int] = {
    **dict.fromkeys([1, "1", "h", "heads", "true"], 1),
    **dict.fromkeys([0, "0", "t", "tails", "false"], 0),
}
FORMS = 'Write 1 or 0, true or false, H or T, heads or tails, or {"event": "its-id", "outcome": 1}.'

# It says what is wrong with one observation; whoever catches it knows where it stood.
_bad_flip = partial(InvalidInput, "bad_observation")
_WORD = re.compile(r"[^\s,]+")


@dataclass
class Flips:
    heads: int = 0
    tails: int = 0
    events: list[tuple[bytes, int]] = field(default_factory=list)

    def add(self, observation: object, times: int = 1) -> None:
        if isinstance(observation, dict):
            self.events += [_event(observation)] * times
        elif _outcome(observation):
            self.heads += times
        else:
            self.tails += times


def read_observations(observations: object, pointer: str = "") -> Flips:
    """A list of observations, or a string of them such as `HHTH` or `heads, tails`."""
    flips = Flips()
    try:
        if isinstance(observations, str):
            _add_string(flips, observations)
        elif isinstance(observations, list):
            for observation in observations:
                flips.add(observation)
        elif observations is not None:
            raise _bad_flip('`observations` must be a list, or one string such as "HHTH".')
    except InvalidInput as fault:
        if isinstance(observations, list):
            pointer += f"/{flips.heads + flips.tails + len(flips.events)}"
        raise bad_option("bad_observation", pointer, str(fault)) from None
    return flips


def read_message(message: bytes) -> Flips:
    """One observation, quotes optional, or a JSON list of them."""
    if isinstance(value := _value(message), list):
        return read_observations(value)
    (flips := Flips()).add(value)
    return flips


def read_lines(lines: list[bytes]) -> tuple[Flips, int, InvalidInput | None]:
    """The flips before the first bad line, the number of lines they fill, and that line's fault."""
    flips = Flips()
    # Most streams repeat two lines, so each different line is parsed only once.
    for line, times in Counter(lines).items():
        try:
            if line.strip():
                flips.add(_value(line), times)
        except InvalidInput as fault:
            good = lines.index(line)
            return read_lines(lines[:good])[0], good, fault
    return flips, len(lines), None


def _value(line: bytes) -> object:
    try:
        return msgspec.json.decode(text := line.decode("utf-8-sig", "replace"))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return text


def _add_string(flips: Flips, text: str) -> None:
    for word, times in Counter(match[0] for match in _WORD.finditer(text)).items():
        if word.strip("HhTt10"):
            flips.add(word, times)
        else:
            for letter in "HhTt10":
                flips.add(letter, times * word.count(letter))


def _outcome(value: object) -> int:
    try:
        return OUTCOMES[value.strip().lower() if isinstance(value, str) else value]
    except (KeyError, TypeError):
        raise _bad_flip(f"{_shown(value)} is not a coin flip. {FORMS}") from None


def _event(observation: dict[str, Any]) -> tuple[bytes, int]:
    if observation.keys() != {"event", "outcome"}:
        raise _bad_flip(f"An event has the keys `event` and `outcome`, and no others. {FORMS}")
    name = observation["event"]
    event = str(name).encode() if type(name) in (str, int) else b""
    if not 0 < len(event) <= MAX_EVENT_BYTES:
        raise _bad_flip(
            f"`event` must be a whole number, or a string of 1 to {MAX_EVENT_BYTES} bytes."
        )
    return event, _outcome(observation["outcome"])


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "A list" if isinstance(value, list) else "An object"
    return repr(value[:40]) if isinstance(value, str) else msgspec.json.encode(value)[:40].decode()
