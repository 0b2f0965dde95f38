"""A standalone Spark cluster on this machine, whose executors have NumPy but neither this package nor Numba."""

import os
import socket
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy
import psutil
import pyspark

HOST = "127.0.0.1"


@dataclass
class Cluster:
    environment: dict[str, str]  # variables that point Hail and `hail-xpblup` at the cluster
    worker_pid: int  # the PID of the executors' parent process


def _find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return listener.getsockname()[1]


def _create_numpy_environment(directory: Path) -> Path:
    """Create a virtual environment that has only NumPy, and return its interpreter."""
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/python*/site-packages")
    for source in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site_packages / source.name).symlink_to(source)
    return directory / "bin" / "python"


@contextmanager
def start_cluster(directory: Path, executor_count: int, executor_memory: str = "1g") -> Iterator[Cluster]:
    """Run a master and a worker for the duration of the block, with one core for each executor."""
    spark_home, port = Path(pyspark.__file__).parent, _find_free_port()
    spark_conf = {
        "spark.master": f"spark://{HOST}:{port}",
        "spark.executor.cores": 1,
        "spark.executor.memory": executor_memory,
        "spark.driver.host": HOST,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.master.rest.enabled": "false",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": executor_count,
    }
    (directory / "conf").mkdir(parents=True)
    (directory / "conf" / "spark-defaults.conf").write_text(
        "".join(f"{key} {value}\n" for key, value in spark_conf.items())
    )
    environment = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "SPARK_HOME": str(spark_home),
        "SPARK_CONF_DIR": str(directory / "conf"),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_LOCAL_DIRS": str(directory / "local"),
        "HAIL_QUERY_BACKEND": "spark",
        "PYSPARK_PYTHON": str(_create_numpy_environment(directory / "python")),
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }
    launcher: list[str | Path] = [spark_home / "bin" / "spark-class"]
    common_options = ["--host", HOST, "--webui-port", "0"]
    master = [*launcher, "org.apache.spark.deploy.master.Master", *common_options, "--port", str(port)]
    worker = [
        *launcher,
        "org.apache.spark.deploy.worker.Worker",
        *common_options,
        "--cores",
        str(executor_count),
    ]
    worker += ["--work-dir", directory / "work", str(spark_conf["spark.master"])]

    daemons: list[subprocess.Popen] = []
    try:
        for name, command, ready_message in (
            ("master", master, "elected leader"),
            ("worker", worker, "Successfully registered"),
        ):
            log = directory / f"{name}.log"
            with log.open("w") as file:
                daemons.append(
                    subprocess.Popen(command, env=environment, stdout=file, stderr=file, cwd=directory)
                )
            deadline = time.monotonic() + 120
            while ready_message not in log.read_text():
                if daemons[-1].poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Spark's {name} did not start:\n{log.read_text()}")
                time.sleep(0.2)
        if hasattr(os, "sched_setaffinity"):  # otherwise a single executor's JVM also uses the idle core
            cores = sorted(os.sched_getaffinity(0))[:executor_count]
            for thread in psutil.Process(daemons[-1].pid).threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)
        yield Cluster(environment, daemons[-1].pid)
    finally:
        for daemon in daemons:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(daemon.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            daemon.kill()
            daemon.wait()
