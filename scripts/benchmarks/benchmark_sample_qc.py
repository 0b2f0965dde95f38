"""Time the sample QC of a fit. Its cost depends on the sample count, and on at most 20,000 of the variants.

python scripts/benchmarks/benchmark_sample_qc.py [--sample-count 8000] [--variant-count 727000]
"""

import tempfile
import time

import numpy as np
import pandas as pd
import typer

from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.base import SampleIndex
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.runtime.resources import split_range
from hail_xpblup.samples.quality_control import VariantSubset

DISTINCT_VARIANT_COUNT = 40_000  # the other variants are copies, which the QC's evenly spaced subset skips


def simulate_genotypes(sample_count: int, variant_count: int) -> StoredGenotypes:
    """Simulate an admixed cohort, so that the timing includes the projection on a principal component."""
    rng = np.random.default_rng(0)
    ancestry = rng.beta(8, 2, sample_count).astype(np.float32)
    ancestral = rng.uniform(0.1, 0.9, (DISTINCT_VARIANT_COUNT, 1))
    by_population = rng.beta(9 * ancestral, 9 * (1 - ancestral), (DISTINCT_VARIANT_COUNT, 2)).astype(
        np.float32
    )
    chunks, frequencies = [], []
    for span in split_range(DISTINCT_VARIANT_COUNT, 500):
        probability = by_population[span] @ np.array([ancestry, 1 - ancestry])
        calls = (rng.random((2, *probability.shape), np.float32) < probability).sum(axis=0, dtype=np.int8)
        chunks.append(encoding.pack_calls(calls))
        frequencies.append(calls.mean(axis=1) / 2)
    positions = np.arange(variant_count)
    rows = positions * DISTINCT_VARIANT_COUNT // variant_count
    variants = pd.DataFrame(
        {
            "contig": (1 + positions * 22 // variant_count).astype(str),
            "position": positions,
            "allele_frequency": np.concatenate(frequencies)[rows],
        }
    )
    store = LocalStore(np.concatenate(chunks), encoding.PackedLayout(sample_count, 2), rows)
    return StoredGenotypes(
        SampleIndex.from_ids([str(index) for index in range(sample_count)]), None, variants, store
    )


def main(sample_count: int = 8_000, variant_count: int = 727_000) -> None:
    genotypes = simulate_genotypes(sample_count, variant_count)
    with tempfile.TemporaryDirectory() as directory:
        cohort = Cohort(genotypes, encoding.VariantThresholds(0.01, 0.95), directory)
        for label in ("first run, with loading or compiling the kernels", "second run"):
            start, start_cpu = time.monotonic(), time.process_time()
            subset = VariantSubset(cohort)
            subset.check_samples().find_exclusions(np.arange(sample_count))
            qc_end = time.monotonic()
            components = subset.find_structure(np.arange(sample_count), np.ones((sample_count, 1)))
            print(
                f"{label}: call rates and duplicates {qc_end - start:.2f} s, {components.shape[1]} PCs "
                f"{time.monotonic() - qc_end:.2f} s; {time.process_time() - start_cpu:.2f} CPU s in total"
            )


if __name__ == "__main__":
    typer.run(main)
