"""Scores on one scale across ancestries."""

from ..errors import InputError
from ..evaluation.ancestry import AncestryComponents
from ..evaluation.normalization import normalize_to_table
from ..genotypes.opening import GenotypeInput
from ..runtime.lazy_hail import hl
from ..samples.sample_values import Covariates, SampleValues, ScoreInput


def normalize_scores(
    scores: ScoreInput,
    *,
    x: GenotypeInput | None = None,
    pcs: int | Covariates = None,
    reference: SampleValues | None = None,
) -> hl.Table:
    """Normalize scores to mean 0 and variance 1, conditional on the principal components of ancestry.

    Examples
    --------
    >>> z = xp.normalize_scores(xp.score(mt.GT, effects), x=mt.GT)
    >>> z = xp.normalize_scores(mt.pgs, pcs=mt.pca_scores, reference=~mt.is_case)

    Notes
    -----
    Allele frequencies and LD make a score's mean and variance depend on ancestry, so one cut-off selects
    more samples of one ancestry than of another. The mean is fitted as linear in the components, and the
    variance as log-linear. Any real difference in risk between ancestries is removed with the rest.

    Parameters
    ----------
    scores, x, pcs
        As for `evaluate`. One of `x` and `pcs` is needed.
    reference
        A Boolean for each sample. The mean and variance are fitted where it is true, such as in the controls
        or a reference panel, and applied to all samples. By default they are fitted in all samples.

    Returns
    -------
    A Table keyed like `scores`, with `score` (float64), or a struct of them by name. It is missing for a
    sample without that score or without components.
    """
    components = AncestryComponents(x, pcs)
    if not len(components):
        raise InputError("normalize_scores needs principal components. Pass the genotypes as x, or pass pcs.")
    return normalize_to_table(scores, components, reference)
