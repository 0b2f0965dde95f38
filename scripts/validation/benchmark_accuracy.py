"""Measure the test accuracy of this package and of peer tools in the scenarios of `xp.simulate`."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import accuracy_report
import hail as hl
import numpy as np
import pandas as pd
import typer
from accuracy_peers import PeerRunner
from accuracy_weights import MethodResult, hash_inputs, load_or_fit
from simulated_studies import collect_effects, compute_scores, parse_names, read_cpu_seconds, start_hail

import hail_xpblup as xp
from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.runtime.resources import get_thread_count
from hail_xpblup.simulation.genome import SimulatedGenome
from hail_xpblup.simulation.scenarios import SCENARIOS
from hail_xpblup.simulation.study import Study

VALIDATION_SAMPLE_COUNT = 1_000
GENOME_SIZES = {"n_regions": 600, "n_genealogies": 200, "n_training": 1_600, "n_european_training": 2_000}
# PRS-CSx's authors recommend a grid search for φ at these GWAS sizes. That is too slow here, so these are the
# best of 1e-6, 1e-4, 1e-2 and an estimated φ on chromosome 1 with seed 1; half and untyped use that of shared.
PRSCSX_PHI = dict.fromkeys(SCENARIOS, 1e-6) | {"polygenic": 1e-4, "heavy_tailed": 1e-4}


class PackageRunner:
    """Runs this package's methods, reusing one prepared cohort for each set of typed variants."""

    def __init__(self, work_directory: Path, refit: list[str]) -> None:
        self.work_directory, self.refit = work_directory, refit
        self._cohorts: dict[str, tuple[Cohort, float]] = {}

    def load_result(self, method: str, study: Study) -> MethodResult:
        inputs = [study.seed, study.training.y, None if method == "gblup" else study.variants["z"]]
        return load_or_fit(
            self.work_directory,
            method,
            study,
            inputs,
            partial(self._fit_method, method, study),
            method in self.refit,
        )

    def _fit_method(self, method: str, study: Study) -> MethodResult:
        fit, key = _get_fit_function(method, study), hash_inputs(study.variants["typed"])
        if key not in self._cohorts:
            start = read_cpu_seconds()
            cohort = xp.prepare(study.training.x)
            self._cohorts[key] = cohort, read_cpu_seconds() - start
        cohort, preparation_seconds = self._cohorts[key]
        start, wall_start = read_cpu_seconds(), time.monotonic()
        model = fit(y=study.training.y, x=cohort, seed=study.seed)
        metadata = {
            "cpu_seconds": read_cpu_seconds() - start + preparation_seconds,
            "wall_seconds": time.monotonic() - wall_start,
            "threads": get_thread_count(),
        }
        return MethodResult(collect_effects(study.variants, model)[:, None], metadata)


def _get_fit_function(method: str, study: Study) -> Callable[..., hl.Table]:
    if method == "gblup":
        return xp.gblup
    if method == "xpblup":
        return partial(xp.xpblup, sumstats=study.sumstats)
    if method == "xpbayes_p_values":
        return partial(xp.xpbayes, sumstats=study.sumstats.drop("beta", "standard_error", "z"))
    reference = study.reference.x if method == "xpbayes" and study.reference else None
    return partial(xp.xpbayes, sumstats=study.sumstats, ld_reference=reference)


def _combine_results(*results: MethodResult) -> MethodResult:
    seconds = sum(result.metadata["cpu_seconds"] for result in results)
    return MethodResult(np.hstack([result.effects for result in results]), {"cpu_seconds": seconds})


def evaluate_candidates(study: Study, candidates: list[MethodResult]) -> dict[str, Any]:
    """Return the test metrics of the candidate with the lowest validation error.

    The validation samples also fit the linear combination of a candidate that has several scores.
    """
    y, validation, test = (
        study.test.y.to_numpy(),
        slice(VALIDATION_SAMPLE_COUNT),
        slice(VALIDATION_SAMPLE_COUNT, None),
    )
    results = []
    for candidate in candidates:
        scores = compute_scores(study.test.x, candidate.effects)
        design = np.c_[np.ones(len(y)), scores]
        coefficients = np.linalg.lstsq(design[validation], y[validation], rcond=None)[0]
        error = np.var((y - design @ coefficients)[validation])
        score = scores[:, 0] if scores.shape[1] == 1 else scores @ coefficients[1:]
        (variance, covariance), (_, y_variance) = np.cov(score[test], y[test])
        r = covariance / np.sqrt(variance * y_variance) if variance else 0.0
        results.append(
            (
                error,
                {
                    "r": r,
                    "r2": r**2,
                    "slope": covariance / variance if variance else None,
                    **candidate.metadata,
                },
            )
        )
    return min(results, key=lambda result: result[0])[1]


def main(
    genome: Annotated[Path, typer.Argument(help="A directory of xp.simulate_genome; created if absent.")],
    work_directory: Annotated[Path, typer.Argument(help="The directory that caches LD panels and weights.")],
    scenarios: str = ",".join(SCENARIOS),
    seeds: str = "201,202,203",
    scale: Annotated[
        float,
        typer.Option(min=0.05, max=1, help="Scales the regions, causal variants, training cohort and GWAS."),
    ] = 1.0,
    methods: str = ",".join(accuracy_report.LABELS),
    refit: Annotated[str, typer.Option(help="Methods of this package to fit again, or 'all'.")] = "",
    results: Annotated[Path | None, typer.Option(help="By default, results.json in WORK.")] = None,
    figure: Annotated[Path | None, typer.Option(help="By default, accuracy.png in WORK.")] = None,
    ldak: str = "ldak",
    rscript: Annotated[str, typer.Option(help="The Rscript of an R installation with bigsnpr.")] = "Rscript",
    ldpred2_chains: Annotated[int, typer.Option(min=1, help="LDpred2's tutorial uses 30.")] = 4,
    prscsx: str = "PRScsx.py",
    prscsx_python: Annotated[str, typer.Option(help="A Python with NumPy 1.x, SciPy and h5py.")] = "python",
    prscsx_seeds: Annotated[str, typer.Option(help="The subset of --seeds for PRS-CSx.")] = "201",
    prscsx_iterations: Annotated[int, typer.Option(min=200, help="PRS-CSx's default is 2,000.")] = 200,
    prscsx_phi: Annotated[str, typer.Option(help="A grid to validate, such as 1e-6,1e-4,auto.")] = "",
) -> None:
    """Print Markdown tables, and save each run's metrics and a plot. Lists are separated by commas.

    Writing PRS-CSx's LD panels needs h5py.
    """
    selected_methods = parse_names(methods, accuracy_report.LABELS)
    package = PackageRunner(
        work_directory,
        parse_names(
            ",".join(accuracy_report.PACKAGE_METHODS) if refit == "all" else refit,
            accuracy_report.PACKAGE_METHODS,
        ),
    )
    peers = PeerRunner(
        work_directory, ldak, rscript, prscsx, prscsx_python, ldpred2_chains, prscsx_iterations
    )
    phi_grid = [None if value == "auto" else float(value) for value in filter(None, prscsx_phi.split(","))]

    def fit_candidates(method: str, scenario: str, study: Study) -> list[MethodResult]:
        if method == "prscsx":
            return [peers.fit_prscsx(study, phi) for phi in phi_grid or [PRSCSX_PHI[scenario]]]
        if method == "ldpred2_ldak":
            return [_combine_results(peers.fit_ldpred2(study), peers.fit_ldak(study))]
        if method in accuracy_report.PACKAGE_METHODS:
            return [package.load_result(method, study)]
        return [{"ldak": peers.fit_ldak, "ldpred2": peers.fit_ldpred2}[method](study)]

    records = []
    work_directory.mkdir(parents=True, exist_ok=True)
    with start_hail():
        sizes = {name: round(scale * size) for name, size in GENOME_SIZES.items()}
        genome_source: SimulatedGenome | Path = (
            genome if genome.exists() else xp.simulate_genome(genome, **sizes, seed=1)
        )
        for scenario in parse_names(scenarios, SCENARIOS):
            for seed in seeds.split(","):
                counts = {
                    name: round(scale * getattr(SCENARIOS[scenario], name))
                    for name in ("n_causal", "n_auxiliary")
                }
                study = xp.simulate(scenario, genome=genome_source, seed=int(seed), **counts)
                genome_source = study.genome
                if len(study.test.y) < 2 * VALIDATION_SAMPLE_COUNT or study.reference is None:
                    raise typer.BadParameter(
                        f"The genome needs a reference and {2 * VALIDATION_SAMPLE_COUNT:,} test samples."
                    )
                for method in selected_methods:
                    if method != "prscsx" or seed in prscsx_seeds.split(","):
                        metrics = evaluate_candidates(study, fit_candidates(method, scenario, study))
                        records.append(
                            {"scenario": scenario, "seed": study.seed, "method": method, **metrics}
                        )
                        typer.echo(f"{scenario} {seed} {method}: R² {metrics['r2']:.3f}", err=True)
    if not records:
        raise typer.BadParameter("Nothing was run. PRS-CSx runs only on --prscsx-seeds.")
    (results or work_directory / "results.json").write_text(json.dumps(records, indent=1) + "\n")
    accuracy_report.plot_accuracy(pd.DataFrame(records), figure or work_directory / "accuracy.png")
    print(accuracy_report.format_tables(pd.DataFrame(records)))


if __name__ == "__main__":
    typer.run(main)
