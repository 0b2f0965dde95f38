"""Test fits under signals, full disks, concurrency and memory limits. Prints one line for each check.

    python scripts/benchmarks/stress.py [KEYWORD ...]    # only checks whose names contain a keyword

Each fit must give the correct model, or a clear error with the previous model intact, and leave no temporary
file or process. Requires Linux. The full-disk checks are skipped without permission to mount a tmpfs.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
import studies
import textbook

# --overwrite replaces only a directory that it recognizes as a model.
PREVIOUS_METADATA = '{"method": "previous"}'
DISK_FULL_PATTERN = "out of (space|room)"
TIMEOUT_SECONDS = 150


class CheckSkippedError(Exception):
    pass


class Workspace:
    """A directory with a small simulated study, an output directory and a scratch directory."""

    def __init__(self, root: Path) -> None:
        self.root, self.output_directory, self.scratch_directory = root, root / "results", root / "scratch"
        self.output_directory.mkdir()
        self.scratch_directory.mkdir()
        self.study = studies.simulate_study(n=120, m=200)
        self.study.write_vcf(root / "train.vcf")
        self.study.samples.y.to_csv(root / "pheno.csv", index_label="IID")
        self.study.variants.rsid[self.study.variants.c1].to_csv(root / "c1.txt", index=False, header=False)

    def write_previous_model(self) -> None:
        (self.output_directory / "model").mkdir()
        (self.output_directory / "model" / "fit.json").write_text(PREVIOUS_METADATA)

    def start_fit(
        self, *options: str, output_name: str = "model", resource_limit: tuple[int, int] | None = None
    ) -> psutil.Popen:
        inputs = ["--genotypes", "train.vcf", "--pheno", "pheno.csv", "--snplist", "c1.txt", "--pcs", "0"]
        output = ["--out", f"results/{output_name}"]
        return psutil.Popen(
            [sys.executable, "-m", "hail_xpblup", "fit", *inputs, *output, *options],
            cwd=self.root,
            env={**os.environ, "TMPDIR": str(self.scratch_directory), "HAIL_XPBLUP_DEBUG": ""},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=(lambda: resource.setrlimit(resource_limit[0], (resource_limit[1], resource_limit[1])))
            if resource_limit
            else None,
        )

    def find_processes(self) -> list[psutil.Process]:
        """Return the processes that this workspace's fits started, identified by TMPDIR."""
        processes = psutil.process_iter(["environ"])
        return [
            process
            for process in processes
            if (process.info["environ"] or {}).get("TMPDIR") == str(self.scratch_directory)
        ]

    def wait_for_stage(self, stage: str, process: psutil.Popen) -> None:
        if stage == "solving":
            assert any(re.search(r"\w+ by [\d,]+ variants", line) for line in process.stderr), (
                "the fit exited before the stage"
            )
            return
        has_reached_stage = {
            "starting": lambda: any(self.scratch_directory.glob("*/hail.log")),
            "reading": lambda: any(
                "part-" in "".join(names) for _, _, names in os.walk(self.scratch_directory)
            ),
            "writing": lambda: any(self.output_directory.glob("partial-*")),
        }[stage]
        while not has_reached_stage():
            assert process.poll() is None, "the fit exited before the stage"
            time.sleep(0.005)

    def assert_model_correct(self, output_name: str = "model") -> None:
        model, study = self.output_directory / output_name, self.study
        assert sorted(os.listdir(model)) == [
            "ancestry.parquet",
            "effects.ht",
            "effects.tsv",
            "fit.json",
            "report.html",
        ]
        components = json.loads((model / "fit.json").read_text())["variance_components"].values()
        expected = textbook.fit_xpblup(study.dosages, study.samples.y.values, [], [study.variants.c1.values])
        np.testing.assert_allclose(
            [component["estimate"] for component in components], expected.variances, atol=1e-3
        )

    def assert_previous_model_intact(self) -> None:
        assert {path.name: path.read_text() for path in (self.output_directory / "model").iterdir()} == {
            "fit.json": PREVIOUS_METADATA
        }

    def assert_cleaned_up(self, *expected_outputs: str) -> None:
        assert not psutil.wait_procs(self.find_processes(), timeout=30)[1], "a process is still running"
        assert not os.listdir(self.scratch_directory), (
            f"left in scratch: {os.listdir(self.scratch_directory)}"
        )
        assert sorted(os.listdir(self.output_directory)) == list(expected_outputs), (
            f"results: {os.listdir(self.output_directory)}"
        )
        assert len(os.listdir(self.root)) == 5, f"in the working directory: {os.listdir(self.root)}"


def read_last_message(process: psutil.Popen) -> str:
    """Wait for `process`, assert that stderr has only the package's messages, and return the last."""
    lines = process.communicate(timeout=TIMEOUT_SECONDS)[1].splitlines()
    assert all(line.startswith("hail-xpblup: ") for line in lines), "\n".join(lines)
    return lines[-1].removeprefix("hail-xpblup: ") if lines else ""


def assert_success_or_error(workspace: Workspace, process: psutil.Popen, error_pattern: str) -> str:
    """Assert that the fit gives the correct model or an error that matches `error_pattern`; return the outcome."""
    message = read_last_message(process)
    workspace.assert_cleaned_up("model")
    if process.returncode == 0:
        workspace.assert_model_correct()
        return "the right answer"
    workspace.assert_previous_model_intact()
    assert re.search(error_pattern, message) and "HAIL_XPBLUP_DEBUG" not in message, message
    return message


def check_signal(workspace: Workspace, stage: str, signal_number: signal.Signals) -> str:
    workspace.write_previous_model()
    process = workspace.start_fit("--overwrite")
    workspace.wait_for_stage(stage, process)
    process.send_signal(signal_number)
    message = read_last_message(process)
    assert process.returncode == (
        -signal_number if signal_number == signal.SIGKILL else 128 + signal_number
    ), (process.returncode, message)
    workspace.assert_cleaned_up("model")
    workspace.assert_previous_model_intact()
    return f"exit status {process.returncode}"


def check_jvm_killed(workspace: Workspace) -> str:
    """Kill the JVM, as the kernel's out-of-memory killer does."""
    workspace.write_previous_model()
    process = workspace.start_fit("--overwrite")
    workspace.wait_for_stage("reading", process)
    next(child for child in process.children() if child.name() == "java").kill()
    return assert_success_or_error(workspace, process, "memory")


@contextmanager
def mount_tmpfs(directory: Path, size: str) -> Iterator[None]:
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", str(directory)]
    if subprocess.run(mount, capture_output=True).returncode:
        raise CheckSkippedError("cannot mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def check_full_disk(workspace: Workspace, directory_name: str, size: str) -> str:
    with mount_tmpfs(workspace.root / directory_name, size):
        workspace.write_previous_model()
        return assert_success_or_error(workspace, workspace.start_fit("--overwrite"), DISK_FULL_PATTERN)


def check_scratch_filling(workspace: Workspace, stage: str) -> str:
    """Fill the scratch disk from another process when the fit reaches `stage`."""
    with mount_tmpfs(workspace.scratch_directory, "64m"):
        workspace.write_previous_model()
        process = workspace.start_fit("--overwrite")
        workspace.wait_for_stage(stage, process)
        with tempfile.TemporaryFile(dir=workspace.scratch_directory, buffering=0) as filler_file:
            while process.poll() is None:
                try:
                    filler_file.write(bytes(1 << 20))
                except OSError:
                    time.sleep(0.005)
        return assert_success_or_error(workspace, process, DISK_FULL_PATTERN)


def check_memory_limit(workspace: Workspace, gigabytes: float) -> str:
    workspace.write_previous_model()
    process = workspace.start_fit("--overwrite", resource_limit=(resource.RLIMIT_AS, int(gigabytes * 1e9)))
    return assert_success_or_error(workspace, process, "memory")


def check_concurrent_fits(workspace: Workspace, output_names: tuple[str, str]) -> str:
    processes = [workspace.start_fit(output_name=output_name) for output_name in output_names]
    errors = [
        message for process in processes if (message := read_last_message(process)) and process.returncode
    ]
    assert len(errors) == 2 - len(set(output_names)), errors
    assert all(re.search("already exists|Another run", message) for message in errors), errors
    for output_name in set(output_names):
        workspace.assert_model_correct(output_name)
    workspace.assert_cleaned_up(*sorted(set(output_names)))
    return "; ".join(["the right answer", *errors])


CHECKS: dict[str, Callable[[Workspace], str]] = {
    **{
        f"{signal_number.name} while {stage}": partial(check_signal, stage=stage, signal_number=signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
        for stage in ("starting", "reading", "solving", "writing")
    },
    "scratch disk of 64 kB": partial(check_full_disk, directory_name="scratch", size="64k"),
    **{
        f"scratch disk fills while {stage}": partial(check_scratch_filling, stage=stage)
        for stage in ("reading", "solving")
    },
    **{
        f"output disk of {kb} kB": partial(check_full_disk, directory_name="results", size=f"{kb}k")
        for kb in (16, 96)
    },
    "two fits, two outputs": partial(check_concurrent_fits, output_names=("a", "b")),
    "two fits, one output": partial(check_concurrent_fits, output_names=("a", "a")),
    **{f"memory of {gb} GB": partial(check_memory_limit, gigabytes=gb) for gb in (0.6, 2, 3.5, 6)},
    "memory runs out and the JVM is killed": check_jvm_killed,
}


def run_check(name: str, directory: Path) -> str:
    """Run the check `name` in `directory`, and return a description of its outcome."""
    workspace = Workspace(directory)
    try:
        return CHECKS[name](workspace)
    finally:
        for process in workspace.find_processes():  # left by a failed check
            with suppress(psutil.NoSuchProcess):
                process.kill()


def main(keywords: list[str]) -> int:
    failed = False
    for name in (name for name in CHECKS if not keywords or any(keyword in name for keyword in keywords)):
        with tempfile.TemporaryDirectory() as directory:
            try:
                status, detail = "ok", run_check(name, Path(directory))
            except CheckSkippedError as reason:
                status, detail = "skipped", str(reason)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                status, detail, failed = "FAILED", str(error), True
        print(f"{status:8}{name:40}{detail}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
