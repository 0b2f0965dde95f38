"""Hail, imported on first use: the import takes seconds, and a command on local files may never need it.

Modules write `from ..runtime.lazy_hail import hl` in place of `import hail as hl`. Hail's classes may appear in
annotations, type aliases and `isinstance` without importing it. Any other attribute, such as `hl.tstr`, imports it.
"""

import importlib.metadata
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

_SUBMODULES = ("expr", "ir", "linalg", "vds")


def is_hail_imported() -> bool:
    return "hail" in sys.modules


def is_hail_running() -> bool:
    """Return whether Hail has been initialized, without importing or starting it."""
    environment = getattr(sys.modules.get("hail.utils.java"), "Env", None)
    return environment is not None and environment.is_fully_initialized()


def is_cluster_configured() -> bool:
    """Return True if spark-submit started this program, or if spark-defaults.conf names a cluster as the master."""
    home = os.environ.get("SPARK_HOME", "/usr/lib/spark")
    defaults = Path(os.environ.get("SPARK_CONF_DIR", f"{home}/conf"), "spark-defaults.conf")
    has_cluster_master = defaults.is_file() and re.search(
        r"(?m)^\s*spark\.master[\s=]+(?!local\b)\S", defaults.read_text()
    )
    return bool(has_cluster_master) or "PYSPARK_GATEWAY_PORT" in os.environ


def is_standalone() -> bool:
    """Return True if Hail is not running and has no cluster, so that it has no settings to be asked for."""
    return not (is_hail_running() or is_cluster_configured())


def get_hail_version() -> str:
    """Return the release of the installed Hail, such as "0.2.140", without importing it."""
    return hl.version().partition("-")[0] if is_hail_imported() else importlib.metadata.version("hail")


@contextmanager
def start_on_first_use(start: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `start` where Hail would initialize itself with its defaults.

    Hail has no setting for that, so this wraps `Env.hc`, through which every use of the JVM passes.
    """
    lock = threading.RLock()

    def wrap_context_getter() -> None:
        environment = sys.modules["hail.utils.java"].Env
        get_context = environment.hc

        def get_started_context() -> Any:
            with lock:
                if not environment.is_fully_initialized():
                    start()
            return get_context()

        environment.hc = staticmethod(get_started_context)
        stack.callback(setattr, environment, "hc", staticmethod(get_context))

    with ExitStack() as stack:
        if is_hail_imported():
            wrap_context_getter()
        else:
            sys.meta_path.insert(0, finder := _ImportHook("hail.utils.java", wrap_context_getter))
            stack.callback(sys.meta_path.remove, finder)
        yield


class _ImportHook:
    """A finder for `sys.meta_path` that calls `callback` as soon as the module `name` has been imported."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback = name, callback

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None, /) -> ModuleSpec | None:
        if name != self._name or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_with_callback(module: ModuleType) -> None:
            execute(module)
            self._callback()

        loader.exec_module = execute_with_callback
        return spec


def _import_attribute(names: tuple[str, ...]) -> Any:
    return reduce(getattr, names, importlib.import_module("hail"))


class _LazyClass(type):
    """The metaclass of a placeholder for a class of Hail's, which has no instances until Hail is imported."""

    _names: tuple[str, ...]

    def __instancecheck__(cls, instance: object) -> bool:
        return is_hail_imported() and isinstance(instance, _import_attribute(cls._names))

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return _import_attribute(cls._names)(*arguments, **keywords)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or name == "_is_protocol":  # `typing` and `inspect` probe for these
            raise AttributeError(name)
        return _import_attribute((*cls._names, name))


class _LazyModule:
    """A placeholder for `hail`, or for its submodule `names`."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __getattr__(self, name: str) -> Any:
        names = (*self._names, name)
        if not is_hail_imported():
            if name.startswith("__"):
                raise AttributeError(name)
            if name in _SUBMODULES:
                return _LazyModule(*names)
            if name[0].isupper():
                return _LazyClass(name, (), {"_names": names, "__module__": "hail"})
        return _import_attribute(names)


if TYPE_CHECKING:
    import hail as hl
else:
    hl = _LazyModule()
