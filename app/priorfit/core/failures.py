"""Why a fit has no answer. The numerics know columns by number; the model gives them names."""

from collections.abc import Iterable


class NoAnswer(Exception):
    def __init__(self, columns: Iterable[int] = ()) -> None:
        self.columns = sorted(map(int, columns))
        self.in_fold = False


class Unidentified(NoAnswer):
    """Some mix of these columns is zero, and no prior tells its coefficients apart."""


class Separated(NoAnswer):
    """The likelihood keeps rising as these coefficients go to infinity."""


class NotConverged(NoAnswer):
    """The optimality test still fails, worst at these columns."""
