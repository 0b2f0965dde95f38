"""The cases of benchmark_realistic.py: the files of a fit, XP-Bayes on them, and the test R² of effects."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import hail as hl
import numpy as np
import pandas as pd
from simulated_studies import collect_effects

import hail_xpblup as xp
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.plink import open_plink
from hail_xpblup.simulation import realistic_study
from hail_xpblup.stats.regression import project_out


@dataclass(frozen=True)
class Case:
    """One trait, seed, variant density and size of LD reference, with its files under `work_directory`."""

    work_directory: Path
    trait: str
    seed: int
    density: str = "dense"
    reference_size: int = 500

    @property
    def name(self) -> str:
        return f"{self.trait}-{self.seed}-{self.density}-{self.reference_size}"

    @property
    def genome(self) -> Path:
        return self.work_directory / "genome"

    @cached_property
    def directory(self) -> Path:
        """The directory of the training files, GWAS and annotations, which are simulated if absent."""
        study_directory = self.work_directory / f"{self.trait}-{self.seed}"
        if not (study_directory / "samples.tsv").exists():
            architecture = realistic_study.ARCHITECTURES[self.trait]
            realistic_study.simulate_realistic_study(self.genome, architecture, self.seed).write(
                study_directory
            )
        return study_directory / self.density

    @property
    def populations(self) -> list[str]:
        """The populations that have a GWAS."""
        return list(realistic_study.ARCHITECTURES[self.trait].gwas_sample_counts)

    @cached_property
    def samples(self) -> pd.DataFrame:
        return pd.read_csv(self.directory.parent / "samples.tsv", sep="\t", index_col="IID")

    @cached_property
    def variants(self) -> pd.DataFrame:
        """All variants of the genome, whatever the density."""
        return _read_variants(self.genome)

    @property
    def training_samples(self) -> pd.DataFrame:
        return self.samples.query("is_training")

    def read_gwas(self, population: str) -> pd.DataFrame:
        return pd.read_csv(self.directory / f"{population}.tsv", sep="\t")

    def read_annotations(self) -> pd.DataFrame:
        """Return a column of 0 and 1 for each annotation, indexed by variant ID."""
        table = pd.read_csv(self.directory / "annotations.annot", sep="\t", index_col="SNP")
        return table.drop(columns=["CHR", "BP", "CM"])

    def get_result_path(self, method: str) -> Path:
        return self.work_directory / "weights" / f"{self.name}-{method}.npz"

    @staticmethod
    def adjust_for_ancestry(samples: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Return the residuals of `values`, with a row for each of `samples`, from a regression on ancestry."""
        return project_out(
            np.linalg.qr(np.c_[np.ones(len(samples)), samples["european_fraction"]])[0], values
        )

    def get_reference_prefix(self, population: str) -> Path:
        return self.genome / f"{population}_{self.reference_size}"

    def compute_scores(self, effects: np.ndarray) -> np.ndarray:
        """Return the score of each of `samples`, from per-allele `effects` in the order of `variants`."""
        return realistic_study.compute_genetic_values(_open_target(self.genome), effects)

    def measure_r2(self, effects: np.ndarray) -> float:
        """Return the test samples' R² between the score and the genetic value, beyond global ancestry."""
        test = self.samples.assign(score=self.compute_scores(effects)).query("not is_training")
        score, genetic_value = self.adjust_for_ancestry(test, test[["score", "genetic_value"]].to_numpy()).T
        return float(np.corrcoef(score, genetic_value)[0, 1] ** 2) if score.any() else 0.0

    def fit_xpbayes(self, **options: Any) -> hl.Table:
        """Fit XP-Bayes to every GWAS, with its LD reference. `options` add or replace arguments of `xpbayes`."""
        training = self.training_samples
        arguments = {
            "y": training["y"],
            "x": xp.open_genotypes(self.directory / "training", reference_genome="GRCh37"),
            "covariates": [training["european_fraction"]],
            "sumstats": {
                name: xp.import_sumstats(self.directory / f"{name}.tsv", reference_genome="GRCh37")
                for name in self.populations
            },
            "ld_reference": {name: str(self.get_reference_prefix(name)) for name in self.populations},
            "seed": self.seed,
        }
        return xp.xpbayes(**arguments | options)

    def measure_model_r2(self, model: hl.Table) -> float:
        return self.measure_r2(collect_effects(self.variants, model))


@cache
def _open_target(genome: Path) -> LocalStore:
    return open_plink(str(genome / "target")).store.to_local()


@cache
def _read_variants(genome: Path) -> pd.DataFrame:
    return pd.read_csv(genome / "variants.tsv", sep="\t")
