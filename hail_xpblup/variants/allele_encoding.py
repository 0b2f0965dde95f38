"""Integer encoding of variants, and the candidate allele alignments from which `matching` selects."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from . import reference_genome

UNKNOWN = -1
NUMERIC_ALLELES = {"1": "A", "2": "C", "3": "G", "4": "T"}
# Either shows that alleles are `NUMERIC_ALLELES`. 1 and 2 alone are arbitrary labels, as from `plink --recode 12`.
NUMERIC_BASE_MARKERS = ("3", "4")
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_MISSING_ALLELES = {"", ".", "0", "N", "<NON_REF>"}
_MISSING_IDS = {"", ".", "NA", "0"}
_MAX_ROWS_PER_ID = 50  # an ID on more rows than this is a placeholder


@dataclass
class EncodedVariants:
    """Integer codes of variants, comparable between the frames of one `encode_variants` call."""

    site: np.ndarray
    ref: np.ndarray
    alt: np.ndarray
    rsid: np.ndarray


@dataclass
class AlleleTable:
    """Properties of each allele, indexed by its code. The last entry is for `UNKNOWN`."""

    complement: np.ndarray
    length: np.ndarray
    first_base: np.ndarray
    insertion: int  # the codes of "I" and "D"
    deletion: int


def encode_variants(frames: list[pd.DataFrame], *, human: bool) -> tuple[list[EncodedVariants], AlleleTable]:
    """Encode the sites, alleles and IDs of `frames` with shared integer codes; `UNKNOWN` if missing.

    If `human`, the contigs 23 to 26 are PLINK's codes for X, Y, XY and MT.
    """

    def concatenate(*columns: str) -> np.ndarray:
        return np.concatenate([frame[column].to_numpy(object) for column in columns for frame in frames])

    position = np.concatenate([frame["position"].fillna(0).to_numpy(np.int64) for frame in frames])
    ref, alt = (both_alleles := concatenate("ref", "alt")).reshape(2, -1)
    codes, names = pd.factorize(both_alleles)
    needs_trimming = np.array([len(name) > 1 for name in names] + [False])[codes].reshape(2, -1).all(axis=0)
    for i in np.flatnonzero(needs_trimming):
        position[i], ref[i], alt[i] = _trim_alleles(position[i], ref[i].upper(), alt[i].upper())
    if needs_trimming.any():
        codes, names = pd.factorize(both_alleles)

    names = [name.upper() for name in names]
    if not set(NUMERIC_BASE_MARKERS).isdisjoint(names):
        names = [NUMERIC_ALLELES.get(name, name) for name in names]
    valid_names = [name for name in names if name not in _MISSING_ALLELES]
    allele_names = list(dict.fromkeys([*"ACGTID", *valid_names]))
    code_by_name = {name: i for i, name in enumerate(allele_names)}
    ref_codes, alt_codes = np.array([code_by_name.get(name, UNKNOWN) for name in names] + [UNKNOWN])[
        codes
    ].reshape(2, -1)
    alleles = AlleleTable(
        complement=np.array(
            [code_by_name.get(name.translate(_COMPLEMENT)[::-1], len(code_by_name)) for name in allele_names]
            + [UNKNOWN]
        ),
        length=np.array([len(name) for name in allele_names] + [0]),
        first_base=np.array([code_by_name.get(name[0], UNKNOWN) for name in allele_names] + [UNKNOWN]),
        insertion=code_by_name["I"],
        deletion=code_by_name["D"],
    )

    codes, names = pd.factorize(concatenate("contig"))
    contig_codes = pd.factorize(
        np.array([reference_genome.normalize_contig(name, human=human) for name in names] + ["0"], object)
    )[0]
    has_position = (position > 0) & (
        contig_codes[codes] != contig_codes[-1]
    )  # PLINK's contig 0 is "unplaced"
    site = np.where(has_position, contig_codes[codes].astype(np.int64) << 32 | position, UNKNOWN)

    rsid = _encode_ids(concatenate("rsid"), _MAX_ROWS_PER_ID * len(frames))
    split_indices = np.cumsum([len(frame) for frame in frames])[:-1]
    parts = (np.split(column, split_indices) for column in (site, ref_codes, alt_codes, rsid))
    return [EncodedVariants(*columns) for columns in zip(*parts, strict=True)], alleles


def _encode_ids(ids: np.ndarray, max_count: int) -> np.ndarray:
    """Return a 63-bit hash of each ID; `UNKNOWN` if it is missing or occurs more than `max_count` times.

    That is four times as fast as numbering the distinct IDs. Among 40 million, two collide with probability 1e-4,
    and then match only if their alleles agree and one has no match by position.
    """
    hashes = np.fromiter(map(hash, ids), np.int64, len(ids))
    ordered = np.sort(hashes)
    placeholders = np.unique(ordered[max_count:][ordered[max_count:] == ordered[:-max_count]])
    is_missing = pd.isna(ids) | np.isin(hashes, [*placeholders, *map(hash, _MISSING_IDS)])
    return np.where(is_missing, UNKNOWN, hashes & np.iinfo(np.int64).max)


def flag_repeats(codes: np.ndarray) -> np.ndarray:
    """Return True for each of the integers `codes` that occurs more than once."""
    ordered = np.sort(codes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return pd.Series(codes).isin(repeated).to_numpy() if len(repeated) else np.zeros(len(codes), bool)


def _trim_alleles(position: int, ref: str, alt: str) -> tuple[int, str, str]:
    """Return the minimal representation: remove the bases that a multi-allelic site added to both alleles."""
    while min(len(ref), len(alt)) > 1 and ref[-1] == alt[-1]:
        ref, alt = ref[:-1], alt[:-1]
    while min(len(ref), len(alt)) > 1 and ref[0] == alt[0]:
        position, ref, alt = position + (position > 0), ref[1:], alt[1:]
    return position, ref, alt


def find_first_occurrences(variants: EncodedVariants, alleles: AlleleTable) -> np.ndarray:
    """Return, for each row, the index of the first row that is the same variant.

    A/G and G/A at one site are the same variant; the insertion A/AT and the deletion AT/A are not.
    """
    first_rows = np.arange(len(variants.site))
    rows = np.flatnonzero(flag_repeats(variants.site))
    site, ref, alt, rsid = (
        codes[rows] for codes in (variants.site, variants.ref, variants.alt, variants.rsid)
    )
    needs_swap = (alleles.length[ref] == alleles.length[alt]) & (ref > alt)
    keys = pd.DataFrame(
        {
            "site": site,
            "first": np.where(needs_swap, alt, ref),
            "second": np.where(needs_swap, ref, alt),
            # Without a position, only the ID identifies a variant.
            "name": np.select([site != UNKNOWN, rsid != UNKNOWN], [0, rsid], -1 - rows),
            "row": rows,
        }
    )
    first_rows[rows] = keys.groupby(["site", "first", "second", "name"], sort=False)["row"].transform("first")
    return first_rows


def find_equal_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index pairs, in ascending order, at which `left` and `right` have the same code but `UNKNOWN`."""
    if not (len(left) and len(right)):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    left_order, right_order = np.argsort(left), np.argsort(right)  # sorted keys are searched within the cache
    right_codes = right[right_order]
    bounds = np.flatnonzero(np.concatenate([[True], right_codes[1:] != right_codes[:-1], [True]]))
    if len(bounds) <= len(right):  # some codes repeat
        right_order = np.argsort(right, kind="stable")
    distinct_codes, runs = right_codes[bounds[:-1]], np.empty(len(left), np.int64)
    runs[left_order] = np.searchsorted(distinct_codes[:-1], left[left_order])
    starts = bounds[runs]
    counts = np.where((distinct_codes[runs] == left) & (left != UNKNOWN), bounds[runs + 1] - starts, 0)
    left_indices = np.repeat(np.arange(len(left)), counts)
    offsets = np.repeat(starts - np.cumsum(counts) + counts, counts)
    return left_indices, right_order[offsets + np.arange(len(left_indices))]


def list_allele_alignments(
    source: EncodedVariants, target: EncodedVariants, alleles: AlleleTable, i: np.ndarray, j: np.ndarray
) -> pd.DataFrame:
    """Return one row for each alignment under which source rows `i` are compatible with target rows `j`.

    An alignment has the alleles `swapped` or not, and the strand `flipped` or not. An unknown allele is
    compatible with any allele: `partial_source` and `partial_target` mark a side with an unknown allele, and
    `no_alleles` a pair in which one side has two.
    """
    ref, alt = target.ref[j], target.alt[j]
    other, effect = source.ref[i], source.alt[i]
    indel = (alleles.length[ref] != alleles.length[alt]) & (ref != UNKNOWN) & (alt != UNKNOWN)

    # Some studies code an indel's longer allele as I and its shorter allele as D.
    alt_longer = alleles.length[alt] > alleles.length[ref]
    is_indel_coded = indel & np.isin(effect, [alleles.insertion, alleles.deletion])
    is_alt = (effect == alleles.insertion) == alt_longer
    effect = np.where(is_indel_coded, np.where(is_alt, alt, ref), effect)
    other = np.where(is_indel_coded, np.where(is_alt, ref, alt), other)

    # At a monomorphic site, only the first base of the reference allele is comparable.
    monomorphic = (alt == UNKNOWN) & (alleles.length[ref] <= 1)
    source_indel = (
        (alleles.length[other] != alleles.length[effect]) & (other != UNKNOWN) & (effect != UNKNOWN)
    )
    effect, other = (np.where(monomorphic, alleles.first_base[allele], allele) for allele in (effect, other))

    def are_compatible(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a == b) | (a == UNKNOWN) | (b == UNKNOWN)

    pair_columns = {
        "source": i,
        "target": j,
        "indel": indel | source_indel,
        "indel_coded": is_indel_coded,
        "partial_source": (other == UNKNOWN) | (effect == UNKNOWN),
        "partial_target": (ref == UNKNOWN) | (alt == UNKNOWN),
        "no_alleles": ((ref == UNKNOWN) & (alt == UNKNOWN)) | ((other == UNKNOWN) & (effect == UNKNOWN)),
        "same_id": (source.rsid[i] == target.rsid[j]) & (source.rsid[i] != UNKNOWN),
    }
    pair_indices = []
    for flipped in (False, True):
        first, second = (
            (alleles.complement[other], alleles.complement[effect]) if flipped else (other, effect)
        )
        for a, b in ((first, second), (second, first)):
            is_compatible = (
                are_compatible(a, ref) & are_compatible(b, alt) & ~(flipped & pair_columns["no_alleles"])
            )
            pair_indices.append(np.flatnonzero(is_compatible))
    rows, counts = np.concatenate(pair_indices), list(map(len, pair_indices))
    columns = {name: column[rows] for name, column in pair_columns.items()}
    columns["swapped"] = np.repeat([False, True, False, True], counts)
    columns["flipped"] = np.repeat([False, False, True, True], counts)
    return pd.DataFrame(columns, copy=False)
