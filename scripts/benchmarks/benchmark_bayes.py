"""Benchmark XP-Bayes as a whole command: against LDAK, on a loopback cluster, and its growth with size."""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import harness
import loopback_cluster
import numpy as np
import pandas as pd
import psutil
import typer

from hail_xpblup.genotypes.sources.plink import open_plink
from hail_xpblup.runtime.resources import get_thread_count
from hail_xpblup.stats.mixture.active_set import MAX_CAPACITY
from hail_xpblup.stats.regression import Regression

app = typer.Typer(help="DATA_DIRECTORY caches the simulated cohorts. A size is written SAMPLESxVARIANTS.")

TEST_SAMPLE_COUNT = 2_000
BIOBANK_SHAPE = 400_000, 10_000_000


@dataclass
class Dataset:
    """A simulated cohort whose first `sample_count` samples are for training."""

    prefix: Path
    sample_count: int
    variant_count: int

    @classmethod
    def simulate(cls, data_directory: Path, size: str) -> "Dataset":
        sample_count, variant_count = map(int, size.split("x"))
        prefix = harness.simulate_cohort(
            data_directory.resolve(), sample_count + TEST_SAMPLE_COUNT, variant_count, variant_count // 58
        )
        sample_ids = [f"p{i}" for i in range(sample_count)]
        prefix.with_suffix(".keep").write_text("".join(f"{name} {name}\n" for name in sample_ids))
        return cls(prefix, sample_count, variant_count)

    def list_selection_options(self) -> list[object]:
        return ["--genotypes", self.prefix, "--keep", f"{self.prefix}.keep"]

    def ensure_cohort(self) -> Path:
        """Return a saved cohort of the training samples, whose files the executors read."""
        if not (path := self.prefix.with_suffix(".cohort")).exists():
            harness.measure_command(
                [*harness.XPBLUP, "prepare", *self.list_selection_options(), "--out", path]
            )
        return path

    def list_fit_arguments(
        self, output_directory: Path, *, from_cohort: bool, method: str = "xpbayes"
    ) -> list:
        genotypes = ["--genotypes", self.ensure_cohort()] if from_cohort else self.list_selection_options()
        inputs = ["--pheno", f"{self.prefix}.pheno", "--covar", f"{self.prefix}.covar"]
        return ["fit", "--method", method, *genotypes, *inputs, "--out", output_directory]

    def measure_r2(self, effects: pd.Series) -> float:
        """Return the test samples' R² beyond the covariates, for `effects` of the alternate allele by rsID."""
        genotypes, test = open_plink(str(self.prefix)), slice(self.sample_count, None)
        weights = genotypes.variants["rsid"].map(effects).fillna(0).to_numpy()[:, None]
        scores = genotypes.store.multiply(np.tile(np.float32([0, 1, 2]), (len(weights), 1)), weights)[test, 0]
        y, covariates = harness.read_phenotypes(self.prefix)
        regression = Regression(covariates.to_numpy(float)[test])
        return np.corrcoef(*map(regression.compute_residuals, (scores, y.to_numpy()[test])))[0, 1] ** 2


def read_effects(model_directory: Path) -> pd.Series:
    return pd.read_csv(model_directory / "effects.tsv", sep="\t", comment="#", index_col="rsID")[
        "effect_weight"
    ]


@dataclass
class FitRun:
    seconds: float
    python_gigabytes: float  # the peak resident memory of the driver's Python process
    jvm_gigabytes: float
    spark_seconds: dict[str, float]  # in the distributed stages, by kind
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, driver: Python {self.python_gigabytes:.2f} GB, JVM {self.jvm_gigabytes:.2f} GB"


def run_fit(
    arguments: list,
    environment: Mapping[str, str] = os.environ,
    *,
    memory_limit: int = resource.RLIM_INFINITY,
    on_poll: Callable[[psutil.Process, str], None] | None = None,
) -> FitRun:
    """Run the command line under `ulimit -m`. Call `on_poll` with its process and output while it runs."""
    start, peak_bytes = time.monotonic(), defaultdict(int)
    with tempfile.NamedTemporaryFile("w") as log:
        process = psutil.Popen(
            list(map(str, [sys.executable, __file__, "job", *arguments])),
            stdout=log,
            stderr=subprocess.STDOUT,
            env=environment,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_RSS, (memory_limit, memory_limit)),
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                for member in [process, *process.children(recursive=True)]:
                    name = "python" if member == process else member.name()
                    peak_bytes[name] = max(peak_bytes[name], member.memory_info().rss)
                if on_poll:
                    on_poll(process, Path(log.name).read_text())
            time.sleep(0.5)
        output = Path(log.name).read_text()
    if process.returncode > 0:
        sys.exit(f"The fit failed:\n{output[-3000:]}")
    spark_seconds: dict[str, float] = defaultdict(float)
    for name, seconds in re.findall(r"(?m)^stage (\w+) ([\d.]+)$", output):
        spark_seconds[name] += float(seconds)
    return FitRun(
        time.monotonic() - start, peak_bytes["python"] / 1e9, peak_bytes["java"] / 1e9, spark_seconds, output
    )


@contextmanager
def open_cluster(
    data_directory: Path, executor_count: int
) -> Iterator[tuple[Path, loopback_cluster.Cluster]]:
    """Yield a temporary directory and a loopback cluster."""
    with (
        tempfile.TemporaryDirectory(dir=data_directory.resolve()) as directory,
        loopback_cluster.start_cluster(Path(directory, "cluster"), executor_count) as cluster,
    ):
        yield Path(directory), cluster


def list_spark_arguments(dataset: Dataset, output_directory: Path, capacity: int | None = None) -> list:
    """Return the arguments of `job` for XP-Bayes on Spark."""
    arguments = dataset.list_fit_arguments(output_directory, from_cohort=True)
    capacity_option = ["--capacity", capacity] if capacity else []
    return [*capacity_option, *arguments, "--sumstats", f"{dataset.prefix}.gwas", "--engine", "spark"]


def report_difference(label: str, actual_directory: Path, expected_directory: Path) -> None:
    actual, expected = read_effects(actual_directory), read_effects(expected_directory)
    print(
        f"{label}: effects differ by {(actual - expected).abs().max() / expected.abs().max():.1e} of the largest",
        flush=True,
    )


@app.command()
def ldak(
    data_directory: Path,
    program: Path,
    size: str = "8000x145000",
    cohort_only: bool = False,
    timeout_factor: float = np.inf,
) -> None:
    """Compare time and test R² with LDAK's --elastic, which takes no GWAS. --cohort-only also fits without one.

    LDAK is stopped after --timeout-factor times the time of the slower XP-Bayes fit.
    """
    dataset = Dataset.simulate(data_directory, size)
    prefix = dataset.prefix
    harness.warm_page_cache(prefix)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        seconds = {}
        variations = {"XP-Bayes": ["--sumstats", f"{prefix}.gwas"]} | (
            {"XP-Bayes, no GWAS": []} if cohort_only else {}
        )
        for name, options in variations.items():
            arguments = dataset.list_fit_arguments(Path(directory, name), from_cohort=False)
            usage = harness.measure_command([*harness.XPBLUP, *arguments, *options])
            seconds[name] = usage.seconds
            print(
                f"{name}: {usage}, R² {dataset.measure_r2(read_effects(Path(directory, name))):.4f}",
                flush=True,
            )
        command = [
            program,
            "--elastic",
            f"{directory}/elastic",
            "--bfile",
            prefix,
            "--keep",
            f"{prefix}.keep",
        ]
        command += ["--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar"]
        command += ["--LOCO", "NO", "--max-threads", get_thread_count()]
        usage = harness.measure_command(command, timeout=timeout_factor * max(seconds.values()))
        print(f"LDAK: {usage}")
        if usage.finished:
            rows = pd.read_csv(f"{directory}/elastic.effects", sep=r"\s+", index_col="Predictor")
            print(f"LDAK: R² {dataset.measure_r2(rows.iloc[:, 3] * np.where(rows['A1'] == 'G', 1, -1)):.4f}")
        for name, value in seconds.items():
            print(f"{name} is {'' if usage.finished else 'over '}{usage.seconds / value:.1f} times as fast")


@app.command()
def memory(data_directory: Path, size: str = "60000x400000", allowance: float = 0) -> None:
    """Fit on a cluster whose driver may use a quarter of the packed genotypes' size, and compare with the local R².

    --allowance adds gigabytes to that limit, for sizes at which Python and its libraries would not fit in it.
    """
    dataset = Dataset.simulate(data_directory, size)
    packed_bytes = dataset.sample_count * dataset.variant_count // 4
    limit = int(packed_bytes / 4 + allowance * 1e9)
    print(f"packed genotypes {packed_bytes / 1e9:.2f} GB, limit {limit / 1e9:.2f} GB", flush=True)
    with open_cluster(data_directory, 2) as (directory, cluster):
        arguments = [*list_spark_arguments(dataset, directory / "spark")[:-1], "auto"]
        run = run_fit(arguments, cluster.environment, memory_limit=limit)
        spark_r2 = dataset.measure_r2(read_effects(directory / "spark"))
        print(
            *re.findall(r"XP-Bayes with .*", run.output),
            f"Spark: {run}, R² {spark_r2:.4f}",
            sep="\n",
            flush=True,
        )
        run = run_fit([*list_spark_arguments(dataset, directory / "local")[:-1], "local"])
        local_r2 = dataset.measure_r2(read_effects(directory / "local"))
        print(f"local, with no limit: {run}, R² {local_r2:.4f}; ratio {spark_r2 / local_r2:.3f}")


@app.command()
def variants(data_directory: Path, size: str = "200x15000000") -> None:
    """Measure the memory of a local fit with a GWAS, at so few samples that their genotypes take little of it."""
    sample_count, variant_count = map(int, size.split("x"))
    prefix = harness.simulate_cohort(data_directory.resolve(), sample_count, variant_count)
    inputs = ["--pheno", f"{prefix}.pheno", "--covar", f"{prefix}.covar", "--sumstats", f"{prefix}.gwas"]
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        command = [*harness.XPBLUP, "fit", "--method", "xpbayes", "--genotypes", prefix, *inputs]
        usage = harness.measure_command([*command, "--out", f"{directory}/model"])
    print(usage.output, f"{usage}, {usage.gigabytes * 1e9 / variant_count:.0f} bytes a variant", sep="\n")


@app.command()
def executors(data_directory: Path, size: str = "8000x145000", capacity: int = 30_000) -> None:
    """Time the distributed stages with one executor and with two, for an active set of --capacity variants."""
    dataset, runs = Dataset.simulate(data_directory, size), []
    with tempfile.TemporaryDirectory(dir=data_directory.resolve()) as models:
        for count in (1, 2):
            with open_cluster(data_directory, count) as (_, cluster):
                runs.append(
                    run_fit(
                        list_spark_arguments(dataset, Path(models, str(count)), capacity), cluster.environment
                    )
                )
            print(f"{count} executors: {runs[-1]}", flush=True)
        report_difference("two executors against one", Path(models, "2"), Path(models, "1"))
    times = pd.DataFrame([run.spark_seconds for run in runs], ["one", "two"]).T
    times.loc["all"] = times.sum()
    print(times.assign(ratio=times["one"] / times["two"]).round(2))


@app.command()
def failures(data_directory: Path, size: str = "1000x40000", capacity: int = 10_000) -> None:
    """Kill an executor and then the driver in one fit, resume it, and compare with an undisturbed local fit."""
    dataset = Dataset.simulate(data_directory, size)
    with open_cluster(data_directory, 2) as (directory, cluster):
        arguments = [
            *list_spark_arguments(dataset, directory / "resumed", capacity),
            "--resume",
            directory / "saved",
        ]
        killed_pids = []

        def kill_executor_then_driver(driver: psutil.Process, output: str) -> None:
            if not killed_pids and re.search(r"XP-Bayes with(.*\n)+stage ", output):
                executor = psutil.Process(cluster.worker_pid).children()[0]
                killed_pids.append(executor.pid)
                executor.kill()
            elif killed_pids and any(directory.glob("saved/state/*/1.npz")):
                for process in [driver, *(child for child in driver.children() if child.name() == "java")]:
                    process.kill()

        run_fit(arguments, cluster.environment, on_poll=kill_executor_then_driver)
        if (directory / "resumed").exists():
            sys.exit("The fit finished before its first checkpoint. Use a larger --size.")
        print(*re.findall(r"resuming .*", run_fit(arguments, cluster.environment).output))
        run_fit([*list_spark_arguments(dataset, directory / "local", capacity)[:-1], "local"])
        report_difference(
            "killed and resumed on Spark against local", directory / "resumed", directory / "local"
        )


@app.command()
def traits(data_directory: Path, size: str = "500x4000", trait_count: int = 3) -> None:
    """Count the Spark jobs of a fit of several traits, each with other missing values, and compare with local fits."""
    dataset, rng = Dataset.simulate(data_directory, size), np.random.default_rng(0)
    y = harness.read_phenotypes(dataset.prefix)[0]
    names = [f"trait{index}" for index in range(trait_count)]
    values = {name: (y + rng.normal(0, 0.5, len(y))).mask(rng.random(len(y)) < 0.1) for name in names}
    with open_cluster(data_directory, 2) as (directory, cluster):
        pd.DataFrame(values).to_csv(directory / "traits.tsv", sep="\t", na_rep="NA")
        for engine, environment in (("spark", cluster.environment), ("local", os.environ)):
            arguments = dataset.list_fit_arguments(directory / engine, from_cohort=False)
            arguments += ["--pheno", directory / "traits.tsv", *(f"--trait={name}" for name in names)]
            run = run_fit([*arguments, "--engine", engine], environment)
            print(f"{engine}: {run}, {run.output.count('stage ')} Spark jobs", flush=True)
        for name in names:
            report_difference(name, directory / "spark" / name, directory / "local" / name)


@app.command()
def blup(data_directory: Path, size: str = "500x3000") -> None:
    """Run matrix-free XP-BLUP on a cluster, and compare with the local engine."""
    dataset = Dataset.simulate(data_directory, size)
    with open_cluster(data_directory, 2) as (directory, cluster):
        for engine, environment in (("spark", cluster.environment), ("local", os.environ)):
            arguments = dataset.list_fit_arguments(directory / engine, from_cohort=False, method="xpblup")
            options = ["--snplist", f"{dataset.prefix}.c1", "--solver", "matrix-free", "--engine", engine]
            run = run_fit([*arguments, *options], environment)
            print(f"{engine}: {run}, {run.output.count('stage ')} Spark jobs", flush=True)
        report_difference("Spark against local", directory / "spark", directory / "local")


@app.command()
def growth(
    data_directory: Path,
    sizes: Annotated[list[str] | None, typer.Option("--size")] = None,
    capacity: int = 30_000,
    executor_cores: int = 512,
    core_hour_price: float = 0.05,
) -> None:
    """Time fits on one executor at each --size, and extrapolate them to 400,000 samples by 10 million variants."""
    rows = []
    with open_cluster(data_directory, 1) as (directory, cluster):
        for size in sizes or ["2000x145000", "8000x145000"]:
            dataset = Dataset.simulate(data_directory, size)
            run = run_fit(list_spark_arguments(dataset, directory / size, capacity), cluster.environment)
            sampling_seconds = sum(map(float, re.findall(r"(?m)^sampling ([\d.]+)$", run.output)))
            rows.append(
                (
                    dataset.sample_count,
                    dataset.variant_count,
                    sum(run.spark_seconds.values()),
                    sampling_seconds,
                )
            )
            print(
                f"{size}: {run}; Spark jobs {rows[-1][2]:.0f} s, sampling {sampling_seconds:.0f} CPU s",
                flush=True,
            )
            shutil.rmtree(directory / size)
    sample_counts, variant_counts, spark_seconds, sampling_seconds = np.array(rows).T
    executor_rate = np.polyfit(sample_counts * variant_counts, spark_seconds, 1)[0]
    sampling_rate = np.polyfit(sample_counts * capacity, sampling_seconds, 1)[0]
    print(
        f"per call: {executor_rate * 1e9:.1f} core-ns on executors, {sampling_rate * 1e9:.1f} in the active set"
    )
    executor_hours = executor_rate * np.prod(BIOBANK_SHAPE) / 3600
    sampling_hours = sampling_rate * BIOBANK_SHAPE[0] * MAX_CAPACITY / 3600 / 4  # one core for each chain
    hours = executor_hours / executor_cores + sampling_hours
    cost = hours * executor_cores * core_hour_price
    print(
        f"Estimate for 400,000 by 10 million: {executor_hours:.0f} executor core-hours and {sampling_hours:.1f} hours "
        f"of sampling; on {executor_cores} cores, {hours:.1f} hours and ${cost:.0f}. "
        "It omits the GWAS's own fit and the transfer of active sets over a network."
    )


def run_job(arguments: list[str]) -> None:
    """Run `hail-xpblup`, and print the time of each Spark job and MCMC iteration. `--capacity N` may come first."""
    from hail_xpblup.cli.main import main
    from hail_xpblup.genotypes.packed.spark_store import SparkStore
    from hail_xpblup.stats.mixture import active_set
    from hail_xpblup.stats.mixture.target import TargetChain

    def report_time(owner: type, method_name: str, label: str, read_clock: Callable[[], float]) -> None:
        method = getattr(owner, method_name)

        def run_timed(*args: object) -> object:
            start = read_clock()
            result = method(*args)
            os.write(2, f"{label} {read_clock() - start:.4f}\n".encode())
            return result

        setattr(owner, method_name, run_timed)

    if arguments[0] == "--capacity":
        active_set.MAX_CAPACITY, arguments = int(arguments[1]), arguments[2:]
    for name in ("_run_transposed_job", "_run_product_job", "_gather_rows"):
        report_time(SparkStore, name, f"stage {name}", time.monotonic)
    report_time(TargetChain, "run_iteration", "sampling", time.thread_time)
    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        run_job(sys.argv[2:])
    else:
        app()
