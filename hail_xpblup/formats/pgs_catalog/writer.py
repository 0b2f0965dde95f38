"""Writing scoring files of the PGS Catalog, format version 2."""

import gzip
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import InputError
from ...runtime.filesystem import PathLike
from ...variants import reference_genome as genomes
from ..text import escape_formula

UNKNOWN = "NR"
EQUALS = "%3D"  # the Catalog's reader allows only one "=" in a header line


def get_default_name(path: PathLike) -> str:
    """Return the default name of a score: the file name without its extensions."""
    return re.sub(r"(\.(txt|tsv|csv))?(\.b?gz)?$", "", os.path.basename(path))


def write_scoring_file(
    frame: pd.DataFrame,
    local_path: PathLike,
    *,
    genome_build: str | None,
    name: str | None,
    trait: str | None,
) -> None:
    """Write a model to a local file, with gzip if its name ends in .gz.

    `frame` has the columns contig, position, ref, alt, rsid, effect (per alt) and allele_frequency, and
    may have genetic_model.
    """
    if frame.empty:
        raise InputError("The model has no variants, so there is nothing to export.")
    if invalid_count := int((~np.isfinite(frame["effect"].to_numpy(dtype=float, na_value=np.nan))).sum()):
        raise InputError(
            f"The model has {invalid_count:,} missing or infinite effects. Filter them out first."
        )
    columns = {
        "rsID": _format_texts(frame["rsid"]),
        "chr_name": _format_texts(
            frame["contig"], prefix="chr" if genome_build in genomes.HUMAN_BUILDS else ""
        ),
        "chr_position": _format_numbers(frame["position"], "{:.0f}".format),
        "effect_allele": _format_texts(frame["alt"]),
        "other_allele": _format_texts(frame["ref"]),
        "effect_weight": _format_numbers(frame["effect"], repr),
        "allelefrequency_effect": _format_numbers(frame["allele_frequency"], repr),
        **_format_model_flags(frame),
    }
    header = {
        "format_version": "2.0",
        "pgs_id": name,
        "pgs_name": name,
        "trait_reported": trait,
        "weight_type": "beta",
        # The Catalog supports only the human builds.
        "genome_build": genome_build if genome_build in genomes.HUMAN_BUILDS else None,
        "variants_number": str(len(frame)),
    }
    lines = [
        "###PGS CATALOG SCORING FILE",
        *(f"#{key}={_format_header_value(value or '') or UNKNOWN}" for key, value in header.items()),
        "\t".join(columns),
        *map("\t".join, zip(*columns.values(), strict=True)),
        "",
    ]
    data = "\n".join(lines).encode()
    path = Path(local_path)
    path.write_bytes(gzip.compress(data, compresslevel=4, mtime=0) if path.suffix == ".gz" else data)


def _format_header_value(text: str) -> str:
    return " ".join(text.replace("\0", " ").split()).replace("=", EQUALS)


def _format_texts(column: pd.Series, prefix: str = "") -> list[str]:
    """Return the cells of a text column, without `prefix`, and safe for a TSV parser and a spreadsheet."""
    texts = [str(value).removeprefix(prefix) for value in column.to_numpy(dtype=object, na_value="")]
    if re.search(r'[\t\r\n"#]', "".join(texts)):  # they would end the cell or the row, or begin a comment
        texts = [re.sub(r'[\t\r\n"]|^#', "_", text) for text in texts]
    if re.search(r"\n['=+\-@]", "\n".join(["", *texts])):
        # The allele "-" of a deletion is no formula, and other programs need it unchanged.
        texts = [text if text == "-" else escape_formula(text) for text in texts]
    return texts


def _format_numbers(column: pd.Series, format_number: Callable[[float], str]) -> list[str]:
    """Format each value of `column` with `format_number`, with "" for a missing value."""
    texts = map(format_number, column.to_numpy(dtype=float, na_value=np.nan).tolist())
    return ["" if text == "nan" else text for text in texts]


def _format_model_flags(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Return the columns `is_dominant` and `is_recessive`; no columns if every row is additive."""
    if "genetic_model" not in frame or (frame["genetic_model"] == "additive").all():
        return {}
    models = frame["genetic_model"]
    if invalid_count := int((models == "unsupported").sum()):
        raise InputError(
            f"The model has {invalid_count:,} haplotype, diplotype, interaction or conditional rows, which cannot be "
            'exported. Filter out the rows whose genetic_model is "unsupported".'
        )
    return {f"is_{model}": list(map(str, models == model)) for model in ("dominant", "recessive")}
