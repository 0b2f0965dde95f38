"""Indexed files in a remote file system, read by the driver and by Spark's executors."""

import sys

import numpy as np
import pytest
import studies
from imputed_cohort import decode_cohort, read_dosages, simulate_cohort

import hail_xpblup as xp
from hail_xpblup.genotypes.sources.indexed import passes, spark_passes
from hail_xpblup.runtime import filesystem, spark


@pytest.fixture(scope="module")
def bucket(hl, tmp_path_factory):
    """A local directory, and its address in a Hadoop file system that only the JVM can read."""
    directory = tmp_path_factory.mktemp("bucket")
    configuration = hl.spark_context()._jsc.hadoopConfiguration()
    configuration.set("fs.viewfs.mounttable.genotypes.link./data", directory.as_uri())
    return directory, "viewfs://genotypes/data"


@pytest.fixture(scope="module")
def cohort():
    cohort = simulate_cohort(variants_per_contig=60).select(slice(-120, None))
    cohort.haplotypes[1::2, 3:] = cohort.haplotypes[::2, 3:]  # which PGEN stores as differences
    return cohort


@pytest.mark.parametrize("extension", ["pgen", "bgen"])
def test_remote_files_are_read_by_ranges(cohort, bucket, extension, monkeypatch):
    directory, address = bucket
    pattern = cohort.write_chromosomes(directory, extension).replace(str(directory), address)
    (directory / "chrX.bgen.bgi").unlink(missing_ok=True)
    copied_paths, copy_path = [], filesystem.copy_path
    monkeypatch.setattr(
        filesystem, "copy_path", lambda *paths: copied_paths.append(paths[0]) or copy_path(*paths)
    )
    _, dosages = read_dosages(xp.open_genotypes(pattern), cohort.variants.position[1::7])
    np.testing.assert_allclose(dosages, cohort.dosages[1::7], atol=7e-5)
    assert not [path for path in copied_paths if path.endswith(extension)]


def test_a_remote_bed_file_equals_a_local_one(study, bucket):
    directory, address = bucket
    local = xp.prepare(study.write_plink(directory / "study"))
    np.testing.assert_array_equal(decode_cohort(xp.prepare(f"{address}/study")), decode_cohort(local))


@pytest.mark.end_to_end
def test_executors_decode_most_variants(hl, cohort, bucket, monkeypatch):
    directory, address = bucket
    autosome, x = (
        cohort.select(slice(60)),
        cohort.select(slice(60, None), np.flatnonzero(cohort.samples.has_x)),
    )
    paths = [autosome.write_pgen(directory / "a"), x.write_bgen(directory / "x")]
    expected = xp.prepare(paths)
    monkeypatch.setattr(spark_passes, "_MIN_JOB_BYTES", 0)
    monkeypatch.setattr(spark_passes, "_RECORD_BYTES", 500)
    monkeypatch.setattr(spark_passes, "_MIN_VARIANTS_PER_SPLIT", 15)
    driver_counts, run_tasks = [], passes.run_tasks

    def count_tasks(file_pass, tasks):
        return run_tasks(file_pass, (task for task in tasks if not driver_counts.append(len(task.variants))))

    monkeypatch.setattr(passes, "run_tasks", count_tasks)
    genotypes = xp.open_genotypes([path.replace(str(directory), address) for path in paths])
    with xp.prepare(genotypes, engine="spark") as actual:
        assert actual.variants.equals(expected.variants)
        np.testing.assert_array_equal(decode_cohort(actual), decode_cohort(expected))
    assert 0 < sum(driver_counts) < 50

    driver_counts.clear()
    monkeypatch.setattr(spark_passes, "_prepare_executors", lambda path, library: True)
    monkeypatch.setattr(spark, "is_cluster", lambda: True)
    monkeypatch.setattr(hl.spark_context(), "pythonExec", sys.executable)
    np.testing.assert_allclose(
        read_dosages(genotypes, cohort.variants.position)[1], cohort.dosages, atol=7e-5
    )
    assert 0 < sum(driver_counts) < 50


def test_sources_of_any_kind_are_concatenated_on_spark(hl, cohort, tmp_path):
    x = cohort.select(slice(60, None), np.flatnonzero(cohort.samples.has_x)[::-1]).round_to_calls()
    vcf = studies.Study(x.variants, x.dosages.T, x.samples).write_vcf(tmp_path / "x.vcf")
    paths = [cohort.select(slice(60)).write_pgen(tmp_path / "a"), vcf]
    with xp.prepare(paths, engine="spark", min_call_rate=0.9) as prepared:
        expected = np.vstack([cohort.dosages[:60], cohort.round_to_calls().dosages[60:]])
        is_kept = cohort.variants.rsid.isin(prepared.variants.rsid)
        assert is_kept[60:].sum() > 45
        np.testing.assert_allclose(decode_cohort(prepared), expected[is_kept], atol=0.004)
