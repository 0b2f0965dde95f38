"""The covariates that `risk` uses: matching those of a call to those of the fit, and checking their values."""

import logging
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..errors import InputError
from ..stats.calibration.risk import CovariateEffect, RiskModel
from .weights import ModelWeights

logger = logging.getLogger(__name__)

# Beyond both, the cause is the coding or the unit, and not a few samples.
_MAX_INVALID_COUNT, _MAX_INVALID_FRACTION = 5, 0.1


def compute_covariate_terms(
    models: Collection[ModelWeights], covariates: pd.DataFrame | None, sample_ids: pd.Index
) -> dict[str, np.ndarray]:
    """Return the covariates' terms in the log odds of each model with a risk: samples by covariates, NaN if unknown."""
    risk_models = {
        model.name: model.calibration.risk for model in models if model.calibration and model.calibration.risk
    }
    covariates = pd.DataFrame(index=sample_ids) if covariates is None else covariates.reindex(sample_ids)
    names = [str(name) for name in covariates]
    expected = list(
        dict.fromkeys(effect.name for model in risk_models.values() for effect in model.covariates)
    )
    if names and not expected:
        logger.warning(
            "covariates are ignored: they apply to a model fitted with covariates and a prevalence. A scoring "
            "file, such as effects.tsv, gives no risk: give the model's directory or Table."
        )
    elif names and not {name.casefold() for name in names} & {name.casefold() for name in expected}:
        raise InputError(
            f"None of the covariates ({', '.join(names)}) is one of the fit's ({', '.join(expected)}). "
            "Give them the names that they had in the fit."
        )
    return {name: _compute_model_terms(model, name, covariates) for name, model in risk_models.items()}


def _compute_model_terms(model: RiskModel, model_name: str, covariates: pd.DataFrame) -> np.ndarray:
    """Return one model's terms, matching the names of `covariates` in any letter case."""
    columns = {str(name).casefold(): name for name in covariates}
    terms, absent_names = np.full((len(covariates), len(model.covariates)), np.nan), []
    for index, effect in enumerate(model.covariates):
        column = effect.name if effect.name in covariates else columns.get(effect.name.casefold())
        if column is None:
            absent_names.append(effect.name)
        else:
            terms[:, index] = _compute_checked_terms(effect, covariates[column], model_name)
    if absent_names:
        logger.log(
            logging.WARNING if len(covariates.columns) else logging.INFO,
            f"the risk from {model_name} is averaged over {', '.join(absent_names)}; to use their values, pass "
            "them in covariates (--covar)",
        )
    return terms


def _compute_checked_terms(effect: CovariateEffect, values: pd.Series, model_name: str) -> np.ndarray:
    """Return the terms of `values`. An implausible value counts as missing, and many of them raise InputError."""
    is_given = values.notna().to_numpy()
    if effect.levels:
        terms = effect.compute_terms(values)
        expected = f"the levels {', '.join(effect.levels[:10])}{', …' * (len(effect.levels) > 10)}"
    else:
        numbers = pd.to_numeric(values, errors="coerce").astype(float)
        terms = effect.compute_terms(numbers.where(numbers.between(*effect.limits)))
        expected = "numbers well within {:.3g} to {:.3g}".format(*effect.limits)
    invalid_count = int(np.sum(is_given & np.isnan(terms)))
    # A cohort may well have sites or batches that the fit lacked.
    if (
        invalid_count > max(_MAX_INVALID_COUNT, _MAX_INVALID_FRACTION * is_given.sum())
        and len(effect.levels) <= 2
    ):
        raise InputError(
            f"{model_name} was fitted with {expected} for the covariate {effect.name!r}, but {invalid_count:,} of "
            f"{is_given.sum():,} samples have other values. Use the coding and unit of the fit, or leave it out."
        )
    if unknown_count := int(np.isnan(terms).sum()):
        logger.warning(
            f"the risk from {model_name} is averaged over {effect.name!r} for {unknown_count:,} of {len(terms):,} "
            f"samples, whose value is missing or unlike the fit's ({expected})"
        )
    return terms
