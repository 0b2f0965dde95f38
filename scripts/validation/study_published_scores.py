"""Accuracy of `scores=` against an elastic net over the same scores and XP-Bayes's own fit, and the overlap check.

GENOME is a directory of `write_admixed_genome`. No JVM is started.
"""

import logging
import re
from dataclasses import replace
from pathlib import Path

import evidence_cases as cases
import numpy as np
import pandas as pd
import typer
from sklearn.linear_model import ElasticNetCV

from hail_xpblup.fitting.score_overlap import PartialScores
from hail_xpblup.stats.regression import Regression

TRAINING_COUNT, SCORE_COUNT, FOLD_COUNT = 1_000, 100, 3
CAUSAL_COUNT, HERITABILITY, GWAS_SIZE = 300, 0.3, 6_000
# By scenario: the genetic correlation of each score's trait with the target trait.
CORRELATIONS = {
    "weakly correlated": np.linspace(0, 1, SCORE_COUNT) ** 4 * 0.7,
    "correlated": np.linspace(0, 1, SCORE_COUNT) ** 2 * 0.9,
    "irrelevant": np.zeros(SCORE_COUNT),
}

app = typer.Typer(help=__doc__)


class ScoreSimulator:
    """Published scores: ridge regression of GWAS z-scores, with the LD of `panel` in each region."""

    def __init__(self, genome: cases.Genome, panel: cases.Samples) -> None:
        # The floor keeps variants that are rare in `panel` from getting large weights.
        self._deviation, self._regions = np.maximum(panel.dosages.std(axis=1), 0.5)[:, None], []
        for rows in genome.variants.groupby("region").indices.values():
            x = (panel.dosages[rows] - 2 * panel.frequency[rows, None]) / self._deviation[rows]
            values, vectors = np.linalg.eigh(x @ x.T / x.shape[1])
            self._regions.append((rows, values.clip(0)[:, None], vectors))

    def draw_z_scores(self, effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a GWAS for each column of the per-allele `effects`."""
        standardized = effects * self._deviation
        standardized *= np.sqrt(HERITABILITY * GWAS_SIZE) / np.linalg.norm(standardized, axis=0)
        return np.vstack(
            [
                vectors @ (values * (vectors.T @ standardized[rows]))
                + vectors @ (np.sqrt(values) * rng.standard_normal(standardized[rows].shape))
                for rows, values, vectors in self._regions
            ]
        )

    def compute_weights(self, z: np.ndarray) -> np.ndarray:
        ridge = len(z) / (HERITABILITY * GWAS_SIZE)
        weights = [
            vectors @ (vectors.T @ z[rows] / (values + ridge)) for rows, values, vectors in self._regions
        ]
        return np.vstack(weights) / self._deviation


def simulate_scores(
    genome: cases.Genome, simulator: ScoreSimulator, correlations: np.ndarray, seed: int
) -> tuple[cases.Samples, np.ndarray, np.ndarray]:
    """Return the admixed samples with a trait, its own GWAS, and a GWAS for each of `correlations`."""
    rng = np.random.default_rng(seed)
    effects = genome.draw_effects(CAUSAL_COUNT, 0.9, rng)
    samples = cases.draw_trait(genome.admixed, effects[0], HERITABILITY, rng)
    own_z = cases.simulate_z_scores(genome, genome.european[3_000:], effects[1], HERITABILITY, GWAS_SIZE, rng)
    unrelated = np.array([genome.draw_effects(CAUSAL_COUNT, 0, rng)[0] for _ in correlations]).T
    shared = effects[1][:, None] / effects[1].std()
    other_effects = correlations * shared + np.sqrt(1 - correlations**2) * unrelated / unrelated.std(axis=0)
    return samples, own_z, simulator.draw_z_scores(other_effects, rng)


def fit_elastic_net(training: cases.Samples, scores: np.ndarray) -> np.ndarray:
    """Return the coefficients of the columns of `scores`, with the penalty and its mix chosen by cross-validation."""
    regression = Regression(training.covariates)
    adjusted = scores - regression.compute_fitted_values(scores)
    model = ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9, 1], alphas=30, cv=5)
    model.fit(adjusted / adjusted.std(axis=0), regression.compute_residuals(training.y))
    return model.coef_ / adjusted.std(axis=0)


@app.command("accuracy")
def measure_accuracy(genome: Path, seeds: str = "301,302,303", only: str = "", step: int = 6) -> None:
    """Print the test R² without the scores, with them, and of the elastic net. --step thins the variants."""
    logging.disable(logging.WARNING)
    data, records = cases.Genome(genome, step), []
    simulator = ScoreSimulator(data, data.european[:3_000])
    for seed in map(int, seeds.split(",")):
        own = held_out = None
        for name, correlations in CORRELATIONS.items():
            if not re.search(only, name):
                continue
            samples, own_z, z = simulate_scores(data, simulator, correlations, seed)
            training, test, weights = (
                samples[:TRAINING_COUNT],
                samples[TRAINING_COUNT:],
                simulator.compute_weights(z),
            )
            gwas = cases.tabulate_gwas(own_z, GWAS_SIZE, data.european.frequency)
            if own is None or held_out is None:  # the scenarios of a seed share the trait
                own, held_out = cases.get_effects(data.fit_model(training, gwas)), np.empty(TRAINING_COUNT)
                for fold in np.arange(TRAINING_COUNT) % FOLD_COUNT == np.arange(FOLD_COUNT)[:, None]:
                    effects = cases.get_effects(data.fit_model(training[~fold], gwas))
                    scores = training.compute_scores(effects)
                    held_out[fold] = (scores - scores.mean())[fold]
            coefficients = fit_elastic_net(
                training, np.column_stack([held_out, training.compute_scores(weights)])
            )
            models = {str(index): data.create_score(column) for index, column in enumerate(weights.T)}
            model = data.fit_model(training, gwas, options=cases.create_bayes_options(scores=models))
            records.append(
                {
                    "scenario": name,
                    "without scores": test.measure_r2(own),
                    "elastic net": test.measure_r2(np.column_stack([own, weights]) @ coefficients),
                    "with scores": test.measure_r2(cases.get_effects(model)),
                    "left out": sum(not score["used"] for score in model.metadata["scores"]),
                }
            )
            typer.echo(f"{seed} {records[-1]}", err=True)
    print(pd.DataFrame(records).groupby("scenario").mean().round(3).to_string())


@app.command("overlap")
def measure_detection(genome: Path, seeds: str = "301,302,303", step: int = 6) -> None:
    """Print the fraction of scores that are caught, by the cohort's size and its fraction of their GWAS."""
    data, records = cases.Genome(genome, step), []
    simulator = ScoreSimulator(data, data.european[:3_000])
    for seed in map(int, seeds.split(",")):
        samples, _, z = simulate_scores(data, simulator, np.ones(5), seed)
        for sample_count in (1_000, 4_000):
            training = samples[:sample_count]
            cohort, indices, trait = data.create_cohort(training)
            test = replace(samples[sample_count:], genetic_value=samples.y[sample_count:])
            for fraction in (0, 0.002, 0.01, 0.05, 0.25):
                combined = (
                    np.sqrt(1 - fraction) * z + np.sqrt(fraction) * training.compute_z_scores()[:, None]
                )
                for weights in simulator.compute_weights(combined).T:
                    result = PartialScores(cohort, np.arange(len(z)), weights).detect_overlap(trait, indices)
                    values = {
                        "caught": result.detected,
                        "cohort R²": result.r2,
                        "test R²": test.measure_r2(weights),
                    }
                    records.append({"samples": sample_count, "fraction": fraction, **values})
    print(pd.DataFrame(records).groupby(["samples", "fraction"]).mean().round(3).to_string())


if __name__ == "__main__":
    app()
