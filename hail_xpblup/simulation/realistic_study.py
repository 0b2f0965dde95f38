"""Traits shaped like published ones, with annotations and several GWAS, on an `admixed_genome`."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from ..formats import plink
from ..genotypes.packed.local_store import LocalStore
from ..genotypes.sources.plink import open_plink
from ..genotypes.standardized import StandardizedGenotypes, compute_standardized_values
from . import effects
from .admixed_genome import MAX_REGION_COUNT, POPULATIONS
from .ancestry import MIN_MAF

# The fraction of variants that each annotation covers, and its odds ratio of a variant being causal.
ANNOTATIONS = {
    "coding": (0.015, 8.0),
    "conserved": (0.03, 8.0),
    "enhancer": (0.15, 4.0),
    **{f"null_{i}": (fraction, 1.0) for i, fraction in enumerate((0.015, 0.03, 0.05, 0.15, 0.3), 1)},
}
DENSITIES = ("dense", "panel")
ALPHA = -0.38  # the variance of a per-allele effect is proportional to [2f(1 − f)]^α
_DEGREES_OF_FREEDOM = 4
_ANCESTRY_VARIANCE = 0.05  # the fraction of the trait's variance in an environment that follows ancestry
_PARTIAL_VARIANT_FRACTION, _PARTIAL_SAMPLE_FRACTION = 0.2, 0.6  # of the variants that only some cohorts have


@dataclass(frozen=True)
class Architecture:
    """A trait on `MAX_REGION_COUNT` regions, a twentieth of a genome."""

    causal_count: int
    heritability: float
    effect_correlation: float  # of per-allele effects, between the populations
    gwas_sample_counts: dict[str, int]  # by population
    training_count: int = 1_000


ARCHITECTURES = {
    "height": Architecture(1_000, 0.5, 0.95, {"eur": 22_000}),
    "lipid": Architecture(250, 0.3, 0.9, {"eur": 50_000, "afr": 4_500}),
    "bmi": Architecture(2_500, 0.25, 0.85, {"eur": 35_000, "afr": 2_000}),
}


@dataclass
class RealisticStudy:
    """A simulated trait. All frames of variants have the index of the genome's variants."""

    variants: pd.DataFrame  # with the true per-allele `afr_effect`, which is the target's, and `eur_effect`
    annotations: pd.DataFrame
    samples: pd.DataFrame  # `y`, `genetic_value`, `european_fraction` and `is_training`, by target sample ID
    gwas: dict[str, pd.DataFrame]  # by population, in the GWAS Catalog's columns
    target: LocalStore

    def write(self, directory: Path) -> None:
        """Write `samples.tsv`, `effects.tsv`, and a subdirectory of a fit's inputs for each of `DENSITIES`."""
        training_indices = np.flatnonzero(self.samples["is_training"])
        training, store = self.samples.iloc[training_indices], self.target.select_samples(training_indices)
        for density in DENSITIES:
            output = directory / density
            output.mkdir(parents=True, exist_ok=True)
            variants = self.variants if density == "dense" else self.variants[self.variants["in_panel"]]
            chunks = store.select_variants(variants.index.to_numpy()).iterate_chunks()
            plink.write_plink(output / "training", training.index.tolist(), variants, chunks)
            training[["y", "european_fraction"]].to_csv(output / "training.tsv", sep="\t")
            for population, gwas in self.gwas.items():
                gwas[gwas.index.isin(variants.index)].to_csv(
                    output / f"{population}.tsv", sep="\t", index=False, float_format="%.6g"
                )
            sites = variants[["contig", "position", "rsid"]].set_axis(["CHR", "BP", "SNP"], axis=1)
            sites.assign(CM=0).join(self.annotations.astype(np.int8)).to_csv(
                output / "annotations.annot", sep="\t", index=False
            )
        self.variants.query("afr_effect != 0").to_csv(directory / "effects.tsv", sep="\t", index=False)
        self.samples.to_csv(directory / "samples.tsv", sep="\t")


def simulate_realistic_study(genome: Path, architecture: Architecture, seed: int) -> RealisticStudy:
    """Draw the annotations, effects, trait, training split and GWAS on the files of `write_admixed_genome`.

    A genome of fewer than `MAX_REGION_COUNT` regions gets its proportion of the causal variants and of the
    heritability, at the same sample sizes, which keeps the power per variant and per locus.
    """
    scale = json.loads((genome / "genome.json").read_text())["region_count"] / MAX_REGION_COUNT
    heritability = scale * architecture.heritability
    rng = np.random.default_rng([seed, architecture.causal_count])
    variants = pd.read_csv(genome / "variants.tsv", sep="\t")
    fractions, odds_ratios = np.array(list(ANNOTATIONS.values())).T
    is_annotated = rng.random((len(variants), len(fractions))) < fractions
    odds = np.prod(odds_ratios**is_annotated, axis=1)
    causal = rng.choice(len(variants), round(scale * architecture.causal_count), False, odds / odds.sum())
    frequency = variants[[f"{population}_frequency" for population in POPULATIONS]].to_numpy().mean(axis=1)
    raw_effects = np.zeros((2, len(variants)))
    raw_effects[:, causal] = effects.draw_correlated_effects(
        len(causal), architecture.effect_correlation, _DEGREES_OF_FREEDOM, rng
    )
    raw_effects *= (2 * frequency * (1 - frequency)) ** (ALPHA / 2)

    gwas = {}
    for population, population_effects in zip(POPULATIONS, raw_effects, strict=True):
        panel = open_plink(str(genome / f"{population}_gwas"))
        store = panel.store.to_local()
        population_effects *= np.sqrt(heritability) / compute_genetic_values(store, population_effects).std()
        variants[f"{population}_effect"] = population_effects
        if sample_count := architecture.gwas_sample_counts.get(population):
            gwas_variants = variants.assign(
                effect=population_effects, frequency=panel.compute_frequencies(panel.variants)
            )
            gwas[population] = _simulate_gwas(store, gwas_variants, sample_count, rng)

    target = open_plink(str(genome / "target"))
    european_fraction = np.load(genome / "european_fraction.npy")
    genetic_value = compute_genetic_values(target.store.to_local(), raw_effects[0])
    environment = np.sqrt(_ANCESTRY_VARIANCE) * european_fraction / european_fraction.std()
    environment += np.sqrt(1 - heritability) * rng.standard_normal(len(environment))
    samples = pd.DataFrame(
        {
            "y": genetic_value + environment,
            "genetic_value": genetic_value,
            "european_fraction": european_fraction,
            "is_training": rng.permutation(len(environment)) < architecture.training_count,
        },
        pd.Index(target.sample_index.ids, name="IID"),
    )
    annotations = pd.DataFrame(is_annotated, columns=list(ANNOTATIONS))
    return RealisticStudy(variants, annotations, samples, gwas, target.store.to_local())


def compute_genetic_values(store: LocalStore, per_allele_effects: np.ndarray) -> np.ndarray:
    """Return Σ effect × dosage for each sample of `store`."""
    rows = np.flatnonzero(per_allele_effects)
    dosages = np.tile(np.arange(3.0), (len(rows), 1))
    return store.select_variants(rows).multiply(dosages, per_allele_effects[rows, None])[:, 0]


def _simulate_gwas(
    panel: LocalStore, variants: pd.DataFrame, sample_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a GWAS with the LD of `panel`, at the `variants` whose `frequency` there is at least `MIN_MAF`."""
    is_reported = variants["frequency"].between(MIN_MAF, 1 - MIN_MAF)
    variants = variants[variants["frequency"].between(0, 1, inclusive="neither")]
    sample_indices = np.arange(panel.layout.sample_count)
    regions, region_effects = [], []
    for _, region in variants.groupby("region"):
        frequency = region["frequency"].to_numpy()
        store = panel.select_variants(region.index.to_numpy())
        regions.append(StandardizedGenotypes(store, compute_standardized_values(frequency), sample_indices))
        region_effects.append(region["effect"].to_numpy() * np.sqrt(2 * frequency * (1 - frequency)))
    z = effects.simulate_z_scores(regions, region_effects, sample_count, rng)
    # A subset with a fraction f of the samples has the z-score √f·z + √(1 − f)·e, where e has the same LD.
    subset_noise = effects.simulate_z_scores(regions, region_effects, 0, rng)
    fraction = np.where(rng.random(len(z)) < _PARTIAL_VARIANT_FRACTION, _PARTIAL_SAMPLE_FRACTION, 1.0)
    z = np.sqrt(fraction) * z + np.sqrt(1 - fraction) * subset_noise
    n = np.rint(fraction * sample_count).astype(int)
    standard_error = 1 / np.sqrt(2 * n * variants["frequency"] * (1 - variants["frequency"]))
    gwas = pd.DataFrame(
        {
            "chromosome": variants["contig"],
            "base_pair_location": variants["position"],
            "effect_allele": variants["alt"],
            "other_allele": variants["ref"],
            "beta": z * standard_error,
            "standard_error": standard_error,
            "effect_allele_frequency": variants["frequency"],
            "neg_log_10_p_value": np.abs(np.log(2) + log_ndtr(-np.abs(z))) / np.log(10),
            "rsid": variants["rsid"],
            "n": n,
        }
    )
    return gwas[is_reported[gwas.index]]
