"""The stored form of a trace, and the check that some JSON has that form. docs/te.md describes it."""

import copy
import keyword
import re
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import FormatError, explain
from tenloom.base.limits import MAX_RANK
from tenloom.ir import semantics

FORMAT, VERSION = "tenloom.te.trace", 2
MAX_STEPS = 1_000_000
MAX_NESTING = 150

SCHEDULE_PRIMITIVES = frozenset(
    {"cache_operand", "cache_read", "cache_write", "create_group", "expand_inlined", "pad_tiles", "rfactor"}
    | {"cache_accumulators", "use_dot_products", "use_online_softmax", "use_reciprocal", "use_scatter"}
    | {"use_gpu_online_softmax"}
)
STAGE_PRIMITIVES = frozenset(
    {"bind", "compute_at", "compute_inline", "compute_root", "double_buffer", "env_threads", "fuse", "parallel"}
    | {"launch", "pipeline"}
    | {"pragma", "prefetch", "reduce_in_lanes", "reorder", "rolling_buffer", "set_axis_separators", "set_scope"}
    | {"set_store_predicate", "split", "storage_align", "tensorize", "tile", "transform_layout", "unroll", "vectorize"}
)
PRIMITIVES = SCHEDULE_PRIMITIVES | STAGE_PRIMITIVES
# Steps that only give names to what exists: the axes of a stage's op, or the dimensions of a tensor.
AXIS_LOOKUPS = ("axis", "reduce_axis", "scan_axis")
LOOKUPS = (*AXIS_LOOKUPS, "shape")
# The names that the Python form uses for itself.
RESERVED = frozenset({"s", "te", "tir", "as_index", "float", "_"})

_BINARY = {
    "add",
    "sub",
    "mul",
    "div",
    "mod",
    "floordiv",
    "floormod",
    "min",
    "max",
    *semantics.BINARY_FUNCTIONS,
    "shl",
    "shr",
}
_BINARY |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", *semantics.WORD_OPERATORS}
_BINARY |= set(semantics.FLOAT32_OPERATORS)
OPERAND_COUNTS = {
    **{op: 2 if op in _BINARY else 1 for op in semantics.OPERATORS},
    "fma": 3,
    "select": 3,
    "if_then_else": 3,
    "index": 1,
    "var": 1,
    "vscale": 0,
    "cast": 1,
    "reinterpret": 1,
}


def is_name(value: Any) -> bool:
    """Tell whether a value can name something in both forms of a trace."""
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", value):
        return False
    return not keyword.iskeyword(value) and value not in RESERVED and not value.startswith("__")


def _is_integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**64


class _Checker:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.place = "its head"

    def require(self, condition: Any, expected: str) -> None:
        if not condition:
            raise FormatError(explain(f"this trace is damaged in {self.place}", "", f"Expected {expected}."))

    def fields(self, value: Any, required: set[str], optional: tuple[str, ...] = ()) -> None:
        fits = isinstance(value, dict) and required <= value.keys() <= {*required, *optional}
        self.require(fits, f"an object with the keys {', '.join(sorted(required))}")

    def items(self, value: Any, what: str, most: int = MAX_STEPS) -> list[Any]:
        self.require(isinstance(value, list) and len(value) <= most, f"a list of at most {most} {what}")
        return list(value)

    def define(self, name: Any) -> None:
        self.require(is_name(name) and name not in self.names, "a new name, of ASCII letters, digits and _")
        self.names.add(name)

    def use(self, name: Any) -> None:
        self.require(isinstance(name, str) and name in self.names, "a name that an earlier step gives")

    def value(self, value: Any, depth: int = 0) -> None:
        self.require(depth < MAX_NESTING, f"values nested at most {MAX_NESTING} deep")
        if isinstance(value, list):
            for each in value:
                self.value(each, depth + 1)
        elif not isinstance(value, dict):
            self.require(value is None or isinstance(value, bool | str) or _is_integer(value), "a 64-bit integer")
        elif "op" in value:
            self.operation(value, depth)
        elif "map" in value:
            self.fields(value, {"map", "to"})
            for name in self.items(value["map"], "indices", MAX_RANK):
                self.define(name)
            self.value(self.items(value["to"], "indices", 2 * MAX_RANK), depth)
            self.names -= set(value["map"])
        else:
            key = "stage" if "stage" in value else "ref"
            self.fields(value, {key}, ("operand",) if key == "stage" else ())
            self.use(value[key])
            self.require(_is_integer(value.get("operand", 0)) and value.get("operand", 0) >= 0, "an operand's number")

    def operation(self, value: dict[str, Any], depth: int) -> None:
        op = value["op"]
        self.require(isinstance(op, str) and (op in OPERAND_COUNTS or op == "const"), "a known operator")
        self.fields(value, {"op", "of", *(["dtype"] if op in ("const", "cast", "reinterpret") else [])})
        self.require(isinstance(value.get("dtype", ""), str) and value.get("dtype", "bool") in dtypes.BITS, "a dtype")
        operands = self.items(value["of"], "operands", 3)
        self.require(len(operands) == OPERAND_COUNTS.get(op, 1), f"{OPERAND_COUNTS.get(op, 1)} operands of {op}")
        if op == "const":
            # A float is text, since JSON has no infinity.
            text = isinstance(operands[0], str) and re.fullmatch(r"-?(inf|nan|\d+(\.\d+)?(e[-+]?\d+)?)", operands[0])
            self.require(text if value["dtype"] in dtypes.FLOATS else _is_integer(operands[0]), "a number")
            return
        for each in operands:
            self.require(isinstance(each, dict) or _is_integer(each), "an expression")
            self.value(each, depth + 1)

    def step(self, step: Any) -> None:
        self.fields(step, {"do"}, ("on", "args", "keywords", "gives"))
        action = step["do"]
        known = isinstance(action, str) and (action in PRIMITIVES or action in (*LOOKUPS, "thread_axis"))
        self.require(known, "the name of a primitive")
        has_owner = action in STAGE_PRIMITIVES or action in LOOKUPS
        self.require(("on" in step) == has_owner, f'{"an" if has_owner else "no"} "on" for {action}')
        if has_owner:
            self.value(step["on"])
            self.require(isinstance(step["on"], dict) and step["on"].keys() in ({"ref"}, {"stage"}), "a stage")
        if action in LOOKUPS:
            self.fields(step, {"do", "on", "gives"})
        keywords = step.get("keywords", {})
        self.require(isinstance(keywords, dict) and all(map(is_name, keywords)), "keywords with plain names")
        self.value([self.items(step.get("args", []), "arguments"), *keywords.values()])
        gives = step.get("gives")
        for name in gives if isinstance(gives, list) else [gives]:
            if name is not None:
                self.define(name)


def check(data: Any) -> None:
    """Raise `FormatError` unless `data` has the form of a trace."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(explain("this is not the trace of a te schedule", "", "Pass what s.trace.as_json() gave."))
    checker = _Checker()
    checker.require(_is_integer(data.get("version")) and data["version"] >= 1, "a version")
    if data["version"] > VERSION:
        raise FormatError(explain(f"this trace has version {data['version']}", "", "A newer Tenloom wrote it."))
    checker.fields(data, {"format", "version", "tensors", "given", "steps"})
    for tensor in checker.items(data["tensors"], "tensors"):
        checker.fields(tensor, {"name", "kind", "rank"})
        checker.require(isinstance(tensor["kind"], str) and _is_integer(tensor["rank"]), "a tensor's kind and rank")
        checker.define(tensor["name"])
    for name in checker.items(data["given"], "names"):
        checker.define(name)
    for number, step in enumerate(checker.items(data["steps"], "steps"), 1):
        checker.place = f"step {number}"
        checker.step(step)


def migrated(data: dict[str, Any]) -> dict[str, Any]:
    """Return a checked trace in the latest version."""
    data = copy.deepcopy(data)
    # In version 1, partial results had the dtype of their sum. These steps depend on that, and the others gain without.
    if data["version"] == 1 and any(step["do"] in ("tensorize", "cache_operand") for step in data["steps"]):
        for step in data["steps"]:
            if step["do"] == "rfactor":
                step.setdefault("keywords", {})["widen"] = False
    return data | {"version": VERSION}


def kind_of(op: Any) -> str:
    """Return "placeholder", "compute", "extern" or "scan"."""
    return type(op).__name__.removesuffix("Op").lower()
