"""Parsing and checking option values. This runs before Hail starts, so that a mistake fails at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import InputError
from ..runtime.path_patterns import is_pattern

GENOTYPE_SUFFIXES = ("", ".bed", ".pgen")
_PATH_HINTS = {
    "genotypes": " For one file per chromosome, give a quoted pattern such as 'chr{chrom}.pgen'.",
    "covariate file": " --covar takes a file, and --covar-name selects a column of it.",
}


@dataclass(frozen=True)
class GenotypeSource:
    """The arguments of `open_genotypes`, with resolved paths."""

    paths: Sequence[str]
    reference_genome: str | None = None
    min_imputation_r2: float | None = None
    sample_file: str | None = None
    keep: str | None = None
    remove: str | None = None
    extract: str | None = None
    exclude: str | None = None


def convert_to_uri(path: str) -> str:
    """Return `path` with a scheme. Without one it is local, even where Hail's default file system is HDFS."""
    return path if "://" in path else f"file://{os.path.abspath(path)}"


def resolve_path(path: str, description: str, suffixes: Sequence[str] = ("",)) -> str:
    """Return the URI of an input. A local `path` that is no pattern must exist with one of `suffixes`."""
    is_one_local_path = "://" not in path and not is_pattern(path)
    if is_one_local_path and not any(os.path.exists(path + suffix) for suffix in suffixes):
        hint = _PATH_HINTS.get(description, " Each file needs an option of its own." if "," in path else "")
        raise InputError(f"Cannot find the {description} {path!r}. Check the path.{hint}")
    return convert_to_uri(path)


def resolve_optional_path(path: str | None, description: str) -> str | None:
    return None if path is None else resolve_path(path, description)


def resolve_sample_files(
    pheno: str, covar: str | None, *covariate_options: list[str] | None
) -> tuple[str, str | None]:
    """Return the URIs of --pheno and --covar. `covariate_options` are the values that need --covar."""
    covar_uri = resolve_covariate_file(covar, *covariate_options)
    return resolve_path(pheno, "phenotype file"), covar_uri


def resolve_covariate_file(covar: str | None, *covariate_options: list[str] | None) -> str | None:
    """Return the URI of --covar, if any. `covariate_options` are the values that need it."""
    if any(covariate_options) and covar is None:
        raise InputError("--covar-name and --categorical need --covar, which may be the file of --pheno.")
    return resolve_optional_path(covar, "covariate file")


def resolve_genotype_source(
    paths: Sequence[str],
    build: str | None = None,
    min_imputation_r2: float | None = None,
    **files: str | None,
) -> GenotypeSource:
    """Resolve the `paths` of genotypes, and `files`: their `sample_file`, `keep`, `remove`, `extract`, `exclude`."""
    uris = {
        name: resolve_optional_path(file, f"--{name.replace('_', '-')} file") for name, file in files.items()
    }
    return GenotypeSource(
        [resolve_path(path, "genotypes", GENOTYPE_SUFFIXES) for path in paths],
        build,
        min_imputation_r2,
        **uris,
    )


def resolve_output_path(path: str, overwrite: bool) -> str:
    """Return the URI of an output. A local `path` must be writable, and unused unless `overwrite`."""
    has_content = os.path.isfile(path) or (os.path.isdir(path) and os.listdir(path))
    if has_content and not overwrite:
        raise InputError(f"{path!r} already exists. Choose another --out, or pass --overwrite.")
    if "://" not in path:
        parent = next(parent for parent in Path(path).absolute().parents if parent.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise InputError(f"Cannot write in {str(parent)!r}. Choose another --out.")
    return convert_to_uri(path)


def parse_pcs(text: str) -> int | Literal["auto"]:
    """Parse the value of --pcs as a number of principal components or "auto"."""
    if text.isdecimal():
        return int(text)
    if text.lower() != "auto":
        raise InputError(f"--pcs takes auto or an integer from 0 to 100, not {text!r}.")
    return "auto"


def parse_thresholds(text: str | None, option: str) -> float | list[float] | str | None:
    """Parse the `text` of `option` as one threshold or a comma-separated list; return "cv" or None as is."""
    if text is None or text == "cv":
        return text
    try:
        values = [float(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes a number, a comma-separated list or cv, not {text!r}.") from None
    return values if len(values) > 1 else values[0]


def parse_columns(pairs: Sequence[str] | None) -> dict[str, str | None]:
    """Return the `columns` of `import_sumstats` from the values of --column. An empty NAME skips the role."""
    columns: dict[str, str | None] = {}
    for pair in pairs or []:
        role, separator, name = pair.partition("=")
        if not separator:
            raise InputError(f"--column takes ROLE=NAME, such as p_value=PVAL, not {pair!r}.")
        if role in columns:
            raise InputError(f"--column was given twice for the role {role!r}. Give each role once.")
        columns[role] = name or None
    return columns
