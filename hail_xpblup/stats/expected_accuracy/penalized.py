"""The lasso, adaptive lasso and group lasso, for more variants than fit in memory as a dense matrix.

A library solves each problem on a working set. One product with Z then checks the Karush-Kuhn-Tucker (KKT)
conditions of every other variant, in all folds at once, and the violators join the set. So the solutions are
those of the full problem, and no fold's screening uses its held-out samples.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..regression import project_out
from .markers import Markers

FOLD_COUNT = 5
GROUP_SIZE = 10
_PENALTY_RATIO, _PENALTY_COUNT = 0.85, 45  # the geometric sequence of penalties
_EARLY_STOPPING_STEPS = 3  # the path ends this many penalties after the minimum cross-validation error
_MAX_NEW_VARIANTS = 1_000  # added to a working set at once
_TOLERANCE = 1e-3


def estimate_memory_bytes(sample_count: int, variant_count: int) -> int:
    """Return the peak memory: a working set and its copies, plus the effects and gradients of all folds."""
    working_set_size = min(variant_count, sample_count + 2 * _MAX_NEW_VARIANTS)
    return 24 * sample_count * working_set_size + 64 * variant_count * (FOLD_COUNT + 1)


@dataclass
class PenalizedRegressions:
    """Sparse regressions of `y` on `variant_indices`, with the penalty chosen by cross-validation.

    Each `fit_` method returns effects of shape (len(variant_indices),).
    """

    markers: Markers
    variant_indices: np.ndarray
    y: np.ndarray  # (samples,)
    basis: np.ndarray  # (samples, covariates), orthonormal
    seed: int

    def fit_lasso(self) -> np.ndarray:
        """Fit the lasso, with the penalty from the one-standard-error rule."""
        return self._lasso_solutions[0]

    def fit_adaptive_lasso(self) -> np.ndarray:
        """Fit the adaptive lasso, with the penalty of minimum error.

        A variant's penalty is divided by its absolute effect in the same fold's minimum-error lasso.
        """
        initial_effects = np.abs(self._lasso_solutions[1])
        is_selected, effects = initial_effects.any(axis=1), np.zeros(len(self.variant_indices))
        if is_selected.any():
            scales = initial_effects[is_selected] / initial_effects.max()
            _, min_error_effects = self._cross_validate(self.variant_indices[is_selected], scales, 1)
            effects[is_selected] = min_error_effects[:, -1]
        return effects

    def fit_group_lasso(self) -> np.ndarray:
        """Fit the group lasso on groups of adjacent variants, with the penalty from the one-standard-error rule."""
        scales = np.ones((len(self.variant_indices), FOLD_COUNT + 1))
        return self._cross_validate(self.variant_indices, scales, GROUP_SIZE)[0]

    @cached_property
    def _lasso_solutions(self) -> tuple[np.ndarray, np.ndarray]:
        return self._cross_validate(
            self.variant_indices, np.ones((len(self.variant_indices), FOLD_COUNT + 1)), 1
        )

    def _cross_validate(
        self, variant_indices: np.ndarray, scales: np.ndarray, group_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the effects under the one-standard-error rule, and every fold's effects at the minimum error.

        `scales` and the second result have shape (variants, folds + 1). The last column is the fit to all samples.
        """
        y = project_out(self.basis, self.y)
        folds = np.random.default_rng(self.seed).permutation(len(y)) % FOLD_COUNT
        is_training = folds[:, None] != np.arange(FOLD_COUNT + 1)
        is_held_out = ~is_training[:, :-1]
        path = RegularizationPath(
            self.markers, variant_indices, y / y.std(), self.basis, is_training, scales, group_size
        )
        errors, solutions, best_step, min_error_effects = [], [], 0, path.effects
        for step, _ in enumerate(path.iterate_penalties()):
            errors.append(np.sum(path.residuals[:, :-1] ** 2 * is_held_out, axis=0) / is_held_out.sum(axis=0))
            active_set = np.flatnonzero(path.effects[:, -1])
            solutions.append((active_set, path.effects[active_set, -1]))
            if errors[step].mean() <= errors[best_step].mean():
                best_step, min_error_effects = step, path.effects.copy()
            if step >= best_step + _EARLY_STOPPING_STEPS or len(active_set) > len(y):
                break
        max_error = errors[best_step].mean() + errors[best_step].std(ddof=1) / np.sqrt(FOLD_COUNT)
        active_set, active_effects = solutions[int(np.argmax(np.mean(errors, axis=1) <= max_error))]
        effects = np.zeros(len(variant_indices))
        effects[active_set] = active_effects * y.std()
        return effects, min_error_effects * y.std()


class RegularizationPath:
    """Minimizes ‖y − Zb‖²/2n + α Σ √|G|·‖(b/scale)_G‖ over groups G, for each fold's n training samples.

    `is_training` and the attribute `residuals` have shape (samples, folds). `scales` and the attribute `effects`
    have shape (variants, folds).
    """

    def __init__(
        self,
        markers: Markers,
        variant_indices: np.ndarray,
        y: np.ndarray,
        basis: np.ndarray,
        is_training: np.ndarray,
        scales: np.ndarray,
        group_size: int,
    ) -> None:
        self._markers, self._variant_indices, self._y, self._basis = markers, variant_indices, y, basis
        self._is_training, self._scales, self._group_size = is_training, scales, group_size
        self._group_starts = np.arange(0, len(variant_indices), group_size)
        self._group_sizes = np.diff(self._group_starts, append=len(variant_indices))
        self.effects = np.zeros(scales.shape)
        self.residuals = np.tile(y[:, None], is_training.shape[1])  # includes the held-out samples

    def iterate_penalties(self) -> Iterator[float]:
        """Solve at decreasing penalties, from the smallest at which all effects are zero, and yield each penalty."""
        gradient_norms = self._compute_gradient_norms()
        for penalty in gradient_norms.max() * _PENALTY_RATIO ** np.arange(_PENALTY_COUNT):
            in_working_set = self._compute_group_norms(self.effects) > 0
            # The sequential strong rule: a gradient norm rarely increases faster than the penalty decreases.
            is_candidate = ~in_working_set & (gradient_norms > penalty * (2 - 1 / _PENALTY_RATIO))
            unsolved_folds = np.arange(in_working_set.shape[1])
            while len(unsolved_folds):
                for fold in unsolved_folds.tolist():
                    candidates = np.flatnonzero(is_candidate[:, fold])
                    order = np.argsort(-gradient_norms[candidates, fold])
                    in_working_set[candidates[order[: _MAX_NEW_VARIANTS // self._group_size]], fold] = True
                    self._solve_working_set(fold, in_working_set[:, fold], penalty)
                gradient_norms = self._compute_gradient_norms()
                is_candidate = ~in_working_set & (gradient_norms > penalty * (1 + _TOLERANCE))
                unsolved_folds = np.flatnonzero(is_candidate.any(axis=0))
            yield float(penalty)

    def _compute_group_norms(self, values: np.ndarray) -> np.ndarray:
        """Return the root mean square of `values` within each group, with shape (groups, folds)."""
        if self._group_size == 1:
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values**2, self._group_starts) / self._group_sizes[:, None])

    def _compute_gradient_norms(self) -> np.ndarray:
        """Return the penalty below which each group would become non-zero, with shape (groups, folds)."""
        weighted = project_out(
            self._basis, self.residuals * self._is_training / self._is_training.sum(axis=0)
        )
        return self._compute_group_norms(
            self._markers.multiply_transposed(self._variant_indices, weighted) * self._scales
        )

    def _solve_working_set(self, fold: int, in_working_set: np.ndarray, penalty: float) -> None:
        """Update one fold's `effects` and `residuals`, using only the groups where `in_working_set`."""
        indices = np.flatnonzero(np.repeat(in_working_set, self._group_sizes))
        if not len(indices):
            return
        is_training, scales = self._is_training[:, fold], self._scales[indices, fold]
        z = project_out(self._basis, self._markers.get_columns(self._variant_indices[indices]))
        z *= scales
        problem = (
            np.asfortranarray(z[is_training]),
            self._y[is_training],
            penalty,
            self.effects[indices, fold] / scales,
        )
        if self._group_size == 1:
            solution = _solve_lasso(*problem)
        else:
            solution = _solve_group_lasso(*problem, self._group_sizes[in_working_set])
        self.effects[indices, fold] = solution * scales
        self.residuals[:, fold] = self._y - z @ solution


def _solve_lasso(z: np.ndarray, y: np.ndarray, penalty: float, initial_effects: np.ndarray) -> np.ndarray:
    """Return the lasso effects of the columns of `z`, which must be in Fortran order."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    with warnings.catch_warnings():
        # The effects of variants in near-perfect LD converge slowly, long after the fitted values have.
        warnings.simplefilter("ignore", ConvergenceWarning)
        _, effects, _ = lasso_path(
            z,
            y,
            alphas=[penalty],
            coef_init=initial_effects,
            precompute=False,
            tol=_TOLERANCE,
            check_input=False,
        )
    return effects[:, 0]


def _solve_group_lasso(
    z: np.ndarray, y: np.ndarray, penalty: float, initial_effects: np.ndarray, group_sizes: np.ndarray
) -> np.ndarray:
    """Return the group lasso effects of the columns of `z`, in consecutive groups of `group_sizes`."""
    from skglm import GroupLasso

    model = GroupLasso(
        group_sizes.tolist(),
        alpha=penalty,
        weights=np.sqrt(group_sizes),
        tol=_TOLERANCE * penalty,
        fit_intercept=False,
        warm_start=True,
    )
    model.coef_, model.intercept_ = initial_effects, 0.0
    return model.fit(z, y).coef_
