"""The outside pipelines of benchmark_realistic.py: SBayesRC, MegaPRS, LDAK's elastic net and GPTL.

Each gets the GWAS, LD references and annotations of the case, and the true regions as its LD blocks.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_peers import run_command
from accuracy_weights import MethodResult, ensure_directory, load_or_compute
from realistic_cases import Case
from simulated_studies import align_effects

from hail_xpblup.formats import plink
from hail_xpblup.genotypes.sources.plink import open_plink
from hail_xpblup.simulation.realistic_study import ALPHA

SBAYESRC_DEFAULT_ITERATIONS = 3_000
_REFERENCE_MIN_MAF = 0.005
_LDAK_MAX_CORRELATION = 0.98  # LDAK requires a value for dense variants, and recommends this one


@dataclass
class OutsidePipelines:
    """Runs the outside tools. A tool must be installed only if a result of it is not cached."""

    gctb: str
    ldak: str
    rscript: str
    sbayesrc_iterations: int

    @property
    def sbayesrc_name(self) -> str:
        """The name of SBayesRC's cached results, which depend on the length of its chain."""
        return f"sbayesrc{self.sbayesrc_iterations}"

    def fit_sbayesrc(self, case: Case) -> MethodResult:
        """Fit SBayesRC to each GWAS alone, and weight the scores in the training samples."""
        return _weight_scores(case, _fit_each_gwas(case, self.sbayesrc_name, self._run_sbayesrc))

    def fit_megaprs(self, case: Case) -> MethodResult:
        """Fit MegaPRS to each GWAS alone, and weight the scores in the training samples."""
        return _weight_scores(case, _fit_each_gwas(case, "megaprs", self._run_megaprs))

    def fit_megaprs_joint(self, case: Case) -> MethodResult:
        """Fit MegaPRS to all GWAS together, with each in turn as the focal one, and weight the scores."""
        if len(case.populations) == 1:
            return self.fit_megaprs(case)
        run = partial(self._run_megaprs, is_joint=True)
        return _weight_scores(case, _fit_each_gwas(case, "megaprs_joint", run))

    def add_elastic_net(self, case: Case, name: str, first_stage: MethodResult) -> MethodResult:
        """Add to `first_stage`, the pipeline `name`, LDAK's elastic net on its residuals in the training samples."""

        def run_elastic_net(directory: Path) -> MethodResult:
            samples = case.samples.assign(score=case.compute_scores(first_stage.effects[:, 0]))
            training = samples.query("is_training").eval("residual = y - score")
            for column in ("residual", "european_fraction"):
                table = pd.DataFrame({"FID": training.index, "IID": training.index, column: training[column]})
                table.to_csv(directory / column, sep=" ", index=False)
            command: list[object] = [self.ldak, "--elastic", directory / "fit", "--LOCO", "NO"]
            command += ["--bfile", case.directory / "training", "--pheno", directory / "residual"]
            command += ["--covar", directory / "european_fraction", "--random-seed", case.seed]
            # The training samples are too few to estimate the heritability of part of a genome.
            explainable = case.adjust_for_ancestry(
                training, training.eval("genetic_value - score").to_numpy()
            )
            command += ["--her", explainable.var() / training["residual"].var(), "--power", ALPHA]
            seconds = run_command(command).cpu_seconds + first_stage.metadata["cpu_seconds"]
            effects = first_stage.effects + _read_ldak_effects(case, directory / "fit.effects")
            return MethodResult(effects, {**first_stage.metadata, "cpu_seconds": seconds})

        return _load_or_run(case, f"{name}_elastic", run_elastic_net)

    def fit_gptl(self, case: Case, name: str, first_stage: MethodResult) -> MethodResult:
        """Fit GPTL's mixture model to the training samples, with the effects of the pipeline `name` as its prior."""

        def run_gptl(directory: Path) -> MethodResult:
            genotypes, training = open_plink(str(case.directory / "training")), case.training_samples
            dosages = genotypes.store.to_local().decode_rows(
                np.tile(np.arange(3.0), (len(genotypes.variants), 1)), slice(None)
            )
            variants = case.variants.assign(prior=first_stage.effects[:, 0])
            variants = variants[variants["rsid"].isin(genotypes.variants["rsid"])]
            variants[["rsid", "region", "prior"]].to_csv(directory / "variants.csv", index=False)
            case.adjust_for_ancestry(training, dosages.T).T.tofile(directory / "dosages.bin")
            np.savetxt(directory / "y.txt", case.adjust_for_ancestry(training, training["y"].to_numpy()))
            heritability = training["genetic_value"].var() / training["y"].var()
            script = Path(__file__).with_name("accuracy_gptl.R")
            log = run_command([self.rscript, script, directory, len(training), heritability, case.seed])
            effects = align_effects(case.variants, variants["rsid"], np.loadtxt(directory / "effects.txt"))
            seconds = log.cpu_seconds + first_stage.metadata["cpu_seconds"]
            return MethodResult(effects[:, None], {**first_stage.metadata, "cpu_seconds": seconds})

        return _load_or_run(case, f"{name}_gptl", run_gptl)

    def _run_sbayesrc(self, case: Case, population: str, directory: Path) -> MethodResult:
        panel, ld_seconds = _ensure_ld_panel(case, population, "gctb", self._write_gctb_panel)
        gwas, annotations = case.read_gwas(population), case.read_annotations()
        columns = {"rsid": "SNP", "effect_allele": "A1", "other_allele": "A2"}
        columns |= {
            "effect_allele_frequency": "freq",
            "beta": "b",
            "standard_error": "se",
            "p": "p",
            "n": "N",
        }
        gwas = gwas.assign(p=10 ** -gwas["neg_log_10_p_value"])[list(columns)].rename(columns=columns)
        gwas.to_csv(directory / "gwas.ma", sep=" ", index=False)
        annotations.insert(0, "Intercept", 1)
        annotations.to_csv(directory / "annotations", sep="\t")
        command: list[object] = [self.gctb, "--ldm-eigen", panel / "ldm", "--out", directory / "fit"]
        seconds = run_command(
            [*command, "--gwas-summary", directory / "gwas.ma", "--impute-summary"]
        ).cpu_seconds
        command += ["--gwas-summary", directory / "fit.imputed.ma", "--sbayes", "RC", "--seed", case.seed]
        if (iterations := self.sbayesrc_iterations) != SBAYESRC_DEFAULT_ITERATIONS:
            # A short chain needs every draw.
            command += ["--chain-length", iterations, "--burn-in", iterations // 3, "--thin", 1]
        seconds += run_command([*command, "--annot", directory / "annotations"]).cpu_seconds
        table = pd.read_csv(directory / "fit.snpRes", sep=r"\s+")
        effects = align_effects(case.variants, table["Name"], table["A1Effect"] * _get_allele_signs(table))
        return MethodResult(effects[:, None], {"cpu_seconds": seconds, "ld_cpu_seconds": ld_seconds})

    def _write_gctb_panel(self, directory: Path, blocks: pd.DataFrame) -> float:
        blocks.to_csv(directory / "blocks", sep=" ", index_label="Block")
        command: list[object] = [self.gctb, "--out", directory / "ldm"]
        reference = ["--bfile", directory / "reference", "--block-info", directory / "blocks"]
        seconds = run_command([*command, *reference, "--make-block-ldm"]).cpu_seconds
        seconds += run_command([*command, "--ldm", directory / "ldm", "--make-ldm-eigen"]).cpu_seconds
        for path in directory.glob("ldm/block*.ldm.bin"):
            path.unlink()
        return seconds

    def _run_megaprs(
        self, case: Case, population: str, directory: Path, is_joint: bool = False
    ) -> MethodResult:
        populations = [population, *(name for name in case.populations if is_joint and name != population)]
        panels = [_ensure_ld_panel(case, name, "ldak", self._write_ldak_panel) for name in populations]
        columns = {"rsid": "Predictor", "effect_allele": "A1", "other_allele": "A2", "z": "Z", "n": "n"}
        columns["effect_allele_frequency"] = "A1Freq"
        for name in populations:
            gwas = case.read_gwas(name).eval("z = beta / standard_error")
            gwas[list(columns)].rename(columns=columns).to_csv(directory / name, sep=" ", index=False)
        annotations = case.read_annotations()
        for number, name in enumerate(annotations, 1):
            np.savetxt(directory / f"annotation{number}", annotations.index[annotations[name] == 1], "%s")
        command: list[object] = [self.ldak, "--mega-prs", directory / "fit", "--random-seed", case.seed]
        command += [
            "--annotation-number",
            annotations.shape[1],
            "--annotation-prefix",
            directory / "annotation",
        ]
        if is_joint:
            rows = [f"{directory / name} {'P' if i else 'F'} {i + 1}\n" for i, name in enumerate(populations)]
            (directory / "studies").write_text("".join(rows))
            (directory / "panels").write_text("".join(f"{panel}/ld\n" for panel, _ in panels))
            command += ["--sumslist", directory / "studies", "--corslist", directory / "panels"]
            command += ["--check-size", "NO"]  # by default, it refuses a focal GWAS of under 10,000 samples
        else:
            command += ["--summary", directory / population, "--cors", panels[0][0] / "ld"]
        try:
            log = run_command(command)
        except ChildProcessError as error:  # LDAK stops to recommend MCMC if the reference matches closely
            if "--MCMC-solve YES" not in str(error):
                raise
            log = run_command([*command, "--MCMC-solve", "YES"])
        metadata = {"cpu_seconds": log.cpu_seconds, "ld_cpu_seconds": panels[0][1]}
        return MethodResult(_read_ldak_effects(case, directory / "fit.effects"), metadata)

    def _write_ldak_panel(self, directory: Path, blocks: pd.DataFrame) -> float:
        starts = blocks[["Chrom", "StartBP"]].set_axis(["Chromosome", "Basepair"], axis=1)
        starts.to_csv(directory / "blocks", sep=" ", index=False)
        command: list[object] = [
            self.ldak,
            "--calc-cors",
            directory / "ld",
            "--bfile",
            directory / "reference",
        ]
        command += ["--break-points", directory / "blocks", "--max-cor", _LDAK_MAX_CORRELATION]
        return run_command(command).cpu_seconds


def _load_or_run(case: Case, name: str, run: Callable[[Path], MethodResult]) -> MethodResult:
    def fit() -> MethodResult:
        with tempfile.TemporaryDirectory() as directory:
            return run(Path(directory))

    return load_or_compute(case.get_result_path(name), fit)


def _fit_each_gwas(
    case: Case, name: str, run: Callable[[Case, str, Path], MethodResult]
) -> list[MethodResult]:
    return [
        _load_or_run(case, f"{name}_{population}", partial(run, case, population))
        for population in case.populations
    ]


def _weight_scores(case: Case, results: list[MethodResult]) -> MethodResult:
    """Combine the effects of `results` by least squares in the training samples, and add up their times."""
    effects, training = np.hstack([result.effects for result in results]), case.training_samples
    scores = np.column_stack([case.compute_scores(column) for column in effects.T])
    scores = case.adjust_for_ancestry(training, scores[case.samples["is_training"]])
    weights = np.linalg.lstsq(scores, training["y"], rcond=None)[0]
    times = {key: sum(result.metadata[key] for result in results) for key in results[0].metadata}
    return MethodResult(effects @ weights[:, None], times)


def _ensure_ld_panel(
    case: Case, population: str, tool: str, write: Callable[[Path, pd.DataFrame], float]
) -> tuple[Path, float]:
    """Return the directory of a tool's LD panel at the variants of a GWAS, and the CPU time that `write` took."""

    def write_panel(directory: Path) -> None:
        reference = open_plink(str(case.get_reference_prefix(population)))
        frequency = pd.Series(reference.compute_frequencies(reference.variants))
        variants = case.variants[
            frequency.between(_REFERENCE_MIN_MAF, 1 - _REFERENCE_MIN_MAF)
            & case.variants["rsid"].isin(case.read_gwas(population)["rsid"])
        ]
        chunks = reference.store.select_variants(variants.index.to_numpy()).iterate_chunks()
        plink.write_plink(directory / "reference", list(reference.sample_index.ids), variants, chunks)
        regions = case.variants.groupby(case.variants["region"] + 1)
        positions = regions["position"]
        blocks = {
            "Chrom": regions["contig"].first(),
            "StartBP": positions.min() - 1,
            "EndBP": positions.max() + 1,
        }
        (directory / "cpu_seconds.json").write_text(json.dumps(write(directory, pd.DataFrame(blocks))))

    name = f"{tool}-{population}-{case.density}-{case.reference_size}"
    panel = ensure_directory(case.work_directory.resolve() / "ld" / name, write_panel)
    return panel, json.loads((panel / "cpu_seconds.json").read_text())


def _get_allele_signs(table: pd.DataFrame) -> np.ndarray:
    """Return 1 where `A1` is the simulator's alternate allele, and −1 where it is the reference allele."""
    return np.where(table["A1"] == "G", 1, -1)


def _read_ldak_effects(case: Case, path: Path) -> np.ndarray:
    table = pd.read_csv(path, sep=r"\s+")
    return align_effects(case.variants, table["Predictor"], table.iloc[:, 4] * _get_allele_signs(table))[
        :, None
    ]
