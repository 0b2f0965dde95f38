"""The solvers on arrays, against the textbook."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import textbook

from hail_xpblup.errors import ConvergenceError, InputError
from hail_xpblup.stats import pca
from hail_xpblup.stats.lmm import dense, design, matrix_free, reml


class DenseOperator:
    def __init__(self, z):
        self.z, self.shape = z, z.shape

    def multiply_transposed(self, vectors):
        return self.z.T @ vectors

    def multiply(self, weights):
        return self.z @ weights

    def to_local(self):
        return self


def simulate_problem(seed, sample_count=120, sizes=(200, 15, 40), variances=(0.3, 0.3, 0.1, 0.4)):
    """Return genotypes, GRMs, y and x. The classes are nested: class k is the first `sizes[k]` variants."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((sample_count, sizes[0]))
    zs = [z[:, :m] - z[:, :m].mean(axis=0) for m in sizes]
    x = np.column_stack([np.ones(sample_count), rng.normal(1990, 10, sample_count)])
    y = sum(
        class_genotypes @ rng.normal(0, np.sqrt(v / class_genotypes.shape[1]), class_genotypes.shape[1])
        for class_genotypes, v in zip(zs, variances, strict=False)
    )
    y += x @ [5, 0.1] + rng.normal(0, np.sqrt(variances[-1]), sample_count)
    return (
        zs,
        [
            (class_genotypes @ class_genotypes.T / class_genotypes.shape[1]).astype(np.float32)
            for class_genotypes in zs
        ],
        y,
        x,
    )


@pytest.mark.parametrize("seed", range(8))
def test_fit_reml_matches_textbook_optimum(seed):
    _, grms, y, x = simulate_problem(seed)
    fit = reml.fit_reml(dense.build_reml_stages(grms), y, x)
    grms = [grm.astype(float) for grm in grms]
    expected = textbook.fit_reml(grms, y, x)
    np.testing.assert_allclose(fit.variances, expected, atol=5e-4)
    assert fit.log_likelihood == pytest.approx(
        textbook.compute_log_likelihood(expected, grms, y, x), abs=1e-4
    )
    p = textbook.compute_v_and_p(fit.variances, grms, x)[1]
    np.testing.assert_allclose(fit.py, p @ y, atol=1e-4)
    apy = np.column_stack([*(grm @ p @ y for grm in grms), p @ y])
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(apy.T @ p @ apy / 2), rtol=0.02, atol=1e-5)


def test_fit_reml_allows_zero_variance():
    zero_count = 0
    for seed in range(6):
        _, grms, y, x = simulate_problem(seed, sizes=(200, 15), variances=(0, 0, 1))
        fit = reml.fit_reml(dense.build_reml_stages(grms), y, x)
        np.testing.assert_allclose(fit.variances, textbook.fit_reml(grms, y, x), atol=5e-4)
        np.testing.assert_array_equal(fit.at_bound, fit.variances == 0)
        zero_count += fit.at_bound.sum()
    assert zero_count >= 3


def test_fit_reml_noiseless_trait_ends_at_residual_floor():
    _, grms, y, x = simulate_problem(0, sizes=(60,), variances=(1, 0))
    fit = reml.fit_reml(dense.build_reml_stages(grms), y, x)
    assert fit.at_bound.tolist() == [False, True]
    assert fit.estimate_variance_fraction([0])[0] > 0.998


def test_fit_reml_single_large_effect_variant():
    zs, grms, y, x = simulate_problem(0, sample_count=300, sizes=(200, 1), variances=(0.1, 0, 0.3))
    y += 2 * zs[1][:, 0]
    np.testing.assert_allclose(
        reml.fit_reml(dense.build_reml_stages(grms), y, x).variances, textbook.fit_reml(grms, y, x), rtol=3e-3
    )


def test_fit_reml_float32_stage_preserves_result():
    _, grms, y, x = simulate_problem(1)
    mixed_precision_fit = reml.fit_reml(
        [dense.DenseRelationships(grms, np.float32), dense.DenseRelationships(grms)], y, x
    )
    np.testing.assert_allclose(
        mixed_precision_fit.py, reml.fit_reml(dense.build_reml_stages(grms), y, x).py, atol=3e-4
    )


def test_fit_reml_raises_at_max_iterations():
    _, grms, y, x = simulate_problem(0)
    with pytest.raises(ConvergenceError, match="did not converge in 1 iteration"):
        reml.fit_reml(dense.build_reml_stages(grms), y, x, max_iterations=1)


def test_fit_reml_heritability_interval_coverage():
    zs, grms, _, x = simulate_problem(0, sample_count=250, sizes=(300, 60))
    rng, covered = np.random.default_rng(1), []
    for _ in range(300):
        y = sum(z @ rng.normal(0, np.sqrt(0.25 / z.shape[1]), z.shape[1]) for z in zs) + rng.normal(
            0, 0.5**0.5, 250
        )
        heritability, error = reml.fit_reml(dense.build_reml_stages(grms), y, x).estimate_variance_fraction(
            [0, 1]
        )
        covered.append(abs(heritability - 0.5) < 1.96 * error)
    assert 0.90 <= np.mean(covered) <= 0.99


def test_fit_reml_matrix_free_within_monte_carlo_error():
    zs, grms, y, x = simulate_problem(3, sample_count=700, sizes=(5_200, 40), variances=(0.4, 0.2, 0.4))
    exact = reml.fit_reml(dense.build_reml_stages(grms), y, x)
    operators = [DenseOperator(z) for z in zs]
    fits = [reml.fit_reml(matrix_free.build_reml_stages(operators, seed), y, x) for seed in (0, 1, 2, 0)]
    np.testing.assert_array_equal(fits[0].variances, fits[3].variances)
    for fit in fits:
        assert np.all(np.abs(fit.variances - exact.variances) < 0.25 * exact.standard_errors + 1e-3)
        assert np.all((fit.monte_carlo_errors > 0) & (fit.monte_carlo_errors < 0.15 * exact.standard_errors))
        np.testing.assert_allclose(fit.standard_errors, exact.standard_errors, rtol=0.1)
        assert np.corrcoef(fit.py, exact.py)[0, 1] > 0.9995


def test_compute_components_matches_svd():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((300, 900)) + rng.normal(0, [[0.6], [0.4], [0.3]], (3, 900))[np.arange(300) % 3]
    z -= z.mean(axis=0)
    expected = np.linalg.svd(z, full_matrices=False)[0][:, :2]
    for actual in (
        pca.compute_grm_components((z @ z.T).astype("f"), 2),
        pca.compute_components(lambda vectors: z @ (z.T @ vectors), len(z), 2, max_passes=8),
    ):
        np.testing.assert_allclose(np.abs(expected.T @ actual), np.eye(2), atol=1e-3)


def test_build_design_matrix_omits_names_of_small_levels():
    fixed = design.build_design_matrix(
        pd.DataFrame({"site": ["north"] * 50 + ["south"] * 30 + ["island"] * 2})
    )
    assert fixed.names == ["intercept", "site=south", None]
    assert fixed.matrix.sum(axis=0).tolist() == [82, 30, 2]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda a: 3 - 2 * a, "b is collinear with a"),
        (lambda a: 0 * a + 7, "b is collinear with the intercept"),
    ],
)
def test_check_design_matrix_names_collinear_covariates(second, message):
    a, c, y = np.random.default_rng(0).standard_normal((3, 50))
    with pytest.raises(InputError, match=message):
        design.check_design_matrix(
            design.build_design_matrix(pd.DataFrame({"a": a, "c": c, "b": second(a)})), y
        )


def test_stats_package_does_not_import_hail():
    program = (
        "import importlib, pkgutil, sys, hail_xpblup.stats as s\n"
        "for m in pkgutil.iter_modules(s.__path__): importlib.import_module(f'{s.__name__}.{m.name}')\n"
        "print('hail' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
