"""Whether the regions that a block declares are those that would be inferred."""

from dataclasses import replace

from tenloom.analysis.regions import block_reads, block_writes
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Block, BufferRegion
from tenloom.ir.visit import buffers_read


def _same_value(analyzer: Analyzer, a: Expr, b: Expr) -> bool:
    gap = form_of(a) - form_of(b)
    return (not gap.terms and not gap.const) or (analyzer.proves(gap) and analyzer.proves(-gap))


def is_inferable(block: Block, role: str) -> bool:
    """Tell whether a block's "reads" or "writes" say what its body does, in any order and any spelling.

    Whether a reduction lists its accumulator among its reads makes no difference.
    """
    bare, analyzer = replace(block, reads=None, writes=None), Analyzer()
    for axis in block.axes:
        analyzer = analyzer.with_range(axis.var, axis.domain.min, axis.domain.extent, None)

    def same(a: BufferRegion, b: BufferRegion) -> bool:
        return a.buffer is b.buffer and all(
            _same_value(analyzer, x.min, y.min) and _same_value(analyzer, x.extent, y.extent)
            for x, y in zip(a.region, b.region, strict=True)
        )

    declared, written = getattr(block, role), block_writes(bare)
    inferred = written if role == "writes" else block_reads(bare)
    optional = [each for each in written if role == "reads" and each.buffer in buffers_read(block.body)]
    if not all(any(same(each, other) for other in (*inferred, *optional)) for each in declared):
        return False
    return all(any(same(each, other) for other in (*declared, *optional)) for each in inferred)
