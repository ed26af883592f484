"""Where the parts of a table are, and a sum over them: in turn, or on Dask's scheduler."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from priorfit.core.likelihood.rows import Add, sum_of
from priorfit.core.threads import numerics
from priorfit.errors import InvalidInput, PriorfitError
from priorfit.limits import Limits
from priorfit.tables.arrow_columns import arrow_column
from priorfit.tables.read import Reading, from_python
from priorfit.tables.table import Table

_TABLE = re.compile(r"([^._][^/]*/)*[^._][^/]*\.(csv|tsv|parquet|pq|arrow|ndjson)(\.gz)?", re.I)
_KEY = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
TASK_PREFIX = "priorfit"
FAN_IN = 8  # sums that one task adds up
PART_CELLS = 20_000_000  # a Parquet file with more is read by row groups

Work = Callable[[int, Table], Any]  # on a part's number and its table


class Part(NamedTuple):
    name: str
    content: Any  # a path, or Dask's promise of a data frame
    keys: dict[str, str]  # columns that the names of its folders hold, as in year=2026
    row_groups: range | None = None
    rows_before: int = 0  # in its file


class Packed:
    """A function that is pickled once, where Dask would pickle it thrice for each of its tasks."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.pickled, self.token = import_module("cloudpickle").dumps(function), uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *arguments: Any) -> Any:
        return import_module("cloudpickle").loads(self.pickled)(*arguments)


class Parts(NamedTuple):
    parts: list[Part]
    limits: Limits
    reading: Reading
    scheduler: Any = None
    progress: Callable[[list[Part]], Iterable[Part]] = iter

    @property
    def uses_dask(self) -> bool:
        return self.scheduler is not None or not isinstance(self.parts[0].content, Path)

    def total(self, work: Work, add: Add) -> Any:
        """The sum is in the parts' order, whichever ends first."""
        job: Callable[..., Any] = partial(_run, work, self.limits, self.reading)
        numbered = enumerate(self.progress(self.parts))
        if not self.uses_dask:
            return sum_of(add, (job(number, part, part.content) for number, part in numbered))
        dask, spec = import_module("dask"), import_module("dask.task_spec")
        graph = dict(getattr(self.parts[0].content, "dask", {}))
        name = f"{TASK_PREFIX}-{uuid4().hex}"

        def task(*call: Any) -> Any:
            key = name, len(graph)
            graph[key] = spec.Task(key, *call)
            return spec.TaskRef(key)

        sums, job, adder = [], Packed(job), Packed(partial(sum_of, add))
        for number, part in numbered:  # A partition is made within its task, so it never travels.
            content = part.content if isinstance(part.content, Path) else graph[part.content.key]
            sums.append(task(job, number, part._replace(content=None), content))
        while len(sums) > 1:
            runs = (sums[at : at + FAN_IN] for at in range(0, len(sums), FAN_IN))
            sums = [task(adder, spec.List(*run)) for run in runs]
        compute = dask.base.get_scheduler(scheduler=self.scheduler) or dask.threaded.get
        return compute(dask.optimization.cull(graph, sums[0].key)[0], sums[0].key)


def parts_of(data: Any, limits: Limits) -> list[Part]:
    """A table that is read whole has none."""
    if hasattr(type(data), "to_delayed") and hasattr(type(data), "columns"):
        return [Part(f"partition {at}", part, {}) for at, part in enumerate(data.to_delayed())]
    if not isinstance(data, str | os.PathLike):
        return []
    if (path := Path(data)).is_dir():
        files = [f for f in path.rglob("*") if _TABLE.fullmatch(f.relative_to(path).as_posix())]
    elif glob.has_magic(str(path)) and not path.exists():
        # A pattern with two `**` matches a file more than once.
        files = list(set(map(Path, glob.glob(str(path), recursive=True))))  # noqa: PTH207
    else:
        return []
    # So that part.2 comes before part.10.
    files.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(file)))
    if not (files := list(filter(Path.is_file, files))):
        raise InvalidInput("bad_file", f"There is no CSV or Parquet file in {str(path)!r}.")
    root = path if path.is_dir() else os.path.commonpath(files)
    return [
        Part(repr(str(file)), file.absolute(), _keys(file.relative_to(root)), *run)
        for file in files
        for run in _runs(file, min(PART_CELLS, limits.max_cells))
    ]


def _keys(path: Path) -> dict[str, str]:
    """Hive's partitioning, which Spark, Dask and Arrow write."""
    pairs = _KEY.findall(path.as_posix())
    return {unquote(name): "" if text == _NULL_KEY else unquote(text) for name, text in pairs}


def _runs(file: Path, most_cells: int) -> Iterator[tuple[range | None, int]]:
    """A Parquet file's row groups in runs, each with the rows before it. Other files are whole."""
    first = before = rows = 0
    with suppress(pa.ArrowException, OSError):  # Its reader will name any damage.
        metadata = pq.read_metadata(file)
        for group in range(metadata.num_row_groups):
            more = metadata.row_group(group).num_rows
            if rows and (rows + more) * metadata.num_columns > most_cells:
                yield range(first, group), before
                first, before, rows = group, before + rows, 0
            rows += more
    yield range(first, metadata.num_row_groups) if first else None, before


def _run(work: Work, limits: Limits, reading: Reading, number: int, part: Part, data: Any) -> Any:
    try:
        with numerics():
            reading = reading._replace(row_groups=part.row_groups)
            table = from_python(data, limits=limits, reading=reading)
            for name, text in part.keys.items():
                if name not in table.names:
                    cells = pa.DictionaryArray.from_arrays(np.zeros(table.rows, np.int32), [text])
                    column = arrow_column(pa.chunked_array([cells]), categorical=False)
                    table.add_column(name, column)
            return work(number, table)
    except PriorfitError as error:
        error.detail = f"In {part.name}: {error.detail}"
        raise
