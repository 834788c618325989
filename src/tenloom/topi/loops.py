"""For operators whose steps depend on one another, and so are written as loops."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.sizes import as_sizes, is_below, volume
from tenloom.topi.stages import Position

# With fewer elements than this, waking the other threads takes longer than the work.
_WORTH_THREADS = 1 << 14


def by_loops(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[Any], str]], write: Callable[..., None]
) -> list[Tensor]:
    """Define tensors, given as (shape, dtype), by `write(builder, *inputs, *outputs)`."""

    def body(ins: Sequence[Any], outs: Sequence[Any]) -> Any:
        builder = IRBuilder()
        write(builder, *map(builder.buffer_ptr, [*ins, *outs]))
        return builder.get()

    each_shape, types = [list(shape) for shape, _ in outputs], [dtype for _, dtype in outputs]
    result = te.extern(each_shape, list(inputs), body, name, types, tag=name)
    return result if isinstance(result, list) else [result]


@contextlib.contextmanager
def positions(builder: IRBuilder, shape: Sequence[Any], work: Any = 0) -> Iterator[Position]:
    """Loop over a shape. `work` is how many elements each position handles, if they are independent."""
    sizes = as_sizes(shape)
    shared = work != 0 and not is_below(volume([*sizes, work]), _WORTH_THREADS)
    widest = next((axis for axis, size in enumerate(sizes) if size != 1), None)
    with contextlib.ExitStack() as stack:
        kinds = ["parallel" if shared and axis == widest else "serial" for axis in range(len(sizes))]
        yield [stack.enter_context(builder.for_range(0, size, f"i{n}", kind=kinds[n])) for n, size in enumerate(sizes)]


def counter(builder: IRBuilder, name: str, start: Any) -> BufferVar:
    """Return a new int64 variable."""
    cell = builder.allocate("int64", [1], name, "local")
    cell[0] = ops.cast("int64", start)
    return cell
