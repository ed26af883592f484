"""Lone rows that arrive together share one prediction, which costs hardly more for twenty."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from priorfit.errors import InvalidInput
from priorfit.model.ask.predictions import predict
from priorfit.model.predicting import check_rows, outcomes, place, read_rows, reply
from priorfit.model.state import Model
from priorfit.schemas.fit import PredictOptions
from priorfit.tables.objects import ShortTable, StackedRows

Reply = dict[str, Any]
FEWEST = 3

_waiting: dict[Hashable, dict[ShortTable, Reply | None]] = {}


async def predict_among_others(model: Model, row: ShortTable, options: PredictOptions) -> Reply:
    """The reply that it would get alone, but for rounding. No row waits for others to come."""
    replies = _waiting.setdefault(key := (model, options.level, row.names), {})
    replies[row] = None
    try:
        await asyncio.sleep(0)  # The other requests that have been received get this far too.
    finally:
        rows = list(_waiting.pop(key)) if _waiting.get(key) is replies else []
    if len(rows) >= FEWEST:
        with suppress(InvalidInput), np.errstate(all="ignore"):  # Each is then answered alone.
            replies.update(_predict_all(model, rows, options))
    return replies[row] or predict(model, row, options)


def _predict_all(
    model: Model, rows: list[ShortTable], options: PredictOptions
) -> Iterator[tuple[ShortTable, Reply]]:
    """But for those in unseen levels."""
    level = options.level or model.spec.level
    placed = place(model, read_rows(model, StackedRows(rows), options))
    whole = reply(model, level, found := outcomes(model, placed, level), [])
    columns = [(name, values.tolist()) for name, values in found.items() if values is not None]
    for at in set(range(len(rows))).difference(*(new.rows for new in placed.unseen.values())):
        own = {name: [values[at]] for name, values in columns}
        if placed.warnings:
            beyond = check_rows(model, read_rows(model, rows[at], options))
            own["warnings"] = rows[at].warnings + beyond + whole["warnings"]
        yield rows[at], whole | own
