from tenloom.analysis.accesses import accesses
from tenloom.analysis.regions import block_reads, block_writes, covering_regions
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.calls import call_extern
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import Allocate, Block, BlockAxis, Buffer, BufferRegion, Evaluate, For, If, Range, Seq, View

i, j, vi, vk, n = (Var(name) for name in ("i", "j", "vi", "vk", "n"))


def buffer(name, *shape, dtype="float32"):
    return Buffer(name, ops.convert_shape(shape, name), dtype)


def loop(var, extent, body):
    return For(var, ZERO, ops.convert(extent), body)


def span(start, extent):
    return Range(ops.convert(start), ops.convert(extent))


def accessed_regions(stmt):
    found = [access for access in accesses(stmt) if not access.is_inner]
    return [covering_regions([each for each in found if each.writes is kind], Analyzer()) for kind in (False, True)]


def shown(regions):
    return [(each.buffer.name, *(f"{part.min}:+{part.extent}" for part in each.region)) for each in regions]


A, B, M = buffer("A", 20), buffer("B", 20), buffer("M", 20, 8)


def test_negative_stride():
    reads, writes = accessed_regions(loop(j, 4, B.vstore(i * 4 + j, A[19 - (i * 4 + j)])))
    assert shown(reads) == [("A", "16 - i * 4:+4")]
    assert shown(writes) == [("B", "i * 4:+4")]


def test_reads_are_joined_and_in_order_of_first_use():
    reads, _ = accessed_regions(B.vstore(i, M[i, 0] + A[i + 2] + A[i]))
    assert shown(reads) == [("M", "i:+1", "0:+1"), ("A", "i:+3")]


def test_guards_tighten_fixed_ends():
    assert shown(accessed_regions(loop(i, 3, loop(j, 8, If(i * 8 + j < 20, B.vstore(i * 8 + j, 0)))))[1]) == [
        ("B", "0:+20")
    ]
    C = buffer("C", n)
    tiled = loop(i, (n + 7) // 8, loop(j, 8, If(i * 8 + j < n, C.vstore(i * 8 + j, 0))))
    assert shown(accessed_regions(tiled)[1]) == [("C", "0:+n")]


def test_an_index_from_data_covers_its_dimension():
    picks = buffer("picks", 20, dtype="int32")
    assert shown(accessed_regions(B.vstore(i, M[picks[i], 3]))[0]) == [("M", "0:+20", "3:+1"), ("picks", "i:+1")]


def test_views_addresses_and_temporaries():
    row, scratch = buffer("row", 4), buffer("scratch", 4)
    call = Evaluate(call_extern("int32", "copy", scratch.access_ptr("w"), row.access_ptr("r")))
    body = View(row, BufferRegion(M, (Range(i, ONE), span(2, 4))), Seq((call, row.vstore(1, scratch[0]))))
    reads, writes = accessed_regions(Allocate((scratch,), body))
    assert shown(reads) == [("M", "i:+1", "2:+4")]
    assert shown(writes) == [("M", "i:+1", "3:+1")]


def test_a_single_index_counts_in_row_major_order():
    assert shown(accessed_regions(loop(j, 8, M.vstore(i * 8 + j, 0)))[1]) == [("M", "i:+1", "0:+8")]


def test_a_reduction_does_not_read_its_own_output():
    axes = (BlockAxis(vi, span(0, 20), i), BlockAxis(vk, span(0, 8), j, reduces=True))
    block = Block("B", axes, B.vstore(vi, B[vi] + M[vi, vk]), init=B.vstore(vi, 0))
    assert shown(block_reads(block)) == [("M", "vi:+1", "vk:+1")]
    assert shown(block_writes(block)) == [("B", "vi:+1")]
    assert shown(block_reads(Block("B", axes, block.body))) == [("B", "vi:+1"), ("M", "vi:+1", "vk:+1")]
    assert shown(accessed_regions(loop(j, 8, block))[0]) == [("B", "i:+1"), ("M", "i:+1", "0:+8")]
