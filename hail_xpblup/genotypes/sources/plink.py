"""Opening a PLINK 1 file set as genotypes."""

import numpy as np

from ...errors import InputError
from ...formats import plink, plink_tables
from ...formats.text import truncation
from ...runtime import filesystem
from ..packed.encoding import PackedLayout
from ..packed.local_store import LocalStore
from .base import SampleIndex
from .indexed.pgen_file import check_bed_padding
from .stored import StoredGenotypes

_SAMPLED_ROW_COUNT = 1024


def open_plink(prefix: str) -> StoredGenotypes:
    """Memory-map a .bed file, with the samples of its .fam and the variants of its .bim."""
    for extension in ("fam", "bim"):
        filesystem.require_path(f"{prefix}.{extension}", "PLINK file")
    with filesystem.stage_input(f"{prefix}.fam") as local:
        sample_ids = plink_tables.read_fam_sample_ids(local)
    with filesystem.stage_input(f"{prefix}.bim") as local:
        variants = plink_tables.read_bim(local)
    layout = PackedLayout(len(sample_ids), 2)

    filesystem.require_path(f"{prefix}.bed", "PLINK file")
    with filesystem.stage_input(f"{prefix}.bed") as local:
        expected_size = 3 + len(variants) * layout.row_bytes
        if local.stat().st_size != expected_size:
            raise InputError(
                f"{prefix}.bed has {local.stat().st_size:,} bytes, but {len(sample_ids):,} samples "
                f"by {len(variants):,} variants take {expected_size:,}. "
                "It is truncated, or does not belong with its .bim and .fam."
            )
        content = np.memmap(local, np.uint8, "r")
    if bytes(content[:3]) != plink.MAGIC:
        raise InputError(
            f"{prefix}.bed is not a variant-major .bed file. Rewrite it with `plink2 --make-bed`."
        )
    rows = content[3:].reshape(len(variants), -1)
    check_bed_padding(rows[:: 1 + len(rows) // _SAMPLED_ROW_COUNT, -1], len(sample_ids), prefix)
    sample_index = SampleIndex.from_file(sample_ids, f"{prefix}.fam")
    return StoredGenotypes(sample_index, None, variants, LocalStore(rows, layout))


def check_file_ends(path: str) -> str:
    """Raise InputError if the text file `path` is truncated, and return its `truncation.detect_compression`."""
    size = filesystem.get_file_size(path)
    length = min(size, truncation.END_BYTE_COUNT)
    start, end = (filesystem.read_bytes(path, offset, length) for offset in (0, size - length))
    truncation.check_truncation(path, size, start, end)
    return truncation.detect_compression(start)
