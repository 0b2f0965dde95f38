"""The check that a trait of 0, 1 and 2 is not PLINK's case-control status."""

import pandas as pd

from ..errors import InputError
from ..formats.phenotype_values import has_status_codes
from ..runtime.lazy_hail import hl


def check_status_coding(name: str, y: hl.expr.Expression | pd.Series, values: pd.Series) -> None:
    """Reject a trait whose `values` are 0, 1 and 2, unless the type of `y` declares that 0 is a real value.

    That type is int64 in Hail and Int64 in pandas, which neither infers for such a column. The readers of
    phenotypes return it once `missing` has resolved the ambiguity, and it survives joins and annotations.
    """
    is_declared = isinstance(y.dtype, pd.Int64Dtype) if isinstance(y, pd.Series) else y.dtype == hl.tint64
    if not is_declared and values.dtype.kind == "f" and has_status_codes(values.to_numpy()):
        raise InputError(
            f"The trait {name!r} has the values 0, 1 and 2. Is 0 missing, as in PLINK's case-control status, or a "
            f"real value? Read the file with missing='{name}=0' (--missing {name}=0) if it is missing, or with "
            f"missing='{name}=NA' (--missing {name}=NA) if it is real. For values that come from elsewhere, make "
            "the zeros missing, or declare them real with hl.int64(y) or y.astype('Int64')."
        )
