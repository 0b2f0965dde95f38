"""The sampler's two Gibbs updates as Numba kernels: single-site sweeps and swap moves.

A variant is null, or has an effect from one normal component of the prior. Given all other effects, the
log-likelihood of its effect β is score·β − precision·β²/2. The kernels access the data only through
`dot_with_residual`, `subtract_effect` and `prefetch_variant`, which `genotypes.packed.likelihood` overloads.
"""

from typing import NamedTuple

import numpy as np

from ...compiled import compile_kernel

NULL = -1  # the component index of a variant without an effect
BACKGROUND = 0  # the component index of the polygenic background
FIRST_SPARSE = BACKGROUND + 1  # the components from this index on hold few, larger effects
_SWAP_WINDOW_SIZE = 16  # candidate variants in one swap move

# A NamedTuple with the field `residual`, for which those functions are overloaded.
Likelihood = tuple

# Reference counting of the arrays would take as long as the arithmetic.
_compile_without_refcounts = compile_kernel(_nrt=False)
# A call would copy every field of the tuples of arrays.
_compile_inline = compile_kernel(_nrt=False, forceinline=True)


def dot_with_residual(likelihood: Likelihood, j: int) -> float:
    """Return the dot product of variant `j` and the residual."""
    raise NotImplementedError


def subtract_effect(likelihood: Likelihood, j: int, effect: float) -> None:
    """Subtract `effect` times variant `j` from the residual."""
    raise NotImplementedError


def prefetch_variant(likelihood: Likelihood, j: int) -> None:
    """Start loading variant `j` from memory."""
    raise NotImplementedError


class VariantConstants(NamedTuple):
    """Per-variant inputs that are fixed during sampling.

    The first three have shape (variants,). The others have shape (variants, 1 + informative priors), and
    column 0 is the default prior, which covers all variants. `PriorParameters` shows how they are used.
    """

    sum_of_squares: np.ndarray  # zⱼ'zⱼ
    log_heterozygosity: np.ndarray  # centered
    background_odds: np.ndarray  # against null
    odds_weight: np.ndarray
    prior_mean: np.ndarray
    variance_scale: np.ndarray
    log_heterozygosity_ratio: np.ndarray


class PriorParameters(NamedTuple):
    """The current hyperparameters. At variant j, component c of prior g has

    odds against null   rate[c] × odds_weight[j, g] × (1 + background_odds[j])
    mean                slope[g] × prior_mean[j, g] × exp(frequency_power × log_heterozygosity_ratio[j, g] / 2)
    variance            variance[c] × variance_scale[j, g] × exp(frequency_power × log_heterozygosity[j])

    The background has `background_odds[j]` in place of those odds, and no factor in the heterozygosity.
    """

    component_starts: np.ndarray  # (2 + informative priors,): the first component of each prior, and the end
    rate: np.ndarray  # (components,)
    variance: np.ndarray  # (components,)
    slope: np.ndarray  # (1 + informative priors,)
    frequency_power: float
    residual_variance: float
    noise_inflation: float  # multiplies `residual_variance` at the variants without background odds


class ChainState(NamedTuple):
    """The current draw, and scratch arrays, as the kernels cannot allocate."""

    effect: np.ndarray  # (variants,)
    component: np.ndarray  # (variants,)
    # The conditional posterior of the current variant, under the components that are open to it.
    open_components: np.ndarray
    odds: np.ndarray
    exponent: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    swap_weights: np.ndarray  # (_SWAP_WINDOW_SIZE,)


class MomentSums(NamedTuple):
    """Weighted sums of conditional moments, which are far less noisy than draws (Rao-Blackwellization).

    Each divided by `weight` is a posterior mean. The moments are those of the sparse effects alone.
    """

    mean: np.ndarray  # (variants, component groups)
    second_moment: np.ndarray  # (variants,)
    inclusion_probability: np.ndarray  # (variants,): of a sparse component
    non_null_probability: np.ndarray  # (variants,): of any component, including the background
    weight: np.ndarray  # (variants,)
    component_group: np.ndarray  # (components,): the column of `mean` for each component


@_compile_inline
def _compute_conditional_posterior(
    j: int,
    residual_product: float,
    first_component: int,
    variants: VariantConstants,
    prior: PriorParameters,
    state: ChainState,
) -> tuple[int, float]:
    """Write variant `j`'s posterior odds, mean and variance under each open component to `state`.

    The components of the default prior from `first_component` on come first. Returns the number of open
    components, and the log of the factor by which `state.odds` was divided to prevent overflow.
    """
    background_odds, count, log_scale = variants.background_odds[j], 0, 0.0
    noise_variance = prior.residual_variance * (1.0 if background_odds else prior.noise_inflation)
    precision = variants.sum_of_squares[j] / noise_variance
    score = residual_product / noise_variance + precision * state.effect[j]
    frequency_scale = np.exp(prior.frequency_power * variants.log_heterozygosity[j])
    for g in range(len(prior.slope)):
        odds_weight, variance_scale, prior_mean = variants.odds_weight[j, g], 1.0, 0.0
        if g and not odds_weight:
            continue
        if g:
            variance_scale = variants.variance_scale[j, g]
            prior_mean = prior.slope[g] * variants.prior_mean[j, g]
            prior_mean *= np.exp(prior.frequency_power * variants.log_heterozygosity_ratio[j, g] / 2)
        for c in range(max(prior.component_starts[g], first_component), prior.component_starts[g + 1]):
            variance = prior.variance[c] * (1.0 if c == BACKGROUND else variance_scale * frequency_scale)
            variance_ratio = 1 / (1 + precision * variance)  # posterior over prior
            exponent = (
                variance_ratio * (score * (score * variance + 2 * prior_mean) - precision * prior_mean**2) / 2
            )
            state.open_components[count], state.exponent[count] = c, exponent
            prior_odds = (
                background_odds if c == BACKGROUND else prior.rate[c] * odds_weight * (1 + background_odds)
            )
            state.odds[count] = prior_odds * np.sqrt(variance_ratio)
            state.mean[count] = variance_ratio * (score * variance + prior_mean)
            state.variance[count] = variance_ratio * variance
            log_scale = max(log_scale, exponent if prior_odds else 0.0)
            count += 1
    if log_scale < 300:
        log_scale = 0.0
    for i in range(count):
        state.odds[i] *= np.exp(min(state.exponent[i] - log_scale, 300.0))
    return count, log_scale


@_compile_inline
def _sum_weights(weights: np.ndarray) -> float:
    """Return the sum of `weights`, in a loop that Numba compiles without reference counting."""
    total = 0.0
    for weight in weights:
        total += weight
    return total


@_compile_inline
def _draw_index(weights: np.ndarray, total: float) -> int:
    """Draw index i with probability `weights[i] / total`, or NULL with the remaining probability."""
    remainder = total * np.random.random()
    for i in range(len(weights)):
        remainder -= weights[i]
        if remainder < 0:
            return i
    return NULL


@_compile_inline
def _draw_effect(likelihood: Likelihood, j: int, i: int, state: ChainState) -> None:
    """Assign variant `j` to open component `i`, or to NULL. Draw its effect, and update the residual."""
    c, effect = NULL, 0.0
    if i != NULL:
        c, effect = (
            state.open_components[i],
            state.mean[i] + np.sqrt(state.variance[i]) * np.random.standard_normal(),
        )
    if effect != state.effect[j]:
        subtract_effect(likelihood, j, effect - state.effect[j])
    state.effect[j], state.component[j] = effect, c


@_compile_inline
def _add_moments(
    j: int, count: int, null_odds: float, scale: float, state: ChainState, sums: MomentSums
) -> None:
    """Add variant `j`'s moments under `count` open components to `sums`. Odds times `scale` are the weights."""
    inclusion_probability = second_moment = 0.0
    for i in range(FIRST_SPARSE, count):
        probability = scale * state.odds[i]
        sums.mean[j, sums.component_group[state.open_components[i]]] += probability * state.mean[i]
        second_moment += probability * (state.mean[i] ** 2 + state.variance[i])
        inclusion_probability += probability
    non_null_probability = inclusion_probability + scale * state.odds[BACKGROUND]
    sums.second_moment[j] += second_moment
    sums.inclusion_probability[j] += inclusion_probability
    sums.non_null_probability[j] += non_null_probability
    sums.weight[j] += non_null_probability + scale * null_odds


@compile_kernel
def select_visits(
    active_indices: np.ndarray,
    active_probability: np.ndarray,
    visit_probability: np.ndarray,
    component: np.ndarray,
    first_component: int,
    uniform_draws: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the active variants that a sweep visits, and the probability that each had of it if null.

    Variants in the components from `first_component` on are always visited. A null variant j, which became
    active with `active_probability[j]`, is visited with an overall probability of at most `visit_probability[j]`.
    """
    indices, probabilities = np.empty_like(active_indices), np.empty(len(active_indices), np.float32)
    count = 0
    for i, j in enumerate(active_indices):
        indices[count], probabilities[count] = j, min(visit_probability[j], active_probability[j])
        is_drawn = uniform_draws[i] * active_probability[j] < probabilities[count]
        count += (component[j] >= first_component) | ((component[j] == NULL) & is_drawn)
    return indices[:count], probabilities[:count]


@_compile_without_refcounts
def run_gibbs_sweep(
    likelihood: Likelihood,
    variants: VariantConstants,
    prior: PriorParameters,
    state: ChainState,
    first_component: int,
    variant_indices: np.ndarray,
    visit_probabilities: np.ndarray,
    sums: MomentSums,
    should_add_moments: bool,
    seed: int,
) -> None:
    """Draw the component, from `first_component` on, and the effect of each variant from `select_visits`.

    The weight of null is multiplied by the probability that a null variant is visited. The two cancel in the
    detailed balance, so the posterior stays exact, and little time is spent on variants that would have stayed
    null. The moments are weighted by the inverse of the probability of the visit, given the other effects.
    """
    np.random.seed(seed)
    for i in range(len(variant_indices)):
        j, visit_probability = variant_indices[i], visit_probabilities[i]
        residual_product = dot_with_residual(likelihood, j)
        prefetch_variant(likelihood, variant_indices[min(i + 1, len(variant_indices) - 1)])
        count, log_scale = _compute_conditional_posterior(
            j, residual_product, BACKGROUND, variants, prior, state
        )
        null_odds = np.exp(-log_scale) if log_scale else 1.0
        odds = state.odds[first_component:count]
        total = visit_probability * null_odds + _sum_weights(odds)
        if should_add_moments:
            _add_moments(j, count, null_odds, visit_probability / total, state, sums)
        index = _draw_index(odds, total)
        open_index = NULL if index == NULL else first_component + index
        _draw_effect(likelihood, j, open_index, state)


@_compile_without_refcounts
def add_all_moments(
    residual_products: np.ndarray,
    variants: VariantConstants,
    prior: PriorParameters,
    state: ChainState,
    sums: MomentSums,
) -> None:
    """Add every variant's conditional moments to `sums`, given its dot product with the residual."""
    for j in range(len(residual_products)):
        count, log_scale = _compute_conditional_posterior(
            j, residual_products[j], BACKGROUND, variants, prior, state
        )
        null_odds = np.exp(-log_scale) if log_scale else 1.0
        _add_moments(j, count, null_odds, 1 / (null_odds + _sum_weights(state.odds[:count])), state, sums)


@_compile_without_refcounts
def run_swap_moves(
    likelihood: Likelihood,
    variants: VariantConstants,
    prior: PriorParameters,
    state: ChainState,
    active_indices: np.ndarray,
    active_probability: np.ndarray,
    swap_candidates: np.ndarray,
    seed: int,
) -> None:
    """Remove the effect of each of `swap_candidates`, and redraw it among the null variants of a random window.

    The candidates and the windows are indices into `active_indices`. With single-site updates alone, a strong
    effect would never move between two variants in high LD. Every variant of a window is equally likely to
    propose that window, so this is also a Gibbs step.
    """
    np.random.seed(seed)
    weights = state.swap_weights
    for candidate in swap_candidates:
        stride = 1 << np.random.randint(3)
        start = candidate - stride * np.random.randint(_SWAP_WINDOW_SIZE)
        _draw_effect(likelihood, active_indices[candidate], NULL, state)
        max_log_weight = -np.inf
        for i in range(_SWAP_WINDOW_SIZE):
            index, weights[i] = start + i * stride, -np.inf
            if 0 <= index < len(active_indices) and state.component[active_indices[index]] == NULL:
                j = active_indices[index]
                residual_product = dot_with_residual(likelihood, j)
                prefetch_variant(likelihood, active_indices[min(index + stride, len(active_indices) - 1)])
                count, log_scale = _compute_conditional_posterior(
                    j, residual_product, FIRST_SPARSE, variants, prior, state
                )
                weights[i] = log_scale + np.log(_sum_weights(state.odds[:count]) / active_probability[j])
                max_log_weight = max(max_log_weight, weights[i])
        for i in range(_SWAP_WINDOW_SIZE):
            weights[i] = np.exp(weights[i] - max_log_weight)
        window_index = _draw_index(weights, _sum_weights(weights))
        index = candidate if window_index == NULL else start + window_index * stride
        j = active_indices[index]
        count, _ = _compute_conditional_posterior(
            j, dot_with_residual(likelihood, j), FIRST_SPARSE, variants, prior, state
        )
        odds = state.odds[:count]
        _draw_effect(likelihood, j, _draw_index(odds, _sum_weights(odds)), state)


def create_moment_sums(variant_count: int, group_count: int, component_group: np.ndarray) -> MomentSums:
    """Return sums of zeros."""
    second_moment, inclusion, non_null, weight = np.zeros((4, variant_count), np.float32)
    mean = np.zeros((variant_count, group_count), np.float32)
    return MomentSums(mean, second_moment, inclusion, non_null, weight, component_group)


def create_chain_state(variant_count: int, component_count: int) -> ChainState:
    """Return a state in which every variant is null."""
    odds, exponent, mean, variance = np.zeros((4, component_count))
    components = np.full(variant_count, NULL, np.int16)
    return ChainState(
        np.zeros(variant_count),
        components,
        np.zeros(component_count, np.int64),
        odds,
        exponent,
        mean,
        variance,
        np.zeros(_SWAP_WINDOW_SIZE),
    )


@_compile_without_refcounts
def subtract_effects(likelihood: Likelihood, variant_indices: np.ndarray, effects: np.ndarray) -> None:
    """Subtract `effects[i]` times variant `variant_indices[i]` from the residual, for every i."""
    for i in range(len(variant_indices)):
        subtract_effect(likelihood, variant_indices[i], effects[i])
