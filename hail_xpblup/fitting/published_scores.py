"""The argument `scores`: existing polygenic scores as predictors, whose weights are shrunk together.

One score is in memory at a time. Its aligned weights then wait in a temporary file, at 8 bytes for each.
"""

import hashlib
import logging
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..model.opening import name_models, open_model
from ..runtime import path_patterns, progress
from ..runtime.defaults import MIN_COVERAGE
from ..samples.alignment import Trait
from ..scoring.weights import align_models, collect_weights
from ..stats.mixture.score_set import ScoreSet
from .options import FitOptions
from .score_overlap import PartialScores, describe_overlap

logger = logging.getLogger(__name__)

MAX_SCORES = 5_000
_WEIGHT_DTYPE = np.dtype([("row", np.int32), ("weight", np.float32)])


@dataclass
class _StoredScore:
    name: str
    coverage: float  # the fraction of the score's variance at the cohort's variants
    reason: str  # why no trait can use it, or ""
    weights: slice  # in the temporary file, in records of `_WEIGHT_DTYPE`
    values: np.ndarray  # for each of the cohort's samples
    overlapping_traits: set[str]


class PublishedScores:
    """The scores of a fit, aligned to `cohort` and tested for overlap with each trait. They close with `stack`.

    Each of `groups` is tested: the name of a job, sample indices in `cohort`, and their trait.
    """

    def __init__(
        self,
        scores: Mapping[str, Any],
        cohort: Cohort,
        groups: list[tuple[str, np.ndarray, Trait]],
        options: FitOptions,
        stack: ExitStack,
    ) -> None:
        self._cohort, self._groups, self._options = cohort, groups, options
        self._file = stack.enter_context(tempfile.TemporaryFile(prefix="hail-xpblup-"))  # noqa: SIM115
        self._scores: list[_StoredScore] = []
        self._digest = hashlib.blake2b()
        with progress.show_progress("Published scores", len(scores)) as advance:
            for name, model in scores.items():
                self._scores.append(self._read_score(name, model))
                advance(1)
        if all(score.reason for score in self._scores):
            raise InputError(
                "None of the scores has additive weights at the variants used. Check that they are on the "
                "genotypes' build, or give chain_file (--chain)."
            )
        if names := [each.name for each in self._scores if not each.reason and each.coverage < MIN_COVERAGE]:
            logger.warning(
                f"The variants used cover under {MIN_COVERAGE:.0%} of {len(names):,} of the scores, such as "
                f"{names[0]!r}. Each is used at the variants that are present."
            )

    def select_for_trait(self, job_name: str) -> "TraitScores":
        """Return the scores that the job `job_name` can use."""
        allow = self._options.allow_overlap
        reasons = [
            score.reason or ("sample_overlap" if job_name in score.overlapping_traits and not allow else "")
            for score in self._scores
        ]
        used = [score for score, reason in zip(self._scores, reasons, strict=True) if not reason]
        metadata = [
            {
                "name": score.name,
                "weight": 0.0,
                "coverage": score.coverage,
                "used": not reason,
                "reason": reason,
            }
            for score, reason in zip(self._scores, reasons, strict=True)
        ]
        values = np.array([score.values for score in used]).reshape(-1, self._cohort.shape[0]).T
        score_set = ScoreSet(values, lambda coefficients: self._combine(used, coefficients))
        return TraitScores(score_set, metadata, self._digest.digest())

    def _read_score(self, name: str, model: Any) -> _StoredScore:
        cohort, variants = self._cohort, self._cohort.variants
        if isinstance(model, str | os.PathLike):
            model = open_model(os.fspath(model), None)
        (score,) = collect_weights(
            {name: model}, cohort.genotypes.build, self._options.threshold_options.chain_file
        )
        (aligned,) = align_models([score], variants, variants["allele_frequency"].to_numpy().take)
        reason = "nonadditive" if aligned.terms[2].any() else "" if aligned.terms[1].any() else "no_variants"
        if reason:
            cause = (
                "has dominant or recessive weights, which cannot be folded into effects"
                if reason == "nonadditive"
                else f"has no weight at the variants used ({progress.format_counts(aligned.counts)})"
            )
            logger.warning(f"The score {name!r} is left out: it {cause}.")
        return self._store_score(
            name, aligned.terms[1] * (not reason), aligned.variance_fraction.sum(), reason
        )

    def _store_score(self, name: str, weights: np.ndarray, coverage: float, reason: str) -> _StoredScore:
        """Compute and test the score with these `weights` per alternate allele, and append them to the file."""
        rows = np.flatnonzero(weights)
        records = np.empty(len(rows), _WEIGHT_DTYPE)
        records["row"], records["weight"] = rows, weights[rows] / np.abs(weights).max(initial=1e-300)
        start = self._file.seek(0, os.SEEK_END) // _WEIGHT_DTYPE.itemsize
        self._file.write(records.data)
        self._digest.update(hashlib.blake2b(records.data).digest())
        parts, overlapping_traits = PartialScores(self._cohort, rows, records["weight"]), set()
        for job_name, sample_indices, trait in self._groups:
            if (
                job_name not in overlapping_traits
                and (result := parts.detect_overlap(trait, sample_indices)).detected
            ):
                overlapping_traits.add(job_name)
                outcome = (
                    "Continuing, because allow_overlap is set"
                    if self._options.allow_overlap
                    else "It is left out"
                )
                logger.warning(f"{describe_overlap(name, trait.name, result)} {outcome}.")
        span = slice(start, start + len(rows))
        return _StoredScore(name, float(coverage), reason, span, parts.compute_total(), overlapping_traits)

    def _combine(self, scores: list[_StoredScore], coefficients: np.ndarray) -> np.ndarray:
        """Return the sum of the weights of `scores` times `coefficients`, per standard deviation of the genotype."""
        total = np.zeros(self._cohort.shape[1])
        for score, coefficient in zip(scores, coefficients, strict=True):
            if coefficient:
                size = _WEIGHT_DTYPE.itemsize
                self._file.seek(score.weights.start * size)
                data = self._file.read((score.weights.stop - score.weights.start) * size)
                records = np.frombuffer(data, _WEIGHT_DTYPE)
                total[records["row"]] += coefficient * records["weight"]
        frequency = self._cohort.variants["allele_frequency"].to_numpy()
        return total * np.sqrt(2 * frequency * (1 - frequency))


@dataclass
class TraitScores:
    """The scores that one trait uses, with values for all the cohort's samples, and the metadata of all scores."""

    score_set: ScoreSet
    metadata: list[dict[str, Any]]
    weights_digest: bytes  # of the aligned weights of all scores

    def describe_weights(self, coefficients: np.ndarray) -> list[dict[str, Any]]:
        """Return the global `scores`, given the standardized `coefficients` of the scores that are used."""
        weights = iter(coefficients.tolist())
        return [each | {"weight": next(weights) if each["used"] else 0.0} for each in self.metadata]


def list_scores(scores: object) -> dict[str, Any]:
    """Validate the argument `scores`, and return its models or paths by name."""
    if scores is None:
        return {}
    if isinstance(scores, str | os.PathLike):
        scores = [scores]
    if isinstance(scores, list | tuple) and all(isinstance(path, str | os.PathLike) for path in scores):
        scores = name_models(path_patterns.expand_paths(scores, "score"))
    if not isinstance(scores, Mapping):
        raise InputError(
            'scores must be a dict of models or paths, such as {"ldl": "PGS000115.txt.gz"}, or a list of paths.'
        )
    if len(scores) > MAX_SCORES:
        raise InputError(
            f"scores has {len(scores):,} entries, and the maximum is {MAX_SCORES:,}. Give fewer."
        )
    return {str(name): model for name, model in scores.items()}
