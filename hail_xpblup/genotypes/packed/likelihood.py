"""Packed genotypes as a likelihood for the sampler in `stats.mixture`, which updates one variant at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from ...stats.mixture import kernels
from . import row_kernels

_JIT_OPTIONS = {"_nrt": False}


class GenotypeLikelihood(NamedTuple):
    """Standardized genotypes in packed form, with the residual that the sampler updates in place."""

    packed: np.ndarray  # (stored variants, bytes per row)
    bits: int  # per genotype
    rows: np.ndarray  # (variants,): each variant's row in `packed`
    decoding_values: np.ndarray  # (variants, 3), float32: at dosages 0, 1 and 2
    residual: np.ndarray  # (samples,), float32


# Numba requires an overload and its implementation to have the same signature, annotations included.
@overload(kernels.dot_with_residual, jit_options=_JIT_OPTIONS)
def _overload_dot_with_residual(likelihood: types.NamedTuple, j: types.Integer) -> Callable | None:
    """Return the `dot_with_residual` for a GenotypeLikelihood."""

    def dot_with_residual(likelihood: types.NamedTuple, j: types.Integer) -> float:
        row, values = likelihood.packed[likelihood.rows[j]], likelihood.decoding_values[j]
        return row_kernels.dot_row(row, likelihood.bits, values, likelihood.residual)

    return dot_with_residual if likelihood.instance_class is GenotypeLikelihood else None


@overload(kernels.subtract_effect, jit_options=_JIT_OPTIONS)
def _overload_subtract_effect(
    likelihood: types.NamedTuple, j: types.Integer, effect: types.Float
) -> Callable | None:
    """Return the `subtract_effect` for a GenotypeLikelihood."""

    def subtract_effect(likelihood: types.NamedTuple, j: types.Integer, effect: types.Float) -> None:
        row, values = likelihood.packed[likelihood.rows[j]], likelihood.decoding_values[j]
        row_kernels.add_row(row, likelihood.bits, values, -effect, likelihood.residual)

    return subtract_effect if likelihood.instance_class is GenotypeLikelihood else None


@overload(kernels.prefetch_variant, jit_options=_JIT_OPTIONS)
def _overload_prefetch_variant(likelihood: types.NamedTuple, j: types.Integer) -> Callable | None:
    """Return the `prefetch_variant` for a GenotypeLikelihood."""

    def prefetch_variant(likelihood: types.NamedTuple, j: types.Integer) -> None:
        row_kernels.prefetch_row(likelihood.packed[likelihood.rows[j]])

    return prefetch_variant if likelihood.instance_class is GenotypeLikelihood else None
