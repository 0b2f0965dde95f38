"""Compare the test accuracy of one C1 and of three tiers, in the scenarios of `xp.simulate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from simulated_studies import collect_effects, compute_scores, start_hail

import hail_xpblup as xp
from hail_xpblup.fitting.threshold_selection import TIER_BY
from hail_xpblup.simulation.genome import SimulatedGenome
from hail_xpblup.simulation.scenarios import SCENARIOS

# The arguments `tiers` and `tier_by` of each model.
MODELS = {"one C1": (1, "p_value"), **{f"3 tiers by {tier_by}": (3, tier_by) for tier_by in TIER_BY}}


def main(genome: Path, seed_count: int = 4, first_seed: int = 101) -> None:
    """GENOME is a directory of `xp.simulate_genome`."""
    records = []
    with start_hail():
        simulated_genome = SimulatedGenome(genome)
        fully_typed_cohort = xp.prepare(simulated_genome.groups["training"])
        for scenario in SCENARIOS:
            for seed in range(first_seed, first_seed + seed_count):
                study = xp.simulate(scenario, genome=simulated_genome, seed=seed)
                cohort = fully_typed_cohort if study.variants["typed"].all() else xp.prepare(study.training.x)
                for name, (tiers, tier_by) in MODELS.items():
                    model = xp.xpblup(
                        study.training.y, cohort, sumstats=study.sumstats, tiers=tiers, tier_by=tier_by, pcs=0
                    )
                    scores = compute_scores(study.test.x, collect_effects(study.variants, model))
                    records.append((scenario, seed, name, np.corrcoef(scores, study.test.y)[0, 1]))

    table = pd.DataFrame(records, columns=["scenario", "seed", "model", "r"]).pivot(
        index=["scenario", "seed"], columns="model", values="r"
    )
    print(table.groupby("scenario").mean().loc[list(SCENARIOS)].round(3), table.mean().round(3), sep="\n")
    print("gain over one C1:", table.sub(table["one C1"], axis=0).agg(["mean", "sem"]).round(4), sep="\n")


if __name__ == "__main__":
    typer.run(main)
