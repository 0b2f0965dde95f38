"""Functional annotations of a cohort's variants, at one byte a value."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

_MAX_CODE = 255
_WINSORIZED_FRACTION = 0.001  # at each end


@dataclass
class AnnotationMatrix:
    """The value of annotation `k` at variant `j` is `offset[k] + step[k] * codes[k, j]`."""

    names: list[str]
    codes: np.ndarray  # uint8, (annotations, variants); 0 or 1 for a Boolean annotation
    offset: np.ndarray
    step: np.ndarray
    is_boolean: np.ndarray

    @classmethod
    def from_columns(
        cls, columns: Iterable[tuple[str, np.ndarray]], max_shape: tuple[int, int]
    ) -> "AnnotationMatrix":
        """Encode (name, values) `columns` one at a time, and leave out those that are constant.

        A column of only 0 and 1 is Boolean, and NaN in it is 0. Any other is winsorized and rounded to 256
        levels, and NaN in it is the mean. `max_shape` is the most columns, and the length of each.
        """
        codes, names, encodings = np.empty(max_shape, np.uint8), list[str](), []
        for name, values in columns:
            row = codes[len(names)]
            encoding = _encode_column(values, row)
            if row.min() < row.max():
                names.append(name)
                encodings.append(encoding)
        offset, step, is_boolean = np.array(encodings, float).reshape(-1, 3).T
        return cls(names, codes[: len(names)], offset, step, is_boolean.astype(bool))

    def decode(self, variant_indices: np.ndarray | slice) -> np.ndarray:
        """Return the values at `variant_indices` as float32, with shape (annotations, variants)."""
        step, offset = (values.astype(np.float32)[:, None] for values in (self.step, self.offset))
        return self.codes[:, variant_indices] * step + offset


def _encode_column(values: np.ndarray, out: np.ndarray) -> tuple[float, float, bool]:
    """Write the codes of `values` to `out`, and return their offset and step, and whether they are Boolean."""
    is_missing, is_one = np.isnan(values), values == 1
    finite = None if (is_missing | is_one | (values == 0)).all() else values[np.isfinite(values)]
    if finite is None or not len(finite) or finite.min() == finite.max():
        out[:] = is_one
        return 0.0, 1.0, True
    # Leaving out the median keeps the range of a sparse annotation, nearly all of whose values are equal.
    median = np.quantile(finite, 0.5, method="lower")
    tails = np.quantile(finite[finite != median], [_WINSORIZED_FRACTION, 1 - _WINSORIZED_FRACTION])
    minimum, maximum = float(min(tails[0], median)), float(max(tails[1], median))
    step = (maximum - minimum) / _MAX_CODE
    scaled = (values.clip(minimum, maximum) - minimum) / step
    out[:] = np.rint(np.where(is_missing, scaled[~is_missing].mean(dtype=float), scaled))
    return minimum, step, False
