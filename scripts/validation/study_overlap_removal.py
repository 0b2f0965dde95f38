"""Accuracy after subtracting the cohort from a GWAS that includes it, relative to the GWAS without it.

GENOME is a directory of `write_admixed_genome`. No JVM is started.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import evidence_cases as cases
import numpy as np
import pandas as pd
import typer

from hail_xpblup.fitting import corrected_gwas, sample_overlap
from hail_xpblup.fitting.options import FitOptions, SamplerOptions
from hail_xpblup.fitting.overlap_weight import OverlapResult

TRAINING_COUNT = 1_000


@dataclass(frozen=True)
class Scenario:
    other_count: float = 3 * TRAINING_COUNT  # the GWAS's samples outside the cohort
    included_count: int = TRAINING_COUNT  # the cohort's samples in the GWAS
    population: str = "eur"
    causal_count: int = 200
    heritability: float = 0.3
    case_fraction: float = 0
    is_inverse_variance: bool = (
        False  # also, the cohort and the other samples each lack a tenth of the variants
    )
    is_degraded: bool = False  # genomic control, no sample size, and no sign if |z| < 0.6
    is_bayes: bool = True


SCENARIOS = {
    "quarter": Scenario(),
    "quarter, polygenic, African GWAS": Scenario(population="afr", causal_count=3_000),
    "quarter, XP-BLUP": Scenario(causal_count=50, is_bayes=False),
    "quarter, 20% cases": Scenario(case_fraction=0.2),
    "quarter, inverse variance, varying N": Scenario(is_inverse_variance=True),
    "quarter, genomic control, rounded, no N": Scenario(is_degraded=True),
    "half of the cohort": Scenario(included_count=TRAINING_COUNT // 2),
    "a tenth of the cohort": Scenario(included_count=TRAINING_COUNT // 10),
    "1% of the GWAS": Scenario(other_count=99 * TRAINING_COUNT, heritability=0.1),
    "none": Scenario(included_count=0),
    "none, polygenic, African GWAS": Scenario(included_count=0, population="afr", causal_count=3_000),
}


def combine_studies(
    scenario: Scenario, included: cases.Samples, other: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the meta-analysis of the `included` samples and the GWAS `other`."""
    frequency = included.frequency[other.index]
    heterozygosity = np.array([2 * frequency * (1 - frequency), other["heterozygosity"]])
    sizes = np.array([[scenario.included_count], [scenario.other_count]]) * np.ones(len(other))
    weights = sizes
    if scenario.is_inverse_variance:
        draws = rng.random(len(other))
        sizes = sizes * [draws > 0.1, np.where(draws < 0.9, 1, 0.3)]
        weights = sizes * heterozygosity
    z_scores = np.array([included.compute_z_scores()[other.index], other["z"] * other["sign"]])
    z = np.sum(np.sqrt(weights / weights.sum(axis=0)) * z_scores, axis=0)
    pooled = np.average(heterozygosity, axis=0, weights=sizes)
    combined = other.assign(z=np.abs(z), sign=np.sign(z), n=sizes.sum(axis=0), heterozygosity=pooled)
    if scenario.is_degraded:
        combined["z"] /= np.sqrt(np.median(z**2) / 0.455)
        combined = combined.assign(sign=combined["sign"] * (combined["z"] > 0.6), n=np.nan)
    return combined


def run_scenario(
    genome: cases.Genome, panel: cases.Samples, scenario: Scenario, seed: int, *, should_fit: bool
) -> dict[str, float]:
    """Return the finding of the check, and R² with the clean, the uncorrected and the corrected GWAS."""
    rng = np.random.default_rng(seed)
    effects = genome.draw_effects(scenario.causal_count, 0.9, rng)
    samples = cases.draw_trait(genome.admixed, effects[0], scenario.heritability, rng)
    if scenario.case_fraction:
        samples.y = (samples.y > np.quantile(samples.y, 1 - scenario.case_fraction)).astype(float)
    training, test = samples[:TRAINING_COUNT], samples[TRAINING_COUNT:]
    gwas_heritability = scenario.heritability * (0.5 if scenario.case_fraction else 1)  # the observed scale
    z = cases.simulate_z_scores(
        genome, panel[500:3_000], effects[1], gwas_heritability, scenario.other_count, rng
    )
    z[np.abs(panel.frequency - 0.5) > 0.49] = np.nan
    clean = overlapping = cases.tabulate_gwas(z, scenario.other_count, panel.frequency)
    if scenario.included_count:
        overlapping = combine_studies(scenario, training[: scenario.included_count], clean, rng)

    def measure_r2(statistics: pd.DataFrame, result: OverlapResult) -> float:
        options = FitOptions(sampler_options=SamplerOptions(n_chains=2) if scenario.is_bayes else None)
        with mock.patch.object(corrected_gwas, "resolve_overlap", return_value=(result, statistics)):
            return test.measure_r2(
                cases.get_effects(genome.fit_model(training, statistics, panel[:500], options))
            )

    result, corrected = sample_overlap.resolve_overlap(
        *genome.create_cohort(training), overlapping, name="c1", allow=True, seed=0
    )
    total = scenario.included_count + scenario.other_count
    record = {
        "weight": scenario.included_count / np.sqrt(TRAINING_COUNT * total),
        "estimate": result.estimate,
        "error": result.standard_error,
        "detected": result.detected,
        "removed": result.removed,
    }
    if should_fit:
        record["clean"] = measure_r2(clean, result)
        record["uncorrected"] = (
            measure_r2(overlapping, result) if scenario.included_count else record["clean"]
        )
        record["default"] = measure_r2(corrected, result) if result.removed else record["uncorrected"]
    return record


def main(genome: Path, seeds: str = "301,302,303", only: str = "", step: int = 3, fit: bool = True) -> None:
    """--only takes a regular expression for the names of scenarios; --step thins the variants."""
    logging.disable(logging.WARNING)
    data = cases.Genome(genome, step)
    panels = {"eur": data.european, "afr": data.read_samples("afr_3000", 0)}
    for name, scenario in SCENARIOS.items():
        if re.search(only, name):
            records = [
                run_scenario(data, panels[scenario.population], scenario, int(seed), should_fit=fit)
                for seed in seeds.split(",")
            ]
            print(f"{name}: {pd.DataFrame(records).mean().round(3).to_dict()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
