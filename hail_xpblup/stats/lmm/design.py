"""The fixed effects: from named covariates to a design matrix of full rank."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...errors import InputError

MIN_GROUP_SIZE = 20  # the effect of a smaller group would disclose its members' values, so is not stored
_MIN_RESIDUAL_DF = 10  # samples minus fixed effects
_MAX_LEVELS = 1_000


@dataclass
class DesignMatrix:
    """The design matrix of the fixed effects, (samples, columns), with a name for each column."""

    matrix: np.ndarray
    names: list[str | None]  # None for an effect that must not be reported
    genetic_columns: list[int] = field(default_factory=list)  # the columns that are part of the score

    def with_columns(self, columns: np.ndarray, prefix: str) -> "DesignMatrix":
        """Return a copy with `columns` appended, named `prefix` and a number from 1."""
        while any(f"{prefix}{i + 1}" in self.names for i in range(columns.shape[1])):
            prefix = f"added_{prefix}"  # a covariate has that name
        names = [f"{prefix}{i + 1}" for i in range(columns.shape[1])]
        return DesignMatrix(
            np.column_stack([self.matrix, columns]), [*self.names, *names], self.genetic_columns
        )

    def get_reportable_names(self) -> list[str | None]:
        """Return `names`, with None also where a column sets under `MIN_GROUP_SIZE` samples apart."""
        counts = [len(column) - np.unique(column, return_counts=True)[1].max() for column in self.matrix.T]
        return [
            None if 0 < count < MIN_GROUP_SIZE else name
            for name, count in zip(self.names, counts, strict=True)
        ]

    def with_genetic_columns(self, columns: np.ndarray, names: list[str]) -> "DesignMatrix":
        """Return a copy with `columns` appended and listed in `genetic_columns`."""
        genetic = [*self.genetic_columns, *range(len(self.names), len(self.names) + len(names))]
        return DesignMatrix(np.column_stack([self.matrix, columns]), [*self.names, *names], genetic)


def build_design_matrix(covariates: pd.DataFrame) -> DesignMatrix:
    """Return an intercept, the numeric covariates, and indicators for the categorical ones.

    The most frequent level of each categorical covariate is its reference level.
    """
    columns: list[np.ndarray] = [np.ones(len(covariates))]
    names: list[str | None] = ["intercept"]
    for name, values in covariates.items():
        if values.dtype.kind == "f":
            if not (values == 1).all():  # the caller's own intercept
                columns.append(values.to_numpy())
                names.append(str(name))
            continue
        levels = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if len(levels) > min(_MAX_LEVELS, len(values) / 2):
            raise InputError(
                f"The covariate {name!r} is text with {len(levels):,} different values among "
                f"{len(values):,} samples. Make it numeric, merge its levels, or leave it out."
            )
        for level, count in levels.iloc[1:].items():
            columns.append((values == level).to_numpy(float))
            names.append(f"{name}={level}" if count >= MIN_GROUP_SIZE else None)
    return DesignMatrix(np.column_stack(columns), names)


def check_design_matrix(fixed: DesignMatrix, y: np.ndarray) -> None:
    """Raise InputError for too few samples, a constant `y`, or collinearity among the covariates and `y`."""
    sample_count, column_count = fixed.matrix.shape
    if sample_count < max(column_count + _MIN_RESIDUAL_DF, MIN_GROUP_SIZE):
        raise InputError(
            f"Only {sample_count} samples have the phenotype and every covariate, too few for "
            f"{column_count} fixed effects. Check the sample IDs and the missing values."
        )
    if np.ptp(y) == 0:
        raise InputError(
            f"The phenotype is constant among the {sample_count:,} samples used. Check that it is the right column."
        )

    # The diagonal of R is each column's distance from the span of the preceding ones. Without centering, a
    # covariate with a large mean, such as birth year, would appear collinear with the intercept.
    columns = np.column_stack([fixed.matrix, y])[:, 1:]
    is_constant = np.ptp(columns, axis=0) == 0
    columns = columns - columns.mean(axis=0)
    r = np.asarray(
        np.linalg.qr(columns / np.where(is_constant, 1, np.linalg.norm(columns, axis=0)), mode="r")
    )
    dependent_indices = np.flatnonzero(is_constant | (np.abs(np.diag(r)) < 1e-6))
    if not len(dependent_indices):
        return
    names = [name or "a rare level" for name in fixed.names[1:]]
    j = dependent_indices[0]
    weights = np.linalg.lstsq(r[:j, :j], r[:j, j], rcond=None)[0] if j else np.empty(0)
    collinear_names = (
        ", ".join(names[i] for i in np.flatnonzero(np.abs(weights) > 1e-4))
        or "the intercept (it is constant)"
    )
    if j == len(names):
        raise InputError(
            f"The phenotype is determined by the covariates {collinear_names}. Remove it from the covariates."
        )
    raise InputError(f"The covariate {names[j]} is collinear with {collinear_names}. Leave one of them out.")
