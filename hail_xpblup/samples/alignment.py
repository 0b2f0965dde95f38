"""The phenotype and covariates of a fit, aligned to the genotyped samples by ID."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes.sources.base import Genotypes
from ..stats import liability, outliers
from ..stats.lmm import design
from . import sample_values
from .sample_values import Covariates, SampleValues
from .status_coding import check_status_coding


@dataclass
class Trait:
    """A phenotype and its fixed effects, for the samples of one fit. `dropped` counts exclusions by reason."""

    name: str
    sample_indices: np.ndarray  # of the samples with every value, ascending, in the genotypes
    y: np.ndarray
    fixed: design.DesignMatrix
    dropped: Counter
    prevalence: float | None = None
    covariates: pd.DataFrame | None = None  # from which `fixed` was built
    component_count: int = 0  # the principal components in `fixed`
    duplicates_checked: bool = False


def align_trait(
    y: SampleValues,
    covariates: Covariates,
    genotypes: Genotypes,
    *,
    name: str = "",
    prevalence: float | None = None,
) -> Trait:
    """Return `y` and `covariates` aligned to `genotypes` by sample ID, without incomplete or outlying samples."""
    ((default_name, _),) = sample_values.parse_single_value(y, "y")
    name = name or default_name
    named_values = [(name, y), *sample_values.parse_covariates(covariates)]
    columns = sample_values.collect_values(named_values, genotypes.matrix_table)
    sample_values.require_numeric(name, columns[0])
    check_status_coding(name, y, columns[0])

    ids, names = genotypes.sample_index.ids, [value_name for value_name, _ in named_values]
    aligned_columns = [
        sample_values.align_column(value_name, column, ids, "genotypes")
        for value_name, column in zip(names, columns, strict=True)
    ]
    table = pd.concat(aligned_columns, axis=1).set_axis(names, axis=1)
    has_y, is_complete = table.iloc[:, 0].notna().to_numpy(), table.notna().all(axis=1).to_numpy()
    unmatched_ids = columns[0].dropna().index.difference(ids, sort=False)
    not_kept_count = int(unmatched_ids.isin(genotypes.sample_index.excluded_ids).sum())
    dropped = Counter(
        missing_phenotype=int((~has_y).sum()),
        missing_covariate=int((has_y & ~is_complete).sum()),
        not_genotyped=len(unmatched_ids) - not_kept_count,
        not_kept=not_kept_count,
    )
    table = table[is_complete]
    values, covariate_table = table.iloc[:, 0].to_numpy(), table.iloc[:, 1:]
    # `exclude_samples` builds and checks the design.
    trait = Trait(
        name,
        np.flatnonzero(is_complete),
        values,
        design.build_design_matrix(table.iloc[:, :0]),
        dropped,
        prevalence,
        covariate_table,
    )
    return exclude_samples(trait, _find_impossible_values(name, values, covariate_table))


def exclude_samples(trait: Trait, exclusions: Mapping[str, np.ndarray]) -> Trait:
    """Return `trait` without the samples of the disjoint masks `exclusions`, counted under their keys."""
    assert trait.covariates is not None
    is_kept = ~np.any(list(exclusions.values()), axis=0)
    covariates = trait.covariates[is_kept]
    fixed = design.build_design_matrix(covariates)
    design.check_design_matrix(fixed, trait.y[is_kept])
    return replace(
        trait,
        sample_indices=trait.sample_indices[is_kept],
        y=_recode_binary_trait(trait.name, trait.y[is_kept], trait.prevalence),
        fixed=fixed,
        dropped=Counter(
            {**trait.dropped, **{reason: int(mask.sum()) for reason, mask in exclusions.items()}}
        ),
        covariates=covariates,
    )


def _find_impossible_values(name: str, y: np.ndarray, covariates: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return masks of isolated outliers, by reason. Raises for a missing-value code or a separate group."""
    _reject_missing_code(name, -1.0 if np.unique(y).tolist() == [-1, 0, 1] else outliers.find_missing_code(y))
    is_outlier = outliers.find_outliers(y)
    if outliers.find_separated_group(y[~is_outlier]).any():
        raise InputError(
            f"Some values of {name!r} lie far from all the others, as a missing-value code or a second unit "
            "would. Declare the code with --missing or import_phenotypes(missing=...), or convert the unit. "
            "If the values are real, rank-transform the phenotype."
        )
    has_bad_covariate = np.zeros(len(y), bool)
    for covariate_name, column in covariates.select_dtypes("floating").items():
        values = column.to_numpy()
        _reject_missing_code(str(covariate_name), outliers.find_missing_code(values))
        is_extreme = outliers.find_outliers(values) & ~is_outlier
        # A principal component has real outliers, so only those that distort the adjustment are excluded.
        if is_extreme.any() and outliers.distorts_slope(
            values[~is_outlier], y[~is_outlier], is_extreme[~is_outlier]
        ):
            has_bad_covariate |= is_extreme
    return {"outlying_phenotype": is_outlier, "outlying_covariate": has_bad_covariate}


def _reject_missing_code(name: str, code: float | None) -> None:
    """Raise InputError for the suspected missing-value `code` in the variable `name`, unless `code` is None."""
    if code is not None:
        raise InputError(
            f"{name!r} repeats the value {code:g}, which looks like a missing-value code among its other values. "
            f"Declare it with --missing={code:g} or import_phenotypes(missing=['{code:g}']), or set it to missing "
            f"with hl.or_missing or Series.mask. If it is a real value, add 0.5 to all of {name!r}."
        )


def _recode_binary_trait(name: str, values: np.ndarray, prevalence: float | None) -> np.ndarray:
    """Return a binary trait coded 0/1, and any other unchanged. Check `prevalence` and the case count."""
    binary = liability.recode_binary_trait(values)
    if prevalence is not None and not (isinstance(prevalence, Real) and 0 < prevalence < 1):
        raise InputError(f"prevalence must be a fraction above 0 and under 1, not {prevalence!r}.")
    if prevalence is not None and binary is None:
        raise InputError(
            f"prevalence needs a trait coded 0/1 or 1/2, and {name!r} has other values. With several traits, "
            "name the binary ones: prevalence={TRAIT: FRACTION} (--prevalence TRAIT=FRACTION)."
        )
    if binary is None:
        return values
    if min(binary.sum(), len(binary) - binary.sum()) < design.MIN_GROUP_SIZE:
        raise InputError(
            f"{name!r} has under {design.MIN_GROUP_SIZE} cases or controls, so a model could disclose their "
            "data. Add samples."
        )
    return binary
