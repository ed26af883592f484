"""A table in 16 bits a cell. It is read several times as fast, and only ever used to screen."""

import numpy as np
from numpy.typing import NDArray

from priorfit.core.arrays import Floats
from priorfit.core.kernels.blocks import four_numbers, four_places, gap
from priorfit.core.kernels.compiled import COUNT, FLAG, kernel, reads, writes
from priorfit.core.threads import in_parallel, spans

LARGEST = 2**15 - 1

Cells = NDArray[np.int16]


class Sketch:
    def __init__(self, table: Floats, center: Floats, extents: Floats) -> None:
        """Of `table` − `center`, whose columns are no larger than `extents`."""
        self._by_row, self._steps = not table.flags.f_contiguous, extents / LARGEST + 1e-300
        lines = np.ascontiguousarray(table) if self._by_row else table.T
        self._cells = np.empty(lines.shape, np.int16)
        given = lines, self._by_row, center, 1 / self._steps, self._cells
        in_parallel(
            lambda some: _fill(*given, some.start, some.stop), spans(len(lines), lines.size)
        )
        # A cell is cut short by up to a step, and each single-precision addition rounds.
        self._errors = self._steps + (len(table) + 3) * np.finfo(np.float32).eps * extents

    def sums(self, values: Floats) -> tuple[Floats, Floats]:
        """Each column's product with `values`, and the most by which that is out."""
        size, sums = np.abs(values).sum() + 1e-300, np.zeros(len(self._steps), np.float32)
        _add_sums(self._cells, self._by_row, (values / size).astype(np.float32), sums)
        return size * self._steps * sums, size * self._errors


@kernel(reads(2), FLAG, reads(1), reads(1), writes(2, "int16"), COUNT, COUNT)
def _fill(
    lines: Floats, by_row: bool, center: Floats, scales: Floats, cells: Cells, first: int, last: int
) -> None:
    for line in range(first, last):
        source, target = lines[line], cells[line]
        for at in range(len(source)):
            column = np.uintp(at if by_row else line)
            target[at] = np.int32(gap(source[at], center[column]) * scales[column])


@kernel(reads(2, "int16"), FLAG, reads(1, "float32"), writes(1, "float32"))
def _add_sums(cells: Cells, by_row: bool, values: Floats, sums: Floats) -> None:
    for row in range((len(cells) + 3) // 4 if by_row else 0):
        rows, by = four_places(len(cells), row), four_numbers(values, row)
        a, b, c, d = cells[rows[0]], cells[rows[1]], cells[rows[2]], cells[rows[3]]
        for at in range(len(sums)):
            sums[at] += by[0] * a[at] + by[1] * b[at] + by[2] * c[at] + by[3] * d[at]
    for column in range(0 if by_row else len(cells)):
        total, line = np.float32(0), cells[column]
        for at in range(len(values)):
            total += values[at] * line[at]
        sums[column] = total
