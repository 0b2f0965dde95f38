"""The chain for the target cohort's individual-level data: y = Xα + Zβ + Sγ + e.

X holds the covariates, Z the standardized genotypes, and S the polygenic scores from the auxiliary GWAS.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...compiled import allocate_aligned_zeros
from ..regression import project_out
from . import kernels, score_set
from .chain import Chain, MixturePrior
from .kernels import BACKGROUND


class Slab(NamedTuple):
    """A normal component of the prior of a score's coefficient γ. `odds` are against γ = 0."""

    odds: float
    mean: float
    deviation: float


_DEFAULT_SLAB = Slab(0.1, 0.0, 0.2)  # of every score


@dataclass
class TargetData:
    """The target cohort. The trait and each score have variance 1 after adjustment for the covariates."""

    y: np.ndarray  # (samples,), with the covariates projected out
    basis: np.ndarray  # (samples, covariates), orthonormal
    scores: np.ndarray  # (samples, scores)
    score_weights: np.ndarray  # (variants, at most scores): the effects that make up the first `scores`
    score_groups: np.ndarray  # (scores,): the component group of each
    group_count: int
    score_slabs: dict[int, Slab]  # by the index of a score: a further slab, from its GWAS's effect sizes
    gwas_heritability: float  # the highest estimate of any GWAS; 0 for none
    # The further `scores` are a `ScoreSet`, in one component group. This is its `combine_weights`.
    combine_set_weights: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def gwas_groups(self) -> np.ndarray:
        """The component group of each score in `score_slabs`."""
        return self.score_groups[list(self.score_slabs)]

    @cached_property
    def adjusted_scores(self) -> np.ndarray:
        return project_out(self.basis, self.scores)

    @cached_property
    def score_gram(self) -> np.ndarray:
        return self.adjusted_scores.T @ self.adjusted_scores

    def combine_weights(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the effects, (variants,), that make up the sum of `scores` times `coefficients`."""
        own, of_set = np.split(coefficients, [self.score_weights.shape[1]])
        effects = self.score_weights @ own.astype(np.float32)
        return effects + self.combine_set_weights(of_set) if self.combine_set_weights else effects

    def split_by_group(self, coefficients: np.ndarray) -> np.ndarray:
        """Return a matrix of shape (scores, component groups) with each of `coefficients` in its group's column."""
        return coefficients[:, None] * (self.score_groups[:, None] == np.arange(self.group_count))


@dataclass
class Draw:
    """The summary statistics of one iteration. Variances are over samples, adjusted for the covariates."""

    variances: np.ndarray  # (component groups + 1,): the last is the residual variance
    genetic_variance: float
    background_variance: float
    background_sum_of_squares: float  # of its effects
    covariate_projection: np.ndarray  # (covariates,): the coordinates of the genetic values in `basis`
    score_correlations: np.ndarray  # (scores,): with the genetic values
    variant_counts: np.ndarray  # (components,)
    frequency_power: float


def draw_score_coefficient(
    product: float,
    information: float,
    slabs: Sequence[Slab],
    relevance_weight: float,
    rng: np.random.Generator,
) -> float:
    """Draw γ from its posterior, given the log-likelihood `product` × γ − `information` × γ²/2.

    `relevance_weight` scales the odds of the `slabs` that are centered on 0.
    """
    coefficient, maximum = 0.0, rng.gumbel()  # the Gumbel-max trick, starting with the spike
    for slab in slabs:
        odds, prior_mean, variance = (
            slab.odds * (1 if slab.mean else relevance_weight),
            slab.mean,
            slab.deviation**2,
        )
        precision = information + 1 / variance
        mean = (product + prior_mean / variance) / precision
        log_bayes_factor = (precision * mean**2 - prior_mean**2 / variance - np.log(precision * variance)) / 2
        if (log_weight := np.log(odds) + log_bayes_factor + rng.gumbel()) > maximum:
            coefficient, maximum = rng.normal(mean, precision**-0.5), log_weight
    return coefficient


class TargetChain(Chain):
    """A chain that also draws the background variance, α, γ and the residual variance.

    Its `likelihood` must be set, to the active variants and `residual`, before it runs.
    """

    # With `state`, `sums`, `rng` and `draws`, the attributes that change.
    _ARRAY_NAMES = (
        *("residual", "rate", "variance", "slope", "visit_probability", "active_indices"),
        *("coefficients", "coefficient_sum", "covariate_effects", "genetic_value_sum"),
    )
    _SCALAR_NAMES = ("frequency_power", "residual_variance", "noise_inflation", "iteration_count")

    def __init__(self, target: TargetData, prior: MixturePrior, rng: np.random.Generator) -> None:
        self.target, self.residual = target, allocate_aligned_zeros(len(target.y))
        self.residual[:] = target.y
        super().__init__((), prior, target.group_count, rng)
        self.covariate_effects = np.zeros(target.basis.shape[1])  # α, in `basis`
        self.genetic_value_sum = np.zeros(len(target.y))  # adjusted for the covariates
        self.variance[BACKGROUND] = rng.uniform(0.05, 0.3) / prior.expected_background_count
        self.coefficients, self.coefficient_sum = np.zeros((2, target.scores.shape[1]))
        self.draws: list[Draw] = []
        self._draw_score_coefficients()

    def draw_parameters(self, first_component: int) -> None:
        super().draw_parameters(first_component)
        if first_component == BACKGROUND:
            self._draw_background_variance(self._find_background_variants())
        self._draw_score_coefficients()
        rng, residual, basis = self.rng, self.residual, self.target.basis
        change = residual @ basis + np.sqrt(self.residual_variance) * rng.standard_normal(basis.shape[1])
        self.covariate_effects += change
        residual -= basis @ change
        self.residual_variance = (0.1 + float(residual @ residual)) / rng.chisquare(len(residual) + 1)

    def _find_background_variants(self) -> np.ndarray:
        return self.active_indices[self.state.component[self.active_indices] == BACKGROUND]

    def _compute_background_values(self, sparse_values: np.ndarray) -> np.ndarray:
        """Return Zβ over the background, as the remainder of the trait. Summing its variants would take far longer."""
        target = self.target
        fitted_values = target.basis @ self.covariate_effects + target.adjusted_scores @ self.coefficients
        return target.y - self.residual - fitted_values - sparse_values

    def _compute_genetic_values(self, variant_indices: np.ndarray) -> np.ndarray:
        """Return Zβ over `variant_indices`, with shape (samples,)."""
        values = allocate_aligned_zeros(len(self.residual))
        likelihood = self.likelihood._replace(residual=values)  # type: ignore[attr-defined]
        kernels.subtract_effects(likelihood, variant_indices, -self.state.effect[variant_indices])
        return values.astype(np.float64)

    def _draw_background_variance(self, variant_indices: np.ndarray) -> None:
        """Draw the background's variance, under a flat prior on its standard deviation.

        Thousands of effects almost determine it, so it is drawn twice: as a common scale factor of the
        effects, and conditional on them (interweaving: Yu and Meng 2011).
        """
        effects = self.state.effect[variant_indices]
        values = self._compute_background_values(self._compute_genetic_values(self.find_sparse_variants()))
        sum_of_squares = values @ values
        if len(variant_indices) < 5 or sum_of_squares < 1e-6:
            return
        standard_error = np.sqrt(self.residual_variance / sum_of_squares)
        scale = 1 + self.residual @ values / sum_of_squares + self.rng.normal() * standard_error
        self.residual -= (scale - 1) * values
        self.state.effect[variant_indices] = scale * effects
        self.variance[BACKGROUND] = (
            scale**2 * (effects @ effects) / self.rng.chisquare(len(variant_indices) - 1)
        )

    def _draw_score_coefficients(self) -> None:
        """Draw each element of γ in turn from its spike-and-slab conditional, and update the residual."""
        scores, gram, previous = self.target.adjusted_scores, self.target.score_gram, self.coefficients.copy()
        residual_products = self.residual @ scores
        set_start, slabs = self.target.score_weights.shape[1], self.target.score_slabs
        for s in range(set_start):
            self.coefficients[s] = draw_score_coefficient(
                (residual_products[s] + gram[s, s] * previous[s]) / self.residual_variance,
                gram[s, s] / self.residual_variance,
                [_DEFAULT_SLAB, slabs[s]] if s in slabs else [_DEFAULT_SLAB],
                self.prior.relevance_weights[self.target.score_groups[s]],
                self.rng,
            )
            residual_products -= gram[s] * (self.coefficients[s] - previous[s])
        if set_start < len(previous):
            self.coefficients[set_start:] = score_set.draw_coefficients(
                previous[set_start:],
                np.ascontiguousarray(gram[set_start:, set_start:]),
                residual_products[set_start:],
                self.residual_variance,
                self.prior.relevance_weights[self.target.score_groups[set_start]],
                self.rng,
            )
        self.residual -= scores @ (self.coefficients - previous)

    def record_draw(self) -> None:
        """Append the current state's summary statistics to `draws`."""
        target, component = self.target, self.state.component
        self.coefficient_sum += self.coefficients
        sparse_indices, background_indices = self.find_sparse_variants(), self._find_background_variants()
        sparse_groups = self.prior.component_group[component[sparse_indices]]
        group_values = np.column_stack(
            [
                self._compute_genetic_values(sparse_indices[sparse_groups == group])
                for group in range(target.group_count)
            ]
        )
        background_values = self._compute_background_values(group_values.sum(axis=1))
        group_values += target.scores @ target.split_by_group(self.coefficients)
        group_values[:, 0] += background_values
        genetic_values = group_values.sum(axis=1)
        adjusted = project_out(
            target.basis, np.column_stack([group_values, genetic_values, background_values])
        )
        self.genetic_value_sum += adjusted[:, -2]
        residual_df = len(genetic_values) - target.basis.shape[1]
        *group_variances, genetic_variance, background_variance = (adjusted**2).sum(axis=0) / residual_df
        self.draws.append(
            Draw(
                np.append(group_variances, self.residual_variance),
                genetic_variance,
                background_variance,
                np.sum(self.state.effect[background_indices] ** 2),
                genetic_values @ target.basis,
                adjusted[:, -2]
                @ target.adjusted_scores
                / residual_df
                / np.sqrt(max(genetic_variance, 1e-12)),
                np.bincount(
                    component[np.append(sparse_indices, background_indices)], minlength=len(self.rate)
                ),
                float(self.frequency_power),
            )
        )

    def compute_polygenic_residual(self) -> np.ndarray:
        """Return the trait minus the current sparse effects and scores, up to the covariates."""
        sparse_values = self._compute_genetic_values(self.find_sparse_variants())
        return self.residual + self._compute_background_values(sparse_values)

    def compute_mean_effects(self) -> np.ndarray:
        """Return this chain's estimate of the sparse effects plus those of the scores, with shape (variants,)."""
        coefficients = self.coefficient_sum / self.iteration_count
        return self.sums.mean.sum(axis=1) / self.sums.weight + self.target.combine_weights(coefficients)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return all that changes during sampling, except `active_probability`, which the chains share."""
        return {
            **{name: np.asarray(getattr(self, name)) for name in self._ARRAY_NAMES + self._SCALAR_NAMES},
            **self._get_variant_arrays(),
            **{
                f"draws.{field.name}": np.array([getattr(draw, field.name) for draw in self.draws])
                for field in fields(Draw)
            },
            "rng": np.array(json.dumps(self.rng.bit_generator.state)),
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore the result of `get_state`."""
        self.active_indices = np.empty_like(state["active_indices"])
        arrays = {name: getattr(self, name) for name in self._ARRAY_NAMES} | self._get_variant_arrays()
        for name, array in arrays.items():
            array[:] = state[name]
        for name in self._SCALAR_NAMES:
            setattr(self, name, state[name].item())
        columns = [state[f"draws.{field.name}"] for field in fields(Draw)]
        self.draws = [Draw(*values) for values in zip(*columns, strict=True)]
        self.rng.bit_generator.state = json.loads(state["rng"].item())

    def _get_variant_arrays(self) -> dict[str, np.ndarray]:
        sums = {f"sums.{name}": array for name, array in self.sums._asdict().items()}
        return {"effect": self.state.effect, "component": self.state.component, **sums}
