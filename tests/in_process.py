"""Running commands in the tests' own process, which saves the start of a JVM for each."""

import sys
from contextlib import contextmanager, nullcontext

import pytest

from hail_xpblup.cli.main import app


def run_command(arguments):
    """Run `hail-xpblup ARGUMENTS` on the Hail that is already running. Errors propagate as exceptions."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("hail_xpblup.cli.") and hasattr(module, "start_session"):
                patch.setattr(module, "start_session", lambda *_: nullcontext())
        assert not app([str(argument) for argument in arguments], standalone_mode=False)


@contextmanager
def use_working_directory(hl, directory):
    """Change the working directory of both Python and Hadoop."""
    sc = hl.spark_context()
    hadoop = sc._jvm.org.apache.hadoop.fs
    system = hadoop.FileSystem.getLocal(sc._jsc.hadoopConfiguration())
    previous = system.getWorkingDirectory()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        system.setWorkingDirectory(hadoop.Path(str(directory)))
        try:
            yield
        finally:
            system.setWorkingDirectory(previous)
