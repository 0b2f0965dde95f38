"""A model's metadata and variants, with every optional part, for the tests of the report."""

import numpy as np
import pandas as pd

from hail_xpblup.stats import locfdr


def create_variants(variant_count, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.linspace(250e6, 50e6, 22)
    contig = np.sort(rng.choice(22, variant_count, p=lengths / lengths.sum()))
    return pd.DataFrame(
        {
            "contig": (contig + 1).astype(str).astype(object),
            "position": np.ceil(rng.random(variant_count) * lengths[contig]),
            "rsid": [f"rs{i}" for i in range(variant_count)],
            "allele_frequency": rng.uniform(0.01, 0.99, variant_count),
            "effect": rng.standard_normal(variant_count)
            * np.where(rng.random(variant_count) < 0.003, 0.01, 0.0003),
        }
    )


def create_metadata(trait="ldl", name="c1"):
    def create_estimate(value, error):
        return {"estimate": value, "standard_error": error}

    rng = np.random.default_rng(0)
    z = rng.standard_normal(50_000) * np.where(rng.random(50_000) < 0.02, 5, 1)
    fit = locfdr.fit_locfdr(locfdr.bin_p_values(-(locfdr.log_ndtr(-abs(z)) + np.log(2)) / np.log(10)))
    components = zip(fit.noncentrality, fit.weight, fit.null_weight, strict=True)
    return {
        "method": "xpblup",
        "trait": trait,
        "variance_components": {
            "all": create_estimate(0.21, 0.05),
            name: create_estimate(0.44, 0.03),
            "residual": create_estimate(0.35, 0.05),
        },
        "heritability": {
            "all": create_estimate(0.21, 0.05),
            name: create_estimate(0.44, 0.02),
            "total": create_estimate(0.65, 0.05),
        },
        "convergence": {"solver": "exact", "n_iterations": 6, "at_bound": {"all": False}},
        "people": {"n_used": 8000, "dropped": {"missing_phenotype": None, "missing_covariate": 17}},
        "variants": {"n_used": 727_000, "dropped": {"rare": 31_204, "duplicate": 0, "low_call_rate": 412}},
        "classes": {
            name: {
                "rule": "locfdr < 0.05",
                "n_variants": 2473,
                "selected": {"matched": 2473, "absent": 911},
                "listed": {"matched": 701_332, "absent": 1_730_112, "ambiguous": 2210},
                "used": True,
            }
        },
        "provenance": {"package_version": "0.1.0", "reference_genome": "GRCh37", "min_maf": 0.01},
        "locfdr_fit": {
            "n_variants": fit.n_variants,
            "null_share": fit.null_share,
            "lambda_gc": fit.lambda_gc,
            "correction": fit.correction,
            "mixture": [{"noncentrality": c, "weight": w, "null_weight": n} for c, w, n in components],
            "curve": {
                "neg_log10_p": ((locfdr.CURVE_STEP * np.arange(len(fit.log_locfdr))) ** 2).tolist(),
                "log_locfdr": fit.log_locfdr.tolist(),
            },
        },
        "cross_validation": {
            "rule": "p_threshold",
            "n_folds": 10,
            "thresholds": [1e-3, 1e-4, 1e-6, 5e-8, 1e-12],
            "n_variants": [9100, 5200, 3100, 2473, 1400],
            "correlation": [0.55, 0.60, 0.63, 0.62, 0.57],
            "standard_error": [0.01, 0.012, 0.011, 0.01, float("nan")],
            "best": 1e-6,
        },
        "liability": {"prevalence": 0.01, "case_share": 0.5, "heritability": create_estimate(0.38, 0.04)},
        "ancestry": {"n_components": 10, "score_share": 0.062},
    }
