"""Handles, queries, annotations and samples, and what a schedule promises of every step."""

import collections
import math

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    doubled_plus_one,
    loops_of,
    matmul,
    matmul_relu,
    nest_of,
    refused,
    schedule,
    two_steps,
)

import tenloom
from tenloom import BoundsError, ScheduleError, te, tir
from tenloom.base.errors import InternalError
from tenloom.ir.stmt import IRModule
from tenloom.tir.schedule import inlining
from tenloom.tir.schedule.tree import releasing


def names(sch, blocks):
    return [sch.get(block).name for block in blocks]


def test_queries():
    sch = schedule(matmul_relu())
    assert names(sch, sch.get_child_blocks("root")) == ["Y", "C"]
    assert names(sch, sch.get_child_blocks(sch.get_loops("Y")[0])) == ["Y"]
    assert names(sch, sch.get_producers("C")) == ["Y"]
    assert names(sch, sch.get_consumers("Y")) == names(sch, sch.get_output_blocks("root")) == ["C"]
    assert sch.get_producers("Y") == sch.get_consumers("C") == sch.get_loops("root") == []
    assert [region.buffer.name for region in sch.get(sch.get_block("Y")).reads] == ["A", "B"]
    assert sch.get_sref(sch.get_block("C")).parent.stmt is sch.get(sch.get_loops("C")[-1])


def test_a_name_must_be_of_one_block():
    sch = schedule(matmul_relu())
    sch.cache_write("Y", 0, "local")
    with refused(sch, "Did you mean 'Y_local'"):
        sch.get_block("Y_locale")
    sch.cache_read("C", 0, "local")
    with refused(sch, "2 blocks have the name 'Y_local'"):
        sch.get_block("Y_local")


def test_a_module_of_several_functions():
    module = IRModule({"first": two_steps(), "second": matmul()})
    sch = schedule(module)
    with refused(sch, "Call work_on"):
        sch.get_block("C")
    with refused(sch, "no function 'third'"):
        sch.work_on("third")
    sch.split(sch.get_loops(sch.get_block("C", "first"))[0], [None, 2])
    sch.work_on("second")
    assert loops_of(sch, "C") == "i:7 j:10 k:13"
    assert "i_0" in sch.mod["first"].script()
    assert "i_0" not in module.script()
    tir.schedule.testing.verify_trace_roundtrip(sch, module)


def test_a_handle_must_be_live_of_this_schedule_and_of_the_right_kind():
    sch, other = schedule(two_steps()), schedule(two_steps())
    block, foreign = sch.get_block("B"), other.get_loops("B")[0]
    i, j = sch.get_loops(block)
    sch.split(i, [None, 2])
    with refused(sch, "loop i no longer exists"):
        sch.parallel(i)
    with refused(sch, "not a handle of this schedule"):
        sch.parallel(foreign)
    with refused(sch, "A block was given where a loop is needed"):
        sch.parallel(block)
    sch.remove_rv(j)
    with refused(sch, "not a handle of this schedule"):
        sch.parallel(j)


def test_a_copy_goes_its_own_way():
    sch = schedule(original := two_steps())
    i, j = sch.get_loops("B")
    copy = sch.copy()
    sch.fuse(i, j)
    copy.reorder(j, i)
    assert (loops_of(sch, "B"), loops_of(copy, "B")) == ("i_j_fused:70", "j:10 i:7")
    assert_computes(copy, original, doubled_plus_one)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mod": "main"}, "Pass a PrimFunc"),
        ({"debug_mask": "some"}, "debug_mask is 'some'"),
        ({"error_render_level": "loud"}, "error_render_level is 'loud'"),
        ({"seed": 0.5}, "the seed is 0.5"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(ScheduleError, match=message):
        tir.Schedule(**{"mod": matmul(), **keywords})


def test_errors_may_leave_out_their_reasons():
    with pytest.raises(ScheduleError, match=r"^cannot compute_inline block C \(test_schedule.py:\d+\)$"):
        tir.Schedule(matmul(), error_render_level="none").compute_inline("C")


def test_debug_mask_verifies_the_input_and_each_step(monkeypatch):
    with pytest.raises(BoundsError, match="leaves its domain"):
        schedule(nest_of("for i in range(8):\n with T.block('B'):\n  v = T.axis.spatial(4, i)\n  B[v, 0] = 0"))
    monkeypatch.setattr(inlining, "compute_inline", lambda site: site.tree.edited([releasing(site, *site.written)]))
    tir.Schedule(two_steps()).compute_inline("B")
    sch = schedule(two_steps())
    with pytest.raises(InternalError, match="compute_inline made a malformed function"):
        sch.compute_inline("B")
    assert sch.trace.insts == []


def test_annotations():
    sch = schedule(original := two_steps())
    block = sch.get_block("B")
    loop, chosen = sch.get_loops(block)[0], sch.sample_categorical([4], [1])
    for value in [1, 2.5, "text", [1, [chosen, "x"]], {"key": chosen * 2}]:
        sch.annotate(block, f"note_{type(value).__name__}", value)
    sch.annotate(loop, "pragma_auto_unroll_max_step", 16)
    sch.unannotate(block, "note_int")
    expected = {"note_float": 2.5, "note_str": "text", "note_list": [1, [4, "x"]], "note_dict": {"key": 8}}
    assert sch.get(block).attrs == expected
    with refused(sch, "Call unannotate first"):
        sch.annotate(block, "note_str", "other")
    with refused(sch, "no annotation 'note_int'"):
        sch.unannotate(block, "note_int")
    with refused(sch, "ann_val holds"):
        sch.annotate(block, "note", object())
    assert_computes(sch, original, doubled_plus_one)


def sampled_tile(seed, extent=360, **keywords):
    sch = tir.Schedule(two_steps(extent, 1), seed=seed)
    return [sch.get(factor) for factor in sch.sample_perfect_tile(sch.get_loops("B")[0], 3, **keywords)]


def test_perfect_tiles_multiply_to_the_extent():
    tiles = [tuple(sampled_tile(seed, max_innermost_factor=8)) for seed in range(20)]
    assert all(math.prod(tile) == 360 and tile[-1] <= 8 for tile in tiles)
    assert len(set(tiles)) > 10
    assert tuple(sampled_tile(7, max_innermost_factor=8)) == tiles[7]
    assert sampled_tile(0, decision=[10, 9, 4]) == [10, 9, 4]
    assert sampled_tile(0, extent=24, decision=[10, 3, 4]) == [2, 3, 4]


def test_a_perfect_tile_of_a_symbolic_extent_leaves_the_outer_factor_open():
    A = te.placeholder((te.var("n"),), name="A")
    sch = schedule(original := te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] * 2 + 1, name="B")]))
    (i,) = sch.get_loops("B")
    factors = sch.sample_perfect_tile(i, 2, decision=[1, 4])
    assert [sch.get(each) for each in factors] == [-1, 4]
    sch.split(i, factors)
    assert_computes(sch, original, doubled_plus_one, shapes=[(7,), (7,)])


def test_categorical_samples_follow_their_probabilities():
    sch = schedule(matmul())
    counts = collections.Counter(sch.get(sch.sample_categorical([5, 6, 7], [0.2, 0, 0.8])) for _ in range(1000))
    np.testing.assert_allclose([counts[5], counts[6], counts[7]], [200, 0, 800], rtol=0.25)


@pytest.mark.parametrize(("decision", "outer"), [(-2, None), (-1, "i:7 j:10"), (0, "i:7 ax0:1 ax1:10")])
def test_a_sampled_location(decision, outer):
    sch = schedule(original := two_steps())
    sch.compute_at("B", sch.sample_compute_location("B", decision), preserve_unit_loops=True)
    assert (loops_of(sch, "B") if "B" in names(sch, sch.get_child_blocks("root")) else None) == outer
    assert_computes(sch, original, doubled_plus_one)


def test_refused_samples_use_up_no_luck():
    sch, untouched = schedule(matmul()), schedule(matmul())
    i = sch.get_loops("C")[0]
    for message, sample in [
        ("2 candidates and 1 probabilities", lambda: sch.sample_categorical([1, 2], [1.0])),
        ("none negative", lambda: sch.sample_categorical([1, 2], [-1, 2])),
        ("0 to 1", lambda: sch.sample_categorical([1, 2], [1, 1], decision=2)),
        ("n is 0", lambda: sch.sample_perfect_tile(i, 0)),
        ("Give 2 positive factors", lambda: sch.sample_perfect_tile(i, 2, decision=[7])),
        ("Use -2 to inline", lambda: sch.sample_compute_location("C", -3)),
    ]:
        with refused(sch, message):
            sample()
    assert sch.fork_seed() == untouched.fork_seed()


@pytest.mark.parametrize("key", ["software_pipeline_async_stages", "double_buffer_scope", "pragma_unrol"])
@pytest.mark.parametrize("on_loop", [False, True])
def test_a_request_that_lowering_would_ignore_is_refused(key, on_loop):
    a = te.placeholder((4,), name="A")
    sch = tir.Schedule(te.create_prim_func([a, te.compute((4,), lambda i: a[i], name="B")]))
    place = sch.get_loops("B")[0] if on_loop else sch.get_block("B")
    plain = str(tenloom.lower(sch.mod))
    sch.annotate(place, key, 1)
    with pytest.raises(ScheduleError, match=f"{'loop i' if on_loop else 'block B'} has the annotation '{key}'"):
        tenloom.lower(sch.mod)
    sch.unannotate(place, key)
    sch.annotate(place, "note", 1)
    assert str(tenloom.lower(sch.mod)) == plain


def test_a_misspelt_scope_and_the_other_kind_of_schedule_are_refused():
    a = te.placeholder((4,), name="A")
    b = te.compute((4,), lambda i: a[i], name="B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    for step in (sch.cache_read, sch.cache_write):
        with pytest.raises(ScheduleError, match="'shard' is not a storage scope"):
            step("B", 0, "shard")
    with pytest.raises(ScheduleError, match="applies to a tir"):
        sch.trace.apply_to_schedule(te.create_schedule(b.op))


def test_a_handle_gives_the_same_node_each_time():
    sch = schedule(original := matmul())
    block = sch.get_block("C")
    reference, (i, _, k) = sch.get_sref(block), sch.get_loops(block)
    assert sch.get(block) is sch.get(block) is reference.stmt is sch.get(reference)
    assert sch.get(block).same_as(sch.state.mod["main"].body.body.body.body)
    assert sch.state.get_sref(sch.get(block)) is sch.get_sref(original.body.body.body.body) is reference
    assert reference.parent is sch.get_sref(k)
    assert sch.get_sref(i).parent.parent is None
    copy = sch.copy()
    assert not copy.get_sref(i).same_as(sch.get_sref(i))
    assert copy.get_sref(i).stmt.same_as(sch.get_sref(i).stmt)
    before, gone = sch.get(block), sch.get_sref(i)
    outer, _ = sch.split(i, [None, 2])
    assert gone.stmt is None
    assert reference.stmt is sch.get(block)
    assert not before.same_as(reference.stmt)
    for owner, handle in [(sch, i), (copy, outer)]:
        with pytest.raises(IndexError):
            owner.get_sref(handle)


def test_the_dependencies_in_a_scope():
    sch = schedule(matmul_relu())
    init = sch.decompose_reduction("Y", sch.get_loops("Y")[0])
    scope = sch.state.get_block_scope(sch.get_sref(sch.get_block("root")))
    found = [(each.dst.stmt.name, each.kind.name) for each in scope.get_deps_by_src(sch.get_sref(init))]
    assert found == [("Y_update", "RAW"), ("Y_update", "WAW"), ("C", "RAW")]
    assert scope.get_deps_by_dst(sch.get_sref(init)) == []


def test_output_blocks_at_any_depth():
    sch = schedule(two_steps())
    for name in "BC":
        sch.blockize(sch.get_loops(name)[1])
    assert names(sch, sch.get_output_blocks("root")) == ["C_o", "C"]
    assert names(sch, sch.get_output_blocks("B_o")) == ["B"]


def test_a_stored_trace_that_lists_only_the_outermost_output_blocks():
    sch = schedule(two_steps())
    sch.blockize(sch.get_loops("C")[1])
    steps = [["GetBlock", [], ["root", "main"], ["b0"]], ["GetOutputBlocks", ["b0"], [], ["b1"]]]
    tir.schedule.Trace.apply_json_to_schedule([[*steps, ["Annotate", ["b1", 1], ["seen"], []]], []], sch)
    assert "seen" in sch.get(sch.get_block("C_o")).attrs


def test_partitioned_tiles_keep_a_factor_inside():
    sch = schedule(original := two_steps(360, 7))
    i, j = sch.get_loops("B")
    tiles = {tuple(map(sch.get, sch.sample_partitioned_tile(i, 4, 2, 12))) for _ in range(20)}
    assert len(tiles) > 10
    assert all(math.prod(tile) == 360 and math.prod(tile[2:]) % 12 == 0 for tile in tiles)
    with refused(sch, "multiply to a multiple of 12"):
        sch.sample_partitioned_tile(i, 2, 1, 12, decision=[36, 10])
    sch.split(j, sch.sample_partitioned_tile(j, 2, 1, 4))
    assert loops_of(sch, "B") == "i:360 j_0:2 j_1:4"
    assert_computes(sch, original, doubled_plus_one)
