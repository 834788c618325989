"""Index maps, and the steps that change how a buffer is stored."""

import numpy as np
import pytest
from support.blocks import (
    assert_computes,
    block_names,
    doubled_plus_one,
    loops_of,
    matmul,
    refused,
    schedule,
    two_steps,
)

import tenloom
from tenloom import te, tir
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.visit import buffers_written, substitute
from tenloom.script import from_source
from tenloom.tir import IndexMap


def written_by(sch, block):
    (buffer,) = buffers_written(sch.get(sch.get_block(block)))
    return buffer


def integers(values):
    return [int(value) for value in values]


def test_an_index_map_and_its_inverse():
    tiles = IndexMap.from_func(lambda i, j: (j // 4, i, j % 4))
    assert integers(tiles.map_shape([7, 10])) == [3, 7, 4]
    for shape, inverse in (((7, 10), tiles.non_surjective_inverse([7, 10])[0]), ((7, 8), tiles.inverse([7, 8]))):
        for position in np.ndindex(shape):
            assert integers(inverse.map_indices(tiles.map_indices(position))) == list(position)
    for with_gaps, shape in ((tiles, [7, 10]), (IndexMap.from_func(lambda i: [2 * i]), [4])):
        with pytest.raises(tenloom.TenloomError, match="non_surjective_inverse"):
            with_gaps.inverse(shape)


@pytest.mark.parametrize(
    ("index_map", "pad_value", "shape"),
    [
        (lambda i, j: (j, i), None, [10, 7]),
        (lambda *at: at[::-1], None, [10, 7]),
        (lambda i, j: i * 10 + j, None, [70]),
        (lambda i, j: [j // 5, 6 - i, j % 5], None, [2, 7, 5]),
        (lambda i, j: (j // 4, i, j % 4), 0, [3, 7, 4]),
        (lambda i, j: (j // 4, i, j % 4), lambda *at: 0.0, [3, 7, 4]),
        (lambda i, j: (i + 1, j), 0.5, [8, 10]),
        (IndexMap.from_func(lambda i, j: (i, j // 2, j % 2)), None, [7, 5, 2]),
    ],
)
@pytest.mark.parametrize(("block", "buffer"), [("B", ("write", 0)), ("C", "B")])
def test_transform_layout_of_a_temporary(index_map, pad_value, shape, block, buffer):
    sch = schedule(original := two_steps())
    sch.transform_layout(block, buffer, index_map, pad_value=pad_value)
    assert integers(written_by(sch, "B").shape) == shape
    if block == "B":
        assert_computes(sch, original, doubled_plus_one)


def test_transform_layout_of_arguments_changes_the_signature_and_fills_the_padding():
    sch = schedule(original := two_steps())
    sch.transform_layout("B", "A", lambda i, j: (j, i))
    sch.transform_layout("C", "C", lambda i, j: (i, j // 4, j % 4), pad_value=-1)
    assert_computes(sch, original, lambda a: np.pad(a.T * 2 + 1, [(0, 0), (0, 2)], constant_values=-1).reshape(7, 3, 4))


def test_transform_layout_by_a_sampled_factor():
    sch = schedule(original := two_steps())
    factor = sch.sample_categorical([2, 5], [0, 1])
    sch.transform_layout("B", "B", lambda i, j: (j // factor, i, j % factor))
    assert integers(written_by(sch, "B").shape) == [2, 7, 5]
    assert_computes(sch, original, doubled_plus_one)


@pytest.mark.parametrize(
    ("index_map", "message"),
    [
        (lambda i, j: (i + j,), "two values of"),
        (lambda i, j: (i, j // 2), "two values of j"),
        (lambda i, j: (i - 1, j), "may be negative"),
        (lambda i: (i,), "takes 1 indices, not 2"),
        (lambda i, j: (i, j // 4, j % 4), "Give a pad_value"),
        (lambda i, j: (i, j + te.var("stray")), "0 sizes named 'stray'"),
        ("ij", "Give a function"),
    ],
)
def test_transform_layout_refuses_maps(index_map, message):
    sch = schedule(two_steps())
    with refused(sch, message):
        sch.transform_layout("B", "B", index_map)


def test_transform_block_layout():
    sch = schedule(original := matmul(6, 10, 12))
    with refused(sch, "mixes spatial and reducing"):
        sch.transform_block_layout("C", lambda i, j, k: (i, j * 12 + k))
    with refused(sch, "leaves gaps"):
        sch.transform_block_layout("C", lambda i, j, k: (i, j // 4, j % 4, k))
    with refused(sch, "would not start with its first term"):
        sch.transform_block_layout("C", lambda i, j, k: (i, j, 11 - k))
    sch.transform_block_layout("C", lambda i, j, k: (k // 4, i * 10 + j, k % 4))
    assert loops_of(sch, "C") == "ax0:3 ax1:60 ax2:4"
    assert_computes(sch, original, np.matmul)


def test_fusing_the_axes_of_a_block_and_of_its_buffers_leaves_plain_indices():
    A = te.placeholder((3, 8), name="A")
    sch = schedule(te.create_prim_func([A, te.compute((3, 8), lambda i, j: A[i, j] + 1, name="B")]))
    for buffer in (("read", 0), ("write", 0)):
        sch.transform_layout("B", buffer, lambda i, j: (i * 8 + j,))
    sch.transform_block_layout("B", lambda i, j: (i * 8 + j,))
    assert "B[v0] = A[v0] + " in sch.mod.script()


def test_reindex_makes_a_window_a_matrix():
    A, W, k = te.placeholder((12,), name="A"), te.placeholder((3,), name="W"), te.reduce_axis((0, 3), "k")
    original = te.create_prim_func([A, W, te.compute((10,), lambda i: te.sum(A[i + k] * W[k], axis=k), name="B")])
    sch = schedule(original)
    sch.reindex("B", ("read", 0))
    sch.reindex("B", ("write", 0))
    assert block_names(sch) == ["A_reindex", "B", "B_reindex"]
    assert integers(written_by(sch, "A_reindex").shape) == [10, 3]
    assert_computes(sch, original, np.correlate)


def test_reindex_needs_one_position():
    A = te.placeholder((12,), name="A")
    sch = schedule(te.create_prim_func([A, te.compute((11,), lambda i: A[i] + A[i + 1], name="B")]))
    with refused(sch, "more than one position"):
        sch.reindex("B", "A")


def test_storage_align_pads_a_stride():
    sch = schedule(original := two_steps())
    sch.storage_align("B", 0, axis=0, factor=8, offset=3)
    assert "77" in str(tenloom.lower(sch.mod))  # Seven rows, each of 8 + 3.
    assert_computes(sch, original, doubled_plus_one)
    with refused(sch, "Use -2 to 1"):
        sch.storage_align("B", 0, 2, 8, 3)
    with refused(sch, "The factor is 0"):
        sch.storage_align("B", 0, 0, 0, 3)
    with refused(sch, "before storage_align"):
        sch.transform_layout("B", "B", lambda i, j: (j, i))


def test_set_scope():
    sch = schedule(original := two_steps())
    sch.set_scope("B", 0, "shared")
    assert written_by(sch, "B").scope == "shared"
    assert_computes(sch, original, doubled_plus_one)
    with refused(sch, "C is an argument"):
        sch.set_scope("C", 0, "shared")


def test_the_layout_of_a_tensor_core_fragment():
    def fragment(i, j):
        return i // 16, j // 16, i % 8 * 4 + j % 8 // 2, j % 16 // 8 * 4 + i % 16 // 8 * 2 + j % 2

    sch = schedule(original := two_steps(32, 16))
    sch.transform_layout("B", "B", fragment)
    sch.transform_block_layout("B", fragment)
    assert (block_names(sch), loops_of(sch, "B")) == (["B", "C"], "ax0:2 ax1:1 ax2:32 ax3:8")
    assert_computes(sch, original, doubled_plus_one)


def test_gaps_may_be_left_unset():
    sch = schedule(original := two_steps())
    sch.transform_layout("B", "B", lambda i, j: (j // 4, i, j % 4), assume_injective_transform=True)
    assert block_names(sch) == ["B", "C"]
    assert_computes(sch, original, doubled_plus_one)
    with refused(sch, "two values of"):
        sch.transform_layout("B", "B", lambda a, b, c: (a + b, c), assume_injective_transform=True)


def test_reindex_refuses_a_write_that_an_inner_block_skips():
    A = te.placeholder((7,), name="A")
    sch = schedule(te.create_prim_func([A, te.compute((7,), lambda i: A[i] + 1, name="B")]))
    sch.split(sch.get_loops("B")[0], [None, 4])
    outer = sch.blockize([sch.get_block("B")])
    with refused(sch, "under a condition"):
        sch.reindex(outer, ("write", 0))


@pytest.mark.parametrize("entries", ["[[0, 0, 8, 3]]", "[[0, 0, 4, 1], [0, 0, 8, 3]]", "[0]", "[[1, 0, 8, 3]]"])
def test_script_may_ask_for_an_alignment_in_an_annotation(entries):
    aligned = schedule(two_steps())
    aligned.storage_align("B", 0, axis=0, factor=8, offset=3)
    store = "B[vi, vj] = A"
    text = two_steps().script().replace(store, f'T.block_attr({{"buffer_dim_align": {entries}}}); {store}')
    sch = schedule(from_source(text))
    if entries.startswith("[[0"):
        assert_structural_equal(sch.mod, aligned.mod)
        return
    with refused(sch, "not in force"):
        sch.storage_align("B", 0, 0, 8, 3)
    with pytest.raises(tir.ScheduleError, match="buffer_dim_align"):
        tenloom.lower(sch.mod)


def test_the_inverse_of_a_map_with_gaps_says_where_they_are():
    index_map = tir.IndexMap.from_func(lambda i: (i // 4, i % 4))
    inverse, is_gap = index_map.non_surjective_inverse([14])
    assert inverse.is_equivalent_to(tir.IndexMap.from_func(lambda a, b: b + 4 * a))
    assert not inverse.is_equivalent_to(index_map)
    points = [dict(zip(inverse.initial_indices, map(tir.const, at), strict=True)) for at in np.ndindex(4, 4)]
    assert [bool(substitute(is_gap, point).value) for point in points] == [False] * 14 + [True] * 2
