"""A prepared cohort: packed genotypes with their samples, variants and allele frequencies."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime import filesystem, progress, scratch
from ..runtime.lazy_hail import hl
from ..variants import frames, matching, reference_genome
from . import call_rates, cohort_files
from .grm import block_matrix, int8
from .grm.cache import GrmCache
from .packed.encoding import VariantThresholds
from .packed.spark_store import SparkStore
from .sources.base import Genotypes, Store, Thinning
from .sources.stored import StoredGenotypes
from .standardized import StandardizedGenotypes, compute_standardized_values


class Cohort:
    """Genotypes that have been read, filtered and packed once, for any number of fits.

    `prepare` and `read_cohort` return a cohort. Pass it as `x`; it caches the GRMs that fits compute.
    Its scratch files are private, and are removed by `close`, at the end of a `with` block, or when
    Python exits.

    Examples
    --------
    >>> with xp.prepare(mt.GT) as cohort:
    ...     model = xp.xpblup(y=mt.ldl, x=cohort, sumstats=ldl_gwas)
    ...     cohort.write("gs://bucket/afr.cohort")

    Attributes
    ----------
    samples : list of str
        The sample IDs, in the order of the rows and columns of the GRMs.
    variants : pandas.DataFrame
        `contig`, `position`, `ref`, `alt`, `rsid`, and the `allele_frequency` of `alt`.
    dropped : dict
        The number of dropped variants, by reason.
    """

    def __init__(
        self, genotypes: StoredGenotypes, thresholds: VariantThresholds, directory: str | None = None
    ) -> None:
        self.genotypes = genotypes
        self.thresholds = thresholds
        self.unthinned_source: Genotypes | None = None  # of a thinned cohort, unless it was read from disk
        self._directory = directory or scratch.create_path()
        self._grm_cache = GrmCache(f"{self._directory}/grms")
        self._stores: dict[str, Store] = {
            "spark" if isinstance(genotypes.store, SparkStore) else "local": genotypes.store
        }

    @classmethod
    def from_genotypes(
        cls, source: Genotypes, thresholds: VariantThresholds, thinning: Thinning | None, on_spark: bool
    ) -> "Cohort":
        """Read and pack `source`, dropping variants that fail `thresholds`, are unplaced or are duplicates."""
        directory = scratch.create_path()
        try:
            # The call rate depends on which samples were genotyped, which only the packed calls show.
            packed = source.pack(
                replace(thresholds, min_call_rate=0.0),
                thinning,
                f"{directory}/genotypes" if on_spark else None,
            )
            is_low, dropped = call_rates.flag_low_call_rates(packed, thresholds.min_call_rate), packed.dropped
            dropped["low_call_rate"] = dropped.get("low_call_rate", 0) + int(is_low.sum())
            variants = _restrict_to_build(packed.variants[~is_low], source)
            dropped["unplaced"] = dropped.get("unplaced", 0) + int((~is_low).sum()) - len(variants)
            # Keep the duplicate with the highest call rate. Break ties by frequency, not by file order.
            variants = variants.assign(maf=(variants["allele_frequency"] - 0.5).abs().round(9))
            variants = variants.sort_values(["call_rate", "maf"], ascending=False, kind="stable")
            is_duplicate = matching.flag_duplicate_variants(variants, source.build)
            dropped["duplicate"] = int(is_duplicate.sum())
            variants = variants.loc[~is_duplicate, [*frames.COLUMNS, "allele_frequency"]].sort_index()
            if variants.empty:
                reasons = (
                    ", ".join(f"{n:,} {reason}" for reason, n in dropped.items() if n) or "there are none"
                )
                raise InputError(
                    f"No variant is left to fit ({reasons}). Check the genotypes, min_maf, "
                    "min_call_rate and min_imputation_r2."
                )
        except BaseException:
            filesystem.remove_path(directory)
            raise
        store = packed.store.select_variants(variants.index.to_numpy())
        genotypes = StoredGenotypes(
            source.sample_index, source.build, variants.reset_index(drop=True), store, None, dropped
        )
        cohort = cls(genotypes, thresholds, directory)
        cohort.unthinned_source = source if thinning else None
        return cohort

    @classmethod
    def read(cls, path: filesystem.PathLike) -> "Cohort":
        """Open the cohort that `write` saved at `path`."""
        genotypes, thresholds, grm_paths = cohort_files.read_cohort_directory(path)
        cohort = cls(genotypes, thresholds)
        cohort._grm_cache.paths.update(grm_paths)
        return cohort

    @property
    def samples(self) -> list[str]:
        return self.genotypes.sample_index.ids.tolist()

    @property
    def variants(self) -> pd.DataFrame:
        return self.genotypes.variants

    @property
    def dropped(self) -> dict[str, int]:
        return self.genotypes.dropped

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and variants."""
        return len(self.genotypes.sample_index), len(self.variants)

    def __repr__(self) -> str:
        return "<Cohort of {:,} samples by {:,} variants>".format(*self.shape)

    def __enter__(self) -> "Cohort":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the scratch files, including the BlockMatrices that `grms` returned."""
        self.unthinned_source = None
        self._stores.clear()
        self._grm_cache.clear()
        filesystem.remove_path(self._directory)

    def write(self, path: filesystem.PathLike, *, overwrite: bool = False) -> None:
        """Save the cohort and its cached GRMs for `read_cohort`. The files hold individual-level genotypes.

        Parameters
        ----------
        path
            The output directory.
        overwrite
            If True, replace a cohort that exists at `path`.
        """
        genotypes = replace(self.genotypes, store=self.get_store())
        cohort_files.write_cohort_directory(genotypes, self.thresholds, self._grm_cache.save, path, overwrite)

    def get_store(self, engine: str | None = None) -> Store:
        """Return the packed store for `engine`, copying it there if needed; by default, an existing store."""
        if not self._stores:
            raise InputError("This cohort has been closed. Prepare or read it again.")
        if engine is None:
            return self._stores.get("local", self.genotypes.store)
        if engine not in self._stores:
            store = self.genotypes.store
            self._stores[engine] = (
                store.to_local()
                if engine == "local"
                else SparkStore.write(store, f"{self._directory}/genotypes")
            )
        return self._stores[engine]

    def select_samples(self, sample_indices: np.ndarray) -> "Cohort":
        """Return a cohort of these samples, which keeps this cohort's allele frequencies."""
        genotypes = replace(
            self.genotypes,
            sample_index=self.genotypes.sample_index.select(sample_indices),
            store=self.get_store().select_samples(sample_indices),
        )
        return Cohort(genotypes, self.thresholds)

    def standardize(
        self, variant_indices: np.ndarray, sample_indices: np.ndarray, engine: str, dtype: type
    ) -> StandardizedGenotypes:
        """Return the standardized matrix Z of these samples and variants, with products in `dtype`."""
        store = self.get_store(engine).select_variants(variant_indices)
        values = compute_standardized_values(self._get_frequencies(variant_indices))
        return StandardizedGenotypes(store, values.astype(dtype), sample_indices)

    def _get_frequencies(self, variant_indices: np.ndarray) -> np.ndarray:
        return self.variants["allele_frequency"].to_numpy()[variant_indices]

    def has_grm(self, variant_indices: np.ndarray, *, in_memory: bool = False) -> bool:
        """Return whether the GRM of these variants is cached, in full precision or quantized."""
        is_cached = self._grm_cache.has_array if in_memory else self._grm_cache.has_grm
        return any(is_cached(variant_indices, quantized=quantized) for quantized in (False, True))

    def is_grm_quantized(self, variant_indices: np.ndarray, engine: str) -> bool:
        """Return whether `get_grm` would use `allow_quantized`. A cached full-precision GRM takes precedence."""
        should_quantize = (
            engine == "local"
            and self.get_store().layout.bits == 2
            and int8.should_quantize(self.shape[0], len(variant_indices))
        )
        return not self._grm_cache.has_grm(variant_indices, quantized=False) and (
            should_quantize or self._grm_cache.has_grm(variant_indices, quantized=True)
        )

    def get_grm(
        self, variant_indices: np.ndarray, engine: str, *, allow_quantized: bool = False
    ) -> np.ndarray:
        """Return the GRM of these variants on the driver. A quantized GRM has three significant digits."""
        quantized = allow_quantized and self.is_grm_quantized(variant_indices, engine)

        def compute_grm() -> np.ndarray:
            if engine == "spark":
                return block_matrix.read_grm(self._get_grm_path(variant_indices, engine))
            store = self.get_store().select_variants(variant_indices).to_local()
            frequency = self._get_frequencies(variant_indices)
            if quantized:
                return store.compute_quantized_grm(frequency)
            return store.compute_grm(compute_standardized_values(frequency))

        return self._grm_cache.get_array(variant_indices, compute_grm, quantized=quantized)

    def retain_grms(self, classes: list[np.ndarray]) -> None:
        """Free the memory of all GRMs but those of `classes`. Each trait has its own C1, so they accumulate."""
        self._grm_cache.retain_arrays(classes)

    def get_block_matrix(self, variant_indices: np.ndarray, engine: str) -> hl.linalg.BlockMatrix:
        """Return the full-precision GRM of these variants as a BlockMatrix."""
        return hl.linalg.BlockMatrix.read(self._get_grm_path(variant_indices, engine))

    def _get_grm_path(self, variant_indices: np.ndarray, engine: str) -> str:
        def write_grm(path: str) -> None:
            if engine == "spark" and not self._grm_cache.has_array(variant_indices, quantized=False):
                store = self.get_store("spark").select_variants(variant_indices)
                assert isinstance(store, SparkStore)
                with progress.show_progress("Relationship matrix, on Spark"):
                    store.write_grm(compute_standardized_values(self._get_frequencies(variant_indices)), path)
            else:
                block_matrix.write_grm(self.get_grm(variant_indices, "local"), path)

        return self._grm_cache.get_path(variant_indices, write_grm)


def _restrict_to_build(variants: pd.DataFrame, source: Genotypes) -> pd.DataFrame:
    """Return the variants on the contigs of `source.build`, with that build's contig names."""
    if source.build is None:
        return variants
    names = reference_genome.map_contig_names(variants["contig"].unique(), source.build)
    if not reference_genome.are_positions_valid(frames.get_max_positions(variants), source.build):
        raise InputError(
            f"Some variants lie past the end of their chromosome in {source.build.name}, so the genotypes "
            "are on another build. Correct reference_genome, or pass 'none'."
        )
    variants = variants.assign(contig=variants["contig"].map(names))
    return variants[variants["position"] <= variants["contig"].map(source.build.lengths)]
