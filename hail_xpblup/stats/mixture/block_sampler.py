"""The MCMC kernel of the joint GWAS model, within one LD block.

The effects are a Poisson process over (variant, component) pairs, so the state is a short list. An effect has
one location for all studies, and in study s the value `effect_scale[s, j]` × (`loading[s]` × u + dₛ), where
u ~ N(0, 1) is common to the studies and dₛ ~ N(0, `specific_variance[s]`). Each sweep proposes births and deaths,
and then redraws every effect's location over the whole block, which mixes at once among variants in any LD.
"""

from typing import NamedTuple

import numpy as np

from ...compiled import compile_kernel

PRECISION_UNIT = 2**-14  # of the int16 entries of `BlockData.precision`
_ONE, _HALF = np.float32(1), np.float32(0.5)

_compile_vectorized = compile_kernel(fastmath=True)


class BlockData(NamedTuple):
    """Each study's log-likelihood b'c − b'Ab/2 of its effects b, on the z-score scale."""

    precision: np.ndarray  # int16 (rows, variants): the rows of every study's A, after one row of zeros
    row_index: np.ndarray  # (studies, variants): 0 where the study lacks the variant
    diagonal: np.ndarray  # float32 (studies, variants), of A
    score: np.ndarray  # float32 (studies, variants): c


class BlockPrior(NamedTuple):
    """The expected number of effects of component k at variant j is `rate[k]` × `weight[j]`."""

    weight: np.ndarray  # float32 (variants,)
    effect_scale: np.ndarray  # float32 (studies, variants)
    rate: np.ndarray  # (components,)
    loading: np.ndarray  # float32 (components, studies)
    specific_variance: np.ndarray  # float32 (components, studies)


class Effects(NamedTuple):
    """A list of effects. In `run_sweeps`, the arrays have spare capacity."""

    variant: np.ndarray  # (effects,)
    component: np.ndarray  # (effects,)
    value: np.ndarray  # float32 (effects, studies)
    score: np.ndarray  # float32 (effects, studies): c − Ab at the variant, without this effect


@_compile_vectorized
def _add_to_residual(data: BlockData, residual: np.ndarray, j: int, value: np.ndarray, sign: float) -> None:
    """Add `sign` × `value[s]` times row `j` of A to each study's `residual`."""
    for s in range(len(residual)):
        if value[s] != 0 and data.row_index[s, j]:
            row, factor = data.precision[data.row_index[s, j]], np.float32(sign * value[s] * PRECISION_UNIT)
            study_residual = residual[s]
            for i in range(len(row)):
                study_residual[i] += factor * np.float32(row[i])


@_compile_vectorized
def _compute_factor_posterior(
    data: BlockData, prior: BlockPrior, j: int, k: int, score: np.ndarray
) -> tuple[float, float, float]:
    """Return the log Bayes factor of an effect of component `k` at variant `j`, and the mean and variance of u."""
    exponent, determinant, factor_score, factor_precision = 0.0, 1.0, 0.0, 1.0
    for s in range(len(score)):
        scale, loading, variance = (
            prior.effect_scale[s, j],
            prior.loading[k, s],
            prior.specific_variance[k, s],
        )
        study_score, precision = scale * score[s], scale * scale * data.diagonal[s, j]
        shrinkage = 1 / (1 + precision * variance)
        exponent += variance * shrinkage * study_score**2
        determinant *= shrinkage
        factor_score += loading * shrinkage * study_score
        factor_precision += loading**2 * shrinkage * precision
    mean = factor_score / factor_precision
    return (
        (exponent + mean * factor_score + np.log(determinant / factor_precision)) / 2,
        mean,
        1 / factor_precision,
    )


@_compile_vectorized
def _draw_value(data: BlockData, prior: BlockPrior, effects: Effects, i: int) -> None:
    """Draw the value of effect `i` in every study, given its variant, component and score."""
    j, k, score = effects.variant[i], effects.component[i], effects.score[i]
    _, mean, variance = _compute_factor_posterior(data, prior, j, k, score)
    factor = mean + np.sqrt(variance) * np.random.standard_normal()
    for s in range(len(score)):
        scale, variance = prior.effect_scale[s, j], prior.specific_variance[k, s]
        shrinkage = 1 / (1 + scale * scale * data.diagonal[s, j] * variance)
        effects.value[i, s] = scale * (
            shrinkage * (prior.loading[k, s] * factor + variance * scale * score[s])
            + np.sqrt(variance * shrinkage) * np.random.standard_normal()
        )


@_compile_vectorized
def _compute_location_weights(
    data: BlockData, prior: BlockPrior, k: int, residual: np.ndarray, scratch: np.ndarray
) -> np.float32:
    """Evaluate `_compute_factor_posterior` at every variant in vectorized loops, and return the total weight.

    The rows of `scratch` become the posterior weight of each location, a spare, and the mean and variance of u.
    """
    weights, exponent, factor_mean, factor_variance = scratch[0], scratch[1], scratch[2], scratch[3]
    for j in range(len(weights)):
        weights[j], exponent[j], factor_mean[j], factor_variance[j] = 1, 0, 0, 1
    for s in range(len(residual)):
        loading, variance = prior.loading[k, s], prior.specific_variance[k, s]
        if loading == 0 and variance == 0:
            continue
        scales, diagonal, scores = prior.effect_scale[s], data.diagonal[s], residual[s]
        for j in range(len(weights)):
            score, precision = scales[j] * scores[j], scales[j] * scales[j] * diagonal[j]
            shrinkage = _ONE / (_ONE + precision * variance)
            weights[j] *= shrinkage
            exponent[j] += variance * shrinkage * score * score
            factor_mean[j] += loading * shrinkage * score
            factor_variance[j] += loading * loading * shrinkage * precision
    for j in range(len(weights)):
        factor_variance[j] = _ONE / factor_variance[j]
        exponent[j] += factor_mean[j] * factor_mean[j] * factor_variance[j]
        factor_mean[j] *= factor_variance[j]
    # Non-negative floats are ordered as their bits are, and LLVM vectorizes only the maximum of integers.
    bits, max_bits = exponent.view(np.int32), np.zeros(1, np.int32)
    maximum = np.int32(0)
    for j in range(len(bits)):
        maximum = max(maximum, bits[j])
    max_bits[0] = maximum
    max_exponent, total, prior_weights = max_bits.view(np.float32)[0], np.float32(0), prior.weight
    for j in range(len(weights)):
        weights[j] = (
            prior_weights[j]
            * np.sqrt(weights[j] * factor_variance[j])
            * _approximate_exp(_HALF * (exponent[j] - max_exponent))
        )
        total += weights[j]
    return total


@compile_kernel(fastmath=True, inline="always")
def _approximate_exp(x: np.float32) -> np.float32:
    """Return exp(max(`x`, −30)) for `x` ≤ 0, to three digits, in arithmetic that vectorizes."""
    t = max(x, np.float32(-30)) * np.float32(1 / 128)
    y = _ONE + t * (_ONE + t * (_HALF + t * (np.float32(1 / 6) + t * np.float32(1 / 24))))
    for _ in range(7):
        y *= y
    return y


@_compile_vectorized
def _add_moments(
    data: BlockData,
    prior: BlockPrior,
    k: int,
    residual: np.ndarray,
    scratch: np.ndarray,
    normalizer: np.float32,
    moments: np.ndarray,
) -> None:
    """Add one effect's probability, mean and second moment at every variant to `moments` (3, studies, variants)."""
    weights, factor_mean, factor_variance = scratch[0], scratch[2], scratch[3]
    for s in range(len(residual)):
        loading, variance = prior.loading[k, s], prior.specific_variance[k, s]
        if loading == 0 and variance == 0:
            continue
        scales, diagonal, scores = prior.effect_scale[s], data.diagonal[s], residual[s]
        counts, means, squares = moments[0, s], moments[1, s], moments[2, s]
        for j in range(len(weights)):
            probability, scale = weights[j] * normalizer, scales[j]
            shrunk_scale = scale / (_ONE + scale * scale * diagonal[j] * variance)
            mean = shrunk_scale * (loading * factor_mean[j] + variance * scale * scores[j])
            counts[j] += probability
            means[j] += probability * mean
            squares[j] += probability * (
                mean * mean
                + shrunk_scale * (shrunk_scale * loading * loading * factor_variance[j] + scale * variance)
            )


@_compile_vectorized
def _draw_index(weights: np.ndarray, total: float) -> int:
    """Draw index i with probability `weights[i] / total`."""
    remainder = total * np.random.random()
    for i in range(len(weights)):
        remainder -= weights[i]
        if remainder < 0:
            return i
    return int(np.argmax(weights))  # after a rounding error in `total`


@_compile_vectorized
def _copy_effect(effects: Effects, source: int, destination: int) -> None:
    effects.variant[destination] = effects.variant[source]
    effects.component[destination] = effects.component[source]
    for s in range(effects.value.shape[1]):
        effects.value[destination, s] = effects.value[source, s]


@_compile_vectorized
def _run_births_and_deaths(
    data: BlockData,
    prior: BlockPrior,
    cumulative_weight: np.ndarray,
    residual: np.ndarray,
    effects: Effects,
    count: int,
) -> int:
    """Run Metropolis-Hastings births, proposed from the prior, and deaths. Return the new number of effects."""
    total_rate = prior.rate.sum()
    expected_count = total_rate * cumulative_weight[-1]
    for _ in range(8 + int(4 * expected_count)):
        is_birth = np.random.random() < 0.5
        if count == (len(effects.variant) if is_birth else 0):
            continue
        i = np.random.randint(count + is_birth)  # a random index keeps the list's order exchangeable
        if is_birth:
            j = np.searchsorted(cumulative_weight, np.random.random() * cumulative_weight[-1])
            k = _draw_index(prior.rate, total_rate)
        else:
            j, k = effects.variant[i], effects.component[i]
        score = effects.score[i]
        for s in range(len(score)):
            score[s] = residual[s, j] + (0 if is_birth else data.diagonal[s, j] * effects.value[i, s])
        log_odds = _compute_factor_posterior(data, prior, j, k, score)[0] + np.log(
            expected_count / (count + is_birth)
        )
        if np.random.standard_exponential() < (-log_odds if is_birth else log_odds):
            continue
        if is_birth:
            _copy_effect(effects, i, count)
            effects.variant[i], effects.component[i] = j, k
            _draw_value(data, prior, effects, i)
            _add_to_residual(data, residual, j, effects.value[i], -1.0)
            count += 1
        else:
            _add_to_residual(data, residual, j, effects.value[i], 1.0)
            count -= 1
            _copy_effect(effects, count, i)
    return count


@_compile_vectorized
def run_sweeps(
    data: BlockData,
    prior: BlockPrior,
    effects: Effects,
    count: int,
    sweep_count: int,
    seed: int,
    expected_counts: np.ndarray,
    moments: np.ndarray,
) -> int:
    """Update the first `count` of `effects` for `sweep_count` sweeps, and return their new number.

    Adds the mean over the sweeps of each variant's conditional expected number of effects to `expected_counts`.
    Unless `moments` is empty, does the same for each study, as in `_add_moments`.
    """
    np.random.seed(seed)
    residual, scratch = data.score.copy(), np.empty((4, len(prior.weight)), np.float32)
    cumulative_weight, odds = np.cumsum(prior.weight.astype(np.float64)), np.empty(len(prior.rate))
    for i in range(count):
        _add_to_residual(data, residual, effects.variant[i], effects.value[i], -1.0)
    for _ in range(sweep_count):
        count = _run_births_and_deaths(data, prior, cumulative_weight, residual, effects, count)
        for i in range(count):
            _add_to_residual(data, residual, effects.variant[i], effects.value[i], 1.0)
            total = _compute_location_weights(data, prior, effects.component[i], residual, scratch)
            weights, normalizer = scratch[0], np.float32(1 / (total * sweep_count))
            for j in range(len(weights)):
                expected_counts[j] += weights[j] * normalizer
            if moments.size:
                _add_moments(data, prior, effects.component[i], residual, scratch, normalizer, moments)
            j = effects.variant[i] = _draw_index(weights, np.float64(total))
            for s in range(len(residual)):
                effects.score[i, s] = residual[s, j]
            max_log_odds = -1e300
            for k in range(len(odds)):
                odds[k] = _compute_factor_posterior(data, prior, j, k, effects.score[i])[0]
                max_log_odds = max(max_log_odds, odds[k])
            for k in range(len(odds)):
                odds[k] = prior.rate[k] * np.exp(odds[k] - max_log_odds)
            effects.component[i] = _draw_index(odds, odds.sum())
            _draw_value(data, prior, effects, i)
            _add_to_residual(data, residual, j, effects.value[i], -1.0)
    return count


@_compile_vectorized
def sum_log_bayes_factors(
    data: BlockData, prior: BlockPrior, components: np.ndarray, scores: np.ndarray
) -> float:
    """Return the summed log Bayes factors of one effect at each variant, with its `components` and `scores`."""
    total = 0.0
    for j in range(len(components)):
        total += _compute_factor_posterior(data, prior, j, components[j], scores[j])[0]
    return total
