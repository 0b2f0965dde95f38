"""The mixture prior, and one Markov chain over the variant effects and the prior's hyperparameters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from . import kernels
from .kernels import BACKGROUND, FIRST_SPARSE

MapFunction = Callable[[Callable, Iterable], Iterator]  # the built-in `map`, or a threaded equivalent

# The grid of `frequency_power`. 0: equal variance of standardized effects; 1: equal variance of per-allele effects.
_FREQUENCY_POWERS = np.linspace(-0.2, 1.2, 15)
# A rate's gamma prior has this shape, and a mean that gives its component a fraction of the initial variance.
_RATE_PRIOR_SHAPE = 0.25
_DEFAULT_VARIANCE_FRACTION, _INFORMATIVE_VARIANCE_FRACTION = 0.5, 0.2
_INITIAL_VISIT_PROBABILITY, _MIN_VISIT_PROBABILITY = 0.1, 1e-4
_MAX_NULL_CHI2 = 12.0  # exceeded by 0.05% of null variants
_MAX_WEIGHT_ROWS = 2_048  # rows of odds weights in the draw of the rates


@dataclass
class InformativePrior:
    """External information on some variants' effects. The sampler learns its rates and slope from the data.

    All arrays have the shape of `variant_indices`.
    """

    variant_indices: np.ndarray
    odds_weight: np.ndarray  # proportional to the prior odds of a non-zero effect
    mean: np.ndarray  # proportional to E[β | β ≠ 0]; 0 where the sign is unknown
    second_moment: np.ndarray  # E[β² | β ≠ 0], on the scale of `mean`
    log_heterozygosity_ratio: np.ndarray  # the target population over the one in which `mean` was estimated
    group: int = 0  # the component group (a GWAS or variant class) under which these effects are reported


class MixturePrior:
    """The fixed structure of the mixture, which all chains share.

    The components are, in order: the background; one for each of `component_variances`, open to all variants;
    and one for each of `informative_variances` under each of `informative_priors`.

    `sum_of_squares` (zⱼ'zⱼ), `log_heterozygosity` and `background_probability`, which applies to a variant
    without a sparse effect, have shape (variants,). `initial_variance` is the expected sum of squared effects
    with which each component starts. `relevance_weights` has shape (component groups,), and
    scales each group's prior odds of having any effects. `sparse_weights`, of the same shape, also scales those
    of its sparse components.
    """

    def __init__(
        self,
        sum_of_squares: np.ndarray,
        component_variances: np.ndarray,
        initial_variance: float,
        log_heterozygosity: np.ndarray | None = None,
        background_probability: np.ndarray | float = 0.0,
        informative_priors: Sequence[InformativePrior] = (),
        informative_variances: Sequence[float] | np.ndarray = (),
        relevance_weights: np.ndarray | None = None,
        default_odds_weight: np.ndarray | None = None,
        sparse_weights: np.ndarray | float = 1.0,
    ) -> None:
        variant_count, prior_count = len(sum_of_squares), len(informative_priors)
        odds_weight, prior_mean, variance_scale, log_ratio = np.zeros(
            (4, variant_count, 1 + prior_count), np.float32
        )
        odds_weight[:, 0] = variance_scale[:, 0] = 1
        if default_odds_weight is not None:
            odds_weight[:, 0] = default_odds_weight
        for g, prior in enumerate(informative_priors, start=1):
            mean_square = np.average(prior.second_moment, weights=prior.odds_weight)
            odds_weight[prior.variant_indices, g] = prior.odds_weight
            log_ratio[prior.variant_indices, g] = prior.log_heterozygosity_ratio
            prior_mean[prior.variant_indices, g] = prior.mean / np.sqrt(mean_square)
            variance_scale[prior.variant_indices, g] = (1 + prior.second_moment / mean_square) / 2
        self.has_frequencies = log_heterozygosity is not None
        centered = (
            np.zeros(variant_count)
            if log_heterozygosity is None
            else log_heterozygosity - log_heterozygosity.mean()
        )
        probability = np.broadcast_to(background_probability, variant_count)
        self.expected_background_count = float(probability.sum())
        self.variants = kernels.VariantConstants(
            sum_of_squares,
            centered,
            (probability / (1 - probability)).astype(np.float32),
            odds_weight,
            prior_mean,
            variance_scale,
            log_ratio,
        )
        self.prior_index = np.repeat(
            np.arange(1 + prior_count),
            [1 + len(component_variances), *[len(informative_variances)] * prior_count],
        )
        self.component_starts = np.searchsorted(self.prior_index, np.arange(2 + prior_count))
        self.variance = np.concatenate(
            [[0.0], component_variances, np.tile(informative_variances, prior_count)]
        )
        self.component_group = np.array([0, *(prior.group for prior in informative_priors)])[self.prior_index]
        self.relevance_weights = (
            np.ones(self.component_group.max() + 1) if relevance_weights is None else relevance_weights
        )
        self.rate_weights = (self.relevance_weights * sparse_weights)[self.component_group]
        with np.errstate(divide="ignore"):
            self.initial_rate = np.minimum(
                initial_variance / (self.variance * odds_weight.sum(axis=0)[self.prior_index]), 0.25
            )
        self.rate_prior_mean = self.initial_rate * np.where(
            self.prior_index > 0, _INFORMATIVE_VARIANCE_FRACTION, _DEFAULT_VARIANCE_FRACTION
        )
        self.weight_rows, self.weight_row_counts = _summarize_odds_weights(odds_weight)


def _summarize_odds_weights(odds_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of `odds_weight`, and the number of variants for which each stands.

    Beyond `_MAX_WEIGHT_ROWS`, the rows are a systematic sample in proportion to the weights,
    scaled to the exact column sums. It approximates only the small curvature of the prior's normalizer.
    """
    if len(odds_weight) <= _MAX_WEIGHT_ROWS:
        return odds_weight.astype(np.float64), np.ones(len(odds_weight))
    column_sums = odds_weight.sum(axis=0, dtype=np.float64)
    # Each prior gets an equal fraction of the rows.
    importance = (odds_weight @ (1 / column_sums / len(column_sums)).astype(np.float32)).astype(np.float64)
    cumulative = np.cumsum(importance)
    quantiles = (np.arange(_MAX_WEIGHT_ROWS) + 0.5) / _MAX_WEIGHT_ROWS
    indices = np.searchsorted(cumulative, quantiles * cumulative[-1])
    rows, counts = odds_weight[indices].astype(np.float64), 1 / (_MAX_WEIGHT_ROWS * importance[indices])
    counts *= len(odds_weight) / counts.sum()
    return rows * column_sums / np.maximum(counts @ rows, 1e-30), counts


class Chain:
    """A Gibbs sampler that updates `likelihood` in place. The residual variance is 1 unless a subclass draws it.

    It visits only `active_indices`, which must include every non-null variant. A null variant j must have had
    the probability `active_probability[j]` of being among them. By default all variants are active.
    """

    # An iteration is one full sweep and then these partial sweeps, each given by its first component.
    # The background holds most of the effects, but the rates of the sparse components need most of the sweeps.
    partial_sweeps: Sequence[int] = (FIRST_SPARSE,) * 3 + (BACKGROUND,) + (FIRST_SPARSE,) * 3
    swap_interval = 4  # sweeps from one round of swap moves to the next

    def __init__(
        self, likelihood: kernels.Likelihood, prior: MixturePrior, group_count: int, rng: np.random.Generator
    ) -> None:
        m, component_count = len(prior.variants.sum_of_squares), len(prior.prior_index)
        self.likelihood, self.prior, self.rng = likelihood, prior, rng
        self.state = kernels.create_chain_state(m, component_count)
        self.rate = prior.initial_rate * prior.rate_weights * rng.uniform(0.5, 1.5, component_count)
        self.rate[BACKGROUND] = 0  # its odds are fixed, and are not part of the rates' normalizer
        self.variance, self.slope = prior.variance.copy(), np.zeros(prior.prior_index.max() + 1)
        self.frequency_power = 0.3 if prior.has_frequencies else 0.0
        self.residual_variance = self.noise_inflation = 1.0
        self.sums = kernels.create_moment_sums(m, group_count, prior.component_group)
        self.iteration_count = 0  # after burn-in
        self.active_indices, self.active_probability = np.arange(m), np.ones(m, np.float32)
        # Indexed by a sweep's first component.
        self.visit_probability = np.full((2, m), _INITIAL_VISIT_PROBABILITY, np.float32)

    def run_iteration(self, is_burn_in: bool) -> None:
        """Run one MCMC iteration. During burn-in, adapt the visit probabilities and discard the moments."""
        self._run_sweep(BACKGROUND, self.active_probability, should_add_moments=True, should_swap=True)
        if is_burn_in:
            self._adapt_visit_probability(self.active_indices)
        for index, first_component in enumerate(self.partial_sweeps, start=1):
            self._run_sweep(
                first_component,
                self.visit_probability[first_component],
                should_add_moments=not is_burn_in,
                should_swap=index % self.swap_interval == 0,
            )
        if not is_burn_in:
            self.iteration_count += 1
            self.record_draw()

    def screen_variants(self, residual_products: np.ndarray, is_burn_in: bool) -> np.ndarray:
        """Add the moments of all variants, active or not, given their dot products with the residual.

        Returns the inclusion probabilities. During burn-in, adapts the visit probabilities and discards the rest.
        """
        # The background of the variants outside its subset inflates their statistics. Without this genomic
        # control, the smallest sparse components would imitate it.
        variants = self.prior.variants
        is_outside = (variants.background_odds == 0) & (variants.sum_of_squares > 0)
        chi2 = (
            residual_products[is_outside] ** 2 / variants.sum_of_squares[is_outside] / self.residual_variance
        )
        self.noise_inflation = max(np.minimum(chi2, _MAX_NULL_CHI2).mean(), 1.0)
        kernels.add_all_moments(
            residual_products, self.prior.variants, self._get_parameters(), self.state, self.sums
        )
        inclusion_probability = self.sums.inclusion_probability / self.sums.weight
        if is_burn_in:
            self._adapt_visit_probability(slice(None))
        return inclusion_probability

    def _adapt_visit_probability(self, indices: np.ndarray | slice) -> None:
        """Move the visit probabilities of `indices` toward three times those of an effect, and clear their sums."""
        for visit_probability, probability in zip(
            self.visit_probability,
            (self.sums.non_null_probability, self.sums.inclusion_probability),
            strict=True,
        ):
            minimum = np.maximum(visit_probability[indices] / 2, _MIN_VISIT_PROBABILITY)
            visit_probability[indices] = np.clip(3 * probability[indices], minimum, 1)
        for moment_sum in self.sums[:-1]:
            moment_sum[indices] = 0

    def record_draw(self) -> None:
        """A hook for subclasses, called after each iteration that follows burn-in."""

    def find_sparse_variants(self) -> np.ndarray:
        """Return the indices of the variants in sparse components."""
        return self.active_indices[self.state.component[self.active_indices] > BACKGROUND]

    def _get_parameters(self) -> kernels.PriorParameters:
        return kernels.PriorParameters(
            self.prior.component_starts,
            self.rate,
            self.variance,
            self.slope,
            float(self.frequency_power),
            float(self.residual_variance),
            float(self.noise_inflation),
        )

    def _run_sweep(
        self, first_component: int, visit_probability: np.ndarray, should_add_moments: bool, should_swap: bool
    ) -> None:
        """Run a Gibbs sweep, swap moves for a random half of the sparse effects, and the hyperparameter draws."""
        arguments = (self.likelihood, self.prior.variants, self._get_parameters(), self.state)
        active, seeds = (self.active_indices, self.active_probability), self.rng.integers(2**32, size=2)
        visits = kernels.select_visits(
            *active,
            visit_probability,
            self.state.component,
            first_component,
            self.rng.random(len(self.active_indices), np.float32),
        )
        kernels.run_gibbs_sweep(*arguments, first_component, *visits, self.sums, should_add_moments, seeds[0])
        if should_swap:
            candidates = np.flatnonzero(self.state.component[self.active_indices] > BACKGROUND)
            candidates = self.rng.permutation(candidates)[: -(-len(candidates) // 2)]
            kernels.run_swap_moves(*arguments, *active, candidates, seeds[1])
        self.draw_parameters(first_component)

    def draw_parameters(self, first_component: int) -> None:
        """Draw every parameter other than the variant effects, after a sweep that began at `first_component`."""
        sparse_indices = self.find_sparse_variants()
        self._draw_rates(self.state.component[sparse_indices])
        if self.prior.has_frequencies:
            self._draw_frequency_power_and_slopes(sparse_indices)

    def _draw_rates(self, components: np.ndarray) -> None:
        """Draw the rates of the sparse components, given the component of each sparse effect.

        A variant's prior is normalized by 1 + its total odds. One auxiliary exponential variable per variant
        makes the conditional distribution of each rate a gamma.
        """
        prior, weights = self.prior, self.prior.weight_rows
        rate_by_prior = np.bincount(prior.prior_index, self.rate)
        exposure = (self.rng.gamma(prior.weight_row_counts) / (1 + weights @ rate_by_prior)) @ weights
        counts = np.bincount(components, minlength=len(self.rate))
        rates = self.rng.gamma(_RATE_PRIOR_SHAPE * prior.rate_weights + counts) / (
            _RATE_PRIOR_SHAPE / prior.rate_prior_mean + exposure[prior.prior_index]
        )
        self.rate[FIRST_SPARSE:] = rates[FIRST_SPARSE:]

    def _draw_frequency_power_and_slopes(self, variant_indices: np.ndarray) -> None:
        """Draw `frequency_power` on its grid (Gumbel-max trick), then each informative prior's slope."""
        variants, components = self.prior.variants, self.state.component[variant_indices]
        prior_index, effect = self.prior.prior_index[components], self.state.effect[variant_indices]
        entries = variant_indices, prior_index
        log_scale = np.outer(_FREQUENCY_POWERS, variants.log_heterozygosity[variant_indices])
        variance = self.variance[components] * variants.variance_scale[entries] * np.exp(log_scale)
        log_ratio = np.outer(_FREQUENCY_POWERS, variants.log_heterozygosity_ratio[entries])
        mean = variants.prior_mean[entries] * np.exp(log_ratio / 2)
        log_density = -(log_scale + (effect - self.slope[prior_index] * mean) ** 2 / variance).sum(axis=1) / 2
        i = np.argmax(log_density + self.rng.gumbel(size=len(_FREQUENCY_POWERS)))
        self.frequency_power = _FREQUENCY_POWERS[i]

        slope_count = len(self.slope)
        precision = (
            np.bincount(prior_index, mean[i] ** 2 / variance[i], slope_count) + 1 / self.variance.max()
        )
        score = np.bincount(prior_index, mean[i] * effect / variance[i], slope_count)
        self.slope = score / precision + self.rng.standard_normal(slope_count) / np.sqrt(precision)


def build_variance_grid(minimum: float, maximum: float, ratio: float = 4.0) -> np.ndarray:
    """Return a geometric sequence of at least two variances, from `minimum` to approximately `maximum`."""
    return minimum * ratio ** np.arange(max(round(np.log(maximum / minimum) / np.log(ratio)), 1) + 1)
