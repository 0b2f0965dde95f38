import contextlib
import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hail_xpblup as xp
from hail_xpblup.formats.id_lists import read_sample_ids, read_variant_ids
from hail_xpblup.formats.phenotypes import read_sample_table
from hail_xpblup.samples.status_coding import check_status_coding

IDS = ["007", "012", "130"]


@pytest.fixture
def write(tmp_path):
    def write(content, name="people.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def column(write):
    """The values of a column that is written as `cells`."""

    def column(cells, separator="\t", **options):
        text = f"IID{separator}y\n" + "".join(f"p{i}{separator}{cell}\n" for i, cell in enumerate(cells))
        return read_sample_table(write(text), **options).y.tolist()

    return column


LAYOUTS = {
    "plink": "FID IID y\nf 007 1.5\nf 012 NA\ng 130 -2\n",
    "plink 2": "#IID\ty\n007\t1.5\n012\t-9\n130\t-2\n",
    "psam": "##note\n#FID\tIID\tPAT\tMAT\ty\nf\t007\t0\t0\t1.5\nf\t012\t0\t0\tNA\ng\t130\t0\t0\t-2\n",
    "no header": "007 007 1.5\n012 012 NA\n130 130 -2\n",
    "no header, one family": "0 007 1.5\n0 012 NA\n0 130 -2\n",
    "no header, no FID": "007\t1.5\n012\t\n130\t-2",
    "tabs and spaces": "FID IID\ty\nf 007\t1.5\nf 012\tNA\ng 130\t-2\n",
    "aligned": "  IID \t\t y\n  007\t1.5\n  012\t.\n  130\t-2\n",
    "spreadsheet": '\ufeffSamples,,\r\n,,\r\n"Sample ID",y,\r\n007,1.5,\r\n012,#N/A,\r\n130,-2,\r\n,,\r\n',
    "european": "sep=;\neid;y\n007;1,5\n012;\n130;-2\n",
    "decimal commas and spaces": "FID IID y\nf 007 1,5\nf 012 NA\ng 130 −2,0\n",
    "title as wide as the table": "Sample list\nIID y\n007 1.5\n012 NA\n130 -2\n",
    "ID last": "y, person_id\n1.5, 007\nNaN, 012\n-2, 130\n",
    "own names": "line,y\n007,1.5\n012,NA\n130,-2\n",
    "own names under a title": "Field trial\n\nline,y\n007,1.5\n012,NA\n130,-2\n",
    "write.csv": '"","s","y"\n"1","007",1.5\n"2","012",NA\n"3","130",-2\n',
    "write.table": '"IID" "y"\n"1" "007" 1.5\n"2" "012" NA\n"3" "130" -2\n',
    "write.table without quotes": "IID y\n1 007 1.5\n2 012 NA\n3 130 -2\n",
    "row names": '"y"\n"007" 1.5\n"012" NA\n"130" -2\n',
    "joined files": "IID y\n007 1.5\nIID y\n012 NA\n# checked\n130 -2\n",
    "a note that names a column": "FID IID y\n# checked by ID\nf 007 1.5\nf 012 NA\ng 130 -2\n",
    "the same, and no header": "# checked by ID\nf 007 1.5\nf 012 NA\nf 130 -2\n",
    "totals": "FID,IID,y\nf,007,1.5\nf,012,\ng,130,-2\nTotal,,-0.5\n,Mean,-0.25\n",
    "fam": "f 007 0 0 1 1.5\nf 012 0 0 2 -9\ng 130 0 0 0 -2\n",
}


@pytest.mark.parametrize("known_ids", [None, [*IDS, "999"]])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_sample_table_is_independent_of_layout(write, layout, known_ids):
    frame = read_sample_table(write(LAYOUTS[layout]), known_ids=known_ids)
    assert frame.index.tolist() == IDS
    np.testing.assert_array_equal(frame.to_numpy(), [[1.5], [np.nan], [-2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no samples"),
        ("IID y\n", "no samples"),
        ("IID\nsecret\n", "no values"),
        ("IID y\nsecret 1\nb 2\nsecret 3\n", "line 4.*duplicate.*line 2"),
        ("IID y\na 1\n\nb secret\nc 3\n", "line 4, column 'y': text"),
        ("IID y z\na 1 2\nsecret 3\nc 4 5\n", "line 3: 2 cell"),
        ("secret 1\nb 2 3\nc 4 5\nd 6 7\n", "line 1: 2 cell"),
        ("FID,IID,y\na,a,1,5\nb,b,2,5\n", "line 2: 4 cell"),
        ("IID,y\na,1\n,2\n", "line 3.*empty"),
        ('IID,y,note\na,1,"secret\nb,2,x\n', "line 2.*quote"),
        ("IID,y\n1.23457E+11,1\n", "rounded"),
        ("p1 secret\np2 2\np3 3\n", "line 1.*text"),
        ("IID y y\na 1 2\n", "two columns"),
        ("1 11 5\n2 12 6\n3 13 7\n", "id_column"),
        ("IID,y\na,1\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_read_sample_table_errors_omit_sample_data(write, content, message):
    with pytest.raises(xp.InputError, match=message) as error:
        read_sample_table(write(content))
    assert "secret" not in str(error.value)


def test_read_sample_table_compressed_and_absent_files(write, tmp_path):
    packed = gzip.compress(LAYOUTS["plink"].encode())
    assert read_sample_table(write(packed, "y.gz")).index.tolist() == IDS
    for path in (write(packed[:-9], "cut.gz"), tmp_path / "absent", tmp_path):
        with pytest.raises(xp.InputError):
            read_sample_table(path)


def test_read_sample_table_infers_id_column_from_known_ids(write):
    path = write("1 11 5\n2 12 6\n3 13 7\n")
    assert read_sample_table(path, known_ids=["12", "13", "14"]).shape == (3, 1)
    assert read_sample_table(path, known_ids=["2", "3"]).shape == (3, 2)
    assert read_sample_table(path, id_column=2).index.tolist() == ["11", "12", "13"]
    path = write("eid,sample_id,y\n1,a,5\n2,b,6\n")
    assert read_sample_table(path, known_ids=["a", "b"]).y.to_dict() == {"a": 5, "b": 6}
    with pytest.raises(xp.InputError, match="no samples in common"):
        read_sample_table(path, known_ids=["c"])
    path = write("row,animal,y\n1,3,5\n2,1,6\n3,2,7\n")
    with pytest.raises(xp.InputError, match="could each"):
        read_sample_table(path, known_ids=["1", "2", "3"])
    assert read_sample_table(path, id_column="Animal").y["3"] == 5


@pytest.mark.parametrize("header", ["", "IID role y\n", "sample role y\n"])
def test_read_sample_table_distinguishes_category_from_header(write, header):
    frame = read_sample_table(write(header + "a1 subject NA\na2 S 2\na3 subject 3\na4 subject 4\n"))
    assert frame.iloc[:, 0].to_dict() == {"a1": "subject", "a2": "S", "a3": "subject", "a4": "subject"}


def test_read_sample_table_does_not_substitute_fid_for_iid(write):
    with pytest.raises(xp.InputError, match="could each"):
        read_sample_ids(write("1 901\n2 902\n"), known_ids=["1", "2", "3"])


def test_read_sample_table_accepts_spaces_in_ids(write):
    path = write("IRGC 1\t5\nIRGC 2\t6\n")
    assert read_sample_table(path, known_ids=["IRGC 2"]).index.tolist() == ["IRGC 1", "IRGC 2"]
    assert read_sample_ids(write("IRGC 1\nIRGC 2\n"), known_ids=["IRGC 2"]) == ["IRGC 1", "IRGC 2"]


def test_read_sample_table_restores_numeric_ids(write):
    assert read_sample_table(write("s,y\n7,1\n12.0,2\n130,3\n"), known_ids=IDS).index.tolist() == IDS
    assert read_sample_table(write("s,y\n7.0,1\n12.0,2\n")).index.tolist() == ["7", "12"]
    assert read_sample_table(write("s,y\n7,1\n012,2\n"), known_ids=IDS).index.tolist() == ["7", "012"]
    with pytest.raises(xp.InputError, match="leading zeros"):
        read_sample_table(write("s,y\n7,1\n"), known_ids=["07", "007"])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["TRUE", "false", "NA"], {}, [1, 0, np.nan]),
        (["Case", "control"], {}, [1, 0]),
        (["1,234.5", "2e1", "+.5"], {}, [1234.5, 20, 0.5]),
        (["1.234,5", "1 000"], {}, [1234.5, 1000]),
        (["1,234", "2,345"], {"separator": ";"}, [1.234, 2.345]),
        (["1.234", "2.345"], {"separator": ";"}, [1.234, 2.345]),
        (["170", "-9.0", "-999", "-"], {}, [170, np.nan, np.nan, np.nan]),
        (["-12", "-9", "3"], {"missing": "NA"}, [-12, -9, 3]),
        (["-12", "-9.0", "refused"], {"missing": ["-9", "Refused"]}, [-12, np.nan, np.nan]),
        (["0", "1", "2"], {}, [0, 1, 2]),
        (["New York", " new  york ", "None", "NA", "-9"], {}, ["New York", "New York", "None", None, None]),
        (["M", "-9", "-9"], {}, ["M", None, None]),
        (["F", "f"], {}, ["F", "F"]),
        (["40-49", "50-59"] * 3, {}, ["40-49", "50-59"] * 3),
        (["1", "1.0", "2b"], {"categorical": "Y"}, ["1", "1", "2b"]),
    ],
)
def test_read_sample_table_parses_values(column, cells, options, expected):
    np.testing.assert_equal(column(cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["-8", "-9", "3"], "line 3.*may be real"),
        (["1,234", "987"], "decimals or thousands"),
        (["1.5", "2.5", "3,5"], "line 4.*mixes"),
        (["1", "2", "inf"], "line 4"),
        (["1", "2", "1e999"], "line 4"),
        (["1", "2", "1_0"], "line 4"),
        (["<LOD", "<LOD", "0.5"], "line 4"),
        (["TRUE", "FALSE", "TRUE", "maybe"], "line 5"),
        (["170 cm", "182 cm"], "units"),
        (["2020-01-02", "2021-03-04"], "dates"),
    ],
)
def test_read_sample_table_rejects_ambiguous_values(column, cells, message):
    with pytest.raises(xp.InputError, match=message):
        column(cells)


def test_read_sample_table_zero_is_missing_only_in_fam_status(write):
    def phenotype(values):
        text = "".join(f"f p{i} dad mum 1 {value}\n" for i, value in enumerate(values))
        return read_sample_table(write(text, "cohort.fam")).phenotype.tolist()

    np.testing.assert_equal(phenotype([1, 2, 0, -9]), [1, 2, np.nan, np.nan])
    np.testing.assert_equal(phenotype([1, 0, -9]), [1, 0, np.nan])
    np.testing.assert_equal(phenotype([1.5, 0, -8, -9]), [1.5, 0, -8, np.nan])


def test_read_sample_table_ignores_unselected_columns(write):
    path = write("IID LDL bad age\na 1 2 40\nb 2 ?? 50\n")
    assert read_sample_table(path, columns=["AGE", "ldl"]).columns.tolist() == ["age", "LDL"]
    with pytest.raises(xp.InputError, match=r"no column 'hdl'.*LDL, bad, age"):
        read_sample_table(path, columns="hdl")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_readers_keep_intact_rows_of_corrupted_files(write, layout):
    rng = np.random.default_rng(1)
    text = LAYOUTS[layout]
    for _ in range(4):
        characters = list(text)
        for index in rng.integers(len(text), size=3):
            characters[index] = rng.choice(["", *'\n\t ,;"#.-0e²'])
        path = write("".join(characters[: rng.integers(2 * len(text))]))
        for known_ids in (None, IDS):
            for read in (read_sample_table, read_sample_ids):
                with contextlib.suppress(xp.InputError):
                    read(path, known_ids=known_ids)
        with contextlib.suppress(xp.InputError):
            read_variant_ids(path)
    # Damage inside a comment must parse.
    frame = read_sample_table(write(text + '\n# a, b; "c\t²\n'), known_ids=IDS)
    assert frame.iloc[:, 0].dropna().to_dict() == {"007": 1.5, "130": -2}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_read_sample_table_decodes_spreadsheet_encodings(write, encoding):
    frame = read_sample_table(write("IID;Größe;site\r\nJosé;1,5;Zürich\r\n".encode(encoding)))
    assert frame.to_dict() == {"Größe": {"José": 1.5}, "site": {"José": "Zürich"}}


def test_read_sample_table_reads_a_large_file_without_a_final_line_break(write):
    text = "IID y z\n" + "\n".join(f"p{i} {i} 0.5" for i in range(80_000))
    assert read_sample_table(write(text)).y.iloc[-1] == 79_999
    with pytest.raises(xp.InputError, match=r"line 80001: .* truncated"):
        read_sample_table(write(text[:-4]))


@pytest.mark.parametrize("are_ids_known", [False, True])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["99999", "1e+05", "1.2e+07"], ["99999", "100000", "12000000"]),
        (["#1", "a2", "#b"], ["#1", "a2", "#b"]),
        (["#1", "#2", "#3"], ["#1", "#2", "#3"]),
        (["'=1+1", "'-7", "'@a"], ["=1+1", "-7", "@a"]),
    ],
)
def test_read_sample_table_keeps_unusual_ids(write, cells, expected, are_ids_known):
    text = "s\tscore\n# a\tcomment\n#checked\n" + "".join(f"{cell}\t0.5\n" for cell in cells)
    assert (
        read_sample_table(write(text), known_ids=expected if are_ids_known else None).index.tolist()
        == expected
    )


def test_read_sample_table_equates_unicode_forms(write):
    text = "IID,région\na,Orléans\n" + unicodedata.normalize("NFD", "José,Orléans\n")
    frame = read_sample_table(
        write(text), known_ids=["a", "José"], columns=unicodedata.normalize("NFD", "région")
    )
    assert frame.to_dict() == {"région": {"a": "Orléans", "José": "Orléans"}}


STATUS_TABLE = "sample_id,status,smoking\na,0,0\nb,1,1\nc,2,2\nd,-9,0\n"


@pytest.mark.parametrize(
    ("missing", "expected"),
    [("status=0", [-1, 1, 2, -1]), ("Status=NA", [0, 1, 2, -1]), (["other=1"], None), (None, None)],
)
def test_check_status_coding_asks_unless_missing_answers(write, missing, expected):
    frame = read_sample_table(write(STATUS_TABLE), missing=missing)
    assert frame.smoking.tolist() == [0, 1, 2, 0]
    values = frame.status.astype(float)
    if expected is None:
        with pytest.raises(xp.InputError, match=r"missing='status=0'.*missing='status=NA'"):
            check_status_coding("status", frame.status, values)
    else:
        check_status_coding("status", frame.status, values)
        assert values.fillna(-1).tolist() == expected


def test_import_phenotypes_declares_a_real_zero_by_type(hl, write):
    ht = xp.import_phenotypes(write(STATUS_TABLE), missing="status=NA")
    values = pd.Series(ht.status.collect(), dtype=float)
    np.testing.assert_array_equal(values, [0, 1, 2, np.nan])
    check_status_coding("status", ht[ht.s].status, values)
    with pytest.raises(xp.InputError, match="0, 1 and 2"):
        check_status_coding("smoking", ht.smoking, values)


@pytest.mark.parametrize("known_ids", [None, IDS])
@pytest.mark.parametrize(
    "content",
    [
        "007\n012\n\n130\n007\n",
        "People to keep\n#IID\n007\n012\n130\n",
        "1 007\n2 012\n3 130\n",
        "FID,IID\r\nf,007\r\nf,012\r\ng,130\r\n",
        "007,\n012,\n130,\n",
        LAYOUTS["fam"],
    ],
)
def test_read_sample_ids_layouts(write, content, known_ids):
    assert read_sample_ids(write(content), known_ids=known_ids) == IDS


@pytest.mark.parametrize(
    "content",
    [
        "rs1\nrs2\r\n\nrs1\n",
        "rs1,\nrs2,\n",
        '\ufeff"SNP"\n"rs1"\n"rs2"\n',
        "rs1 rs2\n",
        "rs1, rs2\n",
        "##source=plink\n#CHROM\tPOS\tID\n1\t5\trs1\n1\t6\t.\n1\t7\trs2\n",
        "1 rs1 0 5 A G\n1 rs2 0 7 C T\n",
    ],
)
def test_read_variant_ids_layouts(write, content):
    assert read_variant_ids(write(content)) == ["rs1", "rs2"]


@pytest.mark.parametrize("read", [read_sample_ids, read_variant_ids])
def test_id_list_readers_report_an_empty_list(write, capsys, read):
    assert read(write("")) == []
    assert "lists no IDs" in capsys.readouterr().err


def test_read_variant_ids_accepts_semicolons(write):
    assert read_variant_ids(write("rs1;rs9\nrs2\n1:5:A:C,G\n")) == ["rs1;rs9", "rs2", "1:5:A:C,G"]


def test_import_phenotypes(hl, write):
    ht = xp.import_phenotypes(write("IID,LDL (mg/dl),site\n012,,York\n007,0.1234567891,\n"))
    assert list(ht.key) == ["s"]
    assert [dict(row) for row in ht.collect()] == [
        {"s": "007", "LDL (mg/dl)": 0.1234567891, "site": None},
        {"s": "012", "LDL (mg/dl)": None, "site": "York"},
    ]


def test_import_phenotypes_writes_no_sample_data_to_disk(hl, write):
    text = "IID y none\n" + "".join(f"somebody{i} {i} NA\n" for i in range(3000, 0, -1))
    scratch = Path(hl.tmp_dir().removeprefix("file://"))
    before = set(scratch.rglob("*"))
    assert xp.import_phenotypes(write(text)).y.take(2) == [1, 10]
    assert not [path for path in set(scratch.rglob("*")) - before if path.is_file()]
    assert "somebody" not in (scratch / "hail.log").read_text()


@pytest.mark.shared
def test_read_sample_table_real_files(shared):
    samples = read_sample_ids(shared / "1000g" / "train.fam")
    covariates = read_sample_table(shared / "1000g" / "train.covar", known_ids=samples)
    assert (covariates.index.tolist(), covariates.columns.tolist()) == (samples, ["age", "female"])
    assert read_sample_table(shared / "rice" / "rice.pheno").shape == (328, 3)
