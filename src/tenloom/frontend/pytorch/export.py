"""Exports a module to ONNX, with the sizes left symbolic that the caller names."""

import contextlib
import importlib.util
import inspect
import itertools
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from tenloom import relay
from tenloom.base.errors import TenloomError
from tenloom.frontend.errors import UnsupportedError, bad_argument
from tenloom.frontend.onnx import from_onnx
from tenloom.frontend.options import DEFAULT_OPTIONS, ByName, ImportOptions
from tenloom.frontend.pytorch.eager import EagerCall
from tenloom.frontend.pytorch.guards import Guards, watching_branches
from tenloom.frontend.pytorch.trials import Axis, Trials, state_refusal
from tenloom.ir.expr import Var

# What a symbolic size is in an example that is made up. The exporter takes a size of 0 or 1 to be fixed.
_EXAMPLE_BATCH, _EXAMPLE_SIZE = 2, 64


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, str | Var)


def _axes_by_symbol(shapes: Mapping[str, Any]) -> list[list[Axis]]:
    groups: dict[Any, list[Axis]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if _is_symbolic(size):
                groups.setdefault(size, []).append((name, axis))
    return list(groups.values())


def _parameter_names(module: Any) -> list[str]:
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name for argument in module.forward.schema.arguments[1:]]
    parameters = inspect.signature(module.forward).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _made_up(module: Any, name: str, shape: Any) -> torch.Tensor:
    """Return an example of a shape, with the dtype of the module's weights."""
    if not np.iterable(shape) or isinstance(shape, str) or any(size is None for size in shape):
        raise bad_argument(
            f"{shape!r}, given for {name!r}, is not a whole shape", "Give each size, or example_inputs=."
        )
    usual = itertools.chain([_EXAMPLE_BATCH], itertools.repeat(_EXAMPLE_SIZE))
    sizes = [other if _is_symbolic(size) else int(size) for size, other in zip(shape, usual, strict=False)]
    dtypes = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return torch.zeros(sizes, dtype=next(dtypes, torch.float32))


def _arguments(module: Any, examples: Any, shapes: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the examples, in the order that they are given, by the names of the model's inputs."""
    if examples is None:
        if not shapes and _parameter_names(module):
            raise bad_argument("a PyTorch module does not say what its inputs are", "Give example_inputs= or shapes=.")
        return {name: _made_up(module, name, shape) for name, shape in shapes.items()}
    if not isinstance(examples, Mapping):
        given = examples if isinstance(examples, tuple | list) else [examples]
        names = names or _parameter_names(module)
        examples = {names[n] if n < len(names) else f"input{n}": each for n, each in enumerate(given)}
    # Copies, since the exporter takes one tensor that is given twice to be one input.
    return {
        name: torch.asarray(each, copy=True, requires_grad=False)
        if isinstance(each, np.ndarray | torch.Tensor)
        else each
        for name, each in examples.items()
    }


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Put a module in evaluation mode for a while."""
    training = [each for each in module.modules() if getattr(each, "training", False)]
    module.eval()
    try:
        yield
    finally:
        for each in training:
            each.training = True


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Keep back the exporter's notes on its own internals, and pass on why it fails."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        # Without gradients, some layers take shortcuts that cannot be exported.
        with warnings.catch_warnings(), torch.enable_grad():
            for category in (DeprecationWarning, FutureWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            yield
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()[:6]
        raise UnsupportedError.here("PyTorch cannot export this module", *cause) from error
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _keep_infinities(nodes: Iterable[onnx.NodeProto]) -> None:
    """Turn each `Clip` with one limit into `Max` or `Min`. ONNX's other limit is finite, and PyTorch has none."""
    for node in nodes:
        for attribute in node.attribute:
            _keep_infinities(attribute.g.node)
        if node.op_type == "Clip" and not node.domain and not node.attribute:
            x, low, high = [*node.input, "", ""][:3]
            if bool(low) != bool(high):
                node.op_type, node.input[:] = "Max" if low else "Min", [x, low or high]


class Export:
    """A module as ONNX, and the sizes for which that is what the module computes."""

    def __init__(self, module: Any, example_inputs: Any, shapes: ByName, names: Sequence[str] = ()) -> None:
        if not isinstance(shapes, Mapping | None):
            raise bad_argument(f"shapes is a {type(shapes).__name__}", "Give a dict. Tensors go in example_inputs=.")
        self._guards: Guards | None = None
        if not isinstance(module, torch.jit.ScriptModule) and not importlib.util.find_spec("onnxscript"):
            raise TenloomError('PyTorch\'s exporter needs onnxscript. Run: pip install "tenloom[torch]"')
        if isinstance(module, torch.export.ExportedProgram):
            if example_inputs is not None:
                raise bad_argument("example_inputs= does not apply to a program that is already exported")
            self._export(module)
            args, kwargs = module.example_inputs or ((), {})
            self.eager = EagerCall(module, args, kwargs, self._input_names)
            return
        arguments = _arguments(module, example_inputs, shapes or {}, names)
        symbolic = self._symbolic_axes(arguments, shapes or {})
        by_name = isinstance(example_inputs, Mapping) or (
            example_inputs is None and set(arguments) <= set(_parameter_names(module))
        )
        options = {"args": (), "kwargs": arguments} if by_name else {"args": tuple(arguments.values())}
        trials = Trials(module, arguments, by_name)
        with _evaluating(module):
            if isinstance(module, torch.jit.ScriptModule):
                trials.refuse_state()
                order = [name for name in _parameter_names(module) if name in arguments] if by_name else arguments
                self._export_script(module, {name: arguments[name] for name in order}, symbolic)
            else:
                traced, guards = self._export_module(module, arguments, symbolic, options)
                trials.refuse_state()
                guards.exclude(trials.excluded_sizes(traced, _axes_by_symbol(shapes or {})))
        inputs = list(arguments) if isinstance(module, torch.jit.ScriptModule) else self._input_names
        self.eager = EagerCall(module, tuple(options["args"]), arguments if by_name else {}, inputs)

    @property
    def _input_names(self) -> list[str]:
        return [value.name for value in self.proto.graph.input]

    @staticmethod
    def _symbolic_axes(arguments: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, list[int]]:
        axes = {}
        for name, shape in shapes.items():
            if not isinstance(arguments.get(name), torch.Tensor):
                raise bad_argument(
                    f"the module has no input {name!r}", f"Its inputs are {', '.join(map(repr, arguments))}."
                )
            own = list(arguments[name].shape)
            if not np.iterable(shape) or len(list(shape)) != len(own):
                raise bad_argument(f"the input {name!r} is given the shape {shape}, but its example has {own}")
            axes[name] = [axis for axis, size in enumerate(shape) if _is_symbolic(size)]
        return axes

    def _export_module(
        self, module: Any, arguments: Mapping[str, Any], symbolic: Mapping[str, list[int]], options: dict[str, Any]
    ) -> tuple[Any, Guards]:
        if all(isinstance(each, torch.Tensor) for each in arguments.values()):
            options["input_names"] = list(arguments)
        if any(symbolic.values()):
            dynamic = torch.export.ShapesCollection()
            for name, axes in symbolic.items():
                dynamic[arguments[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            with _exporting():
                options["dynamic_shapes"] = dynamic.dynamic_shapes(module, options["args"], options.get("kwargs"))
        return self._export(module, **options)

    def _export(self, module: Any, **options: Any) -> tuple[Any, Guards]:
        with _exporting(), watching_branches() as branches:
            program: Any = torch.onnx.export(module, dynamo=True, verbose=False, **options)
        traced = program.exported_program
        for each in traced.graph_signature.output_specs:
            if each.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION"):
                raise state_refusal(f"updates {each.target}")
        self.proto = program.model_proto
        # An input that is returned as it is gets an Identity from its name to the same name.
        for node in [each for each in self.proto.graph.node if each.input == each.output]:
            self.proto.graph.node.remove(node)
        _keep_infinities(self.proto.graph.node)
        self._guards = Guards(traced, self._input_names, branches)
        return traced, self._guards

    def _export_script(self, module: Any, arguments: Mapping[str, Any], symbolic: Mapping[str, list[int]]) -> None:
        """TorchScript has an exporter of its own."""
        axes = {name: {axis: f"{name}[{axis}]" for axis in each} for name, each in symbolic.items()}
        with tempfile.TemporaryDirectory() as folder, _exporting():
            path, examples = Path(folder, "model.onnx"), tuple(arguments.values())
            torch.onnx.export(module, examples, str(path), dynamo=False, input_names=list(arguments), dynamic_axes=axes)
            self.proto = onnx.load(path)
        _keep_infinities(self.proto.graph.node)

    def imported(self, shapes: ByName, values: ByName, options: ImportOptions = DEFAULT_OPTIONS) -> relay.Function:
        """Return the graph, which refuses the sizes that the trace does not hold for."""
        function = from_onnx(self.proto, shapes, values, options)
        if self._guards is None:
            return function
        own = {param.name_hint: param.checked_type.shape for param in function.params}
        requirements = [*self._guards.requirements(own), *function.requirements]
        return function._with(function.params, requirements=requirements)


def from_torch(
    module: Any, example_inputs: Any = None, shapes: ByName = None, values: ByName = None, names: Sequence[str] = ()
) -> relay.Function:
    """Import a module, a TorchScript module or an exported program, as it computes in evaluation mode.

    `example_inputs` is a tensor, a tuple of arguments or a dict of them. Without it, `shapes` makes them up.
    The inputs take their names from `names`, or else from the parameters of `forward`.
    """
    return Export(module, example_inputs, shapes, names).imported(shapes, values)
