"""The client, and the models that it reaches."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, final

import httpx
import msgspec
import numpy as np

from priorfit.client.connection import JSON, Connection, Reply, as_fields, json_of, path_of
from priorfit.client.tallies import Coins, Dice
from priorfit.errors import InvalidInput
from priorfit.handle import SIDES, Export, FittedModel, export_bytes, plain_options
from priorfit.limits import NO_LIMITS
from priorfit.tables.read import ARROW_STREAM, EVERY_ROW, from_python, open_file
from priorfit.tables.writers import plain_cells, write_table

_ROWS_AS_JSON = 100

_path = partial(path_of, "/models")


@final
class RemoteModel(FittedModel):
    """A stored model. It describes itself as last seen here, and predicts with the latest rows."""

    def __init__(self, client: "Client", reply: httpx.Response, pinned: int | None = None) -> None:
        self._client, self._reply, self._pinned = client, json_of(reply), pinned
        self.etag: str | None = reply.headers.get("etag")

    @property
    def id(self) -> str:
        return str(self._reply["id"])

    def _ask(self, question: str, options: dict[str, Any], *table: Any) -> Reply:
        return self._client._ask(self.id, question, {"version": self._pinned} | options, *table)

    def _updated(self, options: dict[str, Any], data: Any, X: Any, y: Any) -> "RemoteModel":
        return self._client.update(self.id, data, X=X, y=y, **options)

    def rollback(self, version: int, *, if_match: str | None = None) -> "RemoteModel":
        """Store an earlier version's state as a new version. Changes this model and returns it."""
        return self._become(self._client.rollback(self.id, version, if_match=if_match))

    def versions(self) -> list[dict[str, Any]]:
        return self._client.versions(self.id)

    def to_dict(self) -> Reply:
        return deepcopy(self._reply)

    def export(self, *, rows: bool = False) -> bytes:
        return self._client.export(self.id, self._pinned, rows=rows)


class Client(Connection):
    """Calls a priorfit service. Failed requests are retried `retries` times, and count once.

    Each read of a model takes a `version`, and each write an `if_match`, which is a model's `etag`.

    >>> client = Client("http://localhost:8000")
    >>> model = client.fit("sales.csv", id="demand", formula="log(units) ~ log(price) + store")
    >>> client.coins.update("signup", "HHTH")["map"]
    0.75
    """

    @cached_property
    def coins(self) -> Coins:
        return Coins(self)

    @cached_property
    def dice(self) -> Dice:
        return Dice(self)

    def fit(self, data: Any = None, y: Any = None, *, X: Any = None, **options: Any) -> RemoteModel:
        """Fit and store a model. Takes what `priorfit.fit` takes."""
        return self._store("/fit", options, data, X, y)

    def preview(self, data: Any = None, y: Any = None, *, X: Any = None, **options: Any) -> Reply:
        """Fit without storing: the `model`, and the `prediction` for a dict of columns `at`."""
        with _form(options, data, X, y) as form:
            return json_of(self._send("POST", "/preview", **form))

    def predict(self, model_id: str, data: Any = None, *, X: Any = None, **options: Any) -> Reply:
        """Predict with a stored model, without fetching it first."""
        return self._ask(model_id, "predict", options, data, X, None)

    def update(
        self, model_id: str, data: Any = None, *, X: Any = None, y: Any = None, **options: Any
    ) -> RemoteModel:
        """Add rows to a stored model."""
        return self._store(_path(model_id, "update"), options, data, X, y)

    def rollback(self, model_id: str, version: int, *, if_match: str | None = None) -> RemoteModel:
        """Store an earlier version's state as a new version."""
        path, body = _path(model_id, "rollback"), plain_options({"version": version})
        return RemoteModel(self, self._write(path, {}, {"If-Match": if_match}, json=body))

    def versions(self, model_id: str) -> list[dict[str, Any]]:
        """The `version`, `rows` and `created` of each version that is kept, oldest first."""
        return list(self._get(_path(model_id, "versions"))["versions"])

    def model(self, model_id: str, version: int | None = None) -> RemoteModel:
        """Given a `version`, the model stays at it until it is written to."""
        reply = self._send("GET", _path(model_id), {"version": version})
        return RemoteModel(self, reply, version)

    def models(self) -> Iterator[Reply]:
        """A summary of each stored model, in order of ID."""
        return self._pages("/models", "models")

    def export(self, model_id: str, version: int | None = None, *, rows: bool = False) -> bytes:
        query = {"version": version, "rows": rows}
        return self._send("GET", _path(model_id, "export"), query).content

    def load(
        self, model_id: str, export: Export, *, replace: bool = False, if_match: str | None = None
    ) -> RemoteModel:
        """Store an exported model, given as its bytes or its file, under this ID."""
        path, query, body = _path(model_id), {"replace": replace}, export_bytes(export)
        headers = {"Content-Type": JSON, "If-Match": if_match}
        return RemoteModel(self, self._send("PUT", path, query, headers, content=body))

    def delete(self, model_id: str, *, if_match: str | None = None) -> None:
        self._send("DELETE", _path(model_id), headers={"If-Match": if_match})

    def health(self) -> Reply:
        return self._get("/health")

    def metrics(self) -> str:
        """The service's metrics, in Prometheus's text format."""
        return self._send("GET", "/metrics").text

    def _store(self, path: str, options: dict[str, Any], *table: Any) -> RemoteModel:
        headers = {"If-Match": options.pop("if_match", None)}
        with _form(options, *table) as form:
            return RemoteModel(self, self._write(path, headers=headers, **form))

    def _ask(self, name: str, question: str, options: dict[str, Any], *table: Any) -> Reply:
        send, path = self._send, _path(name, question)
        query = {"version": options.pop("version", None)}
        headers = {"Accept": f"{ARROW_STREAM}, {JSON};q=0.5"}
        if table:
            with _form(options, *table) as form:
                return _answer(send("POST", path, query, headers, **form))
        if question != "contrast":
            return _answer(send("GET", path, query | as_fields(options), headers))
        sides = {side: _side(options[side]) for side in SIDES if options[side] is not None}
        body = msgspec.json.encode(plain_options(options) | sides)
        return _answer(send("POST", path, query, {"Content-Type": JSON}, content=body))


@contextmanager
def _form(options: dict[str, Any], data: Any, X: Any, y: Any) -> Iterator[dict[str, Any]]:
    """A table and its options as a form. A file goes as it is, and anything else as Arrow."""
    with ExitStack() as opened:
        if X is not None or y is not None or not isinstance(data, str | os.PathLike | io.IOBase):
            data = io.BytesIO(write_table(from_python(data, X, y, NO_LIMITS, EVERY_ROW)))
        elif isinstance(data, io.TextIOBase):  # It is decoded already, and goes as UTF-8.
            data, options = io.BytesIO(data.read().encode()), options | {"encoding": None}
        elif isinstance(data, io.IOBase):
            data = _repeatable(data)
        else:
            data = _repeatable(opened.enter_context(open_file(Path(data))))
        yield {"files": {"data": ("data", data)}, "data": as_fields(options)}


def _repeatable(file: io.IOBase) -> io.IOBase:
    """httpx rewinds a file for each attempt, and takes its length from its descriptor.

    A file for which either would be wrong, such as a pipe or `gzip.open`'s, is read first.
    """
    on_disk = isinstance(getattr(file, "raw", file), io.FileIO) and file.seekable()
    return file if on_disk and file.tell() == 0 else io.BytesIO(file.read())


def _side(data: Any) -> dict[str, list[Any]] | str:
    """A table inside JSON, without the columns that no model could read. A long one is Arrow."""
    table, columns = from_python(data, None, None, NO_LIMITS, EVERY_ROW), {}
    if table.rows > _ROWS_AS_JSON:
        return f"data:{ARROW_STREAM};base64,{msgspec.to_builtins(write_table(table))}"
    for name in table.names:
        with suppress(InvalidInput):
            columns[name] = plain_cells(table.cells(name)).tolist()
    return columns


def _answer(response: httpx.Response) -> Reply:
    """With arrays for its columns, as in process."""
    if response.headers.get("content-type") != ARROW_STREAM:
        reply = json_of(response)
        for name, draws in reply.get("draws", {}).items():
            reply["draws"][name] = np.array(draws, float)
        if "residuals" in reply:
            reply["residuals"] = np.array(reply["residuals"], float)
        return reply
    import pyarrow as pa

    def array(column: Any) -> Any:
        if not pa.types.is_fixed_size_list(column.type):
            return plain_cells(column) if column.null_count else np.array(column)
        return np.array(column.combine_chunks().values).reshape(len(column), -1)

    table = pa.ipc.open_stream(response.content).read_all()
    about: dict[str, Any] = json.loads(table.schema.metadata[b"priorfit"])
    return about | {name: array(table[name]) for name in table.column_names}
