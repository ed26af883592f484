"""Tables in parts: a hundred million rows in turn, the bytes in a pass, and dask-glm beside us.

Run it as `python -m benchmarks.partitions`, on Linux, with dask-glm installed. It writes about 2 GB
of temporary files.
"""

import argparse
import pickle
import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from scipy.special import expit

import priorfit
from benchmarks.measure import CORES, megabytes, peak, print_header, print_row, reset_peak
from priorfit.limits import DEFAULT_LIMITS
from priorfit.partitions.fitting import fit_parts
from priorfit.partitions.sources import Parts, parts_of
from priorfit.schemas.fit import FitOptions
from priorfit.tables.read import DEFAULT_READING

FAMILIES = "gaussian", "binomial"
ACCURACY = 0.02  # in sds


def part(seed: int, rows: int, columns: int) -> pd.DataFrame:
    """Correlated columns, and a target named after each family."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    eta = X @ (np.cos(np.arange(columns)) / np.sqrt(columns))
    targets = eta + random.normal(size=rows), 1.0 * (random.random(rows) < expit(eta))
    return pd.DataFrame(X).add_prefix("x").assign(**dict(zip(FAMILIES, targets, strict=True)))


def options(family: str, columns: int) -> dict[str, str]:
    features = " + ".join(f"x{at}" for at in range(columns))
    return {"formula": f"{family} ~ {features}", "family": family}


def in_turn() -> None:
    print_header(
        "Files of a million rows and 3 features", "Rows", "Family", "Passes", "s", "Memory"
    )
    with TemporaryDirectory() as folder:
        for number in range(100):
            table = part(number, 1_000_000, 3).astype("float32")
            table.to_parquet(Path(folder, f"{number:02}.parquet"), use_dictionary=False)
        for family in FAMILIES:
            priorfit.fit(f"{folder}/0[01].parquet", **options(family, 3))  # compiles
            for pattern in "0?", "??":
                reads, before, began = [], reset_peak(), time.perf_counter()
                model = priorfit.fit(
                    f"{folder}/{pattern}.parquet",
                    progress=lambda parts, reads=reads: reads.append(len(parts)) or parts,
                    **options(family, 3),
                )
                seconds, rise = time.perf_counter() - began, peak() - before
                rows = f"{model.to_dict()['rows']:,.0f}"
                print_row(rows, family, len(reads) - 1, f"{seconds:.1f}", megabytes(rise))


class WeighedParts(Parts):
    def total(self, work, add):
        def weighed(number, table):
            result = work(number, table)
            if number == 1:
                kind = "Sums" if isinstance(result, list) else "Digest"
                print_row(kind, len(cloudpickle.dumps(work)), len(pickle.dumps(result)))
            return result

        return super().total(weighed, add)


def bytes_moved() -> None:
    print_header(
        "Bytes in each pass: binomial, 20 features, 100 parts",
        "Sum",
        "Sent to a worker",
        "From a part",
    )
    with TemporaryDirectory() as folder:
        for number in range(100):
            part(number, 10_000, 20).to_parquet(Path(folder, f"{number}.parquet"))
        parts = WeighedParts(parts_of(folder, DEFAULT_LIMITS), DEFAULT_LIMITS, DEFAULT_READING)
        fit_parts(parts, FitOptions(**options("binomial", 20)))


def best_seconds(job) -> str:
    return f"{min(timeit.repeat(job, number=1, repeat=3)):.2f}"


def beside_dask_glm(parts: int = 8, rows: int = 500_000, columns: int = 20) -> None:
    from dask_glm import algorithms, families

    title = f"Flat priors: {parts * rows:,} × {columns} in the memory of {CORES} workers"
    print_header(title, "Family", "Solver", "s", "Error in sds")
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=CORES, threads_per_worker=1, **loopback) as cluster,
        Client(cluster),
    ):
        frame = dd.from_map(lambda seed: part(seed, rows, columns), range(parts)).persist()
        features = frame[[f"x{at}" for at in range(columns)]].assign(one=1.0)
        X = features.to_dask_array(lengths=True).persist()
        for family, theirs in zip(FAMILIES, (families.Normal, families.Logistic), strict=True):
            y = frame[family].to_dask_array(lengths=True).persist()
            wait([X, y])
            ours = partial(priorfit.fit, frame, prior="flat", **options(family, columns))
            for _ in range(CORES + 1):  # Any worker may lead the fit, and each compiles once.
                exact = pd.DataFrame(ours().to_dict()["coefficients"]).T
            estimates, sds = (np.roll(exact[key].to_numpy(float), -1) for key in ("estimate", "sd"))
            print_row(family, "priorfit", best_seconds(ours), "")
            for steps in range(10):  # the fewest that are enough; its L-BFGS is slower
                peer = partial(algorithms.newton, X, y, family=theirs, max_iter=steps, tol=1e-12)
                if (error := np.abs((peer() - estimates) / sds).max()) < ACCURACY:
                    break
            print_row(family, f"newton, max_iter={steps}", best_seconds(peer), f"{error:.2g}")


if __name__ == "__main__":
    sections = {"turn": in_turn, "bytes": bytes_moved, "peer": beside_dask_glm}
    parser = argparse.ArgumentParser("python -m benchmarks.partitions", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    for name in parser.parse_args().sections or sections:
        sections[name]()
