"""Which column of a summary-statistics file has which role."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...errors import InputError
from ..text import DelimitedFile, normalize_name
from ..variant_rows import find_column, get_header_names
from .layouts import (
    ALLELE_ROLES,
    COMMON,
    EFFECT_ROLES,
    LAYOUTS,
    MUNGE_SUMSTATS_COLUMNS,
    NUMBER_ROLES,
    P_ROLES,
    PLINK_COLUMNS,
    TEXT_ROLES,
    VCF_FIXED_COLUMN_COUNT,
    VCF_KEYS,
    Layout,
)

logger = logging.getLogger(__name__)

Columns = Mapping[str, str | None]

_MAPPING = 'columns={"rsid": ..., "effect_allele": ..., "other_allele": ..., "beta": ..., "p_value": ...}'
_FIRST_NAME_WINS = ("rsid", "n", "n_cases", "n_controls", "odds_ratio", "allele_frequency")
_KNOWN_NAMES = frozenset(
    normalize_name(name)
    for text in [
        *COMMON.values(),
        *(text for each in LAYOUTS for text in [each.signature, *each.roles.values()]),
    ]
    for name in re.split("[ |]", text)
    if name
)


@dataclass(frozen=True)
class ColumnMapping:
    file: DelimitedFile
    layout: Layout
    names: list[str]  # the file's columns; in a VCF, the fixed ones and then `VCF_KEYS`
    indices: dict[str, int]  # in `names`, by role
    vcf_study_index: int | None = None  # the column of a VCF that holds the values

    @property
    def names_by_role(self) -> dict[str, str]:
        return {role: self.names[index] for role, index in self.indices.items()}


def list_known_names(columns: Columns) -> frozenset[str]:
    """Return the normalized names by which a header is recognised."""
    if unknown := [role for role in columns if role not in TEXT_ROLES + NUMBER_ROLES]:
        raise InputError(
            f"`columns` maps roles to the file's column names, and {unknown[0]!r} is no role. "
            f"The roles are {', '.join(TEXT_ROLES + NUMBER_ROLES)}."
        )
    return _KNOWN_NAMES | {normalize_name(name) for name in columns.values() if name}


def map_columns(file: DelimitedFile, columns: Columns, population: str | None) -> ColumnMapping:
    """Detect the layout of `file`, and map each role to a column index, with `columns` as overrides."""
    path, names, study_index = file.display_name, get_header_names(file), None
    layout = _select_layout(path, names, population, has_allele_override=_has_allele_override(columns))
    if layout.name == "GWAS-VCF":
        studies = names[VCF_FIXED_COLUMN_COUNT:]
        study_index = VCF_FIXED_COLUMN_COUNT + _select_study(path, studies, population)
        names = [*names[:VCF_FIXED_COLUMN_COUNT], *VCF_KEYS]
    elif population is not None and layout.population is None:
        raise InputError(f"{path!r} holds one study ({layout.name}). Leave `population` out.")
    indices = _select_usable_roles(path, names, _assign_roles(file, names, layout, columns))
    if not _has_allele_override(columns):
        _check_not_munge_sumstats(path, names, layout, indices)
    return ColumnMapping(file, layout, names, indices, study_index)


def _has_allele_override(columns: Columns) -> bool:
    return bool(columns.get("effect_allele") or columns.get("alt"))


def _match_names(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the `names` that match `patterns`, in the order of `patterns`."""
    normalized_names = [(normalize_name(name), name) for name in names]
    return [
        name
        for pattern, stem in zip(patterns, map(normalize_name, patterns), strict=True)
        for normalized, name in normalized_names
        if (normalized.startswith(stem) if pattern.endswith("*") else normalized == stem)
    ]


def _select_layout(
    path: str, names: Sequence[str], population: str | None, *, has_allele_override: bool
) -> Layout:
    """Return the layout that best matches the header `names`; raise InputError if the choice is ambiguous."""
    matching = [
        layout
        for layout in LAYOUTS
        if all(_match_names(names, term.split("|")) for term in layout.signature.split())
    ]
    best = [layout for layout in matching if layout.rank == min(other.rank for other in matching)]
    if all(layout.population for layout in best):
        return best[_select_study(path, [str(layout.population) for layout in best], population)]
    if has_allele_override:
        return replace(best[0], name="custom")

    def get_effect_allele_name(layout: Layout) -> str:
        roles = layout.roles
        patterns = roles.get("effect_allele") or roles.get("alt") or roles.get("variant", "")
        return "".join(_match_names(names, patterns.split())[:1])

    if len({get_effect_allele_name(layout) for layout in best}) > 1:
        candidates = "; ".join(
            f"{layout.name}, where the effect allele is {get_effect_allele_name(layout)}" for layout in best
        )
        raise InputError(
            f"The header of {path!r} is ambiguous. It could be: {candidates}. "
            'Say which with columns={"effect_allele": ..., "other_allele": ...}.'
        )
    return best[0]


def _check_not_munge_sumstats(
    path: str, names: Sequence[str], layout: Layout, indices: Mapping[str, int]
) -> None:
    """Raise InputError if the effects could be those of A2, because MungeSumstats may have written the file."""
    normalized_names = [normalize_name(name) for name in names]
    start = normalized_names.index("snp") if "snp" in normalized_names[:2] else 0  # after any row names
    first_names = tuple(normalized_names[start : start + 5])
    names_by_role = {role: normalized_names[index] for role, index in indices.items()}
    # Columns may have been reordered since. Then nothing else may point to another maker.
    may_be_reordered = (
        set(MUNGE_SUMSTATS_COLUMNS) <= set(normalized_names)
        and layout.rank > 1
        and "allele_frequency" not in names_by_role
        and (first_names != PLINK_COLUMNS or "frq" in normalized_names)
    )
    if first_names != MUNGE_SUMSTATS_COLUMNS and not may_be_reordered:
        return
    # MungeSumstats renames every such column to its own standard.
    has_standard_names = all(
        names_by_role.get(role, name) == name
        for role, name in {"beta": "beta", "standard_error": "se", "p_value": "p"}.items()
    )
    if names_by_role.get("effect_allele") == "a1" and has_standard_names and indices.keys() & EFFECT_ROLES:
        frequency = ', "allele_frequency": "FRQ"' if "frq" in normalized_names else ""
        raise InputError(
            f"The effect allele of {path!r} is ambiguous. MungeSumstats writes this header with the effect of "
            "A2, and most other programs with the effect of A1. Pass "
            f'columns={{"effect_allele": "A2", "other_allele": "A1"{frequency}}} for a file from MungeSumstats, '
            'and else columns={"effect_allele": "A1", "other_allele": "A2"}.'
        )


def _select_study(path: str, studies: Sequence[str], population: str | None) -> int:
    """Return the index of `population` in `studies`, ignoring case; None selects a file's only study."""
    if not studies:
        raise InputError(f"{path!r} is a VCF with no study in it. Give a GWAS-VCF file.")
    if population is None and len(studies) == 1:
        return 0
    for index, study in enumerate(studies):
        if study.lower() == (population or "").lower():
            return index
    raise InputError(
        f"{path!r} holds the results of {', '.join(studies[:10])}. Choose one of them with `population`."
    )


def _list_overridden_roles(layout: Layout, columns: Columns) -> set[str]:
    """Return the roles that the header must not fill, because `columns` names them or an alternative."""
    roles = set(columns)
    for alternatives in (P_ROLES, EFFECT_ROLES):
        if any(columns.get(role) for role in alternatives):
            roles.update(alternatives)
    if columns.get("n_cases") or columns.get("n_controls"):
        roles.add("n")
    elif "n" in columns:
        roles.update(("n_cases", "n_controls"))
    if _has_allele_override(columns):  # the layout's frequency may now be that of the other allele
        roles.update((*ALLELE_ROLES, "allele_frequency"))
    if columns.get("position"):
        roles.add("variant")
    elif "variant" in layout.roles or columns.get("variant"):
        roles.update(("contig", "position"))
    return roles


def _assign_roles(
    file: DelimitedFile, names: Sequence[str], layout: Layout, columns: Columns
) -> dict[str, int]:
    """Return the column index of each role: from `columns`, else from the layout, else by a common name."""
    overridden_roles = _list_overridden_roles(layout, columns)
    names_by_role = {role: name for role, name in columns.items() if name}
    used_names = set(map(normalize_name, names_by_role.values()))
    for role, patterns in {**COMMON, **layout.roles}.items():
        matches = [
            name for name in _match_names(names, patterns.split()) if normalize_name(name) not in used_names
        ]
        if role in overridden_roles or not matches:
            continue
        if len(set(matches)) > 1 and role not in layout.roles and role not in _FIRST_NAME_WINS:
            raise InputError(
                f"The header of {file.display_name!r} is ambiguous: the {role} could be {' or '.join(matches)}. "
                f'Say which with columns={{"{role}": {matches[0]!r}}}.'
            )
        names_by_role[role] = matches[0]
    indices = {}
    for role, name in names_by_role.items():
        if (index := find_column(file, names, name)) is None:
            raise InputError(
                f"{file.display_name!r} has no column {name!r}. Its columns are {_format_names(names)}."
            )
        indices[role] = index

    # Pan-UKB's first release has p-values, not their logarithms, under the same name.
    has_default_ln_p = layout.population and "ln_p" in indices and "ln_p" not in columns
    if has_default_ln_p and any(re.match(r"[0.,]*[1-9]", row[indices["ln_p"]]) for row in file.head):
        indices["p_value"] = indices.pop("ln_p")
    return indices


def _select_usable_roles(path: str, names: Sequence[str], indices: dict[str, int]) -> dict[str, int]:
    """Return `indices` without an unpaired contig or position; raise InputError if a required role is absent."""
    roles = set(indices)
    has_positions = roles >= {"contig", "position"}
    has_effects = roles & {"beta", "odds_ratio"}
    if not (has_positions or roles & {"rsid", "variant"}):
        absent = "IDs or positions"
    elif "other_allele" in roles and not roles & {"effect_allele", "alt"}:
        absent = "the effect allele"
    elif not (roles & {*P_ROLES, "z"} or (has_effects and "standard_error" in roles)):
        absent = "p-values, z-scores, or effects with standard errors"
    else:
        if has_effects and not roles & {"effect_allele", "alt", "variant"}:
            logger.info(f"{path!r} names no effect allele, so its effects are not used.")
        return {role: i for role, i in indices.items() if has_positions or role not in ("contig", "position")}
    raise InputError(
        f"Cannot find {absent} among the columns of {path!r}: {_format_names(names)}. "
        f"The file needs a header; name unusual columns with {_MAPPING}."
    )


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names)[:300]
