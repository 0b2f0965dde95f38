"""Time every public function once, in a running program, on one shape of input."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

import hail as hl
import harness
import typer
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.genotypes.cohort import Cohort


@dataclass
class InputSize:
    sample_count: int
    variant_count: int
    c1_count: int = 2_500
    has_dosages: bool = False
    partition_count: int = 8

    @property
    def needs_matrix_table(self) -> bool:
        return self.has_dosages or self.partition_count > 100


SHAPES = {
    "small": InputSize(500, 5_000, 100, partition_count=2),
    "medium": InputSize(2_000, 30_000, 500),
    "large": InputSize(8_000, 100_000),
    "paper": InputSize(8_000, 727_000),
    "wide": InputSize(2_000, 2_000_000),
    "tall": InputSize(25_000, 50_000),
    "c1": InputSize(8_000, 100_000, c1_count=20_000),
    "dosages": InputSize(4_000, 30_000, has_dosages=True),
    "partitions": InputSize(2_000, 30_000, 500, partition_count=2_000),
}


def build_timed_calls(
    prefix: Path, size: InputSize, output_directory: str
) -> dict[str, tuple[Callable[..., object], ...]]:
    """Map each label to the function to time, followed by untimed functions that return its arguments."""
    y, covariates = harness.read_phenotypes(prefix)

    def checkpoint_table(ht: hl.Table) -> hl.Table:
        """Force the evaluation of a lazy Table, so that its cost is timed."""
        return ht.checkpoint(hl.utils.new_temp_file())

    @cache
    def import_plink() -> hl.MatrixTable:
        files = (f"{prefix}.{suffix}" for suffix in ("bed", "bim", "fam"))
        return hl.import_plink(*files, n_partitions=size.partition_count)

    @cache
    def get_matrix_table() -> hl.MatrixTable:
        mt = import_plink()
        if size.has_dosages:
            mt = mt.select_entries(DS=0.9 * mt.GT.n_alt_alleles() + hl.rand_unif(0, 0.2, seed=0))
        return mt.checkpoint(f"{output_directory}/genotypes.mt")

    def get_entry() -> hl.expr.Expression:
        return get_matrix_table().DS if size.has_dosages else get_matrix_table().GT

    def get_genotypes() -> hl.expr.Expression | Path:
        return get_entry() if size.needs_matrix_table else prefix

    def get_row_source() -> hl.MatrixTable:
        """Return a MatrixTable for a call that reads no entries, without a checkpoint unless the shape needs one."""
        return get_matrix_table() if size.needs_matrix_table else import_plink()

    def fit_with_row_expression(cohort: Cohort, mt: hl.MatrixTable, sumstats: hl.Table) -> hl.Table:
        return checkpoint_table(
            xp.xpblup(y, cohort, covariates, classes={"c1": xp.annotate_classes(mt, sumstats).xp.c1})
        )

    sumstats = cache(lambda: xp.import_sumstats(f"{prefix}.gwas", reference_genome="GRCh37"))
    cohort = cache(lambda: xp.prepare(get_genotypes()))
    model = cache(lambda: checkpoint_table(xp.xpblup(y, cohort(), covariates, sumstats=sumstats())))
    scores = cache(lambda: checkpoint_table(xp.score(get_genotypes(), model())))
    saved = cache(lambda: cohort().write(f"{output_directory}/cohort"))
    exported = cache(lambda: xp.export_scoring_file(model(), f"{output_directory}/effects.tsv"))
    densities = [size.variant_count // 4]
    curve = cache(
        lambda: xp.expected_accuracy(y, cohort(), covariates, sumstats=sumstats(), densities=densities)
    )
    genome = cache(
        lambda: xp.simulate_genome(n_regions=max(size.variant_count // 242, 30), n_training=size.sample_count)
    )

    def with_prerequisites(
        function: Callable[[], object], *prerequisites: Callable[[], object]
    ) -> tuple[Callable[..., object], ...]:
        return (lambda *_: function(), *prerequisites)

    return {
        "import_sumstats": (sumstats,),
        "import_phenotypes": (lambda: xp.import_phenotypes(f"{prefix}.covar").collect(),),
        "locfdr": (lambda sumstats: checkpoint_table(xp.locfdr(sumstats).key_by()), sumstats),
        "annotate_classes": (xp.annotate_classes, get_row_source, sumstats),
        "open_genotypes": (xp.open_genotypes, get_genotypes),
        "prepare": with_prerequisites(cohort, get_genotypes),
        "prepare (MatrixTable)": (lambda x: xp.prepare(x).close(), get_entry),
        "grms": (xp.grms, cohort),
        "gblup": (lambda cohort: checkpoint_table(xp.gblup(y, cohort, covariates)), cohort),
        "xpblup": with_prerequisites(model, cohort, sumstats),
        "xpblup (MatrixTable class)": (fit_with_row_expression, cohort, get_matrix_table, sumstats),
        "xpbayes": (
            lambda cohort, sumstats: checkpoint_table(xp.xpbayes(y, cohort, covariates, sumstats=sumstats)),
            cohort,
            sumstats,
        ),
        "cross_validate": (
            lambda cohort, sumstats: xp.cross_validate(y, cohort, covariates, sumstats=sumstats),
            cohort,
            sumstats,
        ),
        "baselines": (
            lambda cohort: [*map(checkpoint_table, xp.baselines(y, cohort, covariates).values())],
            cohort,
        ),
        "Cohort.write": with_prerequisites(saved, cohort),
        "read_cohort": with_prerequisites(
            lambda: xp.read_cohort(f"{output_directory}/cohort").close(), saved
        ),
        "score": with_prerequisites(scores, model, get_genotypes),
        "score (MatrixTable)": (lambda x, model: xp.score(x, model).collect(), get_entry, model),
        "evaluate": (
            lambda scores, x: xp.evaluate(y, scores, covariates, x=x).collect(),
            scores,
            get_genotypes,
        ),
        "normalize_scores": (
            lambda scores, x: xp.normalize_scores(scores, x=x).collect(),
            scores,
            get_genotypes,
        ),
        "report": (lambda model: xp.report(model, f"{output_directory}/report.html"), model),
        "export_scoring_file": with_prerequisites(exported, model),
        "import_scoring_file": with_prerequisites(
            lambda: checkpoint_table(xp.import_scoring_file(f"{output_directory}/effects.tsv")), exported
        ),
        "expected_accuracy": with_prerequisites(curve, cohort, sumstats),
        "plot_expected_accuracy": (xp.plot_expected_accuracy, curve),
        "simulate_genome": (genome,),
        "simulate": (lambda genome: xp.simulate(genome=genome), genome),
    }


def main(
    data_directory: Path,
    shape: Annotated[str, typer.Option(help=f"One of: {', '.join(SHAPES)}.")] = "small",
    only: str = "",
    skip: str = "",
) -> None:
    """DATA_DIRECTORY caches the cohorts. --only takes labels and --skip substrings, separated by commas.

    The functions use one prepared cohort, so the fits after `grms` reuse its cached GRM.
    """
    if shape not in SHAPES:
        raise typer.BadParameter(f"--shape {shape} is not one of {', '.join(SHAPES)}.")
    size = SHAPES[shape]
    prefix = harness.simulate_cohort(data_directory, size.sample_count, size.variant_count, size.c1_count)
    print(size, flush=True)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        harness.start_hail(Path(directory))
        timed_calls = build_timed_calls(prefix, size, directory)
        public_names = {name for name in vars(xp)["__all__"] if name.islower()} - {"init"}
        for name, (function, *sources) in timed_calls.items():
            function_name = name.split()[0]
            if (
                (only and name not in only.split(","))
                or any(substring and substring in name for substring in skip.split(","))
                or function_name not in {*public_names, "Cohort.write"}
            ):
                continue
            try:
                arguments = [source() for source in sources]
                with Stopwatch() as stopwatch:
                    function(*arguments)
                print(f"{name:<28} {stopwatch}", flush=True)
            except xp.XpblupError as error:
                print(f"{name:<28} error: {error}", flush=True)
    if untimed := public_names - set(timed_calls):
        print(f"not timed: {', '.join(sorted(untimed))}")


if __name__ == "__main__":
    typer.run(main)
