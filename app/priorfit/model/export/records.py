"""Between a model and the records of its export."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import asdict

from priorfit.core.likelihood.held import HeldRows, lines_of
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.posterior.dependence import Periods, SharedNoise
from priorfit.core.posterior.sandwich import ClusterScores, RowScores
from priorfit.core.posterior.smearing import Smearing
from priorfit.core.solve.problem import StandIn
from priorfit.design.centring import Design, Typical
from priorfit.design.expressions import parse_variable
from priorfit.design.layout import Layout
from priorfit.design.terms import TERMS, Term
from priorfit.design.terms.cells import Cell, Cells
from priorfit.errors import InvalidInput
from priorfit.model.export import schema
from priorfit.model.export.checks import check_record
from priorfit.model.report import Report
from priorfit.model.spec import Spec, StatedPriors, Target
from priorfit.model.state import Model, NewLevel, Posterior, Predictor, Traces
from priorfit.tables.conventions import Conventions

Record = TypeVar("Record", bound=msgspec.Struct)
# The parts of a model whose records have the same fields as they do.
_RECORDS: dict[type, type[msgspec.Struct]] = {
    ClusterScores: schema.ClustersRecord,
    Conventions: schema.ConventionsRecord,
    NewLevel: schema.NewLevelRecord,
    Periods: schema.PeriodsRecord,
    Quadratic: schema.QuadraticRecord,
    Report: schema.ReportRecord,
    RowScores: schema.RowScoresRecord,
    SharedNoise: schema.SharedNoiseRecord,
    Smearing: schema.SmearingRecord,
    StandIn: schema.StandInRecord,
    StoredGram: schema.GramRecord,
    Traces: schema.TracesRecord,
    Typical: schema.TypicalRecord,
}
_PARTS = {record: part for part, record in _RECORDS.items()}


def to_record(model: Model) -> schema.ModelRecord:
    spec, layout, posterior = model.spec, model.design.layout, model.predictor.posterior
    target = _record(schema.TargetRecord, spec.target, response=spec.target.response.text)
    terms = [
        _record(schema.TermRecord, one, cells=one.cells.text.decode(), learnt=one.record())
        for one in layout.terms
    ]
    offsets = [offset.text for offset in layout.offsets]
    joint = posterior and _record(schema.PosteriorRecord, posterior, posterior.covariance)
    record = schema.ModelRecord(
        _record(schema.SpecRecord, spec, spec.stated, target=target),
        _record(schema.DesignRecord, model.design, layout, terms=terms, offsets=offsets),
        _stored(model.report),
        _record(schema.PredictorRecord, model.predictor, posterior=joint),
        traces=_stored(model.traces),
    )
    if kept := model.summary:
        parts = kept.quadratic, kept.null_quadratic, kept.plain, kept.shape_scores
        record.summary = schema.SummaryRecord(*map(_stored, parts))
    if held := model.held:
        record.held = _record(schema.HeldRecord, held, held.rows.matrix, lines=lines_of(held.rows))
    try:  # What could not be read back must not be saved.
        check_record(record, layout)
    except OverflowError:
        detail = "The model's numbers overflow. Change the units of very large or small columns."
        raise InvalidInput("out_of_range", detail) from None
    return record


def _record(kind: type[Record], *sources: object, **given: Any) -> Record:
    """Its fields are those given, and otherwise the sources' attributes of the same names."""
    for name in set(kind.__struct_fields__) - set(given):
        [given[name]] = [_stored(getattr(one, name)) for one in sources if hasattr(one, name)]
    return kind(**given)


def _stored(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_stored, part))
    if isinstance(part, StoredGram) and part.is_sparse:
        return _record(schema.GramRecord, part, panel=part.panel.toarray())
    return _record(_RECORDS[type(part)], part) if type(part) in _RECORDS else part


def _restored(record: Any) -> Any:
    """The inverse of `_stored`."""
    if isinstance(record, list):
        return list(map(_restored, record))
    return _PARTS[type(record)](**_fields(record)) if type(record) in _PARTS else record


def _fields(record: msgspec.Struct) -> dict[str, Any]:
    return {name: _restored(value) for name, value in asdict(record).items()}


def from_record(record: schema.ModelRecord) -> Model:
    """Raises `ValueError`, or the like, if its parts do not fit each other."""
    spec, design = _spec(record.spec), _design(record.design)
    model = Model(spec, design, _restored(record.report), _predictor(record.predictor), None)
    check_record(record, design.layout)
    kept, rows = record.summary, record.report.rows
    summary = Summary(model.family, rows, *_fields(kept).values()) if kept else None
    held = _held(record.held, model) if record.held else None
    return replace(model, summary=summary, held=held, traces=_restored(record.traces))


def _held(record: schema.HeldRecord, model: Model) -> HeldRows:
    layout, codes = model.design.layout, record.codes.astype(np.int32)
    matrix = Matrix(record.dense, None, codes, record.values, layout.size, layout.runs)
    rows = Observations(model.family, matrix, inputs=None, start=0, **record.lines)
    return HeldRows(rows, record.fades, record.priorities, record.seen)


def _spec(record: schema.SpecRecord) -> Spec:
    fields, response = _fields(record), parse_variable(record.target.response)
    fields["stated"] = StatedPriors(fields.pop("prior"), fields.pop("priors"))
    fields["target"] = replace(Target(**asdict(record.target)), response=response)
    return Spec(**fields)


def _design(record: schema.DesignRecord) -> Design:
    terms, offsets = tuple(map(_term, record.terms)), tuple(map(parse_variable, record.offsets))
    layout = Layout(record.intercept, record.plain, record.plain_places, terms, offsets)
    typical = _restored(record.typical)
    return Design(layout, record.nodes, record.center, record.lowest, record.highest, typical)


def _term(record: schema.TermRecord) -> Term:
    term = TERMS[record.kind].from_record(record.place, record.spellings, record.learnt)
    cells = msgspec.json.Decoder(Cell).decode_lines(record.cells)
    if set(map(len, cells)) - {len(term.categories)}:
        raise ValueError
    return replace(term, cells=Cells.of(cells))


def _predictor(record: schema.PredictorRecord) -> Predictor:
    fields = _fields(record)
    if kept := record.posterior:
        covariance = Covariance(kept.shared, kept.own, kept.level.astype(np.intp), kept.links)
        fields["posterior"] = Posterior(kept.mean, covariance, kept.sample)
    return Predictor(**fields)
