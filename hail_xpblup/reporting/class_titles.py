"""The names under which the report shows a model's classes and GWAS."""

import re

from .content import Metadata

LONE_GWAS_KEY = "c1"  # the stored name of a GWAS that was passed without one
_FILE_EXTENSIONS = re.compile(r"(\.(gz|bgz|bz2|xz|zst|zip|tsv|csv|txt|vcf))+$", re.IGNORECASE)


def is_gwas(metadata: Metadata, name: str) -> bool:
    """Return whether the class `name` comes from summary statistics, and not from a list or an expression."""
    return name in metadata.get("overlap", {})


def get_class_title(metadata: Metadata, name: str) -> str:
    """Return `name`; or, for a lone GWAS and its tiers, the name of its file, or "GWAS" if that is unknown."""
    match = re.fullmatch(rf"{LONE_GWAS_KEY}(?:_tier(\d+))?", name)
    if not match or not is_gwas(metadata, LONE_GWAS_KEY):
        return name
    file_name = metadata.get("classes", {}).get(LONE_GWAS_KEY, {}).get("file_name") or ""
    title = _FILE_EXTENSIONS.sub("", file_name) or "GWAS"
    return f"{title}, tier {match[1]}" if match[1] else title


def describe_gwas(metadata: Metadata, name: str) -> str:
    """Return a noun phrase for the GWAS `name`, such as "the GWAS ldl_eur"."""
    title = get_class_title(metadata, name)
    return "the GWAS" if title == "GWAS" else f"the GWAS {title}"
