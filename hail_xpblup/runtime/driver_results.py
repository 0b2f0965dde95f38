"""The data on the driver from which a result Table was built, kept for as long as that Table object lives.

Reading these is much faster than collecting its Table, and keeps the order of the input.
"""

from typing import Any
from weakref import WeakKeyDictionary

from .lazy_hail import hl

# The globals of a result of `evaluate`, with its rows as `accuracy`.
EVALUATIONS: WeakKeyDictionary[hl.Table, dict[str, Any]] = WeakKeyDictionary()
