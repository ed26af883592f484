"""The work behind each route, from an upload to its result. Workers run these."""

from collections.abc import Collection
from functools import cache, partial
from typing import Any, NamedTuple

from priorfit.core.threads import CORES
from priorfit.errors import bad_option
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.ask.predictions import predict
from priorfit.model.ask.questions import QUESTIONS
from priorfit.model.export import dump_model, load_model, pack_model
from priorfit.model.fitting import fit_model
from priorfit.model.state import Model
from priorfit.model.updating import update_model
from priorfit.model.warm import warm_up
from priorfit.schemas.base import LONGEST_QUOTE, Options, Schema, parse_options, pointer
from priorfit.schemas.dataset import PreviewOptions
from priorfit.schemas.fit import FitOptions, PredictOptions, ReadOptions, UpdateOptions
from priorfit.server.workers.column_samples import sample_columns
from priorfit.server.workers.counting import read_flips
from priorfit.server.workers.formats import (
    REPLY_TYPES,
    SpooledColumn,
    encode_answer,
    json_reply,
    reply_of,
)
from priorfit.server.workers.messages import JSON, EncodedReply, Upload
from priorfit.server.workers.options import gather_options, read_object
from priorfit.tables.conventions import FRESH
from priorfit.tables.read import (
    CSV,
    DEFAULT_READING,
    EVERY_ROW,
    Reading,
    from_python,
    from_query,
    read_json,
    read_table,
)
from priorfit.tables.read.unpacking import gunzip
from priorfit.tables.spelling import excerpt
from priorfit.tables.table import Table

LEVEL, VERSION = "_level", "_version"
# Stands for the media type of a table that is written in the query string.
QUERY = "query"
_TABLE = Upload(b"x,kind,y\n0,a,1\n1,b,3\n2,a,2\n3,b,6\n4,a,5\n", CSV, [])
_ROW = Upload(b'{"data": [{"x": 1, "kind": "a"}]}', JSON, [])


class Fitted(NamedTuple):
    model: Model
    export: bytes
    id: str | None
    replace: bool


def fit(limits: Limits, upload: Upload) -> Fitted:
    table, options, _ = _read(upload, limits, FitOptions)
    model = fit_model(table, options, limits)
    return Fitted(model, pack_model(model), options.id, options.replace)


def preview(limits: Limits, upload: Upload) -> EncodedReply:
    table, options, given = _read(upload, limits, PreviewOptions)
    at = None if options.at is None else from_python(given["at"], limits=limits, reading=EVERY_ROW)
    model = fit_model(table, options, limits).named(None, 1)
    prediction = None if at is None else predict(model, at, PredictOptions(), limits)
    return json_reply({"model": model.to_dict(), "prediction": prediction})


def columns(limits: Limits, upload: Upload) -> EncodedReply:
    table, options, _ = _read(upload, limits, ReadOptions)
    table.read_as(FRESH.told(options.date_order, options.missing_values))
    return json_reply(sample_columns(table))


def update(model: Model, limits: Limits, upload: Upload) -> tuple[Model, bytes | None]:
    table, options, _ = _read(upload, limits, UpdateOptions)
    updated = update_model(model, table, options, limits)
    return updated, None if options.dry_run else pack_model(updated)


def load(limits: Limits, upload: Upload) -> tuple[Model, bytes]:
    model = load_model(_body(upload, limits), limits)
    return model, pack_model(model)


def export(model: Model, rows: bool) -> EncodedReply:
    return reply_of([dump_model(model, rows)])


def ask(name: str, model: Model, kind: str, limits: Limits, upload: Upload) -> EncodedReply:
    answer = QUESTIONS[name].answer
    if answer is predict:
        answer = partial(predict, new_column=SpooledColumn)
    return encode_answer(answer(model, *read_question(name, model, limits, upload), limits), kind)


def read_question(name: str, model: Model, limits: Limits, upload: Upload) -> tuple[Any, ...]:
    """Its table, if it takes one, and its options."""
    question = QUESTIONS[name]
    if not question.takes_table:
        given = gather_options(upload.fields, read_object(_body(upload, limits)))
        return (parse_options(question.options, given),)
    if upload.media_type == QUERY:
        table, given = _read_query(model, upload)
        return table, _parsed(PredictOptions, given)
    to_predict = model.columns if question.gives_table else None
    return _read(upload, limits, question.options, to_predict)[:2]


def _read(
    upload: Upload, limits: Limits, schema: type[Options], to_predict: Collection[str] | None = None
) -> tuple[Table, Options, dict[str, Any]]:
    """The table and its options, both validated and as they came."""
    body = _body(upload, limits)
    if upload.media_type == JSON:
        table, beside = read_json(
            body, limits, DEFAULT_READING if to_predict is None else EVERY_ROW
        )
        given = gather_options(upload.fields, beside)
        return table, _parsed(schema, given), given
    options = _parsed(schema, given := gather_options(upload.fields, {}))
    table = read_table(body, upload.media_type, limits, Reading.of(options, to_predict))
    return table, options, given


def _body(upload: Upload, limits: Limits) -> bytes | memoryview:
    return gunzip(upload.view(), limits) if upload.gzipped else upload.view()


def _parsed(schema: type[Options], given: dict[str, Any]) -> Options:
    return parse_options(schema, given) if given else _defaults(schema)


@cache
def _defaults(schema: type[Schema]) -> Any:
    """One prediction has no time to validate options that it was not given."""
    return schema()


def _read_query(model: Model, upload: Upload) -> tuple[Table, dict[str, Any]]:
    levels = [("level", text) for name, text in upload.fields if name == LEVEL]
    cells = [pair for pair in upload.fields if pair[0] != LEVEL] if levels else upload.fields
    # The model `y ~ 1` needs no column, but a row needs a cell.
    table = from_query(cells if cells or model.columns else [(LEVEL, "")])
    if unknown := {*table.names} - {*model.columns, LEVEL}:
        table.require(model.columns)  # A misspelt column is better reported as missing.
        unknown.difference_update(map(table.spelled, model.columns))
    if unknown:
        name = min(unknown)
        detail = (
            f"The model has no column {excerpt(name)}. "
            f"Send only its columns, `{LEVEL}` and `{VERSION}`."
        )
        raise bad_option("unknown_parameter", pointer(name[:LONGEST_QUOTE]), detail)
    return table, gather_options(levels, {}) if levels else {}


def warm_worker() -> Model:
    """Do each kind of work once, so that no request pays for loading. Returns a small model."""
    import pyarrow

    pyarrow.set_cpu_count(CORES)  # It knows nothing of a container's quota.
    warm_up()
    model = fit(DEFAULT_LIMITS, _TABLE).model
    for kind in REPLY_TYPES:
        ask("predict", model, kind, DEFAULT_LIMITS, _TABLE)
    ask("predict", model, JSON, DEFAULT_LIMITS, _ROW)
    read_flips(Upload(b"", JSON, []))
    return model


def warm_server(sample: Model) -> None:
    """The server process only predicts, so a worker fits the model for this."""
    ask("predict", sample, JSON, DEFAULT_LIMITS, _ROW)
