"""Principal component analysis (PCA): the leading eigenvectors of a relationship matrix."""

from collections.abc import Callable

import numpy as np

Product = Callable[[np.ndarray], np.ndarray]  # multiplies columns by a symmetric matrix

MAX_PASSES = 200
_TOLERANCE = 1e-6
_EXTRA_COLUMNS = 6  # beyond `count`; they widen the spectral gap that sets the rate of convergence
_MAX_BLOCKS, _RESTART_BLOCKS = 6, 3


def compute_components(
    multiply: Product,
    sample_count: int,
    count: int,
    *,
    max_passes: int = MAX_PASSES,
    seed: int = 0,
) -> np.ndarray:
    """Return `count` orthonormal eigenvectors, largest eigenvalue first, by restarted block Lanczos.

    `multiply` is called at most `max_passes` times, or until every residual norm is under `_TOLERANCE`
    times the largest eigenvalue.
    """
    width = min(count + _EXTRA_COLUMNS, sample_count)
    block = np.linalg.qr(np.random.default_rng(seed).standard_normal((sample_count, width)))[0]
    basis = product = np.empty((sample_count, 0))
    for _ in range(max_passes):
        basis, product = np.hstack([basis, block]), np.hstack([product, multiply(block)])
        projected = basis.T @ product
        eigenvalues, rotation = np.linalg.eigh(-(projected + projected.T) / 2)
        components, component_products = basis @ rotation[:, :width], product @ rotation[:, :width]
        residuals = component_products + components * eigenvalues[:width]
        is_converged = np.linalg.norm(residuals[:, :count], axis=0).max() <= -_TOLERANCE * eigenvalues[0]
        if is_converged or basis.shape[1] == sample_count:
            break
        if basis.shape[1] >= _MAX_BLOCKS * width:
            kept = rotation[:, : _RESTART_BLOCKS * width]
            basis, product = basis @ kept, product @ kept
        block = residuals[:, : sample_count - basis.shape[1]]
        for _ in range(2):  # one orthogonalization is not enough for a residual that is rounding error
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
    else:
        # The products of the last pass give one more step of the power method at no cost.
        components = np.linalg.qr(component_products)[0]
    return components[:, :count]


def compute_grm_components(grm: np.ndarray, count: int, exact_product: Product | None = None) -> np.ndarray:
    """The same for a dense `grm`. If that is quantized, `exact_product` multiplies by the true one."""

    def multiply(vectors: np.ndarray) -> np.ndarray:
        return grm @ vectors.astype(grm.dtype)

    components = compute_components(multiply, len(grm), count)
    if exact_product is None:
        return components
    # Rounding mixes components of similar eigenvalue, so solve again with the GRM corrected on their span.
    error = exact_product(components) - multiply(components)
    error -= 0.5 * components @ (components.T @ error)
    left, right = np.hstack([error, components]), np.hstack([components, error])
    return compute_components(lambda vectors: multiply(vectors) + left @ (right.T @ vectors), len(grm), count)
