"""The covariances against statsmodels and closed forms, and the default against known truths."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import priorfit
from tests.support.fits import codes, columns, draw, field, fit, rows_of

PEERS = {
    "gaussian": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "binomial": sm.families.Binomial(),
}


def panel(family="gaussian", rows=240, seed=0):
    rng = np.random.default_rng(seed)
    firm, g = rng.integers(0, 30, rows), rng.integers(0, 3, rows)
    x = 5 + rng.normal(size=rows) + rng.normal(size=30)[firm]
    eta = 0.2 * x - 1 + 0.7 * rng.normal(size=30)[firm] + 0.5 * g * rng.normal(size=rows)
    data = {"x": x, "g": np.array(list("abc"))[g], "firm": firm, "y": draw(rng, family, eta)}
    return data, np.column_stack([np.ones(rows), x, g == 1, g == 2])


def two_groups(rng, many, few, sd):
    x = np.repeat([0.0, 1.0], [many, few])
    return {"x": x, "y": 0.5 * x + rng.normal(size=len(x)) * np.where(x, sd, 1)}


def counts(rng):
    x = rng.normal(size=200)
    return {"x": x, "y": rng.poisson(np.exp(1.5 + 0.5 * x) * rng.gamma(2, 0.5, 200))}


def successes(rng):
    x = rng.normal(size=80)
    shares = rng.beta(8 * special.expit(0.5 * x), 8 * special.expit(-0.5 * x))
    return {"x": x, "n": np.full(80, 30), "y": rng.binomial(30, shares)}


def surveyed(rng, family):
    x = rng.normal(size=400)
    return {"x": x, "w": rng.lognormal(size=400), "y": draw(rng, family, 0.5 * x)}


def rates(rng):
    mean = special.expit(0.5 * (x := rng.normal(size=100)))
    return {"x": x, "y": rng.beta(20 * mean, 20 * (1 - mean))}


def test_robust_is_hc3_with_weights():
    data, X = panel()
    weights = np.linspace(0.5, 2, 240)
    options = {"formula": "y ~ x + g", "prior": "flat", "covariance": "robust", "weights": "w"}
    peer = sm.WLS(data["y"], X, weights).fit(cov_type="HC3")
    assert_allclose(field(fit(data | {"w": weights}, **options), "sd"), peer.bse)


@pytest.mark.parametrize("family", PEERS)
def test_clusters_match_statsmodels(family):
    data, X = panel(family)
    reply = fit(data, family=family, prior="flat", cluster="firm")
    clustered = {"groups": data["firm"], "use_correction": False}
    peer = sm.GLM(data["y"], X, PEERS[family]).fit(cov_type="cluster", cov_kwds=clustered)
    factor = 30 / 29 * (239 / 236 if family == "gaussian" else 1)
    assert_allclose(field(reply, "sd"), peer.bse * factor**0.5, rtol=1e-5)
    assert reply["covariance"] == "robust"


def test_scaled_is_quasi_poisson():
    data, X = panel("poisson")
    reply = fit(data, formula="y ~ x + g", family="poisson", prior="flat", covariance="scaled")
    peer = sm.GLM(data["y"], X, PEERS["poisson"]).fit(scale="X2", use_t=True)
    assert_allclose(field(reply, "upper"), peer.conf_int()[:, 1], rtol=1e-5)
    assert reply["dispersion"] == pytest.approx(peer.scale, rel=1e-5)


def test_under_a_prior_the_sandwich_counts_the_prior_as_a_score():
    data, X = panel()
    options = {"formula": "y ~ x", "prior": {"type": "normal", "scale": 0.05}, "noise_sd": 1.5}
    reply, X, prior = fit(data, covariance="robust", **options), X[:, :2], np.diag([0, 400])
    inverse = np.linalg.inv(X.T @ X / 2.25 + prior)
    leverage = np.vecdot(X @ inverse, X) / 2.25
    scores = X.T * (data["y"] - X @ field(reply)) / (1 - leverage) / 2.25
    assert_allclose(
        field(reply, "sd") ** 2, np.diag(inverse @ (scores @ scores.T + prior) @ inverse)
    )
    assert_allclose(field(reply), field(fit(data, **options)))


def test_equal_clusters_have_one_degree_of_freedom_fewer_than_their_number():
    y = np.random.default_rng(0).normal(size=(5, 4))
    data = {"y": y.ravel(), "g": np.arange(5).repeat(4)}
    reply = fit(data, formula="y ~ 1", cluster="g")
    wanted = stats.ttest_1samp(y.mean(axis=1), 0).confidence_interval()
    assert_allclose([*field(reply, "lower"), *field(reply, "upper")], wanted)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda rng: two_groups(rng, 900, 100, 3), {}),
        (lambda rng: two_groups(rng, 90, 10, 3), {}),
        (lambda rng: columns(rng.normal(size=(1000, 5)), **two_groups(rng, 900, 100, 3)), {}),
        (counts, {"family": "poisson"}),
        (successes, {"family": "binomial", "trials": "n"}),
        (lambda rng: surveyed(rng, "gaussian"), {"weights": "w"}),
        (lambda rng: surveyed(rng, "binomial"), {"family": "binomial", "weights": "w"}),
        (rates, {"family": "binomial"}),
    ],
)
def test_the_default_covers_where_the_model_is_wrong(make, options):
    rng = np.random.default_rng(0)
    found = [fit(make(rng), **options)["coefficients"]["x"] for _ in range(200)]
    assert 0.92 <= np.mean([each["lower"] < 0.5 < each["upper"] for each in found]) <= 0.99


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_the_default_rarely_leaves_a_right_model(family):
    rng = np.random.default_rng(0)
    tables = (
        columns(X, y=draw(rng, family, 0.3 * X[:, 0])) for X in rng.normal(size=(100, 150, 4))
    )
    assert sum(fit(data, family=family)["covariance"] == "robust" for data in tables) <= 5


@pytest.mark.parametrize("labels", [False, True])
def test_a_rare_noisy_group_is_found_in_a_large_table(labels):
    data = two_groups(np.random.default_rng(0), 50_000, 30, 3)
    data["x"] = np.where(data["x"], "b", "a") if labels else data["x"]
    assert fit(data)["covariance"] == "robust"


@pytest.mark.parametrize("options", [{"prior": "flat"}, {"noise_sd": 1.4}])
def test_a_classical_request_keeps_the_model_and_warns(options):
    reply = fit(two_groups(np.random.default_rng(0), 900, 100, 3), **options)
    assert (reply["covariance"], codes(reply)) == ("model", ["unequal_spread"])


@pytest.mark.parametrize("unit", [1.37, 100])
def test_money_is_not_sent_to_the_negative_binomial(unit):
    data = counts(np.random.default_rng(0))
    [warning] = fit(data | {"y": unit * data["y"]}, family="poisson", prior="flat")["warnings"]
    assert warning["code"] == "overdispersion"
    assert "negative_binomial" not in warning["detail"]


def test_a_new_share_follows_its_beta_law():
    rng = np.random.default_rng(0)
    model = priorfit.fit({"y": rng.beta(4, 16, 3000)}, formula="y ~ 1", family="binomial")
    model = priorfit.load(model.update({"y": rng.beta(4, 16, 500)}).export())
    found = model.predict({"row": [1]}, draws=4000, draws_of="observation")
    wanted = stats.beta.ppf([0.025, 0.975], 4, 16)
    assert_allclose([*found["lower"], *found["upper"]], wanted, atol=0.01)
    assert_allclose(np.quantile(found["draws"], [0.025, 0.975]), wanted, atol=0.015)
    assert model.score({"y": rng.beta(4, 16, 2000)})["coverage"] == pytest.approx(0.95, abs=0.015)


def test_a_new_count_widens_with_the_dispersion():
    rng = np.random.default_rng(0)
    model, new = priorfit.fit(counts(rng), family="poisson"), counts(rng)
    found = priorfit.load(model.export()).predict(new)
    assert np.mean((found["lower"] <= new["y"]) & (new["y"] <= found["upper"])) > 0.94


def test_overdispersion_is_not_evidence_and_the_tuned_priors_can_be_stated():
    rng = np.random.default_rng(0)
    data = columns(rng.normal(size=(150, 8)), y=50 * rng.poisson(3, 150))
    reply, naive = fit(data, family="poisson"), fit(data, family="poisson", covariance="model")
    assert np.linalg.norm(field(reply)[1:]) < 0.95 * np.linalg.norm(field(naive)[1:])
    scales = {name: each["prior"].get("scale") for name, each in reply["coefficients"].items()}
    priors = {name: {"type": "normal", "scale": scale} for name, scale in scales.items() if scale}
    assert_allclose(field(fit(data, family="poisson", priors=priors)), field(reply), atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("how", [{"covariance": "robust"}, {"cluster": "firm"}, {}])
def test_a_sandwich_survives_an_export_and_updates(family, how):
    data, _ = panel(family, 900)
    data["y"] *= 1 + (data["g"] == "c")
    data["g"][800:] = "new"
    options = {"formula": "y ~ poly(x, 2) + g", "family": family, **how}
    model, whole = priorfit.fit(rows_of(data, slice(400)), **options), fit(data, **options)
    for batch in slice(400, 700), slice(700, None):
        model = priorfit.load(model.export()).update(rows_of(data, batch))
    reply = model.to_dict()
    assert (reply["covariance"], reply["approximate"]) == ("robust", True)
    assert_allclose(field(reply, "sd"), field(whole, "sd"), rtol=0.3 if "cluster" in how else 0.2)
    if family == "gaussian":
        assert_allclose(field(reply), field(whole), atol=1e-4)


def test_an_update_can_bring_the_unequal_spread():
    data = two_groups(np.random.default_rng(0), 900, 100, 3)
    model = priorfit.fit(rows_of(data, slice(800)), formula="y ~ C(x)")
    reply = model.update(rows_of(data, slice(800, None))).to_dict()
    assert_allclose(field(reply, "sd"), field(fit(data, formula="y ~ C(x)"), "sd"), rtol=0.05)
    assert reply["covariance"] == "robust"


@pytest.mark.parametrize("how", [{"covariance": "robust"}, {"cluster": "firm"}])
def test_a_frequency_repeats_rows_in_the_sandwich(how):
    data, times = panel()[0], np.arange(240) % 4
    options = {"formula": "y ~ x + g", **how}
    short = fit(data | {"n": times}, frequency="n", **options)
    long = fit(rows_of(data, np.arange(240).repeat(times)), **options)
    assert_allclose(field(short, "upper"), field(long, "upper"), rtol=1e-6)


def test_a_long_term_is_scaled_and_the_rest_is_exact():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=3000), np.arange(3000) % 150
    y = x + rng.normal(size=3000) * (0.5 + np.abs(x)) * np.where(g == 149, 3, 1)
    reply = fit({"x": x, "g": g, "y": y}, formula="y ~ x + C(g)", prior="flat", covariance="robust")
    peer = sm.OLS(y, np.column_stack([np.ones(3000), x, np.eye(150)[g, 1:]])).fit(cov_type="HC3")
    assert_allclose(field(reply, "sd")[:2], peer.bse[:2])
    assert_allclose(field(reply, "sd"), peer.bse, rtol=0.25)


@pytest.mark.parametrize(
    "options", [{"cluster": "one"}, {"cluster": "absent"}, {"cluster": "x", "covariance": "model"}]
)
def test_bad_clusters_are_refused(options):
    with pytest.raises(priorfit.PriorfitError, match=r"cluster|absent"):
        fit({"x": [1, 2, 3, 4], "one": [1] * 4, "y": [1, 3, 2, 5]}, formula="y ~ x", **options)


def test_thousands_of_levels_do_not_hide_a_spread_that_grows_along_a_column():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=20_000), rng.integers(0, 1500, 20_000)
    y = x + rng.normal(size=20_000) * (1 + np.abs(x)) + rng.normal(size=1500)[g]
    assert fit({"x": x, "g": g, "y": y}, formula="y ~ x + (1 | g)")["covariance"] == "robust"


def test_the_service_takes_the_options_as_the_library_does(http):
    data, _ = panel("tweedie")
    data = {name: values.tolist() for name, values in data.items()} | {"n": [1, 2] * 120}
    options = {"family": "tweedie", "cluster": "firm", "frequency": "n"}
    reply = http.post("/fit", json={"data": data, **options}).json()
    assert (reply["covariance"], reply["rows"]) == ("robust", 360)
    assert_allclose(field(reply, "upper"), field(fit(data, **options), "upper"))
    updated = http.post(f"/models/{reply['id']}/update", json={"data": data}).json()
    # The same clusters again say nothing new.
    assert field(updated, "sd")[1] == pytest.approx(field(reply, "sd")[1], rel=0.1)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    # R's Student-t sds make no allowance for the 4 coefficients among 21 rows.
    [("quine", 1e-4), ("cars", 1e-4), ("petersen", 1e-4), ("claims", 0.03), ("stackloss", 0.11)],
)
def test_the_answers_of_r(public_data, name, tolerance):
    answer = json.loads((public_data / "r/answers.json").read_text())[name]
    options = {"formula": answer["formula"], "prior": "flat", **answer["options"]}
    reply = fit(public_data / "r" / answer["file"], **options)
    assert_allclose(field(reply), field(answer), rtol=1e-4)
    assert_allclose(field(reply, "sd"), field(answer, "sd"), rtol=tolerance)
    for key in answer.keys() & {"noise_sd", "power", "dispersion"}:
        assert reply[key] == pytest.approx(
            answer[key], rel=tolerance if key == "dispersion" else 1e-3
        )


@pytest.mark.parametrize(
    ("term", "prior"), [("(1 | firm)", "adaptive"), ("(x | firm)", "flat"), ("C(firm)", "flat")]
)
def test_the_clusters_own_levels_keep_their_doubt(term, prior):
    rng, firm = np.random.default_rng(0), np.arange(40).repeat(10)
    truth = (x := rng.normal(size=400)) + rng.normal(size=40)[firm]
    data = {"x": x, "firm": firm, "y": truth + rng.normal(size=400)}
    model = priorfit.fit(data, formula=f"y ~ x + {term}", prior=prior, cluster="firm")
    found, table = model.predict(data), model.coefficients()
    # A firm's mean rests on ten rows of unit noise.
    assert_allclose(np.mean(found["mean_upper"] - found["mean_lower"]), 4 / 10**0.5, rtol=0.1)
    ends = np.quantile(list(model.draws(4000).values()), [0.025, 0.975], axis=1)
    assert (abs(ends - [table["lower"], table["upper"]]) < 0.06 * np.ptp(ends, axis=0)).all()
    if term == "C(firm)":
        peer = sm.OLS(data["y"], np.column_stack([x, np.eye(40)[firm]]))
        assert_allclose(table["sd"][1], peer.fit("pinv", "cluster", {"groups": firm}).bse[0])
