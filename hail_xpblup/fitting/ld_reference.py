"""The LD reference of an auxiliary GWAS: its genotypes at a cohort's variants."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput, as_genotypes
from ..genotypes.packed.encoding import VariantThresholds
from ..genotypes.packed.local_store import LocalStore
from ..genotypes.sources.base import Thinning
from ..runtime import conversion
from ..stats.mixture import reference_mixture
from ..stats.mixture.joint_gwas import LdStudy
from ..stats.mixture.reference_mixture import ReferenceMixture
from ..variants import frames, matching, reference_genome
from .options import FitOptions, Sumstats

# An evenly spaced subset of a larger reference is used. Its LD error is then far below a GWAS's sampling noise.
MIN_SAMPLES, MAX_SAMPLES = 50, 20_000
# A variant that the GWAS lacks rests on the reference's LD alone, which is too noisy at fewer minor alleles.
_MIN_IMPUTED_ALLELE_COUNT = 50
_MAX_HETEROZYGOSITY_RATIO = (
    3.0  # between a GWAS and its reference; beyond it, the GWAS's frequency is ignored
)
_THRESHOLDS = VariantThresholds(min_maf=0.005, min_call_rate=0.9)
_MIN_MATCHED_FRACTION = (
    0.02  # of the shorter list of variants; about half as many match by chance across builds
)


class LdReference:
    """Reference genotypes, read on first use, once for all traits, and released when `stack` closes."""

    def __init__(self, x: GenotypeInput, chain_file: str | None, stack: ExitStack) -> None:
        genotypes = as_genotypes(x)
        sample_count = len(genotypes.sample_index)
        if sample_count < MIN_SAMPLES:
            raise InputError(
                f"The LD reference has {sample_count} samples, and needs at least {MIN_SAMPLES}. "
                "Use a larger one, or none."
            )
        kept_count = min(sample_count, MAX_SAMPLES)
        self._genotypes = genotypes.select_samples(np.arange(kept_count) * sample_count // kept_count)
        self._chain_file, self._stack = chain_file, stack
        self._matched: _MatchedReference | None = None

    def check_variants(self, cohort: Cohort) -> None:
        """Read the reference and match it to `cohort`, which raises if it is unusable. The match is cached."""
        self._matched = self._matched or self._match_variants(cohort)

    def get_panel(self) -> Cohort | None:
        """Return the reference's genotypes, or None if no GWAS has needed them."""
        return self._matched.cohort if self._matched else None

    def build_study(
        self, cohort: Cohort, z: np.ndarray, sample_fraction: np.ndarray, heterozygosity: np.ndarray
    ) -> tuple[LdStudy, dict[str, Any]]:
        """Pair a GWAS with the reference samples that fit it, and return the study and its metadata.

        The arrays have one element for each variant of `cohort`. `sample_fraction` is 0 where the GWAS has no
        signed `z`, and its `heterozygosity` is NaN where unknown.
        """
        matched = self._matched = self._matched or self._match_variants(cohort)
        known_indices = np.flatnonzero((matched.rows >= 0) & (heterozygosity > 0))
        markers = known_indices[:: 1 + len(known_indices) // reference_mixture.MAX_VARIANTS]
        mixture = reference_mixture.fit_reference_mixture(
            matched.read_dosages(markers), heterozygosity[markers]
        )
        frequency = matched.compute_frequencies(mixture)
        maf, sample_count = np.minimum(frequency, 1 - frequency), matched.cohort.shape[0]
        effective_size = mixture.effective_size if mixture else sample_count
        is_in_reference = (maf >= _THRESHOLDS.min_maf) & (
            (sample_fraction > 0) | (2 * maf * effective_size >= _MIN_IMPUTED_ALLELE_COUNT)
        )
        reference_heterozygosity = np.where(is_in_reference, 2 * maf * (1 - maf), np.nan)
        ratio = np.fmax(heterozygosity / reference_heterozygosity, reference_heterozygosity / heterozygosity)
        is_replaced = np.isnan(heterozygosity) | (ratio > _MAX_HETEROZYGOSITY_RATIO)

        def read_reference(variant_indices: np.ndarray) -> np.ndarray:
            genotypes = matched.read_centered_dosages(variant_indices)
            genotypes = mixture.weight_genotypes(genotypes) if mixture else genotypes
            norms = np.sqrt(np.einsum("ij,ij->i", genotypes, genotypes))
            genotypes *= (is_in_reference[variant_indices] / np.maximum(norms, 1e-9))[:, None]
            return genotypes

        study = LdStudy(
            z,
            sample_fraction * is_in_reference,
            np.where(is_replaced, reference_heterozygosity, heterozygosity),
            is_in_reference,
            read_reference,
            effective_size,
        )
        groups = (
            zip(mixture.membership.sum(axis=0), mixture.weights, strict=True)
            if mixture
            else [(sample_count, 1)]
        )
        return study, {
            "n_people": sample_count,
            "groups": [{"n_people": int(count), "weight": float(weight)} for count, weight in groups],
        }

    def _match_variants(self, cohort: Cohort) -> "_MatchedReference":
        """Read the reference, lift it over if needed, and match its variants to those of `cohort`."""
        builds = self._genotypes.build, cohort.genotypes.build
        needs_liftover = bool(self._chain_file) and reference_genome.are_different_builds(*builds)
        hint = matching.get_build_hint("reference is", builds)
        if builds[0] is None:
            hint += (
                " State the reference's with open_genotypes(reference_genome=...) (--ld-reference-genome)."
            )
        try:
            thinning = None if needs_liftover else Thinning(0.0, cohort.variants)
            panel = self._stack.enter_context(
                Cohort.from_genotypes(self._genotypes, _THRESHOLDS, thinning, False)
            )
        except InputError as error:
            raise InputError(
                f"Cannot use the LD reference at the cohort's variants. {error} {hint}"
            ) from None
        variants = panel.variants
        if needs_liftover:
            ht = conversion.convert_to_hail(variants[frames.COLUMNS].astype({"position": int}))
            ht = ht.select(
                "rsid", locus=frames.make_locus(ht.contig, ht.position, builds[0]), alleles=[ht.ref, ht.alt]
            )
            variants, builds = (
                frames.collect_variants(frames.lift_over(ht, builds[1], self._chain_file)),
                builds[1:] * 2,
            )
        match = matching.match_variants(variants[frames.COLUMNS], cohort.variants, builds, signed=True)
        reference_variant_count = len(variants) + panel.dropped.get("thinned", 0)
        if len(match.target) <= _MIN_MATCHED_FRACTION * min(reference_variant_count, cohort.shape[1]):
            raise InputError(
                f"Only {len(match.target):,} variants of the LD reference match the {cohort.shape[1]:,} of the "
                f"genotypes. {hint}"
            )
        rows, is_swapped = np.full(cohort.shape[1], -1), np.zeros(cohort.shape[1], bool)
        targets, first_matches = np.unique(match.target, return_index=True)
        rows[targets], is_swapped[targets] = match.source[first_matches], match.swapped[first_matches]
        return _MatchedReference(panel, rows, is_swapped)


@dataclass
class _MatchedReference:
    """The reference's genotypes. Its methods take variant indices of the target cohort, and count its alleles."""

    cohort: Cohort
    rows: np.ndarray  # the reference's row of each of the target's variants, or −1
    is_swapped: np.ndarray  # whether the reference's alleles are in the other order

    @cached_property
    def _frequency(self) -> np.ndarray:
        """The alternate allele frequency at each of the target's variants; 0 where the reference lacks it."""
        frequency = self.cohort.variants["allele_frequency"].to_numpy()[self.rows]
        return np.where(self.is_swapped, 1 - frequency, frequency) * (self.rows >= 0)

    def _select_rows(self, variant_indices: np.ndarray) -> tuple[LocalStore, np.ndarray]:
        """Return the packed rows, and the centered dosage of each stored genotype, for variants that match."""
        dosages = np.where(self.is_swapped[variant_indices, None], [2, 1, 0], [0, 1, 2])
        values = (dosages - 2 * self._frequency[variant_indices, None]).astype(np.float32)
        return self.cohort.get_store("local").select_variants(self.rows[variant_indices]).to_local(), values

    def read_centered_dosages(self, variant_indices: np.ndarray) -> np.ndarray:
        """Return (variants, samples), with 0 for a missing call. The row of an unmatched variant is arbitrary."""
        store, values = self._select_rows(variant_indices)
        return store.decode_rows(values, slice(0, len(values)))

    def read_dosages(self, variant_indices: np.ndarray) -> np.ndarray:
        """Return (variants, samples), with the mean for a missing call."""
        means = 2 * self._frequency[variant_indices, None].astype(np.float32)
        return self.read_centered_dosages(variant_indices) + means

    def compute_frequencies(self, mixture: ReferenceMixture | None) -> np.ndarray:
        """Return the frequency in `mixture`, or in all samples, at each of the target's variants; 0 if unmatched."""
        if not mixture:
            return self._frequency
        store, values = self._select_rows(np.arange(len(self.rows)))
        shifts = store.multiply_transposed(values, mixture.sample_weights[:, None])[:, 0] / 2
        return (self._frequency + shifts) * (self.rows >= 0)


def open_ld_references(options: FitOptions, stack: ExitStack) -> dict[str, LdReference]:
    """Return the LD references by the name of the GWAS or of the trait. They close with `stack`."""
    source = options.sampler_options.ld_reference if options.sampler_options else None
    if source is None:
        return {}
    if options.sumstats is None:
        raise InputError("ld_reference is the LD of an auxiliary GWAS. Give sumstats too.")
    names, chain_file = _collect_study_names(options.sumstats), options.threshold_options.chain_file
    if not isinstance(source, Mapping):
        return dict.fromkeys(names, LdReference(source, chain_file, stack))
    if unknown_names := [name for name in source if name not in names]:
        raise InputError(
            f"ld_reference (--ld-reference) names {unknown_names[0]!r}, but it must be keyed by the names of the "
            f"GWAS in sumstats: {', '.join(sorted(map(repr, names)))}."
        )
    return {name: LdReference(x, chain_file, stack) for name, x in source.items()}


def _collect_study_names(sumstats: Sumstats) -> set[str]:
    """Return the keys of `sumstats` at both levels: with several traits, it may be a dict of dicts."""
    if not isinstance(sumstats, Mapping):
        return {"c1"}
    return set(sumstats).union(*map(_collect_study_names, sumstats.values()))
