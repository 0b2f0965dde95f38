"""The types of the arguments that `evaluate` and `report` share."""

from collections.abc import Iterable
from typing import TypeAlias

from ..genotypes.opening import GenotypeInput
from ..runtime.lazy_hail import hl
from ..samples.sample_values import Covariates

PcInput: TypeAlias = int | hl.expr.ArrayExpression | Covariates | None
TrainingInput: TypeAlias = GenotypeInput | hl.Table | hl.MatrixTable | Iterable[str] | None
