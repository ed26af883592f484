"""The models held in memory, up to a number of bytes."""

from collections import OrderedDict
from typing import NamedTuple

from priorfit.model.state import Model


class Entry(NamedTuple):
    """A model as stored. No revision is ever used twice, whereas a version is after a delete."""

    model: Model
    revision: int


class Cache:
    """Drops the least recently used first. The latest stays even if it alone is too large."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._sizes: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, model_id: str) -> Entry | None:
        entry = self._entries.get(model_id)
        if entry:
            self._entries.move_to_end(model_id)
        return entry

    def put(self, model_id: str, entry: Entry) -> None:
        self.drop(model_id)
        self._entries[model_id] = entry
        self._sizes[model_id] = entry.model.nbytes
        self.nbytes += self._sizes[model_id]
        while self.nbytes > self.max_bytes and len(self._entries) > 1:
            self.drop(next(iter(self._entries)))

    def drop(self, model_id: str, unless_revision: int | None = None) -> None:
        entry = self._entries.get(model_id)
        if entry and entry.revision != unless_revision:
            del self._entries[model_id]
            self.nbytes -= self._sizes.pop(model_id)

    def clear(self) -> None:
        self._entries.clear()
        self._sizes.clear()
        self.nbytes = 0
