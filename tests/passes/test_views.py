"""Views, and what buffers declare about their layout."""

from dataclasses import replace

import numpy as np
import pytest
from support.programs import small_integers
from support.statements import assert_computes, runners, view, written

import tenloom
from tenloom import te, tir
from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.ir.expr import ZERO, index_const
from tenloom.ir.stmt import Allocate, For, PrimFunc, sequence

buffer = tir.decl_buffer


def loop(var, extent, body):
    return For(var, ZERO, tir.const(extent) if isinstance(extent, int) else extent, body)


def test_views_of_views_drop_dimensions_and_count_flat_indices_in_their_own_shape():
    a, out = buffer((3, 7, 5), name="A"), buffer((3, 6), name="out")
    plane, box = buffer((6, 5), name="plane"), buffer((3, 2), name="box")
    i, j = te.var("i"), te.var("j")
    inner = view(box, plane, [(i, 3), (2, 2)], loop(j, 6, out.vstore([i, j], box[j])))
    function = PrimFunc((a, out), loop(i, 3, view(plane, a, [(i, 1), (1, 6), (0, 5)], inner)))
    data = small_integers(3, 7, 5)
    assert_computes(function, [data], [data[i, 1 + i : 4 + i, 2:4].ravel() for i in range(3)])


def test_variables_get_the_shape_strides_and_offset_of_padded_memory():
    out, rows, step = buffer((3,), "int32"), te.var("rows"), te.var("step")
    padded = replace(buffer((6, 5), name="padded"), alignments=((0, 8, 1),))
    box = buffer((rows, 2), strides=[step, 1], offset_factor=1)
    facts = sequence(out.vstore(at, value) for at, value in enumerate([rows, step, box.elem_offset]))
    whole = sequence([padded.vstore([0, 0], 0), padded.vstore([5, 4], 0)])
    function = PrimFunc((out,), Allocate((padded,), sequence([whole, view(box, padded, [(2, 3), (1, 2)], facts)])))
    assert_computes(function, [], np.int32([3, 9, 19]))


def test_an_argument_is_dense():
    n, m, step = te.var("n"), te.var("m"), te.var("step")
    a, out = buffer((n, m), strides=[step, te.var("unit")], offset_factor=4), buffer((2,), "int32")
    function = PrimFunc((a, out), sequence([out.vstore(0, step), out.vstore(1, a.elem_offset)]))
    assert_computes(function, [small_integers(3, 7)], np.int32([7, 0]))


def test_a_view_stays_put_when_the_memory_that_placed_it_changes():
    at, out, cell = buffer((1,), "int32"), buffer((1,), "int32"), buffer((1,), "int32")
    table = buffer((4,), "int32")
    body = view(cell, table, [(at[0] % 4, 1)], sequence([at.vstore(0, 0), out.vstore(0, cell[0])]))
    assert_computes(PrimFunc((at, table, out), body), [np.int32([2]), np.int32([5, 6, 7, 8])], np.int32([7]))


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"shape": (2, 4), "strides": [4, 1]}, "stride 0 as 4, but it is 8"),
        ({"shape": (2, 3)}, "extent 1 as 3, but it is 4|does not match its region"),
        ({"shape": (2, 4), "offset_factor": 8}, "multiple of 8"),
        ({"shape": (2, 4), "elem_offset": 5}, "offset as 5"),
    ],
)
def test_a_false_declaration_is_refused(declared, complaint):
    a, box, i = buffer((2, 8)), buffer(**declared), te.var("i")
    function = PrimFunc((a,), loop(i, 2, view(box, a, [(0, 2), (i * 4, 4)], box.vstore([0, 0], 1.0))))
    for run in runners(function):
        with pytest.raises(ProgramError, match=complaint):
            run(small_integers(2, 8))


def test_a_declaration_about_sizes_is_checked_on_entry():
    a, box = buffer((2, te.var("n"))), buffer((2, 1), name="box", strides=[4, 1])
    kernel = tenloom.build(PrimFunc((a,), view(box, a, [(0, 2), (0, 1)], box.vstore([1, 0], 9.0))))
    data = np.zeros((2, 4), "float32")
    kernel(data)
    assert data[1, 0] == 9
    with pytest.raises(ArgumentError, match="box declares stride 0 as 4"):
        kernel(np.zeros((2, 5), "float32"))


def test_a_scattered_view_with_no_strides_is_not_passed_by_address():
    a, box = buffer((4, 8)), buffer((2, 2), name="box")
    clear = written(lambda ib: ib.emit(tir.call_extern("", "memset", box.access_ptr("w"), 0, tir.const(16, "int64"))))
    with pytest.raises(ProgramError, match="box is passed by address"):
        tenloom.build(PrimFunc((a,), view(box, a, [(0, 2), (0, 2)], clear.body)))


def test_a_flat_index_skips_the_padding_of_an_allocation():
    out, i = buffer((6,)), te.var("i")
    padded = replace(buffer((2, 3)), alignments=((0, 8, 0),))
    fill = sequence(padded.vstore([at // 3, at % 3], index_const(at)) for at in range(6))
    function = PrimFunc((out,), Allocate((padded,), sequence([fill, loop(i, 6, out.vstore(i, padded[i]))])))
    assert_computes(function, [], np.arange(6, dtype="float32"))
