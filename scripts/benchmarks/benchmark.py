"""Run the speed benchmarks against GCTA and LDAK, and print a Markdown table row by row.

A stage's fraction of peak is its operation count (for counting alleles, bytes read) per second, divided by the
machine's peak rate, which is measured first. The page cache and Numba's cache are warm. The last column is the
maximum difference from the peer's effects, relative to the largest effect. With missing calls GCTA uses a
slightly different GRM, so a difference is expected there.
"""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import harness
import pandas as pd
import psutil
import speed_peers
import typer

from hail_xpblup.genotypes.grm import int8
from hail_xpblup.runtime.resources import get_thread_count

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
REAL_DATA = SCRIPT_DIRECTORY.parents[2] / "shared" / "data" / "1000g"
PARTS = ("fit", "missing", "further", "matrix-table", "xpbayes", "small", "score", "startup")
EXTRA_PARTS = ("gcta-missing", "inputs")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, [*cells, *[""] * (6 - len(cells))])), "|", flush=True)


def run_job(*arguments: object) -> tuple[harness.ResourceUsage, list[dict[str, Any]]]:
    """Run a function of speed_jobs.py in a subprocess; return its resource usage and its JSON reports."""
    usage = harness.measure_command([sys.executable, SCRIPT_DIRECTORY / "speed_jobs.py", *arguments])
    return usage, [json.loads(line) for line in re.findall(r"(?m)^report (.*)", usage.output)]


def read_dimensions(prefix: Path) -> tuple[int, int]:
    """Return the sample and variant counts of a PLINK fileset."""
    sample_count, variant_count = (
        len(Path(f"{prefix}.{suffix}").read_bytes().splitlines()) for suffix in ("fam", "bim")
    )
    return sample_count, variant_count


@dataclass
class SpeedBenchmark:
    scratch_directory: Path
    programs: dict[str, Path | None]
    peak_rates: dict[str, float] = field(default_factory=dict)
    peer_runs: dict[tuple[str, Path], speed_peers.PeerRun] = field(default_factory=dict)

    def print_header(self) -> None:
        """Measure the peak rates, then print them and the table's header."""
        (self.peak_rates,) = run_job("measure_peak_rates")[1]
        cpuinfo = Path("/proc/cpuinfo")
        model_match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
        rates = ", ".join(
            f"{rate / 1e9:,.0f} {'GB/s from' if resource == 'memory' else 'GOP/s in'} {resource}"
            for resource, rate in self.peak_rates.items()
        )
        memory = psutil.virtual_memory().total / 1e9
        processor = model_match[1] if model_match else platform.machine()
        print(f"{processor}, {get_thread_count()} threads, {memory:.0f} GB. Peaks: {rates}.\n")
        print_row("Job", "Time", "Memory", "Fraction of peak", "Speed-up", "Effects differ by")
        print_row(*["---"] * 6)

    def run_peer(self, name: str, prefix: Path, note: str = "") -> speed_peers.PeerRun | None:
        """Return the peer's run on `prefix`, which is cached, or None if its executable was not specified."""
        program = self.programs[name]
        if program and (name, prefix) not in self.peer_runs:
            harness.warm_page_cache(prefix)
            with tempfile.TemporaryDirectory(dir=self.scratch_directory) as output_directory:
                run = self.peer_runs[name, prefix] = speed_peers.PIPELINES[name](
                    program, prefix, Path(output_directory)
                )
            steps = ", ".join(f"{step} {run.seconds(step):.0f} s" for step in run.steps)
            size = "{:,} × {:,}".format(*read_dimensions(prefix))
            print_row(f"{name}, {size}{note}: {steps}", f"{run.seconds():.1f} s", f"{run.gigabytes:.1f} GB")
        return self.peer_runs.get((name, prefix))

    def run_timed_job(
        self,
        title: str,
        prefix: Path,
        get_arguments: Callable[[Path], list],
        baselines: dict[str, float],
        peers: dict[str, speed_peers.PeerRun | None],
    ) -> None:
        """Run a job and print its rows. `get_arguments` receives the directory for the job's effects.tsv."""
        harness.warm_page_cache(prefix)
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as output_directory:
            usage, reports = run_job(*get_arguments(Path(output_directory)))
            (path,) = Path(output_directory).rglob("effects.tsv")
            effects = pd.read_csv(path, sep="\t", comment="#", index_col="rsID").effect_weight
        measurements = {key: value for report in reports for key, value in report.items()}
        seconds = measurements.get("timed_seconds", usage.seconds - measurements.get("untimed_seconds", 0))
        ratios = ", ".join(f"**{elapsed / seconds:.1f}** × {name}" for name, elapsed in baselines.items())
        differences = ", ".join(
            f"{(effects - run.effects).abs().max(skipna=False) / run.effects.abs().max():.0e} from {name}"
            for name, run in peers.items()
            if run
        )
        print_row(f"**{title}**", f"{seconds:.1f} s", f"{usage.gigabytes:.1f} GB", "", ratios, differences)
        self.print_stages(
            [report for report in reports if "stage" in report], seconds, *read_dimensions(prefix)
        )

    def print_stages(
        self, reports: list[dict[str, Any]], seconds: float, sample_count: int, variant_count: int
    ) -> None:
        """Print the time of each stage and its fraction of the peak rate."""
        stage_seconds: dict[tuple[str, str], float] = defaultdict(float)
        minimum_seconds: dict[tuple[str, str], float] = defaultdict(float)  # at the peak rate
        for report in reports:
            name, count = report["stage"], report["total"] or variant_count
            resource, operation_count = {
                "Relationship matrix": (
                    "int8" if int8.should_quantize(sample_count, count) else "float32",
                    sample_count * sample_count * count,
                ),
                "REML": ("float32", report["flop"]),
                "Counting alleles": ("memory", sample_count * variant_count / 4),
                "Variant effects": ("float64", 2 * sample_count * variant_count),
            }.get(name, ("memory", 0))
            name += f" of {count:,} variants" if name == "Relationship matrix" else ""
            stage_seconds[name, resource] += report["seconds"]
            minimum_seconds[name, resource] += operation_count / self.peak_rates[resource]
        for (name, resource), elapsed in stage_seconds.items():
            peak_fraction = (
                f"{minimum_seconds[name, resource] / elapsed:.0%} of {resource}"
                if minimum_seconds[name, resource]
                else ""
            )
            print_row(f"&emsp;{name}", f"{elapsed:.1f} s", "", peak_fraction)
        print_row("&emsp;Other", f"{seconds - sum(stage_seconds.values()):.1f} s")

    def run_fit(
        self, title: str, prefix: Path, options: list, peers: dict, *, compare_effects: bool = True
    ) -> None:
        arguments = ["run_cli", "fit", "--genotypes", prefix, *options]
        self.run_timed_job(
            "`hail-xpblup fit`, {:,} × {:,}".format(*read_dimensions(prefix)) + title,
            prefix,
            lambda output_directory: [*arguments, "--out", output_directory / "model"],
            {name: run.seconds() for name, run in peers.items() if run},
            peers if compare_effects else {},
        )

    def run_missing_calls(self, prefix: Path, gcta_prefix: Path) -> None:
        note = ", 2% missing" if gcta_prefix == prefix else ""
        peers = {"GCTA" if note else "GCTA with none missing": self.run_peer("GCTA", gcta_prefix, note)}
        self.run_fit(", 2% missing", prefix, get_input_options(prefix), peers, compare_effects=bool(note))

    def run_xpbayes(self, prefix: Path, options: list[str], gcta_prefix: Path) -> None:
        peers = {"GCTA's XP-BLUP": self.peer_runs.get(("GCTA", gcta_prefix))}
        self.run_fit(", XP-Bayes", prefix, options, peers, compare_effects=False)

    def run_additional_trait(self, prefix: Path) -> None:
        gcta = self.run_peer("GCTA", prefix)
        baseline = {"GCTA's REML and effects": gcta.seconds("REML", "effects")} if gcta else {}
        title = "A further trait, in a running program"
        self.run_timed_job(
            title,
            prefix,
            lambda output_directory: ["fit_additional_trait", prefix, output_directory],
            baseline,
            {"GCTA": gcta},
        )

    def run_matrix_table(self, prefix: Path) -> None:
        """Time a fit from a MatrixTable. GCTA reads the cohort's PLINK files, which equal the export."""
        gcta = self.run_peer("GCTA", prefix)
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as output_directory:
            export = run_job("export_plink", prefix, output_directory)[0]
        print_row("`hl.export_plink`", f"{export.seconds:.1f} s", f"{export.gigabytes:.1f} GB")
        baseline = {"the export and GCTA": export.seconds + gcta.seconds()} if gcta else {}
        title = "`xp.xpblup` from a MatrixTable"
        self.run_timed_job(
            title,
            prefix,
            lambda output_directory: ["fit_matrix_table", prefix, output_directory],
            baseline,
            {"GCTA": gcta},
        )


def run_script(name: str, *arguments: object) -> None:
    """Run benchmark_NAME.py, which prints its own results."""
    print(flush=True)
    subprocess.run(
        [sys.executable, SCRIPT_DIRECTORY / f"benchmark_{name}.py", *map(str, arguments)], check=True
    )


def run_scoring_benchmarks(data_directory: Path, sample_count: int, variant_count: int) -> None:
    size_options = ["--sample-count", sample_count, "--variant-count", variant_count]
    for command in ("plink", "matrix"):
        run_script("score", command, data_directory, *size_options)


def get_input_options(prefix: Path) -> list[str]:
    """Return the fit's input options, with --pcs 0 because GCTA is run without principal components."""
    sample_files = ["--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar"]
    return [*sample_files, "--sumstats", f"{prefix}.gwas", "--pcs", "0"]


def main(
    data_directory: Annotated[Path, typer.Argument(help="The directory that caches the simulated cohorts.")],
    parts: Annotated[
        str, typer.Option(help=f"Also: {', '.join(EXTRA_PARTS)}; the last only writes the input files.")
    ] = ",".join(PARTS),
    gcta: Path | None = None,
    ldak: Path | None = None,
    real_data: Annotated[Path, typer.Option(help="The data directory of the startup benchmark.")] = REAL_DATA,
    sample_count: int = 8_000,
    variant_count: int = 727_000,
    small_variant_count: int = 145_000,
    c1_count: int = 2_500,
    bayes_genotypes: Annotated[Path | None, typer.Option(help="A PLINK prefix, for XP-Bayes.")] = None,
    bayes_options: Annotated[
        list[str] | None,
        typer.Option(
            "--bayes-option",
            help="An option of the fit on --bayes-genotypes, such as --pheno=FILE; repeatable.",
        ),
    ] = None,
) -> None:
    selected_parts, data_directory = set(parts.split(",")), data_directory.resolve()
    if unknown := selected_parts - {*PARTS, *EXTRA_PARTS}:
        raise typer.BadParameter(f"Unknown --parts: {', '.join(sorted(unknown))}.")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # let each program select its kernels
        os.environ.pop(name, None)

    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count, c1_count)
    small_prefix = (
        harness.simulate_cohort(data_directory, sample_count, small_variant_count, c1_count)
        if selected_parts & {"small", "inputs"}
        else prefix
    )
    missing_prefix = (
        harness.copy_with_missing_calls(prefix, 0.02)
        if selected_parts & {"missing", "gcta-missing", "inputs"}
        else prefix
    )
    with tempfile.TemporaryDirectory(dir=data_directory) as scratch_directory:
        if selected_parts & {"matrix-table", "inputs"} and not Path(f"{prefix}.mt/_SUCCESS").exists():
            run_job("import_plink", prefix, scratch_directory)
        if selected_parts == {"inputs"}:
            return
        benchmark = SpeedBenchmark(Path(scratch_directory), {"GCTA": gcta, "LDAK": ldak})
        xpbayes_options = [
            "--method",
            "xpbayes",
            *((bayes_options or []) if bayes_genotypes else get_input_options(prefix)),
        ]
        jobs = {
            "fit": lambda: benchmark.run_fit(
                "", prefix, get_input_options(prefix), {"GCTA": benchmark.run_peer("GCTA", prefix)}
            ),
            "missing": lambda: benchmark.run_missing_calls(missing_prefix, prefix),
            "gcta-missing": lambda: benchmark.run_missing_calls(missing_prefix, missing_prefix),
            "further": lambda: benchmark.run_additional_trait(prefix),
            "matrix-table": lambda: benchmark.run_matrix_table(prefix),
            "xpbayes": lambda: benchmark.run_xpbayes(bayes_genotypes or prefix, xpbayes_options, prefix),
            "small": lambda: benchmark.run_fit(
                "",
                small_prefix,
                get_input_options(small_prefix),
                {name: benchmark.run_peer(name, small_prefix) for name in benchmark.programs},
            ),
            "score": lambda: run_scoring_benchmarks(data_directory, sample_count, variant_count),
            "startup": lambda: run_script("startup", real_data),
        }
        benchmark.print_header()
        failed_parts = []
        for part in filter(selected_parts.__contains__, jobs):
            try:
                jobs[part]()
            except (SystemExit, subprocess.CalledProcessError) as error:
                # Continue, because later parts reuse the peers' runs.
                print(error, file=sys.stderr, flush=True)
                failed_parts.append(part)
    if failed_parts:
        sys.exit(f"These parts failed: {', '.join(failed_parts)}.")


if __name__ == "__main__":
    typer.run(main)
