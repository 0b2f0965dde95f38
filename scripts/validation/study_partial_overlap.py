"""Error rates of the overlap check on a GWAS that is unsigned, filtered by p-value, or rounded.

The GWAS is a regression in simulated samples, or in the samples of a PLINK fileset. No JVM is started.
"""

import logging
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy import special

from hail_xpblup.fitting import sample_overlap
from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.genotypes.packed.encoding import (
    PackedLayout,
    VariantThresholds,
    decode_genotypes,
    pack_calls,
)
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.base import SampleIndex
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.samples.alignment import Trait
from hail_xpblup.stats.lmm.design import DesignMatrix

COHORT_SIZE, SAMPLE_COUNT, VARIANT_COUNT = 400, 4_400, 3_000
# By name: the smallest |z| that the file lists, and the smallest that has a sign.
FORMATS = {
    "p-values": (0, np.inf),
    "p < 0.01, signed": (2.576, 0),
    "p < 0.01, unsigned": (2.576, np.inf),
    "rounded": (0, 0.625),
}


@dataclass(frozen=True)
class Scenario:
    heritability: float = 0.5
    causal_count: int = 40
    linkage: float = 0  # the probability that a haplotype repeats the previous variant's uniform draw
    fst: float = 0  # between two populations whose traits differ by 1 SD
    case_fraction: float = 0
    has_outlier: bool = False


SCENARIOS = {
    "noise": Scenario(heritability=0),
    "sparse": Scenario(),
    "sparse, h2 0.9": Scenario(heritability=0.9),
    "infinitesimal": Scenario(causal_count=VARIANT_COUNT),
    "infinitesimal, LD": Scenario(causal_count=VARIANT_COUNT, linkage=0.9),
    "stratified": Scenario(fst=0.1),
    "5% cases": Scenario(case_fraction=0.05),
    "outlier": Scenario(has_outlier=True),
}


def simulate_dosages(scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    draws = rng.random((VARIANT_COUNT, 2, SAMPLE_COUNT), np.float32)
    for index in range(1, VARIANT_COUNT):
        np.copyto(draws[index], draws[index - 1], where=rng.random(draws.shape[1:]) < scenario.linkage)
    ancestral = rng.uniform(0.05, 0.5, (VARIANT_COUNT, 1))
    drift = np.sqrt(scenario.fst * ancestral * (1 - ancestral)) * rng.standard_normal((VARIANT_COUNT, 2))
    frequencies = np.clip(ancestral + drift, 0.02, 0.98).astype(np.float32)
    return (draws < frequencies[:, None, np.arange(SAMPLE_COUNT) % 2]).sum(axis=1, dtype=np.int8)


def read_dosages(prefix: Path) -> np.ndarray:
    layout = PackedLayout(len(Path(f"{prefix}.fam").read_text().splitlines()), 2)
    rows = np.fromfile(f"{prefix}.bed", np.uint8, offset=3).reshape(-1, layout.row_bytes)
    rows = rows[:: 1 + len(rows) // (2 * VARIANT_COUNT)]
    return decode_genotypes(rows, layout, np.tile(np.arange(3, dtype=np.float32), (len(rows), 1))).astype(
        np.int8
    )


def simulate_trait(dosages: np.ndarray, scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    causal = dosages[rng.permutation(len(dosages))[: scenario.causal_count]]
    genetic = rng.standard_normal(len(causal), np.float32) @ causal
    y = np.sqrt(scenario.heritability) * genetic / genetic.std()
    y = y + np.sqrt(1 - scenario.heritability) * rng.standard_normal(len(y))
    y += bool(scenario.fst) * (np.arange(len(y)) % 2)
    return (y > np.quantile(y, 1 - scenario.case_fraction)).astype(float) if scenario.case_fraction else y


def run_gwas(dosages: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the normal quantile of each variant's t statistic."""
    x = dosages.astype(np.float32)
    r = x @ (y - y.mean()).astype(np.float32) / np.maximum(x.std(axis=1) * y.std() * len(y), 1e-9)
    t = r * np.sqrt((len(y) - 2) / (1 - r**2))
    return -np.sign(t) * special.ndtri(np.maximum(special.stdtr(len(y) - 2, -np.abs(t)), 1e-300))


def build_cohort(dosages: np.ndarray) -> Cohort:
    variants = pd.DataFrame({"contig": "1", "position": range(len(dosages))})
    variants["allele_frequency"] = dosages.mean(axis=1) / 2
    store = LocalStore(pack_calls(dosages), PackedLayout(dosages.shape[1], 2))
    samples = SampleIndex.from_ids(list(map(str, range(dosages.shape[1]))))
    return Cohort(StoredGenotypes(samples, None, variants, store), VariantThresholds(0, 0), "unused")


def count_detections(
    dosages: np.ndarray, scenario: Scenario, replicates: int, rng: np.random.Generator
) -> Counter:
    """Count overlap detections by GWAS and format. The cohort is a new random subset in each replicate."""
    detection_counts: Counter = Counter()
    cohort_size = min(COHORT_SIZE, dosages.shape[1] // 2)
    for _ in range(replicates):
        y, order = simulate_trait(dosages, scenario, rng), rng.permutation(dosages.shape[1])
        y[order[0]] += 50 * scenario.has_outlier
        cohort, indices = build_cohort(dosages[:, order[:cohort_size]]), np.arange(cohort_size)
        trait = Trait(
            "y", indices, y[order[:cohort_size]], DesignMatrix(np.ones((cohort_size, 1)), [None]), Counter()
        )
        for gwas_name, samples in {
            "separate, same size": order[cohort_size : 2 * cohort_size],
            "separate, all others": order[cohort_size:],
            "100% cohort": order[:cohort_size],
            "80% cohort": order[: cohort_size * 5 // 4],
            "50% cohort": order[: 2 * cohort_size],
        }.items():
            z = run_gwas(dosages[:, samples], y[samples])
            for format_name, (min_listed, min_signed) in FORMATS.items():
                frame = pd.DataFrame(
                    {"z": abs(z), "sign": np.sign(z) * (abs(z) > min_signed), "n": len(samples)}
                )
                statistics = frame[abs(z) >= min_listed]
                result, _ = sample_overlap.resolve_overlap(
                    cohort,
                    indices,
                    trait,
                    statistics.assign(heterozygosity=np.nan),
                    name="c1",
                    allow=True,
                    seed=0,
                )
                detection_counts[gwas_name, format_name] += result.detected
    return detection_counts


def main(replicates: int = 25, seed: int = 0, only: str = "", bfile: Path | None = None) -> None:
    """--only takes a regular expression for the names of scenarios; --bfile, a prefix of real genotypes."""
    logging.disable(logging.WARNING)  # the check logs every detection
    for name, scenario in SCENARIOS.items():
        if re.search(only, name):
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            dosages = read_dosages(bfile) if bfile else simulate_dosages(scenario, rng)
            table = pd.Series(count_detections(dosages, scenario, replicates, rng)).unstack(sort=False)
            print(f"{name}: detections in {replicates} replicates\n{table.to_string()}\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
