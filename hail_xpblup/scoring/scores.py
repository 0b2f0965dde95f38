"""Computing the scores of several models in one pass over the genotypes."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy  # which imports `special` on first use

from ..errors import InputError
from ..genotypes.sources.base import Genotypes, ScoreSums, ScoreTerms
from ..genotypes.sources.concatenated import ConcatenatedGenotypes
from ..genotypes.sources.indexed.source import IndexedGenotypes
from ..genotypes.sources.matrix_table import MatrixGenotypes
from ..genotypes.sources.stored import StoredGenotypes
from ..model.source import ModelInput
from ..runtime import progress
from ..runtime.resources import split_range
from ..variants import frames, prefilter, reference_genome
from . import calibration, matrix_table, missing_calls, packed, weights
from .calibration import AlignedCalibration, SampleAncestry
from .covariates import compute_covariate_terms
from .missing_calls import ImputedScores
from .results import Scores
from .weights import AlignedWeights, ModelWeights

logger = logging.getLogger(__name__)

_MAX_NONADDITIVE_TERMS = 128  # at multi-allelic sites, in one pass


def compute_scores(
    genotypes: Genotypes,
    models_by_name: Mapping[str, ModelInput],
    min_coverage: float,
    chain_file: str | None,
    same_strand: bool = False,
    *,
    covariates: pd.DataFrame | None = None,
    score_only: bool = False,
) -> Scores:
    """Score `genotypes` with every model. Raise InputError if a model's coverage is under `min_coverage`.

    `covariates` has columns of floats or strings, and is indexed by sample ID.
    """
    if not models_by_name or not 0 <= min_coverage <= 1:
        raise InputError("Give at least one model, and a min_coverage from 0 to 1.")
    if score_only and covariates is not None:
        raise InputError(
            "covariates (--covar) are for risk, which score_only (--score-only) omits. Give only one."
        )
    models = weights.collect_weights(models_by_name, genotypes.build, chain_file)
    sample_ids = genotypes.sample_index.ids
    covariate_terms = {} if score_only else compute_covariate_terms(models, covariates, sample_ids)
    subset, variants, alignments = _align_models(genotypes, models, same_strand)
    results = _sum_scores(
        genotypes, subset, variants, dict(zip(models, alignments, strict=True)), min_coverage
    )

    calibrations = {
        model.name: AlignedCalibration(model, alignment.match)
        for model, alignment in zip(models, alignments, strict=True)
        if model.calibration and (not score_only or calibration.flag_imputed(results[model.name]).any())
    }
    ancestries = _project_samples(subset, variants, calibrations, results)
    scores = Scores(sample_ids)
    for model, alignment in zip(models, alignments, strict=True):
        result, ancestry, fields = results[model.name], ancestries.get(model.name), {}
        if ancestry:
            if not score_only:
                fields = calibrations[model.name].compute_fields(
                    result, ancestry, covariate_terms.get(model.name)
                )
            result = replace(result, values=calibration.impute_by_ancestry(result, ancestry))
        elif (curve := model.liability) and not score_only:
            fields = {
                "risk": scipy.special.expit(curve["risk_intercept"] + curve["risk_slope"] * result.values)
            }
        if model.is_edited and not score_only:
            logger.warning(
                f"{model.name} gives only score: its rows were filtered or edited after the fit, so its calibration "
                "no longer applies. To leave out variants, filter the genotypes instead."
            )
        scores.add_model(model.name, result, alignment, fields, ancestry)
    return scores


def _sum_scores(
    genotypes: Genotypes,
    subset: Genotypes,
    variants: pd.DataFrame,
    alignments: Mapping[ModelWeights, AlignedWeights],
    min_coverage: float,
) -> dict[str, ImputedScores]:
    """Return each model's scores, from one pass over `variants` of the `subset` of `genotypes`."""

    def require_coverage(model: ModelWeights, coverage: float) -> None:
        model.check_coverage(
            coverage,
            min_coverage,
            alignments[model].counts,
            f"To score with less than {min_coverage:.0%}, lower min_coverage (--min-coverage).",
            sequenced=genotypes.is_sequenced,
            list_contigs=genotypes.list_contigs,
        )

    for model, alignment in alignments.items():
        require_coverage(model, alignment.variance_fraction.sum())
    is_used = np.any([alignment.used for alignment in alignments.values()], axis=0)
    selected = [alignment.select_variants(is_used) for alignment in alignments.values()]
    sums = _compute_sums(
        subset,
        variants if is_used.all() else variants[is_used],
        ScoreTerms(*np.stack([alignment.terms for alignment in selected], axis=2)),
        np.column_stack([alignment.variance_fraction for alignment in selected]),
        missing_calls.get_fill_values(selected, len(genotypes.sample_index)),
    )

    results = {}
    for index, (model, alignment) in enumerate(zip(alignments, selected, strict=True)):
        sums.called[:, index] += _sum_allele_interactions(subset, variants, alignment.nonadditive_alleles)
        result = results[model.name] = missing_calls.impute_scores(
            sums,
            index,
            alignment,
            min_coverage,
            is_fitted=model.is_fitted,
            is_calibrated=bool(model.calibration),
        )
        if result.has_low_call_rate.all():
            require_coverage(model, result.coverage)
        counts = progress.format_counts(alignment.counts)
        logger.info(f"the genotypes cover {result.coverage:.1%} of {model.name}: {counts}")
        if result.uses_batch_frequencies:
            logger.info(f"missing calls in {model.name} take the allele frequencies of the scored samples")
    return results


def _project_samples(
    genotypes: Genotypes,
    variants: pd.DataFrame,
    calibrations: Mapping[str, AlignedCalibration],
    results: Mapping[str, ImputedScores],
) -> dict[str, SampleAncestry]:
    """Return the samples' ancestry under each of `calibrations`, from one pass over a subset of `variants`."""
    if not calibrations:
        return {}
    rows = np.unique(np.concatenate([each.rows for each in calibrations.values()]))
    blocks, columns, start = [], {}, 0
    for name, each in calibrations.items():
        blocks.append(np.zeros((len(rows), *each.weights.shape[1:])))
        np.add.at(blocks[-1], np.searchsorted(rows, each.rows), each.weights)
        columns[name] = slice(start, start := start + each.weights.shape[2])
    *terms, fractions, fill_values = np.concatenate(blocks, axis=2).transpose(1, 0, 2)
    sums = _compute_sums(genotypes, variants.iloc[rows], ScoreTerms(*terms), fractions, fill_values)
    return {
        name: each.project_samples(sums, columns[name], results[name].call_rates)
        for name, each in calibrations.items()
    }


def _align_models(
    genotypes: Genotypes, models: list[ModelWeights], same_strand: bool
) -> tuple[Genotypes, pd.DataFrame, list[AlignedWeights]]:
    """Return the subset of `genotypes` that has the models' sites, its variants, and each model's alignment."""
    sites = weights.collect_sites(models)
    comparable = (
        all(reference_genome.are_same_build(*model.builds) for model in models)
        and sites["position"].notna().all()
    )
    subset, variants = genotypes.select_sites(sites, comparable=comparable)
    human_codes = None
    if not isinstance(genotypes, StoredGenotypes):  # `variants` has only the rows near `sites`
        is_at_site = prefilter.encode_sites(variants).isin(prefilter.encode_sites(sites))
        id_matches = variants[variants["rsid"].notna() & ~is_at_site]
        id_matches = id_matches[id_matches["rsid"].isin(sites["rsid"])] if len(id_matches) else id_matches
        if len(id_matches):  # the other rows of a split multi-allelic site may have other IDs
            subset, variants = genotypes.select_sites(
                frames.concatenate_variants([sites, id_matches]), comparable=comparable
            )
        builds = [build for model in models for build in model.builds]
        if not any(builds) and reference_genome.uses_human_codes(
            builds, *map(frames.list_contigs, (sites, variants))
        ):
            human_codes = reference_genome.uses_human_codes(
                builds, frames.list_contigs(sites), genotypes.list_contigs()
            )

    def get_frequencies(rows: np.ndarray) -> np.ndarray:
        return subset.compute_frequencies(variants.iloc[rows])

    frequencies = get_frequencies if len(genotypes.sample_index) >= missing_calls.MIN_BATCH_SIZE else None
    alignments: dict[ModelWeights, AlignedWeights] = {}
    # A calibrated model's results must not depend on the batch, so the batch's frequencies orient none of its SNPs.
    for is_calibrated, getter in ((True, None), (False, frequencies)):
        group = [model for model in models if bool(model.calibration) == is_calibrated]
        aligned = weights.align_models(group, variants, getter, same_strand, human_codes)
        alignments.update(zip(group, aligned, strict=True))
    return subset, variants, [alignments[model] for model in models]


def _compute_sums(
    genotypes: Genotypes,
    variants: pd.DataFrame,
    terms: ScoreTerms,
    variance_fractions: np.ndarray,
    fill_values: np.ndarray | None,
) -> ScoreSums:
    """Return the score sums over `variants`, using the MatrixTable or packed backend that fits `genotypes`."""
    if isinstance(genotypes, MatrixGenotypes):
        return matrix_table.compute_sums(genotypes, variants, terms, variance_fractions, fill_values)
    if isinstance(genotypes, IndexedGenotypes):
        return genotypes.compute_sums(variants, terms, variance_fractions, fill_values, _compute_sums)
    if isinstance(genotypes, ConcatenatedGenotypes):
        return genotypes.combine_sums(_compute_sums, variants, terms, variance_fractions, fill_values)
    assert isinstance(genotypes, StoredGenotypes)
    return packed.compute_sums(genotypes, variants, terms, variance_fractions, fill_values)


def _sum_allele_interactions(
    genotypes: Genotypes, variants: pd.DataFrame, alleles: pd.DataFrame
) -> np.ndarray:
    """Return what dominant and recessive rows add for genotypes of two different non-effect alleles, such as 1/2.

    For counts u of those alleles, a row needs max(Σu − 1, 0), and the sum over variants gave Σ max(u − 1, 0).
    `alleles` is `AlignedWeights.nonadditive_alleles`.
    """
    total = np.zeros(len(genotypes.sample_index))
    all_terms = alleles["term"].unique()
    for span in split_range(len(all_terms), _MAX_NONADDITIVE_TERMS):
        batch = alleles[alleles["term"].isin(all_terms[span])]
        rows, row_indices = np.unique(batch["row"], return_inverse=True)
        _, first_indices, columns = np.unique(batch["term"], return_index=True, return_inverse=True)
        terms = np.zeros((3, len(rows), 2, len(first_indices)))
        for sum_index, unit_terms in enumerate(([0, 1, 0], [0, 0, 1])):
            allele_terms = np.outer(unit_terms, batch["weight"])
            terms[:, row_indices, sum_index, columns] = weights.orient_terms(
                allele_terms, batch["is_ref"].to_numpy()
            )
        zeros = np.zeros((len(rows), 2 * len(first_indices)))
        sums = _compute_sums(
            genotypes, variants.iloc[rows], ScoreTerms(*terms.reshape(3, *zeros.shape)), zeros, zeros
        )
        allele_counts, homozygous = np.hsplit(sums.called, 2)
        total += (np.maximum(allele_counts - 1, 0) - homozygous) @ batch["coefficient"].to_numpy()[
            first_indices
        ]
    return total
