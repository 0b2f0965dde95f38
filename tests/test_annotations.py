import gzip
import logging

import numpy as np
import pandas as pd
import pytest

from hail_xpblup.errors import InputError
from hail_xpblup.fitting.annotations import read_annotations
from hail_xpblup.stats.annotation_matrix import AnnotationMatrix
from hail_xpblup.variants.reference_genome import get_genome

VARIANTS = pd.DataFrame(
    {
        "contig": ["1"] * 30 + ["2"] * 20,
        "position": 1000.0 + 100 * np.arange(50),
        "ref": "A",
        "alt": "G",
        "rsid": [f"rs{i}" for i in range(50)],
    }
)
CODING = (np.arange(50) % 3 == 0).astype(int)
CONSERVATION = np.linspace(-2, 3, 50).round(3)
ANNOT = pd.DataFrame(
    {
        "CHR": VARIANTS["contig"],
        "BP": VARIANTS["position"].astype(int),
        "SNP": VARIANTS["rsid"],
        "CM": 0.5,
        "base": 1,
        "coding": CODING,
        "conservation": CONSERVATION,
    }
)


def read_values(annotations, variants=VARIANTS):
    matrix = read_annotations(annotations, variants, get_genome("GRCh37"))
    return pd.DataFrame(matrix.decode(slice(None)).T, columns=matrix.names)


def write_table(path, frame, **options):
    frame.to_csv(path, sep="\t", index=False, **options)
    return path


def assert_expected_values(actual):
    assert list(actual) == ["coding", "conservation"]
    np.testing.assert_array_equal(actual["coding"], CODING)
    np.testing.assert_allclose(actual["conservation"], CONSERVATION, atol=0.011)


@pytest.mark.parametrize(
    "frame",
    [
        ANNOT[::-1].astype({"CHR": float, "BP": float}),
        ANNOT.assign(CHR="chr" + ANNOT["CHR"]).drop(columns="SNP"),
        ANNOT.assign(BP=ANNOT["BP"] + 7),  # another build, with rsIDs
        ANNOT.drop(columns=["CHR", "BP", "CM"]).rename(columns={"base": "Intercept"}),  # SBayesRC
        ANNOT.assign(A1="A", A2="G", coding=CODING.astype(bool)),  # PolyFun
    ],
)
def test_read_annotations_aligns_each_layout(tmp_path, frame):
    assert_expected_values(read_values(write_table(tmp_path / "baseline.annot.gz", frame)))


def test_read_annotations_joins_chromosomes_and_pairs_thin_files(tmp_path):
    for contig, rows in ANNOT.groupby("CHR"):
        write_table(tmp_path / f"full.{contig}.annot.gz", rows.drop(columns="coding"))
        write_table(tmp_path / f"coding.{contig}.annot.gz", rows[["coding"]], header=["ANNOT"])
        bim = rows[["CHR", "SNP", "CM", "BP"]].assign(first="G", second="A")
        write_table(tmp_path / f"reference.{contig}.bim", bim, header=False)
    thin = tmp_path / "coding.{chrom}.annot.gz"
    assert_expected_values(read_values([thin, tmp_path / "full.*.annot.gz"]))
    np.testing.assert_array_equal(read_values([thin, tmp_path / "*.bim"])["coding"], CODING)
    with pytest.raises(InputError, match=r"Add the \.bim files"):
        read_values(thin)


def test_read_annotations_marks_unlisted_variants(tmp_path):
    actual = read_values(write_table(tmp_path / "a.annot", ANNOT[10:]))
    np.testing.assert_array_equal(actual["unlisted"], np.arange(50) < 10)
    np.testing.assert_array_equal(actual["coding"], CODING * (np.arange(50) >= 10))
    np.testing.assert_allclose(actual["conservation"][:10], CONSERVATION[10:].mean(), atol=0.011)


def test_read_annotations_uses_half_open_bed_intervals(tmp_path, caplog):
    rows = (
        "chr1\t999\t1100\tx\nchr1\t1200\t1399\tx\nchr1\t1050\t1100\tx\nchr2\t0\t4000\tx\nchr9\t0\t9000\tx\n"
    )
    (tmp_path / "peaks.bed.gz").write_bytes(gzip.compress(f'track name="My peaks" db=hg19\n{rows}'.encode()))
    (tmp_path / "peaks.bed.gz.tbi").write_bytes(b"\0")
    (tmp_path / "signal.bedGraph").write_text("1 0 1100 2.55\n1 1100 1200 1\n2 0 1 1\n")
    (tmp_path / "tiny.bed").write_text("chr1\t1\t2\n")
    with caplog.at_level(logging.WARNING):
        actual = read_values(tmp_path / "*", VARIANTS[::-1])[::-1]
    assert list(actual) == ["peaks", "signal"]
    assert np.flatnonzero(actual["peaks"]).tolist() == [0, 1, 3, 30]
    np.testing.assert_allclose(actual["signal"], [2.55, 2.55, 1] + [0] * 47, atol=1e-5)
    assert "tiny" in caplog.text


def test_read_annotations_parses_decimal_commas_words_and_missing_values(tmp_path):
    frame = ANNOT.assign(coding=np.where(CODING, "TRUE", np.resize(["no", "NA", ""], 50)[::-1]))
    frame.to_csv(tmp_path / "a.annot", sep=";", decimal=",", index=False)
    assert_expected_values(read_values(tmp_path / "a.annot"))


def test_read_annotations_confines_an_infinite_value_to_its_interval(tmp_path):
    (tmp_path / "a.bedGraph").write_text("1 999 1000 inf\n1 1099 1100 2.55\n1 1199 1200 1\n")
    np.testing.assert_allclose(read_values(tmp_path / "a.bedGraph")["a"][:4], [2.55, 2.55, 1, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.annot", ANNOT.assign(BP=ANNOT["BP"] + 7, SNP=".").to_csv(index=False), "another genome build"),
        ("a.annot", "CHR BP SNP CM a\n1 1000 rs0 0 1\n1 1100 rs1 0 high\n", "line 3, column 'a'"),
        ("a.annot", "CHR BP SNP CM a a\n1 1000 rs0 0 1 0\n", "same meaning"),
        ("a.annot", "CHR BP SNP CM a\n", "no rows"),
        ("a.annot", "", "empty"),
        ("a.txt", "chr1 5 10\nchr1 20 30\n", "no header"),
        ("a.hg38.bed", "chr1\t999\t1100\n", "is on GRCh38, and the genotypes are on GRCh37"),
        ("a.bed", "chr1\t999\t1100\nchr17\t83000000\t83000100\n", "beyond the chromosomes of GRCh37"),
        ("a.bed", "NC_000001\t999\t1100\n", "no chromosome of the genotypes"),
        ("a.bed", "chr1\t1\t2\n", "No annotation varies"),
        ("a.bed", "chr1\t999\t1100\nchr1\t20\t10\n", "line 2"),
    ],
    ids=lambda value: value[:20],
)
def test_read_annotations_names_the_cause_of_bad_input(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_values(tmp_path / name)


def test_read_annotations_rejects_a_name_given_twice(tmp_path):
    with pytest.raises(InputError, match="both give the annotation 'coding'"):
        read_values([write_table(tmp_path / name, ANNOT) for name in ("a.annot", "b.annot")])


def test_annotation_matrix_keeps_sparse_values_and_winsorizes_outliers():
    sparse, heavy_tailed = np.zeros(100_000), np.random.default_rng(0).standard_normal(100_000)
    sparse[:20], heavy_tailed[0] = 5.0, 1e9
    matrix = AnnotationMatrix.from_columns([("sparse", sparse), ("tailed", heavy_tailed)], (2, 100_000))
    actual = matrix.decode(slice(None))
    np.testing.assert_allclose(actual[0], sparse, atol=1e-5)
    assert np.corrcoef(actual[1, 1:], heavy_tailed[1:])[0, 1] > 0.999


def test_read_annotations_takes_tables_and_expressions(hl):
    rows = [
        {
            "locus": hl.Locus(row.CHR, row.BP, "GRCh37"),
            "coding": bool(row.coding),
            "conservation": row.conservation,
        }
        for row in ANNOT.itertuples()
    ]
    schema = "struct{locus: locus<GRCh37>, coding: bool, conservation: float64}"
    ht = hl.Table.parallelize(rows, schema, key="locus", n_partitions=1).annotate(gene="ABC")
    assert_expected_values(read_values(ht))

    mt = hl.MatrixTable.from_rows_table(ht.key_by("locus", alleles=["A", "G"]))
    interval = hl.parse_locus_interval("(1:1000-1200]", "GRCh37")
    regions = hl.utils.range_table(1).key_by(interval=interval).select()
    actual = read_values([{"not coding": ~mt.coding}, regions])
    np.testing.assert_array_equal(actual["not coding"], 1 - CODING)
    assert np.flatnonzero(actual["annotation"]).tolist() == [1, 2]
    with pytest.raises(InputError, match="row expression"):
        read_values({"gene": ht.gene})
