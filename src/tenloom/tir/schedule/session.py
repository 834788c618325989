"""The state of a schedule, and how one step is checked, taken and recorded, or else leaves nothing behind."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import numbers
import random
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from tenloom.analysis.verify import size_variables, verify
from tenloom.base.errors import InternalError, ProgramError, ScheduleError, TenloomError, explain, user_line, user_place
from tenloom.base.limits import deep_recursion
from tenloom.base.notebook import repr_as_html
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import Expr, IntImm, Var, index_const
from tenloom.ir.stmt import Block, For, IRModule, PrimFunc
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import queries, trace_json
from tenloom.tir.schedule.arguments import integer, text
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV, handles_in
from tenloom.tir.schedule.instruction import KINDS, Instruction
from tenloom.tir.schedule.state import ScheduleState, StmtSRef
from tenloom.tir.schedule.trace import Trace
from tenloom.tir.schedule.tree import Refusal, Site, Tree, key_of

P = ParamSpec("P")
R = TypeVar("R")


class ScheduleDebugMask(enum.IntFlag):
    """The checks that `debug_mask` can ask for. Either runs the verifier after each step."""

    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


class HandleError(ScheduleError, IndexError):
    """A handle is of another schedule, or what it stood for is gone."""


class _DeadHandle(Refusal):
    pass


class Target(NamedTuple):
    """What a handle stands for: a block, a loop, or the decision of `sample_compute_location` to use no loop."""

    function: str
    key: object
    label: str


def step(method: Callable[P, R]) -> Callable[P, R]:
    """Make a method of a schedule a step that either happens whole or raises `ScheduleError`."""

    @functools.wraps(method)
    def run(*args: P.args, **keywords: P.kwargs) -> R:
        session = args[0]
        assert isinstance(session, Session)
        subjects, session._subjects = session._subjects, []
        try:
            with deep_recursion(), session._all_or_nothing():
                return method(*args, **keywords)
        except (Refusal, ProgramError) as refusal:
            what = f"cannot {method.__name__} {', '.join(dict.fromkeys(session._subjects))}".rstrip()
            details = refusal.args if session._error_render_level != "none" else ()
            raise (HandleError if isinstance(refusal, _DeadHandle) else ScheduleError).here(what, *details) from None
        finally:
            session._subjects = subjects

    return run


class Session:
    """Functions being scheduled, the handles into them, the steps so far and the random state."""

    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
    ) -> None:
        if not isinstance(mod, PrimFunc | IRModule):
            what = f"cannot schedule {reprlib.repr(mod)}"
            raise ScheduleError.here(what, "Pass a PrimFunc or an IRModule. For tensors, call te.create_prim_func.")
        if debug_mask not in ("all", "none") and not (isinstance(debug_mask, int) and debug_mask >= -1):
            raise ScheduleError.here(f"debug_mask is {debug_mask!r}", 'Use "all", "none" or a ScheduleDebugMask.')
        if error_render_level not in ("detail", "fast", "none"):
            what = f"error_render_level is {error_render_level!r}"
            raise ScheduleError.here(what, 'Use "detail", "fast" or "none".')
        self._input = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else mod
        with deep_recursion():
            self._trees = {name: Tree.of(each) for name, each in self._input.items() if isinstance(each, PrimFunc)}
        self._working_on = (
            "main" if "main" in self._trees else next(iter(self._trees)) if len(self._trees) == 1 else None
        )
        self._verifies, self._error_render_level = debug_mask not in ("none", 0), error_render_level
        self._handles: dict[Any, Target | int] = {}
        self._subjects: list[str] = []
        self._trace = Trace()
        self._trace._start = self._input
        self.seed(seed)
        for tree in self._trees.values() if self._verifies else ():
            verify(tree.function)

    @property
    def mod(self) -> IRModule:
        """The functions as they now are."""
        module = copy.copy(self._input)
        module.functions = copy.copy(module.functions)
        module.functions.update({name: tree.function for name, tree in self._trees.items()})
        return module

    @functools.cached_property
    def state(self) -> ScheduleState:
        """Where each block and loop stands, and which blocks depend on which."""
        return ScheduleState(lambda: self._trees, lambda: self.mod)

    @property
    def trace(self) -> Trace:
        """The steps so far. It is a copy, so changing it does not change the schedule."""
        return self._trace._keeping(self._trace.insts)

    @property
    def func_working_on(self) -> str | None:
        """The name of the function in which `get_block` looks."""
        return self._working_on

    @step
    def work_on(self, func_name: str) -> None:
        """Choose the function in which `get_block` looks."""
        self._working_on = self._function_named(func_name)

    def seed(self, seed: int | None) -> None:
        """Restart the random choices. None or -1 takes a seed from the system."""
        if seed is not None and not isinstance(seed, numbers.Integral):
            raise ScheduleError.here(f"the seed is {seed!r}", "Use an integer, or None.")
        self._random_state = random.SystemRandom().getrandbits(63) if seed in (None, -1) else int(seed or 0)

    def fork_seed(self) -> int:
        """Return a seed for another schedule, drawn from this one's random state."""
        return self._random().randrange(1, 2**31)

    def copy(self) -> Self:
        """Return a schedule that goes on from here on its own. The handles so far work in both."""
        other = copy.copy(self)
        other._trees, other._handles, other._trace = dict(self._trees), dict(self._handles), self.trace
        vars(other).pop("state", None)
        other.seed(self.fork_seed())
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        return f"{self.mod.script()}\n\n{self._trace}"

    _repr_html_ = repr_as_html

    def show(self) -> None:
        """Print the functions, and the steps that made them."""
        print(self)

    @step
    def get(self, rand_var_or_sref: BlockRV | LoopRV | Expr | StmtSRef) -> Any:
        """Return the block, the loop or the integer that a handle stands for. A block lists its reads and writes."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        if isinstance(rand_var_or_sref, Expr):
            return integer(self._evaluated(rand_var_or_sref), "its value")
        return self._site(rand_var_or_sref, BlockRV, LoopRV).listed

    @step
    def get_sref(self, rand_var_or_stmt: BlockRV | LoopRV | Block | For) -> StmtSRef | None:
        """Return the reference to a block or a loop: an object with its `stmt` and its `parent`."""
        if isinstance(rand_var_or_stmt, Block | For):
            return self.state.get_sref(rand_var_or_stmt)
        site = self._site(rand_var_or_stmt, BlockRV, LoopRV)
        return self.state._reference(self._name_of(site.tree), site)

    @step
    def remove_rv(self, rand_var: BlockRV | LoopRV | ExprRV) -> None:
        """Forget a handle."""
        self._lookup(rand_var)
        del self._handles[rand_var]

    @step
    def size(self, name: str) -> Var:
        """Return the symbolic size of a name, for a factor or an index map."""
        found = [var for tree in self._candidates() for var in size_variables(tree.function) if var.name == name]
        if len(found) != 1:
            raise Refusal(f"The function has {len(found)} sizes named {name!r}.", "Give each size a name of its own.")
        return found[0]

    def _candidates(self) -> list[Tree]:
        return [tree for name, tree in self._trees.items() if self._working_on in (None, name)]

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        saved = dict(self._trees), self._random_state, self._working_on
        handles, steps = len(self._handles), len(self._trace.insts)
        try:
            yield
        except BaseException:
            self._trees, self._random_state, self._working_on = saved
            while len(self._handles) > handles:
                self._handles.popitem()
            while len(self._trace.insts) > steps:
                self._trace.pop()
            raise

    def _random(self) -> random.Random:
        generator = random.Random(self._random_state)
        self._random_state = generator.getrandbits(63)
        return generator

    def _function_named(self, name: Any) -> str:
        name = self._working_on if name is None else text(name, "func_name")
        if name not in self._trees:
            what = "The module has several functions." if name is None else f"There is no function {name!r}."
            raise Refusal(what, f"Call work_on, or pass func_name, with one of: {', '.join(self._trees)}.")
        assert name is not None
        return str(name)

    def _lookup(self, handle: Any) -> Target | int:
        if not isinstance(handle, BlockRV | LoopRV | Var) or handle not in self._handles:
            raise _DeadHandle(f"{reprlib.repr(handle)} is not a handle of this schedule.", "Use one that it returned.")
        return self._handles[handle]

    def _site(self, handle: Any, *kinds: type) -> Site:
        """Return what a handle stands for now."""
        if not isinstance(handle, kinds):
            wanted = " or a ".join("block" if kind is BlockRV else "loop" for kind in kinds)
            given = {BlockRV: "A block", LoopRV: "A loop"}.get(type(handle), reprlib.repr(handle))
            raise Refusal(f"{given} was given where a {wanted} is needed.", "Use a handle from get_block or get_loops.")
        target = self._lookup(handle)
        assert isinstance(target, Target)
        self._subjects.append(target.label)
        site = self._trees[target.function].by_key.get(target.key)
        if site is None:
            raise _DeadHandle(
                f"The {target.label} no longer exists: it was split, fused or inlined, or its block was moved.",
                "Use the handles that the step returned, or call get_loops again.",
            )
        self._subjects[-1] = str(site)
        return site

    def _name_of(self, tree: Tree) -> str:
        return next(name for name, each in self._trees.items() if each is tree)

    def _evaluated(self, value: Any) -> Any:
        """Put in the sampled integers, and this function's own sizes for those of their names."""
        if isinstance(value, Expr):
            result = substitute(value, self._values_in(value))
            return result.value if isinstance(result, IntImm) and result.dtype != "bool" else plain_value(result)
        if isinstance(value, Mapping):
            return {text(key, "a key"): self._evaluated(item) for key, item in value.items()}
        return [self._evaluated(item) for item in value] if isinstance(value, list | tuple) else value

    def _values_in(self, value: Any) -> dict[Var, Expr]:
        values: dict[Var, Expr] = {}
        for var in handles_in(value):
            found = self._lookup(var) if isinstance(var, ExprRV) else self.size(var.name)
            assert not isinstance(found, Target)
            values[var] = index_const(found) if isinstance(found, int) else found
        return values

    def _handle(self, function: str, made: Any) -> Any:
        if isinstance(made, int):
            handle: Any = ExprRV(f"v{len(self._handles)}")
            self._handles[handle] = made
        elif isinstance(made, Target):
            self._handles[handle := LoopRV()] = made
        else:
            stmt = made.stmt if isinstance(made, Site) else made
            label = f"block {stmt.name}" if isinstance(stmt, Block) else f"loop {stmt.var.name}"
            self._handles[handle := BlockRV() if isinstance(stmt, Block) else LoopRV()] = Target(
                function, key_of(stmt), label
            )
        return handle

    def _record(
        self,
        kind: str,
        subject: Site | None,
        inputs: Sequence[Any],
        attrs: Sequence[Any] = (),
        *,
        tree: Tree | None = None,
        made: Sequence[Any] = (),
        decision: Any = None,
    ) -> list[Any]:
        """Finish a step: keep its new tree, add it to the trace, and return handles to what it made."""
        function = "" if subject is None else self._name_of(subject.tree)
        if tree is not None:
            self._trees[function] = tree
            if self._verifies:
                _verify_step(kind, tree)
        if not all(isinstance(each, BlockRV | LoopRV) for each in inputs):
            trace_json.encoded(inputs, dict.fromkeys(handles_in(inputs), ""))  # Refuses what a trace cannot hold.
        handles = [self._handle(function, each) for each in made]
        instruction = Instruction(KINDS[kind], inputs, attrs, handles)
        instruction._place = user_place()
        self._trace.append(instruction, decision)
        return handles

    def _one(self, returns: type[R], *args: Any, **keywords: Any) -> R:
        """Like `_record`, for a step that makes one thing."""
        (handle,) = self._record(*args, **keywords)
        assert isinstance(handle, returns)
        return handle

    def _block(self, block: Any) -> tuple[BlockRV, Site]:
        """Return the handle of a block that may be given by name, and its site."""
        if isinstance(block, str):
            function = self._function_named(None)
            self._subjects.append(f"block {block}")
            site = queries.block_named(self._trees[function], block)
            (block,) = self._record("GetBlock", site, [], [str(block), function], made=[site])
        return block, self._site(block, BlockRV)

    def _block_or_loop(self, target: Any) -> tuple[Any, Site]:
        return self._block(target) if isinstance(target, str) else (target, self._site(target, BlockRV, LoopRV))


def _verify_step(kind: str, tree: Tree) -> None:
    try:
        verify(tree.function)
    except ScheduleError:
        raise
    except TenloomError as fault:
        raise InternalError(
            explain(f"{KINDS[kind].method} made a malformed function", user_line(), str(fault))
        ) from fault
