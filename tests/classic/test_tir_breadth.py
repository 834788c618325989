"""The further classic names of TensorIR: constructors, script forms, analyses, `arith` and broadcasting."""

import numpy as np
import pytest
from support.blocks import matmul, two_steps

import tenloom.classic  # noqa: F401

# isort: split
import tvm
from tvm import arith, te, tir
from tvm.script import ir as I
from tvm.script import tir as T

RANDOM = np.random.default_rng(0)


def test_a_function_is_walked_by_the_classic_members():
    function = two_steps()
    sch = tir.Schedule(function, enable_check=True)
    root = function.body.block
    assert [(each.name, each.scope()) for each in root.alloc_buffers] == [("B", "global")]
    realize = matmul().body.block.body.body.body.body
    assert isinstance(realize, tir.BlockRealize)
    assert [str(each) for each in realize.iter_values] == ["i", "j", "k"]
    sch.annotate("B", "tiles", [2, "x"])
    tiles = sch.get(sch.get_block("B")).annotations["tiles"]
    assert (tiles[0].value, tiles[1]) == (2, "x")
    assert sch.func_working_on == sch.mod.get_global_var("main")
    with pytest.raises(tvm.TVMError, match="always checked"):
        tir.Schedule(function, enable_check=False)


def test_a_block_is_built_from_its_constructors():
    out, i = tir.decl_buffer((5,), "int32"), tir.Var("i", "int32")
    axis = tir.IterVar((0, 5), "v", tir.IterVar.DataPar)
    cell = tir.BufferRegion(out, [tvm.ir.Range.from_min_extent(axis.var, 1)])
    block = tir.Block([axis], [], [cell], "squares", tir.BufferStore(out, axis.var * axis.var, [axis.var]))
    function = tir.PrimFunc([out], tir.For(i, 0, 5, tir.ForKind.SERIAL, tir.BlockRealize([4 - i], i != 1, block)))
    result = np.full(5, -1, "int32")
    tvm.build(function)(result)
    assert list(result) == [0, 1, 4, -1, 16]
    assert tir.analysis.verify_well_formed(function)
    assert not tir.analysis.verify_well_formed(tir.PrimFunc([out], block), assert_mode=False)
    assert [each.name for each in tir.analysis.undefined_vars(function.body.body)] == ["i"]
    assert not tir.analysis.is_pure_function(function)
    reads, writes = tir.analysis.get_block_read_write_region(block, {out.data: out})
    tvm.ir.assert_structural_equal([reads, writes], [[], [cell]])


def test_an_index_map_rearranges_an_array_and_has_an_inverse():
    tiled = tir.IndexMap.from_func(lambda i, j: [j // 4, i, j % 4], index_dtype="int32")
    array = RANDOM.random((3, 8), "float32")
    np.testing.assert_array_equal(tiled.map_ndarray(tvm.nd.array(array)).numpy(), array.reshape(3, 2, 4).swapaxes(0, 1))
    expected = tir.IndexMap.from_func(lambda a, b, c: [b, a * 4 + c])
    assert tiled.inverse([tvm.ir.Range(3), 8]).is_equivalent_to(expected)
    assert not tvm.ir.structural_equal(expected, tir.IndexMap.from_func(lambda a, b, c: [a, b * 4 + c]))
    assert tvm.ir.structural_equal(expected, tir.IndexMap.from_func(lambda x, y, z: [y, x * 4 + z]))
    tir.Schedule(two_steps()).transform_layout("B", "B", tiled, pad_value=tir.undef())


@pytest.mark.parametrize("instructions", ["vpdpbusd", "pmadd"])
def test_machine_instructions_in_an_intrinsic_have_their_meaning(instructions):
    @T.prim_func
    def dot(A: T.Buffer((4,), "uint8"), B: T.Buffer((16, 4), "int8"), C: T.Buffer((16,), "int32")):
        words = T.broadcast(T.reinterpret(A.vload([0], "uint8x4"), dtype="int32"), 16)
        if instructions == "vpdpbusd":
            name = T.llvm_lookup_intrinsic_id("llvm.x86.avx512.vpdpbusd.512")
            others = T.reinterpret(B.vload([0, 0], "int8x64"), dtype="int32x16")
            C[0:16] = T.call_llvm_pure_intrin(name, T.uint32(3), C[0:16], words, others, dtype="int32x16")
        else:
            first, second = T.meta_var(("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"))
            pairs = T.call_llvm_pure_intrin("int16x32", first, 2, words, B.vload([0, 0], "int8x64"))
            C[0:16] += T.call_llvm_pure_intrin("int32x16", second, 2, pairs, T.int16x32(1))

    a, b = np.uint8([255, 254, 3, 200]), RANDOM.integers(-128, 128, (16, 4), "int8")
    c = np.arange(16, dtype="int32")
    pairs = (a.astype("int32") * b).reshape(16, 2, 2).sum(2)
    assert abs(pairs).max() > 2**15
    expected = c + (pairs if instructions == "vpdpbusd" else pairs.clip(-(2**15), 2**15 - 1)).sum(1)
    tvm.build(dot)(a, b, c)
    np.testing.assert_array_equal(c, expected)


def test_older_forms_of_script():
    @I.ir_module
    class Module:
        I.module_attrs({"version": 3})

        @T.prim_func
        def main(a: T.handle, X: T.Buffer((4,), "int8")) -> T.void:
            A = T.match_buffer(a, (2, 4), "int32", strides=("rows", "columns"), axis_separators=[1])
            second: T.handle("int32") = T.address_of(A[0, 0])
            for i in T.range(4):
                A[1, i] = T.dp4a(X[0:4], X[0:4], T.BufferLoad(A, [0, i])) + A.strides[0]
            T.prefetch(X, [T.Range(0, 4)])
            T.evaluate(T.call_pure_extern("int32", "strlen", second))

    a = np.int32([[1, 2, 3, 4], [0, 0, 0, 0]])
    tvm.build(Module)(a, np.int8([-128, 2, 3, 1]))
    assert list(a[1] - a[0]) == [128 * 128 + 14 + 4] * 4
    assert Module.attrs["version"] == 3
    with pytest.raises(tvm.TVMError, match="WMMA intrinsics"):
        T.ptx_ldmatrix()


def test_an_address_inside_a_buffer_can_be_given_a_shape():
    function = tvm.script.from_source("""
from tvm.script import tir as T
@T.prim_func
def main(A: T.Buffer((3, 4), "int32")):
    row: T.handle("int32") = T.address_of(A[1, 2])
    B = T.decl_buffer((2, 2), "int32", data=row)
    B[1, 0] = 7 + T.undef()
""")
    a = np.zeros((3, 4), "int32")
    tvm.build(function)(a)
    assert np.argwhere(a == 7).tolist() == [[2, 0]]


@pytest.mark.parametrize("buffer_type", ["auto_broadcast", None, "default"])
def test_a_dimension_of_one_is_broadcast_unless_the_buffer_says_otherwise(buffer_type):
    A, B = (te.placeholder((te.size_var("m"), te.size_var("n")), name=name) for name in "AB")
    C = te.compute((te.size_var("rows"), te.size_var("columns")), lambda i, j: A[i, j] - B[i, j])
    binds = buffer_type and {each: tir.decl_buffer(each.shape, buffer_type=buffer_type) for each in (A, B)}
    s = te.create_schedule(C.op)
    s.cache_read(B, "local", [C])
    s[C].vectorize(s[C].split(C.op.axis[1], 4)[1])
    function = tvm.build(s, [A, B, C], binds=binds)
    a, b, c = RANDOM.random((1, 7), "float32"), RANDOM.random((3, 1), "float32"), np.empty((3, 7), "float32")
    with pytest.raises(tvm.TVMError, match="stay inside"):
        function(a, np.ones((2, 7), "float32"), c)
    if buffer_type == "default":
        with pytest.raises(tvm.TVMError, match="stay inside"):
            function(a, b, c)
    else:
        function(a, b, c)
        np.testing.assert_array_equal(c, a - b)


def test_bounds_are_inferred_where_a_stage_is_computed():
    A = te.compute((20,), lambda i: i, name="A", attrs={"level": 2})
    B = te.compute((18,), lambda i: A[i] + A[i + 2], name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], 6)
    s[A].compute_at(s[B], outer)
    bounds = te.schedule.InferBound(s)
    assert [bounds[axis].extent.value for axis in (A.op.axis[0], outer, inner)] == [8, 3, 6]
    assert tvm.ir.load_json(tvm.ir.save_json(A)).op.attrs["level"] == A.op.attrs["level"].value == 2


def test_the_analyzer_gives_intervals_and_remainders():
    x, y, n = te.var("x"), te.var("y"), te.size_var("n")
    analyzer = arith.Analyzer()
    assert tuple(analyzer.modular_set(x * 12 - y * 8 - 3)) == (4, 1)
    span = analyzer.int_set(10 - x * 2 + y, {x: arith.IntervalSet(0, n)})
    assert analyzer.can_prove_equal(span.min_value, 10 - n * 2 + y)
    assert analyzer.can_prove_equal(span.max_value, 10 + y)
    assert list(map(str, arith.detect_linear_equation(x * n + y * 3 + 7, [x, y]))) == ["n", "3", "7"]
    assert arith.detect_linear_equation(x * y, [x, y]) == arith.detect_linear_equation(x // 2, [x]) == []
    analyzer.update(x, arith.ConstIntBound(0, 3))
    with pytest.raises(tvm.TVMError, match="other bounds"):
        analyzer.update(x, arith.ConstIntBound(5, 9))
    analyzer.update(x, arith.ConstIntBound(5, arith.ConstIntBound.POS_INF), override=True)
    assert analyzer.const_int_bound(x + 1) == arith.ConstIntBound(6, arith.ConstIntBound.POS_INF)


def test_simplify_drops_what_the_loops_decide():
    @T.prim_func
    def before(A: T.Buffer((8,), "int32")):
        for i in range(8):
            if i < 8:
                A[i % 8] = i // 8

    @T.prim_func
    def after(A: T.Buffer((8,), "int32")):
        for i in range(8):
            A[i] = 0

    tvm.ir.assert_structural_equal(tir.transform.Simplify()(tvm.IRModule({"main": before}))["main"], after)


def test_inexact_regions_and_evaluated_vectors_build():
    @T.prim_func
    def shifted(A: T.Buffer((4,), "float32"), B: T.Buffer((3,), "float32")):
        T.evaluate(A[0:3] > 5)
        for i in range(3):
            with T.block("B"):
                vi = T.axis.spatial(3, i)
                T.reads(A[vi])
                B[vi] = T.exp(A[vi + 1])

    b = np.empty(3, "float32")
    tvm.build(shifted)(np.float32([9, 0, 1, 2]), b)
    np.testing.assert_allclose(b, np.exp([0, 1, 2]), rtol=1e-6)
    call = shifted.body[1].body.body.value
    assert call.op.same_as(tvm.ir.Op.get("tir.exp"))
    assert not call.op.same_as(tvm.ir.Op.get("tir.log"))
