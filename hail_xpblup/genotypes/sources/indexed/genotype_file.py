"""The interface `GenotypeFile`, which each indexed format implements."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ....runtime import filesystem


@dataclass
class Excerpt:
    """A valid file with only some records of another: `header`, and then the byte ranges of those records."""

    header: bytes
    starts: np.ndarray
    ends: np.ndarray
    record_indices: np.ndarray  # of each requested variant, in the excerpt
    base_indices: np.ndarray  # of the first record that decoding each variant needs
    allele_offsets: np.ndarray | None = None  # pgenlib's `allele_idx_offsets`


class GenotypeFile(ABC):
    """A file whose header and samples have been read, and checked against each other."""

    path: str
    sample_path: str  # of the file that lists the samples
    samples: pl.DataFrame  # `id`, and `is_female`, which may be null
    has_dosages: bool
    is_bgen = False
    header_lines: Sequence[str] = ()  # the `##` lines of a VCF, once `read_records` has started
    allele_offsets: np.ndarray | None = None  # as in `Excerpt`, once `read_records` has ended

    @abstractmethod
    def read_records(self) -> Iterator[pl.DataFrame]:
        """Yield the records in file order, and raise InputError if they do not fit the genotypes.

        The columns are `contig`, `position`, `ref`, `alts` (comma-separated), `ids` (semicolon-separated), and
        `address` and `byte_count`, which only this file interprets. `filter` and `info` are optional, as in a VCF.
        With a column `keeps_compound_ids`, `ids` is one ID.
        """

    @abstractmethod
    def make_excerpt(self, addresses: np.ndarray, byte_counts: np.ndarray) -> Excerpt:
        """Return the excerpt with the records at the ascending `addresses`, which may repeat."""


class SampleFileReader:
    """Parses the sample files of one data set, which are mostly identical, once for each content."""

    def __init__(self) -> None:
        self._samples: dict[tuple[Callable, bytes], pl.DataFrame] = {}

    def read_samples(self, path: str, parse: Callable[[Path], pl.DataFrame]) -> pl.DataFrame:
        with filesystem.stage_input(path) as local:
            key = parse, hashlib.blake2b(local.read_bytes()).digest()
            if key not in self._samples:
                self._samples[key] = parse(local)
        return self._samples[key]
