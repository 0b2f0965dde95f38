"""Starting Hail: its listening sockets, and the errors for a JVM that does not start."""

import os
import subprocess
import sys

import psutil
import pytest

import hail_xpblup as xp


@pytest.mark.end_to_end
def test_init_listens_on_loopback_only(hl):
    assert hl.eval(hl.literal(1) + 1) == 2
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [
        socket for process in processes if process.is_running() for socket in process.net_connections()
    ]
    addresses = [socket.laddr.ip.removeprefix("::ffff:") for socket in sockets if socket.status == "LISTEN"]
    assert len(addresses) >= 4  # Py4J, Spark's RPC, its block manager and Hail's query server
    assert set(addresses) <= {"127.0.0.1", "::1"}


def test_init_rejects_a_running_hail(hl):
    with pytest.raises(xp.InputError, match=r"already running.*hl\.stop"):
        xp.init()


def run_demo_with(environment, directory):
    command = [sys.executable, "-m", "hail_xpblup", "demo"]
    result = subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    return message


@pytest.mark.jvm
@pytest.mark.parametrize(("version", "major_version"), [("1.8.0_402", 8), ("25", 25)])
def test_init_names_an_unsupported_java_version(tmp_path, version, major_version):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text(f'#!/bin/sh\necho \'openjdk version "{version}"\' >&2\n[ "$1" = -version ]\n')
    java.chmod(0o755)
    message = run_demo_with({"JAVA_HOME": str(tmp_path)}, tmp_path)
    assert f"JAVA_HOME={tmp_path} has Java {major_version}." in message
    assert "needs Java 17 to 21" in message or "needs Java 11 to 17" in message


@pytest.mark.jvm
def test_init_names_a_missing_java(tmp_path):
    assert "has no `java` program" in run_demo_with({"JAVA_HOME": str(tmp_path)}, tmp_path)


@pytest.mark.jvm
def test_init_quotes_the_error_of_a_jvm_that_does_not_start(tmp_path):
    message = run_demo_with({"JAVA_TOOL_OPTIONS": "-XX:+NoSuchOption"}, tmp_path)
    assert "Unrecognized VM option 'NoSuchOption'" in message
    assert "needs Java" in message
