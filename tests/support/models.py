"""Small requests that several tests of the service share."""

import random

LINE = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}
LINE_CSV = "x,y\n0,1\n1,3\n2,2\n3,6\n"


def fit(http, data=LINE, **options):
    reply = http.post("/fit", json={"data": data, "prior": "flat", **options})
    assert reply.status_code == 201, reply.text
    return reply.json()


def estimates(model):
    return [coefficient["estimate"] for coefficient in model["coefficients"].values()]


def refusal(reply):
    """A problem's status and code, once its shape is checked."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    problem = reply.json()
    assert problem["status"] == reply.status_code
    return reply.status_code, problem["code"]


def slow_fit(rows=1500, candidates=100):
    """A small body that asks for many minutes of work: a lasso path for each row left out."""
    draw = random.Random(0)
    return {
        "X": [[draw.randint(0, 9) for _ in range(8)] for _ in range(rows)],
        "y": [draw.randint(0, 1) for _ in range(rows)],
        "family": "binomial",
        "cv": {"folds": rows // 2},
        "candidates": [{"prior": {"type": "laplace", "loc": n / 1000}} for n in range(candidates)],
    }
