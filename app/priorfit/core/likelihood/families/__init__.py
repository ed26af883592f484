"""The families, by the kind of target."""

from priorfit.core.likelihood.families.base import Curve, Family
from priorfit.core.likelihood.families.counts import Binomial, NegativeBinomial, Poisson
from priorfit.core.likelihood.families.measurements import Gamma, Gaussian, StudentNoise, Tweedie

__all__ = ["FAMILIES", "Curve", "Family"]

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "student_t": StudentNoise,
}
