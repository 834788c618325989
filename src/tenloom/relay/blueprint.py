"""What a compiled model remembers of its making, so that it can be shown. It holds no weights."""

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.relay.kernels import Kernel
from tenloom.relay.steps import Steps, Storage, Value

# An input's name, or the number of the layer that makes a value.
Source = str | int


class Blueprint(NamedTuple):
    """Each layer's kernel and the values that it reads, less constants, and where each output comes from."""

    kernels: tuple[Kernel, ...]
    reads: tuple[tuple[Source, ...], ...]
    results: tuple[Source, ...]

    @staticmethod
    def of(steps: Steps, kernels: Sequence[Kernel]) -> "Blueprint":
        """Describe some steps, given the kernel of each."""
        makers: dict[Storage, Source] = {storage: var.name_hint for var, storage in steps.inputs.items()}
        makers |= {value.storage: number for number, step in enumerate(steps.steps) for value in step.outputs}

        def sources(values: Sequence[Value]) -> tuple[Source, ...]:
            return tuple(makers[value.storage] for value in values if value.storage in makers)

        return Blueprint(tuple(kernels), tuple(sources(step.inputs) for step in steps.steps), sources(steps.results))
