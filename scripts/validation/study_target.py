"""Accuracy of `target=`: in simulation with five times as many Europeans, and on soybean. No JVM is started."""

import logging
import re
import subprocess
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import evidence_cases as cases
import numpy as np
import pandas as pd
import typer
from benchmark_real_traits import SOYBEAN_TRAINING_COUNT, DataDirectory, DataSet, correlate_within_groups
from simulated_studies import align_effects

from hail_xpblup.fitting.options import FitOptions, SamplerOptions
from hail_xpblup.formats import plink

TARGET_COUNT, EUROPEAN_COUNT, REFERENCE_COUNT, HERITABILITY = 600, 3_000, 3_000, 0.3
# By scenario: the number of causal variants, and the correlation of their effects between the ancestries.
SCENARIOS = {"sparse": (150, 0.9), "polygenic": (1_000, 0.9), "divergent": (150, 0.4)}

app = typer.Typer(help=__doc__)


def fit_ldak(
    program: Path, genome: cases.Genome, samples: cases.Samples, is_target: np.ndarray
) -> np.ndarray:
    """Return the effects of LDAK's elastic net, with ancestry and membership of the target as covariates."""
    with tempfile.TemporaryDirectory() as scratch:
        ids = [f"s{index}" for index in range(len(samples.y))]
        plink.write_plink(Path(scratch, "x"), ids, genome.variants, samples.store.iterate_chunks())
        family_ids = pd.read_csv(f"{scratch}/x.fam", sep=r"\s+", header=None)[[0, 1]]
        family_ids.assign(y=samples.y).to_csv(f"{scratch}/y", sep=" ", index=False, header=False)
        covariates = family_ids.assign(ancestry=samples.european_fraction, target=is_target * 1)
        covariates.to_csv(f"{scratch}/covariates", sep=" ", index=False, header=False)
        options = (
            "--elastic fit --LOCO NO --bfile x --pheno y --covar covariates --max-threads 1 --random-seed 1"
        )
        subprocess.run([program.resolve(), *options.split()], cwd=scratch, check=True, capture_output=True)
        table = pd.read_csv(f"{scratch}/fit.effects", sep=r"\s+")
    sign = np.where(table["A1"] == genome.variants["alt"][0], 1, -1)
    return align_effects(genome.variants, table["Predictor"], sign * table.iloc[:, 4])


@app.command("simulated")
def run_simulation(
    genome: Path, ldak: Path, seeds: str = "301,302,303", only: str = "", step: int = 6
) -> None:
    """Print the test R² of each method. GENOME is a directory of `write_admixed_genome`; --step thins it."""
    logging.disable(logging.WARNING)
    data, records = cases.Genome(genome, step), []
    is_target = np.arange(TARGET_COUNT + EUROPEAN_COUNT) < TARGET_COUNT
    for name in filter(re.compile(only).search, SCENARIOS):
        for seed in map(int, seeds.split(",")):
            rng = np.random.default_rng(seed)
            effects = data.draw_effects(*SCENARIOS[name], rng)
            admixed = cases.draw_trait(data.admixed, effects[0], HERITABILITY, rng)
            europeans = cases.draw_trait(data.european[:EUROPEAN_COUNT], effects[1], HERITABILITY, rng)
            training, test = admixed[:TARGET_COUNT], admixed[TARGET_COUNT:]
            z = np.where(np.abs(europeans.frequency - 0.5) < 0.49, europeans.compute_z_scores(), np.nan)
            gwas, pooled = cases.tabulate_gwas(z, EUROPEAN_COUNT, europeans.frequency), training + europeans
            options = cases.create_bayes_options(target=pd.Series(is_target, map(str, range(len(is_target)))))
            model = data.fit_model(pooled, options=options)
            fits = {
                "target alone, with the GWAS": cases.get_effects(
                    data.fit_model(training, gwas, data.european[-REFERENCE_COUNT:])
                ),
                "LDAK, pooled": fit_ldak(ldak, data, pooled, is_target),
                "XP-Bayes, pooled": cases.get_effects(data.fit_model(pooled)),
                "target=": cases.get_effects(model),
            }
            r2 = {method: round(test.measure_r2(values), 3) for method, values in fits.items()}
            records.append(
                {"scenario": name, **r2, "pooled weight": model.metadata["target"]["pooled_weight"]}
            )
            typer.echo(f"{seed} {records[-1]} {model.metadata['target']['slope']}", err=True)
    print(pd.DataFrame(records).groupby("scenario", sort=False).mean().round(3).to_string())


@app.command("soybean")
def run_soybean(directory: DataDirectory, seeds: str = "301,302,303") -> None:
    """Print within-family test correlations. The elite lines and 250 introduction lines train; the others test."""
    logging.disable(logging.WARNING)
    data, records = DataSet(directory), []
    family, population = data.samples["family"], data.samples["population"]
    is_introduction = (population == "introduction").to_numpy()
    for seed in map(int, seeds.split(",")):
        indices = np.random.default_rng(seed).choice(
            np.flatnonzero(is_introduction), SOYBEAN_TRAINING_COUNT, False
        )
        is_target = np.isin(np.arange(len(family)), indices)
        is_training, is_test = is_target | (population == "elite").to_numpy(), is_introduction & ~is_target
        options = FitOptions(covariates=[family[is_training].astype(str)])
        target = SamplerOptions(target=pd.Series(is_target, family.index))
        methods = {"pooled ridge": options, "target=": replace(options, sampler_options=target)}
        with tempfile.TemporaryDirectory() as scratch:
            x = data.write_subset(Path(scratch, "training"), is_training)
            for (trait, y), (method, method_options) in product(data.phenotypes.items(), methods.items()):
                scores = data.get_dosages(is_test) @ data.fit_effects(
                    y[is_training], x, **vars(method_options)
                )
                r = correlate_within_groups(scores, y[is_test], family[is_test])
                typer.echo(f"{seed} {trait} {method}: {r:.3f}", err=True)
                records.append({"method": method, "trait": trait, "r": r})
    results = pd.DataFrame(records)
    table = results.pivot_table("r", "method", "trait", sort=False)
    print(table.assign(mean_r2=(results["r"] ** 2).groupby(results["method"]).mean()).round(3).to_string())


if __name__ == "__main__":
    app()
