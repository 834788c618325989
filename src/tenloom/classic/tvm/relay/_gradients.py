"""The classic forms of `relay.gradient`, and its check by finite differences."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.relay._deferred import is_deferred, made_static
from tenloom.classic.tvm.relay.build_module import create_executor
from tenloom.relay import gradients
from tenloom.relay.control import flat_tuple
from tenloom.relay.expr import Constant, Function, Tuple
from tenloom.relay.functions import main_function
from tenloom.relay.visit import bind


def gradient(expr: Any, mod: Any = None, mode: str = "higher_order") -> Function:
    """Return a function that gives the result, and a tuple of the gradients of its sum, one for each parameter.

    `expr` may name a function of `mod`. The result can be differentiated again in either mode.
    """
    if mode not in ("first_order", "higher_order"):
        raise ArgumentError.here(f"there is no mode {mode!r}", 'Use "first_order" or "higher_order".')
    function = main_function(mod[expr] if isinstance(expr, str) and mod is not None else expr)
    both = Tuple([function.body, Tuple(gradients.gradient(function.body, function.params))])
    return function._with(function.params, [*function.definitions, both])


def check_grad(
    func: Function,
    inputs: Sequence[Any] | None = None,
    test_inputs: Sequence[Any] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Iterable[tuple[Any, Any]] | None = None,
    executor_kind: str = "debug",
) -> None:
    """Assert that a function's gradients match central differences, for `test_inputs` or else for all `inputs`.

    Inputs that are not given are normal, with a `mean` and a `scale`, which is ten steps by default.
    """
    if inputs is None:
        random, kinds = np.random.default_rng(0), func.checked_type.arg_types
        spread = 10 * eps if scale is None else scale
        inputs = [random.normal(mean, spread, kind.concrete_shape).astype(kind.dtype) for kind in kinds]
    arrays = [np.array(each) for each in inputs]
    wanted = [at for at, each in enumerate(inputs) if test_inputs is None or any(each is x for x in test_inputs)]
    if not (tested := [at for at in wanted if arrays[at].dtype.kind not in "biu"]):
        raise ArgumentError.here("check_grad has no float input to test", "Take test_inputs from among the inputs.")
    func = main_function(func)
    if is_deferred(func):  # The inputs that are not tested decide a shape, so they are fixed.
        fixed = {param: Constant(arrays[at]) for at, param in enumerate(func.params) if at not in tested}
        func = made_static(func._with(func.params, [bind(operand, fixed) for operand in func._operands]))
    backward = gradient(func, mode=mode)
    forward = func._with(func.params, [*func.definitions, flat_tuple(func.body)])
    for target, device in [("llvm", None)] if target_devices is None else target_devices:
        executor = create_executor(executor_kind, device=device, target=target)
        derived, run = executor.evaluate(backward)(*arrays)[1], executor.evaluate(forward)
        for at in tested:
            name = f"the gradient for {func.params[at].name_hint}"
            np.testing.assert_allclose(
                derived[at].numpy(), _differences(run, arrays, at, eps), rtol, atol, err_msg=name
            )


def _differences(run: Any, arrays: Sequence[Any], at: int, eps: float) -> Any:
    array, slopes = arrays[at], np.zeros(arrays[at].shape)
    for position in np.ndindex(array.shape):
        middle, ends, results = array[position], [], []
        for step in (eps, -eps):
            array[position] = middle + step
            ends.append(float(array[position]))
            results.append([each.numpy().astype("float64") for each in run(*arrays)])
        array[position] = middle
        if ends[0] == ends[1]:
            raise ArgumentError.here(f"a step of {eps} does not change {middle} in {array.dtype}", "Raise eps.")
        slopes[position] = sum(np.sum(a - b) for a, b in zip(*results, strict=True)) / (ends[0] - ends[1])
    return slopes
