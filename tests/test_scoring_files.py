import math
import re

import pandas as pd
import pytest
from parsers import parse_scoring_rows

import hail_xpblup as xp
from hail_xpblup.formats.pgs_catalog import writer

FRAME = pd.DataFrame(
    {
        "contig": ["chr1", "chr2", "chrX"],
        "position": [100, 200_000_000, 300],
        "ref": ["A", "CT", "G"],
        "alt": ["G", "C", "T"],
        "rsid": ["rs1", None, "X:300:G:T"],
        "effect": [0.1 + 0.2, -1e-17 / 3, 12345.678901234567],
        "allele_frequency": [1 / 3, 0.5, None],
    }
)
NAME, TRAIT = "a=b\n#genome_build=GRCh37", "größe\r\nrs9\t1"


@pytest.fixture
def imported(hl, tmp_path):
    def run(text, **options):
        (tmp_path / "score.txt").write_text(text, encoding="utf-8")
        return xp.import_scoring_file(tmp_path / "score.txt", **options)

    return run


def collect_values(ht, *fields):
    return [tuple(row[field] for field in fields) for row in ht.key_by().collect()]


def test_export_scoring_file_round_trip(hl, tmp_path):
    rows = [
        hl.Struct(locus=hl.Locus(c, p, "GRCh38"), alleles=[r, a], rsid=i, effect=e, allele_frequency=f)
        for c, p, r, a, i, e, f in FRAME.astype(object).where(FRAME.notna(), None).values
    ]
    schema = "struct{locus:locus<GRCh38>,alleles:array<str>,rsid:str,effect:float64,allele_frequency:float64}"
    model = hl.Table.parallelize(rows, schema, key=["locus", "alleles"]).annotate_globals(trait=TRAIT)
    path = tmp_path / "model.txt.gz"
    xp.export_scoring_file(model, path, name=NAME)
    back = xp.import_scoring_file(path)
    assert list(back.key) == ["locus", "alleles"]
    assert back.key_by().collect() == [row.annotate(genetic_model="additive") for row in rows]
    assert hl.eval(back.globals) == hl.Struct(
        name="a=b #genome_build=GRCh37", trait="größe rs9 1", n_dropped={}
    )

    before = path.read_bytes()
    with pytest.raises(xp.InputError, match="already exists"):
        xp.export_scoring_file(model, path)
    with pytest.raises(xp.InputError, match="3 missing or infinite effects"):
        xp.export_scoring_file(model.annotate(effect=math.inf), path, trait="t", overwrite=True)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("build", ["GRCh38", "IRGSP-1.0", None])
def test_write_is_accepted_by_pgscatalog(tmp_path, build):
    catalog = pytest.importorskip("pgscatalog.core")
    path = tmp_path / "model.txt"
    writer.write_scoring_file(FRAME, path, genome_build=build, name=NAME, trait=None)
    header = "rsID chr_name chr_position effect_allele other_allele effect_weight allelefrequency_effect"
    assert header.replace(" ", "\t") in path.read_text().splitlines()
    catalog_file = catalog.ScoringFile(path)
    assert str(catalog_file.genome_build) == ("GRCh38" if build == "GRCh38" else "None")
    actual = [(v.chr_position, str(v.effect_allele), float(v.effect_weight)) for v in catalog_file.variants]
    assert actual == list(zip(FRAME.position, FRAME.alt, FRAME.effect, strict=True))
    assert len(list(catalog_file.normalise())) == len(FRAME)


def test_import_scoring_file_genetic_models(imported, tmp_path):
    ht = imported(
        "rsID,effect_allele,effect_weight,is_dominant,is_recessive,is_haplotype,"
        "dosage_0_weight,dosage_1_weight,dosage_2_weight\n"
        "rs1,a,1,TRUE,,,,,\nrs2,A,\u22122,False,True,,,,\nrs3;rs4,AC,3,,,True,,,\n"
        "rs5,A,,,,,1,1.5,3\nrs6,A,NA,,,,,,\n"
    )
    assert list(ht.key) == ["rsid"]
    assert collect_values(ht, "rsid", "alleles", "effect", "genetic_model") == [
        ("rs1", [None, "A"], 1, "dominant"),
        ("rs2", [None, "A"], -2, "recessive"),
        ("rs3;rs4", [None, "AC"], 3, "unsupported"),
        ("rs5", [None, "A"], 0.5, "dominant"),
        ("rs5", [None, "A"], 1.5, "recessive"),
    ]
    with pytest.raises(xp.InputError, match="1 haplotype"):
        xp.export_scoring_file(ht, tmp_path / "again.txt", name="n", trait="t")
    ht = ht.filter(ht.genetic_model != "unsupported")
    xp.export_scoring_file(ht, tmp_path / "again.txt", name="n", trait="t")
    assert collect_values(xp.import_scoring_file(tmp_path / "again.txt"), *ht.row) == collect_values(
        ht, *ht.row
    )


def test_import_scoring_file_prefers_harmonised_columns(imported):
    text = (
        "#genome_build=hg19\n#HmPOS_build=GRCh38\n"
        "rsID,chr_name,chr_position,effect_allele,effect_weight,hm_rsID,hm_chr,hm_pos,hm_inferOtherAllele\n"
        "rs1,1,10,A,1,rs11,1,11,G\nrs2,1,20,A,1,,,,C/T\n"
    )
    rows = collect_values(imported(text), "locus", "rsid", "alleles")
    assert [(str(locus), *rest) for locus, *rest in rows] == [
        ("chr1:11", "rs11", ["G", "A"]),
        ("None", "rs2", [None, "A"]),
    ]
    assert [
        str(locus) for (locus,) in collect_values(imported(text, reference_genome="GRCh37"), "locus")
    ] == [
        "1:10",
        "1:20",
    ]


def test_import_scoring_file_ratios_from_a_spreadsheet(hl, imported):
    ht = imported(
        '\ufeff#weight_type=Odds Ratio;;\r\n"#trait_reported=a; b";;\r\n#variants_number=2;;\r\n;;\r\n'
        'RSID;Effect Allele;Effect Weight;OR\r\n"rs1"; A ;1,25;\r\n\r\nrs2;C;0,4;1,5\r\n'
    )
    assert collect_values(ht, "rsid", "effect") == [
        ("rs1", pytest.approx(math.log(1.25))),
        ("rs2", pytest.approx(math.log(1.5))),
    ]
    assert ht.globals.collect()[0].select("name", "trait") == hl.Struct(name="score", trait="a; b")


@pytest.mark.parametrize(
    ("metadata", "rows", "options", "message"),
    [
        ("#variants_number=3", "1,5,A,1", {}, "variants_number=3, but the count of its rows is 1"),
        (
            "#weight_type=OR",
            "1,5,A,-0.1",
            {},
            "line 3: '-0.1' in column 'effect_weight' is a ratio that is not positive",
        ),
        ("", ",,A,1", {}, "has an ID or a position"),
        ("", "1,5,A,0.1", {"weight_type": "OR"}, "their mean is 0.1"),
        ("#genome_build=hg18", "1,5,A,1", {}, "no IDs, and positions on hg18"),
        ("#genome_build=hg19", "1,5,A,1", {"reference_genome": "GRCh38"}, "is on hg19, but"),
    ],
)
def test_import_scoring_file_errors(imported, metadata, rows, options, message):
    with pytest.raises(xp.InputError, match=re.escape(message)):
        imported(f"{metadata}\nchr_name,chr_position,effect_allele,effect_weight\n{rows}\n", **options)


def test_scoring_file_functions_reject_other_input(hl, imported, tmp_path):
    with pytest.raises(xp.InputError, match="lacks effect_allele"):
        imported("rsID,A1,BETA\nrs1,A,1\n")
    with pytest.raises(xp.InputError, match="must be a Table with"):
        xp.export_scoring_file(hl.utils.range_table(1), tmp_path / "model.txt")


def test_import_scoring_file_keeps_rows_that_cannot_be_matched(hl, imported):
    model = imported(
        "#genome_build=GRCh37\nrsID,chr_name,chr_position,effect_allele,other_allele,effect_weight,locus_name\n"
        "rs1,1,1,C,A,0.1,\n,,,e4,,1.1,APOE\n,,,,,-0.5,APOE e2\n,6_alt,9,A,G,0.3,\n"
    )
    assert collect_values(model, "locus", "rsid", "effect")[1:] == [(None, None, w) for w in (1.1, -0.5, 0.3)]
    mt = hl.balding_nichols_model(1, 4, 1, reference_genome="GRCh37")
    with pytest.raises(xp.InputError, match="cover"):
        xp.score(mt.GT, model)


def test_parse_scoring_file_conditional_rows_are_unsupported(tmp_path):
    (tmp_path / "score.txt").write_text(
        "rsID\teffect_allele\teffect_weight\tinclusion_criteria\tvariant_description\n"
        "rs1\tA\t1\t\tproxy\nrs2\tA\t2\tonly without DR3\t\nrs3_x_rs4\tA_x_C\t3\t\t\nrs5\tA\t4\n"
    )
    rows = parse_scoring_rows(tmp_path / "score.txt")
    assert rows["genetic_model"].to_list() == ["additive", "unsupported", "unsupported", "additive"]
    assert rows["effect"].to_list() == [1, 2, 3, 4]


def test_write_escapes_formulas_and_the_parser_restores_them(tmp_path):
    frame = FRAME.assign(rsid=["=1+1", "'@a", "-2+3"], contig=["+1", "2", "3"], ref=["-", "=A1", "G"])
    path = tmp_path / "effects.tsv"
    writer.write_scoring_file(frame, path, genome_build=None, name="=2+2", trait=None)
    cells = re.split("[\t\n]", path.read_text())
    assert [cell for cell in cells if re.match("[=+@]|-.", cell)] == [repr(float(FRAME.effect[1]))]
    rows = parse_scoring_rows(path)
    assert rows.select("rsid", "contig", "other_allele").rows() == list(
        zip(frame.rsid, frame.contig, frame.ref, strict=True)
    )


def test_export_scoring_file_replaces_only_an_earlier_export(imported, tmp_path):
    model = imported("rsID,effect_allele,effect_weight\nrs1,A,1\n")
    notes = tmp_path / "results" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("results\n")
    for path in (f"{notes.parent}/", notes.parent, notes):
        with pytest.raises(xp.InputError, match=r"is a directory|other content"):
            xp.export_scoring_file(model, path, overwrite=True)
    assert notes.read_text() == "results\n"
    for name in ("first", "second"):
        xp.export_scoring_file(model, tmp_path / "model.txt", name=name, trait="t", overwrite=True)
    assert "#pgs_name=second" in (tmp_path / "model.txt").read_text()


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("PGS000001.txt.gz", None),
        ("PGS000001_hmPOS_GRCh38.txt.gz", "GRCh38"),
        ("PGS000802_hmPOS_GRCh37.txt", "GRCh37"),
    ],
)
def test_import_scoring_file_real_files(hl, shared, name, build):
    raw = pd.read_csv(shared / "pgs" / name, sep="\t", comment="#", float_precision="round_trip")
    ht = xp.import_scoring_file(shared / "pgs" / name)
    rows = ht.key_by().collect()
    assert [[*r.alleles, r.effect] for r in rows] == raw[
        ["other_allele", "effect_allele", "effect_weight"]
    ].values.tolist()
    assert [r.genetic_model == "recessive" for r in rows] == list(raw.get("is_recessive", [False] * len(raw)))
    if build:
        assert ht.locus.dtype.reference_genome.name == build
        assert [r.locus.position for r in rows] == list(raw.hm_pos)
    else:
        assert list(ht.key) == ["rsid"]
