"""Missing calls, call rates and coverage in scoring."""

import gzip
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies
from studies import assert_close

import hail_xpblup as xp
from hail_xpblup.cli import inputs
from hail_xpblup.runtime import conversion
from hail_xpblup.scoring.coverage import explain_low_coverage
from hail_xpblup.scoring.scores import compute_scores

GEMMA_EXAMPLES = Path("/usr/fraction/doc/gemma/example")


def build_model(hl, variants, effects, frequencies=np.nan, genetic_model="additive"):
    """Return a Table like that of `import_scoring_file`, which identifies variants by ID."""
    frame = variants[["rsid", "ref", "alt"]].assign(
        effect=effects, allele_frequency=frequencies, genetic_model=genetic_model
    )
    return conversion.convert_to_hail(
        frame, lambda row: row.annotate(alleles=[row.ref, row.alt]).drop("ref", "alt")
    )


def compute_fields(x, models, min_coverage=0.75):
    return compute_scores(xp.open_genotypes(x), models, min_coverage, None).get_fields()


@pytest.fixture(scope="module")
def batch():
    """Samples 0 to 99 lack 5% of their calls, and sample 0 all of them."""
    study = studies.simulate_study(n=200, m=300, missing=0).select(variants=slice(3, None))
    is_missing = np.random.default_rng(1).random(study.dosages.shape) < 0.05
    is_missing[0], is_missing[100:] = True, False
    return replace(study, dosages=np.where(is_missing, np.nan, study.dosages))


@pytest.fixture(scope="module")
def effects(batch):
    return np.random.default_rng(2).uniform(0.5, 1.5, len(batch.variants))


@pytest.fixture(scope="module")
def frequencies(batch):
    batch_frequency = np.nanmean(batch.dosages, axis=0) / 2
    partial = np.where(np.arange(len(batch_frequency)) % 2, batch_frequency, np.nan)
    return {
        "none": batch_frequency * np.nan,
        "partial": partial,
        "other": batch_frequency / 2,
        "close": batch_frequency.round(2),
    }


@pytest.fixture(scope="module")
def models(hl, batch, effects, frequencies):
    return {name: build_model(hl, batch.variants, effects, each) for name, each in frequencies.items()}


def test_score_imputes_missing_calls_without_bias(batch, effects, frequencies, models, tmp_path):
    fields = compute_fields(batch.write_plink(tmp_path / "batch"), models)
    for name, frequency in frequencies.items():
        means = 2 * frequency if name == "close" else np.nanmean(batch.dosages, axis=0)
        dosages = np.where(np.isnan(batch.dosages), means, batch.dosages)
        expected = (dosages - 2 * np.nan_to_num(frequency)) @ effects
        assert_close(fields["score"][name], [np.nan, *expected[1:]], 1e-9)
    call_rates = np.average(np.isfinite(batch.dosages), axis=1, weights=effects**2)
    assert_close(fields["call_rate"]["none"], call_rates, 1e-9)


def test_score_of_a_small_batch_is_unbiased_or_missing(batch, effects, frequencies, models, tmp_path):
    small = batch.select([1, 100])
    scores = compute_fields(small.write_plink(tmp_path / "small"), models)["score"]
    for name, frequency in frequencies.items():
        expected = np.nansum((small.dosages - 2 * np.nan_to_num(frequency)) * effects, axis=1)
        assert_close(scores[name], expected if name == "close" else [np.nan, expected[1]], 1e-9)


def test_score_treats_a_variant_without_calls_as_absent(batch, effects, models, tmp_path):
    complete = batch.select(slice(100, 120))
    complete = replace(complete, dosages=np.where(np.arange(len(effects)) == 0, np.nan, complete.dosages))
    scores = compute_fields(complete.write_plink(tmp_path / "failed"), {"none": models["none"]})["score"]
    assert_close(scores["none"], np.nan_to_num(complete.dosages) @ effects, 1e-9)


def test_write_scores_escapes_formulas_and_is_private(batch, models, tmp_path, capsys):
    renamed = replace(batch, samples=batch.samples.set_axis(["=1+1", *batch.samples.index[1:]]))
    genotypes = xp.open_genotypes(renamed.write_plink(tmp_path / "renamed"))
    scores, path = compute_scores(genotypes, {"none": models["none"]}, 0.75, None), tmp_path / "scores.tsv"
    scores.report_missing_scores()
    inputs.write_scores(scores.get_fields(), str(path), overwrite=False)
    inputs.write_scores(scores.get_fields(), str(path), overwrite=True)
    assert path.read_text().splitlines()[:2] == ["s\tscore\tcall_rate", "'=1+1\tNA\t0.0"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert "1 of 200 samples get no score" in capsys.readouterr().err


def test_score_counts_rows_without_id_or_position_as_not_covered(hl, batch, tmp_path):
    variants = batch.variants.head(4).assign(rsid=[None, *batch.variants.rsid[1:4]])
    model = build_model(hl, variants, [3.0, 1.0, 1.0, 1.0])
    with pytest.raises(xp.InputError, match=r"cover 25.0%.* 75.0% of the variance is in rows without an ID"):
        xp.score(batch.write_plink(tmp_path / "batch"), model)


@pytest.mark.parametrize(
    ("groups", "expected", "blames_build"),
    [
        ([("6", "unsupported", 3, 0.95), ("1", "matched", 30, 0.05)], "95.0% .* haplotype", False),
        (
            [("2", "absent", 950, 0.95), ("1", "matched", 50, 0.05)],
            r"95.0% .* chromosomes .* lack \(2;",
            False,
        ),
        ([("1", "absent", 950, 0.95), ("1", "matched", 50, 0.05)], "95.0% .* impute", False),
        ([("1", "failed_filters", 95, 0.95), ("1", "matched", 5, 0.05)], "95.0% .* FILTER", False),
        ([(None, "absent", 77, 1.0)], "IDs but no positions", False),
        ([("1", "absent", 990, 0.99), ("1", "allele_mismatch", 10, 0.01)], "not found", True),
    ],
)
def test_explain_low_coverage_names_the_cause(groups, expected, blames_build):
    rows = pd.DataFrame(
        [
            (contig, outcome, fraction / count)
            for contig, outcome, count, fraction in groups
            for _ in range(count)
        ],
        columns=["contig", "outcome", "variance_fraction"],
    )
    coverage = rows.variance_fraction[rows.outcome == "matched"].sum()
    message = explain_low_coverage(rows, coverage, (None, None), {"chr1"}, is_sequenced=False)
    assert pd.Series([message]).str.contains(expected).item(), message
    assert ("chain" in message) == blames_build


@pytest.mark.skipif(
    not (shutil.which("plink2") and (GEMMA_EXAMPLES / "HLC.bed.gz").exists()),
    reason="needs plink2 and Debian's gemma-doc",
)
def test_score_equals_plink2_on_hlc(hl, tmp_path):
    prefix = tmp_path / "HLC"
    for suffix in (".bed", ".bim", ".fam"):
        prefix.with_suffix(suffix).write_bytes(
            gzip.decompress((GEMMA_EXAMPLES / f"HLC{suffix}.gz").read_bytes())
        )
    names = ["contig", "rsid", "cm", "position", "alt", "ref"]
    variants = pd.read_csv(f"{prefix}.bim", sep=r"\s+", names=names, dtype=str).iloc[::70]
    rng = np.random.default_rng(0)
    is_swapped = rng.random(len(variants)) < 0.5
    weights = pd.DataFrame(
        {
            "rsID": variants.rsid,
            "effect_allele": variants.alt.mask(is_swapped, variants.ref),
            "other_allele": variants.ref.mask(is_swapped, variants.alt),
            "effect_weight": rng.uniform(0, 1, len(variants)),
        }
    )
    path = tmp_path / "weights.tsv"
    weights.to_csv(path, sep="\t", index=False)
    arguments = [
        "--bfile",
        prefix,
        "--score",
        path,
        "1",
        "2",
        "4",
        "header",
        "cols=+scoresums",
        "--out",
        prefix,
    ]
    subprocess.run(["plink2", *arguments, "--memory", "1000"], check=True, capture_output=True)
    expected = pd.read_csv(f"{prefix}.sscore", sep="\t").SCORE1_SUM

    fields = compute_fields(prefix, {"model": xp.import_scoring_file(path)}, min_coverage=0.5)
    assert fields["call_rate"]["model"].mean() == pytest.approx(0.965, abs=0.005)
    assert_close(fields["score"]["model"], expected, 5e-6)  # PLINK writes six digits
