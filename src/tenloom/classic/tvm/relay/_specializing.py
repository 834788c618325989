"""An executable that is compiled again for arguments which one build cannot serve."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ArgumentError, ProgramError, ShapeError
from tenloom.classic.tvm.relay._branches import with_choices
from tenloom.classic.tvm.relay._deferred import Deferred, constant_arrays, is_deferred, is_dynamic, made_static
from tenloom.classic.tvm.relay._macros import AnyCall
from tenloom.classic.tvm.relay._outlines import is_any
from tenloom.classic.tvm.relay.backend.executor_factory import nesting_of
from tenloom.classic.tvm.runtime._models import Library
from tenloom.classic.tvm.runtime.vm import Executable
from tenloom.ir import expr as scalar
from tenloom.ir.stmt import Requirement
from tenloom.ir.visit import substitute
from tenloom.relay.control import flat_tuple
from tenloom.relay.expr import Attributes, Expr, Function, Tuple, Var
from tenloom.relay.macros import MacroCall, expanded
from tenloom.relay.operator import _frozen
from tenloom.relay.types import TensorType, nested, tensor_types
from tenloom.relay.visit import bind, post_order, rewrite
from tenloom.runtime import nd

_BUILDS_KEPT = 64


def _with_sizes(value: Any, sizes: Mapping[Any, scalar.Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_sizes(each, sizes) for each in value)
    return substitute(value, sizes) if isinstance(value, scalar.Expr) else value


def _as_value(parts: Any) -> Expr:
    return Tuple(map(_as_value, parts)) if isinstance(parts, list) else parts


class SpecializingExecutable(Executable):
    """Runs one general build where it can.

    It cannot if sizes agree only when the function runs, if one `Any()` stands for different sizes, or if a shape
    depends on data. Then there is a build for each set of shapes.
    """

    def __init__(self, function: Function, build: Callable[[Function], Library]) -> None:
        self._function: Function = with_choices(function)
        function, self._build, self._general = self._function, build, None
        try:
            plain = made_static(expanded(function))
            plain.checked_type  # noqa: B018
        except ProgramError:
            kinds = [kind for each in function.params if each._type for kind in tensor_types(each._type)]
            if all(kind.is_static for kind in kinds) and not any(map(is_dynamic, post_order(function))):
                raise
        else:
            self._general = None if is_deferred(plain) else build(plain)
        with contextlib.suppress(ProgramError):  # This gives weights their shapes, as far as it gets.
            function.checked_type  # noqa: B018
        self._kinds = [kind for param in function.params for kind in tensor_types(param.checked_type)]
        self._parameters = [[param.name_hint, nesting_of(param.checked_type)] for param in function.params]
        self._builds: dict[Hashable, Library] = {}
        self._fixed = functools.lru_cache(_BUILDS_KEPT)(self._with_shapes)

    @property
    def lib(self) -> Library:
        """The one build that serves all arguments."""
        if self._general is None:
            what = "this function is compiled for each set of shapes as it runs, so it has no one library"
            raise ArgumentError.here(what, "Give equal sizes one te.size_var, and constants for what decides a shape.")
        return self._general

    def _sizes(self, shapes: Sequence[tuple[int, ...]]) -> tuple[dict[Any, scalar.Expr], bool]:
        """Return the symbols that have one value, and whether all have."""
        found: dict[Any, set[int]] = {}
        for kind, shape in zip(self._kinds, shapes, strict=True):
            pairs = list(zip(kind.shape, shape, strict=False))
            if len(shape) != len(kind.shape) or any(not size.free and size != given for size, given in pairs):
                raise ShapeError.here(f"an argument of the type {kind} is given the shape {shape}")
            for size, given in pairs:
                found.setdefault(size, set()).add(given)
                if len(found[size]) > 1 and not is_any(size):
                    raise ShapeError.here(f"the size {size} is given as each of {sorted(found[size])}")
        single = {size: scalar.index_const(min(values)) for size, values in found.items() if len(values) == 1}
        return {size: value for size, value in single.items() if isinstance(size, scalar.Var)}, len(single) == len(
            found
        )

    def _with_shapes(self, shapes: tuple[tuple[int, ...], ...]) -> Function:
        """Return the function with an input of a fixed shape for each tensor."""
        sizes, _ = self._sizes(shapes)
        names = [param.name_hint for param in self._function.params for _ in tensor_types(param.checked_type)]
        inputs = [
            Var(name, TensorType(x, kind.dtype)) for name, x, kind in zip(names, shapes, self._kinds, strict=True)
        ]
        rest = iter(inputs)
        values = {param: _as_value(nested(param.checked_type, rest)) for param in self._function.params}

        def rule(node: Expr, original: Expr) -> Any:
            if not isinstance(node, AnyCall) or not node.attrs:
                return node
            attrs = Attributes({name: _frozen(_with_sizes(each, sizes)) for name, each in node.attrs.items()})
            return node.op._call(node.args, attrs)

        checks = [Requirement(substitute(each.condition, sizes), each.message) for each in self._function.requirements]
        body = rewrite(bind(self._function.body, values), rule)
        with contextlib.suppress(ProgramError):  # Then a macro has to wait for the shapes that data decides.
            body = made_static(expanded(body))
        return self._function._with(inputs, [body], requirements=checks)

    def _library_for(self, tensors: Sequence[Any]) -> Library:
        shapes = tuple(tuple(map(int, np.shape(each))) for each in tensors)
        if self._general is not None and (all(x.is_static for x in self._kinds) or self._sizes(shapes)[1]):
            return self._general
        function, key = self._fixed(shapes), list[Hashable]([shapes])
        arrays = [np.asarray(nd.as_numpy(x), kind.dtype) for x, kind in zip(tensors, self._kinds, strict=True)]

        def built(body: Expr) -> Library:
            if tuple(key) not in self._builds:
                if len(self._builds) == _BUILDS_KEPT:
                    del self._builds[next(iter(self._builds))]
                self._builds[tuple(key)] = self._build(function._with(function.params, [body]))
            return self._builds[tuple(key)]

        def computed(values: Sequence[Expr]) -> list[Any]:
            wanted = flat_tuple(Tuple(values))
            if all(each in function.params for each in wanted.fields):
                return [arrays[function.params.index(each)] for each in wanted.fields]
            model = built(wanted).model
            return model.run({spec.name: each for spec, each in zip(model.inputs, arrays, strict=True)})

        def rule(node: Expr, original: Expr) -> Any:
            if isinstance(node, MacroCall):
                return rewrite(node.expansion, rule)
            if not isinstance(node, Deferred):
                return node
            found = constant_arrays(node.deciding) or computed(node.deciding)
            key.append(tuple(each.tobytes() for each in found))
            return node.resolved(found)

        return built(rewrite(function.body, rule))
