"""The primitives that place stages and add stages."""

import itertools

import numpy as np
import pytest
from support.programs import matmul, small_integers
from support.schedules import assert_gives, start

import tenloom
from tenloom import te

IMAGE, LEFT, RIGHT = small_integers(11, 13), small_integers(7, 11), small_integers(11, 13)
DOUBLED = IMAGE * 2
ROWS = DOUBLED[:, :-2] + DOUBLED[:, 2:]
BLURRED = ROWS[:-2] - ROWS[2:]


def blur(rows=11, columns=13):
    image = te.placeholder((rows, columns), name="image")
    doubled = te.compute(image.shape, lambda y, x: image[y, x] * 2, "doubled")
    across = te.compute((rows, columns - 2), lambda y, x: doubled[y, x] + doubled[y, x + 2], "across")
    out = te.compute((rows - 2, columns - 2), lambda y, x: across[y, x] - across[y + 2, x], "out")
    return start(out), image, doubled, across, out


@pytest.mark.parametrize(("loop", "size"), [(0, 66), (1, 24), (2, 12), (3, 3)])
def test_compute_at_shrinks_a_stage_to_what_is_read(loop, size):
    s, image, doubled, across, out = blur()
    s[across].compute_at(s[out], s[out].tile(*out.op.axis, 4, 4)[loop])
    s[doubled].compute_inline()
    text = assert_gives(s, [image, out], [IMAGE], BLURRED)
    assert f"across = T.alloc_buffer([{size}]" in text and "doubled" not in text


def test_compute_at_a_later_stage_and_a_fused_loop():
    s, image, doubled, across, out = blur(te.var("rows"), te.var("columns"))
    outer, inner = s[out].split(s[out].fuse(*out.op.axis), 7)
    s[across].compute_at(s[out], inner)
    s[doubled].compute_at(s[out], outer)
    assert (s[doubled].attach_stage, s[doubled].attach_ivar.name) == (s[out], outer.name)
    assert_gives(s, [image, out], [IMAGE], BLURRED)


def test_compute_root_undoes_a_placement():
    s, image, doubled, across, out = blur()
    plain = str(tenloom.lower(s, [image, out]))
    s[across].compute_at(s[out], out.op.axis[0])
    s[doubled].compute_inline()
    s[across].compute_root()
    s[doubled].compute_root()
    assert str(tenloom.lower(s, [image, out])) == plain


def test_a_group_is_placed_as_one():
    s, image, doubled, across, out = blur()
    group = s.create_group(outputs=across, inputs=image)
    group.compute_at(s[out], out.op.axis[0])
    assert (s[doubled].group, group.num_child_stages, s.groups) == (group, 2, [group])
    assert "doubled = T.alloc_buffer([39]" in assert_gives(s, [image, out], [IMAGE], BLURRED)


@pytest.mark.parametrize(("inline", "stored"), [(te.inline_injective, 0), (te.inline_elementwise, 1)])
def test_automatic_inlining(inline, stored):
    s, image, _, _, out = blur()
    inline(s)
    assert assert_gives(s, [image, out], [IMAGE], BLURRED).count("alloc_buffer") == stored
    assert [tensor.name for tensor in s.normalize()[out].op.input_tensors] == ["across" if stored else "image"]
    assert [tensor.name for tensor in s[out].op.input_tensors] == ["across"]


def test_an_inlined_argument_is_still_written():
    s, image, doubled, _, out = blur()
    s[doubled].compute_inline()
    assert_gives(s, [image, doubled, out], [IMAGE], DOUBLED, BLURRED)


def test_stages_nested_deeply_get_all_that_an_outer_producer_gives_and_no_more():
    chain = [te.placeholder((23,), name="A")]
    for length in range(22, 10, -1):
        chain.append(te.compute((length,), lambda i: chain[-1][i] - chain[-1][i + 1], f"T{length}"))
    s, out = start(chain[-1]), chain[-1]
    outer = {tensor: s[tensor].split(tensor.op.axis[0], 5)[0] for tensor in chain[1:]}
    for tensor, reader in itertools.pairwise(chain[2:]):
        s[tensor].compute_at(s[reader], outer[reader])
    s[chain[1]].compute_at(s[out], outer[out])
    data = small_integers(23)
    tenloom.build(s, [chain[0], out])(data, result := np.zeros(11, "float32"))
    np.testing.assert_array_equal(result, np.diff(data, 12))


@pytest.mark.parametrize("nested", [False, True])
def test_a_long_chain_needs_no_deep_python_stack(nested):
    chain = [te.placeholder((3,), "int32")]
    for _ in range(400):
        chain.append(te.compute((3,), lambda i: chain[-1][i] + 1))
    s = start(chain[-1])
    for tensor, reader in itertools.pairwise(chain[1:]):
        s[tensor].compute_at(s[reader], reader.op.axis[0]) if nested else s[tensor].compute_inline()
    assert_gives(s, [chain[0], chain[-1]], [np.arange(3, dtype="int32")], np.arange(400, 403))


@pytest.mark.parametrize("sizes", [(7, 13, 11), tuple(map(te.var, "mnk"))], ids=["constant", "symbolic"])
def test_caches(sizes):
    a, b, c = args = matmul(*sizes)
    s = start(c)
    total = s.cache_write(c, "local")
    copy = s.cache_read(b, "shared", [total])
    assert (total.name, copy.name, s[total].op.axis[0].name, s[c].op.reduce_axis) == ("C.local", "B.shared", "i.c", [])
    assert s[c].op is not c.op and [stage.name for stage in s.stages] == ["A", "B", "B.shared", "C.local", "C"]
    s[total].compute_at(s[c], s[c].tile(*c.op.axis, 2, 4)[1])
    s[copy].compute_at(s[total], s[total].split(s[total].op.reduce_axis[0], 3)[0])
    s[s.cache_read(a, "global", total)].set_scope("local")
    text = assert_gives(s, args, [LEFT, RIGHT], LEFT @ RIGHT)
    assert 'C_local = T.alloc_buffer([8], "float32", scope="local")' in text and "B_shared = T.alloc_buffer([3]" in text


@pytest.mark.parametrize("padded", [False, True])
def test_packing(padded):
    _, b, c = args = matmul(7, 13, 11)
    s = start(c)
    outer, inner = s[c].split(c.op.axis[1], 8)
    s[c].reorder(outer, c.op.axis[0], inner)
    tiles = s.cache_write(c, "global")
    panel, _, lane = s[tiles].op.axis
    packed = s.cache_operand(tiles, b, [panel, s[tiles].op.reduce_axis[0], lane])
    assert ([*map(int, tiles.shape)], [*map(int, packed.shape)]) == ([2, 7, 8], [2, 11, 8])
    if padded:
        s.pad_tiles(packed, s[packed].op.axis[2])
        s.pad_tiles(tiles, lane)
    s.cache_read(packed, "local", [tiles])
    assert ("T.min" in assert_gives(s, args, [LEFT, RIGHT], LEFT @ RIGHT)) != padded


def test_a_tiled_cache_reads_at_simple_positions():
    a = te.placeholder((16,), name="A")
    b = te.compute((16,), lambda i: a[i // 8 * 8], "B")
    s = start(b)
    s[b].split(b.op.axis[0], 8)
    assert str(s[s.cache_write(b, "local")].op.body) == "[A[i_outer_c * 8]]"


@pytest.mark.parametrize(
    ("part", "factor_axis", "shape"), [(0, 0, [3, 7, 13]), (1, 1, [7, 4, 13]), (1, -1, [7, 13, 4])]
)
def test_rfactor(part, factor_axis, shape):
    _, _, c = args = matmul(7, 13, 11)
    s = start(c)
    partial = s.rfactor(c, s[c].split(c.op.reduce_axis[0], 4)[part], factor_axis)
    assert (partial.name, [*map(int, partial.shape)], len(s[c].op.reduce_axis)) == ("C.rf", shape, 1)
    s[partial].parallel(s[partial].op.axis[factor_axis])
    assert_gives(s, args, [LEFT, RIGHT], LEFT @ RIGHT)


def test_rfactor_applies_a_condition_and_a_start_once():
    a, k = te.placeholder((11, 13), name="A"), te.reduce_axis((2, 13), "k")
    b = te.compute((11,), lambda i: te.sum(a[i, k], axis=k, where=k % 3 == 0, init=100.0), "B")
    s = start(b)
    s.rfactor(b, s[b].split(k, 4)[1])
    assert_gives(s, [a, b], [IMAGE], IMAGE[:, 3::3].sum(1) + 100)


def test_use_reciprocal():
    a, b = te.placeholder((5,), name="A"), te.placeholder((5,), name="B")
    c = te.compute((5,), lambda i: a[i] / b[i], "C")
    s = start(c)
    s.use_reciprocal(c)
    above, below = np.float32([1, -7, 1e-38, 3e38, 0]), np.float32([3, 49, 1e-40, 2e38, -1])
    assert "T.float32(1.0) /" in assert_gives(s, [a, b, c], [above, below], above / below)


@pytest.mark.parametrize("rows", [2, 5])
def test_a_tile_of_a_fused_loop_whose_extents_are_sums(rows):
    a, data = te.placeholder((te.var("n"), te.var("m"), 3), name="A"), small_integers(3, rows, 3)
    b = te.compute((a.shape[0], a.shape[1] - 2, 3), lambda i, j, k: a[i, j + 2, k] * 2, "B")
    s = start(b)
    s[b].split(s[b].fuse(*b.op.axis), 2)
    tiles = s.cache_write(b, "local")
    s[tiles].compute_at(s[b], s[b].split(s[b].fuse(*b.op.axis), 2)[0])
    assert "B_local = T.alloc_buffer([2]" in assert_gives(s, [a, b], [data], data[:, 2:] * 2)


def test_a_packed_operand_of_a_masked_sum_tests_its_mask_only_inside_the_tensor():
    image, k = te.placeholder((11, 13), name="image"), te.reduce_axis((0, 11), "k")
    total = te.compute((13,), lambda i: te.sum(image[k, i], axis=k, where=image[k, i] > 0), "total")
    s = start(total)
    s[total].split(total.op.axis[0], 4)
    s[s.cache_operand(s[total], image, [total.op.axis[0], k])].compute_at(s[total], k)
    assert_gives(s, [image, total], [IMAGE], IMAGE.clip(0).sum(0))
