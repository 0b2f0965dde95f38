"""Posterior summaries for the model's metadata. The dict keys are part of the stored model format."""

from typing import Any

import numpy as np

from ..lmm import reml
from .kernels import FIRST_SPARSE
from .posterior import Posterior


def _summarize_draws(draws: np.ndarray) -> dict[str, float]:
    """Return the posterior mean and standard deviation."""
    return {"estimate": float(np.mean(draws)), "standard_error": float(np.std(draws))}


def to_reml_fit(
    posterior: Posterior, y_minus_scores: np.ndarray, x: np.ndarray, trait_scale: float
) -> reml.RemlFit:
    """Express the variance components and fixed effects as a REML result, in the trait's original units.

    `y_minus_scores` has shape (samples,) and `x` (samples, covariates). `trait_scale` is the standard deviation
    by which the trait was divided for sampling.
    """
    chain_draws = posterior.stack_draws("variances")
    # The groups' genetic values may be correlated. Rescale their variances to add up to the genetic variance.
    rescaling = posterior.stack_draws("genetic_variance") / chain_draws[..., :-1].sum(axis=2).clip(1e-12)
    chain_draws[..., :-1] *= rescaling[..., None]
    chain_draws *= trait_scale**2
    draws = np.concatenate(chain_draws)
    variances = draws.mean(axis=0)
    basis = posterior.chains[0].target.basis
    basis_to_x = np.linalg.pinv(basis.T @ x, rcond=0)
    fixed_effects = basis_to_x @ (y_minus_scores @ basis)
    projections = np.concatenate(posterior.stack_draws("covariate_projection"))
    variance_from_genetic_values = (trait_scale * projections @ basis_to_x.T).var(axis=0)
    return reml.RemlFit(
        variances=variances,
        covariance=np.cov(draws.T),
        at_bound=np.zeros(len(variances), bool),
        monte_carlo_errors=chain_draws.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(len(chain_draws)),
        fixed_effects=fixed_effects,
        fixed_effect_errors=np.sqrt(
            variances[-1] * (basis_to_x**2).sum(axis=1) + variance_from_genetic_values
        ),
        py=(y_minus_scores - x @ fixed_effects) / variances[-1],
        log_likelihood=None,
        iteration_count=posterior.iteration_count,
        last_step=np.nan,
    )


def summarize_convergence(posterior: Posterior) -> dict[str, float | None]:
    """Return the convergence diagnostics that differ from REML's."""
    return {"last_step": None, "n_chains": len(posterior.chains), "score_error": posterior.score_error}


def summarize_architecture(posterior: Posterior, group_names: list[str]) -> dict[str, Any]:
    """Return the genetic architecture: causal variant count, effect sizes, background and frequency exponent."""
    variant_counts, prior = posterior.stack_draws("variant_counts"), posterior.prior
    count_by_effect_size: dict[tuple[int, float], float] = {}
    for c in range(FIRST_SPARSE, len(prior.component_group)):
        key = (prior.component_group[c], float(np.sqrt(prior.variance[c])))
        count_by_effect_size[key] = count_by_effect_size.get(key, 0.0) + float(variant_counts[..., c].mean())
    total_variance = posterior.stack_draws("genetic_variance") + posterior.stack_draws("variances")[..., -1]
    return {
        "n_causal": _summarize_draws(variant_counts[..., FIRST_SPARSE:].sum(axis=2)),
        "effect_sizes": [
            {"part": group_names[group], "standard_deviation": effect_size, "n_variants": count}
            for (group, effect_size), count in sorted(count_by_effect_size.items())
        ],
        "background_heritability": _summarize_draws(
            posterior.stack_draws("background_variance") / total_variance
        ),
        "frequency_exponent": _summarize_draws(posterior.stack_draws("frequency_power") - 1),
    }


def summarize_gwas_agreement(
    posterior: Posterior, group: int, score_index: np.ndarray, reliability: np.ndarray
) -> dict[str, object]:
    """Return one GWAS's relevance weight, fraction of the heritability, and effect correlation with the target.

    `score_index` holds the index of the GWAS's best score, and `reliability` the fraction of the auxiliary
    population's genetic variance that this score explains. Both have length 1, or 0 if there is no score.
    """
    group_variances = posterior.stack_draws("variances")[..., :-1]
    metadata: dict[str, object] = {
        "trust": float(posterior.prior.relevance_weights[group]),
        "shared_heritability": _summarize_draws(
            group_variances[..., group] / group_variances.sum(axis=2).clip(1e-12)
        ),
        "effect_correlation": {"estimate": None, "standard_error": None},
    }
    if len(score_index) and reliability[0] > 0:
        score_correlations = posterior.stack_draws("score_correlations")[..., score_index[0]]
        effect_correlations = score_correlations / np.sqrt(min(reliability[0], 1))
        metadata["effect_correlation"] = _summarize_draws(effect_correlations.clip(-1, 1))
    return metadata
