"""A real Spark cluster on loopback."""

import json
import subprocess
import sys
import threading
from functools import partial
from itertools import product
from pathlib import Path

import loopback_cluster
import numpy as np
import pandas as pd
import pytest
import studies
from studies import assert_close, get_effects

import hail_xpblup as xp
from hail_xpblup.genotypes.packed.spark_store import SparkStore
from hail_xpblup.runtime import lockstep


@pytest.mark.end_to_end
def test_xpblup_on_spark_needs_no_package_and_survives_executor_loss(hl, tmp_path):
    study = studies.simulate_study(n=150, m=4_200)
    mt = study.to_matrix_table(hl, tmp_path, n_partitions=4)
    mt = mt.annotate_rows(c1=mt.locus.position % 20_000 == 10_000)
    (tmp_path / "job").mkdir()
    mt.write(str(tmp_path / "job" / "study.mt"))
    expected = get_effects(xp.xpblup(mt.y, mt.GT, [mt.age], classes={"c1": mt.c1}, engine="local"), study)

    with loopback_cluster.start_cluster(tmp_path / "cluster", executor_count=2) as cluster:
        command = [
            sys.executable,
            Path(__file__).with_name("cluster_job.py"),
            tmp_path / "job",
            str(cluster.worker_pid),
        ]
        job = subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=600)
    assert job.returncode == 0, job.stderr[-3000:]

    result = json.loads((tmp_path / "job" / "result.json").read_text())
    assert result["importable"] == ["numpy"]
    assert len(result["before"]) == 2
    assert result["killed"] in np.setdiff1d(result["before"], result["after"])
    for name in ("spark", "after_a_kill"):
        assert_close(pd.Series(result[name]).reindex(study.variants.rsid), expected, 1e-4)
    assert not list((tmp_path / "job").glob("hail-xpblup-*"))


def test_standardize_products_match_between_spark_and_local(hl, plink, study):
    """Test single products, since a complete fit would run hundreds of Spark jobs."""
    cohort, sample_indices = xp.prepare(plink), np.arange(10, 200)
    variant_indices, v = np.arange(cohort.shape[1]), np.random.default_rng(0).standard_normal((190, 3))
    local, spark = (
        cohort.standardize(variant_indices, sample_indices, engine, np.float32)
        for engine in ("local", "spark")
    )
    assert_close(
        spark.multiply(spark.multiply_transposed(v)), local.multiply(local.multiply_transposed(v)), 1e-5
    )
    assert_close(spark.to_local().multiply_transposed(v), local.multiply_transposed(v), 1e-5)


def test_lockstep_products_share_spark_jobs(hl, plink, monkeypatch):
    cohort, rng = xp.prepare(plink), np.random.default_rng(0)
    values = rng.standard_normal((cohort.shape[1], 3))
    subsets, actual, column_counts = [np.arange(10, 200), np.arange(150)], {}, []
    vectors = [rng.standard_normal((len(subset), 1 + index)) for index, subset in enumerate(subsets)]
    run_job = SparkStore._run_product_job

    def run_counted_job(self, values, weights, squared):
        column_counts.append(weights.shape[1])
        return run_job(self, values, weights, squared)

    def compute_product(engine, index):
        store = cohort.get_store(engine).select_samples(subsets[index])
        actual[engine, index] = store.multiply(values, store.multiply_transposed(values, vectors[index]))

    monkeypatch.setattr(SparkStore, "_run_product_job", run_counted_job)
    lockstep.run_in_lockstep([partial(compute_product, *key) for key in product(("local", "spark"), (0, 1))])
    assert column_counts == [3]
    for index in (0, 1):
        assert_close(actual["spark", index], actual["local", index], 1e-9)


def test_gather_rows_matches_reading_on_the_driver(hl, plink):
    store = (
        xp.prepare(plink)
        .get_store("spark")
        .select_variants(np.arange(3, 300, 7))
        .select_samples(np.arange(5, 90))
    )
    np.testing.assert_array_equal(
        np.vstack([*store._gather_rows().iterate_chunks()]), np.vstack([*store.iterate_chunks()])
    )


def test_run_in_lockstep_raises_an_error_and_ends_the_waiting_functions():
    has_ended = threading.Event()

    def wait_for_request():
        try:
            lockstep.submit_request("key", list, 0)
        finally:
            has_ended.set()

    with pytest.raises(ZeroDivisionError):
        lockstep.run_in_lockstep([wait_for_request, lambda: 1 / 0])
    assert has_ended.wait(timeout=60)
