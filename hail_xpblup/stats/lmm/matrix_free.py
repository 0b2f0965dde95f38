"""Relationship matrices that are never formed: Aₖv is computed as Zₖ(Zₖ'v)/mₖ.

V⁻¹ is applied by preconditioned conjugate gradients. The traces are estimated from simulated traits:
if y* has covariance V, then (V⁻¹y*)'Aₖ(V⁻¹y*) has mean tr(V⁻¹Aₖ). With B such probes the Monte Carlo
error of a variance is about 1/√B of its standard error, whatever the size or structure of the cohort.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import linalg

from ...errors import ConvergenceError
from .reml import Inverse

PROBE_COUNT = 100
_INITIAL_PROBE_COUNT = 12
_MAX_EXACT_RANK = 5_000  # variants of small classes that the preconditioner represents exactly
_SKETCH_RANK = 48  # leading eigenvectors that it keeps of each other class
_MAX_CG_STEPS = 500


class GenotypeOperator(Protocol):
    """A matrix Z of samples by variants, accessed only through matrix products."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Return Z' @ vectors."""

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        """Return Z @ weights."""

    def to_local(self) -> "GenotypeOperator":
        """Return the same matrix in driver memory, where small products are fast."""


def multiply_by_grm(z: GenotypeOperator, vectors: np.ndarray) -> np.ndarray:
    """Return ZZ' @ vectors / m, for m variants."""
    return z.multiply(z.multiply_transposed(vectors)) / z.shape[1]


@dataclass
class _Sketch:
    """A dense low-rank approximation of genotypes, as a `GenotypeOperator`."""

    matrix: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        return self.matrix.T @ vectors

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        return self.matrix @ weights

    def to_local(self) -> GenotypeOperator:
        return self


def compute_nystrom_sketch(
    multiply: Callable[[np.ndarray], np.ndarray], n: int, rank: int, pass_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return F such that FF' is the Nyström approximation of the n × n matrix that `multiply` applies.

    The columns of F are orthogonal, in order of decreasing norm.
    """
    product = rng.standard_normal((n, min(rank, n)))
    for _ in range(pass_count):
        basis = np.linalg.qr(product)[0]
        product = multiply(basis)
    values, vectors = np.linalg.eigh(basis.T @ product)
    is_positive = values > 1e-6 * values[-1]
    left, singular, _ = np.linalg.svd(
        product @ (vectors[:, is_positive] / np.sqrt(values[is_positive])), full_matrices=False
    )
    return left * singular


def _sketch_genotypes(
    z: GenotypeOperator, rank: int, pass_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the Nyström sketch of ZZ'."""
    return compute_nystrom_sketch(
        lambda vectors: z.multiply(z.multiply_transposed(vectors)), z.shape[0], rank, pass_count, rng
    )


class _Preconditioner:
    """M = sI + UDU', where U holds the genotypes of the small classes and the population structure of the others.

    These are the directions in which V is large. Without them its spectrum is narrow.
    """

    def __init__(self, operators: Sequence[GenotypeOperator], rng: np.random.Generator) -> None:
        self.sizes = np.array([z.shape[1] for z in operators])
        order = np.argsort(self.sizes)
        self.is_exact = np.isin(
            np.arange(len(operators)), order[np.cumsum(self.sizes[order]) <= _MAX_EXACT_RANK]
        )
        self.operators = [
            z.to_local() if is_exact else _Sketch(_sketch_genotypes(z, _SKETCH_RANK, 2, rng))
            for z, is_exact in zip(operators, self.is_exact, strict=True)
        ]
        self.ranks = [operator.shape[1] for operator in self.operators]
        self.gram = np.hstack(
            [
                self._multiply_transposed(operator.multiply(np.eye(rank, min(128, rank - start), -start)))
                for operator, rank in zip(self.operators, self.ranks, strict=True)
                for start in range(0, rank, 128)
            ]
        )

    def _multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        return np.vstack([operator.multiply_transposed(vectors) for operator in self.operators])

    def build_inverse(self, variances: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that multiplies by M⁻¹, using Woodbury's identity."""
        s = variances[-1] + variances[:-1][~self.is_exact].sum()
        root = np.repeat(np.sqrt(variances[:-1] / self.sizes), self.ranks)[:, None]
        core = linalg.cho_factor(root * self.gram * root.T + s * np.eye(len(root)))

        def apply(vectors: np.ndarray) -> np.ndarray:
            weights = root * linalg.cho_solve(
                core, root * self._multiply_transposed(vectors), check_finite=False
            )
            class_weights = np.split(weights, np.cumsum(self.ranks)[:-1])
            return (
                vectors - sum(p.multiply(w) for p, w in zip(self.operators, class_weights, strict=True))
            ) / s

        return apply


class MatrixFreeRelationships:
    """The `reml.Relationships` of genotype operators, solved by conjugate gradients."""

    tolerance = 0.7  # the step is then taken, and leaves an error well below the Monte Carlo one
    residual_floor = 1e-2

    def __init__(
        self,
        operators: Sequence[GenotypeOperator],
        preconditioner: _Preconditioner,
        draws: Sequence[np.ndarray],
        residual_tolerance: float,
    ) -> None:
        """`draws[k]` has columns of covariance Aₖ. Solutions have a relative residual under `residual_tolerance`."""
        self.operators = operators
        self.class_count = len(operators)
        self._preconditioner = preconditioner
        self._draws = draws
        self._residual_tolerance = residual_tolerance
        self._last_solution: np.ndarray | None = None

    def multiply(self, k: int, vectors: np.ndarray) -> np.ndarray:
        return multiply_by_grm(self.operators[k], vectors)

    def _multiply_by_covariance(self, variances: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        product = variances[-1] * vectors
        for k in np.flatnonzero(variances[:-1]):
            product += variances[k] * self.multiply(int(k), vectors)
        return product

    def predict_held_out(self, variances: np.ndarray, residual: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return the BLUP of each sample's genetic value from the samples of the other folds."""
        v, precondition = (
            partial(self._multiply_by_covariance, variances),
            self._preconditioner.build_inverse(variances),
        )
        is_training = folds[:, None] != np.unique(folds)
        solved = solve_conjugate_gradients(
            lambda b: is_training * v(b),
            lambda b: is_training * precondition(b),
            is_training * residual[:, None],
            self._residual_tolerance,
        )
        return v(solved)[~is_training]

    def invert(self, variances: np.ndarray, columns: np.ndarray) -> Inverse:
        """Solve V for `columns` and the probes, starting from the previous solution, and estimate the traces."""
        v = partial(self._multiply_by_covariance, variances)
        precondition = self._preconditioner.build_inverse(variances)
        probes = sum(np.sqrt(variance) * draw for variance, draw in zip(variances, self._draws, strict=True))
        right_hand_sides = np.column_stack([columns, probes])
        solution = solve_conjugate_gradients(
            v, precondition, right_hand_sides, self._residual_tolerance, self._last_solution
        )
        self._last_solution = solution
        solved, solved_probes = np.hsplit(solution, [columns.shape[1]])
        traces = [
            (z.multiply_transposed(solved_probes) ** 2).sum(axis=0) / z.shape[1] for z in self.operators
        ]
        traces.append((solved_probes**2).sum(axis=0))
        # The information is a quadratic form, so its error is the square of the solver's: 1e-2 suffices.
        return Inverse(
            solved,
            np.column_stack(traces),
            None,
            lambda b: solve_conjugate_gradients(v, precondition, b, 1e-2),
        )


def build_reml_stages(operators: Sequence[GenotypeOperator], seed: int) -> list[MatrixFreeRelationships]:
    """Return two stages of REML: a few probes to approach the optimum, then all for the final iterations."""
    rng = np.random.default_rng(seed)
    preconditioner = _Preconditioner(operators, rng)
    operators = [
        p if is_exact else z
        for z, p, is_exact in zip(operators, preconditioner.operators, preconditioner.is_exact, strict=True)
    ]

    def draw_signs(row_count: int) -> np.ndarray:  # less noisy than normal draws, and as unbiased
        return 2.0 * rng.integers(0, 2, (row_count, PROBE_COUNT), dtype=np.int8) - 1.0

    draws = [z.multiply(draw_signs(z.shape[1])) / np.sqrt(z.shape[1]) for z in operators]
    draws.append(draw_signs(operators[0].shape[0]))
    initial_draws = [draw[:, :_INITIAL_PROBE_COUNT] for draw in draws]
    return [
        MatrixFreeRelationships(operators, preconditioner, initial_draws, 5e-3),
        MatrixFreeRelationships(operators, preconditioner, draws, 5e-4),
    ]


def estimate_memory_bytes(
    sample_count: int, variant_count: int, class_count: int, covariate_count: int
) -> int:
    """Return the peak size of the solver's vectors and the preconditioner."""
    width = PROBE_COUNT + covariate_count + 1
    return 8 * (width * (sample_count * (12 + 2 * class_count) + 2 * variant_count) + 4 * _MAX_EXACT_RANK**2)


def solve_conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    b: np.ndarray,
    residual_tolerance: float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Solve for all columns of `b` together, as they share each pass over the genotypes.

    SciPy's `cg` takes one column at a time. Residuals are measured in the preconditioner's norm, which
    follows the error of the solution rather than V's largest directions.
    """

    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", left, right)

    direction = precondition(b)
    max_squared_norm = residual_tolerance**2 * dot(b, direction)
    x, residual = np.zeros_like(b), b.copy()
    if start is not None:
        x, residual = start.copy(), b - multiply(start)
        direction = precondition(residual)
    squared_norm = dot(residual, direction)
    tiny = np.finfo(float).tiny  # a column may be solved exactly while the others still iterate
    for _ in range(_MAX_CG_STEPS):
        if np.all(squared_norm <= max_squared_norm):
            return x
        product = multiply(direction)
        step_size = squared_norm / np.maximum(dot(direction, product), tiny)
        x += step_size * direction
        residual -= step_size * product
        preconditioned = precondition(residual)
        squared_norm, previous_squared_norm = dot(residual, preconditioned), squared_norm
        direction = preconditioned + squared_norm / np.maximum(previous_squared_norm, tiny) * direction
    raise ConvergenceError(
        f"Conjugate gradients did not converge in {_MAX_CG_STEPS} steps. Use solver='exact'."
    )
