"""PGEN and BGEN files, and data sets in several files. Only the tests with the fixture `hl` need a JVM."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pytest
import studies
from bgen import BgenWriter
from imputed_cohort import decode_cohort, read_dosages, simulate_cohort

import hail_xpblup as xp
from hail_xpblup.formats.pgs_catalog.importer import read_scoring_file
from hail_xpblup.genotypes.sources.base import ScoreTerms
from hail_xpblup.genotypes.sources.concatenated import ConcatenatedGenotypes
from hail_xpblup.genotypes.sources.indexed import passes, source
from hail_xpblup.scoring import packed
from hail_xpblup.scoring.scores import compute_scores

needs_plink2 = pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort()


@pytest.fixture(scope="module")
def patterns(cohort, tmp_path_factory):
    directory = tmp_path_factory.mktemp("imputed")
    return {
        extension: cohort.write_chromosomes(directory, extension) for extension in ("pgen", "bgen", "vcf")
    }


@pytest.fixture
def small(cohort):
    return cohort.select(slice(12))


@pytest.mark.parametrize("extension", ["pgen", "bgen"])
def test_open_genotypes_aligns_the_samples_of_each_file(cohort, patterns, extension, caplog):
    genotypes = xp.open_genotypes(patterns[extension])
    assert f"chrX.{extension}' lacks 12 of the 121 samples" in caplog.text
    assert genotypes.samples == cohort.samples.index.tolist()
    variants, dosages = read_dosages(genotypes)
    assert variants.rsid.tolist() == cohort.variants.rsid.tolist()
    np.testing.assert_allclose(dosages, cohort.dosages, atol=7e-5)
    for indices in ([3], [3, 4, 60, 120]):  # the first has no X
        subset = xp.open_genotypes(genotypes, keep=cohort.samples.index[indices])
        np.testing.assert_array_equal(read_dosages(subset)[1], dosages[:, indices])


@pytest.mark.parametrize("extension", ["pgen", "bgen"])
def test_prepare_keeps_x_and_drops_poorly_imputed_variants(cohort, patterns, extension):
    with xp.prepare(patterns[extension], min_call_rate=0.93) as prepared:
        is_kept = (cohort.variants.r2 > 0.3).to_numpy()
        assert prepared.variants.rsid.tolist() == cohort.variants.rsid[is_kept].tolist()
        assert prepared.dropped["low_imputation_r2"] == (~is_kept).sum()
        np.testing.assert_allclose(decode_cohort(prepared), cohort.dosages[is_kept], atol=0.004)


def test_min_imputation_r2_prefers_the_field_and_is_the_same_for_one_sample(small, tmp_path):
    stated = replace(small, variants=small.variants.assign(r2=[0.29, 0.3, 0.8, 0.79] * 3))
    path = stated.write_pgen(tmp_path / "a", has_r2=True)
    for min_r2, expected_count in ((None, 9), (0, 12), (0.8, 3)):
        genotypes = xp.open_genotypes(path, min_imputation_r2=min_r2)
        assert xp.prepare(genotypes, min_call_rate=0).shape[1] == expected_count
        variants, _ = read_dosages(xp.open_genotypes(genotypes, keep=["s0001"]))
        assert variants.reason.isna().sum() == (expected_count if min_r2 else 12)
    assert xp.open_genotypes(path).choose_thin(3) == 3 / 9


def test_min_imputation_r2_reads_the_field_of_each_allele_in_a_vcf(hl, tmp_path):
    header = ["##fileformat=VCFv4.2", '##INFO=<ID=DR2,Number=A,Type=Float,Description="">']
    header += ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="">']
    rows = [
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b",
        "1 10 rs1;rs2 A C,G . PASS DR2=0.29,0.3 DS 0.1,1 1,0",
        "1 20 rs3 A C . PASS . DS 0.1 1",
    ]
    (tmp_path / "a.vcf").write_text("\n".join([*header, *(row.replace(" ", "\t") for row in rows), ""]))
    assert xp.prepare(tmp_path / "a.vcf").variants.rsid.tolist() == ["rs2", "rs3"]


def test_compute_scores_gives_one_sample_its_score_in_a_batch(cohort, patterns, tmp_path):
    is_complete = ~np.isnan(cohort.dosages[:, 0])
    variants, weights = cohort.variants[is_complete], np.random.default_rng(0).normal(size=is_complete.sum())
    table = variants[["rsid", "alt", "ref"]].set_axis(["rsID", "effect_allele", "other_allele"], axis=1)
    table.assign(effect_weight=weights).to_csv(tmp_path / "model.txt", sep="\t", index=False)
    models = {"a": read_scoring_file(str(tmp_path / "model.txt"))}
    genotypes = xp.open_genotypes(patterns["pgen"], min_imputation_r2=0.8)
    in_batch, alone = (
        compute_scores(each, models, 0.75, None).values.a["s0000"]
        for each in (genotypes, xp.open_genotypes(genotypes, keep=["s0000"]))
    )
    assert alone == pytest.approx(in_batch, abs=1e-10)
    assert alone == pytest.approx(weights @ cohort.dosages[is_complete, 0], abs=2e-3)


@pytest.mark.parametrize(
    ("phased", "bit_depth", "compression"), [(False, 8, "zlib"), (True, 5, None), (False, 23, "zstd")]
)
@pytest.mark.parametrize("has_index", [False, True])
def test_bgen_is_read_at_any_depth_with_haploid_samples(
    cohort, tmp_path, phased, bit_depth, compression, has_index
):
    part = cohort.select(slice(-15, None), np.flatnonzero(cohort.samples.has_x))
    path = part.write_bgen(tmp_path / "a", phased, bit_depth, compression)
    if not has_index:
        Path(f"{path}.bgi").unlink()
    np.testing.assert_allclose(
        read_dosages(xp.open_genotypes(path))[1], part.dosages, atol=1e-6 + 2.1 / 2**bit_depth
    )


def test_bgen_1_1_is_read(tmp_path):
    probabilities = np.array([[0.1, 0.2, 0.7], [1, 0, 0], [0.5, 0.25, 0.25]])
    with BgenWriter(tmp_path / "a.bgen", 3, ["a", "b", "c"], "zlib", layout=1) as writer:
        writer.add_variant("", "rs1", "1", 7, ["A", "C"], probabilities)
    dosages = read_dosages(xp.open_genotypes(tmp_path / "a.bgen"), [7])[1]
    np.testing.assert_allclose(dosages, [[1.6, 0, 0.75]], atol=1e-4)


def test_prepare_counts_invalid_loci_as_unplaced(small, tmp_path):
    variants = small.variants.assign(position=[0, 0, *small.variants.position[2:]])
    path = replace(small, variants=variants).write_bgen(tmp_path / "a")
    assert xp.prepare(xp.open_genotypes(path), min_call_rate=0).dropped["unplaced"] == 2


def test_bgen_dosages_of_polyploid_samples_run_from_0_to_2(tmp_path):
    with BgenWriter(tmp_path / "a.bgen", 2, ["a", "b"]) as writer:
        writer.add_variant("", "rs1", "1", 7, ["A", "C"], np.eye(5)[[1, 4]], ploidy=4)
    np.testing.assert_array_equal(read_dosages(xp.open_genotypes(tmp_path / "a.bgen"), [7])[1], [[0.5, 2]])


def test_open_genotypes_never_ignores_sample_file(cohort, small, tmp_path):
    paths = [small.write_bgen(tmp_path / "a"), cohort.select([12], slice(3)).write_bgen(tmp_path / "b")]
    for name, letter, count in (("a", "x", 121), ("b", "y", 3), ("given", "y", 121)):
        (tmp_path / f"{name}.sample").write_text("ID\n0\n" + "".join(f"{letter}{i}\n" for i in range(count)))
    assert xp.open_genotypes(paths[0]).samples[0] == "x0"
    assert xp.open_genotypes(paths[0], sample_file=tmp_path / "given.sample").samples[0] == "y0"
    (tmp_path / "a.sample").unlink()
    assert len(xp.open_genotypes(paths, sample_file=tmp_path / "given.sample").samples) == 121


def test_bgen_is_decoded_in_processes(cohort, patterns, monkeypatch):
    monkeypatch.setattr(passes, "_MIN_ENTRIES_FOR_PROCESSES", 0)
    np.testing.assert_allclose(
        read_dosages(xp.open_genotypes(patterns["bgen"]))[1], cohort.dosages, atol=7e-5
    )


def test_multiallelic_records_give_a_variant_for_each_allele(tmp_path):
    calls = np.array([[0, 1], [1, 2], [2, 2], [0, 2], [-9, -9]], np.int32)
    expected = np.array([[1, 1, 0, 0, np.nan], [0, 1, 2, 1, np.nan]])
    with pgenlib.PgenWriter(
        bytes(tmp_path / "a.pgen"), 5, 1, False, 3, hardcall_phase_present=True
    ) as writer:
        writer.append_alleles(calls.ravel(), True, 3)
    (tmp_path / "a.psam").write_text("#IID\na\nb\nc\nd\ne\n")
    (tmp_path / "a.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t7\trs1;rs2\tA\tC,G\n")
    unphased = np.vstack([np.eye(6)[[1, 4, 5, 3]], np.full(6, np.nan)])
    phased = np.vstack([np.eye(3)[calls[:4]].reshape(4, 6), np.full(6, np.nan)])
    for name, probabilities in (("unphased", unphased), ("phased", phased)):
        with BgenWriter(tmp_path / f"{name}.bgen", 5, list("abcde")) as writer:
            writer.add_variant("", "rs1;rs2", "1", 7, list("ACG"), probabilities, phased=name == "phased")
    for name in ("a", "unphased.bgen", "phased.bgen"):
        variants, dosages = read_dosages(xp.open_genotypes(tmp_path / name), [7])
        assert variants[["rsid", "alt"]].values.tolist() == [["rs1", "C"], ["rs2", "G"]]
        np.testing.assert_array_equal(dosages, expected)
        np.testing.assert_array_equal(decode_cohort(xp.prepare(tmp_path / name, min_call_rate=0)), expected)
    (tmp_path / "a.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t7\trs1\tA\tC\n")
    with pytest.raises(xp.InputError, match=r"a\.pvar' has two alleles where"):
        xp.open_genotypes(tmp_path / "a")


@pytest.mark.parametrize(("contig", "build"), [("Y", None), ("24", "GRCh37"), ("24", None)])
def test_pgen_gives_sexes_and_no_y_call_to_females(small, tmp_path, contig, build):
    path = replace(small, variants=small.variants.assign(contig=contig)).write_pgen(tmp_path / "a")
    genotypes, is_y = xp.open_genotypes(path, reference_genome=build), contig == "Y" or bool(build)
    assert genotypes.is_female.to_dict() == small.samples.is_female.to_dict()
    expected = np.where(small.samples.is_female & is_y, np.nan, small.dosages)
    np.testing.assert_allclose(read_dosages(genotypes)[1], expected, atol=7e-5)


def test_bed_and_pgen_files_of_calls_are_packed_in_two_bits(cohort, tmp_path):
    calls = cohort.select(slice(24)).round_to_calls()
    first, second = calls.select(slice(12)), calls.select(slice(12, None))
    bed = studies.Study(second.variants, second.dosages.T, second.samples).write_plink(tmp_path / "b")
    prepared = xp.prepare([first.write_pgen(tmp_path / "a"), bed], min_maf=0, min_call_rate=0)
    assert prepared.get_store().layout.bits == 2
    np.testing.assert_array_equal(
        decode_cohort(prepared), calls.dosages[calls.variants.rsid.isin(prepared.variants.rsid)]
    )


@pytest.mark.parametrize("has_fill_values", [False, True])
def test_compute_sums_of_packed_calls_equal_the_dense_sums(cohort, tmp_path, monkeypatch, has_fill_values):
    monkeypatch.setattr(source, "_MIN_ENTRIES_FOR_KERNELS", 0)
    calls = cohort.select(slice(-30, None)).round_to_calls()
    genotypes = xp.open_genotypes(calls.write_chromosomes(tmp_path, "pgen"))
    variants, _ = read_dosages(genotypes)
    *terms, fractions, fill_values = np.random.default_rng(0).normal(size=(5, 30, 2))
    arguments = variants, ScoreTerms(*terms), fractions, fill_values if has_fill_values else None
    expected = genotypes.compute_sums(*arguments)
    monkeypatch.setattr(source.decoding, "sum_terms", None)
    actual = genotypes.compute_sums(*arguments, packed.compute_sums)
    for name in ("called", "missing_fraction", "missing_value", "call_rate"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-12)
    np.testing.assert_allclose(actual.mean_dosage, np.nanmean(calls.dosages, axis=1))


def test_prepare_applies_extract_and_exclude_across_files(patterns):
    genotypes = xp.open_genotypes(
        patterns["pgen"], extract=["rs0", "rs13", "rs14", "rs270"], exclude=["rs13"]
    )
    assert xp.prepare(genotypes, min_call_rate=0).variants.rsid.tolist() == ["rs0", "rs14", "rs270"]


def test_combine_sums_counts_a_part_without_the_samples_as_missing_calls(patterns):
    paths = [patterns["pgen"].format(chrom=contig) for contig in ("1", "X")]
    genotypes = ConcatenatedGenotypes.from_parts(list(map(xp.open_genotypes, paths)), paths, None)
    sites = pd.DataFrame({"contig": ["1", "X"], "position": [5_000_000, 5_270_000], "rsid": None})
    ones = np.ones((2, 1))
    for indices in ([3], [3, 4]):  # the first has no X
        subset, variants = genotypes.select_samples(np.array(indices)).select_sites(sites, comparable=False)
        terms = ScoreTerms(ones, 0 * ones, 0 * ones)
        sums = subset.combine_sums(source.IndexedGenotypes.compute_sums, variants, terms, ones, 5 * ones)
        assert [sums.called[0, 0], sums.missing_fraction[0, 0], sums.missing_value[0, 0]] == [1, 1, 5]


def test_open_genotypes_reports_a_missing_chromosome_and_repeated_variants(small, patterns, tmp_path, caplog):
    paths = [patterns["pgen"].format(chrom=contig) for contig in (1, 2, 4)]
    prepared = xp.prepare([*paths, small.select(slice(3)).write_bgen(tmp_path / "again")], min_call_rate=0)
    assert "have no chromosome 3." in caplog.text
    assert f"3 variant(s) are in both {paths[0]!r} and '{tmp_path}/again.bgen'" in caplog.text
    assert prepared.dropped["duplicate"] == 3


def test_open_genotypes_reports_missing_last_chromosomes_without_a_build(cohort, tmp_path, caplog):
    part = cohort.select([0, 12])
    xp.open_genotypes(part.write_chromosomes(tmp_path, "pgen"))
    assert "no chromosome" not in caplog.text
    human = replace(part, variants=part.variants.assign(position=[248_900_000, 242_100_000]))
    xp.open_genotypes(human.write_chromosomes(tmp_path, "pgen"))
    assert f"no chromosome {', '.join(map(str, range(3, 23)))}." in caplog.text
    xp.open_genotypes(cohort.select(np.arange(21) * 12).write_chromosomes(tmp_path, "pgen"))
    assert "no chromosome 22." in caplog.text


def test_open_genotypes_rejects_files_of_other_samples_or_formats(small, patterns, tmp_path):
    other_path = replace(small, samples=small.samples.rename(index=str.upper)).write_pgen(tmp_path / "other")
    with pytest.raises(xp.InputError, match=r"Only 0 of the 121 samples of .*other\.pgen"):
        xp.open_genotypes([patterns["pgen"], other_path])
    with pytest.raises(xp.InputError, match="several formats"):
        xp.open_genotypes(patterns["pgen"].replace("{chrom}.pgen", "*"))


@pytest.mark.parametrize("name", ["a.pgen", "a.pvar", "a.psam", "a.bgen", "a.bgen.bgi", "b.bgen", "b.sample"])
def test_a_truncated_file_is_named(small, tmp_path, name):
    small.write_pgen(tmp_path / "a"), small.write_bgen(tmp_path / "a"), small.write_bgen(tmp_path / "b")
    (tmp_path / "b.bgen.bgi").unlink()
    (tmp_path / "b.sample").write_text("ID\n0\n" + "".join(f"{name}\n" for name in small.samples.index))
    content = (tmp_path / name).read_bytes()
    for length in (
        0,
        2,
        25,
        len(content) // 2,
        len(content) - (40 if name[-4:] in ("pvar", "psam", "mple") else 1),
    ):
        if length == len(content) - 1 and name.endswith(".bgi"):
            continue  # SQLite reads the absent byte as 0
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(xp.InputError, match=name):
            xp.open_genotypes(tmp_path / (f"{name[0]}.pgen" if name[2] == "p" else f"{name[0]}.bgen"))


@pytest.mark.parametrize("extension", ["pvar", "psam", "bgen.bgi"])
def test_a_file_of_other_genotypes_is_named(cohort, small, tmp_path, extension):
    write = "write_bgen" if extension == "bgen.bgi" else "write_pgen"
    path = getattr(small, write)(tmp_path / "a")
    getattr(cohort.select(slice(12, 25), slice(120)), write)(tmp_path / "b")
    shutil.copy(tmp_path / f"b.{extension}", tmp_path / f"a.{extension}")
    with pytest.raises(xp.InputError, match=f"a.{extension}'"):
        xp.open_genotypes(path)


def test_open_genotypes_names_the_file_with_a_duplicate_sample(small, patterns, tmp_path):
    path = replace(small, samples=small.samples.rename(index={"s0001": "s0000"})).write_pgen(tmp_path / "a")
    with pytest.raises(xp.InputError, match=r"a\.psam'.* duplicate sample keys: 1 of 121"):
        xp.open_genotypes([patterns["pgen"], path])


def test_damaged_bgen_probabilities_are_named(small, tmp_path):
    path = Path(small.write_bgen(tmp_path / "a", compression="zlib"))
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    with pytest.raises(xp.InputError, match=r"a\.bgen' is damaged"):
        xp.prepare(path)


def test_prepare_ignores_samples_without_calls_in_call_rates(cohort, tmp_path):
    calls = cohort.select(slice(0, None, 2)).round_to_calls()
    dosages = np.nan_to_num(calls.haplotypes).sum(axis=2).T
    dosages[:12][np.random.default_rng(0).random(dosages[:12].shape) < 0.9] = (
        np.nan
    )  # a tenth of the samples failed
    dosages[20:40, 1] = np.nan
    prepared = xp.prepare(studies.Study(calls.variants, dosages, calls.samples).write_plink(tmp_path / "a"))
    assert prepared.dropped["low_call_rate"] == 1
    # Of two merged arrays, only the common variants pass.
    dosages = np.nan_to_num(calls.haplotypes).sum(axis=2).T
    dosages[:12, 30:] = np.nan
    prepared = xp.prepare(studies.Study(calls.variants, dosages, calls.samples).write_plink(tmp_path / "a"))
    assert prepared.variants.rsid.tolist() == calls.variants.rsid[:30].tolist()


def test_every_format_gives_the_same_model_and_scores(hl, cohort, patterns, tmp_path):
    mt = hl.import_vcf(cohort.write_vcf(tmp_path / "all"))
    sources = {**patterns, "mt": mt.DS}
    models = {name: xp.gblup(cohort.samples.y, x, pcs=0) for name, x in sources.items()}
    effects = {name: model.to_pandas().set_index("rsid").effect for name, model in models.items()}
    scores = {name: np.array(xp.score(x, models["pgen"]).score.collect()) for name, x in sources.items()}
    expected = effects["pgen"]
    assert expected.index.isin(cohort.variants.rsid[cohort.variants.contig == "X"]).sum() >= 9
    for name in sources:
        assert set(effects[name].index) == set(expected.index)
        np.testing.assert_allclose(effects[name][expected.index], expected, atol=2e-3 * expected.std())
        np.testing.assert_allclose(scores[name], scores["pgen"], atol=2e-4 * scores["pgen"].std())


@needs_plink2
def test_score_sums_equal_plink2(cohort, tmp_path):
    def run_plink2(*arguments):
        subprocess.run(["plink2", *arguments, "--out", "a"], check=True, capture_output=True, cwd=tmp_path)

    complete = replace(cohort, samples=cohort.samples.assign(has_x=True))
    complete.write_pgen(tmp_path / "source")
    weights = np.random.default_rng(0).standard_normal(len(cohort.variants))
    cohort.variants.assign(weight=weights)[["rsid", "alt", "weight"]].to_csv(
        tmp_path / "w", sep="\t", index=False
    )
    run_plink2("--pfile", "source", "--make-pgen", "vzs")
    run_plink2("--pfile", "source", "--export", "bgen-1.3", "ref-first")
    run_plink2("--pfile", "source", "--score", "w", "header", "no-mean-imputation", "cols=scoresums")
    expected = pd.read_csv(tmp_path / "a.sscore", sep="\t").SCORE1_SUM
    for name in ("a.pgen", "a.bgen"):
        actual = weights @ np.nan_to_num(read_dosages(xp.open_genotypes(tmp_path / name))[1])
        np.testing.assert_allclose(actual, expected, atol=1e-4 if name == "a.pgen" else 2e-3)


@pytest.mark.parametrize("extension", ["pgen", pytest.param("vcf", marks=pytest.mark.jvm)])
def test_select_sites_compares_contigs_in_any_spelling(request, patterns, extension):
    if extension == "vcf":
        request.getfixturevalue("hl")
    genotypes = xp.open_genotypes(patterns[extension])
    sites = pd.DataFrame(
        {"contig": ["CHR01", "21", "23"], "position": [5_000_000, 5_001_000, 5_270_000], "rsid": None}
    )
    _, variants = genotypes.select_sites(sites, comparable=False)
    assert variants["position"].tolist() == [5_000_000, 5_270_000]
