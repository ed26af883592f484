"""Published answers, through the real server."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.fits import field

NIST = ["Filip", "NoInt1", "Norris", "Pontius", "Wampler1", "Wampler3"]


@pytest.fixture
def post(http, public_data):
    def send(table, status=201, **options):
        body = (
            (public_data / f"{table}.csv").read_bytes()
            if isinstance(table, str)
            else table.to_csv(index=False)
        )
        fields = {k: v if isinstance(v, str) else json.dumps(v) for k, v in options.items()}
        reply = http.post("/fit", files={"data": ("table.csv", body)}, data=fields)
        assert reply.status_code == status, reply.text
        return reply.json()

    return send


@pytest.fixture
def answers(public_data):
    return lambda name: json.loads((public_data / f"{name}.json").read_text())


@pytest.mark.parametrize("name", NIST)
def test_nist_to_ten_digits(post, answers, name):
    certified = answers(f"nist/{name}")
    formula = f"y ~ poly(x, {certified['degree']})" + ("" if certified["intercept"] else " - 1")
    reply = post(f"nist/{name}", formula=formula, prior="flat")
    assert_allclose(field(reply), certified["estimates"], rtol=1e-10)
    assert_allclose(field(reply, "sd"), certified["sds"], rtol=1e-7, atol=1e-9)
    assert_allclose(reply["noise_sd"], certified["residual_sd"], rtol=1e-9, atol=1e-9)
    assert_allclose(reply["metrics"]["r_squared"], certified["r_squared"], rtol=1e-11)


@pytest.mark.parametrize(
    ("column", "prior"),
    [
        ("ls", "flat"),
        ("ridge", {"type": "normal", "lambda": 27.023}),
        ("lasso", {"type": "laplace", "lambda": 2 * 14.028}),
        ("best_subset", {"type": "l0", "max_nonzero": 2}),
    ],
)
def test_prostate(post, answers, public_data, column, prior):
    table = pd.read_csv(public_data / "prostate.csv")
    features = table.columns[:8]
    table[features] = (table[features] - table[features].mean()) / table[features].std(ddof=0)
    reply = post(table, target="lpsa", weights="train", prior=prior)
    published = answers("prostate")["table_3_3_reproduction"][column]["estimates"]
    assert reply["rows"] == 67
    assert_allclose(field(reply), published, atol=6e-4)


@pytest.mark.parametrize("size", range(1, 20))
def test_hitters_best_subsets_are_proved(post, answers, size):
    published = answers("hitters")
    reply = post("hitters", target="Salary", prior={"type": "l0", "max_nonzero": size})
    kept = {name: c["estimate"] for name, c in reply["coefficients"].items() if c["estimate"]}
    assert reply["optimal"] is True
    assert_allclose(
        reply["metrics"]["r_squared"], published["best_r_squared_by_size"][size - 1], atol=1e-7
    )
    if model := published["models"].get(f"best{size}"):
        assert kept == pytest.approx(
            dict(zip(model["terms"], model["estimates"], strict=True)), abs=1e-7
        )


def test_dobson(post, answers):
    published = answers("dobson")["models"]["main"]
    reply = post(
        "dobson", formula="counts ~ C(outcome) + C(treatment)", family="poisson", prior="flat"
    )
    assert_allclose(field(reply), published["estimates"], atol=5e-4)
    assert_allclose(field(reply, "lower"), published["wald95_low"], atol=1e-6)
    assert_allclose(field(reply, "upper"), published["wald95_high"], atol=1e-6)
    for name in ("deviance", "null_deviance"):
        assert_allclose(reply["metrics"][name], published[name], atol=1e-4)


def test_insurance(post, answers):
    published = answers("insurance")["models"]["main"]
    options = {"family": "poisson", "prior": "flat"}
    terms = " + ".join(published["terms"][1:])
    reply = post("insurance", formula=f"Claims ~ {terms} + offset(log(Holders))", **options)
    assert_allclose(field(reply), published["estimates"], atol=1e-6)
    reply = post(
        "insurance", formula="Claims ~ C(District) + Group + Age + offset(log(Holders))", **options
    )
    assert_allclose(reply["metrics"]["deviance"], published["deviance"], atol=1e-5)
    assert_allclose(reply["metrics"]["null_deviance"], published["null_deviance"], atol=0.05)


def test_endometrial_is_separated_until_it_has_a_prior(post):
    refusal = post("endometrial", 422, target="HG", family="binomial", prior="flat")
    assert refusal["code"] == "separation"
    assert [fault["column"] for fault in refusal["errors"]] == ["NV"]
    reply = post("endometrial", target="HG", family="binomial")
    assert np.isfinite(field(reply, "sd")).all()
    assert 0 < reply["coefficients"]["NV"]["estimate"] < 5
