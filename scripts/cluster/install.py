#!/usr/bin/env python3
"""Install hail-xpblup into the running interpreter without replacing its Hail or PySpark.

A plain `pip install` would install Hail's PySpark requirement, which shadows the cluster's Spark.
This script installs Hail and hail-xpblup with `--no-deps`, and their other requirements by name.
The installed versions of Hail's direct requirements are pinned.
"""

import argparse
import email
import importlib
import re
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path


def parse_project_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement).group()).lower()


def get_installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def read_wheel_requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        (metadata_path,) = (
            name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)
        )
        return email.message_from_bytes(archive.read(metadata_path)).get_all("Requires-Dist", [])


def run_pip_install(*arguments: str) -> None:
    # Without --no-warn-conflicts, pip reports the intentionally omitted PySpark as an error.
    quiet_flags = ["--no-warn-conflicts", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *quiet_flags, *arguments]
    if subprocess.run(command, check=False).returncode:
        sys.exit("install.py: pip install failed; see its output above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path, help="the wheel from `pip wheel --no-deps .`")
    parser.add_argument("--hail", metavar="VERSION", help="Hail version to install if Hail is not installed")
    args = parser.parse_args()

    if not zipfile.is_zipfile(args.wheel):
        parser.error(f"{args.wheel} is not a wheel. Build one with `pip wheel --no-deps .`")
    installed_hail_version = get_installed_version("hail")
    if installed_hail_version is None and args.hail is None:
        parser.error(f"{sys.executable} has no Hail. Use the interpreter that has Hail, or pass --hail.")
    if installed_hail_version is not None and args.hail not in (None, installed_hail_version):
        parser.error(f"Hail {installed_hail_version} is installed, and will not be replaced by {args.hail}.")

    requirements = read_wheel_requirements(args.wheel)
    if installed_hail_version is None:
        run_pip_install("--no-deps", f"hail=={args.hail}")
        importlib.invalidate_caches()
    hail_requirements = metadata.requires("hail") or []
    pinned_names = {"hail", "pyspark"}
    if args.hail is not None:
        # Resolve both sets together, so that the NumPy version satisfies Hail and Numba.
        requirements += hail_requirements
    if installed_hail_version is not None:
        pinned_names.update(map(parse_project_name, hail_requirements))

    pinned_versions = {name: get_installed_version(name) for name in pinned_names}
    constraints = [f"{name}=={version}" for name, version in pinned_versions.items() if version]
    project_names = {requirement: parse_project_name(requirement) for requirement in requirements}
    hail_bounds = [requirement for requirement, name in project_names.items() if name == "hail"]
    dependencies = [
        requirement for requirement, name in project_names.items() if name not in ("hail", "pyspark")
    ]

    with tempfile.TemporaryDirectory() as directory:
        constraints_path = Path(directory, "constraints.txt")
        constraints_path.write_text("\n".join(constraints))
        # This installs nothing: it fails if the installed Hail is older than the wheel requires.
        run_pip_install("--constraint", str(constraints_path), "--no-deps", *hail_bounds)
        run_pip_install("--constraint", str(constraints_path), *dependencies)
    # --force-reinstall, because a rebuilt wheel usually keeps its version number.
    run_pip_install("--no-deps", "--force-reinstall", str(args.wheel.resolve()))


if __name__ == "__main__":
    main()
