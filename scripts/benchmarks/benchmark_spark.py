"""Time the Spark engine's GRM on a loopback cluster: one executor against two, and against Hail's GRM."""

import re
import sys
import tempfile
import time
from pathlib import Path

import harness
import loopback_cluster
import typer

app = typer.Typer()


@app.command()
def compare(
    data_directory: Path,
    sample_count: int = 8_000,
    variant_count: int = 30_000,
    timeout_factor: float = 0,
    hail: bool = True,
) -> None:
    """DATA_DIRECTORY caches the cohort. Hail's GRM times out at --timeout-factor times this package's time.

    The timeout has another 40 s for startup. A factor of 0 disables it.
    """
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)

    def run_on_cluster(method: str, executor_count: int, timeout: float = float("inf")) -> dict[str, float]:
        with (
            tempfile.TemporaryDirectory(dir=data_directory) as directory,
            loopback_cluster.start_cluster(Path(directory, "cluster"), executor_count, "6g") as cluster,
        ):
            command = [sys.executable, __file__, "job", method, prefix, directory]
            usage = harness.measure_command(command, timeout=timeout, environment=cluster.environment)
        times = {name: float(value) for name, value in re.findall(r"(?m)^(\w+) ([\d.]+)$", usage.output)}
        if not usage.finished:
            times["timed_out"] = time.time() - times["start_time"]
        return times

    one_executor, two_executors = run_on_cluster("xpblup", 1), run_on_cluster("xpblup", 2)
    for step in ("prepare", "grm"):
        speedup = one_executor[step] / two_executors[step]
        print(f"{step}: one executor {one_executor[step]:.1f} s, two {two_executors[step]:.1f} s")
        print(f"{step}: two executors are {speedup:.2f} times as fast")
    if hail:
        xpblup_seconds = two_executors["prepare"] + two_executors["grm"]
        hail_times = run_on_cluster(
            "hail", 2, 40 + timeout_factor * xpblup_seconds if timeout_factor else float("inf")
        )
        seconds, qualifier = (
            (hail_times["timed_out"], "over ") if "timed_out" in hail_times else (hail_times["grm"], "")
        )
        ratio = f"{qualifier}{seconds / xpblup_seconds:.1f} times as long as both steps"
        print(f"hl.genetic_relatedness_matrix: {qualifier}{seconds:.0f} s, {ratio}")


@app.command(hidden=True)
def job(method: str, prefix: Path, directory: Path) -> None:
    """Time one GRM, from a stored MatrixTable to a stored BlockMatrix."""
    import hail as hl

    import hail_xpblup as xp

    harness.start_hail(directory)
    mt = hl.read_matrix_table(harness.ensure_matrix_table(prefix, partition_count=8))
    if method == "xpblup":  # starts the executors' Python, as in a running program
        warmup_mt = mt.filter_rows(mt.locus.position < 3_000_000).choose_cols(list(range(500)))
        xp.grms(warmup_mt.GT, engine="spark")
    print(f"start_time {time.time()}", flush=True)
    start = time.monotonic()
    if method == "xpblup":
        cohort = xp.prepare(mt.GT, engine="spark")
        print(f"prepare {time.monotonic() - start}")
        start = time.monotonic()
        xp.grms(cohort, engine="spark")
    else:
        hl.genetic_relatedness_matrix(mt.GT).write(f"{directory}/grm.bm")
    print(f"grm {time.monotonic() - start}")


if __name__ == "__main__":
    app()
