"""Compare `xp.score` with `score_only=True`, and a model's size with and without its calibration."""

import tempfile
from dataclasses import replace
from pathlib import Path

import harness
import typer
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.fitting.options import FitOptions
from hail_xpblup.fitting.pipeline import fit_models
from hail_xpblup.model.directory import read_model_directory, write_model_directory
from hail_xpblup.model.table import MARKER_COLUMN, Model, get_loading_columns
from hail_xpblup.runtime.lazy_hail import hl
from hail_xpblup.scoring.scores import compute_scores
from hail_xpblup.stats.calibration.ancestry import MAX_COMPONENTS

_TRAINING_COUNT = 1_500


def measure_size(model: Model, directory: Path) -> int:
    """Write `model` to `directory`, and return the bytes of its files except the report."""
    write_model_directory(model, directory, overwrite=False)
    return sum(
        path.stat().st_size for path in directory.rglob("*") if path.is_file() and path.suffix != ".html"
    )


def print_sizes(model: Model, directory: Path) -> None:
    """Print the size of `model`, and of one with the maximum number of components, relative to no calibration."""
    variants = model.variants
    metadata = {name: value for name, value in model.metadata.items() if name != "calibration"}
    plain_variants = variants.drop(
        columns=[MARKER_COLUMN, *get_loading_columns(MAX_COMPONENTS)], errors="ignore"
    )
    plain_size = measure_size(replace(model, variants=plain_variants, metadata=metadata), directory / "plain")
    loadings = {
        name: variants["loading_1"].sample(frac=1).to_numpy() for name in get_loading_columns(MAX_COMPONENTS)
    }
    for name, each in (("fitted", model), ("widest", replace(model, variants=variants.assign(**loadings)))):
        count = each.variants.filter(like="loading_").shape[1]
        print(f"size with {count} components: {measure_size(each, directory / name) / plain_size:.2f} times")


def main(
    data_directory: Path, sample_count: int = 8_000, variant_count: int = 145_000, matrix: bool = True
) -> None:
    """DATA_DIRECTORY caches the simulated cohort. The first round of each source only warms it up."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    trait, covariates = harness.read_phenotypes(prefix)
    is_case = (trait > trait.median()).astype(float)[:_TRAINING_COUNT]
    model = fit_models(is_case, str(prefix), FitOptions(covariates=covariates, prevalence=0.2))[""]
    with tempfile.TemporaryDirectory() as directory:
        print_sizes(model, Path(directory))
        for source in ("PLINK", "MatrixTable")[: 1 + matrix]:
            if source == "MatrixTable":
                harness.start_hail(Path(directory))
                x = hl.read_matrix_table(harness.ensure_matrix_table(prefix, partition_count=8)).GT
            else:
                x = str(prefix)
            times = {True: Stopwatch(), False: Stopwatch()}
            for score_only in (False, True, False):
                with times[score_only]:
                    stored = read_model_directory(f"{directory}/fitted")
                    assert stored
                    options = {"score_only": True} if score_only else {"covariates": covariates}
                    compute_scores(
                        xp.open_genotypes(x), {"model": stored}, 0.75, None, **options
                    ).get_fields()
            ratio = times[False].format_ratio(times[True])
            print(f"{source}: score_only {times[True]}; all fields {ratio} times as long", flush=True)


if __name__ == "__main__":
    typer.run(main)
