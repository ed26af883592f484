"""The priors a user can state. Each is a penalty, and says which.

A prior is one class. It gives its `PenaltyForm`, a mix of the few terms that the solver knows,
and words the strength that was applied. Nothing else asks which class a prior has.
"""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Scale = Annotated[float, Field(ge=1e-100, le=1e100)]
Strength = Annotated[float, Field(ge=0, le=1e100)] | Literal["cv"]


class PenaltyForm(NamedTuple):
    """A penalty on u = w − loc, and where its strength λ comes from.

    The penalty is λ (ridge u² + lasso |u| + l0 [w ≠ 0]), plus a Student-t term if `tail_df` > 0.
    λ is `stated` + `per_noise` φ, or else is `searched` by cross-validation or set by `evidence`.
    """

    loc: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    ridge: float = 0.0
    lasso: float = 0.0
    tail_df: float = 0.0
    l0: float = 0.0
    max_nonzero: float = math.inf
    stated: float = 0.0
    per_noise: float = 0.0
    searched: bool = False
    evidence: bool = False
    adaptive: bool = False  # the evidence sets a strength for each coefficient
    standardized: bool = False


class BasePrior(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True, strict=True
    )

    def form(self) -> PenaltyForm:
        """The penalty, in the solver's terms."""
        raise NotImplementedError

    def describe(self, strength: float, unit: float, noise: float) -> dict[str, float]:
        """Word a strength λ on `unit` × w in the coefficient's own units. This suits a normal."""
        strength *= unit * unit
        return {"scale": math.sqrt(noise / strength) if strength else math.inf, "lambda": strength}

    def simplest(self) -> "BasePrior":
        """The same prior, but flat if it has no strength."""
        return self

    @property
    def flat(self) -> bool:
        form = self.form()
        return not (form.ridge or form.lasso or form.tail_df or form.l0)


class Bounded(BasePrior):
    lower: Number | None = Field(None, description="The coefficient is at least this.")
    upper: Number | None = Field(None, description="The coefficient is at most this.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.lower is not None and self.upper is not None and self.lower > self.upper:
            raise ValueError("`lower` is above `upper`; swap them")
        return self

    def form(self) -> PenaltyForm:
        lower = -math.inf if self.lower is None else self.lower
        return PenaltyForm(lower=lower, upper=math.inf if self.upper is None else self.upper)


class Flat(Bounded):
    """No penalty: maximum likelihood."""

    type: Literal["flat"] = "flat"

    def describe(self, strength: float, unit: float, noise: float) -> dict[str, float]:
        return {}


class Shrinking(Bounded):
    loc: Number = Field(0.0, description="The value believed most likely.")
    lambda_: Strength | None = Field(
        None, alias="lambda", description="The penalty's weight. Left out, it is tuned."
    )
    standardize: bool = Field(
        False, description="The stated strength is per standard deviation of the feature."
    )

    def form(self) -> PenaltyForm:
        stated = self.lambda_ if isinstance(self.lambda_, float) else None
        form = super().form()._replace(loc=self.loc, stated=stated or 0.0, searched=stated is None)
        return form._replace(standardized=self.standardize or stated is None)

    def simplest(self) -> BasePrior:
        return Flat(lower=self.lower, upper=self.upper) if self.lambda_ == 0 else self


class Scaled(Shrinking):
    scale: Scale | None = Field(None, description="The prior's width, in place of `lambda`.")

    @model_validator(mode="after")
    def _check_one_strength(self) -> Self:
        if self.scale is not None and self.lambda_ is not None:
            raise ValueError("`scale` and `lambda` spell the same strength; give one of them")
        return self

    def form(self) -> PenaltyForm:
        form = super().form()
        if self.scale is None:
            return form
        per_noise = self.scale**-2
        return form._replace(per_noise=per_noise, searched=False, standardized=self.standardize)


class Normal(Scaled):
    """Ridge: λ (w − loc)², with λ = φ / scale². Left out, the strength is set by the evidence."""

    type: Literal["normal"] = "normal"

    def form(self) -> PenaltyForm:
        form = super().form()
        evidence = self.scale is None and self.lambda_ is None
        return form._replace(ridge=1, evidence=evidence, searched=self.lambda_ == "cv")


class Adaptive(Bounded):
    """A normal prior with a tuned scale for each coefficient: it spares clear effects."""

    type: Literal["adaptive"] = "adaptive"
    loc: Number = Field(0.0, description="The value believed most likely.")

    def form(self) -> PenaltyForm:
        tuned = {"evidence": True, "adaptive": True, "standardized": True}
        return super().form()._replace(loc=self.loc, ridge=1, **tuned)


class Laplace(Scaled):
    """The lasso: λ |w − loc|, with λ = 2φ / scale."""

    type: Literal["laplace"] = "laplace"

    def form(self) -> PenaltyForm:
        return super().form()._replace(lasso=1, per_noise=2 / (self.scale or math.inf))

    def describe(self, strength: float, unit: float, noise: float) -> dict[str, float]:
        strength *= unit
        return {"scale": 2 * noise / strength if strength else math.inf, "lambda": strength}


class ElasticNet(Shrinking):
    """λ (r |w − loc| + (1 − r)(w − loc)²), where r is `l1_ratio`."""

    type: Literal["elastic_net"] = "elastic_net"
    l1_ratio: float = Field(0.5, ge=0, le=1)

    def form(self) -> PenaltyForm:
        return super().form()._replace(lasso=self.l1_ratio, ridge=1 - self.l1_ratio)

    def describe(self, strength: float, unit: float, noise: float) -> dict[str, float]:
        lasso, ridge = self.l1_ratio * unit, (1 - self.l1_ratio) * unit**2
        return {"lambda": strength * (lasso + ridge), "l1_ratio": lasso / (lasso + ridge)}


class StudentT(Scaled):
    """φ (df + 1) log(1 + ((w − loc) / scale)² / df), with λ = φ / scale²: spares large effects."""

    type: Literal["student_t"] = "student_t"
    df: float = Field(3.0, ge=0.01, le=1e9)

    def form(self) -> PenaltyForm:
        return super().form()._replace(tail_df=self.df)


class L0(BasePrior):
    """Best subset: λ for each coefficient that is not zero, or at most `max_nonzero` of them."""

    type: Literal["l0"] = "l0"
    lambda_: Strength | None = Field(
        None, alias="lambda", description="The price of a coefficient. Left out, it is tuned."
    )
    max_nonzero: int | None = Field(None, ge=0, le=1_000_000)
    standardize: bool = Field(False, description="Changes nothing: a count has no units.")

    @model_validator(mode="after")
    def _check_one_strength(self) -> Self:
        if self.max_nonzero is not None and self.lambda_ is not None:
            raise ValueError("give either `lambda` or `max_nonzero`")
        return self

    def form(self) -> PenaltyForm:
        if self.max_nonzero is not None:
            return PenaltyForm(l0=1, max_nonzero=self.max_nonzero)
        stated = self.lambda_ if isinstance(self.lambda_, float) else None
        return PenaltyForm(l0=1, stated=stated or 0.0, searched=stated is None)

    def describe(self, strength: float, unit: float, noise: float) -> dict[str, float]:
        return {"lambda": strength} if self.max_nonzero is None else {}

    def simplest(self) -> BasePrior:
        return Flat() if self.lambda_ == 0 else self


def _expand_bare_type(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


AnyPrior = Annotated[
    Adaptive | Flat | Normal | Laplace | ElasticNet | StudentT | L0, Field(discriminator="type")
]
PRIORS: dict[str, type[BasePrior]] = {
    prior().type: prior for prior in get_args(get_args(AnyPrior)[0])
}
PriorType = Literal["adaptive", "flat", "normal", "laplace", "elastic_net", "student_t", "l0"]
Prior = Annotated[
    AnyPrior, BeforeValidator(_expand_bare_type, json_schema_input_type=AnyPrior | PriorType)
]
