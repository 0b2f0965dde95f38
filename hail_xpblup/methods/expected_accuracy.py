"""The accuracy to expect of a score, before there are any test data."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..fitting.expected_accuracy import estimate_accuracy, parse_estimators
from ..fitting.options import (
    Classes,
    Covariates,
    FitOptions,
    Pcs,
    Phenotype,
    SolverOptions,
    ThresholdOptions,
    VariantSelection,
)
from ..fitting.threshold_selection import list_candidates
from ..genotypes.opening import GenotypeInput
from ..genotypes.packed.encoding import VariantThresholds
from ..runtime.defaults import KEEP_SHARE, MIN_CALL_RATE, MIN_MAF
from ..runtime.lazy_hail import hl

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def expected_accuracy(
    y: Phenotype,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    panel: VariantSelection | Mapping[str, VariantSelection] | None = None,
    densities: Sequence[int] | None = None,
    keep_share: float = KEEP_SHARE,
    estimator: str | Sequence[str] = "calibrated",
    sumstats: hl.Table | None = None,
    p_threshold: float | None = None,
    locfdr: float | None = None,
    chain_file: str | None = None,
    classes: Classes | None = None,
    add_classes: bool = False,
    new_genotypes: GenotypeInput | None = None,
    effects: hl.Table | None = None,
    pcs: Pcs = SolverOptions.pcs,
    allow_overlap: bool = False,
    min_maf: float = MIN_MAF,
    min_call_rate: float = MIN_CALL_RATE,
    engine: str = SolverOptions.engine,
    seed: int = SolverOptions.seed,
) -> hl.Table:
    """Estimate from training data how well GBLUP or XP-BLUP will predict, with all variants or with fewer.

    Examples
    --------
    >>> curve = xp.expected_accuracy(y=mt.ldl, x=mt.GT, covariates=[mt.age], sumstats=ss)
    >>> curve.smallest_panel.show()
    >>> xp.expected_accuracy(y=mt.ldl, x=mt.GT, panel=mt.on_array, new_genotypes=eur.GT).show()

    Notes
    -----
    The accuracy is the correlation of the score with the phenotype, less its covariates, in new samples.
    The variants of `x` are the dense map, and the model is fitted anew on each panel of them. The theory
    is that of Rabier and Grusea (2021); docs/expected-accuracy.md compares the estimators.

    Parameters
    ----------
    y, x, covariates, sumstats, p_threshold, locfdr, chain_file, classes, pcs, min_maf, min_call_rate, engine
        As for `xpblup`. With neither `sumstats` nor `classes`, the model is GBLUP.
    allow_overlap
        Continue even if the GWAS includes samples of the cohort that cannot be subtracted, which inflates
        the estimate.
    panel
        A Boolean row expression or a list of variant IDs, or a dict of them by name.
    densities
        The sizes of evenly spaced panels. Without a `panel`, the default is to halve the map eight times.
    keep_share
        The fraction of the dense map's accuracy that `smallest_panel` keeps, by the first estimator.
    estimator
        One or more of "calibrated", "leave_one_out", and the published "lasso", "adaptive_lasso",
        "group_lasso" and "perfect_ld".
    add_classes
        Add the classes' variants to every panel, as an array's custom content.
    new_genotypes
        The samples to be scored, if they are of another population. Of the same kinds as `x`.
    effects
        A model whose effects are taken as the true ones, for the further estimator "known_effects".
    seed
        Random seed of the lassos' folds, and of the draws for `new_genotypes`.

    Returns
    -------
    A Table keyed by `n_variants, panel, estimator`, in which the dense map is the panel "all", with

    - `accuracy`, `standard_error` (float64): the published estimators have no standard error
    - `relative_accuracy` (float64): as a fraction of the dense map's
    - `ld_loss` (float64): 1 − ξ, the fraction of the dense map's genetic variance that the panel misses
    - `panel_ceiling` (float64): √ξ·h, the limit as the training set grows

    and the globals `ceiling` (√h²), `heritability`, `smallest_panel`, `keep_share`, `estimators`, `trait`,
    `method`, `people`, `sample_qc`, `variants`, `classes` and `seed`.
    """
    estimators = parse_estimators(estimator, new_genotypes is not None, effects is not None)
    if not 0 < keep_share <= 1:
        raise InputError(f"keep_share must be above 0 and at most 1, not {keep_share}.")
    if densities is not None and not (
        np.ndim(densities) == 1 and all(isinstance(count, Integral) and count > 0 for count in densities)
    ):
        raise InputError("densities must be a list of numbers of variants, such as [5000, 50000].")
    threshold_options = ThresholdOptions(p_threshold=p_threshold, locfdr=locfdr, chain_file=chain_file)
    if list_candidates(threshold_options) or (sumstats is None and (p_threshold, locfdr) != (None, None)):
        raise InputError(
            "p_threshold or locfdr is one number, which chooses variants of a GWAS. Give sumstats."
        )
    options = FitOptions(
        covariates=covariates,
        sumstats=sumstats,
        classes=classes,
        allow_overlap=allow_overlap,
        variant_thresholds=VariantThresholds(min_maf=min_maf, min_call_rate=min_call_rate),
        threshold_options=threshold_options,
        solver_options=SolverOptions(pcs=pcs, engine=engine, solver="exact", seed=seed),
    )
    return estimate_accuracy(
        y,
        x,
        options,
        panel=panel,
        densities=densities,
        keep_share=keep_share,
        estimators=estimators,
        add_classes=add_classes,
        new_genotypes=new_genotypes,
        effects=effects,
    )


def plot_expected_accuracy(result: hl.Table) -> "Figure":
    """Draw the result of `expected_accuracy` against the number of variants, as a Plotly figure.

    Examples
    --------
    >>> xp.plot_expected_accuracy(curve).write_html("curve.html")
    """
    from ..reporting.accuracy_curve import plot_accuracy_curve

    if not isinstance(result, hl.Table) or "smallest_panel" not in result.globals:
        raise InputError("result must be the Table that expected_accuracy returned.")
    return plot_accuracy_curve(result.collect(), hl.eval(result.index_globals()))
