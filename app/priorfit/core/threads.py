"""Our own threads over rows and folds, with one BLAS thread under each.

NumPy and SciPy each bring an OpenBLAS whose thread pools fight; one thread apiece is fastest.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import OpenBLASController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _cpu_quotas(root))])


def _cpu_quotas(root: Path) -> Iterator[float]:
    """In cores, from this process's control groups and all above them, in cgroup v2 or v1."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            for folder, files in product([group, *group.parents], _QUOTA_FILES):
                paths = (root / "sys/fs/cgroup" / file.format(folder) for file in files)
                with suppress(OSError, ValueError):  # No quota is `max` in v2, and -1 in v1.
                    quota, period = map(int, " ".join(map(Path.read_text, paths)).split())
                    if quota > 0:
                        yield quota / period


_QUOTA_FILES = (["{}/cpu.max"], ["cpu/{}/cpu.cfs_quota_us", "cpu/{}/cpu.cfs_period_us"])
CORES = min(usable_cores(), 8)
CELLS_WORTH_A_SHARE = 400_000
SHARES_A_CORE = 3
SHORTEST_SHARE = 256  # rows; shorter pieces of columns are slow to read
TURN_SECONDS = 0.005

_state = threading.local()
_callers_lock = threading.Lock()
_callers: list[dict[Any, int]] = []


@contextmanager
def numerics() -> Iterator[None]:
    """One BLAS thread and no floating-point warnings, until the last caller leaves."""
    with _callers_lock:
        found = {blas: blas.get_num_threads() for blas in _libraries()}
        _callers.append(_callers[0] if _callers else found)
        _set_threads(dict.fromkeys(found, 1))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _callers_lock:
            first = _callers.pop()
            own = {blas: count for blas, count in found.items() if _counts_by_thread(blas)}
            _set_threads(own if _callers else first | own)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, on all cores, with the same results and the same first error."""
    if len(items) < 2 or _is_worker():
        return [work(item) for item in items]
    results: dict[int, Result] = {}

    def job(place: int) -> Iterator[None]:
        results[place] = work(items[place])
        yield from ()

    in_turns([job(place) for place in range(len(items))])
    return [results[place] for place in range(len(items))]


def in_turns(jobs: Sequence[Iterator[object]]) -> None:
    """Run generators to their ends, some steps at a time, so that all cores stay busy to the last.

    Inside another such call the cores are taken, so it uses none but its own.
    """
    waiting, errors = deque(enumerate(jobs)), dict[int, BaseException]()

    def take_turns() -> None:
        nested, _state.worker = _is_worker(), len(jobs) > 1 or _is_worker()
        with suppress(IndexError):  # none is waiting
            while not errors:
                (place, job), deadline = waiting.popleft(), time.perf_counter() + TURN_SECONDS
                try:
                    if any(time.perf_counter() > deadline for _ in job):
                        waiting.append((place, job))
                except BaseException as error:
                    errors[place] = error
        _state.worker = nested

    # The caller works too, so that a helper that is slow to wake holds nothing up.
    count = 0 if _is_worker() else min(len(jobs), CORES) - 1
    helpers = [_pool(os.getpid()).submit(take_turns) for _ in range(count)]
    take_turns()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]


def spans(rows: int, cells: int, results: int = 0) -> list[slice]:
    """The rows in shares for the cores, each of which has `results` numbers of its own to add up.

    Cores are seldom equally fast, so a large job is cut into more shares than there are cores.
    """
    if cells < 2 * CELLS_WORTH_A_SHARE or _is_worker():
        return [slice(0, rows)]
    most = min(SHARES_A_CORE * CORES, cells // (60 * results + 1), rows // SHORTEST_SHARE)
    count = max(1, min(max(most, CORES), rows, cells // CELLS_WORTH_A_SHARE))
    count -= count % CORES if count > CORES else 0
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]


def _is_worker() -> bool:
    return getattr(_state, "worker", False)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(CORES, "priorfit", partial(np.seterr, all="ignore"))


def _set_threads(counts: dict[Any, int]) -> None:
    for blas, count in counts.items():
        blas.set_num_threads(count)
    # threadpoolctl heeds only the first thread to set a count, until that thread lets go.
    OpenBLASController.clear_controlling_thread()


def _counts_by_thread(blas: Any) -> bool:
    layer = getattr(blas, "threading_layer", None)
    return blas.internal_api == "mkl" or (blas.internal_api, layer) == ("openblas", "openmp")


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers
