#!/usr/bin/env python
"""Reproduce the simulations of Coram et al. (2017): draw the figures and print the tables of docs/paper.md.

Genomes and finished replicates are cached in WORK, so an interrupted run can be resumed.
Needs the extra `simulate`, and matplotlib.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
import paper_figures
import paper_fits
from simulated_studies import start_hail

import hail_xpblup as xp
from hail_xpblup.simulation.genome import SimulatedGenome

GENOMES: dict[str, dict] = {
    "fifth": {"n_european_training": 2_000},
    "full": {"n_regions": 3_000, "n_training": 8_000, "n_test": 2_000, "n_reference": 0},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path, help="a directory with 3 GB free")
    parser.add_argument("--replicates", type=int, default=20, help="at a fifth of the scale (default: 20)")
    parser.add_argument("--no-full", action="store_true", help="skip the run at full scale")
    parser.add_argument("--figures", type=Path, default=Path(__file__).parents[2] / "docs" / "figures")
    arguments = parser.parse_args()
    if arguments.replicates < 2:
        parser.error("--replicates must be at least 2")

    seeds = range(1, arguments.replicates + 1)
    runs = [(name, seed) for seed in seeds for name in paper_fits.EXPERIMENTS if name != "full"]
    with start_hail(master="local[1]"):
        results = run_experiments(
            arguments.work.resolve(), runs if arguments.no_full else [*runs, ("full", 1)]
        )
    paper_figures.save_figures(results, arguments.figures)
    print_tables(results)


def run_experiments(work_directory: Path, runs: list[tuple[str, int]]) -> pd.DataFrame:
    """Return the records of each (experiment, seed) in `runs`, computing those that are not cached."""
    (work_directory / "replicates").mkdir(parents=True, exist_ok=True)
    genomes: dict[str, paper_fits.PreparedGenome] = {}
    records = []
    for name, seed in runs:
        path, scale = (
            work_directory / "replicates" / f"{name}-{seed}.json",
            "full" if name == "full" else "fifth",
        )
        if not path.exists():
            if scale not in genomes:
                genomes[scale] = paper_fits.PreparedGenome(_load_genome(work_directory / scale))
            start = time.process_time()
            temporary_path = path.with_suffix(".partial")
            temporary_path.write_text(json.dumps(list(paper_fits.EXPERIMENTS[name](genomes[scale], seed))))
            temporary_path.rename(path)
            print(f"{name}, seed {seed}: {time.process_time() - start:.0f} s of CPU time", flush=True)
        records += [{"experiment": name, "seed": seed, **record} for record in json.loads(path.read_text())]
    return pd.DataFrame(records)


def _load_genome(path: Path) -> SimulatedGenome:
    """Open the genome at `path`, simulating it first if it does not exist."""
    return SimulatedGenome(path) if path.exists() else xp.simulate_genome(path, seed=1, **GENOMES[path.name])


def print_tables(results: pd.DataFrame) -> None:
    def format_mean(values: pd.Series) -> str:
        return f"{values.mean():.3f}" + (f" ± {values.sem():.3f}" if len(values) > 1 else "")

    print(
        "\nMeans ± their standard errors. `c1_recall` is the fraction of the European causal variants in C1."
    )
    for name, subset in results.groupby("experiment", sort=False):
        group_column = {"heritability": "heritability", "threshold": "p_threshold"}.get(str(name), "delta")
        table = subset.pivot_table("r", group_column, "method", format_mean)
        means = (
            subset[subset["method"] == "XP-BLUP"]
            .groupby(group_column)[["n_c1", "c1_heritability", "c1_recall"]]
            .mean()
            .round(3)
        )
        print(f"\n{name}\n{table.join(means).to_string()}")

    correlations = results.query("experiment == 'overlap'").pivot_table("r", ["delta", "seed"], "method")
    differences = correlations.drop(columns="XP-BLUP").rsub(correlations["XP-BLUP"], axis=0)
    print(
        f"\nXP-BLUP minus each, paired by seed\n{differences.groupby('delta').agg(format_mean).to_string()}"
    )

    effects = paper_figures.tabulate_causal_effects(results).query("delta == 0.75")
    slopes = {
        f"{'in' if in_c1 else 'outside'} C1": subset[["XP-BLUP", "GBLUP"]].T
        @ subset["true"]
        / (subset["true"] ** 2).sum()
        for in_c1, subset in effects.groupby("in_c1")
    }
    print(f"\nSlope of estimated on true effects at δ = 0.75\n{pd.DataFrame(slopes).round(4).to_string()}")


if __name__ == "__main__":
    main()
