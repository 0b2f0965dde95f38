"""Conversion of a parsed phenotype file to a Hail Table."""

import pandas as pd

from ..runtime.lazy_hail import hl


def convert_to_sample_table(frame: pd.DataFrame) -> hl.Table:
    """Return `frame` as a Table keyed by `s`.

    The values are literals in the query and are already sorted, so Hail writes none to a scratch file.
    """
    frame = frame.sort_index().reset_index()
    # Hail checks a literal of rows cell by cell in Python, a hundred times slower than one of columns.
    arrays = {
        name: hl.literal(
            column.astype(object).where(column.notna(), None).tolist(),
            hl.tarray({"f": hl.tfloat64, "i": hl.tint64}.get(column.dtype.kind, hl.tstr)),
        )
        for name, column in frame.items()
    }
    rows = hl.range(len(frame)).map(lambda i: hl.struct(**{name: array[i] for name, array in arrays.items()}))
    return hl.Table.parallelize(rows, key="s")
