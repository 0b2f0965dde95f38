"""Measure the calibration of percentile, lower, upper and risk in new samples of a simulated admixed population.

Each row is one fit, with its worst quintile of ancestry (percentile, interval, risk) and of age (interval, risk).
The rate that a risk is compared with is the mean true probability, so the test samples' outcomes add no noise.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import typer
from admixed_population import BLOCK_SIZE, AdmixedPopulation, Samples

from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.fitting.pipeline import fit_models
from hail_xpblup.model.table import Model
from hail_xpblup.scoring.scores import compute_scores

# The prevalence and the fraction of cases in training.
DESIGNS = {
    "quantitative": (None, None),
    "2%": (0.02, None),
    "2%, half cases": (0.02, 0.5),
    "20%": (0.2, None),
    "20%, half cases": (0.2, 0.5),
}
COVARIATES = ["age", "sex"]


def fit_model(
    population: AdmixedPopulation, training: Samples, method: str, prevalence: float | None
) -> Model:
    """Fit with the defaults, and a class of a tenth of the blocks that has half of the causal variants."""
    block_count = len(training.dosages) // BLOCK_SIZE
    blocks = np.union1d(population.causal_blocks[::2], np.arange(0, block_count, 20))
    arguments = {
        "covariates": training.table[COVARIATES],
        "classes": {"c1": [f"rs{BLOCK_SIZE * block + 1}" for block in blocks]},
        "prevalence": prevalence,
    }
    options = FitOptions.from_arguments(arguments, is_bayes=method == "xpbayes")
    return fit_models(training.table["y"], training.to_genotypes(), options)[""]


def score_samples(model: Model, samples: Samples, *, with_covariates: bool = True) -> pd.DataFrame:
    covariates = samples.table[COVARIATES] if with_covariates and "liability" in model.metadata else None
    fields = compute_scores(
        samples.to_genotypes(), {"model": model}, 0.75, None, covariates=covariates
    ).get_fields()
    return pd.DataFrame({name: frame["model"] for name, frame in fields.items() if "model" in frame})


def find_worst_quintile(values: pd.Series, table: pd.DataFrame, by: list[str], target: float) -> float:
    """Return, in percent, the mean of `values` that is farthest from `target` among the quintiles of `by`."""
    means = pd.concat(
        [values.groupby(pd.qcut(table[name], 5), observed=True).mean() for name in by]
    ).to_numpy()
    return 100 * means[np.abs(means - target).argmax()]


def measure_model(model: Model, training: Samples, test: Samples, foreign: Samples) -> dict[str, float]:
    """Return the worst quintiles of `model` in `test`, and its other checks."""
    scores, table = score_samples(model, test), test.table
    # The genetic value on the score's scale. For a binary trait, that is the scale of the training samples' 0/1.
    predictors = training.table[["genetic_value", "african", *COVARIATES]].assign(intercept=1.0)
    slope = np.linalg.lstsq(predictors, training.table["y"], rcond=None)[0][0] if "risk" in scores else 1.0
    genetic_value = slope * (table["genetic_value"] - training.table["genetic_value"].mean())
    is_covered = genetic_value.between(scores["lower"], scores["upper"])
    results = {
        "above 90th": find_worst_quintile(scores["percentile"] > 90, table, ["african"], 0.1),
        "interval": find_worst_quintile(is_covered, table, ["african", "age"], 0.95),
    }
    if "risk" in scores:
        errors = scores["risk"] - table["expected_y"]
        marginal_errors = score_samples(model, test, with_covariates=False)["risk"] - table["expected_y"]
        results["risk error"] = find_worst_quintile(errors, table, ["african", "age"], 0)
        results["without covariates"] = find_worst_quintile(marginal_errors, table, ["african"], 0)

    # 10% of the calls are missing, so that imputation is compared too.
    dosages = test.dosages[:, :200]
    batch = Samples(np.where(np.random.default_rng(0).random(dosages.shape) < 0.1, -1, dosages), table[:200])
    alone = score_samples(model, replace(batch, dosages=batch.dosages[:, :1], table=table[:1]))
    return results | {
        "alone - batch": (alone - score_samples(model, batch)[:1]).abs().max(axis=None),
        "test outliers": 100 * scores["percentile"].isna().mean(),
        "foreign outliers": 100 * score_samples(model, foreign)["percentile"].isna().mean(),
    }


def run_study(
    seeds: range, designs: list[str], sizes: tuple[int, int, int, int]
) -> Iterator[dict[str, object]]:
    """Yield one record for each fit. `sizes` counts training and test samples, LD blocks and causal variants."""
    training_count, test_count, block_count, causal_count = sizes
    for seed in seeds:
        for design in designs:
            prevalence, case_fraction = DESIGNS[design]
            population = AdmixedPopulation(seed, block_count, causal_count, prevalence)
            training, test = (
                population.draw_samples(training_count, case_fraction),
                population.draw_samples(test_count),
            )
            foreign = population.draw_samples(200, is_foreign=True)
            for method in ("xpblup", "xpbayes"):
                model = fit_model(population, training, method, prevalence)
                yield {
                    "design": design,
                    "method": method,
                    "seed": seed,
                    **measure_model(model, training, test, foreign),
                }


def main(
    first_seed: int = 101,
    seed_count: int = 2,
    design: list[str] | None = None,
    training_count: int = 5_000,
    test_count: int = 20_000,
    block_count: int = 800,
    causal_count: int = 200,
) -> None:
    """Print each fit as it ends, and then all of them. All values but `alone - batch` are percentages."""
    seeds, records = range(first_seed, first_seed + seed_count), []
    for record in run_study(
        seeds, design or list(DESIGNS), (training_count, test_count, block_count, causal_count)
    ):
        records.append(record)
        print(
            *(f"{value:.3g}" if isinstance(value, float) else value for value in record.values()),
            sep="\t",
            flush=True,
        )
    print(
        pd.DataFrame(records)
        .set_index(["design", "method", "seed"])
        .sort_index()
        .to_string(float_format="{:.3g}".format)
    )


if __name__ == "__main__":
    typer.run(main)
