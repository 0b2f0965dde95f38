"""Converting what a caller may pass as `x` to genotypes or a cohort."""

import os
from typing import Any, TypeAlias

from ..errors import InputError
from ..runtime.filesystem import PathLike
from ..runtime.lazy_hail import hl
from ..runtime.path_patterns import PathsInput
from . import cohort_files
from .cohort import Cohort
from .sources.base import Genotypes
from .sources.matrix_table import MatrixGenotypes
from .sources.paths import list_genotype_paths, open_paths
from .sources.vds import VdsGenotypes

GenotypeInput: TypeAlias = hl.expr.Expression | hl.vds.VariantDataset | Genotypes | Cohort | PathsInput


def open_source(
    x: GenotypeInput,
    reference_genome: str | hl.ReferenceGenome | None = None,
    sample_file: PathLike | None = None,
) -> Genotypes | Cohort:
    """Open `x` without reading its entries. A cohort stays a cohort, and so keeps its GRMs."""
    items: Any = x if isinstance(x, list | tuple) else [x]
    if all(isinstance(item, str | os.PathLike) for item in items):
        paths = list_genotype_paths(items)
        if len(paths) == 1 and cohort_files.is_cohort(paths[0]):
            return Cohort.read(paths[0])
        return open_paths(paths, reference_genome, None if sample_file is None else os.fspath(sample_file))
    if items is x:
        raise InputError("A list of genotypes must hold paths. Combine MatrixTables with union_rows.")
    for name, value in (("reference_genome", reference_genome), ("sample_file", sample_file)):
        if value is not None:
            raise InputError(f"{name} applies only to genotypes given by their path. Leave it out.")
    if isinstance(x, Cohort | Genotypes):
        return x
    if isinstance(x, hl.vds.VariantDataset):
        return VdsGenotypes(x)
    if isinstance(x, hl.MatrixTable):
        raise InputError("x must be an entry expression, such as mt.GT, not the MatrixTable itself.")
    return MatrixGenotypes(x)


def as_genotypes(x: GenotypeInput) -> Genotypes:
    """Open `x` as genotypes. For a cohort, return the genotypes that it holds."""
    source = open_source(x)
    if isinstance(source, Genotypes):
        return source
    source.get_store()  # raises if the cohort is closed
    return source.genotypes
