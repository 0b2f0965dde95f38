"""Tests of the cluster scripts, with stubs for the cloud commands and minimal local wheels.

They need only the standard library, and pip is configured to use no index.
"""

# ruff: noqa: ANN001, ANN002, ANN201

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parents[1]
SPECIAL_ARGUMENTS = ["two words", "a,b=[c]", "$(echo x)", "`echo y`", 'it\'s "quoted"', "*", "--region"]
DRIVER_PACKAGES = {"charset_normalizer-3", "hail_xpblup-1", "polars-1"}
EXEC_PYTHON = "os.execv(sys.executable, [sys.executable, *args])"

STUB_TEMPLATE = """#!{python}
import json, os, shutil, sys
args = sys.argv[1:]
with open(os.environ["CALL_LOG"], "a") as calls:
    print(json.dumps([os.path.basename(sys.argv[0]), *args]), file=calls)
{body}
"""


def write_wheel(directory, name, version, requires=(), files=()):
    dist_info = f"{name}-{version}.dist-info"
    contents = {
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/RECORD": "",
        **dict(files),
    }
    path = directory / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in contents.items():
            wheel.writestr(member, text)
    return path


class ScriptTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp(prefix="cluster scripts "))
        self.addCleanup(shutil.rmtree, self.root)
        self.env = {
            "PATH": f"{self.make_directory('bin')}:{Path(sys.executable).parent}:/usr/bin:/bin",
            "CALL_LOG": str(self.root / "calls"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.make_directory("index").as_uri(),
        }
        # Always stubbed, so that no test can run the real commands.
        for command in ("apt-get", "aws", "gcloud", "get_metadata_value", "sleep", "sudo"):
            self.write_stub(command)

    def make_directory(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_stub(self, command, body=""):
        path = self.root / "bin" / command
        path.write_text(STUB_TEMPLATE.format(python=sys.executable, body=body))
        path.chmod(0o755)

    def read_calls(self):
        path = self.root / "calls"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def run_command(self, *command, expected_status=0):
        result = subprocess.run(
            command, env=self.env, cwd=self.root, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, expected_status, result.stdout + result.stderr)
        return result


class SubmitDataprocTest(ScriptTest):
    submit_command = (
        SCRIPT_DIRECTORY / "submit-dataproc",
        "--project",
        "p",
        "--region",
        "r",
        "--cluster",
        "c",
    )

    def test_submit_passes_arguments_verbatim(self):
        self.run_command(*self.submit_command, "hail-xpblup", *SPECIAL_ARGUMENTS)
        expected_command = "gcloud dataproc jobs submit pyspark file:///opt/hail-xpblup/cli.py"
        expected_flags = "--project=p --region=r --cluster=c --"
        self.assertEqual(
            self.read_calls(), [[*expected_command.split(), *expected_flags.split(), *SPECIAL_ARGUMENTS]]
        )

    def test_submit_propagates_job_failure(self):
        (self.root / "my job.py").touch()
        self.write_stub("gcloud", "sys.exit(1)")
        self.run_command(*self.submit_command, "my job.py", expected_status=1)
        self.assertIn("my job.py", self.read_calls()[0])

    def test_submit_rejects_invalid_arguments(self):
        for arguments in ([], ["absent.py"], ["job.sh"], ["--zone", "z"], ["--cluster"]):
            self.run_command(*self.submit_command, *arguments, expected_status=2)
        self.run_command(self.submit_command[0], "hail-xpblup", expected_status=2)
        self.assertEqual(self.read_calls(), [])


class SubmitEmrTest(ScriptTest):
    submit_command = (SCRIPT_DIRECTORY / "submit-emr", "--region", "r", "--cluster", "j-1")

    def stub_step_states(self, *states):
        self.write_stub(
            "aws",
            "poll_count = open(os.environ['CALL_LOG']).read().count('describe-step')\n"
            f"print({states}[poll_count - 1] if poll_count else 's-1')",
        )

    def read_step_arguments(self):
        (call,) = (call for call in self.read_calls() if "add-steps" in call)
        (step,) = json.loads(call[call.index("--steps") + 1])
        return step["Args"]

    def test_submit_passes_arguments_verbatim_and_polls_step(self):
        self.stub_step_states("PENDING", "RUNNING", "COMPLETED")
        self.run_command(*self.submit_command, "hail-xpblup", *SPECIAL_ARGUMENTS)
        self.assertEqual(self.read_step_arguments()[4:], ["/opt/hail-xpblup/cli.py", *SPECIAL_ARGUMENTS])
        self.assertEqual(sum("describe-step" in call for call in self.read_calls()), 3)

    def test_submit_stages_local_script_and_reports_failure(self):
        (self.root / "my job.py").touch()
        self.stub_step_states("FAILED")
        result = self.run_command(
            *self.submit_command, "--staging", "s3://b/tmp/", "my job.py", expected_status=1
        )
        self.assertIn("FAILED", result.stderr)
        self.assertEqual(self.read_calls()[0][-2:], ["my job.py", self.read_step_arguments()[4]])
        self.assertRegex(self.read_step_arguments()[4], r"^s3://b/tmp/job-[\w-]+\.py$")

    def test_submit_rejects_invalid_arguments(self):
        (self.root / "job.py").touch()
        for arguments in ([], ["job.py"], ["s3a://b/job.py"], ["job.sh"], ["--staging"], ["hail-xpblup", ""]):
            self.run_command(*self.submit_command, *arguments, expected_status=2)
        self.assertEqual(self.read_calls(), [])


class InstallTest(ScriptTest):
    def setUp(self):
        super().setUp()
        index = self.root / "index"
        jar = {"hail/backend/hail-all-spark.jar": ""}
        for version in ("0.2.133", "0.2.134", "0.2.140"):
            write_wheel(index, "hail", version, ["numpy", "pyspark>=3.5"], jar)
        for version in ("1", "2", "3"):
            write_wheel(index, "numpy", version)
        write_wheel(index, "pyspark", "3.5")
        write_wheel(index, "pyspark", "4.1")
        write_wheel(index, "polars", "1")
        write_wheel(index, "charset_normalizer", "3")
        write_wheel(index, "numba", "1", ["numpy<2"])
        write_wheel(index, "numba", "2", ["numpy==2"])
        self.bucket = self.make_directory("bucket")
        self.wheel = write_wheel(
            self.bucket,
            "hail_xpblup",
            "1",
            ["charset-normalizer", "hail>=0.2.134", "numba", "polars", 'pytest; extra == "test"'],
            {
                "hail_xpblup.py": "import json, sys\ndef main(): print(json.dumps(sys.argv[1:]))",
                "hail_xpblup-1.dist-info/entry_points.txt": "[console_scripts]\n"
                "hail-xpblup = hail_xpblup:main",
            },
        )
        for name in ("install.py", "make-environment", "with-spark"):
            shutil.copyfile(SCRIPT_DIRECTORY / name, self.bucket / name)  # Buckets do not store file modes.
        self.install_directory = self.root / "home"
        self.python = self.install_directory / "venv/bin/python"
        self.env["HAIL_XPBLUP_HOME"] = str(self.install_directory)
        self.download_stub_body = f"shutil.copytree({str(self.bucket)!r}, args[-1], dirs_exist_ok=True)"

    def list_installed_packages(self):
        directories = self.install_directory.glob("venv/lib/*/site-packages/*.dist-info")
        return {path.stem for path in directories if not path.name.startswith(("pip", "setuptools"))}

    def assert_node_is_installed(self, hail_version):
        self.assertEqual(
            self.list_installed_packages(), {f"hail-{hail_version}", "numba-2", "numpy-2", *DRIVER_PACKAGES}
        )
        self.assertTrue((self.install_directory / "hail-all-spark.jar").is_file())
        for job in (["hail-xpblup"], ["python", self.install_directory / "cli.py"]):
            result = self.run_command(self.install_directory / "with-spark", *job, *SPECIAL_ARGUMENTS)
            self.assertEqual(json.loads(result.stdout), SPECIAL_ARGUMENTS)

    def run_bootstrap_dataproc(self, hail_version, spark_version):
        metadata = {
            "attributes/hail-version": hail_version,
            "attributes/spark-version": spark_version,
            "attributes/hail-xpblup-files": "gs://b/f",
        }
        self.write_stub("get_metadata_value", f"print({metadata}[args[0]])")
        self.write_stub("gcloud", self.download_stub_body)
        self.run_command(SCRIPT_DIRECTORY / "bootstrap-dataproc")
        self.assertIn(
            ["gcloud", "storage", "cp", "gs://b/f/*", f"{self.install_directory}/"], self.read_calls()
        )

    def test_bootstrap_dataproc_3_uses_python_on_path_and_installs_arpack(self):
        self.write_stub("python3", EXEC_PYTHON)
        self.run_bootstrap_dataproc("0.2.140", "4.1")
        self.assertIn("python3", [call[0] for call in self.read_calls()])
        self.assertIn(("apt-get", "libarpack2"), [(call[0], call[-1]) for call in self.read_calls()])
        self.assert_node_is_installed("0.2.140")

    def test_bootstrap_dataproc_2_uses_conda_python(self):
        self.write_stub("conda-python")
        self.env["HAIL_XPBLUP_PYTHON"] = "conda-python"
        (self.bucket / "make-environment").write_text('"$@"')
        self.run_bootstrap_dataproc("0.2.134", "3.5")
        self.assertEqual(self.read_calls()[-1], ["conda-python", "0.2.134"])
        self.assertNotIn("apt-get", [call[0] for call in self.read_calls()])

    def test_bootstrap_emr_installs_requested_python(self):
        self.write_stub("python3.12", EXEC_PYTHON)
        self.write_stub("aws", self.download_stub_body)
        self.run_command(SCRIPT_DIRECTORY / "bootstrap-emr", "s3://b/f", "0.2.140", "3.12")
        self.assertEqual(self.read_calls()[0][-3:], ["python3.12", "python3.12-pip", "openblas-devel"])
        self.assertIn("python3.12", [call[0] for call in self.read_calls()])
        self.assert_node_is_installed("0.2.140")

    def test_bootstrap_emr_exits_on_download_failure(self):
        self.write_stub("aws", "sys.exit(3)")
        self.run_command(SCRIPT_DIRECTORY / "bootstrap-emr", "s3://b/f", "0.2.134", "3.11", expected_status=3)

    def test_install_preserves_platform_hail_and_pyspark(self):
        self.run_command(sys.executable, "-m", "venv", self.install_directory / "venv")
        install = (self.python, SCRIPT_DIRECTORY / "install.py", self.wheel)
        pip = (self.python, "-m", "pip", "install", "--no-deps")
        self.assertIn("has no Hail", self.run_command(*install, expected_status=2).stderr)

        self.run_command(*pip, "hail==0.2.133", "numpy==1")
        self.run_command(*install, expected_status=1)
        self.assertIn(
            "not be replaced", self.run_command(*install, "--hail=0.2.140", expected_status=2).stderr
        )
        self.assertEqual(self.list_installed_packages(), {"hail-0.2.133", "numpy-1"})

        self.run_command(*pip, "hail==0.2.134", "pyspark==3.5")
        self.run_command(*install)
        self.assertEqual(
            self.list_installed_packages(),
            {"hail-0.2.134", "pyspark-3.5", "numba-1", "numpy-1", *DRIVER_PACKAGES},
        )


class WithSparkTest(ScriptTest):
    def test_with_spark_preserves_cluster_class_path(self):
        archive = self.make_directory("spark/python/lib") / "pyspark.zip"
        archive.touch()
        (self.make_directory("spark/conf") / "spark-defaults.conf").write_text(
            "# spark.driver.extraClassPath /old\n"
            "spark.driver.extraClassPath    /s3a/conf:/s3a/lib/*\n"
            "spark.executor.extraClassPath=/sdk/*"
        )
        self.env["SPARK_HOME"] = str(self.root / "spark")
        result = self.run_command(
            SCRIPT_DIRECTORY / "with-spark", "printenv", "SPARK_DIST_CLASSPATH", "PYTHONPATH"
        )
        self.assertEqual(
            result.stdout.splitlines(),
            [f"{SCRIPT_DIRECTORY}/hail-all-spark.jar:/s3a/conf:/s3a/lib/*:/sdk/*", str(archive)],
        )
