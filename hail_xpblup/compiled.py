"""The decorator for all Numba kernels, and their aligned arrays. This module does not import Hail."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit


def compile_kernel(function: Callable | None = None, /, **options: bool | str) -> Callable:
    """Apply a cached `njit` that releases the GIL, as `@compile_kernel` or `@compile_kernel(fastmath=True)`.

    The machine code is cached in the first writable location of NUMBA_CACHE_DIR, the source directory and the
    user's cache directory. If none is writable, every process recompiles. A shared directory such as /tmp is
    not a safe fallback, because loading the cache executes its contents.
    """
    if function is None:
        return partial(compile_kernel, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Numba's "no locator available"
        return njit(**options)(function)


def allocate_aligned_zeros(length: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line: a vector load that spans two lines takes twice as long."""
    buffer = np.zeros(length + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:length]
