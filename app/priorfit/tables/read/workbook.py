"""Excel workbooks. A sheet is written out as text, where its table is found as in a CSV file."""

import csv
import io
import re
import zlib
from contextlib import suppress
from itertools import islice
from typing import Any
from zipfile import BadZipFile, ZipFile

import python_calamine as calamine

from priorfit.errors import MAX_FAULTS, InvalidInput, bad_option
from priorfit.limits import Limits
from priorfit.tables.read import DEFAULT_READING, Reading
from priorfit.tables.read.delimited import read_delimited
from priorfit.tables.read.dialect import SAMPLE_ROWS, find_dialect
from priorfit.tables.read.unpacking import Allowance
from priorfit.tables.spelling import excerpt, is_number, listed
from priorfit.tables.table import Table, check_size

_FILLED_CELL = re.compile(rb""" r=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*+>""")
_SHARED_TEXT = re.compile(rb""" t=["']s["'][^<>]*+>\s*+<(?:\w+:)?v>(\d{1,9})<""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_DAMAGE = (calamine.CalamineError, BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def read_workbook(body: bytes | memoryview, limits: Limits, reading: Reading) -> Table:
    try:
        with ZipFile(io.BytesIO(body)) as archive:
            _admit(archive, Allowance(len(body), limits), limits)
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(body)) as book:
            name = _only_table(book) if reading.sheet is None else _named(book, reading.sheet)
            text = _as_text(book, name)
    except _DAMAGE:
        detail = "This is not a whole, sound xlsx workbook. Save it again, and send it as binary."
        raise InvalidInput("bad_file", detail) from None
    return read_delimited(text.encode(), limits, reading, from_workbook=True)


def _admit(archive: ZipFile, allowance: Allowance, limits: Limits) -> None:
    """Calamine holds a sheet's whole rectangle, and a copy of a shared text for each use of it."""
    names = archive.namelist()
    if "xl/workbook.xml" not in names:
        detail = "The file is a zip archive, but no xlsx workbook. Unpack it, or save it as xlsx."
        raise InvalidInput("bad_file", detail)
    allowance.spend(sum(member.file_size for member in archive.infolist()))
    shared = b"".join(archive.read(name) for name in names if "sharedstrings" in name.lower())
    lengths = [len(text.rpartition(b"<si>")[2]) for text in _SHARED_END.split(shared)]
    for name in [name for name in names if name.startswith("xl/worksheets/")]:
        sheet, rows, columns = archive.read(name), 0, set()
        for cell in _FILLED_CELL.finditer(sheet):
            rows = max(rows, int(cell[2]))
            columns.add(cell[1])
        places = list(map(_column_number, columns)) or [0]
        check_size(rows - 1, max(places) - min(places) + 1, limits)
        uses = (int(use[1]) for use in _SHARED_TEXT.finditer(sheet))
        allowance.spend(sum(lengths[use] for use in uses if use < len(lengths)))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))


def _named(book: calamine.CalamineWorkbook, name: str) -> str:
    for sheet in book.sheet_names:
        if sheet.strip().casefold() == name.strip().casefold():
            return sheet
    choices = listed(book.sheet_names, MAX_FAULTS)
    detail = f"The workbook has no sheet {excerpt(name)}. It has {choices}."
    raise bad_option("invalid_option", "/sheet", detail)


def _only_table(book: calamine.CalamineWorkbook) -> str:
    wanted = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    names = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == wanted]
    if len(names) > 1:
        ranks = {name: _likeness_to_a_table(_as_text(book, name, SAMPLE_ROWS)) for name in names}
        names = [name for name in names if ranks[name] == max(ranks.values())]
    if len(names) != 1:
        choices = listed(names or book.sheet_names, MAX_FAULTS)
        detail = f"Set `sheet` to the one that holds the table: {choices}."
        raise bad_option("ambiguous_sheet", "/sheet", detail)
    return names[0]


def _likeness_to_a_table(head: str) -> int:
    """2 if a column is mostly numbers, 1 if the sheet holds anything else, such as notes."""
    with suppress(InvalidInput):
        rows = find_dialect(head, DEFAULT_READING, from_workbook=True).sample
        numbers = [sum(map(is_number, column)) for column in zip(*rows, strict=True)]
        return 2 if 2 * max(numbers, default=0) > len(rows) else 1
    return 0


def _as_text(book: calamine.CalamineWorkbook, name: str, rows: int | None = None) -> str:
    """Each row of the sheet is the line of that number."""
    sheet, text = book.get_sheet_by_name(name, load_merged_cells=False), io.StringIO()
    if sheet.start is not None:
        cells: Any = islice(sheet.iter_rows(preserve_errors=True), rows and rows + sheet.start[0])
        csv.writer(text).writerows(map(_spelled, row) for row in cells)
    return text.getvalue()


def _spelled(cell: Any) -> Any:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # Unlike the text 1.200, the number leaves no doubt whether its point groups thousands.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return cell.value if isinstance(cell, calamine.CellError) else cell
