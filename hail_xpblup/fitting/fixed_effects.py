"""Selected variants and existing scores as fixed effects.

Each is a weighted sum of the cohort's variants, so its fitted coefficient folds back into their effects.
"""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..genotypes.sources.base import Thinning
from ..runtime import progress
from ..runtime.defaults import MIN_COVERAGE
from ..runtime.lazy_hail import hl
from ..runtime.spark import should_read_on_spark
from ..samples.alignment import Trait
from ..scoring.weights import AlignedWeights, align_models, collect_weights
from ..variants import frames
from ..variants.classes import ListedClass
from .options import VariantSelection
from .score_overlap import PartialScores, describe_overlap

logger = logging.getLogger(__name__)

_MAX_VARIANTS = 1_000
_BATCH_SIZE = 32  # fixed effects per pass over the genotypes
_THINNED_MESSAGE = (
    "This cohort was saved after thinning, and lacks variants of {}. Fit from the original genotypes with "
    "`thin` (--thin), which reads those variants too."
)


@dataclass
class FixedTerms:
    """Fixed genetic effects: their `names`, their `values` by sample, and their `weights` at `variants`."""

    names: list[str]
    values: np.ndarray
    variants: pd.DataFrame
    weights: sparse.csr_matrix

    def fold_into(
        self, variants: pd.DataFrame, effects: dict[str, np.ndarray], coefficients: np.ndarray
    ) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Return `variants` and their `effects` by class, extended by the class `fixed` and its variants."""
        key = ["contig", "position", "ref", "alt"]
        rows = pd.MultiIndex.from_frame(variants[key]).get_indexer(
            pd.MultiIndex.from_frame(self.variants[key])
        )
        is_new = rows < 0
        rows[is_new] = len(variants) + np.arange(is_new.sum())
        added = self.variants[is_new].assign(
            **dict.fromkeys(variants.columns.difference(self.variants.columns), 0.0)
        )
        variants = pd.concat([variants, added], ignore_index=True)
        effects = {name: np.pad(values, (0, len(added))) for name, values in effects.items()}
        return variants, {**effects, "fixed": np.bincount(rows, self.weights @ coefficients, len(variants))}


class FixedGenetics:
    """The arguments `fixed_variants` and `fixed_scores` of one trait."""

    def __init__(
        self,
        variants: VariantSelection | None,
        scores: Mapping[str, hl.Table] | None,
        build: hl.ReferenceGenome | None,
        chain_file: str | None,
    ) -> None:
        if scores is not None and not isinstance(scores, Mapping):
            raise InputError(
                'fixed_scores must be a dict of models, such as {"eur": xp.import_scoring_file(path)}.'
            )
        self._variants = None if variants is None else ListedClass.from_definition("fixed_variants", variants)
        self._scores = collect_weights(scores or {}, build, chain_file)

    def get_protected_rules(self) -> list[ListedClass]:
        """Return the rules whose variants thinning must keep. A score's are read apart from the cohort."""
        return [self._variants] if self._variants else []

    def compute_terms(
        self, cohort: Cohort, sample_indices: np.ndarray, engine: str, trait: Trait | None = None
    ) -> FixedTerms | None:
        """Return the fixed genetic effects' values for `sample_indices`, or None if there are none.

        Raises if a score seems to have been trained on `trait`, unless that is None.
        Thinning applies only to the random effects, so a thinned cohort's source is read again.
        """
        if not (self._scores or self._variants):
            return None
        with ExitStack() as stack:
            if cohort.unthinned_source is not None:
                sites = [score.frame for score in self._scores] + [
                    rule.collect_variants() for rule in self.get_protected_rules()
                ]
                cohort = stack.enter_context(
                    Cohort.from_genotypes(
                        cohort.unthinned_source,
                        cohort.thresholds,
                        Thinning(0.0, frames.concatenate_variants([cohort.variants, *sites])),
                        should_read_on_spark(engine),
                    )
                )
            lacks_variants = cohort.unthinned_source is None and cohort.dropped.get("thinned", 0) > 0
            names, weights = self._compute_weights(cohort, lacks_thinned_variants=lacks_variants)
            for column, score in enumerate(self._scores if trait else [], len(names) - len(self._scores)):
                assert trait
                _reject_trained_score(cohort, sample_indices, trait, score.name, weights[:, [column]].tocoo())
            rows = np.flatnonzero(weights.getnnz(axis=1))
            values = compute_weighted_sums(cohort, sample_indices, weights)
            return FixedTerms(names, values, cohort.variants.iloc[rows], weights[rows]) if names else None

    def _compute_weights(
        self, cohort: Cohort, *, lacks_thinned_variants: bool
    ) -> tuple[list[str], sparse.csr_matrix]:
        """Return the fixed effects' names, and their weights per alternate allele (variants by effects)."""
        variants = cohort.variants
        names, columns = [], [sparse.csr_matrix((len(variants), 0))]
        if self._variants:
            membership = self._variants.match_variants(variants, cohort.genotypes.build)
            if membership.selected_counts["absent"] and lacks_thinned_variants:
                raise InputError(_THINNED_MESSAGE.format("fixed_variants"))
            if membership.selected_counts["absent"] or len(membership.variant_indices) > _MAX_VARIANTS:
                raise InputError(
                    f"fixed_variants must be at most {_MAX_VARIANTS:,} of the variants used, and are "
                    f"{progress.format_counts(membership.selected_counts)}. "
                    "Lower min_maf to keep rare ones, or leave them out."
                )
            names += frames.format_variant_labels(variants.iloc[membership.variant_indices]).tolist()
            columns.append(sparse.identity(len(variants), format="csc")[:, membership.variant_indices])
        frequencies = variants["allele_frequency"].to_numpy().take
        for score, aligned in zip(
            self._scores, align_models(self._scores, variants, frequencies), strict=True
        ):
            if aligned.variance_fraction.sum() < MIN_COVERAGE and lacks_thinned_variants:
                raise InputError(_THINNED_MESSAGE.format(f"the score {score.name!r}"))
            _reject_score_lost_to_qc(cohort, score.name, aligned)
            score.check_coverage(
                aligned.variance_fraction.sum(),
                MIN_COVERAGE,
                aligned.counts,
                "Or filter the score to these variants.",
            )
            if aligned.terms[2].any():
                raise InputError(
                    f"{score.name} has dominant or recessive weights, which cannot be folded into effects."
                )
            logger.info(f"the variants cover {aligned.variance_fraction.sum():.1%} of {score.name}")
            names.append(f"score.{score.name}")
            columns.append(sparse.csr_matrix(aligned.terms[1][:, None]))
        return names, sparse.hstack(columns, format="csr")


def _reject_score_lost_to_qc(cohort: Cohort, name: str, aligned: AlignedWeights) -> None:
    """Raise InputError if the score `name` has low coverage, and variant QC may be the cause."""
    coverage, counts = aligned.variance_fraction.sum(), aligned.counts
    dropped = {reason: count for reason, count in cohort.dropped.items() if reason != "thinned"}
    # With hardly any match, the cause is more likely the build, unless QC accounts for all the absent variants.
    min_dropped_count = 1 if counts["matched"] >= 0.1 * counts["absent"] else counts["absent"]
    if coverage < MIN_COVERAGE and counts["absent"] and sum(dropped.values()) >= min_dropped_count:
        raise InputError(
            f"The variants used cover {coverage:.1%} of {name}, weighted by variance "
            f"({progress.format_counts(counts)}). Variant QC dropped some of the genotypes' variants "
            f"({progress.format_counts(dropped)}). Lower min_maf or min_call_rate to keep them. If the genotypes "
            "lack the score's variants too, filter the score to those that they have."
        )


def _reject_trained_score(
    cohort: Cohort, sample_indices: np.ndarray, trait: Trait, name: str, weights: sparse.coo_matrix
) -> None:
    """Raise InputError if the score `name`, with the column `weights`, seems to have been trained on `trait`."""
    result = PartialScores(cohort, weights.row, weights.data).detect_overlap(trait, sample_indices)
    if result.detected:
        raise InputError(
            f"{describe_overlap(name, trait.name, result)} The fit would give it too much weight. Leave it out of "
            "fixed_scores (--fixed-score). If the cause is population structure, adjust for it with pcs. To fit "
            "anyway, pass allow_overlap=True (--allow-overlap)."
        )


def compute_weighted_sums(
    cohort: Cohort, sample_indices: np.ndarray, weights: sparse.csr_matrix
) -> np.ndarray:
    """Return Σ weight × (dosage − 2f), as a matrix of samples by fixed effects."""
    rows = np.flatnonzero(weights.getnnz(axis=1))
    centred = np.arange(3) - 2 * cohort.variants["allele_frequency"].to_numpy()[rows, None]
    store, total = cohort.get_store().select_variants(rows), np.zeros((len(sample_indices), weights.shape[1]))
    for start in range(0, weights.shape[1] if len(rows) else 0, _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        total[:, batch] = store.multiply(centred, weights[rows, batch].toarray())[sample_indices]
    return total
