"""Fit in this process, with the code that the service runs."""

from typing import Any, final

from priorfit.handle import Export, FittedModel, export_bytes, plain_options
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.ask.questions import QUESTIONS
from priorfit.model.export import dump_model, load_model
from priorfit.model.fitting import fit_model
from priorfit.model.state import Model
from priorfit.model.updating import update_model
from priorfit.partitions.fitting import fit_parts
from priorfit.partitions.sources import Parts, parts_of
from priorfit.schemas.base import parse_options
from priorfit.schemas.fit import FitOptions, UpdateOptions
from priorfit.tables.read import Reading, from_python


@final
class LocalModel(FittedModel):
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits = model, limits

    def _ask(self, question: str, options: dict[str, Any], *table: Any) -> dict[str, Any]:
        asked, model = QUESTIONS[question], self._model
        parsed = parse_options(asked.options, plain_options(options))
        if not table:
            return asked.answer(model, parsed, self._limits)
        data, X, y = table
        reading = Reading.of(parsed, model.columns if asked.gives_table else None)
        rows = from_python(data, X, y, self._limits, reading)
        return asked.answer(model, rows, parsed, self._limits)

    def _updated(self, options: dict[str, Any], data: Any, X: Any, y: Any) -> "LocalModel":
        parsed = parse_options(UpdateOptions, plain_options(options))
        table = from_python(data, X, y, self._limits, Reading.of(parsed))
        return LocalModel(update_model(self._model, table, parsed, self._limits), self._limits)

    def to_dict(self) -> dict[str, Any]:
        return self._model.to_dict()

    def export(self, *, rows: bool = False) -> bytes:
        return dump_model(self._model, rows)


def fit(
    data: Any = None,
    y: Any = None,
    *,
    X: Any = None,
    limits: Limits = DEFAULT_LIMITS,
    scheduler: Any = None,
    progress: Any = iter,
    **options: Any,
) -> LocalModel:
    """Fit a model to a table, or to the arrays `X` and `y`, with the options of `POST /fit`.

    A table is a dict of columns, a list of rows, a data frame, or a file such as CSV or xlsx.
    A folder, a glob or a Dask data frame is read a part at a time, on any Dask `scheduler`.
    `progress` wraps the files of each pass, as `tqdm` does.

    >>> model = fit({"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}, prior="flat")
    >>> round(model.estimates["x"], 6)
    1.4
    """
    parsed = parse_options(FitOptions, plain_options(options))
    reading = Reading.of(parsed)
    if X is None and y is None and (parts := parts_of(data, limits)):
        model = fit_parts(Parts(parts, limits, reading, scheduler, progress), parsed)
    else:
        model = fit_model(from_python(data, X, y, limits, reading), parsed, limits)
    return LocalModel(model, limits)


def load(export: Export, *, limits: Limits = DEFAULT_LIMITS) -> LocalModel:
    """The model that `export()` or `GET /models/{id}/export` gave, from its bytes or its file."""
    return LocalModel(load_model(export_bytes(export), limits), limits)
