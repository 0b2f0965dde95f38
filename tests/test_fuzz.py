"""The parsers that need no JVM, on generated and truncated files."""

import contextlib
import gzip

import gwas_layouts as layouts
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from parsers import parse_sumstats_rows

from hail_xpblup.errors import InputError
from hail_xpblup.formats import declarations
from hail_xpblup.formats.phenotype_values import CellError, parse_column
from hail_xpblup.formats.phenotypes import read_sample_ids, read_sample_table, read_variant_ids

seeded = settings(max_examples=50, derandomize=True, database=None, deadline=None)

GWAS = layouts.example(8)
LAYOUTS = [name for name in layouts.LAYOUTS if name != "vcf"]
TITLES = ["", "Results", "SNP and P", "Sample ID list", "# rsid is from dbSNP", "#note=1, 2; 3", "Study 7"]
WORDS = "IID FID s SNP P A1 A2 BETA N chr pos rs1 rs2 p1 p2 007 7 0 1 2 -9 1.5 1,5 1e9 NA A EA Total ² é"
scraps = st.lists(st.sampled_from([*WORDS.split(), *'\n\n\n\r\t\t  ,;|"#\0\ufeff\x0c\x85']), max_size=40).map(
    "".join
)
contents = st.one_of(scraps.map(str.encode), st.binary(max_size=40))


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")

    def write(content, name="file.txt"):
        (directory / name).write_bytes(content)
        return directory / name

    return write


@st.composite
def draw_saved_file(draw, rows):
    """Draw a file of the header and `rows`, in a random dialect."""
    separator = draw(st.sampled_from(["\t", ",", ";", "|", " ", "   ", ", "]))
    quote, case = draw(st.sampled_from(["", '"'])), draw(st.sampled_from([str, str.upper, str.lower]))
    margin = draw(st.sampled_from(["", separator]))
    cells = [list(map(case, rows[0])), *rows[1:]]
    lines = [separator.join(f"{quote}{cell}{quote}" for cell in row) + margin for row in cells]
    for filler in draw(st.lists(st.sampled_from(["", separator * 2, "# checked by ID"]), max_size=2)):
        lines.insert(draw(st.integers(1, len(lines))), filler)
    lines = [*draw(st.lists(st.sampled_from(TITLES), max_size=2)), *lines, ""]
    return (
        draw(st.sampled_from(["\n", "\r\n", "\r"]))
        .join(lines)
        .encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))
    )


@seeded
@given(st.sampled_from(LAYOUTS), st.data())
def test_parse_sumstats_ignores_how_the_file_is_saved(write, layout, data):
    table = layouts.table(GWAS, layout).astype(str).replace("", "NA")
    rows = [list(table), *([cell.partition(",")[0] for cell in row] for row in table.to_numpy())]
    options = layouts.OPTIONS.get(layout, {})
    expected = parse_sumstats_rows(write("".join("\t".join(row) + "\n" for row in rows).encode()), **options)
    assert [row.p_value for row in expected[0]] == pytest.approx(GWAS.p.tolist())
    assert parse_sumstats_rows(write(data.draw(draw_saved_file(rows))), **options) == expected


@seeded
@given(st.lists(st.floats(-5, 1e6), min_size=4, max_size=8), st.booleans(), st.booleans(), st.data())
def test_read_sample_table_ignores_how_the_file_is_saved(write, values, has_family, are_known, data):
    ids = [f"p{i}" for i in range(len(values))]
    rows = [["FID", "IID", "y"], *(["f", s, repr(y)] for s, y in zip(ids, values, strict=True))]
    path = write(data.draw(draw_saved_file([row[not has_family :] for row in rows])))
    known_ids = ids if are_known else None
    frame = read_sample_table(path, known_ids=known_ids)
    assert (frame.index.tolist(), frame.to_numpy().tolist()) == (ids, [[y] for y in values])
    assert read_sample_ids(path, known_ids=known_ids) == ids


@contextlib.contextmanager
def allow_rejection(error_type, *, unless):
    """Generated input may be rejected, but not input that is known to be valid."""
    try:
        yield
    except error_type:
        if unless:
            raise


VALID_CONTENT = b"IID SNP P\np1 rs1 0.5\np2 rs2 0.25\n007 rs3 1e-9\n"


@seeded
@given(contents, st.sampled_from([None, ["p1", "p2", "007"]]))
@example(VALID_CONTENT, None)
@example(VALID_CONTENT, ["p1", "p2", "007"])
def test_readers_parse_or_reject_any_file(write, content, known_ids):
    path, is_valid = write(content), content == VALID_CONTENT
    with allow_rejection(InputError, unless=is_valid):
        frame = read_sample_table(path, known_ids=known_ids)
        assert frame.index.is_unique and all(frame.index)
        assert not is_valid or frame.P.to_dict() == {"p1": 0.5, "p2": 0.25, "007": 1e-9}
    with allow_rejection(InputError, unless=is_valid):
        sample_ids = read_sample_ids(path, known_ids=known_ids)
        assert sample_ids == ["p1", "p2", "007"] if is_valid else all(sample_ids)
    with allow_rejection(InputError, unless=is_valid):
        variant_ids = read_variant_ids(path)
        assert variant_ids == ["rs1", "rs2", "rs3"] if is_valid else all(variant_ids)
    with allow_rejection(InputError, unless=is_valid):
        p_values = [row.p_value for row in parse_sumstats_rows(path)[0]]
        assert p_values == [0.5, 0.25, 1e-9] if is_valid else all(0 <= p <= 1 for p in p_values)


VALID_CELLS = ["12", "-1.5", "NA", "1e3"]


@seeded
@given(st.lists(st.text("0123456789.,-+eE −'NA", max_size=6), min_size=1, max_size=4), st.booleans())
@example(VALID_CELLS, False)
def test_parse_column_numbers_are_finite_and_integers_keep_their_value(cells, semicolons):
    cells = [cell.strip() for cell in cells]
    with allow_rejection(CellError, unless=cells == VALID_CELLS):
        values = parse_column(cells, categorical=False, missing=["NA"], semicolons=semicolons)
        assert len(values) == len(cells)
        if cells == VALID_CELLS:
            np.testing.assert_array_equal(values, [12, -1.5, np.nan, 1000])
        if values.dtype == float:
            assert not np.isinf(values).any()
            assert all(
                value == int(cell) for cell, value in zip(cells, values, strict=True) if cell.isdecimal()
            )


VALID_METADATA = ["genome_assembly: GRCh38\n", "samples:\n", "- sample_size: 12\n"]


@seeded
@given(st.lists(st.sampled_from(["genome_assembly:", "samples:", "sample_size:", "12", *"\n\n  -[]{}?'\0é"])))
@example(VALID_METADATA)
def test_parse_ssf_metadata_parses_or_rejects_any_text(pieces):
    with allow_rejection(InputError, unless=pieces == VALID_METADATA):
        declared = declarations.parse_ssf_metadata("".join(pieces).encode(), "meta.yaml")
        assert isinstance(declared.build, str | None)
        assert declared.study_size is None or declared.study_size > 0
        assert pieces != VALID_METADATA or declared == declarations.StudyMetadata("GRCh38", 12)


TABLE = b"IID SNP P\n" + b"".join(b"person%d rs%d 0.%d25\n" % (i, i, i) for i in range(30))


@pytest.mark.parametrize("compress", [gzip.compress, layouts.bgzip])
def test_read_variant_ids_rejects_every_truncation_of_a_compressed_file(write, compress):
    content = compress(TABLE)
    assert len(read_variant_ids(write(content, "whole.gz"))) == 30
    for size in range(1, len(content)):
        with pytest.raises(InputError, match="truncated"):
            read_variant_ids(write(content[:size], "cut.gz"))


def test_read_sample_table_rejects_or_reports_a_truncated_line(write, capsys):
    for size in range(len(TABLE) - 45, len(TABLE) + 1):
        content = TABLE[:size]
        is_terminated = content.endswith(b"\n")
        with allow_rejection(InputError, unless=is_terminated or TABLE[size] == ord("\n")):
            frame = read_sample_table(write(content), columns="P")
            assert frame.P.tolist()[:-1] == [float(f"0.{i}25") for i in range(len(frame) - 1)]
            assert ("may be truncated" in capsys.readouterr().err) != is_terminated
        capsys.readouterr()


def test_parse_sumstats_large_file_without_a_final_line_break(write):
    content = b"SNP P\n" + b"\n".join(b"rs%020d 0.5" % i for i in range(40_000))
    assert len(parse_sumstats_rows(write(content))[0]) == 40_000
    with pytest.raises(InputError, match="truncated"):
        parse_sumstats_rows(write(content[:-4]))


def test_read_sample_table_skips_titles_as_wide_as_the_table(write):
    path = write(b"Sample ID list\nSNP and P\nFID IID y\nf p0 0.5\nf p1 1.5\n")
    assert read_sample_table(path)["y"].to_dict() == {"p0": 0.5, "p1": 1.5}
