"""The interface `Genotypes`, which every source implements, and the types that it exchanges."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ...errors import InputError
from ...runtime import hail_internals
from ...runtime.lazy_hail import hl
from ..packed.encoding import VariantQcResult, VariantThresholds
from ..packed.local_store import LocalStore
from ..packed.spark_store import SparkStore

Store = LocalStore | SparkStore

DEFAULT_MIN_IMPUTATION_R2 = 0.3  # in fits
_MIN_SAMPLES_FOR_R2 = 50


@dataclass
class SampleIndex:
    """The column keys, in the order of the genotypes."""

    key_types: dict[str, hl.HailType | str]  # Hail takes a type or its name
    keys: list[tuple]
    excluded_ids: tuple[str, ...] = ()  # the IDs of the samples that `select` removed
    ids: pd.Index = field(init=False)  # the keys as text, for alignment with phenotypes

    def __post_init__(self) -> None:
        self.ids = format_sample_ids(self.keys, "genotypes")

    @classmethod
    def from_ids(cls, sample_ids: Sequence[str]) -> "SampleIndex":
        return cls({"s": "str"}, [(name,) for name in sample_ids])

    @classmethod
    def from_file(cls, sample_ids: Sequence[str], path: str) -> "SampleIndex":
        """As `from_ids`, but an error names the file `path` that the IDs are from."""
        try:
            return cls.from_ids(sample_ids)
        except InputError as error:
            raise InputError(f"{path!r}: {error}") from None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def source_ids(self) -> pd.Index:
        """`ids` and `excluded_ids`: all those whose spelling a file of the same samples may have changed."""
        return self.ids.append(pd.Index(self.excluded_ids, dtype=object))

    def select(self, indices: np.ndarray) -> "SampleIndex":
        """Return the samples at `indices`."""
        excluded_ids = (*self.excluded_ids, *self.ids.delete(indices))
        return SampleIndex(self.key_types, [self.keys[i] for i in indices], excluded_ids)

    def to_table(self, **fields: pd.Series | pd.DataFrame) -> hl.Table:
        """Return a Table keyed by sample, from floats in sample order. A DataFrame becomes a struct, NaN missing."""
        # Sorting the keys here avoids a shuffle in Hail.
        order = pd.DataFrame(self.keys, dtype=object).sort_values(list(range(len(self.key_types)))).index
        keys = {
            name: hl.literal([self.keys[i][k] for i in order], hl.tarray(dtype))
            for k, (name, dtype) in enumerate(self.key_types.items())
        }

        def get_field(values: pd.Series | pd.DataFrame, i: hl.Int32Expression) -> hl.Expression:
            numbers = hail_internals.make_vector_literal(values.to_numpy(float)[order].ravel())

            def get_number(index: hl.Int32Expression) -> hl.Float64Expression:
                return hl.rbind(numbers[index], lambda x: hl.or_missing(~hl.is_nan(x), x))

            if isinstance(values, pd.Series):
                return get_number(i)
            row = hl.range(i * values.shape[1], (i + 1) * values.shape[1]).map(get_number)
            return hl.rbind(row, lambda row: hl.struct(**{name: row[k] for k, name in enumerate(values)}))

        rows = hl.range(len(self)).map(
            lambda i: hl.struct(
                **{name: column[i] for name, column in keys.items()},
                **{name: get_field(values, i) for name, values in fields.items()},
            )
        )
        return hl.Table.parallelize(rows, key=list(keys), n_partitions=1 + len(self) // 100_000)


def format_sample_ids(keys: Sequence[tuple], source_name: str) -> pd.Index:
    """Return `keys` as tab-joined strings, or raise InputError if any is duplicated."""
    ids = pd.Index(["\t".join(map(str, key)) for key in keys], dtype=object)
    if ids.has_duplicates:
        raise InputError(
            f"The {source_name} have duplicate sample keys: {ids.duplicated().sum():,} of {len(ids):,} repeat an "
            "earlier one. Give each sample a unique key (in PLINK files, the IID), or drop the duplicates."
        )
    return ids


@dataclass
class Thinning:
    """Keep `fraction` of the variants, and all those at the sites and IDs of `protected_variants`."""

    fraction: float
    protected_variants: pd.DataFrame


@dataclass
class PackedVariants:
    """The variants that passed, with `allele_frequency` and `call_rate`, and counts of those that did not."""

    store: Store
    variants: pd.DataFrame
    dropped: dict[str, int]

    @classmethod
    def from_qc_results(
        cls, store: Store, variants: pd.DataFrame, qc_results: list[VariantQcResult], dropped: dict[str, int]
    ) -> "PackedVariants":
        """Combine the QC results of all chunks. `store` and `variants` have only the passing variants."""
        counts = Counter(dropped)
        for result in qc_results:
            counts.update(result.skipped)
        variants = variants.reset_index(drop=True).assign(
            allele_frequency=np.concatenate([np.empty(0), *(result.frequency for result in qc_results)]),
            call_rate=np.concatenate([np.empty(0), *(result.call_rate for result in qc_results)]),
        )
        return cls(store, variants, dict(counts))


@dataclass
class ScoreTerms:
    """Coefficients, variants by sums: a call with dosage d adds `called + linear·d + second·max(d − 1, 0)`."""

    called: np.ndarray
    linear: np.ndarray
    second: np.ndarray

    def compute_means(self, mean_dosage: np.ndarray, mean_second: np.ndarray) -> np.ndarray:
        """Return the mean term of each variant and sum, or 0 where the variant's means are NaN."""
        return np.nan_to_num(
            self.called + self.linear * mean_dosage[:, None] + self.second * mean_second[:, None]
        )


@dataclass
class ScoreSums:
    """The result of one pass over the genotypes for several models.

    The first three arrays are samples by models; the others have one value for each variant.
    """

    called: np.ndarray  # the sum of the terms of a sample's calls
    missing_fraction: np.ndarray  # the sum of `variance_fraction` over a sample's missing calls
    missing_value: np.ndarray  # the same for the fill values, by default the terms' means in the batch
    call_rate: np.ndarray
    mean_dosage: np.ndarray  # over the calls; defined only where 0 < call_rate < 1
    mean_second: np.ndarray  # the same for max(dosage − 1, 0)


class Genotypes(ABC):
    """Genotypes that have been opened but not read: alternate allele dosages at biallelic variants.

    `open_genotypes` returns them. Pass them as `x` to a fit, `prepare` or `score`, or as `keep` or
    `remove` to select their samples. Each use reads the source again; `prepare` reads it once.

    Examples
    --------
    >>> train = xp.open_genotypes("data/train", keep="afr.txt")
    >>> test = xp.open_genotypes("data/train", remove=train)

    Attributes
    ----------
    samples : list of str
        The sample IDs, in the order of the source.
    is_female : pandas.Series
        By sample ID, from a .psam or .sample file. It is missing where the sex is not stated.
    """

    sample_index: SampleIndex
    build: hl.ReferenceGenome | None
    matrix_table: hl.MatrixTable | None = None  # the one that the caller's expression came from
    is_sequenced = False  # whether a monomorphic site can be distinguished from an ungenotyped one
    has_imputation_r2 = False  # whether the source states it
    min_imputation_r2: float | None = None  # None stands for the default in fits, and no filter in scoring

    @property
    def samples(self) -> list[str]:
        return self.sample_index.ids.tolist()

    @property
    def is_female(self) -> pd.Series:
        return pd.Series(pd.NA, self.sample_index.ids, "boolean", "is_female")

    def filter_imputation_r2(self, min_r2: float) -> "Genotypes":
        """Return these genotypes with `min_r2` as their `min_imputation_r2`."""
        result = copy.copy(self)
        result.min_imputation_r2 = min_r2
        return result

    def choose_thin(self, variant_count: int) -> float | None:
        """Return the `thin` that leaves about `variant_count` variants to read, or None to read all."""
        return None

    def get_training_r2(self) -> float:
        """Return the minimum imputation r² that `pack` applies."""
        return DEFAULT_MIN_IMPUTATION_R2 if self.min_imputation_r2 is None else self.min_imputation_r2

    def add_r2_threshold(self, thresholds: VariantThresholds, *, has_r2: bool) -> VariantThresholds:
        """Return `thresholds` with which variant QC estimates the imputation r², unless the file `has_r2`."""
        is_estimated = not has_r2 and len(self.sample_index) >= _MIN_SAMPLES_FOR_R2
        return replace(thresholds, min_dosage_r2=self.get_training_r2() if is_estimated else 0.0)

    def __repr__(self) -> str:
        build_name = self.build.name if self.build else "no stated build"
        return f"<Genotypes of {len(self.sample_index):,} samples, on {build_name}>"

    @abstractmethod
    def select_samples(self, indices: np.ndarray) -> "Genotypes":
        """Return the samples at `indices`, which must be ascending."""

    @abstractmethod
    def filter_variant_ids(self, ids: Sequence[str], *, keep: bool) -> "Genotypes":
        """Return only the variants with `ids` if `keep`, else all the others."""

    @abstractmethod
    def pack(
        self, thresholds: VariantThresholds, thinning: Thinning | None, spark_directory: str | None
    ) -> PackedVariants:
        """Read, filter and pack the entries. With `spark_directory`, they may bypass the driver."""

    @abstractmethod
    def select_sites(self, sites: pd.DataFrame, *, comparable: bool) -> tuple["Genotypes", pd.DataFrame]:
        """Return a subset that includes every variant at `sites`, and a DataFrame of its variants.

        The frame's column `reason` is missing for a usable variant, and otherwise gives the reason for its exclusion.
        `comparable` is True if the positions of `sites` are known to be on this build.
        """

    @abstractmethod
    def list_contigs(self) -> set[str]:
        """Return the contigs that have variants."""

    @abstractmethod
    def compute_frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        """Return the alternate allele frequencies of `variants`, rows of the result of `select_sites`."""


# Takes genotypes, rows from their `select_sites`, and the terms, variance fractions and fill values of those rows.
SumsFunction = Callable[[Genotypes, pd.DataFrame, ScoreTerms, np.ndarray, np.ndarray | None], ScoreSums]
