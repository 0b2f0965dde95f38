"""Summary statistics or a scoring file in several files: finding the files, and checking that they form one set."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from ..errors import InputError
from ..runtime import path_patterns
from ..runtime.path_patterns import PathsInput
from ..variants import reference_genome as genomes
from .variant_rows import VariantRows

logger = logging.getLogger(__name__)

_COMPANION_FILE = re.compile(r"(?i)(\.(tbi|csi|md5|log|ya?ml|json)|/md5sum\.txt|/_SUCCESS)$")
_MAX_REPEATED_FRACTION = 0.5  # of a file's variants; chunks of one chromosome overlap far less


def list_files(paths: PathsInput, description: str) -> list[str]:
    """Expand `paths`. A pattern skips indexes, checksums, logs and metadata files."""
    return path_patterns.expand_paths(
        paths,
        description,
        select_matches=lambda matches: [path for path in matches if not _COMPANION_FILE.search(path)],
    )


def get_first_path(paths: PathsInput) -> str:
    """Return the path or pattern that names the data set `paths`."""
    return os.fspath(paths if isinstance(paths, str | os.PathLike) else paths[0])


def concatenate_rows(parts: Mapping[str, VariantRows]) -> VariantRows:
    """Concatenate the rows of the files `parts`, in their order."""
    dropped_counts = sum((Counter(rows.dropped_counts) for rows in parts.values()), Counter[str]())
    return VariantRows(
        pl.concat([rows.frame for rows in parts.values()]),
        sum(rows.row_count for rows in parts.values()),
        dict(dropped_counts),
    )


def list_shared_contigs(parts: Mapping[str, VariantRows]) -> dict[str, dict[str | None, str]]:
    """Map each path to those of its contigs that another file has too, with their canonical names.

    Rows without a contig count as a contig of their own, None, with the name "".
    """
    names_by_path = {
        path: {
            contig: genomes.normalize_contig((contig or "").removesuffix(".0"), human=False)
            for contig in rows.frame.select(pl.col("contig").unique()).collect(engine="streaming")["contig"]
        }
        for path, rows in parts.items()
        if len(parts) > 1
    }
    file_counts = Counter(name for names in names_by_path.values() for name in set(names.values()))
    shared = {
        path: {contig: name for contig, name in names.items() if file_counts[name] > 1}
        for path, names in names_by_path.items()
    }
    return {path: names for path, names in shared.items() if names}


def check_repeated_variants(parts: Mapping[str, VariantRows]) -> None:
    """Warn of variants that are in several files. Raise InputError if most of a file's variants are."""
    hashes = {path: _hash_variants(parts[path], names) for path, names in list_shared_contigs(parts).items()}
    if not hashes:
        return
    ordered = np.sort(np.concatenate(list(hashes.values())))
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return
    counts = {
        path: int(np.isin(values, repeated, assume_unique=True).sum()) for path, values in hashes.items()
    }
    path = max(counts, key=lambda path: counts[path] / parts[path].row_count)
    other_path = next(
        other for other in hashes if other != path and np.isin(hashes[other], hashes[path]).any()
    )
    usable_count = parts[path].row_count - sum(parts[path].dropped_counts.values())
    if counts[path] > _MAX_REPEATED_FRACTION * usable_count:
        raise InputError(
            f"{counts[path]:,} of the {usable_count:,} variants of {path!r} are also in another file, such as "
            f"{other_path!r}. Give the files of one GWAS, each part once, or import each GWAS separately."
        )
    logger.warning(
        f"{len(repeated):,} variants are in more than one file, such as {path!r} and {other_path!r}. "
        "The most significant row of each is used"
    )


def _hash_variants(rows: VariantRows, contig_names: Mapping[str | None, str]) -> np.ndarray:
    """Return the distinct hashes of the variants on `contig_names`, by position or else ID, and by alleles."""
    names = {contig or "": name for contig, name in contig_names.items()}
    contig = pl.col("contig").fill_null("").replace_strict(names, default=None, return_dtype=pl.String)
    alleles = pl.col("effect_allele", "other_allele")
    identity = pl.struct(
        contig,
        "position",
        pl.when(pl.col("position").is_null()).then("rsid").alias("rsid"),
        pl.min_horizontal(alleles).alias("first"),
        pl.max_horizontal(alleles).alias("second"),
    )
    hashes = rows.frame.filter(contig.is_not_null()).select(identity.hash()).collect(engine="streaming")
    return hashes.to_series().unique().to_numpy()
