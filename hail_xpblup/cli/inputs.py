"""The files that the commands read, and the scores that they write."""

import importlib
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

import hail_xpblup as xp

from ..errors import InputError
from ..formats import phenotypes
from ..formats.text import escape_formula
from ..genotypes.opening import as_genotypes
from ..genotypes.sources.paths import is_read_by_hail, list_genotype_paths
from ..model.opening import name_models, open_model
from ..model.source import ModelInput
from ..runtime import filesystem, output_kinds, progress
from ..runtime.atomic_output import write_atomically
from ..variants.parsed_variants import ParsedVariants
from .background import start_reading
from .parsing import GenotypeSource
from .scoped_options import GwasSource
from .session import share_with_executors

logger = logging.getLogger(__name__)


def open_genotypes(source: GenotypeSource) -> xp.Genotypes | xp.Cohort:
    """Open `source`. The executors must be able to read all formats but PLINK and BGEN."""
    paths = list_genotype_paths(source.paths)
    return xp.open_genotypes(
        [share_with_executors(path) if is_read_by_hail(path) else path for path in paths],
        reference_genome=source.reference_genome,
        sample_file=source.sample_file,
        min_imputation_r2=source.min_imputation_r2,
        keep=source.keep,
        remove=source.remove,
        extract=source.extract,
        exclude=source.exclude,
    )


def read_columns(
    path: str, id_column: str | None = None, missing: Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a file with one row per sample. `options` are passed to `read_sample_table`."""
    column = int(id_column) if id_column and id_column.isdecimal() else id_column
    with filesystem.stage_input(path) as local_path:
        return phenotypes.read_sample_table(local_path, id_column=column, missing=missing or None, **options)


def read_traits_and_covariates(
    samples: xp.Genotypes | xp.Cohort | pd.Index,
    pheno: str,
    trait_names: str | Sequence[str] | None,
    covar: str | None,
    covariate_names: Sequence[str] | None,
    categorical: Sequence[str] | None,
    *,
    reserved_columns: Sequence[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read the traits and covariates of `samples`. `options` are passed to `read_columns`.

    The `reserved_columns` of `pheno` are neither traits nor covariates, unless they are named as such.
    """
    options["known_ids"] = (
        samples if isinstance(samples, pd.Index) else as_genotypes(samples).sample_index.source_ids
    )
    traits = read_columns(pheno, columns=trait_names or None, **options)
    if not trait_names:
        column_names, traits = traits.columns, traits.drop(columns=list(reserved_columns), errors="ignore")
        if traits.shape[1] != 1:
            raise InputError(
                f"The phenotype file has the columns {', '.join(column_names)}. Choose one with --trait."
            )
    if covar is None:
        return traits, None
    covariates = read_columns(
        covar, columns=covariate_names or None, categorical=categorical or [], **options
    )
    excluded_columns = [*traits, *([] if covariate_names else reserved_columns)] if covar == pheno else []
    covariates = covariates.drop(columns=excluded_columns, errors="ignore")
    if not covariate_names:
        logger.info(f"covariates: {', '.join(covariates) or 'none'}; --covar-name selects among them")
    return traits, covariates


def read_sumstats(
    path: str, build: str | None, columns: Mapping[str, str | None], population: str | None
) -> ParsedVariants:
    """Read the summary statistics at `path` as `import_sumstats` does, but without making a Table."""
    from ..formats.sumstats import importer  # `score` does not pay for its imports

    with progress.show_progress("Importing the statistics"):
        return importer.read_sumstats(path, build, columns, population)


def start_reading_sumstats(sources: Iterable[GwasSource]) -> Callable[[], dict[GwasSource, ParsedVariants]]:
    """Start `read_sumstats` for each distinct one of `sources`, and return the function that waits for them."""
    importlib.import_module(
        "..formats.sumstats.importer", __package__
    )  # two threads must not import SciPy at once

    distinct = list(dict.fromkeys(sources))
    return start_reading(
        lambda: {
            each: read_sumstats(each.path, each.build, dict(each.columns), each.population)
            for each in distinct
        },
        [each.path for each in distinct],
    )


def read_variant_ids(path: str) -> list[str]:
    """Return the distinct variant IDs that the local or remote file `path` lists."""
    with filesystem.stage_input(path) as local_path:
        return phenotypes.read_variant_ids(local_path)


def read_snplist(path: str | None) -> dict[str, list[str]] | None:
    """Return the argument `classes` that --snplist stands for."""
    return {"c1": read_variant_ids(path)} if path else None


def open_models(paths: Sequence[str], build: str | None) -> dict[str, ModelInput]:
    """Open model directories, model Tables and scoring files, each named after its path."""
    return {name: open_model(path, build, share_with_executors) for name, path in name_models(paths).items()}


def add_sequence(x: xp.Genotypes | xp.Cohort, fasta: str) -> None:
    """Attach an indexed FASTA file to the reference genome of `x`."""
    build = as_genotypes(x).build
    if build is None:
        raise InputError("--fasta needs the genotypes' build. Give --reference-genome.")
    index_path = next(
        (p for p in (f"{fasta}.fai", re.sub(r"\.[^./]*$", ".fai", fasta)) if filesystem.path_exists(p)), None
    )
    if index_path is None:
        raise InputError(f"{fasta!r} has no index. Create one with `samtools faidx`.")
    build.add_sequence(share_with_executors(fasta), share_with_executors(index_path))


def write_scores(fields: Mapping[str, pd.DataFrame], path: str, overwrite: bool) -> None:
    """Write `Scores.get_fields` as tab-separated text, in the sample order of the genotypes."""
    table = pd.concat([frame.add_prefix(f"{name}.") for name, frame in fields.items()], axis=1)
    if fields["score"].shape[1] == 1:
        table = table.rename(columns=lambda name: name.partition(".")[0])
    with (
        write_atomically(path, output_kinds.SCORES, overwrite=overwrite) as temporary_path,
        filesystem.stage_output(temporary_path) as local_path,
    ):
        table.rename(index=escape_formula).to_csv(local_path, sep="\t", index_label="s", na_rep="NA")
