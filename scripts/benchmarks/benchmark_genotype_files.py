"""Time the pass over PGEN and BGEN files against PLINK 2, and measure how its time and memory grow."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pgenlib
import typer
from stopwatch import Stopwatch

import hail_xpblup as xp
from hail_xpblup.formats.pgs_catalog.importer import read_scoring_file
from hail_xpblup.runtime.resources import get_thread_count
from hail_xpblup.scoring.scores import compute_scores

app = typer.Typer(help=__doc__)

# The name of each file, and the options with which PLINK 2 exports it.
_BGEN_FORMATS = {"8bit_zlib.bgen": ["bgen-1.2", "bits=8"], "16bit_zstd.bgen": ["bgen-1.3"]}
_FILE_NAMES = ["calls.pgen", "dosages.pgen", *_BGEN_FORMATS]
_TEMPLATE_COUNT = 100  # each variant is one of these, rotated


def run_plink2(*arguments: object) -> None:
    command = ["plink2", *map(str, arguments), "--threads", str(get_thread_count()), "--memory", "2000"]
    subprocess.run(command, check=True, capture_output=True)


def simulate_files(data_directory: Path, sample_count: int, variant_count: int) -> Path:
    """Write weights and `_FILE_NAMES`, with a third of the dosages fractional and 1% of the calls missing."""
    directory = data_directory / f"imputed_n{sample_count}_m{variant_count}"
    if (directory / "weights.txt").exists():
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    prefix = directory / "dosages"
    rng, numbers = np.random.default_rng(0), np.arange(1, variant_count + 1)
    variants = pd.DataFrame({"#CHROM": 1, "POS": 100 * numbers, "ID": [f"rs{number}" for number in numbers]})
    calls = rng.binomial(2, rng.uniform(0.01, 0.5, (_TEMPLATE_COUNT, 1)), (_TEMPLATE_COUNT, sample_count))
    errors = np.where(rng.random(calls.shape) < 1 / 3, rng.normal(0, 0.1, calls.shape), 0)
    dosages = np.minimum(np.abs(calls + errors), 4 - calls - errors).round(3)
    templates = {
        "dosages": dosages,
        "calls": np.where(rng.random(calls.shape) < 0.01, -9, calls).astype(np.int8),
    }
    for name, rows in templates.items():
        variants.assign(REF="A", ALT="G").to_csv(directory / f"{name}.pvar", sep="\t", index=False)
        (directory / f"{name}.psam").write_text("#IID\n" + "".join(f"s{i}\n" for i in range(sample_count)))
        path, has_dosages = bytes(directory / f"{name}.pgen"), name == "dosages"
        with pgenlib.PgenWriter(
            path, sample_count, variant_count, False, dosage_present=has_dosages
        ) as writer:
            append = writer.append_dosages if has_dosages else writer.append_biallelic
            for number in numbers:
                append(np.roll(rows[number % _TEMPLATE_COUNT], rng.integers(sample_count)))
    for name, options in _BGEN_FORMATS.items():
        run_plink2(
            "--pfile",
            prefix,
            "--export",
            *options,
            "ref-first",
            "id-paste=iid",
            "--out",
            directory / Path(name).stem,
        )
    weights = rng.normal(0, 0.01, variant_count)
    table = pd.DataFrame({"rsID": variants["ID"], "effect_allele": "G", "effect_weight": weights})
    table.assign(other_allele="A").to_csv(directory / "weights.txt", sep="\t", index=False)
    return directory


def score_file(path: Path, weights_path: Path, **options: object) -> np.ndarray:
    """Open the genotypes at `path`, and return their scores."""
    models = {"weights": read_scoring_file(str(weights_path))}
    return compute_scores(xp.open_genotypes(path, **options), models, 0.75, None).values["weights"].to_numpy()


def time_function(function: Callable[..., object], *arguments: object, **options: object) -> Stopwatch:
    with Stopwatch() as stopwatch:
        function(*arguments, **options)
    return stopwatch


@app.command()
def plink(data_directory: Path, sample_count: int = 20_000, variant_count: int = 10_000) -> None:
    """Compare with `plink2 --score`, from opening the files to the scores. DATA_DIRECTORY caches the files."""
    directory = simulate_files(data_directory, sample_count, variant_count)
    weights_path = directory / "weights.txt"
    score_file(directory / _FILE_NAMES[0], weights_path)  # imports the modules
    with tempfile.TemporaryDirectory(dir=data_directory) as output_directory:
        few_weights_path = Path(output_directory, "few.txt")
        pd.read_csv(weights_path, sep="\t").sample(100, random_state=0).to_csv(
            few_weights_path, sep="\t", index=False
        )
        for path in (directory / name for name in _FILE_NAMES):
            prefix = path.with_suffix("")
            source = ["--pfile", prefix] if path.suffix == ".pgen" else ["--bgen", path, "ref-first"]
            options = [
                "--score",
                weights_path,
                "header",
                "cols=scoresums",
                "--out",
                f"{output_directory}/plink",
            ]
            plink_time = time_function(run_plink2, *source, *options)
            with Stopwatch() as score_time:
                actual = score_file(path, weights_path)
            expected = pd.read_csv(f"{output_directory}/plink.sscore", sep="\t")["SCORE1_SUM"]
            error = np.abs(actual - expected).max() / expected.std()
            print(f"{path.name}: plink2 --score {plink_time}; scoring {score_time}")
            print(f"  {score_time.format_ratio(plink_time)} times as long; maximum difference {error:.0e} SD")
            keep = xp.open_genotypes(path).samples[::100]
            for description, stopwatch in {
                "100 variants": time_function(score_file, path, few_weights_path),
                "a hundredth of the samples": time_function(score_file, path, weights_path, keep=keep),
                "prepare": time_function(xp.prepare, path),
            }.items():
                print(f"  {description}: {stopwatch.format_ratio(score_time)} times the scoring", flush=True)


@app.command()
def scaling(data_directory: Path, sample_count: int = 4_000, variant_count: int = 3_000) -> None:
    """Measure scoring at a base size, with ten times the samples, and with ten times the variants."""
    sizes = [
        (sample_count, variant_count),
        (10 * sample_count, variant_count),
        (sample_count, 10 * variant_count),
    ]
    directories = [simulate_files(data_directory, *size) for size in sizes]
    score_file(directories[0] / _FILE_NAMES[0], directories[0] / "weights.txt")  # imports the modules
    for name in ("dosages.pgen", "8bit_zlib.bgen"):
        times = [
            time_function(score_file, directory / name, directory / "weights.txt")
            for directory in directories
        ]
        for size, directory, stopwatch in zip(sizes, directories, times, strict=True):
            with tempfile.TemporaryDirectory(dir=data_directory) as output_directory:
                options = ["--model", directory / "weights.txt", "--out", f"{output_directory}/scores.tsv"]
                usage = harness.measure_command(
                    [*harness.XPBLUP, "score", "--genotypes", directory / name, *options]
                )
            print(
                f"{name}, {size[0]:,} samples by {size[1]:,} variants: {stopwatch}; {stopwatch.format_ratio(times[0])} "
                f"times the first; peak memory of the command {usage.gigabytes:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    app()
