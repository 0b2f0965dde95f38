"""The command line, as a program."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import psutil
import pytest
import stress
import typer
from in_process import run_command
from studies import assert_close
from typer.testing import CliRunner

import hail_xpblup
from hail_xpblup.cli.main import app

COMMAND = [sys.executable, "-m", "hail_xpblup"]
COMMAND_GROUP = typer.main.get_command(app)
# The further options that a command, or one of its options, requires.
PREREQUISITES = {
    "fit": {"--sumstats": "file"},
    ("fit", "--snplist"): {},
    ("fit", "--class"): {},
    ("fit", "--ld-reference"): {"--sumstats": "file", "--method": "xpbayes"},
    **{("fit", option): {"--method": "xpbayes"} for option in ("--annotations", "--score", "--target")},
    ("evaluate", "--sample-file"): {"--genotypes": "file"},
    ("evaluate", "--model"): {"--report": "new"},
    ("expected-accuracy", "--chain"): {"--sumstats": "file"},
}


def run_program(*arguments, cwd, is_success=True):
    (cwd / "scratch").mkdir(exist_ok=True)
    environment = {**os.environ, "TMPDIR": str(cwd / "scratch"), "HAIL_XPBLUP_DEBUG": ""}
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert (result.returncode == 0) == is_success, result.stderr
    assert all(line.startswith("hail-xpblup: ") for line in result.stderr.splitlines()), result.stderr
    assert not list((cwd / "scratch").iterdir())
    return result


@pytest.fixture
def inputs(study, tmp_path):
    study.write_plink(tmp_path / "train")
    study.samples[::-1].assign(double=2 * study.samples.y).to_csv(tmp_path / "samples.csv", index_label="IID")
    study.variants.rsid[study.variants.c1].to_csv(tmp_path / "c1.txt", index=False, header=False)
    covariates = ["--covar", "samples.csv", "--covar-name", "age", "--covar-name", "sex"]
    return [
        "--genotypes",
        "train",
        "--pheno",
        "samples.csv",
        "--trait",
        "y",
        *covariates,
        "--snplist",
        "c1.txt",
    ]


@pytest.mark.end_to_end
@pytest.mark.jvm
def test_fit_and_score_commands_match_textbook(study, reference, inputs, tmp_path):
    result = run_program("fit", *inputs, "--trait", "double", "--out", "models", cwd=tmp_path)
    assert f"wrote {tmp_path}/models/TRAIT" in result.stderr
    assert sorted(os.listdir(tmp_path / "models" / "y")) == [
        "ancestry.parquet",
        "effects.ht",
        "effects.tsv",
        "fit.json",
        "report.html",
    ]
    metadata = json.loads((tmp_path / "models" / "y" / "fit.json").read_text())
    assert list(metadata["variance_components"]) == ["all", "c1", "residual"]
    assert_close(
        [value["estimate"] for value in metadata["variance_components"].values()], reference.variances, 2e-4
    )

    models = ["--model", "models/y", "--model", "models/double/effects.tsv"]
    run_program(
        "score",
        "--genotypes",
        study.write_vcf(tmp_path / "test.vcf"),
        *models,
        "--out",
        "scores.tsv",
        cwd=tmp_path,
    )
    scores = pd.read_csv(tmp_path / "scores.tsv", sep="\t", index_col="s").loc[study.samples.index]
    assert_close(scores["score.y"], reference.compute_scores(study.dosages), 2e-4)
    assert_close(scores["score.double"], 2 * reference.compute_scores(study.dosages), 2e-4)
    assert not list(tmp_path.glob("*.log"))


def test_fit_command_reads_prepared_cohort(hl, reference, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command(["prepare", "--genotypes", "train", "--grm", "--out", "cohort"])
    (tmp_path / "train.bed").unlink()
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "fit.json").write_text('{"method": "gblup"}')
    run_command(["fit", *inputs[2:], "--genotypes", "cohort", "--out", "model", "--overwrite"])
    metadata = json.loads((tmp_path / "model" / "fit.json").read_text())
    assert metadata["variance_components"]["c1"]["estimate"] == pytest.approx(
        reference.variances[1], abs=1e-4
    )


def test_fit_command_reports_errors_in_one_line_and_keeps_files(inputs, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "notes.txt").write_text("mine")
    for message, arguments in {
        "Cannot find the genotypes": [*inputs[2:], "--genotypes", "trian", "--out", "new"],
        "already exists": [*inputs, "--out", "taken"],
        "one of --sumstats and --snplist": [*inputs[:-2], "--out", "new"],
        "did not converge": [*inputs, "--out", "new", "--max-iterations", "1"],
    }.items():
        assert (
            message in run_program("fit", *arguments, cwd=tmp_path, is_success=False).stderr.splitlines()[-1]
        )
    assert os.listdir(tmp_path / "taken") == ["notes.txt"]
    assert not (tmp_path / "new").exists()


@pytest.mark.end_to_end
@pytest.mark.jvm
def test_fit_command_cleans_up_after_sigterm_and_listens_on_loopback_only(study, inputs, tmp_path):
    inputs = ["--genotypes", study.write_vcf(tmp_path / "train.vcf"), *inputs[2:]]  # which Hail reads
    (tmp_path / "scratch").mkdir()
    before = set(os.listdir(tmp_path))
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_LOCAL_IP"}
    environment["TMPDIR"] = str(tmp_path / "scratch")
    command = [*COMMAND, "fit", *inputs, "--out", "model"]
    process = psutil.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)
    while not list(tmp_path.glob("partial-*")):
        assert process.poll() is None
        time.sleep(0.01)
    process.suspend()  # writing takes only a moment
    processes = [process, *process.children(recursive=True)]
    sockets = [socket for member in processes for socket in member.net_connections()]
    process.send_signal(signal.SIGTERM)
    process.resume()
    assert "Traceback" not in process.communicate()[1]
    listening = [socket.laddr.ip.removeprefix("::ffff:") for socket in sockets if socket.status == "LISTEN"]
    assert len(listening) >= 4  # Py4J, Spark's RPC, its block manager and Hail's query server
    assert set(listening) <= {"127.0.0.1", "::1"}
    assert set(os.listdir(tmp_path)) == before
    assert not os.listdir(tmp_path / "scratch")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(
    "check", ["SIGKILL while reading", "memory runs out and the JVM is killed", "memory of 2 GB"]
)
@pytest.mark.jvm
def test_fit_command_fails_cleanly_under_stress(check, tmp_path):
    """scripts/benchmarks/stress.py has the assertions, and more checks."""
    assert stress.run_check(check, tmp_path) != "the right answer"


def test_fit_and_score_commands_import_no_hail_for_local_files(study, reference, inputs, tmp_path):
    gwas = pd.DataFrame({"SNP": study.variants.rsid, "P": 0.5 - (0.5 - 1e-9) * study.variants.c1})
    gwas.to_csv(tmp_path / "gwas.tsv", sep="\t", index=False)

    def list_imports(*arguments):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-2000:]
        return set(re.findall(r"(?m)^import time:.*\| +(\S+)$", result.stderr))

    jvm_modules = {"hail", "pyspark", "py4j"}
    imports = list_imports("fit", *inputs[:-2], "--sumstats", "gwas.tsv", "--out", "model")
    assert "pandas" in imports and not imports & jvm_modules
    (tmp_path / "weights.txt").write_bytes((tmp_path / "model" / "effects.tsv").read_bytes())
    models = ["--model", "model", "--model", "weights.txt"]
    imports = list_imports("score", "--genotypes", "train", *models, "--out", "scores.tsv")
    assert not imports & {*jvm_modules, "plotly", "sklearn", "scipy.stats", "scipy.optimize"}
    scores = pd.read_csv(tmp_path / "scores.tsv", sep="\t", index_col="s").loc[study.samples.index]
    for name in ("model", "weights"):
        assert_close(scores[f"score.{name}"], reference.compute_scores(study.dosages), 2e-4)


def test_help_imports_nothing_slow():
    program = "import sys, hail_xpblup.cli.main; print({'hail', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_demo_ranks_the_methods(hl, tmp_path, monkeypatch, capfd):
    """test_init.py runs the demo as a program, up to the start of Hail."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run_command(["demo", "--seed", 2])
    assert not os.listdir(tmp_path)
    stdout, stderr = capfd.readouterr()
    assert all(line.startswith("hail-xpblup: ") for line in stderr.splitlines()), stderr
    accuracy = dict(re.findall(r"(GBLUP|XP-BLUP|XP-Bayes) +(0\.\d+)", stdout))
    assert float(accuracy["XP-Bayes"]) > float(accuracy["XP-BLUP"]) > float(accuracy["GBLUP"]) + 0.1 > 0.2


def list_path_options():
    for name, command in COMMAND_GROUP.commands.items():
        paths = [
            option.opts[0]
            for option in command.params
            if re.search("FILE|PATH|DIR", option.metavar or "")
            and option.name not in ("out", "report", "resume")
        ]
        yield from ((name, command, option) for option in paths)


def test_commands_reject_missing_paths_before_reading_any(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    for name, command, option in list_path_options():
        arguments = {p.opts[0]: "new" if p.name == "out" else "file" for p in command.params if p.required}
        arguments.update(PREREQUISITES.get((name, option), PREREQUISITES.get(name, {})))
        arguments[option] = "mistyped"
        result = CliRunner().invoke(app, [name, *(word for pair in arguments.items() for word in pair)])
        assert re.match("Cannot find .*mistyped", str(result.exception)), (name, option, result.exception)


def test_every_repeated_single_valued_option_is_rejected():
    for command in COMMAND_GROUP.commands.values():
        for option in command.params:
            if not (option.multiple or option.is_flag):
                flag = option.opts[0]
                with pytest.raises(hail_xpblup.InputError, match=f"^{flag} was given 2 times"):
                    command.main([flag, "1", f"{flag}=2"], standalone_mode=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pfile=file", "no option --pfile. Use --genotypes"),
        ("--genotypes chr1.pgen chr2.pgen", "'chr2.pgen' belongs to no option.*quote a pattern"),
        ("--sumstats file --genotypes chr", "'chr{chrom}.pgen'"),
        ("--sumstats file --covar age,sex", "--covar-name selects a column"),
        ("--sumstats a,b", "Each file needs an option of its own"),
        ("--sumstats file --sumstats file", "Two files have no name.*eur=FILE"),
        ("--sumstats file --annotations file", "^--annotations needs --method xpbayes"),
        ("--sumstats file --chains 0", "^--chains needs --method xpbayes"),
        ("--method xpbayes --solver exact", "^--solver selects a REML solver"),
        ("--method gblup --fixed-score file", "^--fixed-score needs --method xpblup or xpbayes"),
        ("--method xpbayes --sumstats file --snplist file", "both define C1"),
        ("--snplist file --tiers 2", "^--tiers needs --sumstats"),
        ("", "Without a GWAS, use --method"),
    ],
)
def test_fit_command_names_the_remedy_of_a_usage_error(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(hail_xpblup.InputError, match=message):
        run_command(f"fit --genotypes file --pheno file --out new {arguments}".split())


def test_fit_command_counts_removed_samples_whose_ids_lost_their_zeros(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = range(1, len(study.samples) + 1)
    replace(study, samples=study.samples.set_axis([f"{i:05}" for i in numbers])).write_plink("train")
    study.samples.y.set_axis(numbers).to_csv("y.csv", index_label="IID")
    Path("remove.txt").write_text("".join(f"{i:05}\n" for i in numbers[:30]))
    arguments = "fit --method gblup --genotypes train --remove remove.txt --pheno y.csv --out model"
    run_program(*arguments.split(), cwd=tmp_path)
    dropped = json.loads(Path("model/fit.json").read_text())["people"]["dropped"]
    assert (dropped["not_kept"], dropped.get("not_genotyped", 0)) == (30, 0)


def test_help_lists_every_option_once():
    for name, command in COMMAND_GROUP.commands.items():
        flags = re.findall(r"(?m)^  (--[\w-]+)", CliRunner().invoke(app, [name, "--help"]).stdout)
        assert sorted(flags) == sorted(["--help", *(option.opts[0] for option in command.params)])


def test_version_option_prints_the_installed_versions():
    expected = f"hail-xpblup {version('hail-xpblup')}, with Hail {version('hail')}\n"
    assert CliRunner().invoke(app, ["--version"]).stdout == expected


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_compile_kernel_works_in_read_only_install(tmp_path, home_is_writable):
    (tmp_path / "kernel.py").write_text(
        "from hail_xpblup.compiled import compile_kernel\n@compile_kernel\ndef double(x): return 2 * x"
    )
    # Permissions do not stop root, but a file in the place of a directory stops anyone.
    (tmp_path / "__pycache__").touch()
    (Path.mkdir if home_is_writable else Path.touch)(tmp_path / "home")
    environment = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    program = "from kernel import double; print(double(21), len(double.stats.cache_hits))"
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env={**environment, "HOME": str(tmp_path / "home")}
        ).split()
        for _ in range(1 + home_is_writable)
    ]
    assert outputs == [[b"42", b"0"], [b"42", b"1"]][: 1 + home_is_writable]


def test_kernels_are_cached_only_through_compile_kernel():
    package = Path(hail_xpblup.__file__).parent
    assert [path.name for path in package.rglob("*.py") if "cache=True" in path.read_text()] == [
        "compiled.py"
    ]
