"""`tvm.testing.aot`: the results that a model on a board is compared with."""

from collections.abc import Mapping
from typing import Any

from tenloom.classic.tvm.contrib.graph_executor import GraphModule
from tenloom.classic.tvm.relay.build_module import build
from tenloom.runtime import device

__all__ = ["generate_ref_data"]


def generate_ref_data(
    mod: Any, input_data: Mapping[str, Any], params: Mapping[str, Any] | None = None, target: Any = "llvm"
) -> dict[str, Any]:
    """Build and run a graph. The results have its `output_tensor_names`, or else `output`, numbered if several."""
    library = build(mod, target, params=params)
    executor = GraphModule(library.create(device(library.target[0])))
    executor.run(**input_data)
    return {name: executor.get_output(position).numpy() for position, name in enumerate(library.output_names)}
