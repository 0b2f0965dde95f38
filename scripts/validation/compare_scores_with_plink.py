"""Score PGEN and BGEN files, such as the test files of Hail and pgsc_calc, and compare with PLINK 2."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import hail_xpblup as xp
from hail_xpblup.formats.pgs_catalog.importer import read_scoring_file
from hail_xpblup.scoring.scores import compute_scores

TOLERANCE = 2e-4  # per square root of a variant; PLINK 2 rounds a dosage to 1/16,384
MIN_IMPUTATION_SAMPLE_COUNT = 50  # below it, PLINK 2 refuses to estimate allele frequencies


def compare_scores(path: Path, sample_path: Path | None, directory: Path) -> bool:
    """Score `path` with random weights in both programs, print the result, and return whether they agree."""

    def run_plink2(*arguments: str | Path) -> None:
        options = ["--allow-extra-chr", "--threads", "1", "--memory", "700", "--out", "a"]
        subprocess.run(["plink2", *arguments, *options], check=True, capture_output=True, cwd=directory)

    genotypes = xp.open_genotypes(path, sample_file=sample_path)
    source: list[str | Path] = ["--pfile", path.with_suffix("")]
    if path.suffix == ".bgen":  # PLINK 2 rejects the ID 0, which a file without embedded IDs may have
        names = [f"s{name}" if name.isdecimal() else name for name in genotypes.samples]
        rows = (f"{name} {name} 0\n" for name in names)
        (directory / "ids.sample").write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(rows))
        source = ["--bgen", path, "ref-first", "--sample", "ids.sample"]
    run_plink2(*source, "--set-all-var-ids", "@:#:$r:$a", "--new-id-max-allele-len", "500", "--make-pgen")
    variants = pd.read_csv(directory / "a.pvar", sep="\t", dtype=str).drop_duplicates("POS", keep=False)
    weights = pd.DataFrame(
        {
            "id": variants["ID"],
            "effect_allele": variants["ALT"],
            "effect_weight": np.random.default_rng(0).standard_normal(len(variants)),
            "other_allele": variants["REF"],
            "chr_name": variants["#CHROM"],
            "chr_position": variants["POS"],
        }
    )
    weights.to_csv(directory / "plink.txt", sep="\t", index=False)
    weights.drop(columns="id").to_csv(directory / "model.txt", sep="\t", index=False)
    imputation = ["no-mean-imputation"] if len(genotypes.samples) < MIN_IMPUTATION_SAMPLE_COUNT else []
    run_plink2("--pfile", "a", "--score", "plink.txt", "header", *imputation, "cols=scoresums")
    expected = pd.read_csv(directory / "a.sscore", sep="\t")["SCORE1_SUM"].to_numpy()

    scores = compute_scores(genotypes, {"a": read_scoring_file(str(directory / "model.txt"))}, 0, None, True)
    matched_count, difference = scores.variants["a"]["matched"], np.abs(scores.values["a"] - expected).max()
    print(f"{path.name}: {matched_count} of {len(weights)} variants, largest difference {difference:.1e}")
    return bool(matched_count == len(weights) and difference <= TOLERANCE * np.sqrt(len(weights)))


def main(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, resolve_path=True, help=".pgen or .bgen files.")
    ],
    sample_file: Annotated[Path | None, typer.Option(help="The .sample file of every .bgen file.")] = None,
) -> None:
    failed_names = []
    for path in paths:
        with tempfile.TemporaryDirectory() as directory:
            if not compare_scores(path, sample_file if path.suffix == ".bgen" else None, Path(directory)):
                failed_names.append(path.name)
    if failed_names:
        sys.exit(f"The scores differ from PLINK 2's in {', '.join(failed_names)}.")


if __name__ == "__main__":
    typer.run(main)
