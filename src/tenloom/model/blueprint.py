"""What a compiled model remembers of its making, so that it can be shown. It holds no weights."""

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.model.host import HostProgram, Storage, Value
from tenloom.model.kernels import Kernel

# An input's name, or the number of the layer that makes a value.
Producer = str | int


class Blueprint(NamedTuple):
    """Each layer's kernel and the values that it reads, less constants, and where each output comes from."""

    kernels: tuple[Kernel, ...]
    reads: tuple[tuple[Producer, ...], ...]
    results: tuple[tuple[Producer, ...], ...]

    @staticmethod
    def of(program: HostProgram, kernels: Sequence[Kernel]) -> "Blueprint":
        """Describe a host program, given the kernel of each layer."""
        makers: dict[Storage, Producer] = {port.value.storage: port.name for port in program.inputs}
        makers |= {value.storage: call.layer for call in program.calls for value in call.outputs}

        def sources(values: Sequence[Value]) -> tuple[Producer, ...]:
            return tuple(makers[each] for value in values for each in program.makers(value.storage) if each in makers)

        results = tuple(sources([port.value]) for port in program.outputs)
        return Blueprint(tuple(kernels), tuple(sources(call.inputs) for call in program.calls), results)
