"""The sampler, on arrays, against exact enumeration and linear algebra."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.stats.mixture import (
    active_set,
    kernels,
    relevance,
    sampler,
)
from hail_xpblup.stats.mixture.chain import Chain, InformativePrior, MixturePrior


def simulate_linked_calls(rng, n, sizes, copy_probability=0.9):
    """Return (variants, n) calls. Within a block, an allele copies the previous one with `copy_probability`."""
    rows = []
    for size in sizes:
        alleles = rng.random((2, n)) < 0.4
        for _ in range(size):
            alleles = np.where(rng.random((2, n)) < copy_probability, alleles, rng.random((2, n)) < 0.4)
            rows.append(alleles.sum(axis=0))
    return np.array(rows)


class FixedPriorChain(Chain):
    """A chain that does not update its hyperparameters."""

    partial_sweeps = (0, 1, 1)
    swap_interval = 1

    def draw_parameters(self, first_component):
        pass


def create_likelihood(calls, values, y):
    store = LocalStore(encoding.pack_calls(calls), encoding.PackedLayout(len(y), 2))
    return store.bind_likelihood(values, np.arange(len(calls)))(y.astype(np.float32))


@pytest.mark.parametrize("active_probability", [[1, 1, 1, 1, 1], [0.3, 0.6, 0.2, 1, 0.4]])
def test_chain_matches_enumerated_posterior(active_probability):
    rng = np.random.default_rng(1)
    n, m = 70, 5
    calls, values = simulate_linked_calls(rng, n, [m]), np.tile(np.float32([-0.8, 0.2, 1.2]), (m, 1))
    z = values[0][calls].T.astype(float)
    y = 0.5 * z[:, 1] + rng.standard_normal(n)
    informative_prior = InformativePrior(
        np.array([1, 3]), np.array([2.0, 1.0]), np.array([1.0, -0.5]), np.ones(2), np.zeros(2), 1
    )
    prior = MixturePrior((z**2).sum(axis=0), np.array([0.3]), 0.1, None, 1 / 6, [informative_prior], [0.05])
    chain = FixedPriorChain(create_likelihood(calls, values, y), prior, 2, rng)
    chain.active_probability[:] = active_probability
    chain.rate[:], chain.variance[0], chain.slope[1] = [0, 0.05 / 1.2, 0.1 / 1.2], 0.01, 0.4
    for i in range(4_000):
        is_drawn = rng.random(m) < active_probability
        chain.active_indices = np.flatnonzero(is_drawn | (chain.state.component != kernels.NULL))
        chain.run_iteration(is_burn_in=i < 10)

    # Each variant's odds, mean and variance under the null, background, default and informative components.
    odds = np.array([np.ones(m), np.full(m, 0.2), np.full(m, 0.05), [0, 0.2, 0, 0.1, 0]])
    means, variances = np.zeros((4, m)), np.array([0, 0.01, 0.3, 0.05])
    means[3, [1, 3]] = 0.4, -0.2
    log_posteriors, moments = [], []
    for state in map(np.array, product(range(4), repeat=m)):
        if (weight := odds[state, range(m)].prod()) > 0:
            mean, variance = means[state, range(m)], variances[state]
            covariance = z * variance @ z.T + np.eye(n)
            solution = np.linalg.solve(covariance, y - z @ mean)
            log_posteriors.append(
                np.log(weight) - (np.linalg.slogdet(covariance)[1] + (y - z @ mean) @ solution) / 2
            )
            moments.append([(mean + variance * (solution @ z)) * (state >= 2), state >= 2])
    expected_effects, expected_inclusion = np.tensordot(special.softmax(log_posteriors), np.array(moments), 1)
    np.testing.assert_allclose(chain.sums.mean.sum(axis=1) / chain.sums.weight, expected_effects, atol=0.012)
    np.testing.assert_allclose(
        chain.sums.inclusion_probability / chain.sums.weight, expected_inclusion, atol=0.025
    )


def test_swap_moves_mix_between_variants_in_perfect_ld():
    likelihood = create_likelihood(np.full((2, 1), 2), np.float32([[-1, 0, 1]] * 2), np.array([60.0]))
    chain = FixedPriorChain(
        likelihood, MixturePrior(np.ones(2), np.array([3e3]), 1.0), 1, np.random.default_rng(0)
    )
    for _ in range(500):
        chain.run_iteration(is_burn_in=False)
    np.testing.assert_allclose(chain.sums.mean[:, 0] / chain.sums.weight, 30, atol=5)
    assert (chain.state.component != kernels.NULL).sum() == 1


def test_compute_active_probability_fills_up_to_half_the_capacity_with_likely_variants():
    probability = np.random.default_rng(0).beta(0.05, 5, 10_000)
    actual = active_set.compute_active_probability(4_000, np.ones(10_000), probability, probability)
    assert 1_300 < actual.sum() <= 1_800
    assert actual.min() == pytest.approx(0.02)
    assert (actual[probability > 0.2] == 1).all()


def test_approximate_held_out_scores_match_leave_one_out():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((600, 900)) / 30
    y = z @ rng.standard_normal(900) + rng.standard_normal(600)
    hat_matrix = z @ z.T @ np.linalg.inv(z @ z.T + np.eye(600))
    expected = y - (y - hat_matrix @ y) / (1 - np.diag(hat_matrix))
    actual = sampler.approximate_held_out_scores(hat_matrix @ y, y - hat_matrix @ y)
    assert stats.pearsonr(actual, expected)[0] > 0.99
    assert actual.var() == pytest.approx(expected.var(), rel=0.1)


def test_relevance_weight_is_high_only_with_target_evidence():
    rng = np.random.default_rng(0)
    variant_indices, ones = rng.choice(5_000, 200, replace=False), np.ones(200)
    informative_prior, null_weights = InformativePrior(variant_indices, ones, ones, ones, ones, 1), []
    for _ in range(50):
        chi2 = np.repeat(rng.chisquare(1, 500), 10)  # blocks of ten variants in perfect LD
        null_weights.append(
            relevance.compute_relevance_weight(chi2, [informative_prior], rng.standard_normal(2))
        )
    assert np.median(null_weights) < 0.2
    assert relevance.compute_relevance_weight(chi2, [informative_prior], np.array([-6.0, 0.0])) > 0.99
    chi2[variant_indices] += 1.5
    assert relevance.compute_relevance_weight(chi2, [informative_prior], np.empty(0)) > 0.99
