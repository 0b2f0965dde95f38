"""The experiments of paper.py. Each takes a seed, and yields one record for each model that it fits."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import hail as hl
import numpy as np
from simulated_studies import collect_effects, compute_scores

import hail_xpblup as xp
from hail_xpblup.genotypes.cohort import Cohort
from hail_xpblup.simulation.genome import SimulatedGenome
from hail_xpblup.simulation.study import Sample, Study
from hail_xpblup.stats import locfdr

Record = dict[str, Any]
DELTAS = (0.001, 0.25, 0.5, 0.75, 1.0)
P_THRESHOLDS = (5e-8, 5e-7, 5e-6, 5e-5, 5e-4, 5e-3)


class PreparedGenome:
    """A simulated genome and its cohorts, prepared once so that all replicates reuse their GRMs."""

    def __init__(self, genome: SimulatedGenome) -> None:
        self.genome = genome

    @cached_property
    def african(self) -> Cohort:
        return xp.prepare(self.genome.groups["training"])

    @cached_property
    def european(self) -> Cohort:
        return xp.prepare(self.genome.groups["european_training"])

    def simulate_study(self, seed: int, **changes: float) -> Study:
        return xp.simulate("shared", genome=self.genome, seed=seed, **changes)


def run_overlap_experiment(genome: PreparedGenome, seed: int) -> Iterator[Record]:
    """Vary δ, for Figures 2, 3 and S3."""
    for delta in DELTAS:
        study = genome.simulate_study(seed, delta=delta)
        c1 = _select_by_locfdr(study)
        if delta == DELTAS[0]:  # one seed gives the target the same trait at every δ
            baseline = _fit_and_evaluate("GBLUP", study, study.training, genome.african)
        yield {**baseline, "delta": delta}
        yield _fit_and_evaluate("XP-BLUP", study, study.training, genome.african, c1)
        assert study.european_training
        yield _fit_and_evaluate("European-trained", study, study.european_training, genome.european, c1)


def run_untyped_experiment(genome: PreparedGenome, seed: int) -> Iterator[Record]:
    """Leave the causal variants untyped, for Figure S1."""
    for delta in DELTAS[::2]:
        study = genome.simulate_study(seed, delta=delta, causal_typed=False)
        with xp.prepare(study.training.x) as cohort:
            yield from _fit_gblup_and_xpblup(study, cohort)


def run_heritability_experiment(genome: PreparedGenome, seed: int) -> Iterator[Record]:
    """Vary the heritability, for Figure S2. The overlap experiment supplies 0.7."""
    for value in (0.4, 0.55, 0.9):
        yield from _fit_gblup_and_xpblup(genome.simulate_study(seed, heritability=value), genome.african)


def run_threshold_experiment(genome: PreparedGenome, seed: int) -> Iterator[Record]:
    """Vary the p-value threshold of C1, for Tables S1 to S3."""
    study = genome.simulate_study(seed)
    for p_threshold in P_THRESHOLDS:
        c1 = study.variants["p_value"].to_numpy() < p_threshold
        yield {
            **_fit_and_evaluate("XP-BLUP", study, study.training, genome.african, c1),
            "p_threshold": p_threshold,
        }


def run_full_scale_experiment(genome: PreparedGenome, seed: int) -> Iterator[Record]:
    """Run δ = 1 at the paper's sample and variant counts."""
    yield from _fit_gblup_and_xpblup(
        genome.simulate_study(seed, n_causal=1_000, n_auxiliary=80_000), genome.african
    )


EXPERIMENTS: dict[str, Callable[[PreparedGenome, int], Iterator[Record]]] = {
    "overlap": run_overlap_experiment,
    "untyped": run_untyped_experiment,
    "heritability": run_heritability_experiment,
    "threshold": run_threshold_experiment,
    "full": run_full_scale_experiment,
}


def _fit_gblup_and_xpblup(study: Study, cohort: Cohort) -> Iterator[Record]:
    yield _fit_and_evaluate("GBLUP", study, study.training, cohort)
    yield _fit_and_evaluate("XP-BLUP", study, study.training, cohort, _select_by_locfdr(study))


def _select_by_locfdr(study: Study) -> np.ndarray:
    """Return a mask of the typed variants whose local false discovery rate is below 0.05."""
    neg_log10_p, typed = study.variants["neg_log10_p"].to_numpy(), study.variants["typed"].to_numpy()
    return typed & (locfdr.fit_locfdr(locfdr.bin_p_values(neg_log10_p[typed]))(neg_log10_p) < 0.05)


def _fit_and_evaluate(
    method: str, study: Study, sample: Sample, cohort: Cohort, c1: np.ndarray | None = None
) -> Record:
    """Fit GBLUP, or XP-BLUP with the mask `c1`, without PCs; return its test correlation and causal effects."""
    variants = study.variants
    if c1 is None:
        model = xp.gblup(sample.y, cohort, pcs=0)
    else:
        model = xp.xpblup(sample.y, cohort, classes={"c1": variants["rsid"][c1]}, pcs=0)
    assert isinstance(model, hl.Table)
    effect = collect_effects(variants, model)
    score = compute_scores(study.test.x, effect)

    causal, frequency = variants["effect"].to_numpy() != 0, variants["target_frequency"].to_numpy()
    genotype_sd = np.sqrt(2 * frequency * (1 - frequency))
    record = {
        "method": method,
        "delta": study.scenario.delta,
        "heritability": study.scenario.heritability,
        "r": np.corrcoef(score, study.test.y)[0, 1],
        "true_effects": (variants["effect"].to_numpy() * genotype_sd)[causal].tolist(),
        "effects": (effect * genotype_sd)[causal].tolist(),
    }
    if c1 is not None:
        metadata = hl.eval(model.globals)
        record.update(
            n_c1=metadata.class_sizes.get("c1", 0),
            c1_heritability=metadata.heritability.c1.estimate if "c1" in metadata.heritability else 0.0,
            c1_recall=c1[variants["auxiliary_effect"] != 0].mean(),
            in_c1=c1[causal].tolist(),
        )
    return record
