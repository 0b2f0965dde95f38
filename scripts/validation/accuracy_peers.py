"""The peer tools of benchmark_accuracy.py, each run on a simulated study as its authors recommend.

The summary-statistics methods use the true simulated regions as their LD blocks.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from accuracy_weights import MethodResult, ensure_directory, hash_inputs, load_or_fit
from simulated_studies import align_effects, compute_scores

from hail_xpblup.simulation.genome import SimulatedGenome
from hail_xpblup.simulation.study import Study

PRSCSX_DEFAULT_ITERATIONS = 2_000  # 1,000 for each population
_PANEL_GROUPS = {"EUR": "reference", "AFR": "training"}
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


@dataclass
class PeerRunner:
    """Runs the peer tools. A tool must be installed only if `work_directory` has no cached result for it."""

    work_directory: Path
    ldak_program: str
    rscript: str
    prscsx_script: str
    prscsx_python: str
    ldpred2_chains: int
    prscsx_iterations: int

    def fit_ldak(self, study: Study) -> MethodResult:
        """Fit LDAK's elastic net to the training samples."""
        return self._load_or_run("ldak", study, [study.training.y], self._run_ldak)

    def fit_ldpred2(self, study: Study) -> MethodResult:
        """Fit LDpred2-auto to the auxiliary GWAS."""
        return self._load_or_run(
            "ldpred2", study, [study.variants["z"], self.ldpred2_chains], self._run_ldpred2
        )

    def fit_prscsx(self, study: Study, phi: float | None) -> MethodResult:
        """Fit PRS-CSx's two scores, to the auxiliary and training GWAS. If `phi` is None, PRS-CSx estimates it."""
        inputs = [study.variants["z"], study.training.y, self.prscsx_iterations, phi]
        return self._load_or_run("prscsx", study, inputs, partial(self._run_prscsx, phi=phi))

    def _load_or_run(
        self, name: str, study: Study, inputs: list[object], run: Callable[[Study, Path], MethodResult]
    ) -> MethodResult:
        def fit() -> MethodResult:
            with tempfile.TemporaryDirectory() as directory:
                return run(study, Path(directory))

        return load_or_fit(self.work_directory, name, study, [study.seed, *inputs], fit)

    def _ensure_ld_panel(
        self, name: str, genome: SimulatedGenome, write: Callable[[SimulatedGenome, Path], None]
    ) -> Path:
        """Return the directory of a tool's LD panel, calling `write` first if it does not exist."""
        path = self.work_directory.resolve() / f"{name}-panel-{hash_inputs(genome.parameters)}"
        return ensure_directory(path, partial(write, genome))

    def _run_ldak(self, study: Study, directory: Path) -> MethodResult:
        y, output_prefix = study.training.y, directory / "elastic"
        pd.DataFrame({"FID": y.index, "IID": y.index, "y": y}).to_csv(directory / "y", sep=" ", index=False)
        _get_typed_variants(study)["rsid"].to_csv(directory / "typed", index=False, header=False)
        command: list[object] = [
            self.ldak_program,
            "--elastic",
            output_prefix,
            "--LOCO",
            "NO",
            "--bfile",
            _get_training_prefix(study),
        ]
        command += ["--pheno", directory / "y", "--extract", directory / "typed"]
        seconds = run_command([*command, "--max-threads", 1, "--random-seed", study.seed]).cpu_seconds
        table = pd.read_csv(f"{output_prefix}.effects", sep=r"\s+")
        return MethodResult(
            align_effects(study.variants, table["Predictor"], table.iloc[:, 4])[:, None],
            {"cpu_seconds": seconds},
        )

    def _run_ldpred2(self, study: Study, directory: Path) -> MethodResult:
        panel, typed = (
            self._ensure_ld_panel("ldpred2", study.genome, _write_ldpred2_panel),
            _get_typed_variants(study),
        )
        gwas = typed.rename(columns={"standard_error": "beta_se", "n": "n_eff"}).assign(
            column=typed.index + 1
        )
        gwas[["column", "beta", "beta_se", "n_eff"]].to_csv(directory / "gwas.csv", index=False)
        script, block_size = (
            Path(__file__).with_name("accuracy_ldpred2.R"),
            study.genome.parameters["variants_per_region"],
        )
        run_command([self.rscript, script, panel, block_size, directory, self.ldpred2_chains, study.seed])
        metadata = json.loads(pd.read_csv(directory / "metadata.csv").to_json(orient="records"))[0]
        effects = align_effects(study.variants, typed["rsid"], np.loadtxt(directory / "effects.txt"))
        return MethodResult(effects[:, None], metadata)

    def _run_prscsx(self, study: Study, directory: Path, phi: float | None) -> MethodResult:
        panel, typed = (
            self._ensure_ld_panel("prscsx", study.genome, _write_prscsx_panel),
            _get_typed_variants(study),
        )
        for population, gwas in zip(
            _PANEL_GROUPS, (typed, typed.assign(**_run_training_gwas(study))), strict=True
        ):
            columns = {"rsid": "SNP", "alt": "A1", "ref": "A2", "beta": "BETA", "standard_error": "SE"}
            gwas[list(columns)].rename(columns=columns).dropna().to_csv(
                directory / population, sep="\t", index=False
            )
        options = {
            "ref_dir": panel,
            "bim_prefix": _get_training_prefix(study),
            "sst_file": ",".join(str(directory / population) for population in _PANEL_GROUPS),
            "n_gwas": f"{study.scenario.n_auxiliary},{len(study.training.y)}",
            "pop": ",".join(_PANEL_GROUPS),
            "chrom": ",".join(typed["contig"].unique()),
            "phi": phi,
            "n_iter": self.prscsx_iterations,
            "n_burnin": self.prscsx_iterations // 2,
            # Thinning saves no time, and a short chain needs every draw.
            "thin": 1,
            "seed": study.seed,
            "out_dir": directory,
            "out_name": "fit",
        }
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        log = run_command([self.prscsx_python, "-u", self.prscsx_script, *arguments])
        # PRS-CSx logs every 100th iteration of each chromosome, which separates sampling time from loading time.
        seconds_per_iteration = (
            log.sum_cpu_seconds_at("--- iter-200 ") - log.sum_cpu_seconds_at("--- iter-100 ")
        ) / 100
        loading_seconds = log.cpu_seconds - seconds_per_iteration * self.prscsx_iterations
        effects = []
        for population in _PANEL_GROUPS:
            table = pd.concat(
                pd.read_csv(path, sep="\t", header=None) for path in directory.glob(f"fit_{population}_*")
            )
            effects.append(align_effects(study.variants, table[1], table[5]))
        metadata = {
            "cpu_seconds": log.cpu_seconds,
            "phi": phi,
            "iterations": self.prscsx_iterations,
            "loading_seconds": loading_seconds,
            "seconds_per_iteration": seconds_per_iteration,
            "default_chain_seconds": loading_seconds + seconds_per_iteration * PRSCSX_DEFAULT_ITERATIONS,
        }
        return MethodResult(np.column_stack(effects), metadata)


@dataclass
class ProcessLog:
    cpu_seconds: float
    lines: list[tuple[str, float]]  # each line of output, with the cumulative CPU time when it was printed

    def sum_cpu_seconds_at(self, prefix: str) -> float:
        return sum(seconds for line, seconds in self.lines if line.startswith(prefix))


def run_command(command: Sequence[object]) -> ProcessLog:
    """Run `command` on one thread, and return its CPU time and output. Raise if it fails."""
    initial_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    try:
        process = psutil.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
        )
    except FileNotFoundError:
        sys.exit(f"{command[0]} was not found. Pass its path as an option (see --help), or change --methods.")
    with process:
        lines = [(line, sum(process.cpu_times()[:2])) for line in process.stdout]
    if process.returncode:
        raise ChildProcessError(f"{command[0]} failed:\n{''.join(line for line, _ in lines[-30:])}")
    return ProcessLog(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu_seconds, lines)


def _get_typed_variants(study: Study) -> pd.DataFrame:
    return study.variants[study.variants["typed"]]


def _get_training_prefix(study: Study) -> str:
    return f"{study.genome.path.removeprefix('file://')}/training"


def _run_training_gwas(study: Study) -> dict[str, np.ndarray]:
    """Return the least-squares effect and standard error of each typed variant; NaN if monomorphic."""
    store, y = (
        study.training.x.store.select_variants(_get_typed_variants(study).index.to_numpy()),
        study.training.y.to_numpy(),
    )
    sample_count, y = len(y), y - y.mean()
    levels, vectors = np.tile(np.arange(3.0), (len(store), 1)), np.c_[np.ones(sample_count), y]
    (total, xy), squares = (
        store.multiply_transposed(levels, vectors).T,
        store.multiply_transposed(levels**2, vectors)[:, 0],
    )
    xx = squares - total**2 / sample_count
    xx = np.where(xx > 1e-6, xx, np.nan)
    return {"beta": xy / xx, "standard_error": np.sqrt((y @ y - xy**2 / xx) / (sample_count - 2) / xx)}


def _iterate_ld_blocks(genome: SimulatedGenome, group: str) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield each region's variants and their correlation matrix in the samples of `group`."""
    for _, region in genome.variants.groupby("region"):
        dosages = compute_scores(genome.groups[group], np.eye(len(region)), region.index.to_numpy())
        with np.errstate(invalid="ignore"):
            correlations = np.nan_to_num(np.corrcoef(dosages, rowvar=False))
        np.fill_diagonal(correlations, 1)
        yield region, correlations


def _write_ldpred2_panel(genome: SimulatedGenome, directory: Path) -> None:
    np.array([block for _, block in _iterate_ld_blocks(genome, _PANEL_GROUPS["EUR"])]).tofile(
        directory / "blocks.bin"
    )


def _write_prscsx_panel(genome: SimulatedGenome, directory: Path) -> None:
    """Write LD panels with the layout and file names of the 1000 Genomes panels, which PRS-CSx hard-codes."""
    import h5py

    variants, populations = genome.variants, ("AFR", "AMR", "EAS", "EUR", "SAS")
    info = variants[["contig", "rsid", "position", "alt", "ref"]].astype({"position": int})
    info = info.set_axis(["CHR", "SNP", "BP", "A1", "A2"], axis=1)
    for column, value in (("FRQ", 0.0), ("FLP", 1)):
        info[[f"{column}_{population}" for population in populations]] = value
    for population, group in _PANEL_GROUPS.items():
        frequency = genome.groups[group].compute_frequencies(variants)
        info[f"FRQ_{population}"] = np.where(frequency < 1, frequency, 0)  # PRS-CSx skips frequency 0
        block_directory = directory / f"ldblk_1kg_{population.lower()}"
        block_directory.mkdir(exist_ok=True)
        for region, correlations in _iterate_ld_blocks(genome, group):
            contig = region["contig"].iloc[0]
            is_first = region.index[0] == variants.index[variants["contig"] == contig][0]
            with h5py.File(block_directory / f"ldblk_1kg_chr{contig}.hdf5", "w" if is_first else "a") as file:
                block = file.create_group(f"blk_{len(file) + 1}")
                block["ldblk"], block["snplist"] = correlations, region["rsid"].to_numpy().astype("S")
    info.to_csv(directory / "snpinfo_mult_1kg_hm3", sep="\t", index=False)
