"""Watch what Dask's workers can send each other, and find a table's rows in it."""

import io
import os
import pickle
from collections import Counter

import numpy as np
import pandas as pd
from distributed import WorkerPlugin
from scipy.special import expit

MARKED = ["a", "b", "c", "d"]


def marked_part(number, rows=2_000):
    """No two marked cells are alike. Their means are zero, so the design has them as they are."""
    random = np.random.default_rng(number)
    half = random.uniform(-1, 1, (rows // 2, len(MARKED)))
    table = pd.DataFrame(random.permuted(np.vstack([half, -half]), axis=0), columns=MARKED)
    mean = np.exp(table["a"] - table["b"] / 2).to_numpy()
    return table.assign(
        shop=random.choice(["north", "south", "pier"], rows, p=[0.6, 0.38, 0.02]),
        y=mean + random.normal(size=rows) * np.exp(table["c"]),
        count=random.poisson(mean * random.gamma(3, 1 / 3, rows)),
        claims=random.gamma(2 * random.poisson(mean**0.5), mean**0.5 / 2),
        rare=1 * (random.random(rows) < expit(table["a"] - 7.5)),
    )


class Tap(WorkerPlugin):
    """Writes down every result that a worker makes or fetches. Nothing else can leave one."""

    def __init__(self, folder):
        self.folder = folder

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if finish == "memory":
            name = f"{os.getpid()}.{len(list(self.folder.iterdir()))}"
            (self.folder / name).write_bytes(pickle.dumps(self.worker.data[key]))


def rows_seen(folder, table):
    """How many rows have three marked cells at one place along the arrays of one result.

    Two may meet by chance, among a part's percentiles.
    """
    owners, seen = (
        {cell: row for row, cells in enumerate(table[MARKED].to_numpy()) for cell in cells},
        set(),
    )
    for path in folder.iterdir():
        meetings = {
            (place, cell)
            for array in _arrays(pickle.loads(path.read_bytes()))
            for index, cell in np.ndenumerate(array)
            if cell in owners
            for place in zip(array.shape, index, strict=True)
        }
        counts = Counter((place, owners[cell]) for place, cell in meetings)
        seen |= {row for (_, row), count in counts.items() if count >= 3}
    return len(seen)


def _arrays(content):
    found = []

    class Walker(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, np.ndarray) and part.dtype == float:
                found.append(part)

    Walker(io.BytesIO()).dump(content)
    return found
