"""The accuracy of scores in test samples."""

from ..evaluation.input_types import PcInput, TrainingInput
from ..evaluation.pipeline import evaluate_scores
from ..evaluation.result_table import create_result_table
from ..genotypes.opening import GenotypeInput
from ..runtime.lazy_hail import hl
from ..samples.sample_values import Covariates, SampleValues, ScoreInput


def evaluate(
    y: SampleValues,
    scores: ScoreInput,
    covariates: Covariates = (),
    *,
    x: GenotypeInput | None = None,
    pcs: PcInput = None,
    group: SampleValues | None = None,
    prevalence: float | None = None,
    training: TrainingInput = None,
) -> hl.Table:
    """Measure how well scores predict a trait, beyond covariates and ancestry.

    Examples
    --------
    >>> scores = xp.score(test.GT, {"xpblup": effects, **xp.baselines(train.ldl, train.GT)})
    >>> ht = xp.evaluate(test.ldl, scores, [test.age, test.is_female], x=test.GT, training=train.GT)
    >>> ht.select("r2").show()

    Notes
    -----
    The headline `r2` is the R² of the regression of `y` on the covariates, the principal components and
    the score, less that without the score. Without `x` or `pcs`, a score that only tracks ancestry gets the
    credit for any environment that does too; a message and the global `adjustment` then say so.

    Intervals are 95%, from the jackknife, and take the samples to be unrelated. All scores are measured in
    the same samples: those who have every value.

    Parameters
    ----------
    y, covariates
        As for `xpblup`. A trait of 0/1, booleans or PLINK's 1/2 is binary.
    scores
        The result of `score`, a value of the same kinds as `y`, or a dict or DataFrame of these. Any number
        can stand as a score: `{"pgs": scores, "bmi": test.bmi}`. The `risk` and `z_score` of a result of `score`
        are evaluated too.
    x
        The test genotypes, from which to compute principal components.
    pcs
        The number to compute from `x` (10 by default), or precomputed ones: an array field, a list, or a DataFrame.
    group
        A label for each sample, such as their ancestry. Groups of under 20 samples, cases or controls are
        pooled as "(other)".
    prevalence
        The population prevalence of a binary trait, for `liability_r2`. `calibration` then weights the cases to it.
    training
        The training samples: their cohort, genotypes, Table or IDs. It is an error to test any of them.
        Without it, a message and the global `warnings` say that this was not checked.

    Returns
    -------
    A Table keyed by `group` ("(all)" for all samples) and `model`, with `n`, and structs of `estimate`, `lower`
    and `upper`:

    - `r2`: the gain in R²
    - `correlation`: of the trait and the score, both adjusted; `unadjusted_correlation`
    - `calibration_slope`: of the trait on the score, given the covariates; ideally 1
    - for a binary trait, `auc` of the adjusted score, `unadjusted_auc`, `liability_r2`, and the count `n_cases`
    - for a binary trait, `odds_ratio_per_sd` and `odds_ratio_top_5_percent`, of the adjusted score

    and the globals `comparisons` (the paired differences of the scores), `deciles`, `calibration` (of `risk`) and
    `distributions` (both by group and ancestry), `adjustment`, `trait`, `is_binary`, `prevalence`, `covariates`,
    `n_pcs`, `dropped`, `ancestry_adjusted`, `training_checked` and `warnings`.
    """
    result = evaluate_scores(
        y, scores, covariates, x=x, pcs=pcs, group=group, prevalence=prevalence, training=training
    )
    return create_result_table(result)
