"""Time the kernels for genetic relationship matrices (GRMs), and the functions that build GRMs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import harness
import numpy as np
import typer
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.genotypes.grm import lookup
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.standardized import compute_standardized_values

app = typer.Typer(help=__doc__)


@app.command()
def kernels(sample_count: int = 8_000, variant_count: int = 20_000, genome_size: int = 727_000) -> None:
    """Compare the kernels on the variants of middle frequency among GENOME_SIZE, without and with missing calls."""
    rng = np.random.default_rng(0)
    frequency = np.sort(rng.uniform(0.01, 0.5, genome_size))[genome_size // 2 :][:variant_count]
    calls = rng.binomial(2, frequency[0], (1_000, sample_count))  # the time does not depend on the calls
    for missing_rate in (0, 0.02):
        packed = encoding.pack_calls(np.where(rng.random(calls.shape) < missing_rate, -1, calls))
        store = LocalStore(
            np.resize(packed, (variant_count, packed.shape[1])), encoding.PackedLayout(sample_count, 2)
        )
        times = {}
        for name, uses_lookup in (("byte products", False), ("default", lookup.IS_SUPPORTED)):
            with patch.multiple(lookup, IS_SUPPORTED=uses_lookup, _MIN_OPERATION_COUNT=0):
                store.select_variants(np.arange(500)).compute_quantized_grm(
                    frequency[:500]
                )  # loads the kernels
                with Stopwatch() as times[name]:
                    store.compute_quantized_grm(frequency)
        if not missing_rate:
            with patch.object(lookup, "IS_SUPPORTED", False), Stopwatch() as float_time:
                store.compute_grm(compute_standardized_values(frequency))
            print(f"BLAS in float32: {float_time}")
        for name, time in times.items():
            print(
                f"{name}, {missing_rate:.0%} missing: {time}; {float_time.format_ratio(time)} times as fast"
            )


@app.command()
def functions(data_directory: Path, sample_count: int = 8_000, variant_count: int = 100_000) -> None:
    """Compare `grms` and `expected_accuracy` with `gblup`, each on a new cohort. DATA_DIRECTORY caches the files."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    y, covariates = harness.read_phenotypes(prefix)

    def measure_call(function: Callable[[xp.Cohort], object]) -> Stopwatch:
        with xp.prepare(prefix) as cohort, Stopwatch() as time:
            function(cohort)
        return time

    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        harness.start_hail(Path(directory))
        with xp.prepare(prefix, thin=0.02) as cohort, patch.object(lookup, "_MIN_OPERATION_COUNT", 0):
            xp.grms(cohort)  # warms up the JVM
        fit_time = measure_call(lambda cohort: xp.gblup(y, cohort, covariates))
        print(f"gblup: {fit_time}", flush=True)
        grm_time = measure_call(xp.grms)
        print(f"grms: {grm_time}; {grm_time.format_ratio(fit_time)} times as long", flush=True)
        densities = [variant_count // 4]
        curve_time = measure_call(
            lambda cohort: xp.expected_accuracy(y, cohort, covariates, densities=densities)
        )
        print(
            f"expected_accuracy, with two GRMs: {curve_time}; {curve_time.format_ratio(fit_time)} times as long"
        )


if __name__ == "__main__":
    app()
