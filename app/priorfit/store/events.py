"""The events that coins have seen, in tiers of growing size, as in a log-structured merge tree.

In one large index each random ID would cost the write of a whole page. So events enter a small
tier, and move down in runs of neighbouring keys, many to a page (O'Neil et al. 1996).
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from priorfit.store.backend import SqlConnection, marks

T = TypeVar("T")

TIERS = ("priorfit_newest_events", "priorfit_newer_events", "priorfit_older_events")
CAPACITIES = (8_000, 128_000)
# Counting a tier takes too long to be done for every event.
SPILL_EVERY = 1000
ROWS_A_STATEMENT = 500
# No byte of UTF-8 is as high.
AFTER_ALL = b"\xff"

OR_REPLACE = "ON CONFLICT (key) DO UPDATE SET outcome = excluded.outcome"
# Subqueries go by the index, where a join or a list of keys would be sorted or scanned first.
IN_EACH = ", ".join(f"(SELECT outcome FROM {tier} WHERE key = wanted.key)" for tier in TIERS)
FIND = f"SELECT key, COALESCE({IN_EACH}) FROM wanted WHERE COALESCE({IN_EACH}) IS NOT NULL"


class Events:
    """Outcomes by key, within a write transaction. Of a key's copies, the highest tier's counts."""

    def __init__(self) -> None:
        self._unspilled = 0
        self._swept_to = dict.fromkeys(TIERS, b"")

    def find(self, connection: SqlConnection, keys: list[bytes]) -> Iterator[tuple[bytes, int]]:
        for part in _in_parts(keys):
            sql = f"WITH wanted (key) AS (VALUES {marks(part, '(?)')}) {FIND}"
            yield from connection.execute(sql, part)

    def put(self, connection: SqlConnection, outcomes: list[tuple[bytes, int]]) -> None:
        for rows in _in_parts(outcomes):
            sql = f"INSERT INTO {TIERS[0]} VALUES {marks(rows, '(?, ?)')} {OR_REPLACE}"
            connection.execute(sql, [value for row in rows for value in row])
        self._unspilled += len(outcomes)
        if self._unspilled >= SPILL_EVERY:
            self._unspilled = 0
            for (tier, below), capacity in zip(pairwise(TIERS), CAPACITIES, strict=True):
                self._spill(connection, tier, below, capacity)

    def delete(self, connection: SqlConnection, prefix: bytes) -> None:
        for tier in TIERS:
            sql = f"DELETE FROM {tier} WHERE key BETWEEN ? AND ?"
            connection.execute(sql, [prefix, prefix + AFTER_ALL])

    def _spill(self, connection: SqlConnection, tier: str, below: str, capacity: int) -> None:
        """Move the excess down. Going round the keys in order finds them at their densest."""
        while (excess := connection.execute(f"SELECT COUNT(*) FROM {tier}")[0][0] - capacity) > 0:
            start = self._swept_to[tier]
            sql = f"SELECT key FROM {tier} WHERE key >= ? ORDER BY key LIMIT 1 OFFSET ?"
            [(end,)] = connection.execute(sql, [start, excess]) or [(AFTER_ALL,)]
            run = f"FROM {tier} WHERE key >= ? AND key < ?"
            connection.execute(f"INSERT INTO {below} SELECT * {run} {OR_REPLACE}", [start, end])
            connection.execute(f"DELETE {run}", [start, end])
            self._swept_to[tier] = b"" if end == AFTER_ALL else end


def _in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + ROWS_A_STATEMENT] for at in range(0, len(items), ROWS_A_STATEMENT))
