"""Sample quality control (QC) from genotypes: call rates, duplicate genomes and population structure.

All of it reads one bounded subset of the variants, so its cost does not grow with their number.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort, StandardizedGenotypes
from ..genotypes.packed import encoding
from ..genotypes.packed.local_store import LocalStore
from ..runtime import resources
from ..stats import duplicates, pca, population_structure, relatives
from ..stats.lmm import dense, matrix_free
from ..stats.regression import Regression, project_out

MIN_SAMPLE_CALL_RATE = 0.5
_MAX_VARIANTS = 20_000
_MIN_MAF = 0.05
_MIN_STRUCTURE_VARIANTS = 30
_IDENTITY_VARIANTS = 2_048
_KINSHIP_VARIANTS = 8_192
_MIN_REFERENCE_SAMPLES, _MAX_REFERENCE_SAMPLES = 2_000, 8_000
_BATCH_ENTRIES = 2**22


@dataclass
class SampleChecks:
    """One value for each sample of a cohort."""

    call_rate: np.ndarray
    genome_labels: np.ndarray | None  # equal for duplicates; None if the variants cannot identify samples
    sample_ids: pd.Index

    def find_exclusions(self, sample_indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return masks over `sample_indices`, by reason. Of duplicates, the best-called one stays."""
        call_rate = self.call_rate[sample_indices]
        is_uncalled, is_duplicate = call_rate < MIN_SAMPLE_CALL_RATE, np.zeros(len(call_rate), bool)
        if self.genome_labels is not None:
            order = np.lexsort((self.sample_ids[sample_indices].argsort().argsort(), -call_rate))
            is_duplicate[order] = pd.Index(self.genome_labels[sample_indices][order]).duplicated()
        return {"low_call_rate": is_uncalled, "duplicate_genome": is_duplicate & ~is_uncalled}


class VariantSubset:
    """Evenly spaced variants of a cohort, on the driver, and common ones if there are enough of those."""

    def __init__(self, cohort: Cohort) -> None:
        variants = cohort.variants
        frequency, contigs = variants["allele_frequency"].to_numpy(), pd.factorize(variants["contig"])[0]
        indices = np.lexsort((variants["position"].to_numpy(), contigs))
        is_common = np.abs(frequency[indices] - 0.5) <= 0.5 - _MIN_MAF
        if is_common.sum() >= min(_MAX_VARIANTS, len(indices) / 2):
            indices = indices[is_common]
        count = min(len(indices), _MAX_VARIANTS)
        indices = indices[np.arange(count) * len(indices) // count]
        ascending, order = np.unique(indices, return_inverse=True)  # a store on Spark needs ascending rows
        self._store: LocalStore = (
            cohort.get_store().select_variants(ascending).to_local().select_variants(order)
        )
        self._frequency, self._contigs = frequency[indices], contigs[indices]
        self._sample_ids = cohort.genotypes.sample_index.ids
        self._last_structure: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def check_samples(self) -> SampleChecks:
        """Return each sample's call rate and genome label, from the variants with the highest MAF."""
        distance_from_half = np.abs(self._frequency - 0.5)
        commonest = np.sort(np.argsort(distance_from_half, kind="stable")[:_IDENTITY_VARIANTS])
        calls = np.empty((len(commonest), len(self._sample_ids)), np.int8)
        for span, dosages in self._read_dosages(commonest):
            calls[span] = np.where(np.isnan(dosages), duplicates.MISSING, np.rint(dosages))
        call_rate = np.mean(calls != duplicates.MISSING, axis=0)
        labels = duplicates.label_genomes(calls[distance_from_half[commonest] <= 0.5 - _MIN_MAF])
        return SampleChecks(call_rate, labels, self._sample_ids)

    def find_relatives(self, sample_indices: np.ndarray, candidate_indices: np.ndarray) -> np.ndarray:
        """Return a mask of the `candidate_indices` that are close relatives of any of `sample_indices`."""
        count = min(len(self._frequency), _KINSHIP_VARIANTS)
        indices = np.arange(count) * len(self._frequency) // count
        store = self._store.select_variants(indices)
        centered = (np.arange(3) - 2 * self._frequency[indices, None]).astype(np.float32)
        return relatives.find_relatives(
            lambda samples: store.select_samples(samples).decode_rows(centered, slice(None)).T,
            sample_indices,
            candidate_indices,
        )

    def find_structure(self, sample_indices: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return orthonormal components of the samples' population structure beyond `covariates`."""
        last = self._last_structure  # traits often have the same samples and covariates
        if not (last and np.array_equal(last[0], sample_indices) and np.array_equal(last[1], covariates)):
            last = sample_indices, covariates, self._compute_structure(sample_indices, covariates)
            self._last_structure = last
        return last[2]

    def _compute_structure(self, sample_indices: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Find the components in a bounded subset of the samples, and project all the samples onto them."""
        indices = np.arange(len(self._frequency))
        if len(indices) < _MIN_STRUCTURE_VARIANTS:
            return np.empty((len(sample_indices), 0))
        halves = [indices[span] for span in population_structure.split_genome(self._contigs)]
        basis = Regression(covariates).basis
        reference = self._select_reference(halves[0], sample_indices, basis)

        def compute_relationships(half: np.ndarray) -> population_structure.Relationships:
            batches = self._read_dosages(half, sample_indices[reference])
            return population_structure.Relationships.from_batches(
                ((dosages, self._frequency[half[span]]) for span, dosages in batches), len(reference)
            )

        with resources.limit_blas_threads():
            first, second = resources.map_in_threads(compute_relationships, halves)
        reference_components = population_structure.find_components(first, second, covariates[reference])
        components = np.zeros((len(sample_indices), reference_components.shape[1]))
        components[reference] = reference_components
        # The first product projects the other samples, and the second evens out their shrinkage.
        for _ in range(2 if components.size else 0):
            components = np.linalg.qr(self._multiply(indices, sample_indices, basis, components))[0]
        return components

    def _select_reference(
        self, half: np.ndarray, sample_indices: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        """Return a bounded subset of the samples: random ones, and the most extreme in a quick PCA.

        The latter keep a small minority in it. They come from one `half`, so the other is still a fair test.
        """
        count = len(sample_indices)
        size = int(np.clip(count // 8, _MIN_REFERENCE_SAMPLES, _MAX_REFERENCE_SAMPLES))
        if count <= size:
            return np.arange(count)
        multiply = partial(self._multiply, half, sample_indices, basis)
        leverage = np.sum(pca.compute_components(multiply, count, 10, max_passes=4) ** 2, axis=1)
        priority = np.random.default_rng(0).random(count)
        priority[np.argsort(-leverage)[: size // 10]] = -1
        return np.sort(np.argsort(priority)[:size])

    def _multiply(
        self, indices: np.ndarray, sample_indices: np.ndarray, basis: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """Multiply by the GRM of the variants `indices`, adjusted for the covariates' orthonormal `basis`."""
        frequency = self._frequency[indices, None]
        values = (np.arange(3) - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
        # The dtype whose kernel the fit compiles anyway.
        dtype = np.float32 if dense.is_large_cohort(len(sample_indices)) else np.float64
        z = StandardizedGenotypes(self._store.select_variants(indices), values.astype(dtype), sample_indices)
        return project_out(basis, matrix_free.multiply_by_grm(z, project_out(basis, vectors)))

    def _read_dosages(
        self, indices: np.ndarray, sample_indices: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield spans of `indices` with their dosages: variants by samples, NaN if missing."""
        layout = self._store.layout
        if sample_indices is not None:
            layout = encoding.PackedLayout(len(sample_indices), layout.bits)
        for span in resources.split_range(len(indices), _BATCH_ENTRIES // layout.sample_count):
            chunks = self._store.select_variants(indices[span]).iterate_chunks()
            if sample_indices is not None:
                chunks = (
                    encoding.select_packed_samples(chunk, layout.bits, sample_indices) for chunk in chunks
                )
            rows = np.concatenate(list(chunks))
            # A missing call decodes to 0, so the dosages are decoded with an offset of 1.
            dosages = (
                encoding.decode_genotypes(
                    rows, layout, np.tile(np.arange(1, 4, dtype=np.float32), (len(rows), 1))
                )
                - 1
            )
            dosages[dosages < -0.5] = np.nan
            yield span, dosages
