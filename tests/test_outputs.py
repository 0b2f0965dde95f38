"""What overwrite=True replaces, and the permissions of outputs."""

import json
import os
import stat

import pytest

import hail_xpblup as xp
from hail_xpblup.runtime import filesystem, output_kinds
from hail_xpblup.runtime.atomic_output import check_output, write_atomically

pytestmark = pytest.mark.usefixtures("hl")
SCORES = "s\tscore\tcall_rate\na\t0.5\t1.0\n"


def write_text(path, kind, text, overwrite=True):
    with (
        write_atomically(path, kind, overwrite=overwrite) as temporary,
        filesystem.stage_output(temporary) as local,
    ):
        local.write_text(text)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (output_kinds.SCORES, "s,ldl\na,1\n"),
        (output_kinds.SCORES, "s\tscore\tldl\na\t0.5\t1\n"),
        (output_kinds.SCORING_FILE, "###PGS CATALOG SCORING FILE - see the Catalog\n#format_version=2.0\n"),
        (output_kinds.SCORING_FILE, SCORES),
        (output_kinds.REPORT, "<!doctype html>\n<p>notes</p>"),
        (output_kinds.EVALUATION, '{\n  "trait": "ldl"\n}'),
        (output_kinds.COHORT, SCORES),
    ],
)
def test_write_atomically_keeps_file_of_another_kind(tmp_path, kind, text):
    (tmp_path / "input").write_text(text)
    with pytest.raises(xp.InputError, match=f"not an earlier {kind.name}"):
        write_text(tmp_path / "input", kind, "new")
    assert read_tree(tmp_path) == {tmp_path / "input": text.encode()}


@pytest.mark.parametrize("kind", [output_kinds.SCORES, output_kinds.MODEL, output_kinds.SIMULATED_STUDY])
@pytest.mark.parametrize("name", ["notes.txt", "effects.tsv", "training.tsv", "run/report.html", ".git/HEAD"])
def test_write_atomically_keeps_directory_of_other_files(tmp_path, kind, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(xp.InputError, match=r"is a directory|not an earlier"):
        write_text(tmp_path, kind, "new")
    assert read_tree(tmp_path) == {tmp_path / name: b"mine"}


def test_check_output_rejects_links_trailing_slashes_and_special_files(tmp_path):
    (tmp_path / "scores").write_text(SCORES)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for target in ("scores", "empty", "absent"):
        (tmp_path / f"to_{target}").symlink_to(target)
    for name, kind, message in [
        ("to_scores", output_kinds.SCORES, "symbolic link"),
        ("to_absent", output_kinds.SCORES, "symbolic link"),
        ("to_empty/", output_kinds.COHORT, "symbolic link"),
        ("absent/", output_kinds.SCORES, "is a directory"),
        ("empty", output_kinds.SCORES, "is a directory"),
        ("pipe", output_kinds.SCORES, "not a regular file"),
    ]:
        with pytest.raises(xp.InputError, match=message):
            check_output(f"{tmp_path}/{name}", kind, overwrite=True)


def test_write_atomically_keeps_scores_private_from_creation(hl, tmp_path):
    path = tmp_path / "scores.tsv"
    path.write_text(SCORES)
    with write_atomically(path, output_kinds.SCORES, overwrite=True) as temporary:
        local = filesystem.get_local_path(temporary)
        assert (get_mode(local.parent), get_mode(local)) == (0o700, 0o600)
        hl.utils.range_table(1).export(temporary)  # Hadoop also writes a checksum file
    assert {entry: get_mode(entry) for entry in tmp_path.iterdir()} == {path: 0o600}
    assert path.read_text() == "idx\n0\n"


def test_write_atomically_does_not_widen_permissions(model, tmp_path):
    path = tmp_path / "report.html"
    xp.report(model, path)
    path.chmod(0o640)
    xp.report(model, path, overwrite=True)
    assert get_mode(path) == 0o640


@pytest.mark.parametrize("name", ["effects.tsv", "effects.tsv.gz"])
def test_check_output_recognises_exported_scoring_file(model, tmp_path, name):
    xp.export_scoring_file(model, tmp_path / name)
    check_output(tmp_path / name, output_kinds.SCORING_FILE, overwrite=True)
    with pytest.raises(xp.InputError, match="pass overwrite=True"):
        check_output(tmp_path / name, output_kinds.SCORING_FILE, overwrite=False)


def test_cohort_write_replaces_only_an_unchanged_cohort(plink, tmp_path):
    path = tmp_path / "cohort"
    cohort = xp.prepare(plink)
    xp.grms(cohort)
    cohort.write(path)
    cohort.write(f"{path}/", overwrite=True)
    assert {get_mode(entry) for entry in (path, *path.rglob("*"))} == {0o600, 0o700}
    for name in ("notes.txt", "genotypes/notes.txt"):
        (path / name).write_text("mine")
        expected = read_tree(tmp_path)
        with pytest.raises(xp.InputError, match=f"holds other files, such as '{name}'"):
            cohort.write(path, overwrite=True)
        assert read_tree(tmp_path) == expected
        (path / name).unlink()


def test_check_output_accepts_one_model_or_one_per_trait(model, tmp_path):
    model.write(str(tmp_path / "ldl" / "effects.ht"))
    (tmp_path / "ldl" / "fit.json").write_text('{\n  "method": "xpblup"\n}')
    for path in (tmp_path, tmp_path / "ldl"):
        check_output(path, output_kinds.MODEL, overwrite=True)
    (tmp_path / "ldl" / "effects.ht" / "rows" / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "ldl"):
        with pytest.raises(xp.InputError, match=r"effects\.ht/rows/notes\.txt"):
            check_output(path, output_kinds.MODEL, overwrite=True)


def test_write_model_gives_same_files_for_fitted_and_stored_table(hl, model, tmp_path):
    xp.write_model(model, tmp_path / "fitted")
    stored = hl.read_table(str(tmp_path / "fitted" / "effects.ht"))
    xp.write_model({"a b": stored, "a/b": model.head(3)}, tmp_path / "stored")
    expected, actual, subset = (tmp_path / name for name in ("fitted", "stored/a_b.1", "stored/a_b.2"))
    assert (actual / "effects.tsv").read_text() == (expected / "effects.tsv").read_text()
    assert json.loads((actual / "fit.json").read_text()) == json.loads((expected / "fit.json").read_text())
    assert "#variants_number=3\n" in (subset / "effects.tsv").read_text()
    with pytest.raises(xp.InputError, match="pass overwrite=True"):
        xp.write_model(model, tmp_path / "stored")
    with pytest.raises(xp.InputError, match="result of a fit"):
        xp.write_model(model.select_globals(), tmp_path / "new")


def test_simulated_outputs_replace_only_their_own_kind(tmp_path):
    sizes = {"n_training": 20, "n_test": 10, "n_gwas_panel": 20, "n_genealogies": 1}
    genome = xp.simulate_genome(tmp_path / "genome", n_regions=4, variants_per_region=500, **sizes)
    study = xp.simulate(genome=genome)
    study.write(tmp_path / "study")
    study.write(tmp_path / "study", overwrite=True)
    check_output(tmp_path / "genome", output_kinds.SIMULATED_GENOME, overwrite=True)
    with pytest.raises(xp.InputError, match="not an earlier simulated study"):
        study.write(tmp_path / "genome", overwrite=True)
