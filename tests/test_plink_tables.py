"""The .fam, .bim and .sample readers."""

import pytest

from hail_xpblup.errors import InputError
from hail_xpblup.formats.plink_tables import read_bgen_samples, read_bim, read_fam_sample_ids

FAM = "f a1 0 0 1 -9\n#2 #2 0 0 2 1.5\nf NA a1 0 0 -9\n"
BIM = "1\trs1\t0\t100000\tA\tG\nX\t.\t0.5\t7\tCT\tC\n"


@pytest.fixture
def write_table(tmp_path):
    def write_table(text):
        (tmp_path / "table").write_text(text)
        return tmp_path / "table"

    return write_table


def quote_cells(text):
    return "".join(" ".join(f'"{cell}"' for cell in line.split()) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        FAM,
        FAM.replace("\n", " 0.3\n"),
        quote_cells(FAM),
        FAM.replace(" ", ","),
        FAM.replace(" ", "\t").replace("\t", " ", 1),
        "FID IID PAT MAT SEX PHENO\n" + FAM,
        "#FID IID PAT MAT SEX PHENO\n" + FAM,
        "V1 V2 V3 V4 V5 V6\n" + FAM,
        "0 1 2 3 4 5\n" + FAM,
        quote_cells(
            "V1 V2 V3 V4 V5 V6\n" + "".join(f"{i} {row}\n" for i, row in enumerate(FAM.splitlines(), 1))
        ),
    ],
)
def test_read_fam_sample_ids_returns_the_iids(write_table, text):
    assert read_fam_sample_ids(write_table(text)) == ["a1", "#2", "NA"]


@pytest.mark.parametrize(
    "text",
    [
        BIM,
        BIM.replace("\n", "\t0.99\n"),
        quote_cells(BIM),
        BIM.replace("\t", ","),
        BIM.replace("100000", "1e+05"),
        BIM.replace("1\t", "1.0\t", 1).replace("\t.\t", "\t\t"),
        "CHR SNP CM BP A1 A2\n" + BIM,
        "1 rs1 100000 A G\nX . 7 CT C\n",
    ],
)
def test_read_bim_returns_the_variants(write_table, text):
    variants = read_bim(write_table(text))
    assert variants.columns.tolist() == ["contig", "position", "ref", "alt", "rsid"]
    assert variants.fillna("").to_numpy().tolist() == [["1", 1e5, "G", "A", "rs1"], ["X", 7, "C", "CT", ""]]


@pytest.mark.parametrize(
    "text",
    [
        "ID_1 ID_2 missing\n0 0 0\nf a 0\nf -1 0\n",
        "ID_1 ID_2 sex\n0 0 D\na 1 1\n-1 1 2\n",
        "name\n0\na\n-1\n",
        '"ID_1" "ID_2"\n"a" "a"\n"-1" "-1"\n',
    ],
)
def test_read_bgen_samples_returns_the_distinct_column(write_table, text):
    assert read_bgen_samples(write_table(text))["id"].to_list() == ["a", "-1"]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_fam_sample_ids, "", "truncated"),
        (read_fam_sample_ids, FAM + "f a4 0", "line 4.*truncated"),
        (read_fam_sample_ids, FAM + "f a 4 0 0 1 -9\n", "line 4: 7 cell"),
        (read_fam_sample_ids, "0 line 1 0 0 1 -9\n0 line 2 0 0 1 -9\n", "quote IDs"),
        (read_fam_sample_ids, "a1 0 0 1 -9\na2 0 0 1 -9\n", "does not have the columns"),
        (read_bim, "1 rs1 0 100 A\n1 rs2 0 200 C\n", "columns are not"),
        (read_bim, "1 1 rs1 0 100 A G\n2 1 rs2 0 200 C T\n", "columns are not"),
        (read_bim, BIM + "1\trs3\t0\t1.23E+08\tA\tG\n", "line 3.*rounded"),
        (read_bim, BIM.replace("100000", "NA"), "line 1.*position"),
        (read_bgen_samples, "ID_1 ID_2 missing\n0 0 0\na a 0\nb", "truncated"),
        (read_bgen_samples, "ID_1 ID_2 missing\n0 0 0\n", "truncated"),
    ],
)
def test_plink_readers_reject_shifted_or_truncated_rows(write_table, read, text, message):
    with pytest.raises(InputError, match=message):
        read(write_table(text))


def test_read_bgen_samples_finds_the_columns_by_name(tmp_path):
    (tmp_path / "a.sample").write_text("sex missing ID_2 ID_1\nD 0 0 0\n1 0 a f\n2 0 b f\n")
    assert read_bgen_samples(tmp_path / "a.sample").rows() == [("a", False), ("b", True)]
