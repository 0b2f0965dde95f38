"""A BGEN file of version 1.1 to 1.3, with or without a .bgi index and a .sample file.

The `bgen` library decodes the probabilities. It needs a local file and seeks only by its own index, so the header
and the variants' labels are parsed here, and the library reads excerpts.
"""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import BinaryIO

import numpy as np
import polars as pl

from ....errors import InputError
from ....formats import plink_tables
from ....runtime import byte_ranges, filesystem
from .genotype_file import Excerpt, GenotypeFile, SampleFileReader

_HEADER = struct.Struct("<IIII4s")  # offset of the first record − 4, header length, variants, samples, magic
_ENCODING_FLAGS, _HAS_SAMPLE_IDS = 0x3F, 1 << 31
_BATCH_SIZE = 100_000
_SCHEMA = {
    "contig": pl.String,
    "position": pl.Int64,
    "ids": pl.String,
    "ref": pl.String,
    "alts": pl.String,
    "address": pl.Int64,
    "byte_count": pl.Int64,
}
_INDEX_QUERY = """
    SELECT chromosome, position, rsid, allele1, CASE number_of_alleles WHEN 2 THEN allele2 END,
        file_start_position, size_in_bytes
    FROM Variant ORDER BY file_start_position
"""
_Record = tuple[str, int, str, str, str | None, int, int]


class BgenFile(GenotypeFile):
    is_bgen = has_dosages = True

    def __init__(self, path: str, sample_reader: SampleFileReader, sample_path: str | None) -> None:
        """Without `sample_path`, the sample IDs are those that the file embeds."""
        filesystem.require_path(path, "genotypes")
        self.path, self._size = path, filesystem.get_file_size(path)
        with byte_ranges.open_seekable(path) as file:
            offset, length, self._variant_count, self._sample_count, magic = _HEADER.unpack(
                self._read_bytes(file, _HEADER.size)
            )
            if magic not in (b"bgen", bytes(4)) or not _HEADER.size <= length <= offset:
                raise InputError(f"{path!r} is not a BGEN file. Check the path, or copy the file again.")
            self._first_offset = offset + 4
            file.seek(length)
            self._flags = self._read_integer(file, 4)
            self._layout = self._flags >> 2 & 15
            if self._layout not in (1, 2):
                raise InputError(f"{path!r} is not BGEN 1.1, 1.2 or 1.3. Convert it with qctool.")
            embedded_ids = None
            if self._flags & _HAS_SAMPLE_IDS:
                file.seek(length + 12)
                embedded_ids = _parse_sample_ids(
                    self._read_bytes(file, max(offset - length - 8, 0)), self._sample_count
                )
        self.sample_path = sample_path or path
        if sample_path:
            filesystem.require_path(sample_path, "sample file")
            self.samples = sample_reader.read_samples(sample_path, plink_tables.read_bgen_samples)
            self._check_samples(sample_path, embedded_ids)
        elif embedded_ids and len(embedded_ids) == self._sample_count:
            self.samples = pl.DataFrame({"id": embedded_ids}).with_columns(is_female=pl.lit(None, pl.Boolean))
        else:
            raise InputError(
                f"{path!r} does not name its samples. Put its sample file beside it, as "
                f"{_get_adjacent_sample_path(path)!r}, or give sample_file (--sample-file)."
            )

    def _check_samples(self, sample_path: str, embedded_ids: list[str] | None) -> None:
        """Raise InputError unless the samples from `sample_path` fit the file. They may rename `embedded_ids`."""
        samples = self.samples
        hint = "It is truncated, or belongs to another file: copy the right one."
        if len(samples) != self._sample_count:
            raise InputError(
                f"{sample_path!r} has {len(samples):,} samples, and {self.path!r} has {self._sample_count:,}. {hint}"
            )
        ids = samples["id"].to_list()
        if embedded_ids and ids != embedded_ids and set(ids) == set(embedded_ids):
            raise InputError(f"{sample_path!r} has the samples of {self.path!r} in another order. {hint}")

    def _read_bytes(self, file: BinaryIO, length: int) -> bytes:
        if length > self._size:
            raise byte_ranges.make_truncation_error(self.path)
        return byte_ranges.read_exactly(file, length, self.path)

    def _read_integer(self, file: BinaryIO, byte_count: int) -> int:
        return int.from_bytes(self._read_bytes(file, byte_count), "little")

    def _read_text(self, file: BinaryIO, length_byte_count: int) -> str:
        return self._read_bytes(file, self._read_integer(file, length_byte_count)).decode(errors="replace")

    def _read_record(self, file: BinaryIO, offset: int) -> _Record:
        """Return the values of `_SCHEMA` for the record at `offset`."""
        if offset >= self._size:
            raise byte_ranges.make_truncation_error(self.path)
        file.seek(offset + 4 * (self._layout == 1))
        _, rsid, contig = (self._read_text(file, 2) for _ in range(3))
        position = self._read_integer(file, 4)
        allele_count = 2 if self._layout == 1 else self._read_integer(file, 2)
        ref, *alts = [self._read_text(file, 4) for _ in range(allele_count)] or [""]
        is_fixed_width = self._layout == 1 and not self._flags & 3
        data_length = 6 * self._sample_count if is_fixed_width else self._read_integer(file, 4)
        return contig, position, rsid, ref, ",".join(alts) or ".", offset, file.tell() + data_length - offset

    def _scan_records(self, file: BinaryIO) -> Iterator[_Record]:
        offset = self._first_offset
        for _ in range(self._variant_count):
            yield (record := self._read_record(file, offset))
            offset += record[-1]
        if offset > self._size:
            raise byte_ranges.make_truncation_error(self.path)

    def _query_records(self, file: BinaryIO, index_path: str) -> Iterator[_Record]:
        """Yield the records of the .bgi file `index_path`, which lists only the first two alleles of each."""
        mismatch_error = InputError(
            f"{index_path!r} is not the index of {self.path!r}, or one of them is truncated. Copy both again, "
            "or remove the index."
        )
        count, offset = 0, self._first_offset
        try:
            with (
                filesystem.stage_input(index_path) as local,
                closing(sqlite3.connect(f"{local.as_uri()}?immutable=1", uri=True)) as connection,
            ):
                for record in connection.execute(_INDEX_QUERY):
                    if record[-2] != offset or offset + record[-1] > self._size:
                        raise mismatch_error
                    if not count and self._read_record(file, offset)[1:4] != record[1:4]:
                        raise mismatch_error
                    yield self._read_record(file, offset) if record[4] is None else record
                    count, offset = count + 1, offset + record[-1]
        except sqlite3.DatabaseError:
            raise mismatch_error from None
        if count != self._variant_count:
            raise mismatch_error

    def read_records(self) -> Iterator[pl.DataFrame]:
        index_path = f"{self.path}.bgi"
        with byte_ranges.open_seekable(self.path) as file:
            has_index = filesystem.path_exists(index_path)
            records = self._query_records(file, index_path) if has_index else self._scan_records(file)
            while batch := list(islice(records, _BATCH_SIZE)):
                yield pl.DataFrame(batch, _SCHEMA, orient="row")

    def make_excerpt(self, addresses: np.ndarray, byte_counts: np.ndarray) -> Excerpt:
        starts, first_indices, record_indices = np.unique(addresses, return_index=True, return_inverse=True)
        header = _HEADER.pack(_HEADER.size, _HEADER.size, len(starts), self._sample_count, b"bgen")
        header += struct.pack("<I", self._flags & _ENCODING_FLAGS)
        return Excerpt(header, starts, starts + byte_counts[first_indices], record_indices, record_indices)


def find_sample_paths(paths: list[str], sample_path: str | None) -> dict[str, str | None]:
    """Map each BGEN file of `paths` to the .sample file beside it, or else to the caller's `sample_path`.

    If all have one beside them, `sample_path` replaces those: it would otherwise be ignored.
    """
    adjacent_paths = {path: _get_adjacent_sample_path(path) for path in paths}
    existing_paths = {path: each for path, each in adjacent_paths.items() if filesystem.path_exists(each)}
    if sample_path and len(existing_paths) == len(paths):
        existing_paths.clear()
    return {path: existing_paths.get(path, sample_path) for path in paths}


def _get_adjacent_sample_path(path: str) -> str:
    return f"{path.rpartition('.')[0]}.sample"


def _parse_sample_ids(content: bytes, count: int) -> list[str]:
    """Return the first `count` strings of `content`, each of which follows its length in two bytes."""
    ids, end = [], 0
    for _ in range(min(count, len(content) // 2)):
        start = end + 2
        end = start + int.from_bytes(content[end:start], "little")
        ids.append(content[start:end].decode(errors="replace"))
    return ids
