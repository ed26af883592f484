"""What a caller says about how its table is to be read."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self


class Reading(NamedTuple):
    sheet: str | None = None
    header: bool | None = None
    encoding: str | None = None
    # A prediction must stay in step with the rows that were sent, totals and empty ones too.
    every_row: bool = False
    # The model's, which tell the one column `age group` from two that a space sets apart.
    columns: Collection[str] = ()
    row_groups: range | None = None  # of a Parquet file, if not all

    @classmethod
    def of(cls, options: Any, to_predict: Collection[str] | None = None) -> Self:
        """From a request's options; for a prediction, with the columns of its model."""
        stated = options.sheet, options.header, options.encoding
        return cls(*stated, to_predict is not None, to_predict or ())


DEFAULT_READING = Reading()
EVERY_ROW = Reading(every_row=True)
