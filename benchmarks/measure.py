"""Timing, peak memory and Markdown tables. Memory is read from Linux's /proc."""

import ctypes
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info

CORES = len(os.sched_getaffinity(0))
MEGABYTE = 1e6
MOST_REPEATS = 200


@dataclass(frozen=True)
class Run:
    """What the command line asked for."""

    seed: int
    only: str = ""
    peers: bool = True
    slow_peers: bool = False
    verbose: bool = False

    def wants(self, name: str) -> bool:
        return re.search(self.only, name, re.IGNORECASE) is not None


class Timing(NamedTuple):
    seconds: float
    extra_bytes: int
    result: Any


def timed(job: Callable[[], object], budget: float) -> Timing:
    """The best time of as many calls as start within `budget` seconds, and the first's memory."""
    ctypes.CDLL(None).malloc_trim(0)  # freed memory that the allocator kept would hide a peak
    before = reset_peak()
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < MOST_REPEATS):
        result = None
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
        if len(times) == 1:
            extra_bytes = peak() - before
    return Timing(min(times), extra_bytes, result)


def peak(process: int | str = "self") -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def reset_peak(process: int | str = "self") -> int:
    """Lower the peak to the memory in use now, and return that."""
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return peak(process)


def blas_kernels() -> str:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    names = {f"{p['internal_api']} {p['version']} {p.get('architecture', '')}" for p in pools}
    return ", ".join(sorted(names))


def milliseconds(seconds: float) -> str:
    return figure(seconds * 1e3)


def megabytes(count: float) -> str:
    return f"{count / MEGABYTE:,.0f}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def count(value: int) -> str:
    """As in a row's name: 500, 20k, 2M."""
    if value >= 10**6:
        return f"{value / 10**6:g}M"
    return f"{value / 1000:g}k" if value >= 1000 else str(value)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_notes(notes: Iterable[str]) -> None:
    print("", *(f"- {note}" for note in notes), sep="\n", flush=True)
