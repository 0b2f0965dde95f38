"""A PLINK file set: .pgen or .bed, with .pvar or .bim, and .psam or .fam.

pgenlib decodes the records. The header is also parsed here, for the byte ranges that a remote file is read by.
"""

import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ....errors import InputError
from ....formats import plink_tables
from ....runtime import byte_ranges, filesystem
from .genotype_file import Excerpt, GenotypeFile, SampleFileReader

_MAGIC = b"\x6c\x1b"
_HEADER = struct.Struct("<2sBIIB")  # magic, storage mode, variant count, sample count, format flags
_BED_MODE, _VARIABLE_WIDTH_MODES = 0x01, (0x10, 0x11)
_DOSAGE_BYTES_BY_FIXED_MODE = {0x01: 0, 0x02: 0, 0x03: 2, 0x04: 4}
_BLOCK_SIZE = 2**16
# Bits of a record's type.
_LD_MASK, _LD_COMPRESSED, _MULTIALLELIC, _DOSAGE_MASK = 0x06, 0x02, 0x08, 0x60
_TRUSTED_REFERENCES, _WIDEST_INDEX = 0x40, 0x07  # format flags
_SAMPLED_ROW_COUNT = 64


@dataclass
class _RecordIndex:
    mode: int
    sample_count: int
    types: np.ndarray
    offsets: np.ndarray  # of each record, and of the end of the last


class PgenFile(GenotypeFile):
    def __init__(self, path: str, sample_reader: SampleFileReader) -> None:
        self.path, (prefix, _, extension) = path, path.rpartition(".")
        filesystem.require_path(path, "PLINK file")
        is_bed = extension == "bed"
        self.sample_path = _find_companion(prefix, [".fam"] if is_bed else [".psam", ".fam"])
        self._variant_path = _find_companion(prefix, [".bim"] if is_bed else [".pvar", ".pvar.zst", ".bim"])
        self.samples = sample_reader.read_samples(self.sample_path, plink_tables.read_psam)
        if is_bed:  # as for one .bed file, which is mapped as it is
            self.samples = self.samples.with_columns(is_female=pl.lit(None, pl.Boolean))
        index = _read_index(path, len(self.samples))
        if index.sample_count != len(self.samples):
            problem = f"{len(self.samples):,} samples, and {path!r} has {index.sample_count:,}"
            raise _make_mismatch_error(self.sample_path, problem)
        self._variant_count = len(index.types)
        self._multiallelic_indices = np.flatnonzero(index.types & _MULTIALLELIC)
        self.has_dosages = bool(
            (index.types & _DOSAGE_MASK).any() or _DOSAGE_BYTES_BY_FIXED_MODE.get(index.mode)
        )
        if index.mode == _BED_MODE and self._variant_count:
            with byte_ranges.open_seekable(path) as file:
                ends = index.offsets[1 :: 1 + self._variant_count // _SAMPLED_ROW_COUNT].tolist()
                last_bytes = [file.read(1)[0] for end in ends if file.seek(end - 1)]
            check_bed_padding(np.array(last_bytes), len(self.samples), prefix)

    def read_records(self) -> Iterator[pl.DataFrame]:
        allele_counts, count = [np.zeros(1, np.uint16)], 0
        with filesystem.stage_input(self._variant_path) as local:
            self.header_lines, batches = plink_tables.read_pvar(local)
            for records in batches:
                counts = records["alts"].str.count_matches(",", literal=True) + 2
                allele_counts.append(counts.to_numpy().astype(np.uint16))
                yield records.with_columns(address=pl.int_range(count, count + len(records)), byte_count=0)
                count += len(records)
        if count != self._variant_count:
            problem = f"{count:,} variants, and {self.path!r} has {self._variant_count:,}"
            raise _make_mismatch_error(self._variant_path, problem)
        all_counts = np.concatenate(allele_counts)
        if (all_counts[1 + self._multiallelic_indices] == 2).any():
            raise _make_mismatch_error(self._variant_path, f"two alleles where {self.path!r} has more")
        if all_counts.max() > 2:
            self.allele_offsets = np.cumsum(all_counts, dtype=np.uintp)

    def make_excerpt(self, addresses: np.ndarray, byte_counts: np.ndarray) -> Excerpt:
        index = _read_cached_index(self)
        # An LD-compressed record lists its differences from the last record that is not.
        bases = addresses.copy()
        while (is_compressed := index.types[bases] & _LD_MASK == _LD_COMPRESSED).any():
            bases -= is_compressed
        records = np.union1d(addresses, bases)
        starts, ends = index.offsets[records], index.offsets[records + 1]
        if index.mode == _BED_MODE:
            header = _MAGIC + bytes([_BED_MODE])
        elif index.mode in _DOSAGE_BYTES_BY_FIXED_MODE:
            header = _HEADER.pack(_MAGIC, index.mode, len(records), index.sample_count, _TRUSTED_REFERENCES)
        else:
            assert len(records) <= _BLOCK_SIZE
            flags = _TRUSTED_REFERENCES | _WIDEST_INDEX
            header = _HEADER.pack(_MAGIC, _VARIABLE_WIDTH_MODES[0], len(records), index.sample_count, flags)
            body = index.types[records].tobytes() + (ends - starts).astype("<u4").tobytes()
            header += struct.pack("<Q", len(header) + 8 + len(body)) + body
        allele_offsets = None
        if self.allele_offsets is not None:
            allele_counts = self.allele_offsets[records + 1] - self.allele_offsets[records]
            allele_offsets = np.cumsum([0, *allele_counts.tolist()], dtype=np.uintp)
        record_indices, base_indices = np.searchsorted(records, [addresses, bases])
        return Excerpt(header, starts, ends, record_indices, base_indices, allele_offsets)


def _find_companion(prefix: str, extensions: list[str]) -> str:
    """Return the first existing path of `prefix` with one of `extensions`, or raise InputError."""
    paths = [prefix + extension for extension in extensions]
    path = next((path for path in paths if filesystem.path_exists(path)), paths[0])
    filesystem.require_path(path, "PLINK file")
    return path


def _make_mismatch_error(path: str, content: str) -> InputError:
    return InputError(
        f"{path!r} has {content}. One of the two is truncated, or they do not belong together: copy both again."
    )


def check_bed_padding(last_bytes: np.ndarray, sample_count: int, prefix: str) -> None:
    """Raise InputError if `last_bytes`, of some rows of a .bed file, hold calls of more than `sample_count` samples.

    Losing up to three .fam rows keeps the size valid. PLINK and Hail pad a row with zeros; other programs may
    use another code, but only real calls vary.
    """
    if sample_count % 4 and len(np.unique(last_bytes >> 2 * (sample_count % 4))) > 1:
        raise InputError(
            f"{prefix}.bed has calls of more samples than the {sample_count:,} in {prefix}.fam. "
            "The .fam is truncated, or does not belong with it: copy the three files again."
        )


@functools.lru_cache(maxsize=2)  # a pass reads the files in order
def _read_cached_index(file: PgenFile) -> _RecordIndex:
    return _read_index(file.path, len(file.samples))


def _read_index(path: str, bed_sample_count: int) -> _RecordIndex:
    """Return the types and offsets of the records of `path`. A .bed file does not state its sample count."""
    size = filesystem.get_file_size(path)
    with byte_ranges.open_seekable(path) as file:

        def read_array(dtype: type | str, count: int) -> np.ndarray:
            return np.frombuffer(
                byte_ranges.read_exactly(file, count * np.dtype(dtype).itemsize, path), dtype
            )

        start = byte_ranges.read_exactly(file, 3, path)
        mode = start[2]
        if start[:2] != _MAGIC or mode not in (*_DOSAGE_BYTES_BY_FIXED_MODE, *_VARIABLE_WIDTH_MODES):
            raise InputError(
                f"{path!r} is neither a variant-major .bed file nor a .pgen file that holds its own index. "
                "Rewrite it with `plink2 --make-pgen`."
            )
        if mode == _BED_MODE:
            sample_count, variant_count, flags = bed_sample_count, (size - 3) // -(-bed_sample_count // 4), 0
        else:
            *_, variant_count, sample_count, flags = _HEADER.unpack(start + read_array("u1", 9).tobytes())
        if variant_count > size:
            raise byte_ranges.make_truncation_error(path)
        has_reference_flags = flags >> 6 == 3
        types, lengths = np.zeros(variant_count, np.uint8), np.zeros(variant_count + 1, np.int64)
        if mode in _DOSAGE_BYTES_BY_FIXED_MODE:
            lengths[0] = file.tell() + has_reference_flags * -(-variant_count // 8)
            lengths[1:] = -(-sample_count // 4) + _DOSAGE_BYTES_BY_FIXED_MODE[mode] * sample_count
        elif variant_count:
            lengths[0] = read_array("<u8", -(-variant_count // _BLOCK_SIZE))[0]
            for first in range(0, variant_count, _BLOCK_SIZE):
                count, width = min(_BLOCK_SIZE, variant_count - first), 1 + (flags & 3)
                if flags & 4:
                    types[first : first + count] = read_array("u1", count)
                else:
                    pairs = read_array("u1", -(-count // 2))
                    types[first : first + count] = np.column_stack([pairs & 15, pairs >> 4]).ravel()[:count]
                digits = read_array("u1", count * width).reshape(count, width)
                lengths[1 + first : 1 + first + count] = digits @ 256 ** np.arange(width)
                read_array("u1", count * (flags >> 4 & 3) + has_reference_flags * -(-count // 8))
    offsets = np.cumsum(lengths)
    if offsets[-1] > size or (mode == _BED_MODE and offsets[-1] != size):
        raise InputError(
            f"{path!r} has {size:,} bytes, which is too few for its variants of {sample_count:,} samples. "
            "It is truncated, or does not belong with its other files: copy them again."
        )
    if (types[::_BLOCK_SIZE] & _LD_MASK == _LD_COMPRESSED).any():
        raise InputError(f"{path!r} is damaged: its index is not valid. Download or copy it again.")
    return _RecordIndex(mode, sample_count, types, offsets)
