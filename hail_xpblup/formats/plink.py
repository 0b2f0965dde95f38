"""Writing PLINK files, for simulated genotypes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

MAGIC = b"\x6c\x1b\x01"  # a .bed file with one row for each variant


def write_plink(
    prefix: str | Path, sample_ids: Sequence[str], variants: pd.DataFrame, packed_rows: Iterable[np.ndarray]
) -> None:
    """Write a .bed, .bim and .fam file. `packed_rows` has the 2-bit calls of `variants`, in any number of chunks."""
    Path(f"{prefix}.fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in sample_ids))
    bim = variants.assign(centimorgans=0, position=variants["position"].astype(int))
    columns = ["contig", "rsid", "centimorgans", "position", "alt", "ref"]
    bim.to_csv(f"{prefix}.bim", sep="\t", columns=columns, header=False, index=False, na_rep=".")
    with open(f"{prefix}.bed", "wb") as bed:
        bed.write(MAGIC)
        for chunk in packed_rows:
            bed.write(chunk.tobytes())
