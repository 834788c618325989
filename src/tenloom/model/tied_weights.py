"""Lets an embedding lookup read the layout that a GEMM packed, so that tied weights are stored once."""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import rewrite_loads
from tenloom.model.host import Call, Kind
from tenloom.model.kernels import Kernel
from tenloom.relay.inference import is_looked_up
from tenloom.te.affine import AffineRead
from tenloom.te.define import placeholder
from tenloom.te.replacing import replace_stages, with_formula
from tenloom.te.tensor import ComputeOp, Tensor


def _reading_packed(kernel: Kernel, at: int, packing: AffineRead) -> Kernel:
    instance = kernel.instance
    plain = instance.inputs[at]
    packed = placeholder(packing.shape, plain.dtype, plain.name)

    def moved(load: Load) -> Expr:
        return packed(*packing.position_of(load.indices)) if load.source is plain else load

    def stage(op: ComputeOp) -> Tensor | None:
        return (
            with_formula(op, op.formula.map(lambda x: rewrite_loads(x, moved))) if plain in op.input_tensors else None
        )

    inputs = tuple(packed if each is plain else each for each in instance.inputs)
    own = replace(instance, inputs=inputs, outputs=tuple(replace_stages(instance.outputs, stage)))
    return kernel.taking_packed(own, at, packing)


def with_tied_lookups(calls: Sequence[Call], kernels: Sequence[Kernel], kernel_of: Sequence[int]) -> list[Kernel]:
    """Return the kernels, with each lookup in a weight that another kernel packs reading that packing."""
    readers: dict[object, list[tuple[int, int]]] = {}
    for call, number in zip(calls, kernel_of, strict=True):
        for at, value in enumerate(call.inputs):
            if value.storage.kind is Kind.WEIGHT:
                readers.setdefault((value.storage.source, value.type), []).append((number, at))
    result = list(kernels)
    for places in (places for places in readers.values() if len(places) > 1):
        lookups = [(n, at) for n, at in places if is_looked_up(kernels[n].instance, at) and not kernels[n].tuned]
        others = [place for place in places if lookups and place not in lookups][:1]
        packings = [x.packing for n, at in others for x in kernels[n].function()[1] if x.position == at and x.packing]
        for number, at in lookups if packings and packings[0].is_invertible else ():
            if at not in result[number].packed_inputs:
                result[number] = _reading_packed(result[number], at, packings[0])
    return result
