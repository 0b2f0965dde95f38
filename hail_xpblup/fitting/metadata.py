"""The globals of a model: aggregates only, and none about a group of under 20 samples."""

from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from ..genotypes.cohort import Cohort
from ..model.table import FORMAT_VERSION
from ..runtime.lazy_hail import get_hail_version
from ..samples.alignment import Trait
from ..stats.evaluation.disclosure import suppress_small_count
from ..variants.classes import ClassMembership, describe_membership
from . import blup
from .options import SolverOptions
from .result import BayesResult, Solution


def describe_samples(trait: Trait, solver_options: SolverOptions) -> dict[str, Any]:
    """Return the globals `people` and `sample_qc`."""
    dropped: dict[str, Any] = {reason: suppress_small_count(count) for reason, count in trait.dropped.items()}
    return {
        "people": {"n_used": len(trait.y), "dropped": Counter(dropped)},
        "sample_qc": {
            "pcs": str(solver_options.pcs),
            "n_pcs": trait.component_count,
            "duplicates_checked": trait.duplicates_checked,
        },
    }


def describe_fit(
    trait: Trait,
    cohort: Cohort,
    classes: dict[str, np.ndarray],
    memberships: dict[str, ClassMembership],
    solution: Solution,
    solver_options: SolverOptions,
    bayes_result: BayesResult | None,
) -> dict[str, Any]:
    """Return the globals of a fitted model, as docs/model.md lists them."""

    def describe_estimate(value: float, error: float) -> dict[str, float]:
        return {"estimate": float(value), "standard_error": float(error)}

    fit, names, components = solution.fit, list(classes), [*classes, "residual"]
    fixed = zip(
        solution.fixed.get_reportable_names(), fit.fixed_effects, fit.fixed_effect_errors, strict=True
    )
    metadata: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "method": "xpbayes" if bayes_result else "xpblup" if len(names) > 1 else "gblup",
        "trait": trait.name,
        "variance_components": dict(
            zip(components, map(describe_estimate, fit.variances, fit.standard_errors), strict=True)
        ),
        "heritability": {
            **{name: describe_estimate(*fit.estimate_variance_fraction([k])) for k, name in enumerate(names)},
            "total": describe_estimate(*fit.estimate_variance_fraction(range(len(names)))),
        },
        "fixed_effects": {name: describe_estimate(value, error) for name, value, error in fixed if name},
        "convergence": {
            "solver": solution.plan.solver,
            "n_iterations": fit.iteration_count,
            "last_step": fit.last_step,
            "log_likelihood": fit.log_likelihood,
            "at_bound": dict(zip(components, fit.at_bound.tolist(), strict=True)),
            "monte_carlo_error": dict(zip(components, fit.monte_carlo_errors.tolist(), strict=True)),
            **(bayes_result.convergence if bayes_result else {}),
        },
        **describe_samples(trait, solver_options),
        "variants": {"n_used": cohort.shape[1], "dropped": Counter(cohort.dropped)},
        "classes": {
            name: {**describe_membership(membership), "used": name in classes}
            for name, membership in memberships.items()
        },
        "class_sizes": Counter({name: len(indices) for name, indices in classes.items()}),
        "ancestry": {"n_components": blup.N_ANCESTRY_COMPONENTS, "score_share": solution.ancestry_fraction},
        "provenance": {
            "package_version": version("hail-xpblup"),
            "hail_version": get_hail_version(),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "reference_genome": cohort.genotypes.build.name if cohort.genotypes.build else "none",
            "engine": solution.plan.engine,
            "pcs": trait.component_count,
            "seed": solver_options.seed,
            **{name: float(value) for name, value in vars(cohort.thresholds).items()},
        },
    }
    if bayes_result:
        metadata["mixture"] = bayes_result.mixture
    if liability_fit := solution.liability:
        metadata["liability"] = {
            "prevalence": float(liability_fit.prevalence),
            "case_share": liability_fit.case_fraction,
            "heritability": describe_estimate(*liability_fit.heritability),
            "risk_intercept": liability_fit.risk[0],
            "risk_slope": liability_fit.risk[1],
        }
    return metadata
