"""The steps of an evaluation: align the inputs by sample, check them, and compute the accuracy."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes.opening import GenotypeInput
from ..samples import sample_values
from ..samples.sample_values import Covariates, SampleValues, ScoreInput
from ..samples.status_coding import check_status_coding
from ..stats import liability
from ..stats.evaluation import assessment, calibration, disclosure
from ..stats.lmm import design
from .ancestry import AncestryComponents
from .input_types import PcInput, TrainingInput
from .score_fields import list_field_values, list_scores
from .training_samples import check_training_samples

logger = logging.getLogger(__name__)

_MIN_RESIDUAL_DF = 20  # with fewer samples beyond the covariates, the confidence intervals are unreliable
# A miscalibration gets a warning if it is both certain and large.
_MISCALIBRATION_P_VALUE, _MISCALIBRATION_RATIO = 1e-3, 1.2


def evaluate_scores(
    y: SampleValues,
    scores: ScoreInput,
    covariates: Covariates,
    *,
    x: GenotypeInput | None,
    pcs: PcInput,
    group: SampleValues | None,
    prevalence: float | None,
    training: TrainingInput,
) -> dict[str, Any]:
    """Return the globals of the result of `evaluate` as Python values, with its rows as `accuracy`."""
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(f"prevalence must be above 0 and under 1, not {prevalence}.")
    components = AncestryComponents(x, pcs)
    named_inputs = {
        "phenotype": sample_values.parse_single_value(y, "y"),
        "score": list_scores(scores),
        "z_score": list_field_values(scores, "z_score"),
        "risk": list_field_values(scores, "risk"),
        "covariate": sample_values.parse_covariates(covariates),
        "components": components.precomputed_columns,
        "group": [] if group is None else sample_values.parse_single_value(group, "group"),
    }
    frames = sample_values.collect_frames(
        named_inputs,
        sample_values.get_source_samples(named_inputs["score"][0][1]).ids,
        text=("covariate", "group"),
    )
    check_status_coding(named_inputs["phenotype"][0][0], y, frames["phenotype"].iloc[:, 0])
    for name, score in frames["score"].items():
        if score.isna().all():
            raise InputError(
                f"The score {name!r} is missing for every sample. Check its call_rate, or leave it out."
            )
    for name, risk in frames["risk"].items():
        if ((risk < 0) | (risk > 1)).any():
            raise InputError(
                f"The risk of {name!r} must be a probability from 0 to 1. Rescale it, or drop it."
            )
    frames, dropped = _select_complete_cases(frames, components)

    values = frames["phenotype"].iloc[:, 0].to_numpy()
    fixed = design.build_design_matrix(frames["covariate"])
    min_sample_count = max(
        design.MIN_GROUP_SIZE, fixed.matrix.shape[1] - 1 + len(components) + _MIN_RESIDUAL_DF
    )
    if len(values) < min_sample_count:
        raise InputError(
            f"Too few samples ({disclosure.format_count(len(values))}) have the phenotype, every score and every "
            f"covariate: the minimum is {min_sample_count}. Check the sample IDs and the missing values, or use "
            "fewer covariates."
        )
    unchecked_reason = check_training_samples(frames["score"].index, training)
    design.check_design_matrix(fixed, values)
    cases = _get_case_status(values, prevalence)
    groups = {} if group is None else _build_groups(frames["group"].iloc[:, 0], cases, min_sample_count)

    adjustment = _describe_adjustment(list(frames["covariate"]), len(components))
    logger.log(logging.INFO if len(components) else logging.WARNING, adjustment)
    warnings = [] if len(components) else [adjustment]
    if unchecked_reason:
        warnings.append(
            f"Not checked for training samples: {unchecked_reason}. Any that are in the test set inflate the accuracy."
        )
        logger.warning(warnings[-1])
    fields = {
        field: {name: column.to_numpy() for name, column in frames[field].items()}
        for field in ("score", "z_score", "risk")
    }
    component_matrix = components.get_matrix(frames["components"])
    by_stratum = assessment.summarize_by_stratum(cases, fields, groups, component_matrix, prevalence)
    for warning in _describe_miscalibration(by_stratum["calibration"], prevalence):
        warnings.append(warning)
        logger.warning(warning)
    return {
        "trait": named_inputs["phenotype"][0][0],
        "is_binary": cases is not None,
        "prevalence": prevalence,
        "adjustment": adjustment,
        "covariates": list(frames["covariate"]),
        "n_pcs": len(components),
        "ancestry_adjusted": len(components) > 0,
        "training_checked": not unchecked_reason,
        "warnings": warnings,
        "dropped": dropped,
        **assessment.evaluate_scores(
            values if cases is None else cases.astype(float),
            fields["score"],
            np.column_stack([fixed.matrix, component_matrix]),
            groups,
            is_binary=cases is not None,
            prevalence=prevalence,
        ),
        **by_stratum,
    }


def _select_complete_cases(
    frames: dict[str, pd.DataFrame], components: AncestryComponents
) -> tuple[dict[str, pd.DataFrame], dict[str, int | None]]:
    """Return `frames` for the samples that have every value, and the counts of the others by reason."""
    is_present = {
        role: frames[role].notna().all(axis=1).to_numpy() for role in ("phenotype", "score", "covariate")
    }
    is_present["components"] = components.flag_available(frames["components"])
    is_complete, dropped = np.ones(len(frames["score"]), bool), {}
    for role, has_value in is_present.items():
        dropped[f"missing_{role}"] = disclosure.suppress_small_count((is_complete & ~has_value).sum())
        is_complete &= has_value
    if descriptions := [
        f"{disclosure.format_count(count)} {reason.replace('_', ' ')}"
        for reason, count in dropped.items()
        if count != 0
    ]:
        logger.info(f"samples left out: {', '.join(descriptions)}")
    return {role: frame[is_complete] for role, frame in frames.items()}, dropped


def _get_case_status(values: np.ndarray, prevalence: float | None) -> np.ndarray | None:
    """Return whether each sample is a case, or None for a quantitative trait."""
    cases = liability.recode_binary_trait(values)
    if cases is None and prevalence is not None:
        raise InputError("A prevalence is for a binary trait: 0/1, booleans or PLINK's 1/2. Leave it out.")
    if not disclosure.is_reportable(np.arange(len(values)), cases):
        raise InputError(
            f"There are under {design.MIN_GROUP_SIZE} cases or controls, too few to report on. Test more samples."
        )
    return cases


def _build_groups(
    labels: pd.Series, cases: np.ndarray | None, min_sample_count: int
) -> dict[str, np.ndarray]:
    """Return the samples of each group that is large enough to report. Smaller groups are pooled."""
    if labels.dtype.kind == "f":
        labels = labels.map("{:.15g}".format, na_action="ignore")
    groups = disclosure.build_reportable_groups(labels, cases, min_sample_count)
    if not groups:
        logger.warning(
            "the groups are left out: they are too small to report without disclosing sample values"
        )
    elif disclosure.POOLED_GROUP_LABEL in groups:
        logger.info(f"small groups, and samples without one, are pooled as {disclosure.POOLED_GROUP_LABEL}")
    return groups


def _describe_miscalibration(rows: list[dict[str, Any]], prevalence: float | None) -> list[str]:
    """Return a warning for each model whose mean risk is far from the observed rate, naming the worst stratum."""

    def get_ratio(row: dict[str, Any]) -> float:
        return max(row["predicted"] / row["observed"], row["observed"] / max(row["predicted"], 1e-12))

    worst_rows = {
        row["model"]: row
        for row in sorted(rows, key=get_ratio)
        if row["p_value"] < _MISCALIBRATION_P_VALUE and get_ratio(row) > _MISCALIBRATION_RATIO
    }
    warnings = []
    for model, row in worst_rows.items():
        stratum = f"risk {row['stratum']}" if row["by"] == calibration.RISK_DECILES else row["stratum"]
        warning = (
            f"The risk{'' if model == 'score' else f' of {model}'} is miscalibrated: in the stratum {stratum}, "
            f"{row['predicted']:.1%} is predicted and {row['observed']:.1%} observed."
        )
        if prevalence is None and row["observed"] > row["predicted"]:
            warning += " If the test set over-samples cases, give prevalence (--prevalence)."
        warnings.append(warning)
    return warnings


def _describe_adjustment(covariates: list[str], pc_count: int) -> str:
    """Return text that says what the accuracy is adjusted for, with an ancestry warning if `pc_count` is 0."""
    if pc_count:
        components = f"{pc_count} principal component{'s' * (pc_count > 1)}"
        return f"Adjusted for {' and '.join(filter(None, [', '.join(covariates), components]))}."
    summary = (
        f"Adjusted for {', '.join(covariates)}; unadjusted for ancestry, unless those capture it"
        if covariates
        else "Unadjusted for ancestry or any covariate"
    )
    return (
        f"{summary}. A score that only tracks ancestry can look accurate: give the test genotypes "
        "(x, --genotypes) or principal components (pcs, --pc-file)."
    )
