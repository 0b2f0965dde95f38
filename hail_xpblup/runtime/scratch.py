"""Private scratch space that Spark's executors share with the driver, under Hail's `tmp_dir`."""

import atexit
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import cleanup_process, filesystem
from .lazy_hail import hl, is_standalone

_roots: dict[str, str] = {}  # this process's scratch directory under each `tmp_dir`
_standalone_parents: list[str] = []


@contextmanager
def use_directory(tmp_dir: str) -> Iterator[None]:
    """Within the block, use `tmp_dir` in place of TMPDIR as long as Hail has not started. Clear it afterwards."""
    _standalone_parents.append(tmp_dir)
    try:
        yield
    finally:
        _standalone_parents.pop()
        with suppress(Exception):  # if the JVM has died, do not mask the original error
            remove_all()


def create_path(suffix: str = "") -> str:
    """Return an unused path in a private directory, which is removed when Python exits."""
    standalone_parent = _standalone_parents[-1] if _standalone_parents else f"file://{tempfile.gettempdir()}"
    parent = filesystem.qualify_path(standalone_parent if is_standalone() else hl.tmp_dir())
    if parent not in _roots:
        _roots[parent] = f"{parent}/hail-xpblup-{uuid.uuid4().hex}"
        filesystem.make_private_directory(_roots[parent])
        if local := filesystem.get_local_path(_roots[parent]):
            cleanup_process.remove_at_exit(local)
        else:
            atexit.register(remove_all)
    return f"{_roots[parent]}/{uuid.uuid4().hex[:12]}{suffix}"


@contextmanager
def create_temporary_path(suffix: str = "") -> Iterator[str]:
    """Yield a path from `create_path`, and remove it when the block ends."""
    path = create_path(suffix)
    try:
        yield path
    finally:
        with suppress(Exception):  # if the JVM has died, do not mask the original error
            filesystem.remove_path(path)


def remove_all() -> None:
    """Remove every scratch directory of this process."""
    while _roots:
        filesystem.remove_path(_roots.popitem()[1])
