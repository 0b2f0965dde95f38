"""User-facing exceptions. Each message states the cause and how to fix it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any


class XpblupError(Exception):
    """The base class of this package's exceptions. The command line prints them without a traceback."""

    #: After a fit of several traits, the model Table of each trait that succeeded, by name. Otherwise empty.
    models: Mapping[str, Any] = MappingProxyType({})


class InputError(XpblupError, ValueError):
    """The input data or the arguments are invalid."""


class ConvergenceError(XpblupError, RuntimeError):
    """An iterative solver or the MCMC sampler did not converge."""


class ResourceError(XpblupError, MemoryError):
    """The job needs more memory or disk space than is available."""
