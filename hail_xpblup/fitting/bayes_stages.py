"""Run XP-Bayes's sampler for a trait: with its published scores, and once or, for a `target`, in stages."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..samples.alignment import Trait
from ..samples.target import resolve_target
from ..stats.mixture.score_set import ScoreSet
from . import bayes, published_scores, target_samples
from .gwas_priors import GwasPriorInputs, PriorInputs
from .jobs import TraitJob, prefix_trait_errors
from .options import FitOptions
from .result import BayesResult


@dataclass
class BayesStages:
    """The arguments `scores` and `target` of one trait, matched to the cohort."""

    scores: published_scores.TraitScores | None = None
    split: target_samples.TargetSplit | None = None

    def add_groups(self, classes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return `classes` with an empty class for each component group that these arguments add."""
        names = [ScoreSet.GROUP_NAME] * bool(self.scores) + [target_samples.GROUP_NAME] * bool(self.split)
        return classes | dict.fromkeys(names, np.empty(0, int))

    def get_described_samples(self, job: TraitJob) -> tuple[np.ndarray, Trait]:
        """Return the indices and the trait of the samples that the result of `run` describes."""
        group = self.split.target if self.split else job
        return group.sample_indices, group.trait

    def run(
        self, cohort: Cohort, job: TraitJob, external: PriorInputs, fit_mixture: Callable[..., BayesResult]
    ) -> tuple[BayesResult, dict[str, Any]]:
        """Return the result and further globals. `fit_mixture` takes by keyword what differs between the stages."""

        def fit(sample_indices: np.ndarray, trait: Trait, others: GwasPriorInputs | None) -> BayesResult:
            by_group = external.by_group | ({target_samples.GROUP_NAME: others} if others else {})
            score_set = self.scores.score_set if self.scores else None
            return fit_mixture(
                sample_indices=sample_indices,
                trait=trait,
                external=replace(external, by_group=by_group),
                score_set=score_set and replace(score_set, values=score_set.values[sample_indices]),
            )

        metadata: dict[str, Any] = {}
        if self.split:
            result, metadata["target"] = target_samples.fit_for_target(cohort, self.split, job.trait, fit)
        else:
            result = fit(job.sample_indices, job.trait, None)
        if self.scores:
            metadata["scores"] = self.scores.describe_weights(result.score_coefficients)
        return result, metadata


def plan_stages(
    cohort: Cohort, jobs: Mapping[str, TraitJob], options: FitOptions, stack: ExitStack
) -> dict[str, BayesStages]:
    """Check the size of all `jobs`, and read their `target` and `scores`. The result is valid until `stack` closes."""
    stages, sampler_options = {name: BayesStages() for name in jobs}, options.sampler_options
    if sampler_options:  # before the GWAS's fit, which may take hours
        if (max_iterations := options.solver_options.max_iterations) < 1:
            raise InputError(f"max_iterations must be at least 1, not {max_iterations}.")
        bits, chain_count = cohort.get_store().layout.bits, bayes.get_chain_count(sampler_options)
        for job in jobs.values():
            group_count = job.count_classes(options.threshold_options) - 1
            bayes.check_size(len(job.sample_indices), cohort.shape[1], bits, group_count, chain_count)
    if sampler_options and sampler_options.target is not None:
        _require_unused_name(target_samples.GROUP_NAME, "target", jobs)
        is_target = resolve_target(sampler_options.target, cohort.genotypes.sample_index.ids)
        for name, job in jobs.items():
            with prefix_trait_errors(name):
                stages[name].split = target_samples.split_samples(
                    cohort, job.sample_indices, job.trait, is_target[job.sample_indices]
                )
    if sampler_options and (models := published_scores.list_scores(sampler_options.scores)):
        _require_unused_name(ScoreSet.GROUP_NAME, "scores", jobs)
        groups = [(name, job.sample_indices, job.trait) for name, job in jobs.items()]
        # Overlap with a small target would be diluted among all samples.
        groups += [
            (name, *stages[name].get_described_samples(job))
            for name, job in jobs.items()
            if stages[name].split
        ]
        scores = published_scores.PublishedScores(models, cohort, groups, options, stack)
        for name in jobs:
            stages[name].scores = scores.select_for_trait(name)
    return stages


def _require_unused_name(name: str, argument: str, jobs: Mapping[str, TraitJob]) -> None:
    if any(name in job.studies or name in job.listed_classes for job in jobs.values()):
        raise InputError(f"{argument} defines the class {name}. Give your own class or GWAS another name.")
