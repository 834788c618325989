"""From an ATen graph to a graph function."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tenloom import relay
from tenloom.frontend.options import DEFAULT_OPTIONS, ImportOptions
from tenloom.frontend.pytorch.aten.graph import Import, refuse_inputs
from tenloom.frontend.pytorch.aten.node import traced
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC, as_tensor
from tenloom.frontend.pytorch.aten.tensors import dtype_name
from tenloom.ir.expr import Expr, SizeVar


def _as_result(value: Any) -> relay.Expr:
    if isinstance(value, relay.Expr):
        return value
    is_bool = isinstance(value, bool) or (isinstance(value, Expr) and value.dtype == "bool")
    return as_tensor(value, "bool" if is_bool else "float64" if isinstance(value, float) else "int64")


def function_of(
    made: Import, params: Sequence[relay.Var], results: Mapping[str, Any], attrs: Mapping[str, Any] | None = None
) -> relay.Function:
    """Return the function of some converted results, by their names. A number becomes a tensor of no dimensions."""
    randomness, attrs = made.randomness, dict(attrs or {})
    named = {**{name: _as_result(value) for name, value in results.items()}, **randomness.next_counters}
    state = {**attrs.get("state", {}), **randomness.attrs.get("state", {})}
    attrs |= {"output_names": tuple(named), **randomness.attrs, **({"state": state} if state else {})}
    return relay.Function(
        [*params, *randomness.counters.values()],
        next(iter(named.values())) if len(named) == 1 else relay.Tuple(named.values()),
        attrs=attrs,
        requirements=made.sizes.requirements,
        definitions=made.sizes.definitions,
    )


def _symbolic_size(size: Any, sizes: dict[Any, SizeVar]) -> Any:
    expr = size.node.expr if isinstance(size, torch.SymInt) else None
    if expr is None or expr.is_Number:
        return int(size if expr is None else expr)
    return sizes.setdefault(expr, SizeVar(str(expr) if expr.is_Symbol else f"size{len(sizes)}", "int64"))


def read_number(made: Import, name: str, example: Any) -> tuple[relay.Var, Any]:
    """Return the input that holds a symbolic number, and the number."""
    dtype = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}[type(example)]
    variable = relay.var(name, shape=(), dtype=dtype)
    if dtype == "float64":
        return variable, variable
    (size,) = made.reader.read(variable, signed=dtype == "int64" and not example.node.expr.is_nonnegative)
    for symbol in example.node.expr.free_symbols if dtype == "bool" else ():
        made.symbols.define(symbol, size)
    return variable, size != 0 if dtype == "bool" else made.symbols.agreed(example, size)


def from_aten(
    module: torch.fx.GraphModule,
    constants: Mapping[str, torch.Tensor] | None = None,
    options: ImportOptions = DEFAULT_OPTIONS,
) -> relay.Function:
    """Import a functional ATen graph whose nodes have their traced values in `meta["val"]`.

    `constants` are the weights, by the names of their placeholders. They are not copied, so they must not change
    until the function is built. The other placeholders are the inputs, in order and under their own names. A symbolic
    number is an input of no dimensions (int64, float64 or bool), unless the shapes of the tensors give it, and a
    plain number is none. The outputs are flat, with numbers as such tensors, and with each None left out.
    """
    made, constants, placeholders = Import(options), constants or {}, module.graph.find_nodes(op="placeholder")
    sizes: dict[Any, SizeVar] = {}
    values: dict[str, Any] = {}
    variables: dict[str, relay.Var] = {}
    refuse_inputs(module)
    for fx in placeholders:
        if fx.name in constants:
            values[fx.name] = made.constant(constants[fx.name])
        elif isinstance(example := traced(fx), torch.Tensor):
            shape = [_symbolic_size(size, sizes) for size in example.shape]
            values[fx.name] = variables[fx.name] = relay.var(fx.name, shape=shape, dtype=dtype_name(example.dtype))
    made.sizes.inputs.update(sizes.values())
    given = {expr for expr in sizes if expr.is_Symbol}
    for expr in given:
        made.symbols.define(expr, sizes[expr])
    for fx in placeholders:
        if isinstance(example := traced(fx), SYMBOLIC) and not example.node.expr.free_symbols <= given:
            variables[fx.name], values[fx.name] = read_number(made, fx.name, example)
    results = pytree.tree_leaves(made.run(module, [values.get(fx.name) for fx in placeholders]))
    named = {f"output{at}": each for at, each in enumerate(each for each in results if each is not None)}
    return function_of(made, [variables[fx.name] for fx in placeholders if fx.name in variables], named)
