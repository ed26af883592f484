"""Where the table is in a text file: its separator, its header row, its marks and its notes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest

from priorfit.errors import InvalidInput
from priorfit.tables.dates import is_day
from priorfit.tables.read import Reading
from priorfit.tables.read.totals import CAPTION
from priorfit.tables.spelling import MISSING, FileMark, is_number, proven_mark

SAMPLE_ROWS = 200
_SEPARATORS = "\t;,|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_PROSE = re.compile(r"\w[,;] \w")
COMMENT = re.compile(r"#+(?: |[\r\n]|\Z)")
_NOTE = re.compile(r"(?:data )?(?:sources?|(?:foot)?notes?|quelle|fuente|bron)\s?:", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_PUNCTUATED = re.compile(r"[;|]|,(?!\d)|(?<!\d),")
_TAIL_BYTES = 1 << 13

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    header_line: int  # counted from 1, as a spreadsheet does; the line above the data if no header
    lines_above_data: int  # more than that if a name holds a line break
    names: Row  # up to the last one that is not empty
    sample: list[Row]  # the first rows below the header that are not blank
    text: str  # the header and those rows, as they are written
    from_workbook: bool = False  # so it has no comments, and its quotes tell nothing

    @cached_property
    def quoted_columns(self) -> frozenset[int]:
        """Those whose text is quoted even where it need not be. There a bare NA is R's missing."""
        if self.from_workbook or '"' not in self.text:
            return frozenset()
        # A quoted cell becomes \1, or \2 if it could not be written bare.
        needs_quotes = re.compile(rf'[{re.escape(self.separator)}"\r\n]').search
        masked = _QUOTED.sub(lambda cell: "\2" if needs_quotes(cell[0][1:-1]) else "\1", self.text)
        rows = (map(str.strip, row) for _, _, row in records(_lines(masked), self.separator) if row)
        return frozenset(
            place
            for place, cells in enumerate(zip_longest(*rows, fillvalue=""))
            if "\1" in cells and set(cells[1:]) <= {"\1", "\2", "NA", ""}
        )

    @cached_property
    def decimal_columns(self) -> frozenset[int]:
        """Those that start with plain decimals, and so are worth converting while parsing."""
        mark = "," if self.mark == "," else "."
        plain = re.compile(rf"-?\d*+[{mark}]?\d*+(?:[eE][+-]?\d+)?")
        columns = enumerate(islice(zip(*self.sample[:20], strict=False), len(self.names)))
        return frozenset(
            place
            for place, cells in columns
            if self.mark != "?" and mark in "".join(cells) and all(map(plain.fullmatch, cells))
        )

    @cached_property
    def mark(self) -> FileMark:
        """Columns vote, so that one odd cell does not decide for the file."""
        columns = islice(zip_longest(*self.sample, fillvalue=""), min(len(self.names), 100))
        votes = Counter(next(filter(None, map(proven_mark, cells)), None) for cells in columns)
        if votes[","] > votes["."]:
            return ","
        return "?" if self.separator == ";" and not votes["."] else "."


def find_dialect(head: str, reading: Reading, from_workbook: bool = False) -> Dialect:
    """The dialect under which the first lines of a file agree best."""
    header = reading.header
    found = _dialect(head, ",", header, sheet=True) if from_workbook else _best(head, reading)
    if not found:
        raise InvalidInput("empty_table", "The file is empty. Send a header row and rows of data.")
    return found


def records(
    lines: Iterable[str], separator: str, comments: bool = True, strict: bool = False
) -> Iterator[tuple[int, int, Row | None]]:
    """Each row's number, the line on which it ends, and its cells. A comment has None."""
    starting, is_comment = True, False

    def uncommented() -> Iterator[str]:
        nonlocal starting, is_comment
        for line in lines:
            is_comment = comments and starting and COMMENT.match(line) is not None
            starting = False  # A line inside a quoted cell is no comment.
            line = line.replace("\t", " ").strip() + "\n" if separator == " " else line
            yield "" if is_comment else line

    reader = csv.reader(uncommented(), delimiter=separator, skipinitialspace=True, strict=strict)
    for number, row in enumerate(reader, 1):
        yield number, reader.line_num, None if is_comment else row
        starting = True


def footnotes(data: bytes, dialect: Dialect) -> bytes:
    """The end of a file, from the first line of the notes below its table."""
    lines = data[-_TAIL_BYTES:].splitlines(keepends=True)
    lines = lines[1 if len(data) > _TAIL_BYTES else dialect.lines_above_data :]
    if len(dialect.names) < 2:
        return b""
    reader = (csv.reader([line.decode()], delimiter=dialect.separator) for line in lines[::-1])
    rows = map(next, reader)
    notes, row = b"", next(rows, [])
    for place, above in zip(range(len(lines) - 1, 0, -1), rows, strict=False):
        first = row[0].strip() if row else ""
        if first and not COMMENT.match(first) and first != "#":
            alone = extent(row) == 1 and not is_number(first) and not is_day(first)
            if lines[place].count(b'"') % 2 or not (alone or _NOTE.match(first)):
                break
            set_off = not "".join(above[:1]).strip() or any(map(CAPTION.search, above[:3]))
            is_no_row = len(row) == 1 or len(first.split()) > 2 or ": " in first
            if (set_off and is_no_row) or _NOTE.match(first) or first.startswith("* "):
                notes = b"".join(lines[place:])
        elif extent(row) > 1 and not first:
            break
        row = above
    return notes


def extent(row: Row) -> int:
    """The length of a row without its trailing empty cells."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def _best(head: str, reading: Reading) -> Dialect | None:
    stated, header = _SEP_LINE.match(head), reading.header
    head = "\n" + head[stated.end() :].removeprefix("\n") if stated else head
    separators = stated[1] if stated and stated[1] in _SEPARATORS + " :" else _SEPARATORS + " "
    found = (_dialect(head, separator, header) for separator in separators if separator in head)
    wide = [dialect for dialect in filter(None, found) if len(dialect.names) > 1]
    tables = [d for d in wide if stated or d.separator != " " or _spaced(d, reading.columns)]
    if len(tables) == 1:
        return tables[0]
    if best := max(tables, key=_agreement, default=None):
        # Names may hold a comma, but hardly a tab: of two that fit alike, the rarer one separates.
        rivals = (dialect for dialect in tables if dialect.header_line == best.header_line)
        return next(d for d in rivals if d is best or _fitting(d) >= _fitting(best) > 0)
    # One column, perhaps with trailing separators. A tab leaves its decimal commas whole.
    first = next((line for line in _lines(head) if line.strip() and not COMMENT.match(line)), "")
    return _dialect(head, next(filter(first.__contains__, _SEPARATORS), "\t"), header)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _dialect(head: str, separator: str, header: bool | None, sheet: bool = False) -> Dialect | None:
    rows: dict[int, Row] = {}
    lines, ends = _lines(head), {0: 0}
    with suppress(csv.Error):  # Reading the whole file names the fault.
        for line, end, row in records(lines, separator, comments=not sheet):
            ends[line] = end
            if row and extent(row):
                rows[line] = [cell.strip() for cell in row]
            if len(rows) == SAMPLE_ROWS:
                break
    if not rows:
        return None
    if header is False:
        above: int | None = min(rows) - 1
        names = [f"x{place}" for place in range(max(map(extent, rows.values())))]
    else:
        above, names = _header(rows, lines, ends, separator)
    # Below a lone name, `Route 66` is a cell and not a header.
    if above is None or (separator == " " and above > min(rows) and not _could_be_names(names)):
        return None
    below = [row for line, row in rows.items() if line > above]
    text = lines[ends[max(above - 1, 0)] : ends[max(rows)]]
    if header is not False and _has_row_names(names, below, text[-1], separator):
        names, text = ["", *names], [f"-{separator}", *text]
    return Dialect(separator, above, ends[above], names, below, "".join(text), sheet)


def _header(
    rows: dict[int, Row], lines: list[str], ends: dict[int, int], separator: str
) -> tuple[int | None, Row]:
    """The header's line and its names."""
    first, (top, *others) = min(rows), rows.values()
    quoted = separator == " " and lines[first - 1].startswith('"')
    if quoted and _has_row_names(top, others, lines[ends[max(rows)] - 1], separator):
        return first, top
    prose = {line for line in ends if line and _PROSE.search(lines[ends[line] - 1])}
    names = _commented_names(lines[first - 2], separator) if first > 1 else []
    is_remark = first - 1 in prose and first not in prose
    if len(names) == len(top) and not _could_be_names(top) and not is_remark:
        rows = {first - 1: names} | rows
    line = _header_line(rows, prose)
    return line, rows[line][: extent(rows[line])] if line else []


def _commented_names(line: str, separator: str) -> Row:
    """A header may look like a comment: NumPy writes `# x y`, and people `# of rooms,price`."""
    if not COMMENT.match(line):
        return []
    if separator == " ":
        return line.split()[1:]
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator))]


def _has_row_names(names: Row, rows: list[Row], last_line: str, separator: str) -> bool:
    """R's write.table starts each row with its name, and leaves that column out of the header."""
    if not rows or any(extent(row) != len(names) + 1 for row in rows):
        return False
    if len(set(firsts := [row[0] for row in rows])) < len(rows):
        return False
    if last_line.startswith('"'):
        return True
    counted = firsts == [str(number + 1) for number in range(len(rows))]
    return separator in "\t " and len(names) > 1 and (counted or not any(map(is_number, firsts)))


def _spaced(dialect: Dialect, known: Collection[str]) -> bool:
    """Whether spaces part columns, and not the words of a single one."""
    first = dialect.sample[0] if dialect.names[0] == "x0" and dialect.sample else dialect.names
    rows = [row for row in dialect.sample if len(row) == len(dialect.names)]
    return (
        not any(map(_PUNCTUATED.search, first))
        and " ".join(dialect.names).casefold() not in map(str.casefold, known)
        and len(rows) > 0.6 * len(dialect.sample)
        and not any(is_day(" ".join(row)) for row in rows[:5])
        and (dialect.text.count('"') > 2 * len(rows) or any(map(is_number, chain(*rows))))
    )


def _header_line(rows: dict[int, Row], prose: set[int]) -> int | None:
    """The first row as wide as the data, unless that is a title which holds separators."""
    widths = Counter(map(extent, rows.values()))
    width = max(widths, key=lambda width: (widths[width], width))
    if width == 1 and all(len(row) > 1 for row in rows.values()):
        width = min(max(widths), 2)
    wide = [line for line, row in rows.items() if extent(row) >= width]
    names = [line for line in wide[:-1][:4] or wide if _could_be_names(rows[line])]
    if not names:
        return _header_above(rows, wide[0])
    # A title is set off by a blank line, or reads as prose where the header does not.
    apart = [at for at in names[1:] if at - 1 not in rows or (at - 1 in prose and at not in prose)]
    later_names = (_could_be_names(rows[line]) for line in wide[4:] or wide[-1:])
    return apart[0] if apart and not any(later_names) else names[0]


def _header_above(rows: dict[int, Row], first: int) -> int | None:
    """The first full row holds numbers. Narrower names above it mean that the rows are ragged."""
    above = [line for line in rows if line < first]
    if above and extent(rows[above[-1]]) > 1 and _could_be_names(rows[above[-1]]):
        return above[-1]
    return None if above and all(map(is_number, filter(None, rows[first]))) else first


def _could_be_names(row: Row) -> bool:
    cells = filter(None, row)
    return not any(is_number(cell) or cell.lower() in MISSING or is_day(cell) for cell in cells)


def _fitting(dialect: Dialect) -> int:
    return sum(extent(row) <= len(dialect.names) <= len(row) for row in dialect.sample)


def _agreement(dialect: Dialect) -> tuple[bool, float, int]:
    fitting = _fitting(dialect)
    share = fitting / len(dialect.sample) if dialect.sample else 0.0
    return not any(map(is_number, dialect.names)) and share > 0.5, share, fitting
