"""Multi-allelic sites, filters, ploidy and VCF versions in scoring."""

import numpy as np
import pandas as pd
import pytest
import studies

import hail_xpblup as xp
from hail_xpblup.scoring.scores import compute_scores


def build_model(hl, *rows):
    """Rows are "contig position other_allele effect_allele effect [genetic_model]", without a build."""
    structs = [
        hl.Struct(
            locus=hl.Struct(contig=contig, position=int(position)),
            alleles=[other_allele, effect_allele],
            effect=float(effect),
            genetic_model="".join(genetic_model) or "additive",
        )
        for contig, position, other_allele, effect_allele, effect, *genetic_model in map(str.split, rows)
    ]
    return hl.Table.parallelize(structs, n_partitions=1)


def score_sites(x, model, **options):
    scores = compute_scores(xp.open_genotypes(x, **options), {"model": model}, 0, None, same_strand=True)
    return scores.get_fields()["score"]["model"].round(6).tolist(), +scores.variants["model"]


REF_COUNTS = np.array([2, 1, 1, 0, 0])
CALLS = "0/0 0/1 0/2 1/2 2/2"


def test_score_counts_only_ref_copies_in_a_vcf(hl, tmp_path):
    rows = [
        f"1 10 . G A,C . . . GT {CALLS}",
        f"1 20 . G A,* . . . GT {CALLS}",
        "1 30 . G A . . . GT 0/0 0/1 0/0 0/1 0/0",
        "1 30 . G C . . . GT 0/0 0/0 0/1 0/1 1/1",
        f"1 40 . G A,C . . . GT {CALLS}",
    ]
    model = build_model(hl, "1 10 A G 1", "1 20 A G 10", "1 30 A G 100", "1 40 A G 1000 dominant")
    actual, _ = score_sites(studies.write_vcf(tmp_path / "calls.vcf", "abcde", rows), model)
    assert actual == list(111 * REF_COUNTS + 1000 * (REF_COUNTS > 0))


def test_score_counts_only_ref_copies_in_plink_files(hl, tmp_path):
    variants = pd.DataFrame(
        {"contig": "1", "position": 10, "rsid": ["rs1", "rs2"], "ref": "G", "alt": ["A", "C"]}
    )
    study = studies.Study(
        variants, np.array([[0, 1, 0, 1, 0], [0, 0, 1, 1, 2.0]]).T, pd.DataFrame(index=[*"abcde"])
    )
    model = build_model(hl, "1 10 A G 1", "1 10 A G 10 recessive")
    for index, is_swapped in enumerate(([False, False], [True, False], [False, True])):
        prefix = study.swap_alleles(np.array(is_swapped)).write_plink(tmp_path / f"split{index}")
        assert score_sites(prefix, model, extract=["rs1"])[0] == list(REF_COUNTS + 10 * (REF_COUNTS == 2))


def test_score_counts_only_ref_copies_in_a_vds(hl, tmp_path):
    rows = [f"1 10 . G A,C . . . GT {CALLS}", "1 20 . G C . . . GT 0/0 0/1 0/1 1/1 1/1"]
    vds = studies.convert_to_vds(hl, hl.import_vcf(studies.write_vcf(tmp_path / "calls.vcf", "abcde", rows)))
    variants = vds.variant_data.annotate_entries(LA=hl.range(hl.len(vds.variant_data.alleles)))
    model = build_model(hl, "1 10 A G 1", "1 20 A G 10")  # nobody carries A at position 20
    assert score_sites(hl.vds.VariantDataset(vds.reference_data, variants), model)[0] == list(11 * REF_COUNTS)


def test_score_uses_passing_filters_and_counts_the_others_by_reason(hl, tmp_path):
    filters = ["PASS;GENOTYPED", "GENOTYPED", "GENOTYPED_ONLY", "RefCall", "GENOTYPED;LowQual"]
    rows = [f"1 {index + 1} . A G . {value} . GT:FT 0/1:{value}" for index, value in enumerate(filters)]
    rows += ["1 6 rs6 A G . . . GT 0/1", "1 7 . A <DEL> . . . GT 0/1"]
    model = build_model(hl, *(f"1 {position} A G 1" for position in range(1, 9)))
    actual, counts = score_sites(
        studies.write_vcf(tmp_path / "filters.vcf", "a", rows), model, exclude=["rs6"]
    )
    assert actual == [4]
    assert counts == {"matched": 4, "failed_filters": 1, "excluded": 1, "symbolic_allele": 1, "absent": 1}


PLINK_ROWS = [
    "1 10 . G A,C . . . GT:DS 0/1:0.9,0.1 .:0.2,0.2 ./.:0,1.5 0/0:0,0",
    "X 5000000 . A G . . . GT:DS 1:0.95 .:0.8 .:0.3 ./.:0.8",
    "X 5000010 . A G . . . GT:DS 1 0 0:0.05 0/1",
]


def test_score_and_prepare_double_haploid_dosages(hl, tmp_path):
    path = studies.write_vcf(tmp_path / "plink.vcf", "abcd", PLINK_ROWS)
    model = build_model(hl, "23 5000000 A G 1", "1 10 A G 100")
    for x in (path, hl.import_vcf(path).DS):
        assert score_sites(x, model)[0] == [101.9, 161.6, 50.6, 200.8]
    with xp.prepare(path) as cohort:
        assert cohort.variants.allele_frequency[2] == pytest.approx(
            np.mean([1.9, 1.6, 0.6, 0.8]) / 2, abs=0.002
        )


def test_score_infers_ploidy_without_calls_or_raises(hl, tmp_path):
    rows = [f"X {5_000_000 + index} . A G . . . DS 0.9 {0.8 + index % 2}" for index in range(30)]
    model = build_model(hl, "X 5000000 A G 1")
    mt = hl.import_vcf(studies.write_vcf(tmp_path / "dosages.vcf", "ab", rows))
    assert score_sites(mt.DS[0], model)[0] == [1.8, 0.8]
    with pytest.raises(xp.InputError, match="whether it is haploid"):
        score_sites(studies.write_vcf(tmp_path / "short.vcf", "ab", rows[:2]), model)


def test_score_reads_vcf_4_5(hl, tmp_path):
    header_lines = [
        '##FORMAT=<ID=LAA,Number=.,Type=Integer,Description="">',
        '##FORMAT=<ID=LAD,Number=LR,Type=Integer,Description="">',
        '##FORMAT=<ID=PSL,Number=P,Type=String,Description="">',
    ]
    rows = ["1 10 . G A,C . . . GT:LAA:LAD |0|2:2:5,5 /2/2:2:0,9 0/0::9 |2:2:0,4"]
    path = studies.write_vcf(tmp_path / "new.vcf", "abcd", rows, "4.5", header_lines)
    assert score_sites(path, build_model(hl, "1 10 G C 1"))[0] == [1, 2, 0, 2]
