"""GEMMs on pairs of bfloat16, with float32 accumulators."""

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.words import joined
from tenloom.te.axis import IterVar
from tenloom.te.narrow.int16 import blocks_for
from tenloom.te.narrow.products import Product, Row
from tenloom.te.tensor import Tensor


def in_bfloat16(product: Product, axis: IterVar) -> Tensor:
    """Rewrite a GEMM. Its words pair the halves of a block, so that whole vectors are joined with no shuffle."""
    blocks = blocks_for(product.op.formula.spans[axis].extent)
    half = blocks.size // 2

    def read(factor: Expr, block: Expr, j: Expr) -> Expr:
        rows = product.rows_of(factor, axis)

        def word(row: Row, b: Expr, j: Expr) -> Expr:
            pair = (blocks.padded(lambda k: rows.element(row, k), b, at) for at in (j, j + half))
            return joined([ops.reinterpret("uint16", each.astype("bfloat16")) for each in pair])

        return rows.read(rows.define("words", [blocks.number, half], word), rows.own, block, j)

    def term(block: Expr, j: Expr) -> Expr:
        words = (ops.reinterpret("float32", read(factor, block, j)) for factor in product.factors)
        return ops.binary("dot_bf16", *words)

    return product.summing(axis, [blocks.number, half], term)
