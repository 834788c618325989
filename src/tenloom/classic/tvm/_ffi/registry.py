"""`tvm._ffi.registry`."""

from tenloom.runtime.registry import _functions, get_global_func, register_func

__all__ = ["get_global_func", "list_global_func_names", "register_func", "remove_global_func"]


def list_global_func_names() -> list[str]:
    """Return the name of every registered function."""
    return list(_functions)


def remove_global_func(name: str) -> None:
    """Forget a registered function."""
    get_global_func(name)
    del _functions[name]
