"""The parser that all readers of delimited text share."""

import csv
import gzip
import io

import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

from hail_xpblup.errors import InputError
from hail_xpblup.formats.text import (
    decoding,
    escape_formula,
    escape_formulas,
    open_delimited_file,
    parse_numbers,
    reader,
)

NAMES = {"snp", "a1", "beta"}
ROWS = [("rs1", "A", "0.5"), ("rs2", "C", "-1")]


def open_content(directory, content):
    path = directory / "table.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_delimited_file(path, NAMES)


def read_rows(directory, content):
    file = open_content(directory, content)
    return file.read_columns(file.names.index(name) for name in ("SNP", "A1", "BETA")).drop("line").rows()


@pytest.mark.parametrize(
    "content",
    [
        "SNP\tA1\tBETA\nrs1\tA\t0.5\nrs2\tC\t-1",
        "SNP,A1,BETA,,\r\nrs1, A ,0.5,,\r\n,,,,\r\nrs2,C,-1,,\r\n",
        "Title\r\rSNP;A1;BETA\rrs1;A;0.5\r# note\rTitle\rSNP;A1;BETA\rrs2;C;-1\r",
        "  SNP  A1   BETA \n  rs1   A    0.5 \n  rs2 \t C     -1 \n",
        '"SNP" "A1" "BETA"\n"1" "rs1" "A" 0.5\n"2" "rs2" "C" -1\n',
        "SNP\tA1\tBETA\n7\trs1\tA\t0.5\n3\trs2\tC\t-1\n",
        '"","SNP","A1","BETA"\n"1","rs1","A",0.5\n"2","rs2","C",-1\n',
        'SNP,note,A1,BETA\nrs1,"a, ""b""\nc",A,0.5\nrs2,5\'10",C,-1\n',
        "```csv\nSNP,A1,BETA\nrs1,A,0.5\nrs2,C,-1\n```\n",
        'SNP note A1 BETA\nrs1 "a b" A 0.5\nrs2 "" C -1\n',
        pytest.param("##contig=<ID=1>\n" * 5000 + "#SNP|A1|BETA\nrs1|A|0.5\nrs2|C|-1\n", id="metadata"),
        pytest.param(gzip.compress(b"SNP A1 BETA\nrs1 A 0.5\n") + gzip.compress(b"rs2 C -1\n"), id="gzip"),
    ],
)
@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
def test_read_columns_gives_the_same_rows_in_every_dialect(tmp_path, monkeypatch, content, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", max(block_bytes, len(content) // 10))
    assert read_rows(tmp_path, content) == ROWS


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(
        st.lists(
            st.sampled_from(["rs1", "A", "0.5", "rs2", "", "SNP", "#", " ", "'=", '"']),
            min_size=2,
            max_size=4,
        )
        | st.just(["rs3", "C", "1"])
        | st.just(["SNP", "A1", "BETA"]),
        max_size=5,
    ),
    separator=st.sampled_from("\t, "),
)
def test_plain_blocks_give_the_rows_and_errors_of_the_general_parser(tmp_path_factory, rows, separator):
    rows = [["SNP", "A1", "BETA"], *[["rs0", "G", "2"]] * 12, *rows]
    path = tmp_path_factory.getbasetemp() / "plain.txt"
    path.write_text("".join(separator.join(row) + "\n" for row in rows[:13]))
    file = open_delimited_file(path, NAMES)
    path.write_text("".join(separator.join(row) + "\n" for row in rows))

    def read_or_fail():
        try:
            return file.read_columns([2, 1]).rows()
        except InputError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "BLOCK_BYTES", 60)
        actual = read_or_fail()
        patch.setattr(reader, "split_plain_text", lambda *_: None)
        assert actual == read_or_fail()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["é", "Zürich", "São Tomé ±µ", "SÃO¤§"])
def test_read_columns_decodes_a_character_after_the_first_block(tmp_path, monkeypatch, encoding, text):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 256)
    content = "SNP,A1,BETA\r\n" + "rs1,A,1\r\n" * 100 + f"{text},A,1\r\n"
    assert read_rows(tmp_path, content.encode(encoding))[-1] == (text, "A", "1")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    cells=st.lists(st.text("a,;\t\n\"'=-é日😀 ", max_size=6).map(str.strip), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
)
def test_read_columns_reverses_csv_writer_and_escape_formula(tmp_path_factory, cells, separator):
    expected = [("rs1", cell, "1") for cell in cells]
    text = io.StringIO()
    rows = [[escape_formula(cell) for cell in row] for row in expected]
    csv.writer(text, delimiter=separator).writerows([("SNP", "A1", "BETA"), *rows])
    assert read_rows(tmp_path_factory.mktemp("csv"), text.getvalue()) == expected


def test_open_delimited_file_rejects_mixed_encodings(tmp_path):
    with pytest.raises(InputError, match="throughout"):
        open_content(tmp_path, "SNP\nZürich\n".encode() + "Zürich\n".encode("cp1252"))


def test_escape_formulas_agrees_with_escape_formula():
    texts = ["=1+1", "+a", "-a", "@a", "'=a", "a=1", "'a"]
    expected = ["'=1+1", "'+a", "'-a", "'@a", "''=a", "a=1", "'a"]
    assert list(map(escape_formula, texts)) == expected
    assert pl.select(escape_formulas(pl.lit(pl.Series(texts)))).to_series().to_list() == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("rs2,C\n", r"line 3: 2 cell\(s\)"),
        ("rs2,C,1,2\n", r"line 3: 4 cell\(s\)"),
        ("rs2,C", "line 3: .* truncated"),
        ('rs2,"C,1\nrs3,A,1\n', "line 3: a quoted cell"),
        ('rs2,"C"x,1\n', "line 3: a quoted cell"),
        ("rs2,\0,1\n", "not UTF-8"),
    ],
)
def test_read_columns_rejects_malformed_rows(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, f"SNP,A1,BETA\nrs1,A,1\n{rows}")


def test_read_batches_pads_short_rows_except_an_unterminated_one(tmp_path):
    file = open_content(tmp_path, "#key=value\nSNP,A1,BETA\nrs1,A,1\n#NA,C\n")
    assert file.preamble == ["#key=value"]
    assert pl.concat(file.read_batches([0, 2], min_cells=2)).rows() == [(3, "rs1", "1"), (4, "#NA", "")]
    with pytest.raises(InputError, match="truncated"):
        list(open_content(tmp_path, "SNP,A1,BETA\nrs1,A,1\nrs2,C").read_batches([0], min_cells=2))


@pytest.mark.parametrize(
    ("decimal_comma", "expected"),
    [
        (False, "[1.234, nan, -0.002, None, None, None, nan, inf]"),
        (True, "[nan, 0.5, -0.002, None, None, None, nan, inf]"),
    ],
)
def test_parse_numbers_separates_missing_tokens_from_invalid_text(decimal_comma, expected):
    cells = pl.DataFrame({"cell": ["1.234", "0,5", "−2e−3", "#N/A", "NaN", "", "abc", "Inf"]})
    values = cells.select(parse_numbers(pl.col("cell"), decimal_comma=decimal_comma)).to_series()
    assert str(values.to_list()) == expected
