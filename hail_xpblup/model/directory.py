"""The model directory: effects.ht, effects.tsv, ancestry.parquet, fit.json and report.html."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from ..errors import InputError
from ..formats.pgs_catalog import writer
from ..formats.pgs_catalog.importer import read_scoring_file
from ..runtime import failures, filesystem, native_table, output_kinds, progress, scratch, spark
from ..runtime.atomic_output import write_atomically
from ..runtime.lazy_hail import hl
from ..variants import builtin_genomes, frames
from ..variants.parsed_variants import ParsedVariants
from ..variants.reference_genome import get_locus_genome
from .table import (
    FORMAT_VERSION,
    Model,
    collect_ancestry,
    collect_effects,
    collect_metadata,
    get_fitted_model,
    has_ancestry,
)

_ANCESTRY_FILE = "ancestry.parquet"


def get_directory_names(model_names: Iterable[str]) -> dict[str, str]:
    """Return the subdirectory of each model. Names that collide once they are sanitised get their position."""
    stems = {name: re.sub(r"[^\w-]", "_", str(name)) or "_" for name in model_names}
    all_stems = list(stems.values())
    return {
        name: stem if all_stems.count(stem) == 1 else f"{stem}.{position}"
        for position, (name, stem) in enumerate(stems.items(), start=1)
    }


@dataclass(frozen=True)
class StoredModel:
    """A model directory, read from effects.tsv and fit.json without Hail."""

    directory: str
    effects: ParsedVariants
    metadata: dict[str, Any]

    def read_ancestry(self, variants: pd.DataFrame) -> pd.DataFrame:
        """Return what `collect_ancestry` gave when the model was written. `variants` has the rows of `effects`."""
        path = f"{self.directory}/{_ANCESTRY_FILE}"
        try:
            with filesystem.stage_input(path) as local_path:
                columns = pl.read_parquet(local_path, glob=False)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{path!r} could not be read. {failures.DAMAGED_FILE_HINT}") from error
        if not _is_in_key_order(variants, self.effects.build):
            raise InputError(
                f"The rows of effects.tsv in {self.directory!r} were reordered, and no longer match "
                f"{_ANCESTRY_FILE}. Give its effects.ht as the model, or effects.tsv for the score alone."
            )
        return pd.DataFrame({column.name: column.to_numpy() for column in columns})

    def to_table(self) -> hl.Table:
        path = f"{self.directory}/effects.ht"
        if spark.is_cluster() and filesystem.get_local_path(path):  # executors cannot read the driver's disk
            filesystem.copy_path(path, path := scratch.create_path(".ht"))
        return hl.read_table(path)


def _is_in_key_order(variants: pd.DataFrame, build: hl.ReferenceGenome | None) -> bool:
    """Return whether the contigs and positions of `variants` are in the order of `Model.sorted_variants`."""
    contigs = list(variants["contig"].dropna().unique())
    return (
        contigs == sorted(contigs, key=build.contigs.index if build else None)
        and not (np.diff(frames.compute_genomic_positions(variants.dropna(subset="contig"))) < 0).any()
    )


def read_model_directory(directory: str) -> StoredModel | None:
    """Read a model without Hail. Return None unless `directory` is as this release writes it, on a built-in genome."""
    paths = [f"{directory}/{name}" for name in ("effects.ht/metadata.json.gz", "effects.tsv", "fit.json")]
    if not (
        all(map(filesystem.path_exists, paths))
        and native_table.is_written_directly(f"{directory}/effects.ht")
    ):
        return None
    with filesystem.stage_input(f"{directory}/fit.json") as local_path:
        try:
            metadata = json.loads(local_path.read_bytes())
            build_name, format_version = (
                metadata["provenance"]["reference_genome"],
                metadata["format_version"],
            )
        except (ValueError, KeyError):
            return None
    if format_version > FORMAT_VERSION or build_name not in ("none", *builtin_genomes.NAMES):
        return None
    if "calibration" in metadata and not filesystem.path_exists(f"{directory}/{_ANCESTRY_FILE}"):
        return None
    try:
        return StoredModel(directory, read_scoring_file(f"{directory}/effects.tsv", build_name), metadata)
    except InputError:  # a scoring file cannot hold every allele, such as "NA", but effects.ht can
        return None


def write_model_directory(
    model: hl.Table | Model | Mapping[str, hl.Table | Model], path: filesystem.PathLike, overwrite: bool
) -> None:
    """Write one model in `path` itself, or each model of a dict in a subdirectory, atomically."""
    with (
        progress.show_progress("Writing the model"),
        write_atomically(path, output_kinds.MODEL, overwrite=overwrite) as temporary_path,
    ):
        if isinstance(model, Mapping):
            for name, directory_name in get_directory_names(model).items():
                _write_files(model[name], f"{temporary_path}/{directory_name}")
        else:
            _write_files(model, temporary_path)


def _write_files(model: hl.Table | Model, directory: str) -> None:
    """Write `model` to `directory` as effects.ht, effects.tsv, ancestry.parquet, fit.json and report.html."""
    if fitted := get_fitted_model(model):
        fitted.write_table(f"{directory}/effects.ht")
        build = fitted.build
    else:
        assert isinstance(model, hl.Table)
        _write_table(model, f"{directory}/effects.ht")
        build = get_locus_genome(model.locus)
    if has_ancestry(model):
        with filesystem.stage_output(f"{directory}/{_ANCESTRY_FILE}") as local_path:
            pl.DataFrame(
                {str(name): column.to_numpy() for name, column in collect_ancestry(model).items()}
            ).write_parquet(local_path)
    _write_text_files(
        collect_metadata(model), collect_effects(model), build.name if build else None, directory
    )


def _write_table(table: hl.Table, path: str) -> None:
    """Write `table` to `path`, through shared scratch space if `path` is local to a cluster's driver."""
    if spark.is_cluster() and filesystem.get_local_path(path):  # executors cannot write to the driver's disk
        with scratch.create_temporary_path(".ht") as shared_path:
            table.write(shared_path)
            filesystem.copy_path(shared_path, path)
    else:
        table.write(path)


def _write_text_files(
    metadata: dict[str, Any], variants: pd.DataFrame, build_name: str | None, directory: str
) -> None:
    """Write the scoring file effects.tsv, the metadata fit.json and report.html to `directory`."""
    from ..reporting import page  # scoring needs neither it nor Plotly

    trait = metadata["trait"]
    with filesystem.stage_output(f"{directory}/effects.tsv") as local_path:
        name = f"{metadata['method']}_{trait}"
        writer.write_scoring_file(variants, local_path, genome_build=build_name, name=name, trait=trait)
    for file_name, text in (
        ("fit.json", json.dumps(metadata, indent=2) + "\n"),
        ("report.html", page.render_page(metadata, variants)),
    ):
        with filesystem.stage_output(f"{directory}/{file_name}") as local_path:
            local_path.write_text(text, encoding="utf-8")
