"""`tvm.auto_scheduler.utils`."""

from typing import Any

from tenloom.classic.tvm.auto_scheduler.workload_registry import calc_workload_dis_factor, decode_workload_key
from tenloom.classic.tvm.autotvm.task import deserialize_args, serialize_args
from tenloom.classic.tvm.rpc import request_remote
from tenloom.classic.tvm.topi.utils import get_const_int, get_const_tuple

__all__ = [
    "calc_workload_dis_factor", "decode_workload_key", "deserialize_args", "get_const_int", "get_const_tuple",
    "get_func_name", "request_remote", "serialize_args",
]  # fmt: skip


def get_func_name(func: Any) -> str:
    """Return the name that a function is registered under by default."""
    return str(func.__name__)
