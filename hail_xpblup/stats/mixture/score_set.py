"""Many existing scores as predictors, with a prior on their coefficients that is learned from the data.

Each coefficient is 0, or normal with one of a few variances. The mixture's proportions are shared, so the same
prior suits one good score among many irrelevant ones, and many weak ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...compiled import compile_kernel

# The slabs' variances: times the sampling variance of a coefficient, and of a score that explains much of the trait.
_RELATIVE_VARIANCES, _MAX_VARIANCE = np.array([1.0, 6.0, 36.0]), 0.2**2
_NULL_PSEUDOCOUNT, _SLAB_PSEUDOCOUNT = 3.0, 0.2  # of the Dirichlet prior of the proportions
_SWEEP_COUNT = 4


@dataclass
class ScoreSet:
    """Scores whose weights, (variants, scores), may be too large for memory."""

    GROUP_NAME: ClassVar = "scores"  # the component group under which their effects are reported

    values: np.ndarray  # (samples, scores)
    # Coefficients (scores,) → the summed weights (variants,), per standard deviation of the genotype.
    combine_weights: Callable[[np.ndarray], np.ndarray]


def draw_coefficients(
    coefficients: np.ndarray,
    gram: np.ndarray,
    residual_products: np.ndarray,
    residual_variance: float,
    relevance_weight: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the next Gibbs draw of the `coefficients` of scores with variance 1.

    `gram` is S'S, and `residual_products` S'e for the current residual e. `relevance_weight` scales the prior
    proportions of the non-zero components. The proportions are redrawn in each call, so a chain stores none.
    """
    sample_count = max(gram.diagonal().max(), 1.0)
    variances = np.append(np.minimum(_RELATIVE_VARIANCES / sample_count, _MAX_VARIANCE), _MAX_VARIANCE)
    pseudocounts = np.append(_NULL_PSEUDOCOUNT, np.full(len(variances), _SLAB_PSEUDOCOUNT * relevance_weight))
    coefficients, products = coefficients.copy(), residual_products / residual_variance
    # Each coefficient's component is recovered from its value, by Gibbs sampling with the proportions.
    non_zero = coefficients[coefficients != 0]
    log_density = -(non_zero[:, None] ** 2 / variances + np.log(variances)) / 2
    counts = np.append(
        len(coefficients) - len(non_zero), np.full(len(variances), len(non_zero) / len(variances))
    )

    def draw_log_proportions() -> np.ndarray:
        return np.log(np.maximum(rng.gamma(pseudocounts + counts), 1e-300))

    for _ in range(2 * _SWEEP_COUNT if len(non_zero) else 0):
        slabs = np.argmax(
            log_density + draw_log_proportions()[1:] + rng.gumbel(size=log_density.shape), axis=1
        )
        counts[1:] = np.bincount(slabs, minlength=len(variances))
    for _ in range(_SWEEP_COUNT):
        log_priors = draw_log_proportions() + rng.gumbel(size=(len(coefficients), len(counts)))
        normals = rng.standard_normal(len(coefficients))
        counts = _run_sweep(
            coefficients, gram, 1 / residual_variance, products, variances, log_priors, normals
        )
    return coefficients


@compile_kernel
def _run_sweep(
    coefficients: np.ndarray,
    gram: np.ndarray,
    residual_precision: float,
    products: np.ndarray,
    variances: np.ndarray,
    log_priors: np.ndarray,
    normals: np.ndarray,
) -> np.ndarray:
    """Update `coefficients` and `products` in place, and return each component's count.

    `log_priors`, of shape (scores, components), includes the Gumbel noise that selects a component.
    """
    counts = np.zeros(len(variances) + 1)
    for s in range(len(coefficients)):
        information = gram[s, s] * residual_precision
        score = products[s] + information * coefficients[s]
        component, maximum, value = 0, log_priors[s, 0], 0.0
        for k in range(len(variances)):
            precision = information + 1 / variances[k]
            log_weight = log_priors[s, k + 1] + (score**2 / precision - np.log(precision * variances[k])) / 2
            if log_weight > maximum:
                component, maximum = k + 1, log_weight
                value = score / precision + normals[s] / np.sqrt(precision)
        counts[component] += 1
        change = (value - coefficients[s]) * residual_precision
        if change:
            for other in range(len(coefficients)):
                products[other] -= change * gram[s, other]
        coefficients[s] = value
    return counts
