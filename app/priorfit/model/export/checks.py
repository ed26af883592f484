"""Whether a record's parts fit each other, which a checksum cannot tell."""

from typing import Any

import numpy as np
from scipy import sparse

from priorfit.core.likelihood.families import FAMILIES
from priorfit.core.linalg.gram import columns_in
from priorfit.design.layout import Layout
from priorfit.model.export import schema


def check_record(record: schema.ModelRecord, layout: Layout) -> None:
    """Raises `OverflowError` for a number that is not finite, and `ValueError` for the rest."""
    design, predictor, size = record.design, record.predictor, layout.size
    _check((len(layout.shifts.variables), layout.shifts.degree), design.nodes)
    _check((layout.dense,), design.center)
    _check((len(layout.features),), design.lowest, design.highest, design.typical.features)
    _check((size,), predictor.theta, predictor.noise_slopes)
    _check((2,), np.array([predictor.noise or 0, record.traces.df or 0]))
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
    if record.held:
        _check_held(record.held, layout)


def _check_held(record: schema.HeldRecord, layout: Layout) -> None:
    """Compiled loops trust these arrays' shapes and codes."""
    count, codes = len(record.fades), record.codes.astype(np.int32)
    _check((count,), record.fades, *record.lines.values())
    _check((count, layout.dense), record.dense)
    _check((layout.lines, count), record.codes, record.values)
    _check((min(len(record.priorities), count - 1),), record.priorities)
    owners = np.arange(len(layout.terms)).repeat([term.lines for term in layout.terms])
    found = np.searchsorted(layout.starts, codes, "right") - 1
    if not ((codes == layout.size) | (found == owners[:, None])).all():
        raise ValueError
    if record.seen < count or ("offset" in record.lines) != bool(layout.offsets):
        raise ValueError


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
        if array.shape != shape:
            raise ValueError
        if not np.isfinite(values).all():
            raise OverflowError
