"""Measure the test accuracy of XP-Bayes and of outside pipelines on realistic traits in an admixed cohort."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from accuracy_peers import run_command
from accuracy_report import format_markdown, format_numbers
from accuracy_weights import MethodResult, load_or_compute
from realistic_cases import Case
from realistic_peers import SBAYESRC_DEFAULT_ITERATIONS, OutsidePipelines
from simulated_studies import align_effects, collect_effects, parse_names, start_hail

from hail_xpblup.simulation.admixed_genome import MAX_REGION_COUNT, GenomeParameters, write_admixed_genome
from hail_xpblup.simulation.realistic_study import ARCHITECTURES, DENSITIES

OUTSIDE_LABELS = {
    "megaprs": "MegaPRS",
    "megaprs_elastic": "MegaPRS + elastic net",
    "megaprs_joint": "MegaPRS, all GWAS jointly",
    "sbayesrc": "SBayesRC",
    "sbayesrc_elastic": "SBayesRC + elastic net",
    "sbayesrc_gptl": "SBayesRC + GPTL",
}
PACKAGE_LABELS = {
    "baseline": "XP-Bayes, baseline release",
    "no_annotations": "XP-Bayes, no annotations",
    "null_annotations": "XP-Bayes, null annotations",
    "xpbayes": "XP-Bayes",
}
LABELS = OUTSIDE_LABELS | PACKAGE_LABELS
_GENOME_SEED = 101


def fit_package_method(case: Case, method: str) -> MethodResult:
    """Fit XP-Bayes, and time the whole command: reading the files, computing the LD and writing the model."""
    if method == "baseline":
        return MethodResult(collect_effects(case.variants, case.fit_xpbayes())[:, None], {})
    training = case.directory / "training"
    command: list[object] = [
        sys.executable,
        "-m",
        "hail_xpblup",
        "fit",
        "--method",
        "xpbayes",
        "--seed",
        case.seed,
    ]
    command += ["--genotypes", training, "--reference-genome", "GRCh37", "--sumstats-genome", "GRCh37"]
    command += [
        "--pheno",
        f"{training}.tsv",
        "--trait",
        "y",
        "--covar",
        f"{training}.tsv",
        "--covar-name",
        "european_fraction",
    ]
    for name in case.populations:
        command += ["--sumstats", f"{name}={case.directory / name}.tsv"]
        command += ["--ld-reference", f"{name}={case.get_reference_prefix(name)}"]
    with tempfile.TemporaryDirectory() as directory:
        if method == "xpbayes":
            command += ["--annotations", case.directory / "annotations.annot"]
        elif method == "null_annotations":
            annotations = case.read_annotations()
            annotations[:] = np.random.default_rng(case.seed).permuted(annotations, axis=0)
            annotations.to_csv(f"{directory}/shuffled.annot", sep="\t")
            command += ["--annotations", f"{directory}/shuffled.annot"]
        seconds = run_command([*command, "--out", f"{directory}/model"]).cpu_seconds
        table = pd.read_csv(f"{directory}/model/effects.tsv", sep="\t", comment="#")
    effects = align_effects(case.variants, table["rsID"], table["effect_weight"])
    return MethodResult(effects[:, None], {"cpu_seconds": seconds})


def fit_outside_method(case: Case, method: str, pipelines: OutsidePipelines) -> MethodResult:
    tool, _, second_stage = method.partition("_")
    if second_stage == "joint":
        return pipelines.fit_megaprs_joint(case)
    is_sbayesrc = tool == "sbayesrc"
    first_stage = pipelines.fit_sbayesrc(case) if is_sbayesrc else pipelines.fit_megaprs(case)
    if not second_stage:
        return first_stage
    name = pipelines.sbayesrc_name if is_sbayesrc else tool
    return (pipelines.fit_gptl if second_stage == "gptl" else pipelines.add_elastic_net)(
        case, name, first_stage
    )


def format_tables(records: pd.DataFrame) -> Iterator[str]:
    """Yield tables of R², ratios and CPU time for each size of reference, as means over the seeds.

    A method appears in a scenario only if it has all of that scenario's seeds.
    """
    for reference_size, runs in records.groupby("reference_size"):
        scenarios = ["density", "trait"]
        seed_counts = runs.groupby(scenarios)["seed"].transform("nunique")
        runs = runs[runs.groupby([*scenarios, "method"])["seed"].transform("size") == seed_counts]
        tabulate = partial(runs.pivot_table, index="method", columns=scenarios, sort=False)
        r2 = tabulate("r2").reindex([name for name in LABELS if name in set(runs["method"])])
        yield f"Test R², with LD references of {reference_size:,} samples\n\n{_format_table(r2, 3)}"
        if "xpbayes" in r2.index:
            others = r2.loc[r2.index.intersection(list(PACKAGE_LABELS)[:-1], sort=False)]
            others.loc["Best outside pipeline"] = r2[r2.index.isin(OUTSIDE_LABELS)].max()
            ratios = r2.loc["xpbayes"] / others
            for density in ratios.columns.unique("density"):
                ratios[density, "geometric mean"] = np.exp(np.log(ratios[density]).mean(axis=1, skipna=False))
            yield f"R² of XP-Bayes divided by that of\n\n{_format_table(ratios, 2)}"
        yield f"CPU seconds\n\n{_format_table(tabulate('cpu_seconds').reindex(r2.index).dropna(how='all'), 0)}"


def _format_table(table: pd.DataFrame, digits: int) -> str:
    table = table.rename(index=LABELS).set_axis(list(map(": ".join, table.columns)), axis=1)
    return format_markdown(format_numbers(table, digits))


def main(
    work_directory: Annotated[Path, typer.Argument(help="Holds the genome, the studies and cached results.")],
    regions: Annotated[int, typer.Option(min=1, max=MAX_REGION_COUNT, help="Of a new genome.")] = 15,
    traits: str = ",".join(ARCHITECTURES),
    densities: str = ",".join(DENSITIES),
    reference_sizes: str = "500",
    seeds: str = "101,102,103",
    run: Annotated[str, typer.Option(help=f"Methods to run if not cached: {', '.join(LABELS)}.")] = "xpbayes",
    refit: Annotated[bool, typer.Option(help="Run the XP-Bayes methods of --run even if cached.")] = False,
    gctb: str = "gctb",
    ldak: str = "ldak",
    rscript: Annotated[str, typer.Option(help="The Rscript of an R installation with GPTL.")] = "Rscript",
    sbayesrc_iterations: Annotated[int, typer.Option(min=300)] = SBAYESRC_DEFAULT_ITERATIONS,
) -> None:
    """Run the methods of --run, and print Markdown tables of these and all cached ones. Commas separate lists.

    `baseline` is XP-Bayes without annotations: run it with an earlier release installed, to compare with that.
    GPTL runs on the panel only, as it needs X'X in memory.
    """
    selected_methods = parse_names(run, LABELS)
    pipelines = OutsidePipelines(gctb, ldak, rscript, sbayesrc_iterations)
    if not (work_directory / "genome" / "genome.json").exists():
        parameters = GenomeParameters(region_count=regions, genealogy_count=regions, seed=_GENOME_SEED)
        write_admixed_genome(work_directory / "genome", parameters)
    records = []
    with start_hail() if "baseline" in selected_methods else nullcontext():
        for size, seed, density, trait in product(
            reference_sizes.split(","),
            seeds.split(","),
            parse_names(densities, DENSITIES),
            parse_names(traits, ARCHITECTURES),
        ):
            case = Case(work_directory, trait, int(seed), density, int(size))
            for method in LABELS:
                is_selected = method in selected_methods and (method, density) != ("sbayesrc_gptl", "dense")
                path = case.get_result_path(method.replace("sbayesrc", pipelines.sbayesrc_name))
                if not is_selected and not path.exists():
                    continue
                fit: Callable[[], MethodResult] = (
                    partial(fit_package_method, case, method)
                    if method in PACKAGE_LABELS
                    else partial(fit_outside_method, case, method, pipelines)
                )
                result = load_or_compute(path, fit, refit and is_selected and method in PACKAGE_LABELS)
                r2 = case.measure_r2(result.effects[:, 0])
                keys = {"trait": trait, "seed": case.seed, "density": density, "reference_size": int(size)}
                records.append({**keys, "method": method, "r2": r2, "cpu_seconds": np.nan, **result.metadata})
                if is_selected:
                    typer.echo(f"{case.name} {method}: R² {r2:.3f}, {result.metadata}", err=True)
    if not records:
        raise typer.BadParameter("No method has a result. Name some with --run.")
    pd.DataFrame(records).to_csv(work_directory / "results.tsv", sep="\t", index=False)
    print("\n\n".join(format_tables(pd.DataFrame(records))))


if __name__ == "__main__":
    typer.run(main)
