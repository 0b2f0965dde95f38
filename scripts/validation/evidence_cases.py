"""Traits, GWAS and fits on the files of `write_admixed_genome`, as arrays and without the JVM.

The studies of sample overlap, published scores and target samples share them.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from hail_xpblup.fitting import bayes_stages, job_checks, trait_fit
from hail_xpblup.fitting.fixed_effects import FixedGenetics
from hail_xpblup.fitting.jobs import TraitJob
from hail_xpblup.fitting.ld_reference import LdReference
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.genotypes.packed.encoding import PackedLayout, VariantThresholds, pack_calls
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.base import SampleIndex
from hail_xpblup.genotypes.sources.stored import StoredGenotypes
from hail_xpblup.model.table import Model
from hail_xpblup.samples.alignment import Trait
from hail_xpblup.stats.lmm.design import DesignMatrix
from hail_xpblup.stats.regression import Regression
from hail_xpblup.variants import z_scores
from hail_xpblup.variants.classes import GENOME_WIDE, ClassMembership, GwasClass
from hail_xpblup.variants.frames import COLUMNS
from hail_xpblup.variants.gwas_rows import Threshold
from hail_xpblup.variants.parsed_variants import ParsedVariants


@dataclass
class Samples:
    """The dosages (variants by samples) of some samples, and their other values."""

    dosages: np.ndarray
    european_fraction: np.ndarray
    genetic_value: np.ndarray
    y: np.ndarray

    def __getitem__(self, indices: slice | np.ndarray) -> "Samples":
        return Samples(*(getattr(self, each.name)[..., indices] for each in fields(self)))

    def __add__(self, other: "Samples") -> "Samples":
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return Samples(*(np.concatenate(pair, axis=-1) for pair in pairs))

    @cached_property
    def store(self) -> LocalStore:
        return LocalStore(pack_calls(np.ascontiguousarray(self.dosages)), PackedLayout(len(self.y), 2))

    @cached_property
    def frequency(self) -> np.ndarray:
        return self.dosages.mean(axis=1, dtype=np.float32).astype(float).clip(1e-3, 2 - 1e-3) / 2

    @property
    def covariates(self) -> np.ndarray:
        columns = np.column_stack([np.ones(len(self.y)), self.european_fraction])
        return columns if np.ptp(self.european_fraction) else columns[:, :1]

    def compute_scores(self, effects: np.ndarray) -> np.ndarray:
        """Return Σ effect × dosage, for each column if `effects` is a matrix."""
        values = np.tile(np.arange(3, dtype=np.float32), (len(effects), 1))
        scores = self.store.multiply(values, effects.reshape(len(effects), -1)).astype(float)
        return scores if effects.ndim == 2 else scores[:, 0]

    def compute_z_scores(self, y: np.ndarray | None = None) -> np.ndarray:
        """Return the GWAS z-scores of `y`, by default the trait, adjusted for ancestry."""
        regression = Regression(self.covariates)
        residuals = regression.compute_residuals(self.y if y is None else y)
        values = np.tile(np.arange(3, dtype=np.float32), (len(self.dosages), 1))
        products = self.store.multiply_transposed(values, np.column_stack([residuals, regression.basis]))
        squares = self.store.multiply_transposed(values**2, np.ones((len(residuals), 1)))[:, 0]
        variance = np.maximum(squares - np.sum(products[:, 1:] ** 2, axis=1), 0.5)
        return products[:, 0] / np.sqrt(variance) / residuals.std()

    def measure_r2(self, effects: np.ndarray) -> float:
        """Return the squared correlation of the score with the genetic value, beyond ancestry."""
        residualize = Regression(self.covariates).compute_residuals
        score = residualize(self.compute_scores(effects))
        return float(np.corrcoef(score, residualize(self.genetic_value))[0, 1] ** 2) if score.any() else 0.0


class Genome:
    """The admixed and the European samples at every `step`th variant that is common in the admixed ones."""

    def __init__(self, directory: Path, step: int) -> None:
        variants = pd.read_csv(directory / "variants.tsv", sep="\t", dtype={"contig": str})
        frequency = 0.78 * variants["afr_frequency"] + 0.22 * variants["eur_frequency"]
        self._directory, self._rows = directory, np.flatnonzero(frequency.between(0.02, 0.98))[::step]
        self.variants = variants.iloc[self._rows].reset_index(drop=True)
        self.admixed = self.read_samples("target", np.load(directory / "european_fraction.npy"))
        self.european = self.read_samples("eur_gwas", 1) + self.read_samples("eur_3000", 1)

    def read_samples(self, name: str, european_fraction: np.ndarray | float) -> Samples:
        layout = PackedLayout(len((self._directory / f"{name}.fam").read_text().splitlines()), 2)
        packed = np.memmap(self._directory / f"{name}.bed", np.uint8, "r", offset=3)
        store = LocalStore(packed.reshape(-1, layout.row_bytes), layout, self._rows)
        values = np.tile(np.arange(3, dtype=np.float32), (len(store), 1))
        spans = (slice(start, start + 1_000) for start in range(0, len(store), 1_000))
        dosages = np.vstack([store.decode_rows(values, span).astype(np.int8) for span in spans])
        zeros = np.zeros(dosages.shape[1])
        return Samples(dosages, zeros + european_fraction, zeros, zeros)

    def draw_effects(self, causal_count: int, correlation: float, rng: np.random.Generator) -> np.ndarray:
        """Return per-allele effects in two populations, with that `correlation`: (2, variants)."""
        effects, frequency = np.zeros((2, len(self.variants))), self.admixed.frequency
        causal = rng.permutation(len(frequency))[:causal_count]
        normal = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], len(causal)).T
        effects[:, causal] = normal / np.sqrt(rng.chisquare(6, len(causal)))
        return effects * (frequency * (1 - frequency)) ** -0.19

    def create_genotypes(self, samples: Samples) -> StoredGenotypes:
        sample_index = SampleIndex.from_ids(list(map(str, range(len(samples.y)))))
        variants = self.variants[COLUMNS].assign(allele_frequency=samples.frequency)
        return StoredGenotypes(sample_index, None, variants, samples.store)

    def create_score(self, weights: np.ndarray) -> ParsedVariants:
        """Return per-allele `weights` as a parsed scoring file."""
        names = {"ref": "other_allele", "alt": "effect_allele"}
        rows = pl.from_pandas(
            self.variants[COLUMNS].rename(columns=names).assign(effect=weights)
        ).with_columns(allele_frequency=pl.lit(None, pl.Float64), genetic_model=pl.lit("additive"))
        return ParsedVariants(rows.lazy(), None, True, {}, {})

    def create_cohort(self, samples: Samples) -> tuple[Cohort, np.ndarray, Trait]:
        """Return the cohort of `samples`, their indices in it, and their trait."""
        indices, covariates = np.arange(len(samples.y)), samples.covariates
        design = DesignMatrix(covariates, ["intercept", "ancestry"][: covariates.shape[1]])
        cohort = Cohort(self.create_genotypes(samples), VariantThresholds(0, 0), "unused")
        return cohort, indices, Trait("y", indices, samples.y, design, Counter())

    def fit_model(
        self,
        training: Samples,
        statistics: pd.DataFrame | None = None,
        reference: Samples | None = None,
        options: FitOptions | None = None,
    ) -> Model:
        """Run the checks and the solver of a fit, by default XP-Bayes. `statistics` is from `tabulate_gwas`."""
        options = options or create_bayes_options()
        cohort, indices, trait = self.create_cohort(training)
        studies: dict[str, GwasClass] = {} if statistics is None else {"c1": _AlignedGwas(statistics)}
        job = TraitJob(trait, studies, {}, FixedGenetics(None, None, None, None), indices)
        with ExitStack() as stack:
            references = (
                {"c1": LdReference(self.create_genotypes(reference), None, stack)} if reference else {}
            )
            checked = job_checks.check_job(cohort, job, options, references, {})
            checked.stages = bayes_stages.plan_stages(cohort, {"": checked.job}, options, stack)[""]
            return trait_fit.fit_job(cohort, checked, options)


class _AlignedGwas(GwasClass):
    """A GWAS whose statistics are already aligned to the cohort."""

    def __init__(self, statistics: pd.DataFrame) -> None:
        self._statistics, self.measure, self._threshold = statistics, "p", Threshold("p", GENOME_WIDE)
        self._locfdr_fit = None

    def match_variants(self, variants: pd.DataFrame, build: object) -> ClassMembership:
        evidence = pd.DataFrame({"neg_log10_p": z_scores.convert_z_to_p(self._statistics["z"].to_numpy())})
        passes = self._threshold.apply(evidence).to_numpy()
        indices = self._statistics.index.to_numpy()[passes]
        return ClassMembership(indices, "p", Counter(), Counter(), evidence[passes], self._statistics)


def create_bayes_options(**arguments: Any) -> FitOptions:
    return FitOptions.from_arguments(arguments, is_bayes=True)


def tabulate_gwas(z: np.ndarray, n: np.ndarray | float, frequency: np.ndarray) -> pd.DataFrame:
    """Return the statistics as `align_statistics` does. Variants with a NaN in `z` are left out."""
    heterozygosity = 2 * frequency * (1 - frequency)
    return pd.DataFrame(
        {"z": np.abs(z), "sign": np.sign(z), "n": n, "heterozygosity": heterozygosity}
    ).dropna(subset="z")


def draw_trait(
    samples: Samples, effects: np.ndarray, heritability: float, rng: np.random.Generator
) -> Samples:
    """Return `samples` with a trait whose variance is 1 beyond an environment that follows ancestry."""
    values = samples.compute_scores(effects)
    values = np.sqrt(heritability) * (values - values.mean()) / values.std()
    noise = np.sqrt(1 - heritability) * rng.standard_normal(len(values))
    result = replace(samples, genetic_value=values, y=values + noise + samples.european_fraction)
    result.store, result.frequency = samples.store, samples.frequency
    return result


def simulate_z_scores(
    genome: Genome,
    panel: Samples,
    effects: np.ndarray,
    heritability: float,
    n: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the z-scores of a GWAS of `n` samples that have the LD of `panel` within each region."""
    scale = np.sqrt(heritability * n / len(panel.y)) / panel.compute_scores(effects).std()
    z = np.empty(len(effects))
    for rows in genome.variants.groupby("region").indices.values():
        x = panel.dosages[rows[0] : rows[-1] + 1].astype(np.float32)
        x -= x.mean(axis=1, keepdims=True)
        y = scale * (effects[rows].astype(np.float32) @ x) + rng.standard_normal(x.shape[1])
        z[rows] = x @ y.astype(np.float32) / np.sqrt(np.maximum(np.einsum("ij,ij->i", x, x), 0.5))
    return z


def get_effects(model: Model) -> np.ndarray:
    return model.variants["effect"].to_numpy()
