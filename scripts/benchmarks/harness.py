"""Utilities for the benchmarks: simulated cohorts, and the time and memory of a process tree."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy import special

from hail_xpblup.formats import plink
from hail_xpblup.genotypes.packed.encoding import pack_calls

XPBLUP = [sys.executable, "-m", "hail_xpblup"]
_LD_BLOCK_SIZE, _FOUNDER_COUNT = 25, 16


@dataclass
class ResourceUsage:
    seconds: float
    gigabytes: float  # peak resident memory of the process tree, including mapped files
    finished: bool = True
    output: str = ""

    def __str__(self) -> str:
        return f"{'' if self.finished else 'over '}{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


def measure_command(
    command: Sequence[object], *, timeout: float = np.inf, environment: Mapping[str, str] = os.environ
) -> ResourceUsage:
    """Run `command` and return its time, memory and output. Kill it after `timeout` seconds."""
    start, peak_bytes = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None and time.monotonic() - start < timeout:
            with suppress(psutil.Error):
                peak_bytes = max(
                    peak_bytes,
                    sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]),
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds, finished = time.monotonic() - start, process.poll() is not None
        for running_process in [] if finished else [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                running_process.kill()
        log.seek(0)
        output = log.read()
    if finished and process.returncode:
        sys.exit(f"{command[0]} failed:\n{output[-3000:]}")
    return ResourceUsage(seconds, peak_bytes / 1e9, finished, output)


def simulate_cohort(
    directory: Path, sample_count: int, variant_count: int, c1_count: int = 2_500, seed: int = 0
) -> Path:
    """Write PLINK files with LD and two subpopulations, plus .pheno, .covar, .c1 and .gwas; return the prefix.

    C1 explains half of the trait's variance, and all variants another fifth. Existing files are reused.
    """
    prefix = directory / f"n{sample_count}_m{variant_count}_c{c1_count}_s{seed}"
    if prefix.with_suffix(".gwas").exists():
        return prefix
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    in_c1 = np.isin(np.arange(variant_count), rng.choice(variant_count, c1_count, replace=False))
    effects = rng.normal(0, np.sqrt(0.2 / variant_count + in_c1 * 0.5 / c1_count))
    genetic_values, in_second_population = np.zeros(sample_count), np.arange(sample_count) % 5 == 0

    def generate_blocks() -> Iterator[np.ndarray]:
        for start in range(0, variant_count, _LD_BLOCK_SIZE):
            size = min(_LD_BLOCK_SIZE, variant_count - start)
            founders = rng.random((size, _FOUNDER_COUNT)).argsort(axis=1) < rng.integers(
                1, _FOUNDER_COUNT // 2 + 1, (size, 1)
            )
            pairs = (founders[:, :, None].astype(np.int8) + founders[:, None, :]).reshape(size, -1)
            # The second subpopulation has a higher frequency of the first founder haplotype.
            haplotypes = np.where(
                in_second_population & (rng.random((2, sample_count)) < 0.15),
                0,
                rng.integers(0, _FOUNDER_COUNT, (2, sample_count)),
            )
            pair_indices, frequencies = haplotypes[0] * _FOUNDER_COUNT + haplotypes[1], founders.mean(axis=1)
            genetic_values[:] += (
                effects[start : start + size] / np.sqrt(2 * frequencies * (1 - frequencies)) @ pairs
            )[pair_indices]
            yield pack_calls(pairs.take(pair_indices, axis=1))

    variants_per_contig = -(-variant_count // 22)
    variants = pd.DataFrame(
        {
            "contig": (1 + np.arange(variant_count) // variants_per_contig).astype(str),
            "position": 1
            + np.arange(variant_count) % variants_per_contig * (40_000_000 // variants_per_contig),
            "ref": "A",
            "alt": "G",
            "rsid": [f"rs{j + 1}" for j in range(variant_count)],
        }
    )
    sample_ids = [f"p{i}" for i in range(sample_count)]
    plink.write_plink(prefix, sample_ids, variants, generate_blocks())
    age, female = rng.integers(30, 80, sample_count), rng.integers(0, 2, sample_count)
    trait = (
        genetic_values
        - genetic_values.mean()
        + 0.02 * age
        + 0.2 * female
        + rng.normal(0, np.sqrt(0.3), sample_count)
    )
    for suffix, columns in ((".pheno", {"trait": trait}), (".covar", {"age": age, "female": female})):
        pd.DataFrame({"FID": sample_ids, "IID": sample_ids, **columns}).to_csv(
            prefix.with_suffix(suffix), sep="\t", index=False
        )
    variants.rsid[in_c1].to_csv(prefix.with_suffix(".c1"), index=False, header=False)
    p_values = np.where(
        in_c1, 5e-8 * 10 ** -rng.exponential(4, variant_count), rng.uniform(5e-8, 1, variant_count)
    )
    gwas = variants.rename(
        columns={"contig": "CHR", "position": "POS", "ref": "A2", "alt": "A1", "rsid": "SNP"}
    )
    # Outside C1 the statistics are noise, which approximates a GWAS of independent samples.
    z = np.sign(np.where(in_c1, effects, rng.normal(size=variant_count))) * -special.ndtri(p_values / 2)
    gwas = gwas.assign(N=80_000, AF1=0.3, BETA=0.01 * z, SE=0.01, P=p_values)
    gwas.to_csv(prefix.with_suffix(".gwas"), sep="\t", index=False, float_format="%.5g")
    return prefix


def copy_with_missing_calls(prefix: Path, missing_rate: float) -> Path:
    """Copy a simulated cohort with calls missing at random, and return the prefix. Existing files are reused."""
    output_prefix = prefix.with_name(f"{prefix.name}_missing{100 * missing_rate:.0f}")
    if output_prefix.with_suffix(".gwas").exists():
        return output_prefix
    rng, chunk_bytes = np.random.default_rng(0), 2**22
    # Each chunk of the file uses a random window of one long pattern, in which 1 is the missing code.
    pattern = pack_calls(np.where(rng.random((1, 16 * chunk_bytes), np.float32) < missing_rate, -1, 2))[0]
    with (
        prefix.with_suffix(".bed").open("rb") as source,
        output_prefix.with_suffix(".bed").open("wb") as target,
    ):
        target.write(source.read(len(plink.MAGIC)))
        while len(calls := np.frombuffer(source.read(chunk_bytes), np.uint8)):
            missing_codes = pattern[rng.integers(3 * chunk_bytes) :][: len(calls)]
            target.write((calls & ~(3 * missing_codes) | missing_codes).tobytes())
    for suffix in (".bim", ".fam", ".pheno", ".covar", ".c1", ".gwas"):
        shutil.copyfile(prefix.with_suffix(suffix), output_prefix.with_suffix(suffix))
    return output_prefix


def warm_page_cache(prefix: Path) -> None:
    """Read the .bed file into the page cache, so that no program is timed on a cold cache."""
    with open(f"{prefix}.bed", "rb") as file:
        while file.read(2**22):
            pass


def measure_fit(prefix: Path, output_directory: Path, *options: object) -> ResourceUsage:
    """Measure `hail-xpblup fit` on a simulated cohort, with C1 from the .c1 file.

    The fit has no principal components, because the peers that it is compared with have none.
    """
    inputs = ["--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar", "--snplist", f"{prefix}.c1"]
    output = ["--out", output_directory]
    return measure_command([*XPBLUP, "fit", "--genotypes", prefix, *inputs, "--pcs", 0, *output, *options])


def read_phenotypes(prefix: Path | str) -> tuple[pd.Series, pd.DataFrame]:
    """Return the trait and the covariates of a simulated cohort, indexed by sample ID."""
    phenotypes, covariates = (
        pd.read_csv(f"{prefix}.{suffix}", sep="\t", index_col="IID") for suffix in ("pheno", "covar")
    )
    return phenotypes["trait"], covariates[["age", "female"]]


def ensure_matrix_table(prefix: Path | str, partition_count: int | None = None) -> str:
    """Import the PLINK files to PREFIX.mt unless it exists, and return that path. Hail must be running."""
    import hail as hl

    path = f"{prefix}.mt"
    if not Path(path, "_SUCCESS").exists():
        files = (f"{prefix}.{suffix}" for suffix in ("bed", "bim", "fam"))
        hl.import_plink(*files, n_partitions=partition_count).write(path, overwrite=True)
    return path


def start_hail(directory: Path) -> None:
    """Start Hail on the cluster in Spark's defaults, or else locally, with scratch files in `directory`."""
    import hail_xpblup as xp

    spark_conf = {
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    xp.init(
        quiet=True,
        log=str(directory / "hail.log"),
        tmp_dir=str(directory),
        spark_conf=spark_conf,
    )
