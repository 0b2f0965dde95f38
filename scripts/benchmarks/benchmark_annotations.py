"""Measure the CPU time and memory of reading 200 annotations, against those of pandas parsing the same files."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import typer

from hail_xpblup.fitting.annotations import read_annotations

BOOLEAN_COUNT, CONTINUOUS_COUNT, CONTIG_COUNT = 180, 20, 4


def main(variant_count: int = 200_000) -> None:
    """Write an .annot file for each chromosome, and print the costs of reading them."""
    rng, indices = np.random.default_rng(0), np.arange(variant_count)
    variants = pd.DataFrame(
        {"contig": (1 + indices * CONTIG_COUNT // variant_count).astype(str), "ref": "A", "alt": "G"}
    )
    variants = variants.assign(position=1.0 + 10 * indices, rsid=[f"rs{i}" for i in indices])
    with tempfile.TemporaryDirectory() as directory:
        for contig, rows in variants.groupby("contig"):
            columns = {
                "CHR": rows["contig"].tolist(),
                "BP": rows["position"].to_numpy(int),
                "SNP": rows["rsid"].tolist(),
            }
            columns |= {
                f"flag{i}": (rng.random(len(rows)) < 0.1).astype(np.int8) for i in range(BOOLEAN_COUNT)
            }
            columns |= {f"value{i}": rng.standard_normal(len(rows)) for i in range(CONTINUOUS_COUNT)}
            pl.DataFrame(columns).write_csv(f"{directory}/{contig}.annot", separator="\t", float_precision=4)
        start = time.process_time()
        for path in Path(directory).iterdir():
            pd.read_csv(path, sep="\t")
        pandas_seconds, start = time.process_time() - start, time.process_time()
        matrix = read_annotations(f"{directory}/*.annot", variants, None)
        seconds = time.process_time() - start
        tracemalloc.start()
        read_annotations(f"{directory}/*.annot", variants, None)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    print(f"{seconds:.1f} CPU seconds, {seconds / pandas_seconds:.1f} times that of pandas.read_csv")
    print(f"Peak memory in Python and NumPy: {peak_bytes / matrix.codes.size:.1f} bytes a value")


if __name__ == "__main__":
    typer.run(main)
