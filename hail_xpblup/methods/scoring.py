"""Polygenic scores."""

from collections.abc import Mapping
from typing import Any

from ..genotypes.opening import GenotypeInput, as_genotypes
from ..runtime.conversion import convert_to_expression
from ..runtime.defaults import MIN_COVERAGE
from ..runtime.lazy_hail import hl
from ..samples.sample_values import Covariates, collect_frames, parse_covariates
from ..scoring.scores import compute_scores


def score(
    x: GenotypeInput,
    model: hl.Table | Mapping[str, hl.Table],
    *,
    covariates: Covariates = None,
    score_only: bool = False,
    min_coverage: float = MIN_COVERAGE,
    same_strand: bool = False,
    chain_file: str | None = None,
) -> hl.Table:
    """Compute polygenic scores, for any number of models in one pass.

    Examples
    --------
    >>> scores = xp.score(new_mt.GT, effects)
    >>> new_mt = new_mt.annotate_cols(pgs=scores[new_mt.col_key].score)

    Notes
    -----
    score = Σ effect × (dosage − 2 × allele_frequency). A model without frequencies is not centred. Variants
    are matched and aligned as in training.

    A fitted model projects each sample onto its ancestry components, and compares the score with those of that
    ancestry. No value then depends on the other samples. A sample far outside the training ancestries, or with
    calls for under two thirds of the model, gets only `score` and `call_rate`.

    A missing call counts as its mean: for a fitted model, in the sample's ancestry. A scoring file uses its own
    frequencies, or those of the scored samples if there are at least 50 and its own are absent or differ from
    theirs. A sample's score is missing if it has too few calls, or a missing call for which there is no frequency.

    Parameters
    ----------
    x
        A call or dosage expression, a VariantDataset, a cohort, a path, or the result of `open_genotypes`.
    model
        The result of a fit or of `import_scoring_file`, or a dict of them.
    covariates
        For `risk`: any of the fit's covariates, under the same names, as column expressions, Series or a
        DataFrame. The risk is averaged over those that are not given, or are missing for a sample.
    score_only
        If True, return only `score` and `call_rate`, which is faster.
    min_coverage
        The minimum fraction of a model that the genotypes must cover, with each variant weighted by
        effect² × 2f(1 − f). A sample whose calls cover less gets a missing score, unless its `call_rate` is
        at least 0.9 and at least `min_coverage`.
    same_strand
        If True, keep the palindromic (A/T, C/G) SNPs of a model that is too small to infer its strand.
    chain_file
        Lifts a model over to the build of the genotypes.

    Returns
    -------
    A Table keyed like the columns of `x`, with `score` (float64) and `call_rate` (float64), the fraction of
    the matched variants at which the sample has a call, weighted like the coverage. A fitted model adds
    `z_score` and `percentile` (0 to 100) among samples of the same ancestry, and `lower` and `upper`, a 95%
    interval for the genetic value. One fitted with a prevalence also adds `risk`, the probability of being a case.
    The globals are `coverage`; `variants`, the model's variants by outcome; and `n_outliers`, the number of samples
    far outside the training ancestries. For a dict of models, each of these is a struct by name.
    """
    genotypes = as_genotypes(x)
    is_mapping = isinstance(model, Mapping)
    covariate_frame = None
    if named_values := parse_covariates(covariates):
        parts = {"covariates": named_values}
        covariate_frame = collect_frames(parts, genotypes.sample_index.ids, text=tuple(parts))["covariates"]
    scores = compute_scores(
        genotypes,
        model if is_mapping else {"the model": model},
        min_coverage,
        chain_file,
        same_strand,
        covariates=covariate_frame,
        score_only=score_only,
    )

    def unwrap_single(by_name: Any) -> Any:
        return by_name if is_mapping else by_name["the model"]

    scores.report_missing_scores()
    fields = scores.get_fields()
    ht = genotypes.sample_index.to_table(
        **{name: unwrap_single(frame) for name, frame in fields.items() if len(frame.columns)}
    )
    summaries = {
        "coverage": scores.coverage,
        "variants": scores.variants,
        "n_outliers": scores.count_outliers(),
    }
    ht = ht.select_globals(
        **convert_to_expression(
            {name: unwrap_single(by_name) for name, by_name in summaries.items() if by_name}
        )
    )
    return ht
