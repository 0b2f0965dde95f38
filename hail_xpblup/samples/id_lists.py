"""Resolving `keep`, `remove`, `extract` and `exclude` against the IDs of the genotypes."""

import logging
import os
import re
from collections.abc import Iterable

import pandas as pd

from ..errors import InputError
from ..formats.id_lists import read_sample_ids, read_variant_ids
from ..formats.sample_ids import KnownSampleIds
from ..genotypes.sources.base import Genotypes
from ..runtime import filesystem
from ..runtime.lazy_hail import hl
from ..variants import frames
from . import sample_values

logger = logging.getLogger(__name__)

IdList = filesystem.PathLike | Iterable[str]


def resolve_sample_list(parameter: str, id_list: IdList | hl.Table, sample_ids: pd.Index) -> set[str]:
    """Return those of `sample_ids` that `id_list` names. `parameter` is "keep", "remove" or "target"."""
    if isinstance(id_list, hl.expr.Expression):
        raise InputError("keep and remove take no expression. Pass the samples, as in ht.filter(ht.is_afr).")
    known_ids = KnownSampleIds(sample_ids)

    def make_error(problem: str, index: int) -> InputError:
        return InputError(f"{parameter}, item {index + 1}: {problem}")

    if isinstance(id_list, str | os.PathLike):
        filesystem.require_path(id_list, f"{parameter} list")
        with filesystem.stage_input(id_list) as local_path:
            listed_ids = read_sample_ids(local_path, known_ids=sample_ids)
    else:
        listed_ids = known_ids.restore_spelling(
            sample_values.get_sample_ids(_normalize_items(parameter, id_list)), make_error
        )
        known_ids.check_partial_matches(listed_ids, make_error)

    listed_count, matched_ids = len(set(listed_ids)), known_ids.ids.intersection(listed_ids)
    # A withdrawal list covers a whole biobank, and may match no sample, but its IDs then have the cohort's format.
    if (
        not matched_ids
        and listed_ids
        and (parameter != "remove" or 2 * sum(map(known_ids.has_same_format, listed_ids)) < len(listed_ids))
    ):
        raise InputError(
            f"{parameter}: none of the {listed_count:,} listed IDs is among the {len(sample_ids):,} sample IDs of the "
            f"genotypes. Spell them as the genotypes do (in PLINK files, the IID), or leave {parameter} out."
        )
    logger.info(
        f"{parameter}: {len(matched_ids):,} of {listed_count:,} listed IDs match the {len(sample_ids):,} samples"
    )
    return matched_ids


def _normalize_items(parameter: str, id_list: Iterable[str] | hl.Table) -> Iterable[str] | hl.Table:
    """Reject the pandas objects whose iteration gives something other than IDs, and join compound keys."""
    if isinstance(id_list, pd.DataFrame) or (isinstance(id_list, pd.Series) and id_list.dtype == bool):
        raise InputError(
            f"{parameter} takes IDs, not a DataFrame or a mask. Pass a column of IDs, or an index."
        )
    if not isinstance(id_list, list | tuple | set | pd.MultiIndex):
        return id_list
    return ["\t".join(map(str, item)) if isinstance(item, tuple | list) else item for item in id_list]


def resolve_variant_list(parameter: str, id_list: IdList, genotypes: Genotypes) -> list[str]:
    """Return the IDs of `id_list`, with the genotypes' spellings. `parameter` is "extract" or "exclude"."""
    if isinstance(id_list, hl.Table | hl.MatrixTable | hl.expr.Expression):
        raise InputError("extract and exclude take a path or a list of IDs, such as ht.rsid.collect().")
    if isinstance(id_list, str | os.PathLike):
        filesystem.require_path(id_list, f"{parameter} list")
        with filesystem.stage_input(id_list) as local_path:
            listed_ids = read_variant_ids(local_path)
    else:
        listed_ids = list(dict.fromkeys(map(str, _normalize_items(parameter, id_list))))
    if not listed_ids:
        return []

    spellings = {variant_id: _list_spellings(variant_id) for variant_id in listed_ids}
    candidates = {spelling for group in spellings.values() for spelling in group}
    _, variants = genotypes.select_sites(frames.create_from_ids(candidates), comparable=False)
    present_ids = variants["rsid"].dropna().tolist()
    matched_ids = candidates.intersection(present_ids)
    # A .bim file keeps the several IDs of a VCF's row as one, `rs1;rs2`.
    compound_ids = [
        rsid for rsid in present_ids if ";" in rsid and not candidates.isdisjoint(rsid.split(";"))
    ]
    matched_ids.update(part for rsid in compound_ids for part in rsid.split(";"))
    matched_count = sum(not matched_ids.isdisjoint(group) for group in spellings.values())
    if not matched_count:
        raise InputError(
            f"{parameter}: none of the {len(listed_ids):,} listed IDs, such as {listed_ids[0][:40]!r}, is the ID of a "
            f"usable variant of the genotypes. Spell them as the genotypes do, or leave {parameter} out."
        )
    logger.info(f"{parameter}: {matched_count:,} of {len(listed_ids):,} listed IDs match a variant")
    return list({*listed_ids, *(matched_ids & candidates), *compound_ids})


def _list_spellings(variant_id: str) -> tuple[str, ...]:
    """Return `variant_id`, and its parts without spaces, in either case, with and without `chr`."""
    if variant_id.startswith("rs") and variant_id[2:].isdigit():
        return (variant_id,)
    spellings = {variant_id, variant_id.strip()}
    for part in filter(None, re.split(r"[\s;]+|,\s*(?=rs|$)|,\s", variant_id, flags=re.IGNORECASE)):
        spellings |= {part, part.lower(), part.upper()}
        if match := re.fullmatch(r"(?:CHR)?((?:\d+|[XYM]T?)[:_-]\d.*)", part.upper()):
            spellings |= {match[1], f"chr{match[1]}"}
    return tuple(spellings)
