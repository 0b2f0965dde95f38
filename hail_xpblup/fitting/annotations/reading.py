"""Read each kind of annotation source into an `AnnotationAligner`."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from ...errors import InputError
from ...formats import annotation_files, plink_tables
from ...runtime import filesystem, path_patterns, progress
from ...runtime.lazy_hail import hl
from ...stats.annotation_matrix import AnnotationMatrix
from ...variants import frames, reference_genome
from . import tables
from .alignment import AnnotationAligner, RowMatch, StoredValues

AnnotationSource: TypeAlias = str | os.PathLike[str] | hl.Table | Mapping[str, hl.expr.Expression]
AnnotationInput: TypeAlias = AnnotationSource | Sequence[AnnotationSource]

_PLACEHOLDER_NAME = "ANNOT"  # the column that LDSC's make_annot.py writes
_INDEX_SUFFIXES = (".tbi", ".csi")


def read_annotations(
    annotations: AnnotationInput, variants: pd.DataFrame, build: hl.ReferenceGenome | None
) -> AnnotationMatrix:
    """Return `annotations` for each row of the variant frame `variants`. docs/annotations.md has the rules."""
    sources = list(annotations) if isinstance(annotations, list | tuple) else [annotations]
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    with tempfile.TemporaryFile(prefix="hail-xpblup-") as file:
        aligner = AnnotationAligner(variants, build, file)
        if paths or not sources:
            _add_files(
                aligner, path_patterns.expand_paths(paths, "annotations", select_matches=_drop_indexes)
            )
        for source in sources:
            if isinstance(source, hl.Table):
                tables.add_table(aligner, source)
            elif isinstance(source, Mapping) and source:
                tables.add_expressions(aligner, source)
            elif not isinstance(source, str | os.PathLike):
                raise InputError(
                    "annotations must be a path, a Table, a non-empty dict of row expressions, or a list of "
                    f"these, not {type(source).__name__}."
                )
        return aligner.build_matrix()


def _drop_indexes(paths: list[str]) -> list[str]:
    return [path for path in paths if not path.endswith(_INDEX_SUFFIXES)]


@dataclass
class _VariantList:
    """The rows of a .bim or a full .annot file, which a thin .annot file of the same length shares."""

    row_count: int
    contigs: set[str]
    checksum: int
    match: RowMatch


def _add_files(aligner: AnnotationAligner, paths: list[str]) -> None:
    """Add the annotations of BED and .annot files. A .bim file only lists the variants of thin .annot files."""
    variant_lists, tables_read = [], []
    for path in paths:
        filesystem.require_path(path, "annotation file")
    with progress.show_progress("Annotations", len(paths)) as advance:
        for path in paths:
            file_name = path.rpartition("/")[2]
            with filesystem.stage_input(path) as local_path:
                if annotation_files.is_interval_file(path):
                    file = annotation_files.read_interval_file(local_path, file_name)
                    name = _derive_name(path, frames.list_contigs(file.intervals))
                    build = reference_genome.resolve_genome(file.build_name)
                    aligner.add_intervals(name, repr(file_name), file.intervals, build)
                elif annotation_files.split_file_name(path)[1] == ".bim":
                    variant_lists.append(_match_list(aligner, file_name, plink_tables.read_bim(local_path)))
                else:
                    table = annotation_files.AnnotationTableFile(local_path, file_name)
                    rows, columns = _store_table(aligner, table, file_name)
                    if not table.is_thin:
                        variant_lists.append(_match_list(aligner, file_name, rows))
                    tables_read.append(
                        (path, len(rows), columns, None if table.is_thin else variant_lists[-1])
                    )
            advance(1)
    for path, row_count, columns, own_list in tables_read:
        variant_list = own_list or _find_variant_list(path, row_count, variant_lists)
        for name, chunks in columns.items():
            full_name = _derive_name(path, variant_list.contigs) if name == _PLACEHOLDER_NAME else name
            aligner.add_column(full_name, variant_list.match, chunks)
    if not tables_read and len(variant_lists) == len(paths):
        raise InputError("annotations has only .bim files. Add the thin .annot files that they belong to.")
    listed_contigs = {contig for each in variant_lists for contig in each.contigs}
    if len(variant_lists) > 1 and len(listed_contigs) < aligner.variants["contig"].nunique():
        is_human = reference_genome.is_human(aligner.build)
        path_patterns.warn_missing_chromosomes(listed_contigs, "annotations", is_human=is_human)


def _store_table(
    aligner: AnnotationAligner, table: annotation_files.AnnotationTableFile, file_name: str
) -> tuple[pd.DataFrame, dict[str, list[StoredValues]]]:
    """Read `table`, and return its variant frame and the stored chunks of each annotation."""
    parts, row_count = [], 0
    columns: dict[str, list[StoredValues]] = {name: [] for name in table.names}
    for rows, values in table.read_batches():
        parts.append(rows)
        frames.check_variant_count(
            row_count := row_count + len(rows), repr(file_name), "Split it by chromosome."
        )
        for chunks, column in zip(columns.values(), values, strict=True):
            chunks.append(aligner.store_values(column))
    if not parts:
        raise InputError(f"{file_name!r} has no rows. Check that it was written or downloaded in full.")
    return frames.concatenate_variants(parts), columns


def _match_list(aligner: AnnotationAligner, file_name: str, rows: pd.DataFrame) -> _VariantList:
    checksum = hash(rows["position"].to_numpy(float).tobytes())
    return _VariantList(
        len(rows), frames.list_contigs(rows), checksum, aligner.match_rows(repr(file_name), rows, None)
    )


def _find_variant_list(path: str, row_count: int, variant_lists: list[_VariantList]) -> _VariantList:
    """Return the variants of the thin .annot file `path`: the list of `row_count` rows."""
    candidates = [each for each in variant_lists if each.row_count == row_count]
    stem = annotation_files.split_file_name(path)[0]
    candidates = [each for each in candidates if _derive_name(path, each.contigs) != stem] or candidates
    if not candidates:
        raise InputError(
            f"{path!r} has no columns CHR and BP, or SNP, and no .bim or full .annot file in annotations has its "
            f"{row_count:,} rows. Add the .bim files that it was made from to the list of annotations."
        )
    if len({each.checksum for each in candidates}) > 1:
        raise InputError(
            f"{path!r} names no variants, and both {candidates[0].match.subject} and "
            f"{candidates[1].match.subject} have its {row_count:,} rows. Give it the columns CHR and BP."
        )
    return candidates[0]


def _derive_name(path: str, contigs: set[str]) -> str:
    """Name an annotation after its file, less the chromosome of a file that has only that: liver.22 is liver."""
    stem = annotation_files.split_file_name(path)[0]
    if len(contigs) != 1:
        return stem
    contig = re.escape(reference_genome.normalize_contig(next(iter(contigs)), human=False))
    return re.sub(rf"(?i)[._-](chr)?{contig}$", "", stem)
