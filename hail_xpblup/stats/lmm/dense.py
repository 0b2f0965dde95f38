"""Dense genetic relationship matrices (GRMs), for exact REML."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from ...errors import ConvergenceError
from .reml import Inverse, fit_reml

MAX_SAMPLE_COUNT = 40_000  # LAPACK indexes a matrix with 32-bit integers, which end at 46,340²
_MIN_FLOAT32_SAMPLE_COUNT = 2_000  # below this, a float64 iteration takes negligible time
_PROBE_COUNT = 256


class DenseRelationships:
    """Symmetric float32 matrices. V is factorised in `dtype`, in one more matrix of their size."""

    def __init__(self, grms: Sequence[np.ndarray], dtype: type = np.float64) -> None:
        self.grms = grms
        self.dtype = dtype
        self.class_count = len(grms)
        # Rounding to float32 can leave a GRM with eigenvalues of −10⁻⁴, which `residual_floor` must exceed.
        self.tolerance, self.residual_floor = (1e-3, 1e-3) if dtype == np.float64 else (0.2, 1e-2)

    def multiply(self, k: int, vectors: np.ndarray) -> np.ndarray:
        grm = self.grms[k]
        if self.dtype == np.float32:
            return (grm @ vectors.astype(np.float32)).astype(np.float64)
        return np.concatenate([grm[rows] @ vectors for rows in _iterate_row_bands(len(grm))])

    def _compute_cholesky(self, variances: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the Cholesky factor of V in a lower triangle, and log|V|."""
        n = len(self.grms[0])
        v: np.ndarray = np.zeros((n, n), self.dtype)
        for rows in _iterate_row_bands(n):
            for variance, grm in zip(variances[:-1], self.grms, strict=True):
                v[rows, : rows.stop] += np.multiply(grm[rows, : rows.stop], variance, dtype=self.dtype)
        v[np.diag_indices(n)] += variances[-1]

        # LAPACK is column-major: the lower triangle of v is the upper triangle of v.T.
        _, lapack_status = get_lapack_funcs("potrf", (v,))(v.T, lower=False, overwrite_a=True, clean=False)
        if lapack_status:
            raise np.linalg.LinAlgError("V is not positive definite")
        return v, 2 * np.log(np.diag(v), dtype=np.float64).sum()

    def _compute_inverse(self, variances: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the lower triangle of V⁻¹, and log|V|."""
        v, log_determinant = self._compute_cholesky(variances)
        get_lapack_funcs("potri", (v,))(v.T, lower=False, overwrite_c=True)
        return v, log_determinant

    def compute_projection(self, variances: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the full matrix P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹."""
        return convert_to_projection(self._compute_inverse(variances)[0], x)

    def predict_held_out(self, variances: np.ndarray, residual: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return the BLUP of each sample's genetic value from the samples of the other folds."""
        inverse = symmetrize_lower_triangle(self._compute_inverse(variances / variances.sum())[0])
        solved, predictions = inverse @ residual.astype(self.dtype), residual.copy()
        for fold in np.unique(folds):
            fold_indices = np.flatnonzero(folds == fold)
            predictions[fold_indices] -= np.linalg.solve(
                inverse[np.ix_(fold_indices, fold_indices)], solved[fold_indices]
            )
        return predictions

    def invert(self, variances: np.ndarray, columns: np.ndarray) -> Inverse:
        """Invert V at `variances`, solve for `columns`, and compute the exact traces."""
        v, log_determinant = self._compute_inverse(variances)
        symm = get_blas_funcs("symm", (v,))

        def solve(vectors: np.ndarray) -> np.ndarray:
            return symm(1.0, v.T, vectors, lower=False).astype(np.float64)

        traces = [*(_compute_trace_of_product(v, grm) for grm in self.grms), np.diag(v).sum(dtype=np.float64)]
        rounding_error = 1e-9 if self.dtype == np.float64 else 1e-6
        return Inverse(solve(columns), np.array([traces]), log_determinant, solve, rounding_error)


class HutchinsonRelationships(DenseRelationships):
    """Estimates tr(V⁻¹Aₖ) as the mean of r'V⁻¹Aₖr over random sign vectors r (the Hutchinson estimator).

    This needs the Cholesky factor of V but not its inverse, which is a third of the work. It shifts the optimum
    by about a tenth of a standard error.
    """

    def __init__(self, grms: Sequence[np.ndarray], tolerance: float = 4.0) -> None:
        """A final step of 4 standard errors ends within about a third of a standard error of the optimum."""
        super().__init__(grms, np.float32)
        self.tolerance = tolerance
        signs = (
            2 * np.random.default_rng(0).integers(0, 2, (len(grms[0]), _PROBE_COUNT)).astype(np.float32) - 1
        )
        self._probe_products = [*(grm @ signs for grm in grms), signs]

    def invert(self, variances: np.ndarray, columns: np.ndarray) -> Inverse:
        """Factorize V at `variances`, solve for `columns`, and estimate the traces."""
        v, log_determinant = self._compute_cholesky(variances)
        potrs = get_lapack_funcs("potrs", (v,))

        def solve(vectors: np.ndarray) -> np.ndarray:
            return potrs(v.T, vectors, lower=False)[0].astype(np.float64)

        solved, probes = np.hsplit(
            solve(np.column_stack([columns, self._probe_products[-1]])), [columns.shape[1]]
        )
        traces = np.column_stack([np.einsum("ij,ij->j", probes, product) for product in self._probe_products])
        return Inverse(solved, traces, log_determinant, solve)


class RetainingRelationships(DenseRelationships):
    """A float32 stage that keeps its last V⁻¹, for a caller that needs P near the optimum, and not exactly at it."""

    def __init__(self, grms: Sequence[np.ndarray]) -> None:
        super().__init__(grms, np.float32)
        self.tolerance = 0.5
        self.last_variances = self.last_inverse = np.empty(0)  # of V⁻¹, only the lower triangle is valid

    def _compute_inverse(self, variances: np.ndarray) -> tuple[np.ndarray, float]:
        self.last_variances, self.last_inverse = variances, np.empty(0)  # frees the previous matrix
        self.last_inverse, log_determinant = super()._compute_inverse(variances)
        return self.last_inverse, log_determinant


def convert_to_projection(inverse: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Overwrite `inverse`, whose lower triangle is V⁻¹, with the full matrix P for the covariates `x`."""
    p = symmetrize_lower_triangle(inverse)
    vinv_x = p @ x.astype(p.dtype)
    weights: np.ndarray = np.linalg.solve(x.T @ vinv_x, vinv_x.T).astype(p.dtype)
    for rows in _iterate_row_bands(len(p)):
        p[rows] -= vinv_x[rows] @ weights
    return p


def is_large_cohort(sample_count: int) -> bool:
    return sample_count >= _MIN_FLOAT32_SAMPLE_COUNT


def build_reml_stages(grms: Sequence[np.ndarray]) -> list[DenseRelationships]:
    """Return the stages of REML. For a large cohort, cheap float32 stages precede the final float64 one."""
    float32_stages = (
        [HutchinsonRelationships(grms), DenseRelationships(grms, np.float32)]
        if is_large_cohort(len(grms[0]))
        else []
    )
    return [*float32_stages, DenseRelationships(grms)]


def build_float32_stages(grms: Sequence[np.ndarray]) -> list[DenseRelationships]:
    """Return float32 stages only, for a REML that is given exact GRM products. They fail if V is near singular."""
    final_stage, float64_stage = DenseRelationships(grms, np.float32), DenseRelationships(grms)
    final_stage.tolerance, final_stage.residual_floor = float64_stage.tolerance, float64_stage.residual_floor
    return [HutchinsonRelationships(grms), final_stage]


def estimate_initial_variances(grms: Sequence[np.ndarray], y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """Return the REML variances of every third sample, at 1/27 of the cost, or None if that fit fails."""
    sample_indices, q = np.arange(0, len(y), 3), np.linalg.qr(x)[0]
    residual = (y - q @ (q.T @ y))[sample_indices]
    if np.ptp(y[sample_indices]) == 0:
        return None
    matrices = HutchinsonRelationships([extract_submatrix(grm, sample_indices) for grm in grms], 2.0)
    try:
        variances = fit_reml(
            [matrices], residual, np.ones((len(sample_indices), 1)), max_iterations=10
        ).variances
    except (ConvergenceError, np.linalg.LinAlgError):
        return None
    return np.maximum(variances, 0.02 * variances.sum())  # from near zero, a variance can only double


def estimate_memory_bytes(sample_count: int, class_count: int) -> int:
    """Return the size of one float32 GRM per class and a float64 V."""
    return sample_count**2 * (4 * class_count + 8)


def extract_submatrix(matrix: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
    """Return matrix[np.ix_(sample_indices, sample_indices)], several times as fast."""
    out = np.empty((len(sample_indices), len(sample_indices)), matrix.dtype)
    for rows in _iterate_row_bands(len(sample_indices)):
        matrix[sample_indices[rows]].take(sample_indices, axis=1, out=out[rows], mode="clip")
    return out


def symmetrize_lower_triangle(matrix: np.ndarray) -> np.ndarray:
    """Copy the lower triangle over the upper one, in place."""
    for rows in _iterate_row_bands(len(matrix)):
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        matrix[rows, rows] = np.tril(matrix[rows, rows]) + np.tril(matrix[rows, rows], -1).T
    return matrix


def _compute_trace_of_product(lower: np.ndarray, grm: np.ndarray) -> float:
    """Return tr(S @ grm) for the symmetric S whose lower triangle is `lower`."""
    total = 0.0
    for rows in _iterate_row_bands(len(grm)):
        left = (lower[rows, : rows.start] * grm[rows, : rows.start]).sum(dtype=np.float64)
        total += left + np.tril(lower[rows, rows] * grm[rows, rows]).sum(dtype=np.float64)
    return float(2 * total - np.diag(lower).astype(np.float64) @ np.diag(grm))


def _iterate_row_bands(row_count: int) -> Iterator[slice]:
    """Return slices of 64 rows, so that temporary arrays fit in the CPU cache."""
    return (slice(start, min(start + 64, row_count)) for start in range(0, row_count, 64))
