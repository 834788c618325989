"""`tvm.runtime.profiler_vm`."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.tvm.runtime.profiling import Report, layer_times
from tenloom.classic.tvm.runtime.vm import VirtualMachine

__all__ = ["VirtualMachineProfiler", "enabled"]


def enabled() -> bool:
    """Tell whether there is a profiler, which there always is."""
    return True


class VirtualMachineProfiler(VirtualMachine):
    """A virtual machine that can time each kernel."""

    def profile(self, *args: Any, func_name: str = "main", collectors: Any = None, **kwargs: Any) -> Report:
        """Time each kernel, on the arguments last set if none is given."""
        absent.options("runtime.profiling.profile", collectors=collectors)
        self._set(func_name, args, kwargs)
        return Report(layer_times(self.module))
