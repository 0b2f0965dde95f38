"""Operations for which Hail's public API has no equivalent, or only a slow one.

Every use of Hail's private names and IR classes is in this file, and states what the public alternative costs.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np

from ..errors import InputError
from . import failures
from .lazy_hail import hl, is_hail_imported

_INDEX_AXES = {"entry": {"row", "column"}, "row": {"row"}, "column": {"column"}}
_ROW_PRESERVING_NODE_NAMES = {
    f"Matrix{step}" for step in ("MapCols", "FilterCols", "AnnotateColsTable", "MapEntries", "FilterEntries")
}


def get_source(expression: hl.expr.Expression) -> hl.MatrixTable | hl.Table | None:
    """Return the MatrixTable or Table that `expression` belongs to, or None for a constant.

    Hail's own accessors each accept one of the two types, and raise an exception for anything else.
    """
    return expression._indices.source


def is_indexed_by(expression: hl.expr.Expression, axis: str) -> bool:
    """Return True if `expression` has one value for each `axis`: "entry", "row" or "column".

    Hail's own checks only raise an exception.
    """
    return expression._indices.axes == _INDEX_AXES[axis]


def uses_field(expression: hl.expr.Expression, name: str) -> bool:
    """Return True if `expression` reads the top-level field `name` of its MatrixTable or Table."""
    return name in hl.expr.get_refs(expression)


def require_matrix_table(expression: object, argument_name: str, axis: str) -> hl.MatrixTable:
    """Return the MatrixTable of `expression`. Raise InputError unless it has one value for each `axis`."""
    source = get_source(expression) if isinstance(expression, hl.expr.Expression) else None
    if not isinstance(source, hl.MatrixTable) or not is_indexed_by(expression, axis):
        raise InputError(
            f"{argument_name} must be an expression of a MatrixTable with one value for each {axis}."
        )
    return source


def get_field_name(expression: hl.expr.Expression, default: str) -> str:
    """Return the name of `expression` if it is a column field or a Table's row field at any depth, else `default`."""
    source = get_source(expression)
    if source is None:
        return default
    field_queue = [
        (name, source[name]) for name in (source.col if isinstance(source, hl.MatrixTable) else source.row)
    ]
    for name, field in field_queue:
        if field is expression:
            return name
        if isinstance(field.dtype, hl.tstruct):
            field_queue.extend(field.items())
    return default


def get_rows_table(mt: hl.MatrixTable) -> hl.Table:
    """Return `mt.rows()` with a query plan that reads entries only if a row field or filter may depend on them.

    After `annotate_rows`, `mt.rows()` reads every entry, even if `select_entries()`, `filter_cols(False)` or
    `choose_cols([])` comes first. Listing the variants would then cost a pass over all genotypes.
    """
    return hl.Table(_rewrite_as_table_plan(mt._mir))


def _rewrite_as_table_plan(node: hl.ir.MatrixIR) -> hl.ir.TableIR:
    """Return the plan of the rows of `node`, with Table operations down to the first that may need entries."""
    ir = hl.ir

    def bind_row(
        value: hl.ir.IR,
    ) -> hl.ir.IR:  # the row is "va" in a MatrixTable's plan and "row" in a Table's
        return ir.Let("va", ir.Ref("row", node.child.typ.row_type), value)

    def is_row_local(value: hl.ir.IR) -> bool:  # it has no aggregation, scan or random number
        return value.free_vars <= {"va", "global"} and not (value.free_agg_vars or value.free_scan_vars)

    if isinstance(node, ir.MatrixMapRows) and is_row_local(node.new_row):
        return ir.TableMapRows(_rewrite_as_table_plan(node.child), bind_row(node.new_row))
    if isinstance(node, ir.MatrixFilterRows) and is_row_local(node.pred):
        return ir.TableFilter(_rewrite_as_table_plan(node.child), bind_row(node.pred))
    if isinstance(node, ir.MatrixMapGlobals) and is_row_local(node.new_global):
        return ir.TableMapGlobals(_rewrite_as_table_plan(node.child), node.new_global)
    if isinstance(node, ir.MatrixFilterIntervals):
        child = _rewrite_as_table_plan(node.child)
        return ir.TableFilterIntervals(child, node.intervals, node.point_type, node.keep)
    if type(node).__name__ in _ROW_PRESERVING_NODE_NAMES:
        return _rewrite_as_table_plan(node.child)
    return ir.MatrixRowsTable(node)


def expand_rows(
    ht: hl.Table, function: Callable[[hl.expr.StructExpression], hl.expr.ArrayExpression]
) -> hl.Table:
    """Replace each row by the array of rows `function(row)`, or by none if that is missing.

    The new rows must be in key order, which is not checked. `explode` with `key_by` checks it in an extra pass.
    """
    return ht._map_partitions(lambda rows: rows.flatmap(lambda row: function(row)._to_stream()))


def filter_by_partition_index(
    ht: hl.Table,
    predicate: Callable[[hl.expr.StructExpression, hl.expr.Int32Expression], hl.expr.BooleanExpression],
) -> hl.Table:
    """Keep the rows for which `predicate(row, index)` is true, where `index` counts from 0 in each partition.

    `add_index` would cost a pass to count the rows.
    """
    return ht._map_partitions(
        lambda rows: (
            rows.zip_with_index(0).filter(lambda pair: predicate(pair[1], pair[0])).map(lambda pair: pair[1])
        )
    )


def group_rows(ht: hl.Table, group_size: int) -> hl.Table:
    """Return a Table whose field `rows` holds `group_size` consecutive rows, or fewer at the end of a partition.

    `group_by` would need a row index, which costs a pass to count the rows, and then a shuffle.
    """
    return ht._group_within_partitions("rows", group_size)


def make_vector_literal(values: np.ndarray) -> hl.expr.NDArrayNumericExpression:
    """Return `hl.literal(values)` for a one-dimensional numeric array. `hl.literal` encodes it in a Python loop."""
    dtype = hl.literal(values[:1]).dtype
    encoded_value = base64.b64encode(np.int64(len(values)).tobytes() + values.tobytes()).decode()
    return hl.expr.construct_expr(hl.ir.EncodedLiteral(dtype, values, encoded_value=encoded_value), dtype)


def shift_right(
    word: hl.expr.NumericExpression, bit_count: int | hl.expr.Int32Expression
) -> hl.expr.NumericExpression:
    """Return `word >> bit_count` for 0 to 63 bits. The range checks of `hl.bit_rshift` cost several times the shift."""
    return _build_expression(partial(hl.ir.ApplyBinaryPrimOp, ">>"), word.dtype, word, hl.int32(bit_count))


def get_element(array: hl.expr.ArrayExpression, index: hl.expr.Int32Expression) -> hl.expr.Expression:
    """Return `array[index]` for a non-negative `index`. Hail's `[]` adds a branch for negative ones to each access."""
    return _build_expression(hl.ir.ArrayRef, array.dtype.element_type, array, index)


def _build_expression(
    make_node: Callable[..., hl.ir.IR], dtype: hl.HailType, *children: hl.expr.Expression
) -> hl.expr.Expression:
    """Return an expression of `dtype` for the Hail IR node that `make_node` builds from `children`."""
    node = make_node(*(child._ir for child in children))
    return hl.expr.construct_expr(node, dtype, *hl.expr.unify_all(*children))


def limit_method_splitting() -> AbstractContextManager:
    """Raise the size at which Hail splits generated JVM methods, for the queries in a `with` block.

    By default Hail splits a loop's body into methods that share variables through memory, which adds about half
    the time of reading the entries. The flag has no public setter for a running session.
    """
    return hl._with_flags(method_split_ir_limit="2000")


@contextmanager
def translate_hail_errors(operation: str, hint: str = "") -> Iterator[None]:
    """Re-raise a Hail error from the block as a one-line error that names `operation` and adds `hint`.

    Only the first line of Hail's message is kept, because the others may quote the data.
    """
    try:
        yield
    except Exception as error:
        if not (is_hail_imported() and isinstance(error, hl.utils.FatalError | hl.utils.HailUserError)):
            raise
        reason = str(error).strip().splitlines()[0][:300]
        generic_error = InputError(f"Hail failed {operation}: {reason}" + (f". {hint}" if hint else ""))
        raise failures.translate_known_failure(error, operation) or generic_error from None


def is_first_element(expression: hl.Expression, array: hl.ArrayExpression) -> bool:
    """Whether `expression` was written as `array[0]`."""
    node = expression._ir
    return getattr(node, "function", None) == "indexArray" and list(node.args) == [array._ir, hl.ir.I32(0)]
