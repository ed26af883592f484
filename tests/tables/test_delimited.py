import csv
import io

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from priorfit.errors import PriorfitError
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.tables.read import Reading, read_table
from priorfit.tables.read.unpacking import as_utf8

EXPECTED = {
    "prix unité": [3.5, -4.25, 1250.75, 5.0],
    "store": ["Zürich", "north, upper", "Zürich", 'the "hub"; east'],
    "promo": [1.0, 0.0, 1.0, 0.0],
    "units": [120.0, None, 1430.0, 60.0],
}


def read(text, limits=DEFAULT_LIMITS, **reading):
    return read_table(
        text.encode() if isinstance(text, str) else text, "text/csv", limits, Reading(**reading)
    )


def place(error):
    return error.code, error.errors[0].get("row"), error.errors[0].get("column")


@st.composite
def saved_files(draw, columns=EXPECTED):
    """The same table, as people and programs might save it."""

    def pick(*choices):
        return draw(st.sampled_from(choices))

    separator, mark, pad = pick(",", ";", "\t"), pick(".", ","), pick("", "", " ")
    quote_all, missing, true = draw(st.booleans()), pick("", "NA", "NaN"), pick("TRUE", "True", "1")
    false = {"TRUE": "FALSE", "True": "false", "1": "0"}[true]

    def cell(name, value):
        if value is None:
            return missing
        if name == "promo":
            return true if value else false
        return value if isinstance(value, str) else f"{value:g}".replace(".", mark)

    def line(cells):
        quoted = [
            '"' + text.replace('"', '""') + '"'
            if quote_all or {separator, '"'} & set(text)
            else text
            for text in cells
        ]
        return separator.join(pad + text + pad for text in quoted)

    names = draw(st.permutations(list(columns)))
    rows = zip(*([cell(name, value) for value in columns[name]] for name in names), strict=True)
    empty = separator * (len(names) - 1)
    blanks = st.lists(st.sampled_from(["", " ", empty]), max_size=2)
    lines = list(pick((), (), (f"sep={separator}",)))
    for title in pick((), ("Sales",), ("Sales, week 3; draft",), ("Sales", "Saved 2024-01-05")):
        lines += [line([title]) + empty if draw(st.booleans()) else title, *draw(blanks)]
    trailing = pick("", separator, 2 * separator)
    lines.append(line(names) + pick("", trailing))
    spaced = draw(st.booleans())
    for row in rows:
        lines += [line(row) + trailing, *(draw(blanks) if spaced else ())]
    end = pick("\n", "\r\n", "\r")
    return (end.join(lines) + pick("", end)).encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))


@settings(max_examples=300)
@given(saved_files())
def test_ordinary_files_give_the_clean_result(contents, body):
    assert contents(read(body)) == EXPECTED


TWO_COLUMNS = {"x": [0.5, 1.5, 2.25, 3.0, 7.5, 1.0], "y": [1.5, 3.5, 2.5, 6.5, 0.25, 2.0]}


@settings(max_examples=200)
@given(saved_files(TWO_COLUMNS))
def test_a_title_is_told_from_the_header_of_a_narrow_table(contents, body):
    assert contents(read(body)) == TWO_COLUMNS


@pytest.mark.parametrize("name", ["prostate", "hitters", "insurance"])
def test_real_files_survive_a_european_spreadsheet(public_data, contents, name):
    clean = (public_data / f"{name}.csv").read_text()
    width = clean.partition("\n")[0].count(",")
    european = clean.replace(",", ";").replace(".", ",").replace("\n", ";\r\n")
    saved = contents(read(f"Données{';' * width}\r\n\r\n{european}".encode("cp1252")))
    expected = contents(read(clean))
    for table in saved, expected:
        table.pop("Group", None)
    assert saved == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("x\n1.125\n3\n", {"x": [1.125, 3]}),
        ("x,\n1,\n3,\n", {"x": [1, 3]}),
        ("x,y\n1.5,2.5\nNA,NA\nNaN,nan\n", {"x": [1.5, None, None], "y": [2.5, None, None]}),
        ("x\n1\n\n2\n\n", {"x": [1, None, 2]}),
        ('x\n"a,b"\n"a,b"\n', {"x": ["a,b", "a,b"]}),
        ("x,y\n", {"x": [], "y": []}),
        ("x,y", {"x": [], "y": []}),
        ("x;y\n1;2", {"x": [1], "y": [2]}),
        ("x|y\n1|2\n", {"x": [1], "y": [2]}),
        ("x,y\n1,\n2,\n3,\n", {"x": [1, 2, 3], "y": [None, None, None]}),
        (",x,y\n0,1,2\n1,3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x,,y\n1,,2\n", {"x": [1], "y": [2]}),
        ("y,2020,2021\n1,2,3\n4,5,6\n", {"y": [1, 4], "2020": [2, 5], "2021": [3, 6]}),
        ("x,tags\n1,a;b\n2,a;b\n", {"x": [1, 2], "tags": ["a;b", "a;b"]}),
        ('x,note\n1,"a\nb"\n2,"a\nb"\n', {"x": [1, 2], "note": ["a\nb", "a\nb"]}),
        ('"x\n(m)",y\n1,2\n', {"x\n(m)": [1], "y": [2]}),
        ('x,size\n1,5" pipe\n2,5" pipe\n', {"x": [1, 2], "size": ['5" pipe', '5" pipe']}),
        ("a,b\nu,v\n\nu,v\nu,v\n", {"a": ["u"] * 3, "b": ["v"] * 3}),
        ("x;y\n1,200;2,5\n3;4\n", {"x": [1.2, 3], "y": [2.5, 4]}),
        ("x;y\n1.200,5;2,5\n3.400;4\n", {"x": [1200.5, 3400], "y": [2.5, 4]}),
        ("x;y\n1.200;2.5\n3;4\n", {"x": [1.2, 3], "y": [2.5, 4]}),
        ("x;y\n1 200,5;2\n3;4\n", {"x": [1200.5, 3], "y": [2, 4]}),
        ('x,y\n"1,200.50",2\n"3,400",4\n', {"x": [1200.5, 3400], "y": [2, 4]}),
        ("unit,geo\t2021\nkg,AT\t1.5\nkg,AT\t2\n", {"unit,geo": ["kg,AT"] * 2, "2021": [1.5, 2]}),
        ("unit,geo;2021\nkg,AT;1.5\nkg,AT;2\n", {"unit,geo": ["kg,AT"] * 2, "2021": [1.5, 2]}),
        ("x y\n1 2\n3 4.5\n", {"x": [1, 3], "y": [2, 4.5]}),
        ("   x \t y\n   1   2 \n\n  30 4,5\n", {"x": [1, 30], "y": [2, 4.5]}),
        ("# x y\n1.0e+00 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("full name\nAda King\nAda King\n", {"full name": ["Ada King"] * 2}),
        ("road\nRoute 66\nRoute 66\n", {"road": ["Route 66"] * 2}),
        ("unit price\n1\n2\n", {"unit price": [1, 2]}),
        ('# a, b\n## "c\n#\nx,y\n1,2\n# 7,8\n3,4\n# end', {"x": [1, 3], "y": [2, 4]}),
        ("# a,b,c\n" * 300 + "x;y\n1;2\n", {"x": [1], "y": [2]}),
        ("# one, two\nx\n1\n# gap\n2\n", {"x": [1, 2]}),
        ("# of rooms,y\n1,2\n3,4\n", {"# of rooms": [1, 3], "y": [2, 4]}),
        ("g,y\n#1001,1\n#1001,2\n", {"g": ["#1001"] * 2, "y": [1, 2]}),
        ('g,y\n"a\n# b",1\n"a\n# b",2\n', {"g": ["a\n# b"] * 2, "y": [1, 2]}),
        (
            '"g" "y"\n"1" "a b" 2\n"2" NA NA\n"5" "a" 4\n"6" "a" 4\n',
            {"g": ["a b", None, "a", "a"], "y": [2, None, 4, 4]},
        ),
        ('"x"\n"1" 500\n"2" 700\n', {"x": [500, 700]}),
        ('"x","y"\n"1",5,2\n"2",6,3\n', {"x": [5, 6], "y": [2, 3]}),
        ("x\ty\nu\t5\t2\nv\t6\t3\n", {"x": [5, 6], "y": [2, 3]}),
        (
            '"g","y"\n"NA",1\nNA,2\n"EU",3\n"EU",4\n',
            {"g": ["NA", None, "EU", "EU"], "y": [1, 2, 3, 4]},
        ),
        ('"g","y"\nNA,1\nEU,3\nEU,4\n', {"g": ["NA", "EU", "EU"], "y": [1, 3, 4]}),
        ('g,y\nNA,1\n"a,b",3\n"a,b",4\n', {"g": ["NA", "a,b", "a,b"], "y": [1, 3, 4]}),
        ("x,y\n1,2\n3,4\nSource: survey, 2024\nProvisional\n", {"x": [1, 3], "y": [2, 4]}),
        ("x,y\n1,2\n3,4\n,\nAll figures are provisional,\n", {"x": [1, 3], "y": [2, 4]}),
        ("x,y\r\r\n1,2\r\r\n3,4\r\r\n", {"x": [1, 3], "y": [2, 4]}),
        ("x,y\r1,2\n3,4\r\n5,6", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        ("x,y\n" + "−0.67,<1l\n" * 9, {"x": [-0.67] * 9, "y": ["<1l"] * 9}),
        ("g,y\nShell,1\nShell,2\nTotal,7\n", {"g": ["Shell", "Shell", "Total"], "y": [1, 2, 7]}),
    ],
)
def test_reads(contents, text, expected):
    assert contents(read(text)) == expected


def test_a_late_decimal_is_kept():
    for separator, late in (",", "2.7"), (";", "2,7"):
        table = read(f"x{separator}y\n" + f"1{separator}2\n" * 30_000 + f"{late}{separator}2\n")
        assert table.numbers("x")[-1] == 2.7


def test_late_cells_keep_their_meaning_among_decimals(refusal):
    start = "x;y\n" + "1,5;2\n\n" * 300
    assert read(start + "008,5;2\n").labels("x").levels == ("1.5", "008.5")
    assert place(refusal(read, start + "4kg;2\n")) == ("not_a_number", 301, "x")
    assert place(refusal(read, start + "1.200;2\n")) == ("ambiguous_number", 301, "x")


@pytest.mark.parametrize(
    ("text", "fault", "words"),
    [
        ('x,y\n950,1\n"1,200",2\n', ("ambiguous_number", 2, "x"), "1.2 or 1200"),
        ('x,y\n9.5,1\n"1,200",2\n', ("ambiguous_number", 2, "x"), "1.2 or 1200"),
        ("x;y\n950;1\n1,200;2\n", ("ambiguous_number", 2, "x"), "1.2 or 1200"),
        ("x;y\n950;1\n1.200;2\n", ("ambiguous_number", 2, "x"), "1.2 or 1200"),
        ("x;y\n950;1,5\n1.200;2\n", ("ambiguous_number", 2, "x"), "1.2 or 1200"),
        ("Title\n\nx,y\n1,1\n\n4kg,2\n3,3\n", ("not_a_number", 2, "x"), "line 6"),
        ("x,y\nkg,m\n1,1\n2,2\n", ("not_a_number", 1, "x"), "'kg'"),
        ("g,2020\na,1\na,2\na,tbd\n", ("not_a_number", 3, "2020"), "'tbd'"),
        ("x,y\n1,inf\n", ("not_finite", 1, "y"), "infinite"),
        ("x,y\n1,1e999\n", ("not_finite", 1, "y"), "infinite"),
        ("x,x ,y\n1,2,3\n", ("duplicate_column", None, "x"), "Rename"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", ("ragged_rows", 2, "z"), "line 3"),
        ("x,y\n1,2\n4,5,6\n6,7\n", ("ragged_rows", 2, "y"), "quotes"),
        ("x,y\n1,2\n4,5,6\n", ("ragged_rows", 2, "y"), "quotes"),
        ("x,y\n1,2,3\n4,5,6\n", ("ragged_rows", 1, "y"), "name every column"),
        ("x,y\na,2,3\nb,5,6\n", ("ragged_rows", 1, "y"), "name every column"),
        ("x,y,z\n1,2\n4,5\n", ("ragged_rows", 1, "z"), "lacks"),
        ("x,y,\n1,2,\n4,5,6\n7,8,\n", ("ragged_rows", 2, "y"), "quotes"),
        ("x,y\n1,2\n3,4\nsurvey\n", ("ragged_rows", 3, "y"), "note"),
        ('x,g\n1,a\n2,"b\n3,c\n4,d\n', ("bad_file", 2, None), "quote"),
        ('x,g\n1,"a\n2,b\n3,"c\n4,d\n', ("bad_file", 1, None), "quote"),
        ("x,,y\n1,2,3\n", ("unnamed_column", None, None), "Column 2"),
        ("g,y\na,1\na,2\nTotal,3\n", ("totals_row", 3, "g"), "Remove"),
    ],
)
def test_faults_name_their_place_and_mend(refusal, text, fault, words):
    error = refusal(read, text)
    assert place(error) == fault
    assert words in error.detail


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "workbook"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not text"),
        (b"", "empty"),
        (b" \n,,\n", "empty"),
    ],
)
def test_other_files_are_named(refusal, body, words):
    assert words in refusal(read, body).detail


@pytest.mark.parametrize("text", ["1,2.5\n3,4\n", "1;2,5\n3;4\n", "# note\n\n 1  2.5\n 3  4\n"])
def test_a_file_without_a_header(contents, refusal, text):
    assert "header=false" in refusal(read, text).detail
    assert contents(read(text, header=False)) == {"x0": [1, 3], "x1": [2.5, 4]}
    assert read(text, header=True).rows == 1


def test_without_a_header_the_first_row_is_data_whatever_it_holds(contents):
    assert contents(read("a,\na,2\na,3\n", header=False)) == {"x0": ["a"] * 3, "x1": [None, 2, 3]}


@pytest.mark.parametrize("codec", ["cp1250", "ISO-8859-2", "utf-16-le", "UTF8", "utf-8-sig"])
def test_a_stated_encoding(codec):
    assert read("Łódź,y\n1,2\n".encode(codec), encoding=codec).names == ("Łódź", "y")


@pytest.mark.parametrize("codec", ["utf-8", "klingon", "zlib"])
def test_a_wrong_encoding_is_named(refusal, codec):
    assert codec in refusal(read, "é,y\n1,2\n".encode("cp1252"), encoding=codec).detail


@given(st.text(st.characters(categories=["L", "S"], exclude_characters="|"), min_size=1))
def test_utf_8_is_never_taken_for_another_encoding(word):
    assert as_utf8(word.encode()) == word.encode()


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x,y\n1,2\n,\n\n3,4\n,\n\n", [1, None, 3]),
        ("x,y\n,\n# note\n3,4\n", [None, 3]),
        ("x\n\n1\n\n2\n", [None, 1, None, 2]),
        ("g,x\na,1\na,2\na,4\nTotal,7\n", [1, 2, 4, 7]),
    ],
)
def test_a_question_keeps_every_row_in_its_place(contents, text, x):
    assert contents(read(text, every_row=True))["x"] == x


@pytest.mark.parametrize(
    ("end", "warned"), [(",\n", 1), ('"",""\r\n,\n\n', 1), ("\n\n", 0), ("", 0)]
)
def test_a_question_is_told_of_empty_rows_at_its_end(end, warned):
    table = read("x,y\n1,2\n3,\n" + end, every_row=True)
    assert table.rows == 2
    assert [warning["code"] for warning in table.warnings] == ["blank_rows"] * warned


def test_a_model_s_one_column_is_not_split_at_its_space():
    text = "age group\nUnder 18\nOver 65\n"
    assert read(text, columns=["age group"]).names == ("age group",)
    assert read(text, columns=["group"]).names == ("age", "group")


def test_twin_headers_matter_only_when_used():
    assert read("note,note,y\na,b,3\n").numbers("y").tolist() == [3]


def test_limits(refusal):
    assert read("a,b\n" + "1,2\n" * 5, Limits(max_cells=10)).rows == 5
    assert refusal(read, "a,b\n" + "1,2\n" * 6, Limits(max_cells=10)).status == 413
    assert refusal(read, "a," * 200_000 + "\n1").code == "too_many_columns"


@settings(max_examples=400)
@given(st.text('ab1.,;\t"\n\r -é', max_size=40))
def test_any_text_is_read_or_refused_and_no_number_is_lost(contents, text):
    try:
        table = read("x,y\n1,2\n3,4\n5,6\n7,8\n" + text)
        columns = contents(table)
    except PriorfitError as error:
        assert error.status == 422  # noqa: PT017
        return
    records = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    assume(not table.warnings)  # A footnote is no row.
    assert list(columns) == ["x", "y"]
    assert table.rows == 4 + sum(any(cell.strip() for cell in row) for row in records)


@settings(max_examples=400)
@given(st.text('ab1.,;\t"\n\r -é', max_size=30).map(str.encode) | st.binary(max_size=30))
def test_any_bytes_are_read_or_refused(contents, body):
    try:
        table = read(body)
        assert {len(values) for values in contents(table).values()} <= {table.rows}
    except PriorfitError as error:
        assert error.status == 422  # noqa: PT017
