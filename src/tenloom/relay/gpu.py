"""What differs when a model is compiled for a GPU: the runtime makes the calls, and the CPU's code only sizes them."""

from collections.abc import Sequence

from tenloom.base.context import PassContext
from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.program import define_numbers, define_sizes
from tenloom.ir.call_plan import CallPlan, KernelCall, Place
from tenloom.ir.expr import Expr, Var
from tenloom.runtime.program import DeviceCall, DevicePlan, Operand
from tenloom.runtime.signature import Signature
from tenloom.target.machine import Machine

# OpenCL starts a buffer inside another only at a multiple of the device's own figure, which is at most this.
ALIGNMENT = 512

# Winograd's transforms would be launches of their own, each a trip through memory. No rule fuses them on a GPU.
# In C they would take several times the RAM and the flash.
_UNSUITABLE_PASSES = ("Winograd",)


def skipped_passes(machine: Machine) -> list[str]:
    """Return the graph passes that a GPU or plain C does without, unless the `PassContext` requires them."""
    return [
        name
        for name in _UNSUITABLE_PASSES
        if (machine.gpu or machine.is_plain_c) and name not in PassContext.current().required_pass
    ]


def _arguments(call: KernelCall) -> list[Place | Var]:
    return [*call.arguments, *(flag for flag, _ in call.guards)]


def _numbers(argument: Place | Var) -> Sequence[Expr]:
    return (argument.offset, *argument.shape) if isinstance(argument, Place) else (argument,)


def define_device_entry(unit: Unit, plan: CallPlan, kind: str) -> tuple[tuple[Signature, Signature], DevicePlan]:
    """Add `places` and `sizes`, as `runtime.program.Program` describes them, to a module. Also list the calls."""
    blocks = {block: at for at, block in enumerate((*plan.inputs, *plan.outputs, plan.constants, plan.arena))}

    def operand(argument: Place | Var) -> Operand:
        if isinstance(argument, Place):
            return Operand(blocks[argument.block], argument.dtype, len(argument.shape))
        return Operand(None, argument.dtype, 0)

    calls = tuple(
        DeviceCall(tuple(map(operand, call.arguments)), tuple((operand(flag), side) for flag, side in call.guards))
        for call in plan.calls
    )
    numbers = [number for call in plan.calls for each in _arguments(call) for number in _numbers(each)]
    return (define_numbers(unit, plan, "places", numbers), define_sizes(unit, plan)), DevicePlan(kind, calls)
