"""Scoring, and the interpretation of each genotype format."""

import gzip
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
from studies import assert_close, get_effects, get_scores

import hail_xpblup as xp
from hail_xpblup.model.table import Model
from hail_xpblup.runtime import conversion, spark
from hail_xpblup.scoring import matrix_table

TOLERANCE = 2e-4


def build_model(hl, *rows, genome="GRCh37"):
    """Build a model from rows "contig position ref alt effect". Frequencies are 0, so scores are uncentered."""
    parsed = [
        {
            "locus": hl.Locus(contig, int(position), genome),
            "alleles": [ref, alt],
            "effect": float(effect),
            "allele_frequency": 1e-12,
        }
        for contig, position, ref, alt, effect in map(str.split, rows)
    ]
    return hl.Table.parallelize(parsed, key=["locus", "alleles"])


def collect_rounded_scores(scores):
    return [row.score and round(row.score, 6) for row in scores.collect()]


def test_score_of_one_sample_equals_its_score_in_a_cohort(study, model, reference, tmp_path):
    sample = study.select([7])
    for x in (sample.write_plink(tmp_path / "one"), sample.write_vcf(tmp_path / "one.vcf")):
        assert get_scores(xp.score(x, model), sample)[0] == pytest.approx(
            reference.compute_scores(study.dosages)[7], abs=1e-3
        )


def test_score_computes_several_models_in_one_pass(hl, study, mt, plink, model, reference):
    models = {
        "original": model,
        "doubled": model.annotate(effect=2 * model.effect),
        "flat": model.annotate(effect=0.0),
    }
    for x in (mt.GT, plink):
        scores = xp.score(x, models)
        actual = pd.DataFrame([dict(score) for score in get_scores(scores, study)])
        assert_close(actual, np.outer(reference.compute_scores(study.dosages), [1, 2, 0]), TOLERANCE)
        assert hl.eval(scores.coverage.original) == pytest.approx(0.99, abs=0.01)
        assert hl.eval(scores.variants.doubled["matched"]) == model.count()


def test_score_rejects_low_coverage_and_reports_it(hl, study, model, reference, tmp_path):
    subset = study.select(variants=slice(0, 130))
    weight = np.nan_to_num(reference.effects**2 * reference.frequencies * (1 - reference.frequencies))
    fraction = weight[:130].sum() / weight.sum()
    x = subset.write_plink(tmp_path / "part")
    with pytest.raises(xp.InputError, match=f"cover {fraction:.1%} .*min_coverage"):
        xp.score(x, model)
    expected = np.nansum((subset.dosages - 2 * reference.frequencies[:130]) * reference.effects[:130], axis=1)
    assert_close(get_scores(xp.score(x, model, min_coverage=0.1), study), expected, TOLERANCE)

    uncalled = replace(study, dosages=np.where(np.arange(400) < 130, study.dosages, np.nan))
    with pytest.raises(xp.InputError, match="call rate"):
        xp.score(uncalled.write_plink(tmp_path / "uncalled"), model)


def test_score_handles_multiallelic_filtered_and_haploid_calls(hl, tmp_path):
    rows = [
        "1 10 . A G,T . PASS . GT 0/1 1/2 2/2",
        "1 20 . C . . . . GT 0/0 0/0 ./.",
        "1 30 . A G . LowQual . GT 1/1 1/1 1/1",
        "1 40 . A G . PASS . GT:FT 0/1:PASS 1/1:LowGQ 0|1:.",
        "X 5000000 . A C . PASS . GT 1 0/1 0",
    ]
    path = studies.write_vcf(tmp_path / "kinds.vcf", "abc", rows)
    model = build_model(
        hl,
        "1 10 A G 1",
        "1 10 A T 10",
        "1 20 T C 100",
        "1 30 A G 0.5",
        "1 40 A G 1000",
        "X 5000000 A C 10000",
    )
    expected = [1 + 200 + 1000 + 20000, 11 + 200 + 10000, 20 + 1000]
    with gzip.open(f"{path}.gz", "wb") as file:
        file.write(Path(path).read_bytes())
    assert collect_rounded_scores(xp.score(f"{path}.gz", model, same_strand=True)) == expected

    mt = hl.import_vcf(path)
    assert collect_rounded_scores(xp.score(mt.GT, model, same_strand=True)) == expected
    filtered = mt.filter_entries(mt.s != "a")
    assert collect_rounded_scores(xp.score(filtered.GT, model, min_coverage=0.5, same_strand=True)) == [
        None,
        *expected[1:],
    ]
    # Training reads the same dosages.
    cohort = xp.prepare(mt.GT, min_call_rate=0)
    assert cohort.variants.allele_frequency.tolist() == [2 / 6, 3 / 6, 2 / 4, 3 / 6]
    assert cohort.dropped["failed_filters"] == 1


@pytest.mark.end_to_end
def test_score_handles_mixed_calls_in_partial_words_and_groups(hl, tmp_path):
    rng, n, m = np.random.default_rng(0), 70, 75
    dosage_by_call = {"0/0": 0, "0|1": 1, "1|0": 1, "1/1": 2, "1|1": 2, "0": 0, "1": 2, "./.": np.nan}
    calls = rng.choice(list(dosage_by_call), (m, n), p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.01, 0.01, 0.08])
    dosages, effects = np.vectorize(dosage_by_call.get, otypes=[float])(calls), rng.normal(size=m)
    rows = [f"1 {j + 1} . A G . PASS . GT {' '.join(row)}" for j, row in enumerate(calls)]
    mt = hl.import_vcf(studies.write_vcf(tmp_path / "mixed.vcf", [f"p{i:02}" for i in range(n)], rows))
    model = build_model(hl, *(f"1 {j + 1} A G {effect}" for j, effect in enumerate(effects)))
    halved = mt.GT.n_alt_alleles() / mt.GT.ploidy
    for x, expected in ((mt.GT, dosages), (halved, dosages / 2)):
        scores = xp.score(x, model, same_strand=True, min_coverage=0.5)
        rows = scores.collect()
        imputed = np.where(np.isnan(expected), np.nanmean(expected, axis=1, keepdims=True), expected)
        np.testing.assert_allclose([row.score for row in rows], effects @ imputed, atol=1e-9)
        call_rates = np.average(np.isfinite(dosages), axis=0, weights=effects**2)
        np.testing.assert_allclose([row.call_rate for row in rows], call_rates, atol=1e-9)
        called = np.average(np.isfinite(dosages).mean(axis=1), weights=effects**2)
        assert hl.eval(scores.coverage) == pytest.approx(called)
    with xp.prepare(mt.GT, min_call_rate=0) as cohort:
        np.testing.assert_allclose(cohort.variants.allele_frequency, np.nanmean(dosages, axis=1) / 2)


def test_score_maps_local_alleles(hl, tmp_path):
    mt = hl.import_vcf(
        studies.write_vcf(tmp_path / "local.vcf", "abc", ["1 10 . A G,T,C . . . GT 0/1 1/2 0/0"])
    )
    local = hl.literal({"a": [0, 3], "b": [0, 1, 2], "c": [0]})
    mt = mt.select_entries(LGT=mt.GT, LA=local[mt.s])
    assert collect_rounded_scores(
        xp.score(mt.LGT, build_model(hl, "1 10 A G 1", "1 10 A T 10", "1 10 A C 100"), same_strand=True)
    ) == [100, 11, 0]


def test_score_prefers_dosages_and_doubles_haploid_ones(hl, tmp_path):
    rows = [
        "1 10 . A G,T . . . GT:DS 0/1:0.9,0.1 0/0:0,0.2",
        "1 20 . A G . . . GT 0/1 1/1",
        "X 5000000 . A C . . . GT:DS 1:0.75 0/1:1.25",
    ]
    path = studies.write_vcf(tmp_path / "imputed.vcf", "ab", rows)
    model = build_model(hl, "1 10 A G 1", "1 10 A T 10", "1 20 A G 100", "X 5000000 A C 1000")
    assert collect_rounded_scores(xp.score(path, model, same_strand=True)) == pytest.approx(
        [1.9 + 100 + 1500, 2 + 200 + 1250]
    )


@pytest.mark.end_to_end
def test_score_treats_reference_blocks_as_homozygous_reference(hl, tmp_path):
    calls = hl.import_vcf(studies.write_vcf(tmp_path / "v.vcf", "abc", ["1 150 . A G . . . GT 0/1 ./. ./."]))
    calls = calls.filter_entries(hl.is_defined(calls.GT))
    variants = calls.select_entries(LGT=calls.GT, LA=[0, 1]).select_rows()
    # a's blocks lie on both sides of its variant, b's spans everything, and c's ends early.
    ends = hl.literal({("a", 100): 149, ("a", 151): 300, ("b", 100): 300, ("c", 100): 130})
    blocks = hl.import_vcf(
        studies.write_vcf(
            tmp_path / "r.vcf", "abc", [f"1 {p} . A . . . . GT 0/0 0/0 0/0" for p in (100, 151)]
        )
    )
    blocks = blocks.select_entries(END=ends.get((blocks.s, blocks.locus.position)))
    blocks = blocks.filter_entries(hl.is_defined(blocks.END)).key_rows_by("locus").select_rows()
    vds = hl.vds.VariantDataset(blocks, variants)

    model = build_model(hl, "1 120 C T 1", "1 150 A G 10", "1 150 A C 100", "1 200 G GT 1000").annotate(
        allele_frequency=0.25
    )
    assert collect_rounded_scores(xp.score(vds, model, min_coverage=0.5)) == [
        -0.5 + 5 - 50 - 500,
        -0.5 - 5 - 50 - 500,
        None,
    ]

    # A scoring file does not say which allele is the reference one, so it cannot be guessed.
    (tmp_path / "pgs.txt").write_text(
        "#genome_build=GRCh37\nchr_name chr_position effect_allele other_allele effect_weight\n1 120 C T 1\n"
    )
    with pytest.raises(xp.InputError, match="add_sequence"):
        xp.score(vds, xp.import_scoring_file(tmp_path / "pgs.txt"))


def test_score_orients_monomorphic_sites_by_reference_sequence(hl, tmp_path):
    (tmp_path / "g.fa").write_text(">1\nAAAACAAAAG\n")
    (tmp_path / "g.fai").write_text("1\t10\t3\t10\t11\n")
    genome = hl.ReferenceGenome.from_fasta_file("tiny", str(tmp_path / "g.fa"), str(tmp_path / "g.fai"))
    rows = ["1 2 . A G . . . GT 0/1 0/0", "1 5 . C T . . . GT 0/0 0/0", "1 10 . G A . . . GT 0/0 ./."]
    vds = studies.convert_to_vds(
        hl, hl.import_vcf(studies.write_vcf(tmp_path / "g.vcf", "ab", rows), reference_genome=genome)
    )
    model = build_model(hl, "1 2 A G 1", "1 5 T C 10", "1 10 G A 100", genome=genome)
    assert collect_rounded_scores(xp.score(vds, model, min_coverage=0.001)) == [21, 20]


def test_score_applies_dominant_and_recessive_weights(study, mt, plink, tmp_path):
    v, d = study.variants.iloc[3:7], study.dosages[:, 3:7]
    file = pd.DataFrame(
        {
            "rsID": v.rsid,
            "effect_allele": np.where([1, 0, 1, 0], v.alt, v.ref),
            "other_allele": np.where([1, 0, 1, 0], v.ref, v.alt),
            "effect_weight": [1, 10, 100, 1000],
            "is_dominant": [True, True, False, False],
            "is_recessive": [False, False, True, True],
        }
    )
    file.to_csv(tmp_path / "pgs.txt", sep="\t", index=False)
    terms = np.where(
        np.isnan(d), np.nan, np.column_stack([d[:, 0] >= 1, d[:, 1] <= 1, d[:, 2] == 2, d[:, 3] == 0])
    )
    expected = np.where(np.isnan(d), np.nanmean(terms, axis=0), terms) @ file.effect_weight
    model = xp.import_scoring_file(tmp_path / "pgs.txt")
    for x in (mt.GT, plink):
        assert_close(get_scores(xp.score(x, model, min_coverage=0), study), expected, 1e-12)


def test_score_counts_a_duplicate_variant_once(hl, study, model, reference, tmp_path):
    duplicated = study.select(variants=np.sort([*range(400), 0, 20]))
    duplicated = duplicated.swap_alleles(np.arange(402) == 1)
    plink, vcf = duplicated.write_plink(tmp_path / "twice"), duplicated.write_vcf(tmp_path / "twice.vcf")
    for x in (plink, vcf):
        assert_close(
            get_scores(xp.score(x, model), study), reference.compute_scores(study.dosages), TOLERANCE
        )
    assert xp.prepare(plink).dropped["duplicate"] == 2


def test_score_orients_palindromic_snps_by_frequency(hl, tmp_path):
    study = studies.simulate_study(m=60)
    study.variants.loc[40:, ["ref", "alt"]] = ["A", "T"]
    f = np.nanmean(study.dosages, axis=0) / 2
    model = hl.Table.from_pandas(
        study.variants[["rsid"]].assign(
            alleles=study.variants[["ref", "alt"]].values.tolist(), allele_frequency=f, effect=1.0
        )
    )
    is_kept = (np.arange(60) < 40) | (np.abs(f - 0.5) >= 0.15)
    mixed = study.flip_strand(np.arange(60) % 2 == 0)
    for x in (mixed.write_plink(tmp_path / "mixed"), mixed.write_vcf(tmp_path / "mixed.vcf")):
        scores = xp.score(x, model, min_coverage=0.5)
        assert_close(get_scores(scores, study), np.nansum((study.dosages - 2 * f)[:, is_kept], axis=1), 1e-9)
        assert hl.eval(scores.variants["ambiguous"]) == (~is_kept).sum() > 0

    # Models of the same variants are each oriented by their own frequencies.
    models = {"exact": model, "uninformative": model.annotate(allele_frequency=0.5), "subset": model.head(50)}
    scores = xp.score(x, models, min_coverage=0.5)
    matched = {name: counts["matched"] for name, counts in hl.eval(scores.variants).items()}
    assert matched == {"exact": is_kept.sum(), "uninformative": 40, "subset": is_kept[:50].sum()}


def test_score_across_builds_requires_ids_or_chain_file(hl, study, model, reference, tmp_path):
    # chr1 moves by 500 bases; chr2 and chr10 are reversed.
    grch37, grch38 = hl.get_reference("GRCh37"), hl.get_reference("GRCh38")
    is_reversed = (study.variants.contig != "1").values
    lengths = ("chr" + study.variants.contig).map(grch38.lengths)
    lifted_study = study.flip_strand(is_reversed)
    lifted_study.variants["position"] = np.where(
        is_reversed, lengths - study.variants.position + 1, study.variants.position + 500
    )
    lifted_study.variants["contig"] = "chr" + study.variants.contig
    chain = tmp_path / "37to38.chain"
    chain.write_text(
        "".join(
            f"chain 1 {c} {grch37.lengths[c]} + 0 900000 "
            f"chr{c} {grch38.lengths['chr' + c]} {strand} {start} {start + 900000} {c}\n900000\n\n"
            for c, strand, start in (("1", "+", 500), ("2", "-", 0), ("10", "-", 0))
        )
    )
    expected = reference.compute_scores(study.dosages)
    named = xp.open_genotypes(lifted_study.write_plink(tmp_path / "named"), reference_genome="GRCh38")
    assert_close(get_scores(xp.score(named, model), study), expected, TOLERANCE)

    lifted_study.variants["rsid"] = "."
    unnamed = xp.open_genotypes(lifted_study.write_plink(tmp_path / "unnamed"), reference_genome="GRCh38")
    gwas = model.select(p_value=hl.if_else(model.class_effects.c1 != 0, 1e-9, 0.5))
    with pytest.raises(xp.InputError, match=r"model is on GRCh37 and the genotypes are on GRCh38.*chain"):
        xp.score(unnamed, model)
    with pytest.raises(
        xp.InputError, match=r"statistics are on GRCh37 and the genotypes are on GRCh38.*chain"
    ):
        xp.xpblup(study.samples.y, unnamed, sumstats=gwas)
    wrong = tmp_path / "wrong.chain"
    wrong.write_text(chain.read_text().replace(" + 500 900500 ", " + 501 900501 "))
    backwards = tmp_path / "backwards.chain"
    backwards.write_text(
        f"chain 1 chr1 {grch38.lengths['chr1']} + 0 9 1 {grch37.lengths['1']} + 0 9 1\n9\n\n"
    )
    try:
        with pytest.raises(xp.InputError, match="direction"):
            xp.score(unnamed, model, chain_file=str(backwards))
        with pytest.raises(xp.InputError, match="cover"):  # and the next chain file replaces this one
            xp.score(unnamed, model, chain_file=str(wrong), min_coverage=0.95)
        assert_close(get_scores(xp.score(unnamed, model, chain_file=str(chain)), study), expected, TOLERANCE)
        lifted = xp.xpblup(
            study.samples.y, unnamed, study.samples[["age", "sex"]], sumstats=gwas, chain_file=str(chain)
        )
        assert_close(get_scores(xp.score(unnamed, lifted), study), expected, TOLERANCE)
    finally:
        grch37.remove_liftover(grch38)


def test_score_reads_only_the_partitions_of_a_sparse_model(hl, study, mt, model, reference, tmp_path):
    mt.write(str(tmp_path / "study.mt"))
    studies.convert_to_vds(hl, mt).write(str(tmp_path / "study.vds"))
    for parts in tmp_path.glob("**/entries/rows/parts"):
        last = max(parts.glob("part-*"), key=lambda path: int(path.name.split("-")[1]))
        last.write_bytes(b"unreadable")
    sparse = model.filter((model.locus.contig == "1") & (model.locus.position < 50_000))
    expected = np.nansum(((study.dosages - 2 * reference.frequencies) * reference.effects)[:, :40], axis=1)
    for name in ("study.mt", "study.vds"):
        assert_close(
            get_scores(xp.score(tmp_path / name, sparse, min_coverage=0), study), expected, TOLERANCE
        )


def test_score_works_without_a_reference_genome(hl, study, reference, tmp_path):
    mice = replace(
        study, variants=study.variants.assign(contig="scaffold_" + study.variants.contig, rsid=".")
    )
    x = mice.write_plink(tmp_path / "mice")
    model = xp.gblup(study.samples.y, x)
    assert model.locus.dtype == hl.tstruct(contig=hl.tstr, position=hl.tint32)
    same = xp.gblup(study.samples.y, study.write_plink(tmp_path / "named"))
    expected = np.nansum((study.dosages - 2 * reference.frequencies) * get_effects(same, study), axis=1)
    assert_close(get_scores(xp.score(mice.write_vcf(tmp_path / "mice.vcf"), model), study), expected, 1e-6)


def test_score_rejects_damaged_genotypes(study, model, tmp_path):
    prefix = study.write_plink(tmp_path / "damaged")
    Path(f"{prefix}.bed").write_bytes(Path(f"{prefix}.bed").read_bytes()[:-1])
    vcf = Path(study.write_vcf(tmp_path / "damaged.vcf"))
    vcf.write_text(vcf.read_text()[:-100])
    (tmp_path / "new.pgen").touch()
    for x, message in (
        (prefix, "truncated"),
        (vcf, "Hail failed"),
        (tmp_path / "new", "psam"),
        (tmp_path / "no", "Cannot find"),
    ):
        with pytest.raises(xp.InputError, match=message):
            xp.score(x, model)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_score_equals_plink2_up_to_centering(hl, study, model, tmp_path):
    complete = replace(study, dosages=np.nan_to_num(study.dosages))
    prefix = complete.write_plink(tmp_path / "complete")
    xp.export_scoring_file(model, tmp_path / "effects.tsv")
    rows = [line for line in (tmp_path / "effects.tsv").read_text().splitlines() if not line.startswith("#")]
    (tmp_path / "rows.tsv").write_text("\n".join(rows) + "\n")
    score = ["--score", tmp_path / "rows.tsv", "1", "4", "6", "header", "cols=+scoresums"]
    subprocess.run(["plink2", "--bfile", prefix, *score, "--out", prefix], check=True, capture_output=True)
    expected = pd.read_csv(f"{prefix}.sscore", sep="\t").SCORE1_SUM
    offset = model.aggregate(hl.agg.sum(2 * model.effect * model.allele_frequency))
    assert_close(get_scores(xp.score(prefix, model), study) + offset, expected, 1e-5)


def test_score_uses_several_passes_when_weights_exceed_the_heap(hl, study, mt, model, reference, monkeypatch):
    monkeypatch.setattr(matrix_table, "_HEAP_BYTES_PER_WEIGHT", spark.get_max_heap_bytes() // (3 * 250))
    scores = xp.score(mt.GT, model)
    assert_close(get_scores(scores, study), reference.compute_scores(study.dosages), TOLERANCE)
    weight = np.nan_to_num(reference.effects**2 * reference.frequencies * (1 - reference.frequencies))
    called = np.average(np.isfinite(study.dosages).mean(axis=0), weights=weight)
    assert hl.eval(scores.coverage) == pytest.approx(called, abs=1e-5)


def test_model_to_table_preserves_key_and_floats_across_partitions(hl, monkeypatch, tmp_path):
    monkeypatch.setattr("hail_xpblup.runtime.native_table._PARTITION_ROWS", 20)
    rng = np.random.default_rng(0)
    edges = [0, np.nan, 5e-324, -(2.0**-1022), np.finfo(float).max, 1, np.nextafter(1, 0)]
    effect = np.append(edges, rng.normal(size=50) * 10.0 ** rng.integers(-300, 300, 50))
    variants = pd.DataFrame({"contig": rng.choice(["2", "10", "X"], 57), "position": rng.permutation(57) + 1})
    variants = variants.assign(
        ref="A", alt="G", rsid=None, effect=effect, allele_frequency=0.5, call_rate=1.0, extra=-effect
    )
    ht = Model(variants, {"all": effect}, hl.get_reference("GRCh37"), {}).to_table()
    ht = ht.checkpoint(str(tmp_path / "long.ht"))
    assert list(ht.row_value) == ["rsid", "effect", "allele_frequency", "class_effects", "extra"]
    assert ht.n_partitions() > 1

    ht = hl.filter_intervals(ht, [hl.parse_locus_interval("2"), hl.parse_locus_interval("X")]).key_by()
    actual = conversion.convert_to_pandas(ht, position=ht.locus.position, effect=ht.effect, extra=ht.extra)
    expected = variants[variants.contig != "10"].sort_values(["contig", "position"])
    np.testing.assert_array_equal(actual, expected[list(actual)])


def test_score_applies_local_alleles_once(hl, tmp_path):
    vcf = studies.write_vcf(tmp_path / "local.vcf", "ab", ["1 100 . G A,T . . . GT 0/1 1/1"])
    mt = hl.import_vcf(vcf)
    mt = mt.select_entries(LGT=mt.GT, LA=[0, 2])
    model = build_model(hl, "1 100 G T 1")
    for x in (mt.LGT, hl.vds.lgt_to_gt(mt.LGT, mt.LA)):
        assert collect_rounded_scores(xp.score(x, model)) == [1, 2]
