"""Models of no rows."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorfit
from priorfit.core.likelihood.families import FAMILIES

PRIORS = {
    "prior": {"type": "normal", "loc": 0.5, "scale": 2},
    "priors": {"intercept": {"type": "normal", "scale": 3}},
}
EMPTY = {"x": [], "arm": [], "y": []}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_its_prior_and_learns_as_a_fit_would(family):
    options = {"formula": "y ~ x + C(arm)", "family": family, **PRIORS}
    model = priorfit.load(priorfit.fit(EMPTY, **options).export())
    reply = model.to_dict()
    assert (reply["rows"], model.estimates["intercept"], reply.get("noise_sd")) == (0, 0, None)
    assert reply["coefficients"]["x"]["prior"]["scale"] == 2
    assert {name: (row["mean"], row["sd"]) for name, row in reply["coefficients"].items()} == {
        "intercept": pytest.approx((0, 3)),
        "x": pytest.approx((0.5, 2)),
    }
    found = model.predict({"x": 1, "arm": "a"})
    assert found["mean_upper"] == pytest.approx(FAMILIES[family].link.mean(1 + 1.959964 * 17**0.5))
    rows = {"x": [1, 2, 3, 4, 5, 6], "arm": list("ababab"), "y": [1, 2, 2, 1, 2, 2]}
    assert model.update(rows).estimates == pytest.approx(priorfit.fit(rows, **options).estimates)
    assert model.to_dict()["version"] == 2


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ({"type": "laplace", "scale": 2}, stats.laplace(0, 2)),
        ({"type": "normal", "scale": 2, "lower": 0}, stats.halfnorm(0, 2)),
        ({"type": "flat", "lower": 1, "upper": 3}, stats.uniform(1, 2)),
        ({"type": "student_t", "scale": 2, "df": 5}, stats.t(5, 0, 2)),
    ],
)
def test_its_draws_are_those_of_the_prior(prior, law):
    model = priorfit.fit(io.BytesIO(b"x,y\n"), formula="y ~ 0 + x", prior=prior, noise_sd=1)
    draws = model.draws(20_000)["x"]
    assert law.cdf(np.quantile(draws, [0.025, 0.975])) == pytest.approx([0.025, 0.975], abs=0.004)
    # Between its ends, a marginal's shape comes from the mean and the sd alone.
    assert stats.kstest(draws, law.cdf).statistic < 0.04


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": PRIORS["prior"]},
        {**PRIORS, "cv": {}},
        {"priors": PRIORS["priors"], "formula": "y ~ C(arm)"},
        {**PRIORS, "formula": "y ~ (1 | arm)"},
        {**PRIORS, "priors": PRIORS["priors"] | {"arm[a]": PRIORS["prior"]}},
    ],
)
def test_every_prior_must_be_stated(options):
    with pytest.raises(priorfit.InvalidInput) as caught:
        priorfit.fit(EMPTY, **options)
    assert caught.value.code == "no_rows"


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_a_bandit_learns_which_arm_suits_which_context(family):
    model = priorfit.fit(EMPTY, formula="y ~ 0 + arm + arm:x", family=family, prior=PRIORS["prior"])
    random, right = np.random.default_rng(0), []
    for step in range(60):
        x = random.choice([-1, 1])
        arms = pd.DataFrame({"arm": ["up", "down"], "x": x})
        chosen = arms.iloc[[model.predict(arms, draws=1, seed=step)["draws"].argmax()]]
        right.append((chosen.arm.item() == "up") == (x > 0))
        model.update(chosen.assign(y=int(random.random() < (0.9 if right[-1] else 0.1))))
    assert np.mean(right[30:]) > 0.8


def test_every_question_may_show_that_an_empty_column_holds_labels():
    model = priorfit.fit(io.BytesIO(b"arm,y\n"), formula="y ~ arm", noise_sd=1, **PRIORS)
    gap = model.contrast({"arm": ["a"]}, {"arm": ["b"]})["difference"]
    assert gap["sd"] == pytest.approx(2**0.5 * PRIORS["prior"]["scale"], rel=0.02)
    assert model.score({"arm": ["a", "b"], "y": [0.0, 1.0]})["rows"] == 2


def test_groups_with_a_stated_scale_need_no_rows():
    priors = PRIORS["priors"] | {"(x | arm)": {"type": "normal", "scale": 1}}
    options = {"formula": "y ~ (x | arm)", "noise_sd": 1, "priors": priors}
    model = priorfit.load(priorfit.fit(EMPTY, **options).export())
    assert model.predict({"x": 2, "arm": "a"})["mean_upper"] == pytest.approx(1.959964 * 14**0.5)
    rows = {"x": [1, 2, 3], "arm": list("aba"), "y": [1, 2, 2]}
    assert model.update(rows).estimates == pytest.approx(priorfit.fit(rows, **options).estimates)


def test_the_calendar_needs_no_rows():
    normal = {"type": "normal", "scale": 2}
    options = {"formula": "y ~ weekday(t)", "prior": normal, "priors": {"intercept": normal}}
    model = priorfit.fit({"t": [], "y": []}, **options, noise_sd=1)
    found = model.predict({"t": ["2024-01-04", "2024-01-05"]})
    assert found["mean_upper"] == pytest.approx([1.959964 * 8**0.5] * 2, rel=1e-5)
    rows = {"t": ["2024-01-04", "2024-01-05"], "y": [1, 3]}
    assert model.update(rows).estimates == priorfit.fit(rows, **options, noise_sd=1).estimates
