"""GRMs from table lookups, against float64."""

import numpy as np
import pytest
import textbook
from hypothesis import given, settings, strategies as st

from hail_xpblup.genotypes.grm import lookup
from hail_xpblup.genotypes.packed import encoding
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.standardized import compute_standardized_values
from hail_xpblup.stats.lmm.dense import symmetrize_lower_triangle

pytestmark = pytest.mark.skipif(not lookup.IS_SUPPORTED, reason="this processor has no AVX2")


def pack_read_only(calls):
    packed = encoding.pack_calls(calls)
    packed.flags.writeable = False
    return packed


def simulate_calls(n, m, missing_rate, seed=0, min_maf=0.01):
    """Return calls, their allele frequencies, and their GRM in float64."""
    rng = np.random.default_rng(seed)
    frequency = rng.choice(np.exp(rng.uniform(np.log(min_maf), np.log(0.5), 1 + m // 20)), m)
    frequency = np.where(rng.random(m) < 0.5, frequency, 1 - frequency)
    calls = np.where(rng.random((m, n)) < missing_rate, -1, rng.binomial(2, frequency[:, None], (m, n)))
    z = textbook.standardize_dosages(np.where(calls < 0, np.nan, calls).T, frequency)
    return calls, frequency, z @ z.T / m


def compute_grm(calls, frequency, tolerance):
    packed, rows = pack_read_only(calls[::-1]), np.arange(len(calls))[::-1].copy()
    plan = lookup.LookupPlan.create(packed, rows, calls.shape[1], frequency, tolerance)
    return symmetrize_lower_triangle(plan.compute_grm(lambda _: None))


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([1, 31, 64, 97, 192, 257, 801]),
    st.integers(1, 1_500),
    st.sampled_from([0, 1e-4, 0.03, 0.5]),
    st.sampled_from([1e-4, 0.01, 0.3]),
    st.sampled_from([3e-5, 2e-3]),
)
def test_lookup_grm_is_within_tolerance_for_any_shape(n, m, missing_rate, min_maf, tolerance):
    calls, frequency, expected = simulate_calls(n, m, missing_rate, m, min_maf)
    actual = compute_grm(calls, frequency, tolerance)
    np.testing.assert_allclose(np.diag(actual), np.diag(expected), rtol=1e-6)
    assert np.sqrt(np.mean((actual - expected) ** 2) * m) < tolerance


def test_lookup_grm_does_not_overflow():
    calls = np.tile([0, 2, 2, 0, 1], (40_000, 1))
    actual = compute_grm(calls, np.full(40_000, 0.5), 2e-3)
    np.testing.assert_allclose(actual, 2 * np.outer(calls[0] - 1, calls[0] - 1), atol=1e-5)


@pytest.mark.parametrize(("missing_rate", "uses_lookup"), [(0.01, True), (0.3, False)])
def test_local_store_grms_use_lookup_unless_many_calls_are_missing(missing_rate, uses_lookup, monkeypatch):
    monkeypatch.setattr(lookup, "_MIN_OPERATION_COUNT", 0)
    calls, frequency, expected = simulate_calls(150, 9_000, missing_rate)
    packed, layout = pack_read_only(calls), encoding.PackedLayout(150, 2)
    store, values = LocalStore(packed, layout), compute_standardized_values(frequency)
    assert bool(lookup.plan_full_precision_grm(packed, np.arange(9_000), layout, values)) == uses_lookup
    np.testing.assert_allclose(store.compute_grm(values), expected, atol=2e-6)
    if uses_lookup:
        assert np.sqrt(np.mean((store.compute_quantized_grm(frequency) - expected) ** 2) * 9_000) < 3e-3
