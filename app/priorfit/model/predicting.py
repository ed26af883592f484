"""Rows in a model's design, and their predictions and intervals."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats
from priorfit.core.likelihood.families import Curve
from priorfit.core.likelihood.links import LARGEST_ETA, LOG, LOGIT
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.posterior.monte_carlo import sample_ends
from priorfit.core.threads import in_parallel, numerics
from priorfit.design.inputs import Inputs, read_inputs
from priorfit.design.layout import Layout, Unseen
from priorfit.design.terms.cells import Cell
from priorfit.errors import InvalidInput, bad_option
from priorfit.model.report import Caveat, caveat
from priorfit.model.state import Model, Posterior, Predictor
from priorfit.schemas.fit import ReadOptions
from priorfit.tables.spelling import excerpt, listed
from priorfit.tables.suspects import warn_of_sentinels
from priorfit.tables.table import Table

INTERVALS = ("lower", "upper", "mean_lower", "mean_upper")
USUAL_LEVEL = 0.9  # from which a sampled interval reaches at least to the prediction
CELLS_AT_ONCE = 100_000
ROWS_AT_ONCE = 2**17


class Placed(NamedTuple):
    """Some rows in a model's design."""

    inputs: Inputs
    matrix: Matrix
    unseen: dict[int, Unseen]
    eta: Floats  # three lines: at the MAP, the posterior's mean, and its variance
    warnings: list[Caveat]


def read_rows(model: Model, table: Table, options: ReadOptions, more: Sequence[str] = ()) -> Inputs:
    layout = model.design.layout
    table.read_as(model.spec.conventions.told(options.date_order, options.missing_values))
    return read_inputs(table, layout.features, (*layout.offset_columns, *more), layout.categories)


def place(
    model: Model, inputs: Inputs, absent: Collection[str] = (), checked: list[Caveat] | None = None
) -> Placed:
    """Groups whose column is `absent` from the question add nothing: that is the population.

    For a block of a longer table, `checked` is what `check_rows` said of the whole.
    """
    warnings = check_rows(model, inputs) if checked is None else [*checked]
    layout = model.design.layout
    matrix, unseen = model.design.matrix(inputs)
    for at, term in enumerate(layout.terms if absent else ()):
        is_group = term.effects and not term.blocks[0].yields  # and no plain category
        if is_group and any(one.column in absent for one in term.categories):
            span = layout.spans[at]
            matrix.codes[(span.start <= matrix.codes) & (matrix.codes < span.stop)] = layout.size
            unseen.pop(at, None)
    eta = _linear(matrix, model.predictor)
    for at, new in unseen.items():
        warnings.append(_add_unseen(model, inputs, at, new, eta))
    if (offset := layout.offset(inputs)) is not None:
        eta[:2] += offset
    if warnings or offset is not None:
        _check_finite(model, inputs, eta)
    return Placed(inputs, matrix, unseen, eta, inputs.table.warnings + warnings)


def reply(
    model: Model, level: float, found: dict[str, Any], warnings: list[Caveat]
) -> dict[str, Any]:
    """A user's column named `id` or `level` takes the place of that key."""
    if model.report.posterior is None:
        detail = "This model has no posterior, so no intervals. Its options or warnings say why."
        warnings = [*warnings, caveat("no_intervals", detail)]
    about: dict[str, Any] = {"id": model.id, "version": model.version, "level": level}
    if classes := model.spec.target.classes:
        about["positive"] = classes[1]
    return {**about, **found, "warnings": warnings}


def with_columns(own: dict[str, Any], found: dict[str, Any], option: str) -> dict[str, Any]:
    """A user's columns, and then the answer's."""
    for name in own:
        if name in found or name == "warnings":
            detail = f"The reply has its own {excerpt(name)}. Rename that column."
            raise bad_option("name_clash", option, detail)
    return own | found


def _linear(matrix: Matrix, predictor: Predictor) -> Floats:
    weights, posterior = predictor.weights, predictor.posterior
    if matrix.rows > (step := CELLS_AT_ONCE // weights.shape[1] + 256):
        pieces = [matrix.take(slice(start, start + step)) for start in range(0, matrix.rows, step)]
        with numerics():
            return np.hstack(in_parallel(lambda piece: _linear(piece, predictor), pieces))
    product = matrix.times(weights)
    # A row is in one level of a term, so one term's own root loads it as a shared root would.
    crossed = posterior.covariance if posterior and len(matrix.runs) > 1 else None
    loadings = product[:, 2 : 2 + crossed.shared.shape[1] if crossed else None]
    eta = np.array([product[:, 0], product[:, 1], np.vecdot(loadings, loadings)])
    if crossed and crossed.own.size:
        eta[2] += crossed.own_variances(matrix)
    return eta


def outcomes(
    model: Model, placed: Placed, level: float, weights: Floats | None = None
) -> dict[str, Any]:
    family, predictor, logged = model.family, model.predictor, model.spec.target.response.log
    posterior, noise = predictor.posterior, predictor.noise
    is_sampled = posterior is not None and posterior.sample is not None
    # Where intervals are plain arithmetic, a lone row is far quicker as numbers than as arrays.
    each = predictor.noise_weights(placed.matrix, weights)
    is_plain = each is None and not is_sampled and (family.least_squares or family.link is LOGIT)
    is_lone = is_plain and placed.eta.size == 3
    peak, center, variance = placed.eta[:, 0] if is_lone else placed.eta
    found: dict[str, Any] = {"prediction": family.link.mean(peak)}
    if logged and noise is not None and family.least_squares:
        found["expected"] = peak + predictor.log_mean(weights)
    if posterior:
        tail, sd = (1 - level) / 2, variance**0.5
        own = curve = Curve(center, sd, interval_width(predictor.df, tail), tail, each)
        if is_sampled:
            parts = sampled_rows(posterior, placed)
            low, high = np.hstack([sample_ends(draws, tail) for _, draws in parts])
            if level >= USUAL_LEVEL:  # Near separation nearly all the mass can be beside the mode.
                low, high = np.minimum(low, peak), np.maximum(high, peak)
            own = curve = curve.between(np.array([low, high]))
        if predictor.noise_df:
            width = interval_width(predictor.noise_df, tail)
            own = curve._replace(sd=curve.sd * (curve.width / width), width=width)
        found["lower"], found["upper"] = family.interval(own, noise or 0.0)
        found["mean_lower"], found["mean_upper"] = family.band(curve)
    if logged:
        found = {name: np.exp(np.minimum(values, 709)) for name, values in found.items()}
    if is_lone:
        found = {name: np.array([value]) for name, value in found.items()}
    if posterior and noise is not None:
        return found
    return found | dict.fromkeys(INTERVALS[:2] if posterior else INTERVALS)


def sampled_rows(posterior: Posterior, placed: Placed) -> Iterator[tuple[slice, Floats]]:
    """η under a posterior's sample, a few rows at a time, with the spread of any unseen levels."""
    assert posterior.sample is not None
    offsets = np.pad(posterior.sample - posterior.mean[:, None], ((0, 1), (0, 0)))
    count = offsets.shape[1]
    for start in range(0, placed.matrix.rows, step := CELLS_AT_ONCE // count):
        rows = slice(start, start + step)
        draws = placed.matrix.take(rows).times(offsets)
        if placed.unseen:
            scores = special.ndtri((np.random.default_rng(0).permutation(count) + 0.5) / count)
            unseen = np.maximum(placed.eta[2, rows] - draws.var(axis=1), 0)
            draws += np.outer(np.sqrt(unseen), scores)
        yield rows, draws + placed.eta[1, rows, None]


@lru_cache(maxsize=1024)
def interval_width(df: float | None, tail: float) -> float:
    return -float(special.stdtrit(df or np.inf, tail))


def check_rows(model: Model, inputs: Inputs) -> list[Caveat]:
    """Refuse missing cells, and warn of values beyond those that were fitted."""
    (lowest, highest), features = model.design.trusted, inputs.features
    inside = (features >= lowest) & (features <= highest)
    all_inside = np.count_nonzero(inside) == inside.size
    suspects = [] if all_inside else np.flatnonzero(~inside.all(axis=0)).tolist()
    if suspects or inputs.extras or inputs.labels:
        for name, gap in inputs.gaps(suspects).items():
            inputs.refuse(gap, "missing_value", name, "the cell is empty. A prediction needs it.")
    if not (suspects and model.report.rows):
        return []
    table, spans = inputs.table, []
    for at in suspects[:5]:
        name, seen = inputs.names[at], (lowest[at], highest[at])
        warn_of_sentinels(table, name, features[:, at], seen)
        low, high = (table.show(name, end) for end in seen)
        spans.append(f"{excerpt(name)} (seen from {low} to {high})")
    ranges = ", ".join(spans)
    outside = np.flatnonzero(~inside.all(axis=1))
    detail = (
        f"{len(outside):,} of {inputs.rows:,} rows, from row {outside[0] + 1}, lie outside the "
        f"data in {ranges}. The intervals assume that the model's form still holds there."
    )
    return [caveat("extrapolation", detail)]


def _add_unseen(model: Model, inputs: Inputs, at: int, new: Unseen, eta: Floats) -> Caveat:
    refuse_case_twins(model.design.layout, inputs)
    prior, names = model.predictor.new_levels[at], listed(new.names, 5)
    if prior is None:
        detail = (
            f"the model has not seen {names}, and a flat prior says nothing about a new level. "
            'Use a known one, add its rows with update, or fit with the prior "normal".'
        )
        if (term := model.design.layout.terms[at]).blocks:
            detail = f"the model has no curve {names}. Use a known level, or add rows by update."
        column = term.categories[-1].column
        raise inputs.table.bad_cells("unseen_level", column, new.rows, detail)
    spread = new.values.T @ prior.root
    eta[:2, new.rows] += np.outer([prior.peak, prior.middle], new.values[0])
    eta[2, new.rows] += np.vecdot(spread, spread)
    detail = f"The model has not seen {names}, so it predicts from that term's prior, less surely."
    return caveat("unseen_level", detail)


def refuse_case_twins(layout: Layout, inputs: Inputs) -> None:
    """A new label that is a known one in another case is more likely a slip than a new level."""
    for name, known in layout.known_labels.items():
        levels, codes = inputs.labels[name]
        new: list[Cell] = [*zip(levels)]
        for cells in known:
            new = cells.lacking(new)
        for (level,), cells in product(new, known):
            for (twin,) in cells.alike((level,)):
                if twin.casefold() == level.casefold():
                    both = f"{excerpt(level)} differs only in case from {excerpt(twin)}"
                    bad = codes == levels.index(level)
                    inputs.refuse(bad, "ambiguous_label", name, f"{both}. Use that.")


def _check_finite(model: Model, inputs: Inputs, eta: Floats) -> None:
    exponential = model.spec.target.response.log or model.family.link is LOG
    bad = ~np.isfinite(eta).all(axis=0) | (exponential & (eta[0] > LARGEST_ETA))
    if bad.any():
        row = int(inputs.numbers[bad.argmax()]) + 1
        detail = f"Row {row} is so far from the data that its prediction overflows."
        raise InvalidInput("out_of_range", detail, [{"detail": detail, "row": row}])
