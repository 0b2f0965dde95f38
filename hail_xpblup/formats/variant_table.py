"""The steps that all variant files share: opening them, and finding their genome build and their loci."""

import logging
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import polars as pl

from ..errors import InputError
from ..runtime import cleanup_process, filesystem, path_patterns, progress
from ..runtime.lazy_hail import hl
from ..variants import reference_genome as genomes
from ..variants.builtin_genomes import BuiltinGenome
from ..variants.parsed_variants import ParsedVariants
from .text import DelimitedFile, open_delimited_file
from .variant_rows import VariantRows, collect_aggregates

logger = logging.getLogger(__name__)

Genome: TypeAlias = str | hl.ReferenceGenome | None


@contextmanager
def create_parsing_directory() -> Iterator[Path]:
    """Yield a private directory for parsed rows. Unless the block fails, it stays for `assign_genome`'s result."""
    directory = Path(tempfile.mkdtemp(prefix="hail-xpblup-"))
    cleanup_process.remove_at_exit(directory)
    try:
        yield directory
    except BaseException:
        cleanup_process.remove_paths([directory])
        raise


@contextmanager
def open_for_import(path: str, description: str, known_names: frozenset[str]) -> Iterator[DelimitedFile]:
    """Yield the file at `path`, on any file system."""
    filesystem.require_path(path, description)
    with filesystem.stage_input(path) as local_path:
        if local_path.is_dir():
            raise InputError(f"{path!r} is a directory. Give the path of a text file, or a pattern with *.")
        yield open_delimited_file(local_path, known_names, display_name=path)


def find_build(name: str | None) -> hl.ReferenceGenome | None:
    """Return the genome that a file calls `name`, such as "hg19" or "GRCh38.p13", if Hail has it."""
    for spelling in (name, name.partition(".")[0]) if name else ():
        try:
            return genomes.resolve_genome(spelling)
        except InputError:
            continue
    return None


def resolve_build(path: str, reference_genome: Genome, declared_build: str | None) -> Genome:
    """Return a genome, "none", None if the build is unknown, or the name of a build that Hail lacks."""
    if reference_genome is None:
        return find_build(declared_build) or declared_build
    genome = genomes.resolve_genome(reference_genome)
    if (
        genome is not None
        and declared_build
        and not genomes.are_same_build(find_build(declared_build), genome)
    ):
        raise InputError(
            f"{path!r} is on {declared_build}, but reference_genome is {genome.name}. Leave reference_genome "
            "out: variants on another build are matched by rsID or through a chain file."
        )
    return genome or "none"


def select_common_build(builds_by_path: Mapping[str, Genome]) -> Genome:
    """Return the build of a data set from each file's `resolve_build`. Raise InputError if two differ."""
    paths_by_name = {str(build): path for path, build in builds_by_path.items() if build is not None}
    if len(paths_by_name) > 1:
        listing = " and ".join(f"{path!r} is on {name}" for name, path in paths_by_name.items())
        raise InputError(f"{listing}. Give files of one build.")
    return next((builds_by_path[path] for path in paths_by_name.values()), None)


def assign_genome(
    paths: Sequence[str],
    rows: VariantRows,
    directory: Path,
    build: Genome,
    global_fields: Mapping[str, str | None],
    *,
    keep_unidentified: bool = False,
) -> ParsedVariants:
    """Return `rows`, of the files `paths`, with their loci on `build`. The result owns `directory`.

    A row without an ID on a contig that the genome lacks is dropped, unless `keep_unidentified`.
    """
    path = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
    contig, position = pl.col("contig"), pl.col("position")
    extents = rows.frame.drop_nulls("position").group_by(contig).agg(position.max())
    last_positions = dict(extents.collect(engine="streaming").rows())
    genome, contig_names = _map_contigs(path, last_positions, build)

    frame, dropped_counts = rows.frame, dict(rows.dropped_counts)
    if len(contig_names) < len(last_positions):
        is_identified = pl.col("rsid").is_not_null() | contig.is_in(list(contig_names)).fill_null(False)
        counts = collect_aggregates(
            frame, identified=is_identified.sum(), unidentified=(~is_identified).sum()
        )
        if not counts["identified"]:
            raise InputError(
                f"{path!r} has no IDs, and positions on {build}, which Hail does not know. Lift it over, or "
                'pass reference_genome="none" if the genotypes are on that build too.'
            )
        if counts["unidentified"] and not keep_unidentified:
            dropped_counts["unknown_contig"] = int(counts["unidentified"])
            frame = frame.filter(is_identified)
    if dropped_counts:
        logger.info(f"Left out of {path!r}: {progress.format_counts(dropped_counts)}.")
    if len(paths) > 1:
        path_patterns.warn_missing_chromosomes(
            (contig.removesuffix(".0") for contig in last_positions),
            f"data set {path!r}",
            is_human=genomes.is_human(genome),
        )
    parsed = ParsedVariants(
        _assign_loci(frame, contig_names, genome),
        genome if contig_names else None,
        bool(contig_names),
        global_fields,
        dropped_counts,
    )
    weakref.finalize(parsed, cleanup_process.remove_paths, [directory]).atexit = False
    return parsed


def _map_contigs(
    path: str, last_positions: Mapping[str, int], build: Genome
) -> tuple[hl.ReferenceGenome | None, dict[str, str]]:
    """Return the genome, if known, and the name in the Table of each contig whose positions are usable."""
    # pandas writes an integer column with missing values as "1.0".
    names = {contig: contig.removesuffix(".0") for contig in last_positions}
    extents: dict[str, int] = {}
    for contig, name in sorted(names.items()):
        extents[name] = max(extents.get(name, 0), last_positions[contig])

    if isinstance(build, hl.ReferenceGenome | BuiltinGenome):
        genome = build
        _check_positions(path, extents, genome)
    elif build is None:
        genome = genomes.infer_build(extents)
    elif build != "none" and names:
        # Positions on an old build would be mistaken for positions on the build of the genotypes.
        logger.info(f"{path!r} is on {build}, which Hail does not know, so only its IDs are used.")
        return None, {}
    else:
        genome = None
    if genome is None:
        return None, names
    genome_names = genomes.map_contig_names(extents, genome)
    return genome, {contig: genome_names[name] for contig, name in names.items() if name in genome_names}


def _assign_loci(
    frame: pl.LazyFrame, contig_names: Mapping[str, str], genome: hl.ReferenceGenome | None
) -> pl.LazyFrame:
    """Rename the contigs, and make both `contig` and `position` null where they are not a valid locus."""
    contig = pl.col("contig").replace_strict(contig_names, default=None, return_dtype=pl.String)
    position = pl.col("position")
    is_valid = contig.is_not_null() & position.is_not_null()
    if genome is not None:
        lengths = {name: genome.lengths[new_name] for name, new_name in contig_names.items()}
        length = pl.col("contig").replace_strict(lengths, default=None, return_dtype=pl.Int64)
        is_valid &= position.is_between(1, length)
    return frame.with_columns(
        contig=pl.when(is_valid).then(contig), position=pl.when(is_valid).then(position)
    )


def _check_positions(path: str, last_positions: Mapping[str, int], genome: hl.ReferenceGenome) -> None:
    """Raise InputError if `last_positions` has only contigs that `genome` lacks, or exceeds a contig length."""
    hint = 'Give the right reference_genome, or "none" to take the positions as they are.'
    if last_positions and not genomes.map_contig_names(last_positions, genome):
        raise InputError(
            f"{path!r} has no chromosome of {genome.name}; its contigs have names such as "
            f"{min(last_positions)!r}. {hint}"
        )
    for contig, position in last_positions.items():
        if not genomes.are_positions_valid({contig: position}, genome):
            raise InputError(
                f"{path!r} is not on {genome.name}: {contig}:{position} lies beyond the end of that "
                f"chromosome. {hint}"
            )
