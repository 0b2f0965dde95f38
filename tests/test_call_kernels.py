"""The scoring kernel for 2-bit calls, against dense arithmetic."""

import numpy as np
import pytest

from hail_xpblup.genotypes.packed.encoding import pack_calls
from hail_xpblup.scoring.call_kernels import sum_calls


@pytest.mark.parametrize(("sample_count", "variant_count"), [(1, 1), (37, 70), (4_101, 33), (5, 0)])
def test_sum_calls_matches_dense_sums(sample_count, variant_count):
    rng = np.random.default_rng(0)
    dosages = rng.integers(-1, 3, (80, sample_count))
    packed, rows = pack_calls(dosages), rng.permutation(80)[:variant_count]
    packed.flags.writeable = False
    values, weights = rng.normal(size=(2, variant_count, 3)), rng.normal(size=(variant_count, 3))
    sums, missing_sums = sum_calls(packed, rows, values, weights)

    is_missing = dosages[rows] < 0
    terms = np.take_along_axis(values, dosages[None, rows], axis=2) * ~is_missing
    np.testing.assert_allclose(sums[:sample_count], terms.sum(axis=1).T, atol=1e-12)
    np.testing.assert_allclose(missing_sums[:sample_count], is_missing.T @ weights, atol=1e-12)
