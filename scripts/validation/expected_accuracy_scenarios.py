"""Expected against observed accuracy of XP-BLUP in the "shared" and "untyped" scenarios.

python scripts/validation/expected_accuracy_scenarios.py GENOME, where GENOME is from
xp.simulate_genome(GENOME, n_european_training=2_000).
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from simulated_studies import collect_effects, compute_scores, start_hail

import hail_xpblup as xp
from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.simulation.study import Study


def run_replicate(study: Study, cohort: Cohort, estimators: list[str], seed: int) -> Iterator[dict]:
    """Yield the expected and observed accuracy of one study, in the target and European populations."""
    classes = {"c1": study.variants.query("typed and p_value < 5e-8")["rsid"]}
    effects = collect_effects(study.variants, xp.xpblup(study.training.y, cohort, classes=classes, pcs=0))

    # The Europeans get the target's effects and residual variance, so that only frequencies and LD differ.
    assert study.european_training
    europeans = study.european_training.x
    residual_sd = np.std(study.test.y - study.test.genetic_value)
    y_european = compute_scores(europeans, study.variants["effect"].to_numpy())
    y_european += residual_sd * np.random.default_rng(seed).standard_normal(len(y_european))

    for population, genotypes, y in (
        ("same", study.test.x, study.test.y),
        ("European", europeans, y_european),
    ):
        result = xp.expected_accuracy(
            study.training.y,
            cohort,
            classes=classes,
            pcs=0,
            densities=[],
            estimator=estimators if population == "same" else "calibrated",
            new_genotypes=None if population == "same" else genotypes,
        )
        observed = np.corrcoef(compute_scores(genotypes, effects), y)[0, 1]
        for row in result.collect():
            yield {"population": population, "observed": observed, **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genome")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--estimators", nargs="+", default=["calibrated", "leave_one_out"])
    arguments = parser.parse_args()
    records, genome = [], arguments.genome
    with start_hail():
        for scenario in ("shared", "untyped"):
            cohort = None
            for seed in range(1, arguments.repeats + 1):
                study = xp.simulate(scenario, genome=genome, seed=seed)
                genome = study.genome
                if cohort is None or scenario == "untyped":  # each seed has different untyped variants
                    cohort = xp.prepare(study.training.x)
                rows = list(run_replicate(study, cohort, arguments.estimators, seed))
                records += [{"scenario": scenario, **row} for row in rows]
                print(
                    scenario,
                    seed,
                    *(f"{row['accuracy']:.3f}/{row['observed']:.3f}" for row in rows),
                    flush=True,
                )
    results = pd.DataFrame(records).astype({"standard_error": float})
    results["absolute_error"] = (results["accuracy"] - results["observed"]).abs()
    print(
        results.groupby(["scenario", "population", "estimator"])
        .agg(
            observed=("observed", "mean"),
            expected=("accuracy", "mean"),
            standard_error=("standard_error", "mean"),
            rms_error=("absolute_error", lambda errors: np.sqrt(np.mean(errors**2))),
            max_error=("absolute_error", "max"),
        )
        .round(3)
        .to_string()
    )


if __name__ == "__main__":
    main()
