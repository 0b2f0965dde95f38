"""Measure the false-positive rate of the sample-overlap check, and its power against full overlap.

Each design draws many traits on one set of genotypes, without Hail. For full overlap, the cohort's
z-scores are meta-analysed into the GWAS.
"""

import json
import re
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import typer

from hail_xpblup.genotypes.packed.encoding import PackedLayout, decode_genotypes
from hail_xpblup.simulation import effects
from hail_xpblup.simulation.scenarios import SCENARIOS, Scenario
from hail_xpblup.stats import overlap


@dataclass(frozen=True)
class Design:
    scenario: Scenario
    # A group of the genome, "mixed", "admixed", or the sample and variant counts of a cohort without LD.
    cohort: str | tuple[int, int] = "training"
    panel: str = "gwas_panel"  # the group that supplies the LD of the GWAS
    fst: float = 0.0  # between the two halves of the cohort
    stratified: tuple[float, float] = (0, 0)  # the variance that ancestry explains in the cohort and the GWAS
    typing_interval: int = 1  # every nth variant is typed
    case_fraction: float | None = None  # for a binary trait
    has_genomic_control: bool = False


def _make_infinitesimal_scenario(n_auxiliary: int) -> Scenario:
    return Scenario(n_causal=0, heritability=0.5, effect_correlation=1, n_auxiliary=n_auxiliary)


def _make_sparse_scenario(n_causal: int, n_auxiliary: int) -> Scenario:
    return Scenario(n_causal=n_causal, heritability=0.5, n_auxiliary=n_auxiliary)


_POLYGENIC, _SMALL = SCENARIOS["polygenic"], (500, 5_000)
DESIGNS = {
    **{name: Design(scenario) for name, scenario in SCENARIOS.items()},
    "infinitesimal": Design(_make_infinitesimal_scenario(80_000)),
    "infinitesimal, control": Design(_make_infinitesimal_scenario(80_000), has_genomic_control=True),
    "binary": Design(_POLYGENIC, case_fraction=0.1),
    "polygenic, N = 250,000": Design(replace(_POLYGENIC, n_auxiliary=250_000)),
    "polygenic, N = 1M": Design(replace(_POLYGENIC, n_auxiliary=1_000_000)),
    "infinitesimal, N = 1M": Design(_make_infinitesimal_scenario(1_000_000)),
    "same ancestry": Design(_make_infinitesimal_scenario(80_000), "european_training"),
    "same ancestry, N = 1M": Design(_make_infinitesimal_scenario(1_000_000), "european_training"),
    "same ancestry, 1 in 8 typed": Design(
        _make_infinitesimal_scenario(80_000), "european_training", typing_interval=8
    ),
    "same ancestry, 1 in 8 typed, N = 1M": Design(
        _make_infinitesimal_scenario(1_000_000), "european_training", typing_interval=8
    ),
    "same ancestry, 1 in 30 typed, control": Design(
        _make_infinitesimal_scenario(80_000),
        "european_training",
        typing_interval=30,
        has_genomic_control=True,
    ),
    "two populations": Design(_POLYGENIC, "mixed", stratified=(0.2, 0.001)),
    "admixed": Design(_POLYGENIC, "admixed", stratified=(0.2, 0.001)),
    "Fst 0.0003": Design(_POLYGENIC, fst=0.0003, stratified=(0.1, 0.02)),
    "Fst 0.001": Design(_POLYGENIC, fst=0.001, stratified=(0.1, 0.02)),
    "Fst 0.01": Design(_POLYGENIC, fst=0.01, stratified=(0.1, 0.02)),
    "African GWAS": Design(_make_infinitesimal_scenario(80_000), "european_training", "training"),
    "no LD, sparse": Design(_make_sparse_scenario(50, 10_000), _SMALL),
    "no LD, sparse, N = 50,000": Design(_make_sparse_scenario(50, 50_000), _SMALL),
    "no LD, 500 causal": Design(_make_sparse_scenario(500, 10_000), _SMALL),
    "no LD, infinitesimal": Design(_make_infinitesimal_scenario(5_000), _SMALL),
    "no LD, infinitesimal, N = 20,000": Design(_make_infinitesimal_scenario(20_000), _SMALL),
    "no LD, infinitesimal, control": Design(
        _make_infinitesimal_scenario(5_000), _SMALL, has_genomic_control=True
    ),
    "no LD, sparse, control": Design(_make_sparse_scenario(50, 10_000), _SMALL, has_genomic_control=True),
    "no LD, control, 1 in 2 typed": Design(
        _make_infinitesimal_scenario(10_000), (500, 10_000), typing_interval=2, has_genomic_control=True
    ),
    "no LD, Fst 0.1": Design(_make_sparse_scenario(50, 10_000), _SMALL, fst=0.1, stratified=(0.2, 0.05)),
    "no LD, Fst 0.002": Design(_make_sparse_scenario(50, 10_000), _SMALL, fst=0.002, stratified=(0.2, 0.2)),
    "no LD, Fst 0.0005": Design(_make_sparse_scenario(50, 10_000), _SMALL, fst=0.0005, stratified=(0.2, 0.2)),
    "no LD, 200 x 400": Design(_make_sparse_scenario(20, 1_000), (200, 400)),
    "no LD, 2,000 x 20,000": Design(_POLYGENIC, (2_000, 20_000)),
}


def _standardize_rows(x: np.ndarray) -> np.ndarray:
    x -= x.mean(axis=1, keepdims=True)
    x /= np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x) / x.shape[1]), 1e-6)[:, None]
    return x


def _read_dosages(genome: Path, group: str) -> np.ndarray:
    layout = PackedLayout(json.loads((genome / "genome.json").read_text())[f"n_{group}"], 2)
    rows = np.fromfile(genome / f"{group}.bed", np.uint8, offset=3).reshape(-1, layout.row_bytes)
    return decode_genotypes(rows, layout, np.tile(np.arange(3, dtype=np.float32), (len(rows), 1)))


def _split_by_region(genome: Path, x: np.ndarray) -> np.ndarray:
    return x.reshape(json.loads((genome / "genome.json").read_text())["n_regions"], -1, x.shape[1])


@lru_cache(1)
def _load_ld_panel(genome: Path, group: str) -> np.ndarray:
    return _split_by_region(genome, _standardize_rows(_read_dosages(genome, group)))


@lru_cache(1)
def _simulate_cohort(genome: Path, cohort_type: str | tuple[int, int], fst: float) -> tuple[np.ndarray, ...]:
    """Return standardized genotypes, frequencies, ancestry, and each variant's true correlation with ancestry."""
    rng = np.random.default_rng(0)
    if isinstance(cohort_type, tuple):
        ancestry, ancestral_frequency = np.arange(cohort_type[0]) % 2.0, rng.uniform(0.1, 0.9, cohort_type[1])
        frequency_difference = (
            2
            * np.sqrt(fst * ancestral_frequency * (1 - ancestral_frequency) / 2)
            * rng.standard_normal(len(ancestral_frequency))
        )
        x = rng.binomial(
            2, np.clip(ancestral_frequency[:, None] + frequency_difference[:, None] * (ancestry - 0.5), 0, 1)
        ).astype(np.float32)
    else:
        x = _read_dosages(genome, "training" if cohort_type.endswith("mixed") else cohort_type)
        sample_count, frequency_difference = x.shape[1], np.subtract(*np.load(genome / "frequencies.npy"))
        ancestry = np.arange(sample_count) % 2.0
        if cohort_type == "admixed":
            ancestry = np.asarray(rng.beta(8, 2, sample_count))
        if cohort_type.endswith("mixed"):
            regions, european = (
                _split_by_region(genome, x),
                _split_by_region(genome, _read_dosages(genome, "european_training")),
            )
            np.copyto(
                regions,
                european[:, :, :sample_count],
                where=rng.random((len(regions), 1, sample_count)) >= ancestry,
            )
    frequency, ancestry_sd = x.mean(axis=1) / 2, ancestry.std()
    loadings = (
        2 * frequency_difference * ancestry_sd / np.sqrt(np.maximum(2 * frequency * (1 - frequency), 0.01))
    )
    x, ancestry = _standardize_rows(x), (ancestry - ancestry.mean()) / ancestry_sd
    if fst and not isinstance(cohort_type, tuple):  # drift resamples haplotypes, so it has the LD of noise
        regions = _split_by_region(genome, x)
        drift = regions @ rng.normal(0, np.sqrt(fst / sample_count), (len(regions), sample_count, 1)).astype(
            np.float32
        )
        for region, shift in zip(regions, drift, strict=True):
            region += shift * ancestry.astype(np.float32)
        loadings = drift.ravel()
    return x, frequency, ancestry, loadings


def _simulate_replicates(
    genome: Path, design: Design, replicate_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return traits, and GWAS z-scores without and with the cohort, with a column for each replicate."""
    x, _, ancestry, loadings = _simulate_cohort(genome, design.cohort, design.fst)
    (variant_count, sample_count), scenario = x.shape, design.scenario
    scenario, gwas_size = replace(scenario, n_causal=scenario.n_causal or variant_count), scenario.n_auxiliary
    raw_effects = np.stack(
        [
            np.array(effects.draw_effects(variant_count, scenario, rng), np.float32)
            for _ in range(replicate_count)
        ],
        axis=2,
    )
    target_effects, auxiliary_effects = raw_effects * (
        np.sqrt(scenario.heritability) / np.linalg.norm(raw_effects, axis=1, keepdims=True)
    )
    y = x.T @ target_effects + np.sqrt(1 - scenario.heritability) * rng.standard_normal(
        (sample_count, replicate_count)
    )
    y += np.sqrt(design.stratified[0]) * ancestry[:, None]
    if design.case_fraction:
        y = (y > np.quantile(y, 1 - design.case_fraction, axis=0)).astype(float)

    if isinstance(design.cohort, tuple):
        z = np.sqrt(gwas_size) * auxiliary_effects + rng.standard_normal((variant_count, replicate_count))
    else:
        region_z_scores = []
        for region, region_effects in zip(
            _load_ld_panel(genome, design.panel), _split_by_region(genome, auxiliary_effects), strict=True
        ):
            panel_size = region.shape[1]
            trait = (gwas_size**0.5 / panel_size) * (region.T @ region_effects) + rng.standard_normal(
                (panel_size, replicate_count), np.float32
            ) / panel_size**0.5
            region_z_scores.append(region @ trait)
        z = np.concatenate(region_z_scores)
    z = z + np.sqrt(gwas_size * design.stratified[1]) * loadings[:, None]
    marginal = x @ (y / y.std(axis=0)).astype(np.float32) / np.sqrt(sample_count)
    z_scores = np.array(
        [z, np.sqrt(1 - sample_count / gwas_size) * z + np.sqrt(sample_count / gwas_size) * marginal]
    )
    if (
        not scenario.causal_typed
    ):  # the windows are shared by the replicates, so noise replaces the untyped z-scores
        z_scores[:, raw_effects.any(axis=0)] = rng.standard_normal(raw_effects.any(axis=0).sum())
    if design.has_genomic_control:
        z_scores /= np.sqrt(np.median(z_scores**2, axis=1, keepdims=True) / 0.4549)
    return y, z_scores[:, :: design.typing_interval]


def main(genome: Path, replicates: int = 100, seed: int = 0, only: str = "") -> None:
    """GENOME is a directory of `xp.simulate_genome`, with n_european_training at least n_training.

    --only takes a regular expression for the names of designs.
    """
    conditions = "False positives | Detections | N unknown: false positives | detections"
    print(f"| Design | √(n/N) | {conditions} | Estimate |")
    for name, design in DESIGNS.items():
        if not re.search(only, name):
            continue
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        y, gwas = _simulate_replicates(genome, design, replicates, rng)
        x, frequency = (
            values[:: design.typing_interval]
            for values in _simulate_cohort(genome, design.cohort, design.fst)[:2]
        )
        common_indices = np.flatnonzero(np.abs(frequency - 0.5) <= 0.5 - overlap.MIN_MAF)
        rows = common_indices[overlap.select_windows(len(common_indices), len(y))]
        windows = overlap.LdWindows(x[rows.ravel()].__getitem__, rows.shape, np.ones((len(y), 1)), seed)
        cohort_z_scores = windows.compute_z_scores(y)
        bounds_by_gwas = [
            [
                windows.estimate_overlap_bound(
                    cohort_z, z[rows], genomic_control=overlap.may_have_genomic_control(z)
                )
                for cohort_z, z in zip(cohort_z_scores, gwas_z.T, strict=True)
            ]
            for gwas_z in gwas
        ]
        gwas_size = design.scenario.n_auxiliary
        detection_counts = [
            sum(bound.is_overlap(len(y), reported_size) for bound in bounds)
            for reported_size in (gwas_size, np.nan)
            for bounds in bounds_by_gwas
        ]
        estimate = np.mean([bound.estimate for bound in bounds_by_gwas[1]])
        cells = [name, f"{np.sqrt(len(y) / gwas_size):.3f}", *map(str, detection_counts), f"{estimate:.3f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
