"""Compare GBLUP and XP-BLUP fits with GCTA's stored results. gcta_results/README.md has the commands."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import studies

import hail_xpblup as xp

pytestmark = pytest.mark.end_to_end

RESULTS_DIRECTORY = Path(__file__).parent / "gcta_results"
VARIANT_CLASSES = {"gblup": ["all"], "xpblup": ["all", "c1"]}


def simulate_study():
    """Return a study with no missing call, and without the rare variant 1, so that QC removes nothing."""
    study = studies.simulate_study(missing=0)
    return study.select(variants=np.delete(np.arange(len(study.variants)), [1, 2]))


def write_gcta_inputs(directory):
    study = simulate_study()
    study.write_plink(directory / "study")
    samples = study.samples.reset_index(names="IID").assign(FID=0)
    for suffix, columns in {"pheno": ["y"], "qcovar": ["age", "sex"]}.items():
        samples[["FID", "IID", *columns]].to_csv(
            directory / f"study.{suffix}", sep=" ", header=False, index=False
        )
    study.variants.rsid[study.variants.c1].to_csv(directory / "c1.txt", header=False, index=False)


def read_hsq(method):
    """Return the variance components, the log-likelihood and the fixed effects in the .hsq file of `method`."""
    summary, fixed_effects = (RESULTS_DIRECTORY / f"{method}.hsq").read_text().split("Fix_eff\tSE\n")
    rows = {name: values for name, *values in (line.split("\t") for line in summary.splitlines())}
    components = [values for name, values in rows.items() if name.startswith("V(") and name.endswith(")")]
    return np.array(components, float), float(rows["logL"][0]), np.loadtxt(fixed_effects.splitlines())


def read_variant_effects(method, variants):
    """Return the effects per alternate allele, with one column for each variant class and 0 outside the class."""
    effects = {}
    for index, name in enumerate(VARIANT_CLASSES[method]):
        # The columns are the ID, the effect allele, one effect for each GRM, and the residual.
        rows = pd.read_csv(
            RESULTS_DIRECTORY / f"{method}_{name}.snp.blp", sep=r"\s+", header=None, index_col=0
        )
        rows = rows.reindex(variants.rsid)
        effects[name] = np.where(rows[1] == variants.alt.to_numpy(), 1, -1) * rows[2 + index].fillna(0)
    return pd.DataFrame(effects)


@pytest.mark.parametrize("method", VARIANT_CLASSES)
def test_fit_matches_gcta(hl, method, tmp_path):
    study = simulate_study()
    samples, variants = study.samples, study.variants
    options = {"classes": {"c1": list(variants.rsid[variants.c1])}} if method == "xpblup" else {}
    genotypes = study.write_plink(tmp_path / "study")
    model = getattr(xp, method)(samples.y, genotypes, [samples.age, samples.sex], pcs=0, **options)

    fit = hl.eval(model.globals)
    components, log_likelihood, fixed_effects = read_hsq(method)
    for actual, expected in ((fit.variance_components, components), (fit.fixed_effects, fixed_effects)):
        estimates = [(value.estimate, value.standard_error) for value in actual.values()]
        np.testing.assert_allclose(estimates, expected, rtol=2e-4, atol=1e-6)
    assert fit.convergence.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)

    rows = model.key_by().collect()
    actual = pd.DataFrame({row.rsid: {"total": row.effect, **row.class_effects} for row in rows}).T
    assert sorted(actual.index) == sorted(variants.rsid)
    expected = read_variant_effects(method, variants)
    for name, effects in expected.assign(total=expected.sum(axis=1)).items():
        studies.assert_close(actual[name][variants.rsid].fillna(0), effects, 2e-4)


if __name__ == "__main__":
    write_gcta_inputs(Path(sys.argv[1]))
