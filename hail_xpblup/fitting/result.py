"""The results of the solvers, from which a model is built."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..stats.lmm import design, reml
from .execution_plan import ExecutionPlan


@dataclass
class LiabilityFit:
    """A binary trait's estimates on the liability scale."""

    prevalence: float
    case_fraction: float
    heritability: tuple[float, float]  # the estimate and its standard error
    risk: tuple[float, float]  # the intercept and slope of the log odds in the score


@dataclass
class Solution:
    """One trait's variance components, fixed effects and variant effects."""

    fit: reml.RemlFit
    fixed: design.DesignMatrix
    effects: list[np.ndarray]  # per alternate allele, for each class, over all the cohort's variants
    plan: ExecutionPlan
    ancestry_fraction: float  # of the training scores' variance, in the top principal components
    liability: LiabilityFit | None


@dataclass
class BayesResult:
    """XP-Bayes's posterior means, with the model globals that only it has."""

    solution: Solution
    inclusion_probability: np.ndarray
    convergence: dict[str, Any]
    mixture: dict[str, Any]
    # Per standard deviation of the genotype or score, and of the trait:
    sparse_mean: np.ndarray  # (variants,): of the sparse effects alone
    sparse_second_moment: np.ndarray  # (variants,)
    score_coefficients: np.ndarray  # of the `ScoreSet`, if any
