"""Time XP-Bayes's three kinds of distributed pass on a loopback cluster, with one executor and with two."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import typer
from benchmark_bayes import Dataset, open_cluster

import hail_xpblup as xp
from hail_xpblup.genotypes.standardized import StandardizedGenotypes

CHAIN_COUNT = 4
ACTIVE_SET_STRIDE = 25  # 400,000 of 10 million variants


def time_passes(z: StandardizedGenotypes) -> dict[str, float]:
    """Return the seconds of each pass, with the operands that the sampler gives it."""
    rng, (sample_count, variant_count) = np.random.default_rng(0), z.shape
    passes = {
        "screening": partial(
            z.to_reproducible().multiply_transposed, rng.normal(size=(sample_count, CHAIN_COUNT))
        ),
        "scores": partial(z.multiply, rng.normal(size=(variant_count, 2 * CHAIN_COUNT))),
        "active set": partial(z.load_variants, np.arange(0, variant_count, ACTIVE_SET_STRIDE)),
    }
    seconds = {}
    for name, run_pass in passes.items():
        start = time.monotonic()
        run_pass()
        seconds[name] = time.monotonic() - start
    return seconds


def run_job(cohort_path: str) -> None:
    """Print the result of `time_passes` as JSON, after a run on a tenth of the variants has started the workers."""
    with tempfile.TemporaryDirectory() as directory:
        harness.start_hail(Path(directory))
        cohort = xp.read_cohort(cohort_path)
        sample_indices, variant_indices = map(np.arange, cohort.shape)
        z = cohort.standardize(variant_indices, sample_indices, "spark", np.float32)
        time_passes(z.select_variants(variant_indices[: len(variant_indices) // 10]))
        print("seconds", json.dumps(time_passes(z)))


def main(data_directory: Path, size: str = "60000x400000") -> None:
    cohort_path, seconds = Dataset.simulate(data_directory, size).ensure_cohort(), {}
    for count in (1, 2):
        with open_cluster(data_directory, count) as (_, cluster):
            command = [sys.executable, __file__, "job", cohort_path]
            output = harness.measure_command(command, environment=cluster.environment).output
        seconds[count] = json.loads(output.partition("seconds ")[2].splitlines()[0])
    table = pd.DataFrame(seconds)
    table.loc["all"] = table.sum()
    print(table.assign(ratio=table[1] / table[2]).round(2))


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        run_job(sys.argv[2])
    else:
        typer.run(main)
