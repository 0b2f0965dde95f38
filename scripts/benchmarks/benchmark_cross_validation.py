"""Time 10-fold cross-validation of 7 thresholds against the equivalent 70 fits on a prepared cohort."""

import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import typer

import hail_xpblup as xp
from hail_xpblup.fitting.threshold_selection import P_THRESHOLDS


def main(
    data_directory: Path, sample_count: int = 8_000, variant_count: int = 727_000, timed_fold_count: int = 1
) -> None:
    """DATA_DIRECTORY caches the cohort. Only --timed-fold-count folds are refitted, at every threshold."""
    prefix = harness.simulate_cohort(data_directory, sample_count, variant_count)
    y, covariates = harness.read_phenotypes(prefix)
    with tempfile.TemporaryDirectory(dir=data_directory) as directory:
        harness.start_hail(Path(directory))
        sumstats, cohort = xp.import_sumstats(f"{prefix}.gwas"), xp.prepare(prefix)
        xp.grms(cohort)

        start = time.monotonic()
        curve = xp.cross_validate(y, cohort, covariates, sumstats=sumstats, pcs=0).collect()
        cross_validation_seconds = time.monotonic() - start
        for fold in range(timed_fold_count):
            for threshold in P_THRESHOLDS:
                training = y[np.arange(sample_count) % 10 != fold]
                xp.xpblup(training, cohort, covariates, sumstats=sumstats, p_threshold=threshold, pcs=0)
        refit_seconds = time.monotonic() - start - cross_validation_seconds
    print(pd.DataFrame(curve))
    ratio = refit_seconds * 10 / timed_fold_count / cross_validation_seconds
    print(f"cross_validate: {cross_validation_seconds:.0f} s")
    print(f"{len(P_THRESHOLDS) * timed_fold_count} fits: {refit_seconds:.0f} s")
    print(f"{10 * len(P_THRESHOLDS)} fits would take {ratio:.1f} times as long")


if __name__ == "__main__":
    typer.run(main)
