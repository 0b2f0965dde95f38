"""Benchmark the matrix-free solver: agreement with the exact solver, scaling, and time against BOLT-REML."""

import json
import re
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import typer

from hail_xpblup.runtime.resources import get_thread_count

app = typer.Typer(help="DATA_DIRECTORY caches the simulated cohorts.")


def read_variances(model_directory: Path) -> pd.DataFrame:
    """Return a model's variance components, with their standard errors and Monte Carlo errors."""
    metadata = json.loads((model_directory / "fit.json").read_text())
    return pd.DataFrame(metadata["variance_components"]).T.assign(
        monte_carlo_error=metadata["convergence"]["monte_carlo_error"]
    )


@app.command()
def agreement(data_directory: Path, sample_count: int = 8_000, variant_count: int = 100_000) -> None:
    """Compare the variances and scores of the matrix-free and exact solvers."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        exact_model, matrix_free_model = Path(directory, "exact"), Path(directory, "free")
        print("exact:", harness.measure_fit(prefix, exact_model, "--solver", "exact"))
        print("matrix-free:", harness.measure_fit(prefix, matrix_free_model, "--solver", "matrix-free"))
        expected, actual = read_variances(exact_model), read_variances(matrix_free_model)
        print(
            actual.assign(
                exact=expected.estimate,
                difference_in_standard_errors=(actual.estimate - expected.estimate) / expected.standard_error,
            )
        )
        scores_path = Path(directory, "scores.tsv")
        models = ["--model", exact_model, "--model", matrix_free_model]
        harness.measure_command(
            [*harness.XPBLUP, "score", "--genotypes", prefix, *models, "--out", scores_path]
        )
        values = pd.read_csv(scores_path, sep="\t").filter(regex=r"^score\.")
        print(f"correlation of the scores: {values.corr().iloc[0, 1]:.6f}")


@app.command()
def growth(data_directory: Path, sizes: list[str]) -> None:
    """Time the matrix-free solver at each of SIZES, written SAMPLESxVARIANTS."""
    for size in sizes:
        sample_count, variant_count = map(int, size.split("x"))
        prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
        with tempfile.TemporaryDirectory(dir=data_directory) as directory:
            usage = harness.measure_fit(prefix, Path(directory, "model"), "--solver", "matrix-free")
            print(
                f"{size}: {usage}; variances {read_variances(Path(directory, 'model')).estimate.round(3).tolist()}",
                flush=True,
            )


@app.command()
def bolt(data_directory: Path, sample_count: int, variant_count: int, timeout_minutes: float = 20) -> None:
    """Compare with BOLT-REML. Its components, C1 and the other variants, span the same model as C1 and all."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        xpblup_usage = harness.measure_fit(prefix, Path(directory, "model"))
        estimates = read_variances(Path(directory, "model")).estimate
        print(
            f"hail-xpblup fit: {xpblup_usage}; h2 {1 - estimates['residual'] / estimates.sum():.3f}",
            flush=True,
        )

        ids = pd.read_csv(f"{prefix}.bim", sep="\t", header=None)[1]
        components = np.where(ids.isin(Path(f"{prefix}.c1").read_text().split()), "c1", "rest")
        pd.Series(components, ids).to_csv(f"{directory}/components", sep=" ", header=False)
        phenotype_options = [f"--phenoFile={prefix}.pheno", "--phenoCol=trait", f"--covarFile={prefix}.covar"]
        options = ["--qCovarCol=age", "--qCovarCol=female", f"--modelSnps={directory}/components"]
        command = [
            "bolt",
            "--reml",
            f"--bfile={prefix}",
            *phenotype_options,
            *options,
            f"--numThreads={get_thread_count()}",
        ]
        bolt_usage = harness.measure_command(command, timeout=60 * timeout_minutes)
    heritabilities = (
        re.findall(r"h2g \(1,1\): ([\d.e-]+)", bolt_usage.output)[-2:] if bolt_usage.finished else []
    )
    ratio = bolt_usage.seconds / xpblup_usage.seconds
    heritability = f"{sum(map(float, heritabilities)):.3f}" if heritabilities else "not available"
    print(f"bolt --reml: {bolt_usage}; h2 {heritability}; {ratio:.2f} times as long")


if __name__ == "__main__":
    app()
