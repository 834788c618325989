"""A model's entry functions: one calls its kernels in order, and one works out its sizes."""

from collections.abc import Hashable, Sequence

from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.entry import _Entry as Entry
from tenloom.codegen.llvm.entry import define_kernel
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.polling import poll
from tenloom.ir import ops
from tenloom.ir.call_plan import CallPlan, KernelCall, Place
from tenloom.ir.expr import Expr, Var, index_const
from tenloom.ir.stmt import NOTHING, Buffer, PrimFunc, Requirement, Store, sequence
from tenloom.runtime.signature import ARGUMENT_TYPE, Parameter, Signature


class _Caller:
    def __init__(self, entry: Entry, most_arguments: int) -> None:
        self._builder, self._scope = entry.builder, entry.scope
        self._evaluator = Evaluator(entry.builder, entry.scope)
        self._arguments = entry.builder.alloca(f"[{most_arguments} x {ARGUMENT_TYPE}]", "arguments")
        self._described: dict[Hashable, str] = {}

    def _address(self, place: Place) -> str:
        start = self._scope.buffers[place.block].pointer
        return self._builder.pure(f"getelementptr i8, ptr {start}, i64 {self._evaluator.index(place.offset)}")

    def describe(self, argument: Place | Var) -> str:
        """Return the structure that passes an argument. Equal shapes and equal sizes are stored once."""
        builder = self._builder
        values = argument.shape if isinstance(argument, Place) else (argument,)
        key = tuple(map(id, values))
        if key not in self._described:
            array = self._described[key] = builder.alloca(f"[{max(1, len(values))} x i64]", "sizes")
            for position, value in enumerate(values):
                slot = builder.value(f"getelementptr i64, ptr {array}, i64 {position}")
                builder.do(f"store i64 {self._evaluator.index(value)}, ptr {slot}")
        return self._described[key]

    def call(self, number: int, call: KernelCall, first: Var, last: Var) -> None:
        builder = self._builder
        sizes = [self.describe(argument) for argument in call.arguments]
        wanted = self._evaluator.value(ops.all_of([first <= number, last > number])).ref
        for place, expected in call.guards:
            byte = builder.value(f"load i8, ptr {self._address(place)}")
            wanted = builder.value(f"and i1 {wanted}, {builder.value(f'icmp {_TESTS[expected]} i8 {byte}, 0')}")
        with builder.when(wanted):
            poll(builder, self._scope)
            for position, (argument, stored) in enumerate(zip(call.arguments, sizes, strict=True)):
                # Every target is little-endian, so a narrow scalar is the start of its 64 bits.
                data, rank = (
                    (self._address(argument), len(argument.shape)) if isinstance(argument, Place) else (stored, 0)
                )
                fields = f"ptr {data}", f"ptr {stored}", f"i64 {rank | dtypes.dlpack_code(argument.dtype) << 32}"
                for index, field in enumerate(fields):
                    slot = f"getelementptr {ARGUMENT_TYPE}, ptr {self._arguments}, i64 {position}, i32 {index}"
                    builder.do(f"store {field}, ptr {builder.value(slot)}")
            passed = ("ptr", self._arguments), ("i64", str(len(sizes))), ("ptr", "%context")
            status = builder.call("i32", call.symbol, *passed, pure=False)
            with builder.when(builder.value(f"icmp ne i32 {status}, 0")):
                upper_half = builder.value("getelementptr i32, ptr %context, i64 7")
                builder.do(f"store i32 {number + 1}, ptr {upper_half}")
                builder.do("ret i32 1")
                builder.start(builder.fresh("unreached"))


_TESTS = {True: "ne", False: "eq"}


def _define_run(unit: Unit, plan: CallPlan) -> Signature:
    first, last = Var("first", "int64"), Var("last", "int64")
    buffers = *plan.inputs, *plan.outputs, plan.constants, plan.arena
    written = {*plan.outputs, plan.arena}
    room = Requirement(plan.arena.shape[0] >= plan.arena_bytes, "the arena is too small")
    entry = Entry(unit, PrimFunc((*buffers, first, last), NOTHING, (*plan.requirements, room)))
    entry.read_arguments()
    entry.check_sizes()
    entry.check_overlaps(written, ())
    caller = _Caller(entry, max((len(call.arguments) for call in plan.calls), default=1))
    for number, call in enumerate(plan.calls):
        caller.call(number, call, first, last)
    builder, symbol = entry.builder, "tenloom_model_run"
    builder.do("ret i32 0")
    builder.start(entry.scope.unwind)
    builder.do("ret i32 1")
    builder.finish(f"i32 @{symbol}(ptr %arguments, i64 %count, ptr %context)")
    parameters = [Parameter(each.name, each.dtype, tuple(map(str, each.shape)), each in written) for each in buffers]
    return Signature("run", symbol, (*parameters, *(Parameter(v.name, v.dtype, None, False) for v in (first, last))))


def define_numbers(unit: Unit, plan: CallPlan, name: str, values: Sequence[Expr]) -> Signature:
    """Add a function of a model's inputs that checks their shapes, and writes some sizes into its last argument."""
    result = Buffer(name, (index_const(len(values)),), "int64")
    body = sequence(Store(result, (index_const(position),), value) for position, value in enumerate(values))
    return define_kernel(
        unit, PrimFunc((*plan.inputs, result), body, plan.requirements), name, f"tenloom_model_{name}", ()
    )


def define_sizes(unit: Unit, plan: CallPlan) -> Signature:
    """Add `sizes`."""
    dimensions = [extent for output in plan.outputs for extent in output.shape]
    return define_numbers(
        unit, plan, "sizes", [plan.arena_bytes, *dimensions, *(call.operations for call in plan.calls)]
    )


def define_entry(unit: Unit, plan: CallPlan) -> tuple[Signature, Signature]:
    """Add `run` and `sizes`, as `runtime.program.Program` describes them, to a module."""
    return _define_run(unit, plan), define_sizes(unit, plan)
