"""Matching the sample IDs of a file or a list to those of the genotypes, which may be spelled differently."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from ..errors import InputError
from .text import is_rounded_integer, parse_integer

# Takes a problem, and the index of the ID that has it.
ErrorFactory = Callable[[str, int], InputError]

_EXPORT_AS_TEXT = "Export the file again with that column formatted as text."
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
# PLINK joins FID and IID when it exports a VCF. The FID is usually the IID again, or 0.
_REDUNDANT_FAMILY_ID = re.compile(r"0[_: ](.+)|(.+)[_: ]\2")
_DELIMITER = re.compile(r"[\W_]+")
_MAX_TOKEN_SPAN = 8  # tokens in one ID, when it is searched for inside longer text


def _normalize_id(sample_id: str) -> str:
    """Remove what differs between spellings of one ID: case, spaces, Unicode form and number format."""
    text = sample_id
    if not (text.isascii() and text.isalnum()):
        text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())
        if match := _REDUNDANT_FAMILY_ID.fullmatch(text):
            text = match[1] or match[2]
    return parse_integer(text) or text.casefold()


def _is_zero_padded(sample_id: str) -> bool:
    return len(sample_id) > 1 and sample_id[0] == "0" and sample_id.isdigit()


def get_id_format(sample_id: str) -> str:
    """Return the pattern that the IDs of one series share: `hg0` for HG00096."""
    return re.sub(r"\d+", "0", sample_id.casefold())


def _iterate_parts(text: str) -> Iterator[str]:
    """Yield the normalized substrings of `text` that start and end at punctuation or spaces."""
    delimiters = list(_DELIMITER.finditer(text))
    starts = [0, *(match.end() for match in delimiters)]
    ends = [*(match.start() for match in delimiters), len(text)]
    for index, start in enumerate(starts):
        for end in ends[index : index + _MAX_TOKEN_SPAN]:
            yield _normalize_id(text[start:end])


class KnownSampleIds:
    """The sample IDs of the genotypes; empty if they are not known."""

    def __init__(self, ids: Iterable[str] | None) -> None:
        self.ids = set(() if ids is None else map(str, ids))

    @cached_property
    def _ids_by_key(self) -> dict[str, str | None]:
        """None stands for several IDs with one normalized form."""
        ids_by_key: dict[str, str | None] = {}
        for sample_id in self.ids:
            key = _normalize_id(sample_id)
            ids_by_key[key] = None if key in ids_by_key else sample_id
        return ids_by_key

    @cached_property
    def _formats(self) -> set[str]:
        return set(map(get_id_format, self.ids))

    @cached_property
    def _lengths(self) -> set[int]:
        return set(map(len, self.ids))

    def contains(self, cell: str) -> bool:
        """Return whether `cell` is a known ID in any spelling."""
        return cell in self.ids or (bool(self.ids) and _normalize_id(cell) in self._ids_by_key)

    def occurs_in(self, text: str) -> bool:
        """Return whether `text` has a known ID between punctuation or spaces."""
        return any(part in self._ids_by_key for part in _iterate_parts(text))

    def count_matches(self, cells: Iterable[str]) -> int:
        return sum(map(self.contains, set(cells)))

    def has_same_format(self, cell: str) -> bool:
        """Return whether `cell` could be the ID of another sample of the same study."""
        if self.contains(cell):
            return True
        if len(self._formats) > max(10, len(self.ids) // 2):  # hashes or names, which share no pattern
            return len(cell) in self._lengths
        is_near_length = not self._lengths.isdisjoint(range(len(cell) - 1, len(cell) + 2))
        return get_id_format(cell) in self._formats and (is_near_length or not cell.isdigit())

    def restore_spelling(self, cells: Sequence[str], make_error: ErrorFactory) -> list[str]:
        """Return `cells` with each known ID spelled as in the genotypes."""
        distinct_cells = set(cells)
        # If both sides have kept their leading zeros, 7 and 007 are two samples.
        both_padded = any(map(_is_zero_padded, distinct_cells)) and any(map(_is_zero_padded, self.ids))
        are_floats = all(cell.endswith(".0") and cell[:-2].isdigit() for cell in cells)
        ids = list(cells)
        for index, cell in enumerate(cells):
            if cell in self.ids:
                continue
            if is_rounded_integer(cell):
                raise make_error(f"a spreadsheet has rounded the sample ID. {_EXPORT_AS_TEXT}", index)
            if not self.ids:
                if are_floats or ("+" in cell and cell[0].isdigit()):
                    ids[index] = parse_integer(cell) or cell
            elif (key := _normalize_id(cell)) in self._ids_by_key and not (both_padded and cell.isdigit()):
                if (sample_id := self._ids_by_key[key]) is None:
                    problem = (
                        "the sample ID fits several samples, whose IDs differ only in leading zeros or case."
                    )
                    raise make_error(f"{problem} Spell it as the genotypes do.", index)
                if sample_id not in distinct_cells:  # otherwise the file tells the two apart
                    ids[index] = sample_id
        return ids

    def check_partial_matches(self, ids: Sequence[str], make_error: ErrorFactory) -> None:
        """Reject an unknown ID that contains a known one, or is part of one, unless `ids` has that one too.

        It may mean that sample or another, and a list must not silently miss a sample that it names.
        """
        unknown = [(index, cell) for index, cell in enumerate(ids) if cell not in self.ids]
        if not unknown or not self.ids:
            return
        unlisted_ids = self.ids.difference(ids)
        keys = set(map(_normalize_id, unlisted_ids))
        suffixes = {
            _normalize_id(sample_id[match.end() :])
            for sample_id in unlisted_ids
            for match in re.finditer("[_:\t]", sample_id)
        }
        for index, cell in unknown:
            # 12-3 among IDs such as 12 and 14-2 is just another sample.
            is_regular = not cell.isdigit() and get_id_format(cell) in self._formats
            if not is_regular and (
                _normalize_id(cell) in suffixes or not keys.isdisjoint(_iterate_parts(cell))
            ):
                raise make_error(
                    "the entry matches a sample ID of the genotypes only in part, as FID_IID matches IID. "
                    "List one ID per line, spelled as in the genotypes, or FID and IID in two columns. "
                    "Delete the entry if it means another sample.",
                    index,
                )
