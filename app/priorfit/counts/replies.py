"""The replies about coins and dice: their schemas, and how they follow from prior and counts."""

from functools import cache
from typing import Any

from pydantic import Field

from priorfit.counts.conjugate import marginal, mode, others, shares
from priorfit.schemas.base import Schema
from priorfit.schemas.service import Paged


class Estimates(Schema):
    map: float | None = Field(description="Where the posterior peaks; null with no single peak.")
    mle: float | None = Field(description="The observed share; null with no observations.")
    mean: float
    sd: float
    lower: float
    upper: float


class Coin(Estimates):
    id: str | None
    alpha: float
    beta: float
    successes: int
    failures: int
    level: float


class CoinReply(Coin):
    predictive: list[float] | None = Field(None, description="Only if `flips` is given.")


class CoinUpdateReply(Coin):
    accepted: int = Field(description="Observations in this request that changed the counts.")
    duplicates: int = Field(description="Events in this request that had been counted already.")


class Category(Estimates):
    alpha: float
    count: int


class DieReply(Schema):
    id: str | None
    categories: dict[str, Category]
    level: float


class Arm(Schema):
    probability_best: float
    expected_loss: float = Field(description="The rate given up, on average, by choosing this arm.")
    mean: float


class ComparisonReply(Schema):
    arms: dict[str, Arm]
    draw: str = Field(description="One Thompson sample: the arm to try next.")


class CoinSummary(Schema):
    id: str
    alpha: float
    beta: float
    successes: int
    failures: int


class CoinPage(Paged):
    coins: list[CoinSummary]


class DieSummary(Schema):
    id: str
    sides: int
    count: int


class DiePage(Paged):
    dice: list[DieSummary]


def describe_coin(shapes: list[float], counts: dict[str, int], level: float) -> dict[str, Any]:
    """The first side is the success."""
    alpha, beta = shapes
    return {
        **summarise_coin(shapes, counts),
        "map": mode(shapes)[0],
        "mle": shares([*counts.values()])[0],
        **marginal(alpha, beta, level)._asdict(),
        "level": level,
    }


def summarise_coin(shapes: list[float], counts: dict[str, int]) -> dict[str, Any]:
    successes, failures = counts.values()
    return {"alpha": shapes[0], "beta": shapes[1], "successes": successes, "failures": failures}


def describe_die(shapes: list[float], counts: dict[str, int], level: float) -> dict[str, Any]:
    figures = shapes, others(shapes), mode(shapes), shares([*counts.values()])
    sides = zip(counts.items(), *figures, strict=True)
    shared = cache(marginal)  # Many sides of a large die have the same count.
    categories = {
        label: {"alpha": alpha, "count": count, "map": peak, "mle": share}
        | shared(alpha, rest, level)._asdict()
        for (label, count), alpha, rest, peak, share in sides
    }
    return {"categories": categories, "level": level}
