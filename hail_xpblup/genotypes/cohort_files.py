"""Reading and writing a saved cohort. docs/cohorts.md describes the files."""

import json
from collections.abc import Callable

from ..errors import InputError
from ..runtime import conversion, filesystem, output_kinds
from ..runtime.atomic_output import write_atomically
from ..variants import frames
from ..variants.reference_genome import get_genome
from .genome_file import read_reference_genome, write_reference_genome
from .packed.encoding import PackedLayout, VariantThresholds
from .packed.spark_store import SparkStore
from .sources.base import SampleIndex
from .sources.stored import StoredGenotypes

FORMAT_VERSION = 1


def is_cohort(path: filesystem.PathLike) -> bool:
    return filesystem.path_exists(f"{path}/cohort.json")


def write_cohort_directory(
    genotypes: StoredGenotypes,
    thresholds: VariantThresholds,
    save_grms: Callable[[str], list[str]],
    path: filesystem.PathLike,
    overwrite: bool,
) -> None:
    """Write a cohort atomically. `save_grms` writes the GRMs to a directory and returns their names."""
    with write_atomically(path, output_kinds.COHORT, overwrite=overwrite) as temporary_path:
        SparkStore.write(genotypes.store, f"{temporary_path}/genotypes")
        with filesystem.stage_output(f"{temporary_path}/variants.tsv") as local_path:
            conversion.write_tsv(genotypes.variants, local_path)
        if genotypes.build:
            with filesystem.stage_output(f"{temporary_path}/genome.json") as local_path:
                write_reference_genome(genotypes.build, local_path)
        metadata = {
            "format_version": FORMAT_VERSION,
            "bits": genotypes.store.layout.bits,
            "n_variants": len(genotypes.variants),
            "reference_genome": genotypes.build.name if genotypes.build else None,
            "thresholds": {"min_maf": thresholds.min_maf, "min_call_rate": thresholds.min_call_rate},
            "dropped": genotypes.dropped,
            "grms": save_grms(f"{temporary_path}/grms"),
            "key_types": {name: str(dtype) for name, dtype in genotypes.sample_index.key_types.items()},
            "keys": genotypes.sample_index.keys,
        }
        with filesystem.stage_output(f"{temporary_path}/cohort.json") as local_path:
            local_path.write_text(json.dumps(metadata))


def read_cohort_directory(
    path: filesystem.PathLike,
) -> tuple[StoredGenotypes, VariantThresholds, dict[str, str]]:
    """Return a saved cohort's genotypes, its QC thresholds, and the paths of its GRMs by name."""
    path = filesystem.qualify_path(path)
    if not is_cohort(path):
        raise InputError(f"{path!r} is not a saved cohort: it has no cohort.json. Check the path.")
    incomplete_error = InputError(f"The cohort in {path!r} is incomplete. Copy or prepare it again.")
    if not (filesystem.path_exists(f"{path}/genotypes") and filesystem.path_exists(f"{path}/variants.tsv")):
        raise incomplete_error
    try:
        with filesystem.stage_input(f"{path}/cohort.json") as local_path:
            metadata = json.loads(local_path.read_text())
        with filesystem.stage_input(f"{path}/variants.tsv") as local_path:
            variants = conversion.read_tsv(local_path, dtype=frames.DTYPES)
            if filesystem.read_bytes(f"file://{local_path}", local_path.stat().st_size - 1, 1) != b"\n":
                raise incomplete_error  # a truncated number would still parse
    except ValueError:
        raise incomplete_error from None
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(f"The cohort in {path!r} was written by a newer hail-xpblup. Upgrade this one.")

    sample_index = SampleIndex(metadata["key_types"], [tuple(key) for key in metadata["keys"]])
    store = SparkStore.open(f"{path}/genotypes", PackedLayout(len(sample_index), metadata["bits"]))
    if not len(store) == len(variants) == metadata["n_variants"] or variants["allele_frequency"].isna().any():
        raise incomplete_error

    build = None
    if name := metadata["reference_genome"]:
        try:
            build = get_genome(name)
        except KeyError:
            try:
                with filesystem.stage_input(f"{path}/genome.json") as local_path:
                    build = read_reference_genome(local_path)
            except (OSError, ValueError):
                raise incomplete_error from None
    genotypes = StoredGenotypes(sample_index, build, variants, store, None, metadata["dropped"])
    grm_paths = {key: f"{path}/grms/{key}" for key in metadata["grms"]}
    return genotypes, VariantThresholds(**metadata["thresholds"]), grm_paths
