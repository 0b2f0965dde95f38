"""Time importing and matching a large GWAS, and `annotate_classes`, against `hl.import_table` and a write."""

import tempfile
from pathlib import Path

import hail as hl
import harness
import numpy as np
import pandas as pd
import typer
from scipy import special
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.formats import plink
from hail_xpblup.formats.sumstats.importer import read_sumstats
from hail_xpblup.variants.classes import create_gwas_class


def write_gwas(path: Path, row_count: int) -> None:
    """Write simulated summary statistics in the GWAS Catalog's format; 1 row in 300 is significant."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for contig, rows in enumerate(np.array_split(np.arange(row_count), 20), start=1):
            z = np.where(rows % 300 == 0, 6.5, rng.standard_normal(len(rows)))
            columns = {
                "chromosome": contig,
                "base_pair_location": 1 + (rows - rows[0]) * (50_000_000 // len(rows)),
                "effect_allele": "G",
                "other_allele": "A",
                "beta": (0.01 * z).round(6),
                "standard_error": 0.01,
                "effect_allele_frequency": rng.random(len(rows)).round(4),
                "p_value": (2 * special.ndtr(-np.abs(z))).astype(np.float32),
                "rsid": [f"rs{row + 1}" for row in rows],
                "n": 400_000,
            }
            pd.DataFrame(columns).to_csv(file, sep="\t", index=False, header=contig == 1)


def write_array(gwas_path: Path, prefix: Path, variant_count: int) -> pd.DataFrame:
    """Write PLINK files of four samples at `variant_count` evenly spaced variants of the GWAS, and return those."""
    names = {"chromosome": "contig", "base_pair_location": "position", "rsid": "rsid"}
    sites = pd.read_csv(gwas_path, sep="\t", usecols=list(names)).rename(columns=names)
    variants = sites.iloc[np.linspace(0, len(sites) - 1, variant_count).astype(int)].assign(ref="A", alt="G")
    plink.write_plink(prefix, list("abcd"), variants, [np.zeros(variant_count, np.uint8)])
    return variants.astype({"contig": str, "position": float}).reset_index(drop=True)


def main(data_directory: Path, row_count: int = 5_000_000, variant_count: int = 727_000) -> None:
    """DATA_DIRECTORY caches the simulated GWAS."""
    path = data_directory / f"sumstats_{row_count}.tsv"
    if not path.exists():
        data_directory.mkdir(parents=True, exist_ok=True)
        write_gwas(path, row_count)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        variants = write_array(path, Path(directory, "array"), variant_count)
        harness.start_hail(Path(directory))
        imported_mt = hl.import_plink(*(f"{directory}/array.{suffix}" for suffix in ("bed", "bim", "fam")))
        mt = imported_mt.checkpoint(f"{directory}/array.mt")

        with Stopwatch() as baseline_time:
            hl.import_table(str(path)).write(f"{directory}/baseline.ht")
        print(f"hl.import_table and write of {row_count:,} rows: {baseline_time}", flush=True)
        with Stopwatch() as command_time:
            rule = create_gwas_class(read_sumstats(path), None, None, None, False, None)
            rule.match_variants(variants, None)
        with Stopwatch() as import_time:
            sumstats = xp.import_sumstats(path)
        with Stopwatch() as annotation_time:
            xp.annotate_classes(mt, sumstats)
        for description, time in {
            f"importing and matching {variant_count:,} variants, as `fit` does": command_time,
            "xp.import_sumstats, which also makes a Table": import_time,
            "xp.annotate_classes on a stored MatrixTable": annotation_time,
        }.items():
            print(f"{description}: {time}; {time.format_ratio(baseline_time)} times as long", flush=True)

        with Stopwatch() as pass_time:
            imported_mt.aggregate_rows(hl.agg.max(hl.len(imported_mt.rsid)))
        with Stopwatch() as annotation_time:
            xp.annotate_classes(imported_mt, sumstats)
    ratio = annotation_time.format_ratio(pass_time)
    print(f"xp.annotate_classes on hl.import_plink: {annotation_time}; {ratio} times one pass over its rows")


if __name__ == "__main__":
    typer.run(main)
