import gzip
import math
import re
import subprocess
from shutil import which

import gwas_layouts as layouts
import numpy as np
import pandas as pd
import pytest
from gwas_layouts import bgzip
from parsers import map_sumstats_columns, parse_sumstats_rows

import hail_xpblup as xp
from hail_xpblup.formats.sumstats.importer import read_declarations
from hail_xpblup.formats.text import decoding
from hail_xpblup.variants.classes import GwasClass

GWAS = layouts.example()


def collect_rows(ht):
    return ht.key_by().collect()


def get_declared(path, columns=None, population=None):
    return read_declarations(map_sumstats_columns(path, columns, population), columns or {})


@pytest.fixture
def saved(tmp_path):
    def save(content, name="gwas.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def assert_same_gwas(rows, layout):
    assert len(rows) == len(GWAS)
    for row, expected in zip(rows, GWAS.itertuples(), strict=True):
        assert row.rsid == (None if layout in layouts.WITHOUT_IDS else expected.rsid)
        assert row.p_value == pytest.approx(expected.p, rel=1e-9, abs=0)
        assert row.neg_log10_p == pytest.approx(-math.log10(expected.p))
        assert row.n == (None if layout in layouts.WITHOUT_N else expected.n)
        assert row.is_signed == (layout != "xpeb")
        if layout not in layouts.WITHOUT_POSITIONS:
            assert row.locus.contig.removeprefix("chr").replace("23", "X") == expected.contig
            assert row.locus.position == expected.position
        if layout == "xpeb":
            assert row.alleles == [None, None]
            assert row.z == pytest.approx(abs(expected.beta / expected.se))
            continue
        sign = {expected.alt: 1, expected.ref: -1}[row.alleles[1]]
        assert row.alleles[0] == (None if layout == "plink1" else expected.ref if sign == 1 else expected.alt)
        assert sign == 1 or layout != "plink2"
        assert sign * row.z == pytest.approx(expected.beta / expected.se)
        assert row.beta == (None if layout in layouts.WITHOUT_BETA else pytest.approx(sign * expected.beta))
        frequency = expected.frequency if sign == 1 else 1 - expected.frequency
        assert row.allele_frequency == (
            None if layout in layouts.WITHOUT_FREQUENCY else pytest.approx(frequency)
        )


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_parse_sumstats_layouts_give_the_same_gwas(tmp_path, layout):
    rows, _ = parse_sumstats_rows(layouts.write(GWAS, layout, tmp_path), **layouts.OPTIONS.get(layout, {}))
    assert_same_gwas(rows, layout)


@pytest.mark.parametrize("layout", ["ssf_harmonised", "plink2", "neale", "metal_z", "xpeb"])
def test_import_sumstats_key_fields_and_class(hl, tmp_path, layout):
    ht = xp.import_sumstats(layouts.write(GWAS, layout, tmp_path), **layouts.OPTIONS.get(layout, {}))
    if layout in layouts.WITHOUT_POSITIONS:
        assert list(ht.key) == ["rsid"]
    else:
        assert list(ht.key) == ["locus", "alleles"]
        build = layouts.BUILDS.get(layout)
        assert str(ht.locus.dtype) == (f"locus<{build}>" if build else "struct{contig: str, position: int32}")
    assert_same_gwas(collect_rows(ht), layout)

    genome, expected = hl.get_reference(layouts.BUILDS.get(layout, "GRCh37")), np.flatnonzero(GWAS.p < 5e-8)
    actual = GwasClass(ht, genome, None, None, None).match_variants(GWAS.astype({"position": float}), genome)
    assert 0 < len(expected) < len(GWAS)
    assert actual.variant_indices.tolist() == expected.tolist()


def test_parse_sumstats_tiny_p_values_keep_their_order(saved):
    text = "SNP A1 A2 BETA SE P\nrs1 A G NA NA 5e-1200\nrs2 A G -0.5 0.01 0\nrs3 A G -1 NA 0\n"
    text += "rs4 A G NA NA 1.5E-320\nrs5 A G 0 1 1\nrs6 A G 1 0 NA\n"
    rows, dropped_counts = parse_sumstats_rows(saved(text))
    tail = 1200 - math.log10(5)
    assert [r.neg_log10_p for r in rows] == pytest.approx([tail, 544.665, tail + 1, 319.8239, 0], abs=1e-3)
    assert [r.p_value for r in rows] == [0, 0, 0, 1.5e-320, 1]
    assert [r.z for r in rows] == pytest.approx([74.26, -50, -74.29, 38.28, 0], abs=0.02)
    assert dropped_counts == {"no_statistic": 1}


def test_import_sumstats_reads_positions_and_alleles_from_ids(hl, saved):
    text = "SNP EA BETA P\n1:100:A:G A 1 .1\nchr2_200_C_T T 1 .1\nX:300 T 1 .1\n"
    text += "RS4 T 1 .1\nS1_5 T 1 .1\nNA T 1 .1\n"
    ht = xp.import_sumstats(saved(text), reference_genome="hg38")
    assert [(str(r.locus), r.alleles, r.rsid) for r in collect_rows(ht)] == [
        ("chr1:100", ["G", "A"], "1:100:A:G"),
        ("chr2:200", ["C", "T"], "chr2_200_C_T"),
        ("chrX:300", [None, "T"], "X:300"),
        ("None", [None, "T"], "rs4"),
        ("None", [None, "T"], "S1_5"),
    ]


def test_import_sumstats_counts_dropped_rows(hl, saved):
    text = """#CHROM POS ID REF ALT A1 TEST BETA P
        1 1e+05 rs1 A C,T T ADD 1 .1
        1 100000 rs1 A C,T A ADD 1 .1
        0 0 rs2 A C A ADD 1 .1
        1 5 rs3 A C G ADD 1 .1
        Un 5 . A C C ADD 1 .1
        Un 5 rs4 A C C ADD 1 .1
        1 NA . A C C ADD 1 .1
        1 5 rs5 A C C DOMDEV 1 .1
    """
    ht = xp.import_sumstats(saved(text), reference_genome="GRCh37")
    assert [(str(r.locus), r.alleles, r.beta) for r in collect_rows(ht)] == [
        ("1:100000", ["A", "T"], 1),
        ("1:100000", [None, "A"], 1),
        ("None", ["A", "C"], -1),
        ("None", ["A", "C"], 1),
    ]
    reasons = ["other_test", "effect_allele_not_ref_or_alt", "no_id_or_position", "unknown_contig"]
    assert ht.n_dropped.collect()[0] == dict.fromkeys(reasons, 1)


def test_import_sumstats_infers_and_checks_the_build(hl, saved):
    lengths = hl.get_reference("GRCh38").lengths
    path = saved("CHR BP P\n" + "".join(f"{c} {lengths[f'chr{c}'] - 9} 0.5\n" for c in range(1, 23)))
    assert str(xp.import_sumstats(path).locus.dtype) == "locus<GRCh38>"
    with pytest.raises(xp.InputError, match=r"not on GRCh37: \d+:\d+ lies beyond"):
        xp.import_sumstats(path, reference_genome="GRCh37")


def test_import_sumstats_uses_the_declared_build(hl, tmp_path, saved):
    with pytest.raises(xp.InputError, match="is on GRCh38, but reference_genome is GRCh37"):
        xp.import_sumstats(layouts.write(GWAS, "finngen", tmp_path), reference_genome="GRCh37")
    ssf = layouts.write(GWAS, "ssf", tmp_path)
    saved("genome_assembly: 'GRCh38'\ncoordinate_system: 0-based\n", "ssf.txt.gz-meta.yaml")
    declared = get_declared(ssf)
    assert (declared.build, declared.first_position) == ("GRCh38", 0)
    saved("genome_assembly: NCBI36\n", "ssf.txt.gz-meta.yaml")
    assert list(xp.import_sumstats(ssf).key) == ["rsid"]
    vcf = "##contig=<ID=chr1,length=248956422>\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n"
    assert get_declared(saved(vcf), population="b").build == "GRCh38"
    assert map_sumstats_columns(saved(vcf), population="b").vcf_study_index == 10


def test_parse_sumstats_marks_unsigned_rows(saved):
    text = "SNP A1 A2 BETA P N_CAS N_CON\nrs1 A G -1 .1 3 4\nrs2 A G NA .1 3 4\nrs3 A G 0.00 .1 NA 4\n"
    rows, _ = parse_sumstats_rows(saved(text))
    assert [(r.is_signed, r.z > 0, r.n) for r in rows] == [
        (True, False, 7),
        (False, True, 7),
        (False, True, None),
    ]


def test_import_sumstats_gwas_ssf_conventions(hl, saved):
    """25 is MT, and the harmoniser leaves `ref_allele` as it was before it swapped the alleles."""
    saved("genome_assembly: GRCh38\nsamples:\n- sample_size: 30\n- sample_size: 12\n", "gwas.txt-meta.yaml")
    text = "chromosome base_pair_location effect_allele other_allele beta p_value ref_allele n hm_code "
    text += "hm_coordinate_conversion\n25 73 AT A 2 .1 EA #NA 11 lo\n23 9 C G 2 .1 OA 40 10 lo\n"
    rows = collect_rows(xp.import_sumstats(saved(text)))
    assert [(str(r.locus), r.alleles, r.beta, r.n) for r in rows] == [
        ("chrM:73", ["A", "AT"], 2, 42),
        ("chrX:9", ["G", "C"], 2, 40),
    ]


def test_import_sumstats_later_gwas_vcf_versions(hl, saved):
    text = """##trait=<ID=other,TotalSamples=5>
        ##trait=<ID=bmi,Description="Mass, ID=x",TotalSamples=900,TotalCases=100>
        #CHROM POS ID REF ALT QUAL FILTER INFO FORMAT bmi
        1 5 . T C . PASS AF=0.1;RSID=rs7 NS:ES:SE:LP 800:-1:1:2
        1 6 . T C . PASS . ES:SE:LP 1:1:2
    """
    rows = collect_rows(xp.import_sumstats(saved(re.sub("(?m)^ +", "", text))))
    assert [(r.rsid, r.beta, r.n) for r in rows] == [("rs7", -1, 800), (None, 1, 900)]


@pytest.mark.parametrize(
    ("header", "size"),
    [
        ("SNP A1 A2 FRQ_A_400 FRQ_U_600 OR SE P", 1000),
        ("##SAMPLE=<ID=a,TotalControls=60.0,TotalCases=40.0>\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a", 100),
        ("##SAMPLE=<ID=a,TotalCases=40>\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a", None),
    ],
)  # fmt: skip
def test_read_declarations_study_size(hl, saved, header, size):
    assert get_declared(saved(header)).study_size == size
    assert get_declared(saved(header), {"n": None}).study_size is None


def test_parse_sumstats_batches_give_the_same_rows(tmp_path, monkeypatch):
    path = layouts.write(GWAS, "plink2", tmp_path)
    expected = parse_sumstats_rows(path)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 700)
    assert parse_sumstats_rows(path) == expected


@pytest.mark.parametrize(
    "row", ["16,871,137;1,234;0.5", "16.871.137;1.234;0,5", "16\xa0871\xa0137;1\xa0234;0,5"]
)
def test_parse_sumstats_thousands_separators(saved, row):
    (actual,), _ = parse_sumstats_rows(saved(f"CHR;BP;N;P\n1;{row}\n"))
    assert (actual.position, actual.n, actual.p_value) == (16_871_137, 1234, 0.5)


def test_parse_sumstats_munge_sumstats_with_named_alleles(saved):
    path = saved("SNP CHR BP A1 A2 FRQ BETA SE P\nrs1 1 5 A G 0.2 0.196 0.1 0.05\n")
    columns = {"effect_allele": "A2", "other_allele": "A1", "allele_frequency": "FRQ"}
    (row,), _ = parse_sumstats_rows(path, columns=columns)
    assert (row.alleles, row.beta, row.allele_frequency) == (["A", "G"], 0.196, 0.2)


@pytest.mark.parametrize(
    ("alleles", "expected"),
    [(["4 2", "1 3"], [["C", "T"], ["G", "A"]]), (["1 2", "2 1"], [["2", "1"], ["1", "2"]])],
)
def test_parse_sumstats_numeric_alleles(saved, alleles, expected):
    text = "SNP EFFECT_ALLELE NON_EFFECT_ALLELE EFFECT_ALLELE_FREQ BETA P_VAL\n"
    rows, _ = parse_sumstats_rows(saved(text + "".join(f"rs1 {pair} 0.3 1 0.1\n" for pair in alleles)))
    assert [(row.alleles, row.allele_frequency) for row in rows] == [(pair, 0.3) for pair in expected]


@pytest.mark.parametrize(
    ("header", "row", "good", "bad", "reason"),
    [
        ("chr pos ref alt beta_EUR neglog10_pval_EUR low_confidence_AFR low_confidence_EUR",
         "1 5 A C 1 9 true", "false", "true", "low_confidence"),
        ("variant minor_allele beta pval low_confidence_variant", "1:5:A:C C 1 1e-9",
         "false", "true", "low_confidence"),
        ("#CHROM POS ID REF ALT A1 OR P ERRCODE", "1 5 rs1 A C C 2 1e-9", ".", "UNFINISHED", "failed_test"),
        ("CHROM GENPOS ALLELE0 ALLELE1 BETA SE LOG10P EXTRA", "1 5 A C 6 1 NA", "DF=1", "TEST_FAIL", "failed_test"),
        ("SNPID Allele1 Allele2 AF_Allele2 p.value Is.SPA.converge", "rs1 A C .1 1e-9", "1", "0", "failed_test"),
        ("CHR SNP POS A1 A2 AF1 P CONVERGE", "1 rs1 5 A C .1 1e-9", "1", "0", "failed_test"),
    ],
)  # fmt: skip
def test_parse_sumstats_drops_flagged_rows(saved, header, row, good, bad, reason):
    rows, dropped_counts = parse_sumstats_rows(saved(f"{header}\n{row} {good}\n{row} {good}\n{row} {bad}\n"))
    assert (len(rows), dropped_counts) == (2, {reason: 1})


@pytest.mark.parametrize("quote", ["", '"'])
def test_parse_sumstats_r_row_names(saved, quote):
    table = layouts.table(GWAS, "fastgwa").set_axis(range(1, len(GWAS) + 1))
    text = table.to_csv(sep=" ", index_label=False, quoting=1 if quote else 0)
    assert_same_gwas(parse_sumstats_rows(saved(text))[0], "fastgwa")


@pytest.mark.skipif(not which("plink2"), reason="needs plink2")
@pytest.mark.parametrize(
    "options",
    ["", "cols=-ref,-alt,+ax", "log10 cols=+a1freq,+beta", "firth cols=+a1freq,+err"],
)
@pytest.mark.parametrize("phenotype", ["", "scalar-pheno"])
def test_parse_sumstats_plink2_output(tmp_path, phenotype, options):
    """With 30 samples, the t statistic is well above the z-score of the same p-value."""
    command = f"plink2 --dummy 30 800 acgt {phenotype} --seed 1 --threads 1 --glm allow-no-covars {options}"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (path,) = tmp_path.glob("*.glm.*")
    expected = pd.read_csv(path, sep="\t").query("ERRCODE == '.'")
    effects = expected.BETA if "BETA" in expected else np.log(expected.OR)
    rows, _ = parse_sumstats_rows(path)
    actual = [
        row.beta * (1 if row.alleles[1] == a1 else -1) for row, a1 in zip(rows, expected.A1, strict=True)
    ]
    assert actual == pytest.approx(effects.tolist())
    assert all(None not in row.alleles for row in rows)


def test_parse_sumstats_spreadsheet_file(saved):
    rows = layouts.table(GWAS, "fastgwa").rename(columns=str.lower).assign(note="a; b")
    rows["a1"] = " " + rows.a1.str.lower() + "\xa0"
    header, *lines = rows.to_csv(sep=";", decimal=",", index=False).splitlines()
    lines = [
        "\ufeffSNP and P for größe;;",
        ";;;",
        header,
        *lines[:9],
        "",
        "# checked",
        header,
        *lines[9:],
        ";;;;",
    ]
    path = saved(bgzip("\r\n".join(lines).encode()), "results [final].csv")
    assert_same_gwas(parse_sumstats_rows(path)[0], "fastgwa")


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("snp,risk,base,b,p_wald", {"effect_allele": "risk", "p_value": "p_wald"},
         "rsid effect_allele - beta p_value"),
        ("SNP|Allele1|Allele2|P", {"effect_allele": "Allele2"}, "rsid - effect_allele p_value"),
        ("SNP A1 A2 freq b se p P_GC", {"p_value": "P_GC", "beta": None}, "rsid effect_allele other_allele "
         "allele_frequency - standard_error - p_value"),
        ("SNP A1 A2 freq b se p", {"effect_allele": "A2", "other_allele": "A1"}, "rsid other_allele "
         "effect_allele - beta standard_error p_value"),
        ("chr pos ref alt beta_EUR pval_EUR\n1 1 A C 1 0.5", {}, "contig position ref alt beta p_value"),
        ("variant rsid nCompleteSamples AC beta se pval", {}, "variant rsid n - beta standard_error p_value"),
        ("SNP A1 A2 Z N FRQ", {}, "rsid effect_allele other_allele z n"),
        ("Name Chr Pos Ref Alt Model Effect LCI_Effect Pval", {}, "rsid contig position ref alt - - - p_value"),
        ("SNP P N Nca Nco", {"n_cases": "Nca"}, "rsid p_value - n_cases n_controls"),
        ("chromosome base_pair_location effect_allele hazard_ratio p_value hm_code hm_coordinate_conversion", {},
         "contig position effect_allele - p_value"),
    ],
)  # fmt: skip
def test_map_columns_roles(saved, header, columns, expected):
    indices = map_sumstats_columns(saved(header), columns).indices
    assert indices == {role: i for i, role in enumerate(expected.split()) if role != "-"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("SNP Allele1 Allele2 BETA P\n", {}, "like METAL, where the effect allele is Allele1; like SAIGE"),
        ("SNP P PVAL\n", {}, "could be P or PVAL"),
        ("SNP P P\n", {}, "2 columns named 'P'"),
        ("chr pos ref alt beta_AFR pval_AFR beta_EUR pval_EUR\n", {}, "AFR, EUR. Choose one"),
        ("SNP P\n", {"population": "EUR"}, "holds one study"),
        ("SNP P\n", {"columns": {"P": "p_value"}}, "'P' is no role"),
        ("SNP P\n", {"columns": {"beta": "B"}}, "no column 'B'"),
        ("rs1 0.5\nrs2 0.1\n", {}, "needs a header"),
        ("SNP A1 A2 BETA\n", {}, "Cannot find p-values"),
        ("\n\n", {}, "is empty"),
        ("SNP A1 A2 AF2 BETA P\n", {}, "generic A2, where the effect allele is A2"),
        ("SNP CHR BP A1 A2 FRQ BETA SE P\n", {}, '"A1", "allele_frequency": "FRQ"} for a file from Munge'),
        ("SNP CHR BP A1 A2 Z N\n", {}, "MungeSumstats"),
        ("CHR BP SNP A1 A2 BETA SE P\n", {}, "MungeSumstats"),
        ("CHR SNP BP A1 A2 FRQ BETA SE P\n", {}, "MungeSumstats"),
        (gzip.compress(b"SNP P\nrs1 0.5\n", mtime=0)[:-9], {}, "truncated"),
        (bgzip(b"SNP P\nrs1 0.5\n", end=False), {}, "truncated"),
        ("SNP P\n", {}, "no usable rows"),
        ("SNP N P\nrs1 9 0.5\nrs2 0.5\n", {}, "line 3: 2 cell(s)"),
        ("SNP Z P\nrs1 1,234 0.5\n", {}, "line 2: '1,234' in column 'Z' is not a number"),
        ("SNP P\nrs1 7.3\nrs2 -1\n", {}, "outside [0, 1]. If the column holds -log10 p, pass"),
        ("SNP EA EAF P\nrs1 A 34.5 0.1\n", {}, "percentages"),
        ("SNP EA OR P\nrs1 A -0.1 0.1\n", {}, "holds betas"),
        ("SNP N P\nrs1 -9 0.1\n", {}, "'-9' in column 'N' is outside [0, 100,000,000]"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)  # fmt: skip
def test_parse_sumstats_errors(saved, content, options, message):
    with pytest.raises(xp.InputError, match=re.escape(message)):
        parse_sumstats_rows(saved(content), **options)


@pytest.mark.parametrize(
    "truncate",
    [
        lambda data: data[: data.rindex(b" ")],
        lambda data: gzip.compress(data, 1)[:-1000],
        lambda data: gzip.compress(data, 1)[:-4],
        lambda data: gzip.compress(data, 1)[:-8] + bytes(8),
        lambda data: bgzip(data, end=False),
        lambda data: bgzip(data)[:-1000] + bgzip(b""),
    ],
    ids=[
        "last row",
        "gzip",
        "gzip's length",
        "gzip's checksum",
        "between blocks",
        "within a block",
    ],
)
def test_parse_sumstats_rejects_truncated_files(saved, truncate):
    text = "SNP P\n" + "".join(f"rs{i} {p}\n" for i, p in enumerate(np.random.default_rng(0).random(45_000)))
    with pytest.raises(xp.InputError, match="truncated"):
        parse_sumstats_rows(saved(truncate(text.encode())))


def test_import_sumstats_rejects_other_paths(hl, tmp_path):
    for path, message in [(tmp_path / "absent", "Cannot find"), (tmp_path, "is a directory")]:
        with pytest.raises(xp.InputError, match=message):
            xp.import_sumstats(path)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "layout", "allele", "beta"),
    [
        ("sumstats/als.gwas.vcf", "GWAS-VCF", "ALT", "ES"),
        ("sumstats/example.bolt.stats", "BOLT-LMM", "ALLELE1", "BETA"),
        ("sumstats/example.glm.linear.gz", "PLINK 2", "A1", "BETA"),
        ("sumstats/example.regenie", "REGENIE", "ALLELE1", "BETA"),
        ("sumstats/example.saige.txt", "SAIGE", "Allele2", "BETA"),
        ("sumstats/ssf.tsv", "GWAS-SSF", "effect_allele", "beta"),
        ("1000g/aux.glm.linear.gz", "PLINK 2", "A1", "BETA"),
        ("height/ukb_height_chr22.fastGWA.gz", "fastGWA", "A1", "BETA"),
    ],
)
def test_parse_sumstats_real_files(shared, name, layout, allele, beta):
    path, is_vcf = shared / name, layout == "GWAS-VCF"
    skipped = sum(line.startswith("##") for line in path.read_text().splitlines()) if is_vcf else 0
    raw = pd.read_csv(path, sep=r"\s+", skiprows=skipped, dtype=str)
    if is_vcf:
        raw["ES"] = raw.iloc[:, 9].str.partition(":")[0]
    raw = raw.dropna(subset=beta)
    assert map_sumstats_columns(path).layout.name == layout
    rows, _ = parse_sumstats_rows(path)
    for row, effect_allele, effect in zip(rows, raw[allele], raw[beta], strict=True):
        assert row.beta == {0: -1, 1: 1}[row.alleles.index(effect_allele)] * float(effect)
