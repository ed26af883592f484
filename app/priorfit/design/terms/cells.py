"""Cells: the combinations of labels that terms give columns to."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, pairwise
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from priorfit.core.arrays import Indices
from priorfit.core.lazy import cached_property
from priorfit.design.syntax import CALENDAR, Variable
from priorfit.tables.spelling import PLAIN

Cell = tuple[str, ...]  # one label from each of a term's categories

_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Cell)
_SEARCH_COST = 10  # in cells that could have been unpacked instead
_FEW = 1000  # cells, which are also kept unpacked


@dataclass(frozen=True)
class Cells:
    """Packed, so that growing, searching and sending many makes no Python object for each."""

    text: bytes  # a line of JSON for each
    worded: frozenset[int]  # the categories in which some label is not a number
    starts: Indices = field(compare=False)  # of each line, and then the end
    hashes: Indices = field(compare=False)  # of the lines without their case, in rising order
    owners: Indices = field(compare=False)  # each hash's line

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "Cells":
        return cls._indexed(_ENCODER.encode_lines(cells), _worded(cells))

    @classmethod
    def _indexed(cls, text: bytes, worded: frozenset[int]) -> "Cells":
        starts = np.flatnonzero(np.frombuffer(b"\n" + text, np.uint8) == ord("\n"))
        hashes = np.fromiter(map(crc32, text.decode().casefold().encode().splitlines()), np.intp)
        keys = np.sort(hashes << 31 | np.arange(len(hashes)))
        return cls(text, worded, starts, keys >> 31, keys & (2**31 - 1))

    def __len__(self) -> int:
        return len(self.hashes)

    def __iter__(self) -> Iterator[Cell]:
        return iter(_DECODER.decode_lines(self.text))

    def __getitem__(self, place: int) -> Cell:
        return _DECODER.decode(self.text[self.starts[place] : self.starts[place + 1]])

    @cached_property
    def apart(self) -> list["Cells"]:
        """Each category's labels, as cells of one."""
        if self and len(self[0]) == 1:
            return [replace(self)]  # not itself, as a cycle would outlive its model
        return [Cells.of([*zip(set(labels))]) for labels in zip(*self, strict=True)]

    def alike(self, cell: Cell) -> dict[Cell, int]:
        """The places of this cell, of those that differ from it only in case, and seldom others."""
        wanted = crc32(_ENCODER.encode(cell).decode().casefold().encode())
        first, end = self.hashes.searchsorted((wanted, wanted + 1)).tolist()
        return {self[place]: place for place in self.owners[first:end].tolist()}

    def find(self, cells: Sequence[Cell]) -> list[int]:
        """Each one's place, or the number of these for none."""
        size = len(self.hashes)
        if size <= _FEW:
            places = self._places
        elif len(cells) * _SEARCH_COST < size:
            return [self.alike(cell).get(cell, size) for cell in cells]
        elif _ENCODER.encode_lines(cells) == self.text:
            return list(range(size))
        else:
            places = dict(zip(self, range(size), strict=True))
        return [places.get(cell, size) for cell in cells]

    @cached_property
    def _places(self) -> dict[Cell, int]:
        return dict(zip(self, range(len(self)), strict=True))

    def lacking(self, cells: Sequence[Cell]) -> list[Cell]:
        return list(compress(cells, map(len(self).__eq__, self.find(cells))))

    def joined(self, found: Sequence[Cell], categories: Sequence[Variable]) -> "Cells":
        """With those that it lacks, in the order of `sort_labels` or of the calendar."""
        if not (new := self.lacking(found)):
            return self
        worded = self.worded | _worded(new)
        ranks: list[Callable[[str], Any]] = [
            CALENDAR[one.head][0].index if one.calendar else str if at in worded else float
            for at, one in enumerate(categories)
        ]

        def keys(cells: Sequence[Cell]) -> list[tuple[Any, ...]]:
            """In order, with each label after its rank."""
            by_category = zip(ranks, zip(*cells, strict=True), strict=True)
            lines = chain.from_iterable((map(rank, own), own) for rank, own in by_category)
            return sorted(zip(*lines, strict=True))

        if worded != self.worded or len(new) * _SEARCH_COST**2 > len(self):
            merged = [key[1::2] for key in keys([*self, *new])]
            return self._indexed(_ENCODER.encode_lines(merged), worded)
        places = (bisect_left(self, [key], key=lambda cell: keys([cell])) for key in keys(new))
        cuts = self.starts[[0, *places, -1]]
        lines = [_ENCODER.encode_lines([key[1::2]]) for key in keys(new)] + [b""]
        pieces = zip(pairwise(cuts), lines, strict=True)
        return self._indexed(b"".join(self.text[a:b] + line for (a, b), line in pieces), worded)

    def places_of(self, earlier: "Cells") -> Indices:
        """Where those that these grew from are now."""
        at = self.hashes.searchsorted(earlier.hashes)
        places = np.empty(len(earlier), np.intp)
        places[earlier.owners] = self.owners[at]
        shared = earlier.owners[np.diff(self.hashes, append=-1)[at] == 0]
        places[shared] = self.find([earlier[place] for place in shared])
        return places


def _worded(cells: Sequence[Cell]) -> frozenset[int]:
    by_category = enumerate(zip(*cells, strict=True))
    return frozenset(at for at, labels in by_category if not all(map(PLAIN.fullmatch, labels)))


NO_CELLS, ONE_CELL = Cells.of([]), Cells.of([()])
