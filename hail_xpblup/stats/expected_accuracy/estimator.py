"""Estimate the prediction accuracy of marker panels from one training set.

docs/expected-accuracy.md has the theory. The test samples are those to be scored, if their genotypes are given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..lmm import dense
from ..regression import project_out
from . import penalized, ridge_accuracy
from .markers import Markers
from .ridge import Ridge

PLUG_IN_ESTIMATORS = ("lasso", "adaptive_lasso", "group_lasso", "perfect_ld")  # the published ones
ESTIMATORS = ("calibrated", "leave_one_out", *PLUG_IN_ESTIMATORS)
KNOWN_EFFECTS = "known_effects"
_DRAW_COUNT = 32  # posterior draws of the effects, and random probes of a score's noise
_MODEL_WEIGHT = 0.5  # of the model-based estimate in "calibrated"; the leave-one-out estimate has the rest

# Maps variant indices and their effects (variants, columns), on the training scale, to (test samples, columns).
Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    value: float
    standard_error: float | None = None


class GeneticValues(NamedTuple):
    """True or estimated genetic values, for a plug-in estimator."""

    training: np.ndarray  # (training samples,)
    test: np.ndarray | None  # (test samples,)
    residual_variance: float


@dataclass
class PanelAccuracy:
    """The expected accuracy of one panel."""

    accuracy: dict[str, Estimate]  # by estimator
    heritability: Estimate  # captured by the panel, in the training population
    ld_loss: float | None  # the fraction of the full panel's heritability that this one misses
    variant_count: int


@dataclass
class _PanelFit:
    """The part of a panel's fit that is retained: nothing of size samples × samples."""

    variant_indices: np.ndarray
    effect_variances: np.ndarray  # (variants,): the prior variance of each effect
    residual_variance: float
    leave_one_out_scores: np.ndarray  # (training samples,)
    test_scores: np.ndarray | None  # (test samples,)


def estimate_memory_bytes(
    sample_count: int, variant_count: int, class_count: int, estimators: Sequence[str]
) -> int:
    """Return the peak memory of an `AccuracyEstimator`, in bytes."""
    uses_lasso = set(estimators) & set(PLUG_IN_ESTIMATORS)
    lasso_bytes = penalized.estimate_memory_bytes(sample_count, variant_count) if uses_lasso else 0
    return (
        dense.estimate_memory_bytes(sample_count, 2 * class_count)
        + lasso_bytes
        + 32 * _DRAW_COUNT * variant_count
    )


class AccuracyEstimator:
    """Fits the full panel of all variants, and then evaluates any number of smaller panels against it.

    `full_panel` is the result for all variants. `heritability` refers to the test samples if there are any.
    """

    def __init__(
        self,
        markers: Markers,
        y: np.ndarray,
        x: np.ndarray,
        *,
        classes: Sequence[np.ndarray] = (),
        estimators: Sequence[str] = ESTIMATORS[:1],
        test_scorer: Scorer | None = None,
        true_values: GeneticValues | None = None,
        seed: int = 0,
    ) -> None:
        """Fit `y`, of shape (samples,), with the covariates `x`, of shape (samples, covariates).

        `classes` has the variant indices of each class other than that of all variants. `test_scorer` scores the
        test samples. `true_values` is required by the estimator `KNOWN_EFFECTS`.
        """
        self._markers, self._classes, self._test_scorer, self._seed = markers, classes, test_scorer, seed
        self._basis = np.linalg.qr(x)[0]
        self._y = project_out(self._basis, y)
        self._genetic_values = {KNOWN_EFFECTS: true_values} if true_values else {}  # by estimator

        ridge, self._full_fit, heritability = self._fit_panel(np.arange(markers.shape[1]))
        self._training_heritability = heritability.value
        self._test_draws = self._draw_test_genetic_values(ridge) if test_scorer else None
        if self._test_draws is not None:
            genetic_variances = self._test_draws.var(axis=0)
            fractions = genetic_variances / (genetic_variances + self._full_fit.residual_variance)
            test_heritability = Estimate(
                float(fractions.mean()), float(np.hypot(fractions.std(), heritability.standard_error or 0))
            )
        self.heritability = test_heritability if test_scorer else heritability
        self.full_panel = self._apply_estimators(ridge, self._full_fit, heritability, estimators)

    def evaluate_panel(self, variant_indices: np.ndarray, estimators: Sequence[str]) -> PanelAccuracy:
        """Fit the panel of the ascending `variant_indices`, and estimate its accuracy with each of `estimators`."""
        return self._apply_estimators(*self._fit_panel(variant_indices), estimators)

    def _fit_panel(self, variant_indices: np.ndarray) -> tuple[Ridge, _PanelFit, Estimate]:
        """Fit a panel by REML. Returns the ridge regression, the retained results and the heritability."""
        classes = [variant_indices]
        for class_indices in self._classes:
            indices = np.intersect1d(class_indices, variant_indices, assume_unique=True)
            if len(indices) and not any(np.array_equal(indices, other) for other in classes):
                classes.append(indices)
        grms = [self._markers.compute_grm(indices) for indices in classes]
        ridge, fit = Ridge.fit_by_reml(grms, self._y, self._basis)

        # σₖ² is the variance among samples only if the GRM's diagonal is 1. In inbred lines it is 2.
        n, covariate_count = self._basis.shape
        basis32 = self._basis.astype(np.float32)
        grm_scales = [
            (np.trace(grm) - np.sum(basis32 * (grm @ basis32))) / (n - covariate_count) for grm in grms
        ]
        scale = np.append(np.maximum(grm_scales, 0), 1.0)
        scaled_fit = replace(
            fit, variances=fit.variances * scale, covariance=fit.covariance * np.outer(scale, scale)
        )

        effect_variances = np.zeros(len(variant_indices))
        for indices, variance in zip(classes, ridge.variances[:-1], strict=True):
            effect_variances[np.searchsorted(variant_indices, indices)] += variance / len(indices)
        scores = (
            project_out(self._basis, ridge.predict_leave_one_out(self._y))
            if effect_variances.any()
            else np.zeros(n)
        )
        panel_fit = _PanelFit(variant_indices, effect_variances, ridge.variances[-1], scores, None)
        if self._test_scorer:
            panel_fit.test_scores = self._score_test_samples(ridge, panel_fit, self._y[:, None])[:, 0]
        return ridge, panel_fit, Estimate(*scaled_fit.estimate_variance_fraction(range(len(grms))))

    def _estimate_effects(self, ridge: Ridge, panel_fit: _PanelFit, traits: np.ndarray) -> np.ndarray:
        """Return the BLUP of the effects for each column of `traits`, with shape (variants, columns)."""
        return panel_fit.effect_variances[:, None] * self._markers.multiply_transposed(
            panel_fit.variant_indices, ridge.multiply(traits)
        )

    def _score_test_samples(self, ridge: Ridge, panel_fit: _PanelFit, traits: np.ndarray) -> np.ndarray:
        """Return the test samples' centered scores after training on each column of `traits`."""
        assert self._test_scorer
        scores = self._test_scorer(
            panel_fit.variant_indices, self._estimate_effects(ridge, panel_fit, traits)
        )
        return scores - scores.mean(axis=0)

    def _draw_test_genetic_values(self, ridge: Ridge) -> np.ndarray:
        """Return centered posterior draws of the test samples' genetic values, with shape (test samples, draws).

        Each is a draw from the prior, plus the BLUP of the difference between `y` and the trait it simulates.
        """
        assert self._test_scorer
        rng, full_fit = np.random.default_rng(self._seed), self._full_fit
        indices = full_fit.variant_indices
        effects = np.sqrt(full_fit.effect_variances)[:, None] * rng.standard_normal(
            (len(indices), _DRAW_COUNT)
        )
        noise = np.sqrt(full_fit.residual_variance) * rng.standard_normal((len(self._y), _DRAW_COUNT))
        differences = self._y[:, None] - self._markers.multiply(indices, effects) - noise
        effects += self._estimate_effects(ridge, full_fit, differences)
        draws = self._test_scorer(indices, effects)
        return draws - draws.mean(axis=0)

    def _apply_estimators(
        self, ridge: Ridge, panel_fit: _PanelFit, heritability: Estimate, estimators: Sequence[str]
    ) -> PanelAccuracy:
        accuracy = {}
        for estimator in estimators:
            if estimator == "calibrated":
                accuracy[estimator] = self._estimate_calibrated(ridge, panel_fit)
            elif estimator == "leave_one_out":
                accuracy[estimator] = self._estimate_leave_one_out(ridge, panel_fit)
            elif panel_fit.effect_variances.any():
                accuracy[estimator] = Estimate(self._estimate_plug_in(ridge, panel_fit, estimator))
            else:
                accuracy[estimator] = Estimate(0.0)
        full_heritability = self._training_heritability
        ld_loss = max(1 - heritability.value / full_heritability, 0.0) if full_heritability else None
        return PanelAccuracy(accuracy, heritability, ld_loss, len(panel_fit.variant_indices))

    def _estimate_leave_one_out(self, ridge: Ridge, panel_fit: _PanelFit) -> Estimate:
        """Return the correlation between the trait and the leave-one-out scores."""
        y, scores = self._y, panel_fit.leave_one_out_scores
        accuracy = _compute_accuracy(y, scores, y.var())
        # Each pair of samples predict each other, so errors come in pairs: up to twice a test set's variance.
        excess_variance = (
            np.var(y - scores) * ridge.sum_reciprocal_weights() / (scores @ scores) if scores.any() else 1.0
        )
        residual_df = len(y) - self._basis.shape[1]
        return Estimate(
            accuracy, float((1 - accuracy**2) * np.sqrt((1 + min(excess_variance, 1.0)) / residual_df))
        )

    def _estimate_calibrated(self, ridge: Ridge, panel_fit: _PanelFit) -> Estimate:
        """Average the model-based and leave-one-out accuracies, and transfer the result to any test samples."""
        # cov(g*, score) is linear in the effects, so its posterior mean needs only their BLUP, whose shrinkage is
        # correct, unlike a lasso's. Leave-one-out scores keep a sample's own residual out of both factors.
        full_fit = self._full_fit
        model_accuracy = _compute_accuracy(
            full_fit.leave_one_out_scores, panel_fit.leave_one_out_scores, self._y.var()
        )
        observed_accuracy, standard_error = self._estimate_leave_one_out(ridge, panel_fit)
        accuracy = max(_MODEL_WEIGHT * model_accuracy + (1 - _MODEL_WEIGHT) * observed_accuracy, 0.0)
        if self._test_draws is None or panel_fit.test_scores is None or full_fit.test_scores is None:
            return Estimate(accuracy, standard_error)

        trait_variances = self._test_draws.var(axis=0) + full_fit.residual_variance
        test_model_accuracy = _compute_accuracy(
            full_fit.test_scores, panel_fit.test_scores, trait_variances.mean()
        )
        posterior_sd = np.std(
            [
                _compute_accuracy(draw, panel_fit.test_scores, variance)
                for draw, variance in zip(self._test_draws.T, trait_variances, strict=True)
            ]
        )
        # The model-based estimate is assumed to be biased by the same factor in both populations.
        test_accuracy = test_model_accuracy * accuracy / model_accuracy if model_accuracy > 0 else 0.0
        ceiling = np.sqrt(self.heritability.value)
        return Estimate(
            float(np.clip(test_accuracy, 0, ceiling)), float(np.hypot(standard_error or 0, posterior_sd))
        )

    def _estimate_plug_in(self, ridge: Ridge, panel_fit: _PanelFit, estimator: str) -> float:
        """Apply the formula of `ridge_accuracy`, treating the genetic values from `estimator` as true."""
        values = self._get_genetic_values(estimator, panel_fit)
        if values.test is None:
            return ridge_accuracy.estimate_from_training(ridge, values.training, values.residual_variance)
        # E‖h‖² is the variance of the scores after training on pure noise.
        probes = np.random.default_rng(self._seed).choice([-1.0, 1.0], (len(self._y), _DRAW_COUNT))
        scores = self._score_test_samples(ridge, panel_fit, np.column_stack([values.training, probes]))
        return ridge_accuracy.estimate_from_moments(
            values.test, scores[:, 0], np.mean(scores[:, 1:] ** 2), values.residual_variance
        )

    def _get_genetic_values(self, estimator: str, panel_fit: _PanelFit) -> GeneticValues:
        """Return the genetic values of `estimator`. All but "perfect_ld" use the full panel, and are cached."""
        regressions = self._penalized_regressions
        if estimator == "perfect_ld":
            if panel_fit is not self._full_fit:
                regressions = replace(regressions, variant_indices=panel_fit.variant_indices)
            return self._compute_genetic_values(panel_fit, regressions.fit_adaptive_lasso())
        if estimator not in self._genetic_values:
            fit_effects = {
                "lasso": regressions.fit_lasso,
                "adaptive_lasso": regressions.fit_adaptive_lasso,
                "group_lasso": regressions.fit_group_lasso,
            }[estimator]
            self._genetic_values[estimator] = self._compute_genetic_values(self._full_fit, fit_effects())
        return self._genetic_values[estimator]

    def _compute_genetic_values(self, panel_fit: _PanelFit, effects: np.ndarray) -> GeneticValues:
        is_used = effects != 0
        is_used[0] = True  # a product needs at least one variant, even if the lasso selected none
        indices, weights = panel_fit.variant_indices[is_used], effects[is_used, None]
        test_values = self._test_scorer(indices, weights)[:, 0] if self._test_scorer else None
        return GeneticValues(
            self._markers.multiply(indices, weights)[:, 0], test_values, panel_fit.residual_variance
        )

    @cached_property
    def _penalized_regressions(self) -> penalized.PenalizedRegressions:
        return penalized.PenalizedRegressions(
            self._markers, self._full_fit.variant_indices, self._y, self._basis, self._seed
        )


def _compute_accuracy(values: np.ndarray, scores: np.ndarray, trait_variance: float) -> float:
    """Return cov(values, scores) / √(trait_variance · var(scores)) for centered `scores`, or 0 if all are 0."""
    if not scores.any():
        return 0.0
    return float(values @ scores / np.sqrt(len(scores) * trait_variance * (scores @ scores)))
