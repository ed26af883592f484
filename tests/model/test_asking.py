"""Contrasts, totals, draws, effects and scores, against closed forms and other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from sklearn import metrics

import priorfit
from priorfit.core.likelihood.families import FAMILIES

FLAT = {"prior": "flat"}
ENDS = ("lower", "upper")


def sample(family="gaussian", rows=120, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(3, 1, rows),
            "t": random.integers(0, 2, rows),
            "g": random.choice(list("abc"), rows, p=[0.2, 0.6, 0.2]),
        }
    )
    kind = FAMILIES[family]()
    mean = kind.link.mean(0.3 * frame.x + 0.5 * frame.t - 0.4 * (frame.g == "b")).to_numpy()
    return frame.assign(y=kind.draw(mean, 0.2, np.ones(rows), random))


def fitted(family="gaussian", formula="y ~ x + t + g", **options):
    frame = sample(family)
    return frame, priorfit.fit(frame, formula=formula, family=family, **FLAT | options)


def ends(summary):
    return [summary[end] for end in ENDS]


def refusal(ask, *arguments, **options):
    with pytest.raises(priorfit.PriorfitError) as caught:
        ask(*arguments, **options)
    return caught.value.code


def test_a_gaussian_contrast_is_the_t_test():
    frame, model = fitted()
    test = smf.ols("y ~ x + t + g", frame).fit().t_test("2 * x - t = 0")
    by_rows = model.contrast(a={"x": 3, "t": 0}, b={"x": 1, "t": 1})
    for found in by_rows, model.contrast(coefficients={"x": 2, "t": -1}):
        assert ends(found["difference"]) == pytest.approx(test.conf_int()[0], rel=1e-8)
        assert found["difference"]["sd"] == pytest.approx(test.sd.item(), rel=1e-8)
        assert found["probability"] == pytest.approx(stats.t.cdf(test.tvalue.item(), 115))
    assert model.contrast(a={"x": 3}, b={"x": -9})["ratio"] is None


def test_a_rate_ratio_is_the_exponent_of_its_coefficient():
    frame, model = fitted("poisson")
    found, own = model.contrast(frame.assign(t=1), frame.assign(t=0)), model.to_dict()
    own = own["coefficients"]["t"]
    assert ends(found["ratio"]) == pytest.approx(np.exp(ends(own)), rel=1e-5)
    assert found["probability"] == pytest.approx(special.ndtr(own["mean"] / own["sd"]))


@pytest.mark.parametrize("rows", [120, 3000])
def test_an_average_effect_is_that_of_plain_simulation(rows):
    (frame, model), new = fitted("binomial"), sample(rows=rows, seed=1)
    peer = smf.glm("y ~ x + t", frame, family=sm.families.Binomial()).fit()
    model = priorfit.fit(frame, formula="y ~ x + t", family="binomial", **FLAT)
    zero, x, t = np.array(list(model.draws(3000, seed=5).values()))
    eta = zero + np.outer(new.x, x)
    effects = (special.expit(eta + t) - special.expit(eta)).mean(axis=0)
    found = model.contrast(new.assign(t=1), new.assign(t=0))["difference"]
    margin = peer.predict(new.assign(t=1)).mean() - peer.predict(new.assign(t=0)).mean()
    assert found["estimate"] == pytest.approx(margin)
    assert ends(found) == pytest.approx(
        np.quantile(effects, [0.025, 0.975]), abs=0.15 * found["sd"]
    )


def test_a_contrast_refuses_what_it_cannot_mean():
    _, model = fitted()
    assert refusal(model.contrast, a={"x": 1}) == "invalid_option"
    assert refusal(model.contrast, a={"xx": 1}, b={"xx": 2}) == "missing_column"
    assert refusal(model.contrast, coefficients={"z": 1}) == "unknown_coefficient"
    assert model.contrast({"x": 3, "tt": 1}, {"x": 3})["warnings"][0]["code"] == "typical_values"


def test_a_sum_of_coefficients_is_the_same_sum_over_theta():
    model = priorfit.fit(sample(), formula="y ~ poly(x, 2) * t + g")._model
    identity = np.eye(model.design.layout.size)
    assert model.weights_on_theta(identity) == pytest.approx(model.coefficients_of(identity).T)


def test_gaussian_totals_are_exact():
    (frame, model), new = fitted(), sample(rows=30, seed=1).assign(w=np.arange(1, 31))
    peer, found = smf.ols("y ~ x + t + g", frame).fit(), model.predict(new, total="g", weights="w")
    for at, (label, rows) in enumerate(new.groupby("g")):
        sums = [len(rows), sum(rows.g == "b"), sum(rows.g == "c"), rows.x.sum(), rows.t.sum()]
        test = peer.t_test(sums)
        reach = stats.t.ppf(0.975, 115) * np.sqrt(test.sd**2 + peer.scale * sum(1 / rows.w))
        assert found["g"][at] == label
        assert found["mean_lower"][at] == pytest.approx(test.conf_int()[0, 0])
        assert found["upper"][at] == pytest.approx((test.effect + reach).item())


@pytest.mark.parametrize("labels", ["abc", "z", "stuvwxyz"])
@pytest.mark.parametrize("family", [*FAMILIES, "log"])
def test_totals_agree_with_sums_of_draws(family, labels):
    frame, new = sample(family.replace("log", "gamma"), 1500), sample(rows=64, seed=1)
    options = (
        {"formula": "log(y) ~ x + g"}
        if family == "log"
        else {"formula": "y ~ x + g", "family": family}
    )
    model = priorfit.fit(frame, priors={"g": {"type": "normal", "scale": 0.6}}, **options)
    new["g"] = np.resize(list(labels), 64)
    for kind, prefix in ("curve", "mean_"), ("observation", ""):
        found = model.predict(new, total=True, draws=6000, draws_of=kind)
        [draws] = found["draws"]
        slack = 0.25 * draws.std() + (kind == "observation" and family == "binomial")
        wanted = np.quantile(draws, [0.025, 0.975])
        assert [found[prefix + end][0] for end in ENDS] == pytest.approx(wanted, abs=slack)
    each = model.predict(new)
    assert found["prediction"] == pytest.approx([each.get("expected", each["prediction"]).sum()])


def test_rows_of_one_new_level_share_its_effect():
    model = priorfit.fit(sample(), formula="y ~ x + g", prior={"type": "normal", "scale": 2})
    one, ten = (model.predict({"x": [3] * n, "g": ["z"] * n}, total=True) for n in (1, 10))
    assert ten["mean_upper"] == pytest.approx(10 * one["mean_upper"])
    found = model.contrast({"x": 4, "g": "z"}, {"x": 3, "g": "z"})["difference"]
    assert found["sd"] == pytest.approx(model.to_dict()["coefficients"]["x"]["sd"])


@pytest.mark.parametrize(
    "prior",
    [
        "flat",
        None,
        {"type": "laplace", "scale": 0.03},
        {"type": "flat", "lower": 0, "upper": 0.35},
        {"type": "normal", "scale": 1, "upper": 0},
    ],
)
def test_draws_agree_with_the_reported_summaries(prior):
    model = priorfit.fit(
        sample(rows=40).assign(x=lambda f: f.x + 500), formula="y ~ x + t", prior=prior
    )
    draws, stated = model.draws(20_000, seed=1), prior if isinstance(prior, dict) else {}
    for name, own in model.to_dict()["coefficients"].items():
        # The intercept's reported interval takes only a third moment from the slopes' priors.
        slack = (0.3 if name == "intercept" else 0.12) * own["sd"]
        assert np.quantile(draws[name], [0.025, 0.975]) == pytest.approx(ends(own), abs=slack)
        assert draws[name].mean() == pytest.approx(own["mean"], abs=0.05 * own["sd"])
    assert stated.get("lower", -9) <= draws["t"].min() < draws["t"].max() <= stated.get("upper", 9)
    curve = model.predict({"x": 503, "t": 1}, draws=20_000, seed=1)["draws"][0]
    assert curve == pytest.approx(draws["intercept"] + 503 * draws["x"] + draws["t"], abs=1e-4)
    assert (priorfit.load(model.export()).draws(20_000, seed=1)["x"] == draws["x"]).all()


def test_a_sum_of_bounded_coefficients_is_that_of_rejection_sampling():
    frame = sample(rows=30).assign(z=lambda f: f.x + np.random.default_rng(1).normal(0, 0.5, 30))
    options = {"formula": "y ~ x + z", "noise_sd": 1.5}
    free = priorfit.fit(frame, **FLAT, **options).draws(400_000)
    exact = (free["x"] + free["z"])[(free["x"] > 0) & (free["z"] > 0)]
    model = priorfit.fit(frame, prior={"type": "flat", "lower": 0}, **options)
    found = model.contrast(coefficients={"x": 1, "z": 1})
    assert ends(found["difference"]) == pytest.approx(
        np.quantile(exact, [0.025, 0.975]), abs=0.25 * exact.std()
    )
    assert found["probability"] == 1


def test_typical_values_survive_updates_and_exports():
    frame, model = fitted(formula="y ~ log(x) + t + g")
    more = sample(seed=1).assign(g="c")
    model = priorfit.load(model.update(more).export())
    both, found = pd.concat([frame, more]), model.effect("x")
    assert found["x"][[0, -1]] == pytest.approx([both.x.min(), both.x.max()])
    wanted = model.predict(pd.DataFrame({"x": found["x"], "t": both.t.mean(), "g": "c"}))
    for name in "prediction", "mean_lower", "mean_upper":
        assert found[name] == pytest.approx(wanted[name])
    assert list(model.effect("g")["g"]) == ["a", "b", "c"]
    assert refusal(model.effect, "y") == "missing_column"


def test_an_effect_along_dates():
    frame = sample(rows=60).assign(day=pd.date_range("2024-01-01", periods=60))
    model = priorfit.fit(frame, formula="y ~ x + day + weekday(day)", **FLAT)
    found = model.effect("day")
    assert list(found["day"]) == list(frame.day.astype(str))
    wanted = model.predict(frame.assign(x=frame.x.mean()))["prediction"]
    assert found["prediction"] == pytest.approx(wanted)
    assert not model.effect("x")["warnings"]


def test_scores_are_those_of_scikit_learn():
    (_, model), new = fitted("binomial", "y ~ t + g"), sample("binomial", seed=1)
    found, risks = model.score(new, residuals=True), model.predict(new)["prediction"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(new.y, risks))
    assert found["loss"] / 2 == pytest.approx(found["log_loss"]) == metrics.log_loss(new.y, risks)
    assert found["residuals"] == pytest.approx(new.y - risks)
    (_, model), new = fitted("gamma"), sample("gamma", seed=1)
    found, each = model.score(new), model.predict(new)
    assert found["loss"] == pytest.approx(metrics.mean_gamma_deviance(new.y, each["prediction"]))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(new.y, each["prediction"]))
    assert found["coverage"] == new.y.between(each["lower"], each["upper"]).mean()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "tweedie"])
def test_an_observed_total_is_no_surer_than_its_mean_on_few_degrees_of_freedom(family):
    frame = sample("poisson", 400).assign(site=np.arange(400) % 4)
    model = priorfit.fit(frame, formula="y ~ x", family=family, cluster="site")
    found = model.predict(pd.concat([frame] * 20), total=True)
    reach = found["mean_upper"] - found["mean_lower"]
    assert found["upper"] - found["lower"] == pytest.approx(1.02 * reach, rel=0.03)


def test_incomplete_rows_get_nulls_and_spoil_only_their_own_total():
    _, model = fitted()
    rows = {"x": [1, None, 3], "t": [0, 1, 1], "g": ["a", "b", "a"]}
    assert refusal(model.predict, rows) == "missing_value"
    found = model.predict(rows, missing="null", draws=2)
    assert np.isnan(found["draws"]).tolist() == [[False] * 2, [True] * 2, [False] * 2]
    sums = model.predict(rows, missing="null", total="g")["prediction"]
    assert sums == pytest.approx([np.nansum(found["prediction"]), np.nan], nan_ok=True)
    assert np.isnan(model.predict(rows | {"t": [None] * 3}, missing="null")["upper"]).all()


def test_draws_count_toward_the_cell_limit():
    frame, model = fitted(limits=priorfit.Limits(max_cells=10_000))
    assert refusal(model.predict, frame, draws=100) == "too_many_cells"
    assert refusal(model.draws, 10_000) == "too_many_cells"


def test_a_model_without_a_posterior_gives_estimates_alone():
    frame, model = fitted(posterior=False)
    found = model.contrast({"t": 1}, {"t": 0})["difference"]
    assert (found["estimate"], found["sd"]) == (pytest.approx(model.estimates["t"]), None)
    assert model.predict(frame, total=True)["lower"] is model.score(frame)["coverage"] is None
    assert refusal(model.draws) == "no_posterior"


def test_a_group_left_out_is_the_population(public_data):
    formula = "Reaction ~ Days + (Days | Subject)"
    model = priorfit.fit(public_data / "r" / "sleepstudy.csv", formula=formula, covariance="model")
    found = model.contrast({"Days": 1}, {"Days": 0})["difference"]
    assert ends(found) == pytest.approx(ends(model.to_dict()["coefficients"]["Days"]))
    total = model.predict({"Days": range(10), "Subject": ["new"] * 10}, total=True, draws=20_000)
    wanted = np.quantile(total["draws"], [0.025, 0.975])
    assert [*total["mean_lower"], *total["mean_upper"]] == pytest.approx(wanted, abs=30)


def test_a_total_over_many_small_groups_is_centred_on_the_events_seen():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(1200) // 4})
    frame["y"] = random.poisson(np.exp(random.normal(0, 0.7, 300)[frame.g]))
    model, events = priorfit.fit(frame, formula="y ~ (1 | g)", family="poisson"), frame.y.sum()
    found = model.predict(frame, total=True)
    # Under a flat intercept, the expected total has a gamma posterior.
    wanted = stats.gamma.ppf([0.025, 0.975], events)
    assert [*found["mean_lower"], *found["mean_upper"]] == pytest.approx(
        wanted, abs=0.3 * events**0.5
    )
    others = model.predict(frame.assign(g=frame.g + 1000), total=True)
    assert others["mean_lower"] < others["expected"] == pytest.approx(events, rel=0.05)


def test_draws_of_a_monotone_curve_are_monotone():
    model = priorfit.fit(sample().assign(z=range(120)), formula="y ~ s(z, shape=increasing)")
    assert np.diff(model.predict({"z": range(120)}, draws=200)["draws"], axis=0).min() > -1e-6


@pytest.mark.parametrize(("left", "family"), [("log(y)", "gaussian"), ("y", "gamma")])
def test_a_total_over_many_small_groups_of_amounts_holds_the_true_one(left, family):
    rng = np.random.default_rng(0)
    g = rng.integers(1500, size=4500)
    means = np.exp(rng.normal(0.5, 0.6, 1500))[g]
    noise = rng.gamma(2, 0.5, 4500) if family == "gamma" else rng.lognormal(-0.32, 0.8, 4500)
    model = priorfit.fit({"g": g, "y": means * noise}, formula=f"{left} ~ (1 | g)", family=family)
    total = model.predict({"g": g}, total=True, draws=300)
    assert total["prediction"] < total["mean_lower"] < means.sum() < total["mean_upper"]
    assert total["expected"] == pytest.approx(total["draws"].mean(), rel=0.01)
