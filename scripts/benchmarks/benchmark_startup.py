"""Time a small fit against Hail's startup alone, and the commands that only print a message."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import typer
from stopwatch import Stopwatch

_HAIL_STARTUP_CODE = "import hail; hail.init()"


def time_fastest_run(
    command: list[object], repeat_count: int, directory: str, expected_status: int = 0
) -> Stopwatch:
    """Run `command` `repeat_count` times and return the shortest time."""
    environment = {**os.environ, "HAIL_QUERY_BACKEND": "spark", "SPARK_LOCAL_IP": "127.0.0.1"}
    runs = []
    for _ in range(repeat_count):
        with Stopwatch() as stopwatch:
            process = subprocess.run(
                list(map(str, command)), cwd=directory, env=environment, capture_output=True
            )
        if process.returncode != expected_status:
            sys.exit(process.stderr.decode())
        runs.append(stopwatch)
    return min(runs, key=lambda stopwatch: stopwatch.seconds)


def main(
    data_directory: Path, sample_count: int = 1_000, variant_count: int = 20_000, repeat_count: int = 3
) -> None:
    """Fit XP-BLUP to PLINK files and a GWAS, with default options. DATA_DIRECTORY caches the simulated cohort."""
    prefix = harness.simulate_cohort(data_directory.resolve(), sample_count, variant_count, c1_count=100)
    gwas = prefix.with_suffix(".gwas")
    fit_command: list[object] = [*harness.XPBLUP, "fit", "--genotypes", prefix, "--pheno", f"{prefix}.pheno"]
    fit_command += ["--covar", f"{prefix}.covar", "--out", "model", "--overwrite", "--sumstats"]
    # Only wall-clock time is printed: Hail's JVM outlives Python, so its CPU time is not counted.
    with tempfile.TemporaryDirectory() as directory:
        print(
            f"--help: {time_fastest_run([*harness.XPBLUP, 'fit', '--help'], repeat_count, directory).seconds:.2f} s"
        )
        print(
            f"a mistyped path: {time_fastest_run([*fit_command, 'mistyped'], repeat_count, directory, 1).seconds:.2f} s"
        )
        hail_seconds = time_fastest_run(
            [sys.executable, "-c", _HAIL_STARTUP_CODE], repeat_count, directory
        ).seconds
        print(f"{_HAIL_STARTUP_CODE}: {hail_seconds:.1f} s", flush=True)
        fit_seconds = time_fastest_run([*fit_command, gwas], repeat_count, directory).seconds
        print(f"hail-xpblup fit: {fit_seconds:.1f} s; {fit_seconds / hail_seconds:.2f} times as long")


if __name__ == "__main__":
    typer.run(main)
