"""Do each kind of work once, so that no request pays for loading or compiling."""

from priorfit.limits import DEFAULT_LIMITS
from priorfit.tables.readers import read_table


def warm_worker() -> None:
    read_table(b"x,y\n1,2\n", None, DEFAULT_LIMITS)
