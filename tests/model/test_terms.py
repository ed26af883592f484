"""What every kind of term must do, whatever its columns mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfit
from priorfit.core.likelihood.families import FAMILIES
from priorfit.design.terms import TERMS
from priorfit.limits import DEFAULT_LIMITS
from priorfit.model.fitting.drafting import Drafter
from priorfit.schemas.fit import FitOptions
from priorfit.tables.read import Reading, from_python
from tests.support.fits import draw, rows_of

EXAMPLES = {
    "monomial": ["poly(x, 2)*g + log(z + 1):g", "month(t) + x:weekday(t)"],
    "smooth": ["s(x)", "s(x, by=g, k=12)", "s(x, shape=increasing)", "x + season(t, week, k=5)"],
    "group": ["x + (1 + x | g)", "(z || g) + (1 | g:weekday(t))"],
}
ROWS, FIRST, STEP = 300, 200, 1e-5
every_example = pytest.mark.parametrize(
    ("kind", "terms"), [(kind, terms) for kind in TERMS for terms in EXAMPLES[kind]]
)


def table(family="gaussian"):
    """The later rows bring a new level, and values beyond both ends of the first rows' range."""
    rng, later = np.random.default_rng(0), np.arange(ROWS) >= FIRST
    x, z = rng.uniform(-1, 1, ROWS) * (1 + later / 2), rng.uniform(size=ROWS)
    g = rng.integers(1 - later, 5)
    t = np.datetime64("2024-01-01T00") + rng.integers(0, 8000, ROWS)
    y = draw(rng, family, 2 * np.tanh(2 * x) + g / 2 - 1)
    return {"x": x, "z": z, "g": np.array([*"abcde"])[g], "t": t.astype("M8[s]"), "y": y}


def drafted(data, terms, **options):
    options = FitOptions(formula=f"y ~ {terms}", **options)
    read = from_python(data, None, None, DEFAULT_LIMITS, Reading.of(options))
    drafter = Drafter(read, options, DEFAULT_LIMITS)
    return drafter.draft(drafter.proposals[0])


def dense(layout, inputs):
    nodes = np.zeros((len(layout.shifts.variables), layout.shifts.degree))
    matrix, _ = layout.matrix(inputs, nodes)
    assert (np.diff(matrix.codes, axis=0) > 0)[(matrix.codes < layout.size)[:-1]].all()
    return matrix.times(np.eye(layout.size))


@every_example
def test_a_row_has_the_same_columns_alone(kind, terms):
    draft = drafted(table(), terms)
    layout, inputs = draft.design.layout, draft.batch.inputs
    assert kind in {term.kind for term in layout.terms}
    assert len(set(layout.names_of(np.arange(layout.size)))) == layout.size
    whole = dense(layout, inputs)
    for row in 0, 7, ROWS - 1:
        assert_allclose(dense(layout, inputs.take(np.arange(ROWS) == row))[0], whole[row])


@every_example
def test_growing_leaves_the_earlier_rows_in_the_earlier_span(kind, terms):
    first = drafted(rows_of(table(), slice(FIRST)), terms)
    before, inputs = first.design.layout, first.batch.inputs
    after = before.grown(drafted(table(), terms).batch.inputs)
    assert_allclose(dense(after, inputs), dense(before, inputs) @ after.carried(before), atol=1e-11)


@every_example
def test_an_export_predicts_and_updates_as_its_model(kind, terms):
    data = table()
    first, later = rows_of(data, slice(FIRST)), rows_of(data, slice(FIRST, None))
    model = priorfit.fit(first, formula=f"y ~ {terms}")
    loaded = priorfit.load(model.export())
    assert loaded.to_dict() == model.to_dict()
    ours, theirs = (one.update(later).predict(data) for one in (model, loaded))
    for name in "prediction", "lower", "mean_upper":
        assert_allclose(theirs[name], ours[name], rtol=1e-9)


@every_example
def test_an_update_equals_the_refit(kind, terms):
    """In sds of the curve. An open curve's knots differ between the two."""
    data, options = table(), {"formula": f"y ~ {terms}", "prior": "flat"}
    first, later = rows_of(data, slice(FIRST)), rows_of(data, slice(FIRST, None))
    updated = priorfit.fit(first, **options).update(later).predict(data)
    refit = priorfit.fit(data, **options).predict(data)
    sd = (refit["mean_upper"] - refit["mean_lower"]) / 4
    for name in "prediction", "mean_upper":
        gap = np.abs(updated[name] - refit[name]) / sd
        assert gap.max() < (0.5 if terms.startswith("s(") else 0.01)


@every_example
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_slope_and_curvature_are_the_derivatives_of_the_deviance(kind, terms, family):
    draft = drafted(table(family), terms, family=family)
    rows = draft.problem.rows.under(FAMILIES[family]())
    theta, way = np.random.default_rng(1).normal(size=(2, draft.design.layout.size)) / 10
    below, at, above = (rows.expand(theta + step * way) for step in (-STEP, 0, STEP))
    assert at.slope @ way == pytest.approx((below.value - above.value) / (4 * STEP), rel=1e-6)
    curved = at.gram.block(np.arange(len(way))) @ way
    assert_allclose(curved, (below.slope - above.slope) / (2 * STEP), rtol=1e-5, atol=1e-7)
