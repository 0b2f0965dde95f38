"""Truncated genotypes, cohorts and models, and failures to rename a result to its final path."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import studies

import hail_xpblup as xp
from hail_xpblup.cli import inputs
from hail_xpblup.genotypes.packed.spark_store import SparkStore
from hail_xpblup.runtime.atomic_output import _rename_path, write_atomically
from hail_xpblup.runtime.output_kinds import FileKind


@pytest.fixture
def small_study(hl):
    return studies.simulate_study(n=42, m=60)


def truncate_file(path, end):
    Path(path).write_bytes(Path(path).read_bytes()[:end])


def test_open_genotypes_rejects_truncated_vcf(hl, small_study, tmp_path, capsys):
    text_path, bgzip_path = small_study.write_vcf(tmp_path / "a.vcf"), str(tmp_path / "a.vcf.bgz")
    hl.export_vcf(hl.import_vcf(text_path, min_partitions=2), bgzip_path)
    assert xp.open_genotypes(bgzip_path).build.name == "GRCh37"
    (tmp_path / ".a.vcf.bgz.crc").unlink(missing_ok=True)
    truncate_file(
        bgzip_path, int.from_bytes(Path(bgzip_path).read_bytes()[16:18], "little") + 1
    )  # the first block's size
    with pytest.raises(xp.InputError, match="truncated"):
        xp.open_genotypes(bgzip_path)

    text = Path(text_path).read_text()
    Path(text_path).write_text(text[:-30])
    with pytest.raises(xp.InputError):
        xp.prepare(text_path)
    assert "may be truncated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extension", "removed"), [("fam", "line"), ("fam", "half"), ("fam", "all"), ("bim", "all")]
)
def test_open_genotypes_rejects_truncated_plink_files(small_study, tmp_path, extension, removed):
    prefix = small_study.write_plink(tmp_path / "a")
    last_line = Path(f"{prefix}.{extension}").read_text().splitlines(keepends=True)[-1]
    truncate_file(
        f"{prefix}.{extension}", {"line": -len(last_line), "half": 4 - len(last_line), "all": 0}[removed]
    )
    with pytest.raises(xp.InputError, match="truncated"):
        xp.open_genotypes(prefix)


def test_open_genotypes_accepts_any_bed_padding_code(small_study, tmp_path):
    prefix = small_study.write_plink(tmp_path / "a")
    np.memmap(f"{prefix}.bed", np.uint8, offset=3).reshape(60, -1)[:, -1] |= 0b01010000
    assert len(xp.open_genotypes(prefix).sample_index) == 42


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_open_genotypes_reads_plink_bgen_and_rejects_truncation(small_study, tmp_path):
    prefix = small_study.write_plink(tmp_path / "a")
    export = ["plink2", "--bfile", prefix, "--export", "bgen-1.2", "bits=8", "--out", prefix]
    subprocess.run(export, check=True, capture_output=True)
    ids = small_study.samples.index.tolist()
    assert xp.open_genotypes(f"{prefix}.bgen").sample_index.ids.tolist() == ids
    Path(f"{prefix}.sample").write_text("ID_1 ID_2\n0 0\n" + "".join(f"{s} 1\n" for s in ids))
    assert xp.open_genotypes(f"{prefix}.bgen").sample_index.ids.tolist() == ids
    for end in (-3, 2_000):
        truncate_file(f"{prefix}.bgen", end)
        with pytest.raises(xp.InputError, match="truncated"):
            xp.prepare(f"{prefix}.bgen")


def test_gblup_rejects_truncated_cohort(small_study, tmp_path):
    with xp.prepare(small_study.write_plink(tmp_path / "a")) as cohort:
        xp.grms(cohort)
        cohort.write(tmp_path / "saved")
    for path in (tmp_path / "saved").rglob("*"):
        if path.is_file() and (content := path.read_bytes()):
            truncate_file(path, -3)
            with pytest.raises(xp.InputError, match="incomplete"):
                xp.gblup(small_study.samples.y, tmp_path / "saved")
            path.write_bytes(content)


@pytest.mark.parametrize("file_pattern", ["metadata.json.gz", "globals/parts/part-*", "rows/parts/part-*"])
def test_score_raises_input_error_for_truncated_model(model, plink, tmp_path, file_pattern):
    model.write(str(tmp_path / "effects.ht"))
    for checksum in tmp_path.rglob("*.crc"):  # as in a copy from a bucket
        checksum.unlink()
    path = next((tmp_path / "effects.ht").glob(file_pattern))
    truncate_file(path, path.stat().st_size // 2)
    with pytest.raises(xp.InputError, match="truncated"):
        xp.score(plink, inputs.open_models([str(tmp_path)], None))


def test_write_atomically_restores_backup_if_rename_fails(hl, tmp_path):
    (tmp_path / "result").write_text("earlier")
    with (
        pytest.raises(Exception, match="partial-"),
        write_atomically(tmp_path / "result", FileKind("result", "earlier"), overwrite=True),
    ):
        pass  # there is no temporary file to rename
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result": "earlier"}


@pytest.mark.parametrize("name", ["a,b", "run [1] {2}*"])
def test_spark_store_treats_glob_characters_literally(small_study, tmp_path, name):
    with xp.prepare(small_study.write_plink(tmp_path / "a")) as cohort:
        local = cohort.get_store()
        store = SparkStore.write(local, f"file://{tmp_path}/{name}")
        SparkStore.write(local, f"file://{tmp_path}/a-b")
        values, weights = np.tile([0.0, 1, 2], (len(local), 1)), np.ones((len(local), 1))
        np.testing.assert_allclose(store.multiply(values, weights), local.multiply(values, weights))


def test_rename_rejects_a_concurrently_created_destination(hl, tmp_path):
    for name in ("temporary", "result"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "fit.json").write_text(name)
    with pytest.raises(xp.InputError, match="Another run"):
        _rename_path(tmp_path / "temporary", tmp_path / "result")
    assert [path.read_text() for path in (tmp_path / "result").iterdir()] == ["result"]


def test_prepare_reads_vcf_in_directory_with_brackets(small_study, tmp_path):
    (tmp_path / "run [1]").mkdir()
    with xp.prepare(small_study.write_vcf(tmp_path / "run [1]" / "a.vcf")) as cohort:
        assert cohort.samples == small_study.samples.index.tolist()
