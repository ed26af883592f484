"""Between a model and the records of its export."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import asdict
from scipy import sparse

from priorfit.core.likelihood.families import FAMILIES
from priorfit.core.likelihood.held import HeldRows, lines_of
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.rows import Summary
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.gram import StoredGram, columns_in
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
from priorfit.model.export import schema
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
    return record


def _record(kind: type[Record], *sources: object, **given: Any) -> Record:
    """Its fields are those given, and otherwise the sources' attributes of the same names."""
    for name in set(kind.__struct_fields__) - set(given):
        [given[name]] = [_stored(getattr(one, name)) for one in sources if hasattr(one, name)]
    return kind(**given)


def _stored(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_stored, part))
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
    _check_shapes(record, design.layout)
    kept, rows = record.summary, record.report.rows
    summary = Summary(model.family, rows, *_fields(kept).values()) if kept else None
    held = _held(record.held, model) if record.held else None
    return replace(model, summary=summary, held=held, traces=_restored(record.traces))


def _held(record: schema.HeldRecord, model: Model) -> HeldRows:
    """Compiled loops trust these arrays' shapes and codes."""
    layout, count = model.design.layout, len(record.fades)
    _check((count,), record.fades, *record.lines.values())
    _check((count, layout.dense), record.dense)
    _check((layout.lines, count), record.codes, record.values)
    _check((min(len(record.priorities), count - 1),), record.priorities)
    codes = record.codes.astype(np.int32)
    matrix = Matrix(record.dense, None, codes, record.values, layout.size, layout.runs)
    owners = np.arange(len(layout.terms)).repeat([term.lines for term in layout.terms])
    found = np.searchsorted(layout.starts, codes, "right") - 1
    if not ((codes == layout.size) | (found == owners[:, None])).all():
        raise ValueError
    if record.seen < count or ("offset" in record.lines) != bool(layout.offsets):
        raise ValueError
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


def _check_shapes(record: schema.ModelRecord, layout: Layout) -> None:
    """A checksum finds damage. This finds a document that was made to match its checksum."""
    design, predictor, size = record.design, record.predictor, layout.size
    _check((len(layout.shifts.variables), layout.shifts.degree), design.nodes)
    _check((layout.dense,), design.center)
    _check((len(layout.features),), design.lowest, design.highest, design.typical.features)
    _check((size,), predictor.theta, predictor.noise_slopes)
    _check((min(record.report.coefficients.shape[1], size),), record.report.coefficients[0])
    for new, term in zip(predictor.new_levels, layout.terms, strict=True):
        _check((max(term.lines, 1),) * 2, new.root if new else None)
    if posterior := predictor.posterior:
        _check((size,), posterior.mean, np.arange(size)[posterior.level.astype(int)])
        for root in posterior.shared, posterior.own:
            _check((size, root.shape[1]), root)
        _check((size, size), posterior.links)
        if posterior.sample is not None:
            _check((size, max(posterior.sample.shape[1], 2)), posterior.sample)
    if summary := record.summary:
        _check(FAMILIES[record.spec.family].log_shapes.shape, summary.shape_scores)
        _check((size,), summary.deviance.point, summary.deviance.slope)
        _check((1,), summary.null.point, summary.null.slope)
        _check_gram(summary.null.gram, 1)
        for gram in filter(None, (summary.deviance.gram, summary.plain)):
            _check_gram(gram, size)
    _check((4, 4 + 2 * layout.dense + size), record.traces.weighings)
    _check_traces(record.traces, size)


def _check_traces(traces: schema.TracesRecord, size: int) -> None:
    _check((5,), traces.moments)
    if known := traces.stand_in:
        _check((size,), known.quadratic.point, known.quadratic.slope, known.drift)
        _check_gram(known.quadratic.gram, size)
    for kept, tallies in (traces.scores, 3), (traces.periods, 4):
        if isinstance(kept, schema.RowScoresRecord):
            _check_gram(kept.products, size)
        elif kept:
            _check((groups := len(kept.labels) or len(kept.tallies), size), kept.sums)
            _check((groups, tallies), kept.tallies)


def _check_gram(gram: schema.GramRecord, size: int) -> None:
    levels, width = gram.tail.shape[:2]
    long = columns_in([*gram.middle, (levels, width)])
    _check((size, size - long), gram.panel)
    _check((levels, width, width), gram.tail)
    _check((long, long), gram.links)
    if (gram.links is None) == bool(gram.middle):
        raise ValueError


def _check(shape: tuple[int, ...], *arrays: Any) -> None:
    """That each array, dense or sparse, is finite and has this shape, unless it is None."""
    for array in (array for array in arrays if array is not None):
        values = array.data if isinstance(array, sparse.csr_array) else array
        if array.shape != shape or not np.isfinite(values).all():
            raise ValueError
