"""XP-Bayes's external inputs: informative priors and polygenic scores from the GWAS, classes and annotations."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..genotypes.standardized import StandardizedGenotypes, compute_standardized_values
from ..runtime import progress, resources
from ..samples.alignment import Trait
from ..stats.annotation_matrix import AnnotationMatrix
from ..stats.mixture import joint_gwas, ld_blocks
from ..stats.mixture.chain import InformativePrior
from ..stats.mixture.enrichment import EnrichmentModel, Evidence
from ..stats.mixture.informative_priors import GwasPosterior, MarginalModel
from ..stats.mixture.joint_gwas import LdStudy, StudyFit
from ..stats.mixture.posterior import compute_sparse_weight
from ..stats.mixture.target import Slab
from ..stats.regression import project_out
from ..variants import frames
from .ld_reference import LdReference

logger = logging.getLogger(__name__)

_MIN_RELATIVE_SAMPLE_SIZE = 0.01  # relative to the GWAS's 90th percentile
_MAX_TRUSTED_MISMATCH = 0.1  # of an LD reference
_DEFAULT_SCORE_COEFFICIENT = 0.2  # predicted for a GWAS without sample sizes
# The prior of a score's coefficient, relative to its prediction. LD and effects differ between populations.
_TRANSFER_ODDS, _TRANSFER_MEAN, _TRANSFER_DEVIATION = 4.0, 0.7, 0.35
_ENRICHMENT_ITERATIONS = 8  # without a GWAS that has an LD reference


@dataclass
class GwasPriorInputs:
    """The priors and scores that one GWAS gives for the cohort's variants."""

    priors: list[InformativePrior] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)  # per standard deviation; expected best first
    expected_sum_of_squares: float = np.nan  # of the effects that the first score estimates
    metadata: dict[str, Any] = field(default_factory=dict)
    # The GWAS's typical sample size, or NaN if it gives none. None if `scores` are not on the z-score scale.
    sample_size: float | None = None

    def build_score_slabs(self, deviations: np.ndarray) -> dict[int, Slab]:
        """Return priors for the first two scores, which keep a GWAS that the cohort can neither confirm nor reject.

        `deviations` has each score's standard deviation in the cohort, or infinity if it is constant.
        """
        if self.sample_size is None or len(deviations) < 2 or np.isinf(deviations[0]):
            return {}
        # The first score's correlation with the trait, if the GWAS's effects hold in the cohort.
        prediction = min(deviations[0] / self.sample_size**0.5, 1.0)
        prediction = _DEFAULT_SCORE_COEFFICIENT if np.isnan(prediction) else prediction
        deviation = _TRANSFER_DEVIATION * prediction
        slabs = {0: Slab(_TRANSFER_ODDS, _TRANSFER_MEAN * prediction, deviation)}
        if np.isfinite(deviations[1]):
            slabs[1] = Slab(_TRANSFER_ODDS, 0.0, deviation * deviations[1] / deviations[0])
        return slabs


@dataclass
class PriorInputs:
    """All external information that the cohort's sampler takes."""

    by_group: dict[str, GwasPriorInputs] = field(default_factory=dict)  # by the name of a class
    odds_weight: np.ndarray | None = None  # (variants,), of mean 1: scales the default prior's odds
    metadata: dict[str, Any] = field(default_factory=dict)  # further fields of the global `mixture`

    def estimate_heritability(self) -> float:
        """Return the highest heritability among the GWAS with signs and a sample size, or 0 if there is none."""
        estimates = [
            inputs.expected_sum_of_squares / inputs.sample_size
            for inputs in self.by_group.values()
            if inputs.sample_size
        ]
        return float(np.nanmax([0.0, *estimates]))


class AnnotatedTrait(NamedTuple):
    """The annotations of a cohort's variants, and the trait that informs their enrichment beside the GWAS."""

    annotations: AnnotationMatrix
    sample_indices: np.ndarray  # of the trait's samples, in the cohort
    trait: Trait


def build_class_prior(variant_indices: np.ndarray, group_index: int) -> InformativePrior:
    """Return a prior that gives the variants of a class their own odds of an effect."""
    ones = np.ones(len(variant_indices))
    return InformativePrior(variant_indices, ones, 0 * ones, ones, 0 * ones, group_index)


@dataclass
class _Variants:
    """The cohort's variants. Each array has shape (variants,)."""

    genomic_position: np.ndarray
    heterozygosity: np.ndarray

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> "_Variants":
        frequency = cohort.variants["allele_frequency"].to_numpy()
        return cls(frames.compute_genomic_positions(cohort.variants), 2 * frequency * (1 - frequency))

    def sort_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return `indices` in genomic order."""
        return indices[np.argsort(self.genomic_position[indices], kind="stable")]


class _Gwas:
    """One GWAS, aligned to the cohort. `statistics` is indexed by variant (`ClassMembership.statistics`)."""

    def __init__(
        self,
        name: str,
        statistics: pd.DataFrame,
        reference: LdReference | None,
        cohort: Cohort,
        variants: _Variants,
    ) -> None:
        self.indices = variants.sort_indices(statistics.index.to_numpy())
        statistics = statistics.loc[self.indices]
        abs_z, sign = statistics["z"].to_numpy(), statistics["sign"].to_numpy()
        self.metadata: dict[str, Any] = {"n_variants": len(abs_z), "n_signed": int(np.count_nonzero(sign))}
        self.z, sample_fraction = np.zeros((2, cohort.shape[1]), np.float32)
        self.z[self.indices] = abs_z * sign
        heterozygosity = np.full(cohort.shape[1], np.nan)
        heterozygosity[self.indices] = statistics["heterozygosity"].where(lambda h: h > 0)
        self.marginal_model = (
            MarginalModel.from_z_scores(abs_z, sign, variants.genomic_position[self.indices])
            if len(abs_z)
            else None
        )
        self.ld_study: LdStudy | None = None
        sample_sizes = statistics["n"].where(statistics["n"] > 0).astype(float)
        self.sample_size = float(sample_sizes.quantile(0.9))
        if reference and sign.any():
            relative_size = (sample_sizes / self.sample_size).fillna(1.0).clip(_MIN_RELATIVE_SAMPLE_SIZE, 1)
            # A z-score of exactly 0 has no sign, and needs none.
            sample_fraction[self.indices] = relative_size * ((sign != 0) | (abs_z == 0))
            study, reference_metadata = reference.build_study(cohort, self.z, sample_fraction, heterozygosity)
            if np.count_nonzero(study.sample_fraction) > 1:
                self.ld_study, heterozygosity = study, study.heterozygosity
                self.metadata["ld_reference"] = reference_metadata
            else:
                logger.warning(f"{name} has no common variants in its LD reference, which is ignored")
        elif reference and len(abs_z):
            logger.warning(f"{name} has no signed effects, so its LD reference is ignored")
        np.copyto(heterozygosity, variants.heterozygosity, where=np.isnan(heterozygosity))
        self.log_heterozygosity_ratio = np.log(variants.heterozygosity / heterozygosity).clip(-3, 3)

    def build_inputs(self, fit: StudyFit | None, weights: np.ndarray) -> GwasPriorInputs:
        """Return the priors and scores of the joint model's `fit`, if any, and of the fits without LD."""
        inputs = GwasPriorInputs(metadata=self.metadata, sample_size=self.sample_size)
        log_ratio = self.log_heterozygosity_ratio

        def add_posterior(posterior: GwasPosterior, indices: np.ndarray) -> None:
            inputs.priors.append(posterior.to_informative_prior(indices, log_ratio[indices]))
            if posterior.mean.any():
                score = np.zeros(len(log_ratio))
                score[indices] = posterior.mean
                if inputs.scores:
                    inputs.scores.append(score)
                else:
                    # Effects may be constant per standard deviation or per allele. The first score is halfway
                    # between the two, and the second is their difference.
                    inputs.scores += [score * np.exp(log_ratio / 4), score * np.expm1(log_ratio / 2)]
                    inputs.expected_sum_of_squares = float(posterior.second_moment.sum())

        if fit:
            add_posterior(fit.posterior, np.arange(len(log_ratio)))
            variant_counts, mismatches, outlier_counts = zip(*fit.block_diagnostics.values(), strict=True)
            self.metadata["ld_reference"] |= {
                "n_variants": int(sum(variant_counts)),
                "n_blocks": len(variant_counts),
                "mismatch": float(np.average(mismatches, weights=variant_counts)),
                "n_outliers": sum(outlier_counts),
                "is_linked": fit.is_linked,
            }
        if self.marginal_model:
            for posterior in self.marginal_model.iterate_posteriors(weights[self.indices]):
                add_posterior(posterior, self.indices)
        if self.z.any():  # best for a trait with no large effects at all
            inputs.scores.append(self.z.astype(np.float64))
        return inputs

    def lower_prior_odds(self, inputs: GwasPriorInputs, factor: float) -> None:
        """If the LD reference fits, multiply the joint model's odds by `factor`, and the other fits' by its square.

        The joint model's scores then hold the GWAS's effects, which a cohort with little power would replace by
        its own noisy estimates.
        """
        if self.ld_study and self.metadata["ld_reference"]["mismatch"] < _MAX_TRUSTED_MISMATCH:
            inputs.priors[0].odds_weight *= factor
            for prior in inputs.priors[1:]:
                prior.odds_weight[self.ld_study.is_in_reference[prior.variant_indices]] *= factor**2


def build_prior_inputs(
    studies: dict[str, tuple[pd.DataFrame, LdReference | None]],
    cohort: Cohort,
    seed: int,
    *,
    annotated_trait: AnnotatedTrait | None = None,
) -> PriorInputs:
    """Fit `studies`, each a GWAS's aligned statistics with its LD reference, and return their priors."""
    variants = _Variants.from_cohort(cohort)
    # One BLAS thread also keeps the rounding independent of the number of cores.
    with resources.limit_blas_threads():
        gwas_by_name = {name: _Gwas(name, *study, cohort, variants) for name, study in studies.items()}
        ld_studies = {name: gwas.ld_study for name, gwas in gwas_by_name.items() if gwas.ld_study}
        enrichment = EnrichmentModel(annotated_trait.annotations) if annotated_trait else None
        marginal_sources = [
            (gwas.indices, gwas.marginal_model)
            for gwas in gwas_by_name.values()
            if gwas.marginal_model and not gwas.ld_study
        ]
        if annotated_trait:
            marginal_sources.append(_fit_cohort_without_ld(cohort, annotated_trait, variants))
        summarize_evidence, fits = partial(_summarize_marginal_evidence, marginal_sources), {}
        if ld_studies:
            rng = np.random.default_rng([seed, 1])
            study_fits = _fit_with_ld(
                list(ld_studies.values()), variants, enrichment, summarize_evidence, rng
            )
            fits = dict(zip(ld_studies, study_fits, strict=True))
        elif enrichment:
            for _ in range(_ENRICHMENT_ITERATIONS):
                enrichment.update(summarize_evidence(enrichment))
    weights = enrichment.weights if enrichment else np.ones(cohort.shape[1])
    by_group = {name: gwas.build_inputs(fits.get(name), weights) for name, gwas in gwas_by_name.items()}
    inputs = PriorInputs(by_group)
    odds_factor = compute_sparse_weight(inputs.estimate_heritability())
    for name, gwas in gwas_by_name.items():
        gwas.lower_prior_odds(by_group[name], odds_factor)
    if enrichment:
        inputs.odds_weight, inputs.metadata = weights, {"annotations": enrichment.describe_annotations()}
    return inputs


def _summarize_marginal_evidence(
    sources: list[tuple[np.ndarray, MarginalModel]], enrichment: EnrichmentModel
) -> Evidence:
    """Return the summed evidence on `enrichment` of `sources`, each with the cohort's indices of its variants."""
    evidence = (
        enrichment.summarize_evidence(indices, *model.compute_expected_counts(enrichment.weights[indices]))
        for indices, model in sources
    )
    return reduce(add, evidence)


def _fit_cohort_without_ld(
    cohort: Cohort, annotated_trait: AnnotatedTrait, variants: _Variants
) -> tuple[np.ndarray, MarginalModel]:
    """Return the cohort's variant indices in genomic order, and the model of their association statistics."""
    values = compute_standardized_values(cohort.variants["allele_frequency"].to_numpy()).astype(np.float32)
    _, sample_indices, trait = annotated_trait
    y = project_out(np.linalg.qr(trait.fixed.matrix)[0], trait.y)
    genotypes = StandardizedGenotypes(cohort.get_store(), values, sample_indices)
    indices = variants.sort_indices(np.arange(cohort.shape[1]))
    z = genotypes.multiply_transposed(y[:, None] / np.linalg.norm(y))[indices, 0]
    return indices, MarginalModel.from_z_scores(np.abs(z), np.sign(z), variants.genomic_position[indices])


def _fit_with_ld(
    studies: list[LdStudy],
    variants: _Variants,
    enrichment: EnrichmentModel | None,
    summarize_other_evidence: Callable[[EnrichmentModel], Evidence],
    rng: np.random.Generator,
) -> list[StudyFit]:
    """Partition the variants of the references into LD blocks, and fit the joint model."""
    indices = variants.sort_indices(
        np.flatnonzero(np.any([study.is_in_reference for study in studies], axis=0))
    )
    contig_starts = 1 + np.flatnonzero(np.diff(variants.genomic_position[indices] // frames.CONTIG_OFFSET))
    readers = [study.read_reference for study in studies]
    with progress.show_progress("LD blocks"):
        blocks_by_contig = resources.map_in_threads(
            lambda each: ld_blocks.find_ld_blocks(readers, each, variants.genomic_position[each]),
            np.split(indices, contig_starts),
        )
        blocks = [block for contig_blocks in blocks_by_contig for block in contig_blocks]
    batches, batch_bytes = joint_gwas.split_into_batches(blocks, studies, rng)
    resources.require_memory(
        batch_bytes, f"The LD of {len(indices):,} variants", "Use `thin`, or a larger driver."
    )
    with progress.show_progress("Effects in the GWAS", joint_gwas.count_steps(batches)) as advance:
        return joint_gwas.fit_joint_model(
            studies,
            variants.heterozygosity,
            blocks,
            batches,
            enrichment,
            summarize_other_evidence,
            rng,
            resources.map_in_threads,
            lambda: advance(1),
        )
