"""Align annotation values to a cohort's variants, from per-variant rows or from intervals."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pandas as pd

from ...errors import InputError
from ...runtime import resources
from ...runtime.lazy_hail import hl
from ...stats.annotation_matrix import AnnotationMatrix
from ...variants import frames, matching, reference_genome

logger = logging.getLogger(__name__)

MAX_ANNOTATIONS = 2_000
UNLISTED_NAME = "unlisted"
_MIN_MATCHED_FRACTION = 0.1  # of the shorter list of variants; about 1% match by chance across builds
_MIN_UNLISTED_FRACTION = 0.01
_CONTIG_STRIDE = 2**32


@dataclass(frozen=True)
class StoredValues:
    """The location of an array in the temporary file of an `AnnotationAligner`."""

    offset: int
    count: int
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class RowMatch:
    """The variants of the cohort to which the rows of one file or Table apply."""

    subject: str  # the source's name in messages
    rows: np.ndarray | slice
    variant_indices: np.ndarray
    is_listing: bool  # whether the source lists variants, and so says nothing of the others


class AnnotationAligner:
    """Collects annotations for `variants`. Their values wait in `file`, so only one at a time is in memory."""

    def __init__(self, variants: pd.DataFrame, build: hl.ReferenceGenome | None, file: BinaryIO) -> None:
        self.variants, self._file = variants, file
        self.build = build or reference_genome.infer_build(frames.get_max_positions(variants))
        self._parts: dict[str, list[tuple[RowMatch, Sequence[StoredValues]]]] = {}
        self._indices_by_contigs: dict[frozenset[int], np.ndarray] = {}
        # Several names may be one chromosome, as X and PAR1 are.
        codes, names = pd.factorize(variants["contig"])
        normalized = [
            reference_genome.normalize_contig(name, human=reference_genome.is_human(self.build))
            for name in names
        ]
        merged_codes, self._contigs = pd.factorize(pd.Series(normalized))
        self._contig_codes = merged_codes[codes]

    def store_values(self, values: np.ndarray) -> StoredValues:
        """Append `values` to the temporary file, at one byte each if all are 0 or 1."""
        values = values.astype(np.uint8 if ((values == 0) | (values == 1)).all() else np.float32)
        offset = self._file.seek(0, 2)
        self._file.write(values.tobytes())
        return StoredValues(offset, len(values), values.dtype)

    def add_column(self, name: str, match: RowMatch, chunks: Sequence[StoredValues]) -> None:
        """Add the values of the annotation `name` for the rows of `match`, in consecutive `chunks`."""
        self._parts.setdefault(name, []).append((match, chunks))
        if len(self._parts) > MAX_ANNOTATIONS:
            raise InputError(f"annotations has more than the limit of {MAX_ANNOTATIONS:,}. Give fewer.")

    def match_rows(self, subject: str, rows: pd.DataFrame, build: hl.ReferenceGenome | None) -> RowMatch:
        """Match the variant frame `rows` to the cohort, and raise InputError if too few match."""
        contigs = frames.list_contigs(rows)
        candidates = self._select_variants(contigs) if contigs else np.arange(len(self.variants))
        if not len(candidates):  # a chromosome that the cohort lacks
            return RowMatch(subject, candidates, candidates, True)
        match = matching.match_variants(
            rows, self.variants.iloc[candidates], (build, self.build), signed=False
        )
        targets, first_indices = np.unique(match.target, return_index=True)
        # On a build that is known to be right, a list of rare variants may share few with the cohort.
        min_fraction = 0 if reference_genome.are_same_build(build, self.build) else _MIN_MATCHED_FRACTION
        if len(targets) <= min_fraction * min(len(rows), len(candidates)):
            raise InputError(
                f"Only {len(targets):,} of the {len(rows):,} variants of {subject} match the "
                f"{len(candidates):,} of the genotypes on its chromosomes. It is probably on another genome "
                f"build{f' than {self.build.name}' if self.build else ''}. Use annotations on the genotypes' "
                "build, or give both rsIDs, which match across builds."
            )
        return RowMatch(subject, match.source[first_indices], candidates[targets], True)

    def add_intervals(
        self, name: str, subject: str, intervals: pd.DataFrame, build: hl.ReferenceGenome | None
    ) -> None:
        """Add an annotation from `intervals`: `contig`, the inclusive `start` and `end`, and optionally `value`.

        A variant gets the mean `value` of the intervals that have it, or 1 without that column, and else 0.
        """
        self._check_interval_build(subject, intervals, build)
        contigs = frames.list_contigs(intervals)
        has_values = "value" in intervals
        intervals = intervals.assign(code=intervals["contig"].map(self._find_contig_codes(contigs))).dropna()
        order, keys = self._sorted_sites
        base = intervals["code"].to_numpy(np.int64) * _CONTIG_STRIDE
        starts = np.searchsorted(keys, base + intervals["start"].to_numpy(np.int64))
        stops = np.searchsorted(keys, base + intervals["end"].to_numpy(np.int64), "right")

        def sum_overlapping(weights: np.ndarray | None) -> np.ndarray:
            added, removed = (np.bincount(bounds, weights, len(keys) + 1) for bounds in (starts, stops))
            return np.cumsum(added - removed)[:-1]

        counts, values = sum_overlapping(None), np.empty(len(keys), np.float32)
        if not has_values:
            values[order] = counts > 0
        else:
            weights = intervals["value"].to_numpy(float)
            # In the cumulative sum, an infinite value would make those of all later intervals NaN.
            finite = weights[np.isfinite(weights)]
            weights = weights.clip(finite.min(initial=0), finite.max(initial=0))
            is_boolean = np.isin(weights, (0, 1)).all()
            means = np.where(counts > 0, sum_overlapping(weights) / np.maximum(counts, 1), 0)
            values[order] = means > 0 if is_boolean else means
        indices = self._select_variants(contigs)
        self.add_column(
            name, RowMatch(subject, slice(None), indices, False), [self.store_values(values[indices])]
        )

    def build_matrix(self) -> AnnotationMatrix:
        """Return the annotations that vary among the variants, and an indicator of each set of unlisted variants."""
        if not any(len(match.variant_indices) for parts in self._parts.values() for match, _ in parts):
            raise InputError(
                "The annotations have no chromosome of the genotypes, which has "
                f"{', '.join(map(str, self._contigs[:3]))}. Check the files, and how they name chromosomes."
            )
        source_count = len({tuple(match for match, _ in parts) for parts in self._parts.values()})
        shape = (len(self._parts) + source_count, len(self.variants))
        resources.require_memory(
            len(self._parts) * shape[1],
            f"{len(self._parts):,} annotations",
            "Give fewer, or use a larger driver.",
        )
        matrix = AnnotationMatrix.from_columns(self._iterate_columns(), shape)
        constant_names = sorted(self._parts.keys() - set(matrix.names))
        if len(constant_names) == len(self._parts):
            raise InputError(
                f"No annotation varies among the {shape[1]:,} variants of the genotypes. Check that both are on "
                "the same genome build."
            )
        if constant_names:
            logger.warning(
                f"left out annotations that do not vary among the variants: {', '.join(constant_names)}"
            )
        logger.info(f"{len(matrix.names):,} annotations, of which {matrix.is_boolean.sum():,} are Boolean")
        return matrix

    def _iterate_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each annotation's name and values, NaN if unknown, and then the indicators of unlisted variants."""
        unlisted_masks: dict[bytes, None] = {}
        for name, parts in self._parts.items():
            values, is_listed = (
                np.full(len(self.variants), np.nan, np.float32),
                np.zeros(len(self.variants), bool),
            )
            for match, chunks in parts:
                if is_listed[match.variant_indices].any():
                    raise InputError(
                        f"{match.subject} and an earlier source both give the annotation {name!r} for the same "
                        "variants. Rename one, or leave it out."
                    )
                values[match.variant_indices] = np.concatenate(list(map(self._load_values, chunks)))[
                    match.rows
                ]
                is_listed[match.variant_indices] = True
            # A list of only the variants in a category is its own indicator.
            is_informative = parts[0][0].is_listing and not np.array_equal(values == 1, is_listed)
            if is_informative and 1 - is_listed.mean() >= _MIN_UNLISTED_FRACTION:
                unlisted_masks[np.packbits(~is_listed).tobytes()] = None
            yield name, values
        for number, packed in enumerate(unlisted_masks, 1):
            name = UNLISTED_NAME if number == 1 else f"{UNLISTED_NAME}_{number}"
            while name in self._parts:
                name += "_"
            mask = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(self.variants))
            logger.info(
                f"the annotations lack {mask.mean():.0%} of the variants, which get the annotation {name}"
            )
            yield name, mask.astype(np.float32)

    def _load_values(self, stored: StoredValues) -> np.ndarray:
        self._file.seek(stored.offset)
        return np.frombuffer(self._file.read(stored.count * stored.dtype.itemsize), stored.dtype)

    @cached_property
    def _sorted_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that sorts the variants by contig code and position, and their sorted keys."""
        keys = self._contig_codes.astype(np.int64) * _CONTIG_STRIDE + self.variants["position"].to_numpy(
            np.int64
        )
        order = np.argsort(keys, kind="stable")
        return order, keys[order]

    def _find_contig_codes(self, contigs: Collection[str]) -> dict[str, int]:
        """Map each of `contigs` that the cohort has, in any spelling, to its code."""
        human = reference_genome.uses_human_codes([self.build], contigs, list(self._contigs))
        codes = {
            reference_genome.normalize_contig(name, human=human): i for i, name in enumerate(self._contigs)
        }
        names = {contig: reference_genome.normalize_contig(contig, human=human) for contig in contigs}
        return {contig: codes[name] for contig, name in names.items() if name in codes}

    def _select_variants(self, contigs: Collection[str]) -> np.ndarray:
        """Return the indices of the variants on `contigs`, as one shared array for each set of contigs."""
        codes = frozenset(self._find_contig_codes(contigs).values())
        if codes not in self._indices_by_contigs:
            self._indices_by_contigs[codes] = np.flatnonzero(np.isin(self._contig_codes, list(codes)))
        return self._indices_by_contigs[codes]

    def _check_interval_build(
        self, subject: str, intervals: pd.DataFrame, build: hl.ReferenceGenome | None
    ) -> None:
        """Raise InputError if the stated `build` is not the cohort's, or the intervals fit only another one."""
        if self.build is None:
            return
        # The starts are compared, as an interval that was extended may end beyond its chromosome.
        max_starts = frames.get_max_positions(intervals.rename(columns={"start": "position"}))
        if build and reference_genome.are_different_builds(build, self.build):
            problem = f"is on {build.name}, and the genotypes are on {self.build.name}"
        elif not reference_genome.are_positions_valid(max_starts, self.build):
            problem = f"has intervals beyond the chromosomes of {self.build.name}, the genotypes' build"
        else:
            return
        raise InputError(f"{subject} {problem}. Lift the intervals over to {self.build.name}.")
