"""Matching of source variants (summary statistics or a model) to target variants (the genotypes).

All allele alignment happens here. The rules are in docs/matching.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..runtime.lazy_hail import hl
from . import allele_encoding, frames, reference_genome
from .allele_encoding import UNKNOWN

_MIN_SNP_COUNT = 10  # non-palindromic SNPs needed to infer the strand or the allele order
_MAX_DISCORDANCE = 0.01  # the fraction of those SNPs that may disagree with the majority
_MAX_INFORMATIVE_MAF = 0.35  # closer to 0.5, the minor allele often differs between populations


@dataclass
class VariantMatch:
    """Pairs of row indices. `swapped` means that the source's effect allele is the target's reference allele.

    A variant that the target lists more than once has a pair for each copy, with `copy_weight` summing to 1.
    """

    source: np.ndarray
    target: np.ndarray
    swapped: np.ndarray
    is_oriented: np.ndarray  # whether `swapped` is certain, as it always is for a signed match
    copy_weight: np.ndarray
    outcome: pd.Categorical  # for each source row: "matched", or the reason for no match
    flipped_count: int
    strand_is_mixed: bool
    is_by_frequency: bool  # whether other allele frequencies in the source could have changed it

    def count_outcomes(self, rows: np.ndarray | slice = slice(None)) -> dict[str, int]:
        """Return the number of source `rows` with each outcome."""
        return {str(name): int(count) for name, count in self.outcome[rows].value_counts().items()}


def match_variants(
    source: pd.DataFrame,
    target: pd.DataFrame,
    builds: tuple[hl.ReferenceGenome | None, hl.ReferenceGenome | None],
    *,
    signed: bool,
    reference_first: bool = False,
    same_strand: bool = False,
    target_frequencies: Callable[[np.ndarray], np.ndarray] | None = None,
    human_codes: bool | None = None,
    counts_effect_allele: bool = False,
) -> VariantMatch:
    """Match each source variant to at most one target variant. Of duplicates in `source`, the first is used.

    If not `signed`, allele orientation is irrelevant, and a row with only an ID or a position matches every
    variant that has it. `reference_first` declares that the source's `ref` is the reference genome's allele.
    `same_strand` assumes equal strands if there are too few SNPs to infer the strand. The optional source
    column `term` distinguishes rows of one variant that are not duplicates. The optional `allele_frequency` is
    compared with `target_frequencies(rows)` to orient palindromic SNPs whose strand is otherwise unknown.

    `human_codes` defaults to `reference_genome.uses_human_codes` for the contigs of the two frames. If
    `counts_effect_allele`, a row without its other allele may match the shared reference allele of several
    SNPs at one site, since each gives the same count of that allele.
    """
    if human_codes is None:
        human_codes = reference_genome.uses_human_codes(builds, *map(frames.list_contigs, (source, target)))
    (source_codes, target_codes), alleles = allele_encoding.encode_variants(
        [source, target], human=human_codes
    )
    first_occurrences = allele_encoding.find_first_occurrences(target_codes, alleles)
    i, j = _find_candidate_pairs(source_codes, target_codes, builds)
    outcome = np.zeros(len(source), np.int8)  # an index into `reasons`: the last stage that the row reached
    reasons = ["absent", "allele_mismatch", "ambiguous", "duplicate", "matched"]
    outcome[i] = 1

    # Only a later duplicate may have the ID. The first occurrence represents all duplicates until the end.
    pairs = _drop_duplicates(pd.DataFrame({"i": i, "j": first_occurrences[j]}), ["i", "j"])
    alignments = allele_encoding.list_allele_alignments(
        source_codes, target_codes, alleles, pairs["i"].to_numpy(), pairs["j"].to_numpy()
    )
    alignments, strand_is_mixed = _select_best_alignments(
        alignments, reference_first, reference_genome.are_same_build(*builds), same_strand
    )
    outcome[alignments["source"]] = 2

    palindromic = alignments[:0]
    if signed:
        if target_frequencies and "allele_frequency" in source:
            contested = alignments[_flag_repeats(alignments["source"])]
            palindromic = contested[
                contested.duplicated(["source", "target"], keep=False) & ~contested["indel"]
            ]
            frequency = source["allele_frequency"].to_numpy()
            alignments = _drop_rows(
                alignments, _find_frequency_conflicts(palindromic, frequency, target_frequencies)
            )
        if counts_effect_allele:
            effect_only = alignments[
                alignments["partial_source"] & alignments["swapped"] & ~alignments["indel"]
            ]
            effect_only = effect_only.assign(site=target_codes.site[effect_only["target"]])
            is_repeat = effect_only.duplicated(["source", "site", "flipped"]) & (
                effect_only["site"] != UNKNOWN
            )
            alignments = _drop_rows(alignments, effect_only.index[is_repeat])
        selected = alignments[~_flag_repeats(alignments["source"])].assign(oriented=True)
    else:
        alignments = alignments.assign(oriented=~_flag_repeats(alignments["source"]))
        alignments = _drop_duplicates(alignments, ["source", "target"])
        selected = alignments[alignments["partial_source"] | ~_flag_repeats(alignments["source"])]
    selected = selected.sort_values("source", kind="stable")
    outcome[selected["source"]] = 3

    # A site with no alternate allele can match several source variants.
    rows = selected["source"].to_numpy()
    alt_codes = np.where(selected["swapped"], source_codes.ref[rows], source_codes.alt[rows])
    ref_codes = np.where(selected["swapped"], source_codes.alt[rows], source_codes.ref[rows])
    selected = selected.assign(
        allele_key=np.where(selected["partial_target"], alt_codes * len(alleles.length) + ref_codes, 0),
        term=source["term"].array[rows] if "term" in source else 0,
    )
    selected = _drop_duplicates(selected, ["target", "allele_key", "term"])
    outcome[selected["source"]] = 4

    pair_indices, target_indices = allele_encoding.find_equal_pairs(
        selected["target"].to_numpy(), first_occurrences
    )
    first = first_occurrences[target_indices]
    return VariantMatch(
        source=selected["source"].to_numpy()[pair_indices],
        target=target_indices,
        swapped=selected["swapped"].to_numpy()[pair_indices]
        ^ (target_codes.ref[target_indices] != target_codes.ref[first]),
        is_oriented=selected["oriented"].to_numpy()[pair_indices],
        copy_weight=1 / np.bincount(first_occurrences)[first] if len(first) else np.empty(0),
        outcome=pd.Categorical.from_codes(outcome, reasons),
        flipped_count=int(selected["flipped"].sum()),
        strand_is_mixed=strand_is_mixed,
        is_by_frequency=not palindromic.empty,
    )


def _flag_repeats(indices: pd.Series) -> np.ndarray:
    """Return `indices.duplicated(keep=False)` for row indices, without hashing them."""
    return np.bincount(indices)[indices] > 1


def _drop_rows(frame: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    return frame.drop(labels) if len(labels) else frame


def _drop_duplicates(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `frame.drop_duplicates(columns)`. The first column holds row indices, which seldom repeat."""
    candidates = frame[_flag_repeats(frame[columns[0]])]
    return _drop_rows(frame, candidates.index[candidates.duplicated(columns)])


def _select_lowest(alignments: pd.DataFrame, rank: pd.Series) -> pd.DataFrame:
    """Return the `alignments` that have the lowest `rank` of their source row."""
    sources, ranks = alignments["source"].to_numpy(), rank.to_numpy(np.int8)
    lowest = np.full(sources.max(initial=0) + 1, np.iinfo(np.int8).max, np.int8)
    np.minimum.at(lowest, sources, ranks)
    is_lowest = ranks == lowest[sources]
    return alignments if is_lowest.all() else alignments[is_lowest]


def _find_candidate_pairs(
    source: allele_encoding.EncodedVariants,
    target: allele_encoding.EncodedVariants,
    builds: tuple[hl.ReferenceGenome | None, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source and target indices of rows with the same position or, failing that, the same ID."""
    if not reference_genome.are_different_builds(*builds):
        site_i, site_j = allele_encoding.find_equal_pairs(source.site, target.site)
        has_same_id = (source.rsid[site_i] == target.rsid[site_j]) & (source.rsid[site_i] != UNKNOWN)
        needs_search = source.rsid != UNKNOWN
        needs_search[site_i[has_same_id]] = False
        rows = np.flatnonzero(needs_search)
        i, j = allele_encoding.find_equal_pairs(source.rsid[rows], target.rsid)
        i = rows[i]
        # If most shared IDs have different positions, the builds differ, regardless of the declared builds.
        if np.sum((source.site[i] != UNKNOWN) & (target.site[j] != UNKNOWN)) <= max(has_same_id.sum(), 2):
            is_id_only = ~np.isin(i, site_i)
            return np.concatenate([site_i, i[is_id_only]]), np.concatenate([site_j, j[is_id_only]])
    return allele_encoding.find_equal_pairs(source.rsid, target.rsid)


def _get_consensus(flags: pd.Series) -> bool | None:
    """Return the majority value of `flags`.

    Returns None if there are fewer than `_MIN_SNP_COUNT`, or if more than `_MAX_DISCORDANCE` disagree.
    """
    if len(flags) < _MIN_SNP_COUNT or _MAX_DISCORDANCE < flags.mean() < 1 - _MAX_DISCORDANCE:
        return None
    return bool(flags.mean() > 0.5)


def _select_best_alignments(
    alignments: pd.DataFrame, reference_first: bool, same_build: bool, same_strand: bool
) -> tuple[pd.DataFrame, bool]:
    """Return the best alignments of each source row, and whether the strand is mixed.

    The relative strand and allele order of the two files are inferred from their non-palindromic SNPs.
    """
    partial = alignments["partial_source"] | alignments["partial_target"]
    # In sequence data every site also matches unobserved alleles; an explicit allele takes precedence.
    best = _select_lowest(alignments, alignments["partial_target"])
    informative_snps = best[~best["indel"] & ~best["no_alleles"] & ~_flag_repeats(best["source"])]
    if (is_complete := ~partial[informative_snps.index]).sum() >= _MIN_SNP_COUNT:
        informative_snps = informative_snps[is_complete]
    flipped, swapped = (
        _get_consensus(informative_snps["flipped"]),
        _get_consensus(informative_snps["swapped"]),
    )
    strand_is_mixed = flipped is None and len(informative_snps) >= _MIN_SNP_COUNT
    if flipped is None and (strand_is_mixed or not same_build):
        # A target with unknown alleles is compatible with any variant, even one on another build.
        alignments = alignments[~(alignments["no_alleles"] & ~alignments["partial_source"])]
    if same_strand and flipped is None and not strand_is_mixed:
        flipped = False

    # Where both files put the reference allele first, AT/A is a deletion and not the insertion A/AT
    # swapped. Only the allele order distinguishes them, or orients a monomorphic site.
    depends_on_order = (
        (alignments["indel"] | alignments["no_alleles"])
        & ~alignments["partial_source"]
        & ~alignments["indel_coded"]
    )
    unlikely = pd.Series(False, alignments.index)
    if swapped is not None:
        alignments = alignments[~(depends_on_order & (alignments["swapped"] != swapped))]
    elif not informative_snps["swapped"].any():
        unlikely = (
            depends_on_order & alignments["swapped"] & (reference_first | ~alignments["partial_target"])
        )

    wrong_strand = (
        alignments["flipped"] != flipped
        if flipped is not None
        else alignments["flipped"] & alignments["indel"]
    )
    # With an allele unknown, a match on the opposite strand alone is more likely a third allele.
    if flipped is not None:
        alignments = alignments[~(wrong_strand & (partial & ~depends_on_order)[alignments.index])]
    rank = (
        8 * alignments["partial_target"]
        + 4 * wrong_strand[alignments.index]
        + 2 * ~alignments["same_id"]
        + unlikely[alignments.index]
    )
    return _select_lowest(alignments, rank), strand_is_mixed


def _find_frequency_conflicts(
    palindromic: pd.DataFrame, frequency: np.ndarray, target_frequencies: Callable[[np.ndarray], np.ndarray]
) -> pd.Index:
    """Return the labels of the `palindromic` alignments under which the two sides differ in the minor allele."""
    palindromic = palindromic[np.abs(frequency[palindromic["source"]] - 0.5) >= 0.5 - _MAX_INFORMATIVE_MAF]
    if palindromic.empty:
        return palindromic.index
    rows, inverse = np.unique(palindromic["target"], return_inverse=True)
    target_frequency = target_frequencies(rows)[inverse]
    disagrees = ((frequency[palindromic["source"]] > 0.5) ^ palindromic["swapped"].to_numpy()) != (
        target_frequency > 0.5
    )
    return palindromic.index[disagrees & (np.abs(target_frequency - 0.5) >= 0.5 - _MAX_INFORMATIVE_MAF)]


def attribute_to_unusable(
    source: pd.DataFrame,
    outcome: pd.Categorical,
    unusable: pd.DataFrame,
    builds: tuple[hl.ReferenceGenome | None, hl.ReferenceGenome | None],
    human_codes: bool | None,
) -> pd.Categorical:
    """Return `outcome`, with the `reason` of the `unusable` variant for each source row that matches only that."""
    rows = np.flatnonzero(outcome.isin(["absent", "allele_mismatch"]))
    if not len(rows):
        return outcome
    # A symbolic allele matches any allele.
    target = unusable.assign(alt=unusable["alt"].mask(unusable["reason"] == "symbolic_allele"))
    second_match = match_variants(source.iloc[rows], target, builds, signed=False, human_codes=human_codes)
    labels = np.array(outcome, object)
    labels[rows[second_match.outcome == "allele_mismatch"]] = "allele_mismatch"
    reasons, matched_rows = target["reason"].to_numpy()[second_match.target], rows[second_match.source]
    is_cause = (reasons != "symbolic_allele") | (outcome[matched_rows] == "absent")
    labels[matched_rows[is_cause]] = reasons[is_cause]
    return pd.Categorical(labels, [*outcome.categories, *sorted(set(reasons[is_cause]))])


def flag_duplicate_variants(variants: pd.DataFrame, build: hl.ReferenceGenome | None) -> np.ndarray:
    """Return True for each row that repeats an earlier variant."""
    (encoded,), alleles = allele_encoding.encode_variants([variants], human=reference_genome.is_human(build))
    return allele_encoding.find_first_occurrences(encoded, alleles) != np.arange(len(variants))


def get_build_hint(source: str, builds: tuple[hl.ReferenceGenome | None, hl.ReferenceGenome | None]) -> str:
    """Return the hint for an error about too few matches. `source` is a subject and verb: "statistics are"."""
    source_name, target_name = (build.name if build else "a build that is not stated" for build in builds)
    summary = f"The {source} on {source_name} and the genotypes are on {target_name}."
    if builds[0] and source_name == target_name:
        return f"{summary} Check that this is so, and that the files are the ones that you meant."
    build_step = "" if all(builds) else "state both builds (reference_genome, or the --*-genome options) and "
    return (
        f"{summary} Across builds, variants are matched by rsID or through a chain file: give both files rsIDs, "
        f"or {build_step}pass chain_file (--chain)."
    )
