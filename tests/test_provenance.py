"""The arguments and checksums in a model's `provenance`."""

import json

import numpy as np
import studies

import hail_xpblup as xp
from hail_xpblup.model.table import collect_metadata


def test_checksums_change_with_their_input_only(hl, tmp_path):
    study = studies.simulate_study(n=120, m=300, seed=2)
    samples, c1 = study.samples, list(study.variants.rsid[study.variants.c1])
    arguments = {
        "y": samples.y,
        "x": study.write_plink(tmp_path / "private_name"),
        "covariates": samples[["age"]],
        "classes": {"c1": c1},
    }

    def fit_provenance(**changes):
        return collect_metadata(xp.xpblup(**arguments | changes, seed=7))["provenance"]

    def list_changed_checksums(**changes):
        checksums = fit_provenance(**changes)["checksums"]
        return {name for name in checksums if checksums[name] != provenance["checksums"][name]}

    provenance = fit_provenance()
    assert provenance["arguments"].items() >= {"covariates": "age", "seed": 7, "pcs": "auto"}.items()
    assert not any(
        word in json.dumps(provenance) for word in ("private_name", *map(json.dumps, samples.index))
    )
    assert list_changed_checksums(y=samples.y[::-1], classes={"c1": c1[::-1]}) == set()
    assert list_changed_checksums(y=samples.y + 1e-6 * (np.arange(120) == 5)) == {"phenotype"}
    assert list_changed_checksums(covariates=samples[["age"]] + 1, classes={"c1": c1[:5]}) == {
        "covariates",
        "classes",
    }
    permuted = studies.Study(study.variants, study.dosages[::-1], samples)
    assert "genotypes" in list_changed_checksums(x=permuted.write_plink(tmp_path / "permuted"))
