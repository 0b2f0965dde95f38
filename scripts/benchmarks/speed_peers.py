"""The XP-BLUP pipeline in GCTA and in LDAK, on a simulated cohort: two GRMs, REML and variant effects."""

from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
import pandas as pd

from hail_xpblup.runtime.resources import get_thread_count


@dataclass
class PeerRun:
    steps: dict[str, list[harness.ResourceUsage]]  # "GRMs", "REML" and "effects"
    effects: pd.Series  # of the alternate allele, by rsID

    def seconds(self, *steps: str) -> float:
        """Return the total time of `steps`, or of all steps by default."""
        return sum(usage.seconds for step in steps or self.steps for usage in self.steps[step])

    @property
    def gigabytes(self) -> float:
        return max(usage.gigabytes for step in self.steps.values() for usage in step)


def _write_inputs(prefix: Path, output_directory: Path) -> dict[str, list[str]]:
    """Write the GRM list and the headerless tables; return the options that select each class."""
    classes = {"all": [], "c1": ["--extract", f"{prefix}.c1"]}
    (output_directory / "grms").write_text("".join(f"{output_directory / name}\n" for name in classes))
    for suffix in ("pheno", "covar"):
        (output_directory / suffix).write_text(Path(f"{prefix}.{suffix}").read_text().partition("\n")[2])
    return classes


def run_gcta(program: Path, prefix: Path, output_directory: Path) -> PeerRun:
    def run_step(*arguments: object) -> harness.ResourceUsage:
        return harness.measure_command([program, "--thread-num", get_thread_count(), *arguments])

    classes = _write_inputs(prefix, output_directory)
    grms = [
        run_step("--bfile", prefix, *extract_options, "--make-grm", "--out", output_directory / name)
        for name, extract_options in classes.items()
    ]
    phenotype_options = ["--pheno", output_directory / "pheno", "--qcovar", output_directory / "covar"]
    reml = run_step(
        "--reml",
        "--mgrm",
        output_directory / "grms",
        *phenotype_options,
        "--reml-pred-rand",
        "--reml-no-lrt",
        "--out",
        output_directory / "fit",
    )
    predictions, blups, effects = (
        pd.read_csv(output_directory / "fit.indi.blp", sep=r"\s+", header=None),
        [],
        [],
    )
    for index, (name, extract_options) in enumerate(classes.items()):
        predictions[[0, 1, 2 + 2 * index, 3 + 2 * index, 6, 7]].to_csv(
            output_directory / f"{name}.blp", sep=" ", header=False, index=False
        )
        blups.append(
            run_step(
                "--bfile",
                prefix,
                *extract_options,
                "--blup-snp",
                output_directory / f"{name}.blp",
                "--out",
                output_directory / name,
            )
        )
        rows = pd.read_csv(output_directory / f"{name}.snp.blp", sep=r"\s+", header=None, index_col=0)
        effects.append(rows[2] * np.where(rows[1] == "G", 1, -1))
    return PeerRun({"GRMs": grms, "REML": [reml], "effects": blups}, effects[0].add(effects[1], fill_value=0))


def run_ldak(program: Path, prefix: Path, output_directory: Path) -> PeerRun:
    def run_step(*arguments: object) -> harness.ResourceUsage:
        return harness.measure_command([program, *arguments, "--max-threads", get_thread_count()])

    grms = [
        run_step(
            "--calc-kins-direct", output_directory / name, "--bfile", prefix, *extract_options, "--power", -1
        )
        for name, extract_options in _write_inputs(prefix, output_directory).items()
    ]
    model = ["--mgrm", output_directory / "grms", "--covar", output_directory / "covar"]
    reml = run_step("--reml", output_directory / "fit", *model, "--pheno", output_directory / "pheno")
    blup = run_step(
        "--calc-blups",
        output_directory / "fit",
        *model,
        "--remlfile",
        output_directory / "fit.reml",
        "--bfile",
        prefix,
    )
    rows = pd.read_csv(output_directory / "fit.blup", sep=r"\s+", index_col=0)
    return PeerRun(
        {"GRMs": grms, "REML": [reml], "effects": [blup]}, rows.Effect * np.where(rows.A1 == "G", 1, -1)
    )


PIPELINES = {"GCTA": run_gcta, "LDAK": run_ldak}
