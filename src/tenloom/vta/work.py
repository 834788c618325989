"""Reads one statement as work for the DMA engine, the ALU or the GEMM unit, or says why it is not."""

from dataclasses import dataclass
from typing import NamedTuple

from tenloom.arith.analyzer import negated
from tenloom.base.errors import ScheduleError
from tenloom.base.text import shortened
from tenloom.ir import ops
from tenloom.ir.calls import text_of
from tenloom.ir.expr import CONDITIONALS, FALSE, TRUE, Expr, IntImm, Load, constant_value
from tenloom.ir.stmt import Buffer, Evaluate, Stmt, Store
from tenloom.vta import intrinsics, isa
from tenloom.vta.environment import ALU, DMA_COPY, Environment

_COMMUTATIVE = ("add", "min", "max", "mul")
_ALU_HAS = "The ALU has +, *, min, max, >> and <<, of a block and either another block or a constant."


def refusal(stage: str, what: str, *details: str) -> ScheduleError:
    """Return the error for a stage that the machine cannot run."""
    return ScheduleError.here(f'VTA cannot run stage "{stage}": {what}', *details)


class AluOperation(NamedTuple):
    """One operation of the ALU. Its operand is a read of the accumulator, or else a number."""

    op: str
    operand: Expr


@dataclass(frozen=True, eq=False)
class Copy:
    """`dst = src` where `inside` holds, and zero elsewhere."""

    dst: Load
    src: Load
    inside: Expr = TRUE


@dataclass(frozen=True, eq=False)
class Chain:
    """`dst = head`, and then each step in turn."""

    dst: Load
    head: Expr
    steps: tuple[AluOperation, ...] = ()

    def variants(self) -> list["Chain"]:
        """Return this, and the same with its first two operands exchanged if that is allowed."""
        if not self.steps or self.steps[0].op not in _COMMUTATIVE:
            return [self]
        (op, operand), *rest = self.steps
        return [self, Chain(self.dst, operand, (AluOperation(op, self.head), *rest))]


@dataclass(frozen=True, eq=False)
class Product:
    """`dst += inp @ wgt.T` on whole blocks, given by their first elements. With no operands, `dst = 0`."""

    dst: Load
    operands: tuple[Load, ...]


Work = Copy | Chain | Product


def accesses_of(work: Work) -> list[Load]:
    """Return the element that is written, and then those that are read."""
    if isinstance(work, Chain):
        return [work.dst, *(each for each in (work.head, *(s.operand for s in work.steps)) if isinstance(each, Load))]
    return [work.dst, work.src] if isinstance(work, Copy) else [work.dst, *work.operands]


def _is_operand(expr: Expr) -> bool:
    return isinstance(expr, Load) or not expr.reads


def unchained(value: Expr) -> tuple[Expr, tuple[AluOperation, ...]] | str:
    """Return a value as a first operand and the steps that follow, or else why the ALU cannot compute it."""
    steps: list[AluOperation] = []
    while not _is_operand(value):
        shown = shortened(repr(value), 100)
        if value.op == "sub" and isinstance(value.args[1], IntImm):
            value, step = value.args[0], AluOperation("add", ops.fold(-value.args[1]))
        elif value.op not in isa.ALU_OPERATORS:
            return f"`{shown}` is not an operation of the ALU"
        elif _is_operand(value.args[1]) and (value.args[0].reads or value.op not in _COMMUTATIVE):
            value, step = value.args[0], AluOperation(value.op, value.args[1])
        elif _is_operand(value.args[0]) and value.op in _COMMUTATIVE:
            value, step = value.args[1], AluOperation(value.op, value.args[0])
        else:
            return f"`{shown}` needs its second operand in a stage of its own"
        if isinstance(step.operand, IntImm) and not isa.fits_immediate(step.operand.value):
            return f"the constant {step.operand.value} does not fit the ALU's {isa.IMMEDIATE_BITS}-bit immediate"
        steps.append(step)
    return value, tuple(reversed(steps))


def unpadded(value: Expr) -> tuple[Expr, Expr]:
    """Return what a value is where it is not zero padding, and the condition on indices for that."""
    if value.op in CONDITIONALS and not value.args[0].reads:
        condition, chosen, other = value.args
        if constant_value(chosen) == 0:
            condition, chosen, other = negated(condition), other, chosen
        if constant_value(other) == 0:
            inner, inside = unpadded(chosen)
            return inner, ops.all_of([condition, inside])
    return value, TRUE


def _place(buffer: Buffer, env: Environment) -> str:
    memory = env._memory_of(buffer)
    return "DRAM" if memory is None else f"the {memory.title} buffer"


def _copy(dst: Load, value: Expr, env: Environment) -> Copy:
    stage, memory = dst.source.name, env._memory_of(dst.source)
    if memory is not None and constant_value(value) == 0:
        return Copy(dst, dst, FALSE)  # All that is read of it is padding.
    src, inside = unpadded(value)
    if src.op == "cast":
        src, further = unpadded(src.args[0])
        inside = ops.all_of([inside, further])
    if not isinstance(src, Load) or src.indices[0].reads or dst.indices[0].reads:
        what = f"DMA cannot express `{shortened(repr(value), 100)}`"
        raise refusal(stage, what, "It copies from fixed positions, and pads with zeros. Compute in a stage with alu.")
    origin = env._memory_of(src.source)
    if (memory is None) == (origin is None) or (origin is not None and origin.name != "acc"):
        what = f"DMA cannot copy from {src.source.name} in {_place(src.source, env)} to {_place(dst.source, env)}"
        raise refusal(stage, what, "It loads DRAM into a buffer, and stores the accumulator to DRAM. Use set_scope.")
    if memory is None:
        if inside is not TRUE:
            raise refusal(stage, "DMA cannot pad a store", "Pad when loading.")
        if dst.dtype != env.out_dtype:
            raise refusal(stage, f"it is {dst.dtype}, but a store writes {env.out_dtype}", "Convert it with astype.")
    elif src.dtype != memory.dtype and (memory.name, src.dtype) != ("acc", env.out_dtype):
        raise refusal(stage, f"{src.source.name} is {src.dtype}, but {_place(dst.source, env)} loads {memory.dtype}")
    return Copy(dst, src, inside)


def _chain(dst: Load, value: Expr, env: Environment) -> Chain:
    found = unchained(value)
    if isinstance(found, str):
        raise refusal(dst.source.name, found, _ALU_HAS)
    chain = Chain(dst, *found)
    for access in accesses_of(chain):
        if access.source.scope != env.acc_scope:
            what = f"{access.source.name} is in {_place(access.source, env)}, and the ALU works only in the accumulator"
            raise refusal(dst.source.name, what, f'Give it a stage with the scope "{env.acc_scope}".')
        if access.indices[0].reads:
            raise refusal(
                dst.source.name, f"the ALU cannot use a position in {access.source.name} that depends on data"
            )
    return next((each for each in chain.variants() if each.head is dst), chain)


def _product(blocks: list[Load], env: Environment) -> Product:
    for block, name in zip(blocks, ("acc", "inp", "wgt"), strict=False):
        memory, buffer = env._memories[name], block.source
        if buffer.scope != memory.scope:
            what = f"GEMM needs {buffer.name} in the {memory.title} buffer, but it is in {_place(buffer, env)}"
            raise refusal(blocks[0].source.name, what, f'Give it a stage with the scope "{memory.scope}".')
        if block.indices[0].reads:
            raise refusal(blocks[0].source.name, f"GEMM cannot use a position in {buffer.name} that depends on data")
    return Product(blocks[0], tuple(blocks[1:]))


def callee_of(stmt: Stmt) -> str:
    """Return the name of the native function that a statement calls, or an empty string."""
    return text_of(stmt.value.args[0]) if isinstance(stmt, Evaluate) and stmt.value.op == "call_extern" else ""


def work_of(stmt: Store | Evaluate, pragma: str, env: Environment) -> Work | None:
    """Read a flattened statement that stands under a pragma, or under none. Return None if it is to be skipped."""
    if isinstance(stmt, Evaluate):
        callee = callee_of(stmt)
        if callee.removeprefix(intrinsics.SKIP) not in (intrinsics.RESET, intrinsics.UPDATE):
            raise ScheduleError.here(f"VTA cannot run `{shortened(repr(stmt.value), 100)}` among its instructions")
        blocks = [Load(each.source, each.indices) for each in stmt.value.args[1:] if isinstance(each, Load)]
        return None if callee.startswith(intrinsics.SKIP) else _product(blocks, env)
    dst = Load(stmt.buffer, stmt.indices)
    if pragma == DMA_COPY:
        return _copy(dst, stmt.value, env)
    if pragma == ALU:
        return _chain(dst, stmt.value, env)
    if pragma:
        return None
    raise refusal(
        stmt.buffer.name,
        "nothing says which unit is to run it",
        "Give it the pragma dma_copy or alu, or tensorize it with gemm so that every tile is whole.",
        "A stage for the CPU must be computed at the root, and use no on-chip buffer.",
    )
