"""`tvm.runtime.executor`."""

from typing import Any

from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.classic.modules import before_repeat
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.runtime._models import Executor
from tenloom.classic.tvm.runtime.params import load_param_dict
from tenloom.runtime import BenchmarkResult, Device, NDArray, timing
from tenloom.runtime.device import require

__all__ = ["AotModule"]


class ExecutorWrapper:
    """The methods that the graph and the ahead-of-time executors share. Both run a model as one native call."""

    def __init__(self, module: Executor) -> None:
        if not isinstance(module, Executor):
            what = f"{type(self).__name__} is given a {type(module).__name__}, not an executor"
            raise ArgumentError(explain(what, user_line(), 'Pass lib["default"](device).'))
        self.module = module

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """Copy arrays into inputs. `key` is a name or a position. Keywords that name no input are ignored."""
        if key is not None:
            self.module.set_input(key, value)
        self.module.set_inputs(params)

    def set_input_zero_copy(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """Read inputs from the given arrays themselves, at every run."""
        if key is not None:
            self.module.set_input_zero_copy(key, value)
        for name, array in params.items():
            if self.module.get_input_index(name) >= 0:
                self.module.set_input_zero_copy(name, array)
            else:
                self.module.set_inputs({name: array})

    def set_output_zero_copy(self, key: Any, value: Any) -> None:
        """Write an output into the given array itself, at every run."""
        self.module.set_output_zero_copy(key, value)

    def run(self, /, **input_dict: Any) -> None:
        """Set the inputs that are given, and compute the outputs."""
        self.module.set_inputs(input_dict)
        self.module.run()

    def get_input(self, index: Any, out: NDArray | None = None) -> NDArray:
        """Return an input's own array, or copy it into `out`."""
        return self.module.get_input(index, out)

    def get_output(self, index: Any, out: NDArray | None = None) -> NDArray:
        """Return an output's own array, which the next run overwrites, or copy it into `out`."""
        return self.module.get_output(index, out)

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the inputs' shapes and their dtypes, by name."""
        info = self.module.get_input_info()
        return info["shape"], info["dtype"]

    def share_params(self, other: "ExecutorWrapper", params_bytes: bytes | bytearray) -> None:
        """Use another executor's arrays for the inputs that are named. A library's weights are always shared."""
        for name, value in load_param_dict(params_bytes).items():
            is_input = other.module.get_input_index(name) >= 0
            self.set_input_zero_copy(**{name: other.get_input(name) if is_input else value})

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        *,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        limit_zero_time_iterations: int = 100,
        **inputs: Any,
    ) -> BenchmarkResult:
        """Time runs. With `end_to_end`, copying the given inputs in and the outputs out counts too.

        The clock sees every run, so there are no repeats of a zero time for `limit_zero_time_iterations` to bound.
        """
        require(device)
        function = self.module[func_name]
        self.module.set_inputs(inputs)

        def with_copies() -> list[Any]:
            self.module.set_inputs(inputs)
            function()
            return [self.get_output(index).numpy() for index in range(self.module.get_num_outputs())]

        before = before_repeat(cooldown_interval_ms, repeats_to_cooldown)
        return timing.evaluator(with_copies if end_to_end else function, number, repeat, min_repeat_ms or 0, before)()

    def __getitem__(self, key: str) -> Any:
        return self.module[key]

    def __getattr__(self, name: str) -> Any:
        """Offer the module's other functions, such as `get_num_outputs` and `load_params`, as methods."""
        if name not in Executor._EXPORTED:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.module[name]


class AotModule(ExecutorWrapper):
    """Runs a model that was built with `Executor("aot")`."""

    def __init__(self, module: Executor) -> None:
        super().__init__(module)
        if len(module.devices) > 1:
            raise ArgumentError.here(f"an ahead-of-time executor runs on one device, not {len(module.devices)}")


add_submodules(__name__, "aot_executor")
