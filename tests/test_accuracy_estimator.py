"""The array layer of expected_accuracy, against refits, Monte Carlo and the KKT conditions of the full problem."""

import numpy as np
import pytest

from hail_xpblup.simulation import toy_study
from hail_xpblup.stats.expected_accuracy import panels, penalized, ridge_accuracy
from hail_xpblup.stats.expected_accuracy.estimator import KNOWN_EFFECTS, AccuracyEstimator, GeneticValues
from hail_xpblup.stats.expected_accuracy.markers import DenseMarkers
from hail_xpblup.stats.expected_accuracy.ridge import Ridge
from hail_xpblup.stats.lmm import dense
from hail_xpblup.stats.regression import project_out

N = 150  # training samples


@pytest.fixture(scope="module")
def z_matrix():
    """Genotypes of shape (3150, 600) in LD blocks, centered on the first N samples."""
    dosages = toy_study.simulate_toy_study(
        1, n_target=3_150, n_auxiliary=50, n_blocks=30, n_causal=5
    ).dosages.T
    return (dosages - dosages[:N].mean(axis=0)) / np.maximum(dosages.std(axis=0), 0.1)


def simulate_trait(z_matrix, seed, heritability=0.5, causal_count=20):
    """Return the genetic values and the phenotypes of all samples."""
    rng = np.random.default_rng(seed)
    genetic_values = z_matrix[
        :, rng.choice(z_matrix.shape[1], causal_count, replace=False)
    ] @ rng.standard_normal(causal_count)
    genetic_values *= heritability**0.5 / genetic_values.std()
    return genetic_values, genetic_values + (1 - heritability) ** 0.5 * rng.standard_normal(len(z_matrix))


def build_basis(n, covariate_count=0):
    return np.linalg.qr(np.column_stack([np.ones(n), np.random.default_rng(0).random((n, covariate_count))]))[
        0
    ]


def compute_projection(k, residual_variance, x):
    inverse = np.linalg.inv(k + residual_variance * np.eye(len(k)))
    return inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)


def test_ridge_leave_one_out_matches_refits(z_matrix):
    y, x = simulate_trait(z_matrix, 0)[1][:N], build_basis(N, 2)
    grms = [z_matrix[:N] @ z_matrix[:N].T / 600, z_matrix[:N, :40] @ z_matrix[:N, :40].T / 40]
    k = 0.3 * grms[0] + 0.2 * grms[1]
    ridge = Ridge.from_variances(grms, np.array([0.3, 0.2, 0.5]), x)
    np.testing.assert_allclose(ridge.p, compute_projection(k, 0.5, x), atol=1e-10)
    for i in range(0, N, 30):
        is_training = np.arange(N) != i
        expected = (
            k[i, is_training]
            @ compute_projection(k[np.ix_(is_training, is_training)], 0.5, x[is_training])
            @ y[is_training]
        )
        assert ridge.predict_leave_one_out(y)[i] == pytest.approx(expected)
    weights = np.eye(N) - ridge.p / np.diag(ridge.p)[:, None]
    assert ridge.sum_reciprocal_weights() == pytest.approx(np.trace(weights @ weights))


def test_ridge_accuracy_matches_direct_formula(z_matrix):
    genetic_values, m = simulate_trait(z_matrix, 0)[0][:N], z_matrix[:N, ::3]
    ridge = Ridge.from_variances([m @ m.T], np.array([1 / 250, 1.0]), build_basis(N))
    h = m @ m.T @ np.linalg.inv(m @ m.T + 250 * np.eye(N))
    a1, a2, a3 = genetic_values @ h @ genetic_values / N, 0.5 * np.sum(h**2) / N, np.var(h @ genetic_values)
    expected = a1 / np.sqrt((a2 + a3) * (genetic_values.var() + 0.5))
    assert ridge_accuracy.estimate_from_training(ridge, genetic_values, 0.5) == pytest.approx(
        expected, abs=1e-10
    )
    assert ridge_accuracy.estimate_from_svd(m, 250, genetic_values, 0.5) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("classes", [[], [np.arange(0, 600, 7)]])
def test_known_effects_estimator_matches_monte_carlo(z_matrix, classes):
    genetic_values, y = simulate_trait(z_matrix, 2)
    test_markers, variant_indices = DenseMarkers(z_matrix[N:].T), np.arange(0, 600, 3)
    true_values = GeneticValues(genetic_values[:N], genetic_values[N:], 0.5)
    estimator = AccuracyEstimator(
        DenseMarkers(z_matrix[:N].T),
        y[:N],
        build_basis(N),
        classes=classes,
        test_scorer=test_markers.multiply,
        true_values=true_values,
    )
    actual = estimator.evaluate_panel(variant_indices, [KNOWN_EFFECTS]).accuracy[KNOWN_EFFECTS].value

    class_indices = [variant_indices, *(np.intersect1d(variant_indices, indices) for indices in classes)]
    kernels = [z_matrix[:, indices] @ z_matrix[:N, indices].T / len(indices) for indices in class_indices]
    *variances, residual_variance = Ridge.fit_by_reml([k[:N] for k in kernels], y[:N], build_basis(N))[
        0
    ].variances
    k = sum(variance * kernel for variance, kernel in zip(variances, kernels, strict=True))
    traits = genetic_values[:, None] + 0.5**0.5 * np.random.default_rng(3).standard_normal(
        (len(z_matrix), 500)
    )
    scores = k[N:] @ compute_projection(k[:N], residual_variance, build_basis(N)) @ traits[:N]
    expected = np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(scores.T, traits[N:].T, strict=True)])
    assert actual == pytest.approx(expected, abs=0.01)


def test_calibrated_estimator_is_unbiased_with_valid_standard_error(z_matrix):
    n, variant_indices, accuracy_errors, standard_errors, ld_loss_errors = (
        300,
        np.arange(0, 600, 8),
        [],
        [],
        [],
    )
    markers = DenseMarkers(z_matrix[:n].T - z_matrix[:n].T.mean(axis=1, keepdims=True))
    for seed in range(25):
        genetic_values, y = simulate_trait(z_matrix, seed)
        result = AccuracyEstimator(markers, y[:n], build_basis(n)).evaluate_panel(
            variant_indices, ["calibrated"]
        )
        ridge = Ridge.fit_by_reml([markers.compute_grm(variant_indices)], y[:n], build_basis(n))[0]
        scores = z_matrix[n:, variant_indices] @ markers.multiply_transposed(variant_indices, ridge.p @ y[:n])
        accuracy, standard_error = result.accuracy["calibrated"]
        accuracy_errors.append(accuracy - np.corrcoef(scores, y[n:])[0, 1])
        standard_errors.append(standard_error)
        untagged = project_out(
            np.linalg.qr(np.column_stack([np.ones(len(z_matrix)), z_matrix[:, variant_indices]]))[0],
            genetic_values,
        )
        ld_loss_errors.append(result.ld_loss - untagged.var() / genetic_values.var())
    assert abs(np.mean(accuracy_errors)) < 0.03
    assert 0.6 < np.std(accuracy_errors) / np.mean(standard_errors) < 1.3
    assert abs(np.mean(ld_loss_errors)) < 0.1


def test_accuracy_estimator_heritability_is_invariant_to_inbreeding(z_matrix):
    y = simulate_trait(z_matrix, 0)[1][:N]
    outbred, inbred = (
        AccuracyEstimator(DenseMarkers(z_matrix[:N].T * s), y, build_basis(N)) for s in (1, 2**0.5)
    )
    assert inbred.heritability == pytest.approx(outbred.heritability, abs=1e-3)


def test_summarize_panels_reports_zero_accuracy_without_heritability(z_matrix):
    # The eigenvector of the GRM's smallest non-zero eigenvalue, so that REML ends at the lower bound.
    y = np.linalg.eigh(z_matrix[:N] @ z_matrix[:N].T)[1][:, 1]
    estimator = AccuracyEstimator(
        DenseMarkers(z_matrix[:N].T), y, build_basis(N), estimators=["calibrated", "lasso"]
    )
    rows, summary = panels.summarize_panels({"all": estimator.full_panel}, estimator.heritability, 0.95)
    actual = [(row["accuracy"], row["relative_accuracy"], row["ld_loss"]) for row in rows]
    assert actual == [(0, None, None)] * 2
    assert summary["ceiling"]["estimate"] == 0


@pytest.mark.parametrize(("group_size", "adaptive"), [(1, False), (1, True), (10, False)])
def test_regularization_path_satisfies_kkt_conditions(z_matrix, monkeypatch, group_size, adaptive):
    monkeypatch.setattr(penalized, "_MAX_NEW_VARIANTS", 10)  # so that the KKT checks find violations
    x, variant_indices = build_basis(N, 1), np.arange(595)
    y, adjusted_z = (
        project_out(x, simulate_trait(z_matrix, 4)[1][:N]),
        project_out(x, z_matrix[:N, variant_indices]),
    )
    training_masks = np.column_stack([np.arange(N) % 5 > 0, np.ones(N, bool)])
    scales = np.random.default_rng(0).uniform(0.1, 1, (595, 2)) if adaptive else np.ones((595, 2))
    path = penalized.RegularizationPath(
        DenseMarkers(z_matrix[:N].T), variant_indices, y, x, training_masks, scales, group_size
    )
    penalty = next(penalty for step, penalty in enumerate(path.iterate_penalties()) if step == 8)
    for is_training, scale, effects in zip(training_masks.T, scales.T, path.effects.T, strict=True):
        gradient = (
            scale * (adjusted_z[is_training].T @ (y - adjusted_z @ effects)[is_training]) / is_training.sum()
        )
        assert effects.any()
        for group in np.split(variant_indices, np.arange(group_size, 595, group_size)):
            bound, b = penalty * len(group) ** 0.5, effects[group]
            if b.any():
                np.testing.assert_allclose(gradient[group], bound * b / np.linalg.norm(b), atol=0.03 * bound)
            else:
                assert np.linalg.norm(gradient[group]) < 1.03 * bound


def test_penalized_regressions_recover_sparse_effects(z_matrix):
    genetic_values, y = simulate_trait(z_matrix, 5, heritability=0.8, causal_count=3)
    regressions = penalized.PenalizedRegressions(
        DenseMarkers(z_matrix[:N].T), np.arange(600), y[:N], build_basis(N), 0
    )
    for effects in (regressions.fit_lasso(), regressions.fit_adaptive_lasso(), regressions.fit_group_lasso()):
        assert np.corrcoef(z_matrix[N:] @ effects, genetic_values[N:])[0, 1] > 0.8
        assert np.count_nonzero(effects) < N


@pytest.mark.parametrize("heritability", [0.0, 0.5, 0.9999])
def test_accuracy_estimator_in_float32_matches_float64(z_matrix, monkeypatch, heritability):
    n = 900
    y = 1e3 * simulate_trait(z_matrix, 3, heritability)[1][:n]
    x = np.column_stack([np.ones(n), np.arange(n) == 0])  # with a level of one sample
    markers = DenseMarkers(z_matrix[:n].T.astype(np.float32))
    options = {"classes": [np.arange(40)], "estimators": ["calibrated", "leave_one_out"]}
    expected = AccuracyEstimator(markers, y, x, **options).full_panel
    monkeypatch.setattr(dense, "_MIN_FLOAT32_SAMPLE_COUNT", 0)
    actual = AccuracyEstimator(markers, y, x, **options).full_panel
    pairs = [(actual.accuracy[name], expected.accuracy[name]) for name in expected.accuracy]
    for actual_estimate, (value, standard_error) in [*pairs, (actual.heritability, expected.heritability)]:
        assert actual_estimate == pytest.approx((value, standard_error), abs=0.2 * standard_error)
