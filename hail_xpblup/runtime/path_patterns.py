"""Expanding a list of paths, or a pattern with `*` or `{chrom}`, to the files of one data set."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ..errors import InputError
from . import filesystem

logger = logging.getLogger(__name__)

PathsInput: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_WILDCARD = re.compile(r"(\*|\{chrom\})")
_CHROMOSOME = r"(?i:(?:chr)?(?:\d{1,2}|X|Y|XY|MT?|PAR[12]|Z|W))"
_HUMAN_AUTOSOME_COUNT = 22
_LAST_PLINK_CODE = 26  # 23 to 26 may stand for X, Y, XY and MT


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def expand_paths(
    paths: PathsInput,
    description: str,
    suffixes: Sequence[str] = ("",),
    select_matches: Callable[[list[str]], list[str]] = list,
) -> list[str]:
    """Return `paths` with each pattern replaced by its matches, in natural order: chr2 precedes chr10.

    `*` stands for any part of one file or directory name, and `{chrom}` for the name of a chromosome. A pattern
    also matches with one of `suffixes` appended. `select_matches` filters the matches of each pattern, for
    example to drop index files. A path that is no pattern is returned as it is, whether or not it exists.
    """
    expanded: list[str] = []
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(item)
        if not is_pattern(path) or filesystem.path_exists(path):
            expanded.append(path)
            continue
        matches = select_matches(sorted(_find_matches(path.rstrip("/"), suffixes), key=_get_natural_key))
        if not matches:
            raise InputError(f"No file matches the pattern {path!r} of the {description}. Check the path.")
        expanded += matches
    if not expanded:
        raise InputError(f"The list of files of the {description} is empty. Give at least one path.")
    seen: set[str] = set()
    for path in expanded:
        if path in seen:
            raise InputError(f"{path!r} is listed twice among the {description}. List each file once.")
        seen.add(path)
    return expanded


def _find_matches(pattern: str, suffixes: Sequence[str]) -> list[str]:
    """Return the existing paths that match `pattern`, listing only the directories that have a wildcard below."""
    components = pattern.split("/")
    first_index = next(index for index, component in enumerate(components) if is_pattern(component))
    prefixes = ["".join(f"{component}/" for component in components[:first_index])]
    for index in range(first_index, len(components)):
        is_last = index == len(components) - 1
        ending = "(?:" + "|".join(map(re.escape, suffixes)) + ")" if is_last else ""
        expression = re.compile(_translate_pattern("/".join(components[: index + 1])) + ending)
        paths = (
            prefix + name
            for prefix in prefixes
            if filesystem.path_exists(prefix or ".")
            for name in _list_names(prefix or ".")
            # As in a shell. Hadoop's checksum files start with a dot too.
            if not name.startswith(".") or components[index].startswith(".")
        )
        prefixes = [path + ("" if is_last else "/") for path in paths if expression.fullmatch(path)]
    return prefixes


def _list_names(directory: str) -> list[str]:
    try:
        return filesystem.list_directory(directory)
    except NotADirectoryError:
        return []


def _translate_pattern(pattern: str) -> str:
    """Return the regular expression of `pattern`, in which every `{chrom}` stands for the same chromosome."""
    parts = _WILDCARD.split(pattern)
    expressions = [{"*": "[^/]*", "{chrom}": "(?P=chrom)"}.get(part) or re.escape(part) for part in parts]
    if "{chrom}" in parts:
        expressions[parts.index("{chrom}")] = f"(?P<chrom>{_CHROMOSOME})"
    return "".join(expressions)


def _get_natural_key(path: str) -> list[str | int]:
    """Return a sort key that compares runs of digits as numbers."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]


def find_missing_chromosomes(contigs: Iterable[str], *, is_human: bool) -> list[int]:
    """Return the autosomes that `contigs` lacks, if it has several: up to 22 if `is_human`, else any gap.

    Numbers that end at 21 to 26 count as human: a failed download loses the last file first.
    """
    names = (contig.upper().removeprefix("CHR") for contig in contigs)
    numbers = {int(name) for name in names if name.isdecimal() and 0 < int(name) < 100}
    last = max(numbers, default=0)
    if is_human or _HUMAN_AUTOSOME_COUNT - 1 <= last <= _LAST_PLINK_CODE:
        last = _HUMAN_AUTOSOME_COUNT
    return sorted(set(range(1, last + 1)) - numbers) if len(numbers) > 1 else []


def warn_missing_chromosomes(contigs: Iterable[str], description: str, *, is_human: bool) -> None:
    """Warn of the result of `find_missing_chromosomes` for a data set in several files."""
    if missing := find_missing_chromosomes(contigs, is_human=is_human):
        logger.warning(
            f"the files of the {description} have no chromosome {', '.join(map(str, missing))}. "
            "Check that no file is missing"
        )
