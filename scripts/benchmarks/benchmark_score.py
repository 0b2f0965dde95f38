"""Time scoring: PLINK files against `plink2 --score`, and a MatrixTable against `hl.agg.sum`."""

import tempfile
from pathlib import Path

import hail as hl
import harness
import numpy as np
import pandas as pd
import typer
from benchmark_startup import time_fastest_run
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.model.table import FORMAT_VERSION, Model
from hail_xpblup.runtime.resources import get_thread_count

_TRAINING_SAMPLE_COUNT = 1_000

app = typer.Typer(help=__doc__)


def read_variants(prefix: Path) -> pd.DataFrame:
    genotypes = xp.open_genotypes(prefix)
    assert isinstance(genotypes, StoredGenotypes)
    return genotypes.variants


def write_model(variants: pd.DataFrame, build: hl.ReferenceGenome | None, path: str, seed: int) -> hl.Table:
    """Write and return a model with random effects for all `variants`."""
    rng = np.random.default_rng(seed)
    effect, frequency = rng.normal(0, 1e-3, len(variants)), rng.uniform(0.05, 0.95, len(variants))
    variants = variants.assign(effect=effect, allele_frequency=frequency)
    return (
        Model(variants, {"all": effect}, build, {"format_version": FORMAT_VERSION})
        .to_table()
        .checkpoint(path)
    )


@app.command()
def plink(
    data_directory: Path, sample_count: int = 5_500, variant_count: int = 418_000, repeat_count: int = 3
) -> None:
    """Compare whole commands with `plink2 --score`, with 1% of the calls missing. DATA_DIRECTORY caches the cohort."""
    cohort = harness.simulate_cohort(data_directory.resolve(), sample_count, variant_count)
    prefix = harness.copy_with_missing_calls(cohort, 0.01)
    harness.warm_page_cache(prefix)
    with tempfile.TemporaryDirectory(dir=data_directory.resolve()) as directory:
        harness.read_phenotypes(prefix)[0].index[:_TRAINING_SAMPLE_COUNT].to_series().to_csv(
            f"{directory}/training.txt", index=False, header=False
        )
        harness.measure_fit(prefix, Path(directory, "model"), "--keep", f"{directory}/training.txt")
        weights = pd.read_csv(f"{directory}/model/effects.tsv", sep="\t", comment="#", dtype=str)
        weights.drop(columns="allelefrequency_effect").to_csv(
            f"{directory}/weights.txt", sep="\t", index=False
        )

        options = [
            "--score",
            "weights.txt",
            1,
            4,
            6,
            "header",
            "cols=+scoresums",
            "--threads",
            get_thread_count(),
        ]
        plink_time = time_fastest_run(["plink2", "--bfile", prefix, *options], repeat_count, directory)
        print(f"plink2 --score: {plink_time}", flush=True)
        for description, model in (("a model directory", "model"), ("a scoring file", "weights.txt")):
            options = ["--genotypes", prefix, "--model", model, "--out", "scores.tsv", "--overwrite"]
            time = time_fastest_run([*harness.XPBLUP, "score", *options], repeat_count, directory)
            print(
                f"hail-xpblup score with {description}: {time}; {plink_time.format_ratio(time)} times as fast"
            )
        actual = pd.read_csv(f"{directory}/scores.tsv", sep="\t").score
        expected = pd.read_csv(f"{directory}/plink2.sscore", sep="\t").SCORE1_SUM
    error = (actual - expected).abs().max(skipna=False) / expected.abs().max()
    print(f"maximum difference, relative to the largest score: {error:.0e}")


@app.command()
def matrix(
    data_directory: Path, sample_count: int = 8_000, variant_count: int = 100_000, model_count: int = 10
) -> None:
    """Compare with `hl.agg.sum`, after a warm-up of both on chromosome 1. DATA_DIRECTORY caches the cohort."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        harness.start_hail(Path(directory))
        mt = hl.read_matrix_table(harness.ensure_matrix_table(prefix, partition_count=8))
        frame = read_variants(prefix)
        build = mt.locus.dtype.reference_genome
        tables = {
            f"m{index}": write_model(frame, build, f"{directory}/{index}.ht", index)
            for index in range(model_count)
        }

        def score_with_aggregator(mt: hl.MatrixTable) -> list[float]:
            mt = mt.annotate_rows(w=tables["m0"][mt.row_key])
            score = hl.agg.sum(mt.w.effect * (mt.GT.n_alt_alleles() - 2 * mt.w.allele_frequency))
            return mt.select_cols(score=score).cols().score.collect()

        warmup_mt = hl.filter_intervals(mt, [hl.parse_locus_interval("1", build)])
        score_with_aggregator(warmup_mt)
        xp.score(warmup_mt.GT, tables["m0"], min_coverage=0).collect()
        with Stopwatch() as aggregator_time:
            expected = np.array(score_with_aggregator(mt))
        print(f"hl.agg.sum: {aggregator_time}", flush=True)
        with Stopwatch() as single_model_time:
            actual = np.array(xp.score(mt.GT, tables["m0"]).score.collect(), float)
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        ratio = single_model_time.format_ratio(aggregator_time)
        print(f"one model: {single_model_time}; {ratio} times as long; relative difference {error:.0e}")
        with Stopwatch() as multiple_model_time:
            xp.score(mt.GT, tables).collect()
        ratio = multiple_model_time.format_ratio(single_model_time)
        print(f"{model_count} models: {multiple_model_time}; {ratio} times as long as one")


if __name__ == "__main__":
    app()
