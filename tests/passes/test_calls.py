"""Calls out of kernels, interpreted and compiled."""

import math

import numpy as np
import pytest
from support.programs import small_integers
from support.statements import assert_computes, runners, view, written

import tenloom
from tenloom import te, tir
from tenloom.base.errors import ArgumentError, ProgramError, TenloomError
from tenloom.interp import RaceError, interpret
from tenloom.ir import calls
from tenloom.ir.stmt import Evaluate, PrimFunc
from tenloom.runtime import load_module
from tenloom.runtime.registry import register_func

buffer = tir.decl_buffer

SCALE = """
define i32 @scale(ptr %out, ptr %in, i32 %step, float %by) {
  %wide = sext i32 %step to i64
  %from = getelementptr float, ptr %in, i64 %wide
  %value = load float, ptr %from
  %times = fmul float %value, %by
  %result = fadd float %times, ADDEND
  store float %result, ptr %out
  ret i32 0
}
"""


def elementwise(compute, dtype="float32", kind="serial", size=7):
    def write(ib, a, out):
        with ib.for_range(0, size, kind=kind) as i:
            out[i] = compute(a[i])

    return written(write, buffer((size,), dtype), buffer((size,), dtype))


def effect(call, *params, imports=None):
    def write(ib, *_):
        if imports is not None:
            ib.scope_attr(None, "pragma_import_llvm", imports)
        ib.emit(call)

    return written(write, *params)


def scaling(source, by=2.0):
    a, out = buffer((4,)), buffer((1,))
    call = tir.call_extern("int32", "scale", out.access_ptr("w"), a.access_ptr("r", 1), 2, by)
    return effect(call, a, out, imports=source)


@pytest.mark.parametrize("kind", ["serial", "vectorize", "parallel", "unroll"])
@pytest.mark.parametrize("call", [tir.call_extern, tir.call_pure_extern])
def test_the_math_library(call, kind):
    data = small_integers(7)
    function = elementwise(lambda x: call("float32", "cbrtf", x) + te.sin(x), kind=kind)
    assert_computes(function, [data], np.cbrt(data) + np.sin(data))


def test_a_call_at_the_wrong_types_is_refused():
    for function in (
        elementwise(lambda x: tir.call_extern("float32", "cbrt", x)),
        scaling(SCALE.replace("ADDEND", "1.0"), 2),
    ):
        with pytest.raises(ProgramError, match="but the function is"):
            tenloom.build(function)


def test_a_missing_symbol_is_named():
    for run in runners(elementwise(lambda x: tir.call_extern("float32", "no_such_function", x))):
        with pytest.raises(ProgramError, match="no native function 'no_such_function'"):
            run(small_integers(7), small_integers(7))


def test_imported_ir_is_read_afresh_from_its_file_and_exported(tmp_path):
    path, data = tmp_path / "scale.ll", np.float32([1, 2, 3, 4])
    for addend in (1.0, 5.0):
        path.write_text("\ufeff" + SCALE.replace("ADDEND", str(addend)), encoding="utf-8", newline="\r\n")
        assert_computes(scaling(path), [data], np.float32([8 + addend]))
    tenloom.build(scaling(path)).export_library(tmp_path / "kernel.tar")
    path.unlink()
    out = np.zeros(1, "float32")
    load_module(tmp_path / "kernel.tar")(data, out)
    assert out[0] == 13


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("define nonsense", "not given valid LLVM IR"),
        ("absent.ll", "cannot read absent.ll"),
        ('target triple = "riscv64-linux-gnu"\n', "IR for riscv64"),
        (
            'define void @f() {\n call void asm sideeffect "no such instruction", ""()\n ret void\n}',
            "cannot be compiled",
        ),
    ],
)
def test_bad_imports_are_refused(source, complaint):
    with pytest.raises(ProgramError, match=complaint):
        tenloom.build(scaling(source))


def test_llvm_intrinsics():
    count, data = tir.const(1, "uint32"), np.uint32([0, 1, 2, 255, 2**31, 7, 9])
    zeros = elementwise(lambda x: calls.call_llvm_pure_intrin("uint32", "llvm.ctlz", count, x, False), "uint32")
    assert_computes(zeros, [data], np.uint32([32 - int(x).bit_length() for x in data]))
    with pytest.raises(ProgramError, match="no LLVM intrinsic"):
        calls.call_llvm_intrin("float32", "llvm.x86.sse.rcp.ss", count, 1.0)


def test_an_assertion_stops_the_kernel_with_its_own_words():
    def write(ib, a):
        with ib.for_range(0, 5, kind="vectorize") as i:
            ib.emit(calls.assertion(a[i] < 3, 'too "big" {0} \\00'))

    for run in runners(written(write, buffer((5,)))):
        run(np.zeros(5, "float32"))
        with pytest.raises(TenloomError, match=r'too "big" \{0\} \\00'):
            run(np.arange(5, dtype="float32"))


def test_a_python_function_gets_views_numbers_and_text():
    seen = []

    @register_func("test.fill", override=True)
    def fill(box, *rest):
        seen.append((box, rest))
        box.copyfrom(box.numpy() + 1)

    a, box = buffer((3, 5), "int16"), buffer((2, 2), "int16")
    scalars = -3, 0.5, "é\0", True, tir.const(2**64 - 1, "uint64"), tir.const(1.5, "float16")
    function = PrimFunc((a,), view(box, a, [(1, 2), (2, 2)], Evaluate(tir.call_packed("test.fill", box, *scalars))))
    expected = np.full((3, 5), 77, "int16")
    expected[1:, 2:4] += 1
    assert_computes(function, [], expected)
    for kept, rest in seen:
        assert kept.numpy().tolist() == [[78, 78], [78, 78]]
        assert rest == (-3, 0.5, "é\0", True, 2**64 - 1, 1.5)


def test_arrays_are_not_copied():
    addresses, data, a = [], small_integers(9), buffer((9,))
    register_func("test.where", lambda array: addresses.append(np.asarray(array).ctypes.data), override=True)
    tenloom.build(effect(tir.call_packed("test.where", a), a))(data)
    assert addresses == [data.ctypes.data]


def test_each_call_is_made_where_it_is_written_and_nowhere_else():
    made = []
    register_func("test.next", lambda: made.append(None) or len(made), override=True)

    def write(ib, out):
        following = tir.call_packed("test.next")
        out[0] = following * 10 + following
        with ib.for_range(0, 4) as i:
            with ib.if_scope(te.all(following > 0, i < 1)):
                pass
            out[1] = te.if_then_else(i == 3, following, 0)

    for run in runners(written(write, buffer((2,), "int32"))):
        out = np.zeros(2, "int32")
        made.clear()
        run(out)
        assert out.tolist() == [12, 7]


def test_an_exception_comes_out_of_any_thread():
    @register_func("test.fail", override=True)
    def fail(value):
        if value >= 40:
            raise KeyError(value)
        return int(value) * 2

    function = elementwise(lambda x: tir.call_packed("test.fail", x), "int32", "parallel", 64)
    for run in runners(function):
        with pytest.raises(KeyError):
            run(np.arange(64, dtype="int32"), np.zeros(64, "int32"))
    assert_computes(function, [np.arange(64, dtype="int32") % 40], np.arange(64, dtype="int32") % 40 * 2)


def test_an_unregistered_name_and_an_unusable_result_are_named():
    register_func("test.pi", lambda x: math.pi, override=True)
    for name, complaint in (("test.absent", "no function 'test.absent'"), ("test.pi", "gives an int32")):
        for run in runners(elementwise(lambda x, name=name: tir.call_packed(name, x), "int32")):
            with pytest.raises(ArgumentError, match=complaint):
                run(np.zeros(7, "int32"), np.zeros(7, "int32"))


def test_the_interpreter_sees_races_between_callees():
    def write(ib, a):
        with ib.for_range(1, 3, kind="parallel") as i:
            ib.emit(tir.call_extern("", "memset", a, i, tir.const(4, "int64")))

    with pytest.raises(RaceError):
        interpret(written(write, buffer((1,), "int32")), np.zeros(1, "int32"))
