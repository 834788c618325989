"""The primitives that say how a loop's iterations run."""

import os
from dataclasses import replace
from typing import Any

from tenloom.analysis.threads import is_virtual, is_within_block
from tenloom.base.errors import user_line
from tenloom.ir import ops
from tenloom.ir.combiners import FOLDS, selection_of, separate_folds
from tenloom.ir.expr import IntImm, StringImm
from tenloom.ir.stmt import BACKEND_PRAGMAS, PARALLEL_PRAGMAS, PRAGMAS, LoopKind
from tenloom.te.axis import IterVar, ThreadVar
from tenloom.te.extern import ExternOp
from tenloom.te.intrinsic import TensorIntrin
from tenloom.te.plan import Marks, StorePredicate
from tenloom.te.primitive import Refusal, primitive
from tenloom.te.scan import ScanOp
from tenloom.te.stage_base import StageBase, listed, names, positive_size

_KIND_PRAGMAS = {"unroll": LoopKind.UNROLLED, "vectorize": LoopKind.VECTORIZED}


def _thread_tag(thread: Any) -> str:
    if not isinstance(thread, IterVar) or not thread.thread_tag:
        raise Refusal(f"{thread!r} is not a thread axis.", "Make one with te.thread_axis.")
    return thread.thread_tag


def _pragma_value(pragma_type: str, given: Any) -> int | str:
    if pragma_type in (*BACKEND_PRAGMAS, *PARALLEL_PRAGMAS):
        if given is not None:
            raise Refusal(f"{pragma_type} takes no value.")
        return 1
    if pragma_type == "import_llvm":
        text = given.value if isinstance(given, StringImm) else given
        if not isinstance(text, str | os.PathLike):
            raise Refusal("import_llvm needs LLVM IR as text, or the path of a file of it.")
        return str(os.fspath(text))
    value = ops.convert(given) if ops.is_scalar(given) else None
    if not isinstance(value, IntImm):
        raise Refusal(f"{pragma_type} needs a constant integer value.")
    return value.value


class MarkPrimitives(StageBase):
    """Threads, vectors, unrolling, intrinsics and pragmas."""

    def _set_marks(self, axis: IterVar, marks: Marks) -> None:
        self._plan = replace(self._plan, marks={**self._plan.marks, axis: marks})

    def _mark(self, axis: IterVar, kind: LoopKind, **more: Any) -> None:
        self._position(axis)
        before = self._plan.marks.get(axis, Marks())
        if before.thread is not None:
            raise Refusal(f"{axis.name} was bound to {before.thread.thread_tag} at {before.origin}.")
        if before.intrinsic is not None:
            raise Refusal(f"{axis.name} was tensorized at {before.origin}.")
        if isinstance(self._plan.op, ScanOp) and kind is not LoopKind.UNROLLED:
            raise Refusal("The steps of a scan must run in order.", "Spread the loops of its update instead.")
        if axis.reduces and kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED):
            spatial = names([leaf for leaf in self._plan.leaves if not leaf.reduces])
            raise Refusal(
                f"Every iteration of {axis.name} accumulates into the same element of {self.name}, so they would race.",
                f"Loops that can be {kind.value} here: {spatial}. To spread the reduction, rfactor {axis.name} first.",
            )
        self._set_marks(axis, replace(before, kind=kind, origin=user_line(), **more))

    @primitive
    def parallel(self, var: IterVar) -> None:
        """Share a loop's iterations among threads."""
        self._mark(var, LoopKind.PARALLEL)

    @primitive
    def vectorize(self, var: IterVar) -> None:
        """Run a loop's iterations in vector lanes. It may have any extent."""
        self._mark(var, LoopKind.VECTORIZED)

    @primitive
    def unroll(self, var: IterVar) -> None:
        """Repeat a loop's body in the code. Its extent must have a constant bound."""
        self._mark(var, LoopKind.UNROLLED)

    @primitive
    def reduce_in_lanes(self, var: IterVar) -> None:
        """Evaluate the innermost reduction loop in vector lanes, and combine the lanes pairwise."""
        self._position(var)
        combiner = self._compute().formula.combiner
        if not var.reduces or combiner is None:
            raise Refusal(f"{var.name} is a spatial loop.", "Use vectorize.")
        if separate_folds(combiner.updates) is None and selection_of(combiner.updates) is None:
            why = f"Lanes can be combined with one of: {', '.join(FOLDS)}, or by a choice such as argmax's."
            raise Refusal(why, "Use unroll.")
        self._mark(var, LoopKind.LANE_REDUCED)

    @primitive
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate a loop: `unroll`, `vectorize`, `auto_unroll_max_step`, `unroll_explicit` or `import_llvm`.

        A back end may add pragmas of its own.
        """
        self._position(var)
        known = (*_KIND_PRAGMAS, *PRAGMAS, *PARALLEL_PRAGMAS, *BACKEND_PRAGMAS)
        if not isinstance(pragma_type, str) or pragma_type not in known:
            raise Refusal(f"The pragmas are: {', '.join(known)}.")
        if pragma_type in _KIND_PRAGMAS:
            self._mark(var, _KIND_PRAGMAS[pragma_type])
            return
        marks, value = self._plan.marks.get(var, Marks(origin=user_line())), _pragma_value(pragma_type, pragma_value)
        if pragma_type in PARALLEL_PRAGMAS:
            return
        if pragma_type == "import_llvm" and marks.pragmas.get(pragma_type, value) != value:
            raise Refusal(f"{var.name} imports other code already.", "Put this pragma on another loop.")
        self._set_marks(var, replace(marks, pragmas={**marks.pragmas, pragma_type: value}))

    @primitive
    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replace a loop, and those inside it, by an intrinsic that computes the same tile."""
        self._compute()
        if not isinstance(tensor_intrin, TensorIntrin):
            raise Refusal(f"{tensor_intrin!r} is not an intrinsic.", "Make one with te.decl_tensor_intrin.")
        for other, marks in self._plan.marks.items():
            if marks.intrinsic is not None:
                raise Refusal(f"{other.name} was tensorized at {marks.origin}.", "A stage has one intrinsic.")
        self._mark(var, LoopKind.SERIAL, intrinsic=tensor_intrin)

    def _check_unbound(self, thread: IterVar) -> None:
        tag = _thread_tag(thread)
        for other, marks in self._plan.marks.items():
            if marks.thread is not None and marks.thread.thread_tag == tag and not is_virtual(tag):
                raise Refusal(f"{other.name} was bound to {tag} at {marks.origin}.", "Fuse the loops, and bind that.")

    @primitive
    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Give each iteration of a loop to one block, thread or virtual thread."""
        self._position(ivar)
        self._check_unbound(thread_ivar)
        if ivar.reduces and not is_within_block(thread_ivar.thread_tag):
            raise Refusal(
                "Only the threads of one block can share a reduction.",
                f"Bind {ivar.name} to a threadIdx, or rfactor it first.",
            )
        self._mark(ivar, LoopKind.THREAD, thread=thread_ivar)

    @primitive
    def env_threads(self, threads: Any) -> None:
        """Launch threads once around a whole scan. Stages inside it share them by binding loops to them."""
        given = listed(threads)
        if not isinstance(self._plan.op, ScanOp):
            raise Refusal(f"{self.name} is not a scan.", "Use bind.")
        if any(leaf.thread_tag for leaf in self._plan.leaves):
            raise Refusal(f"{self.name} has its threads already.")
        if len(set(map(_thread_tag, given))) < len(given):
            raise Refusal("A thread is named twice.")
        for thread in given:
            if thread.dom is None or is_virtual(thread.thread_tag):
                raise Refusal(
                    "Each must be a real thread with a range.", 'Write te.thread_axis((0, n), "threadIdx.x").'
                )
        marks = {thread: Marks(LoopKind.THREAD, user_line(), thread=thread) for thread in given}
        self._plan = replace(self._plan, leaves=(*given, *self._plan.leaves), marks={**self._plan.marks, **marks})

    @primitive
    def launch(self, threads: int) -> None:
        """Run an extern on a GPU: each outermost parallel loop in blocks of `threads`, and the rest on one thread."""
        if not isinstance(self._plan.op, ExternOp):
            raise Refusal(f"{self.name} is not an extern.", "Use bind.")
        count = positive_size(threads, "number of threads")
        if not isinstance(count, IntImm):
            raise Refusal("The number of threads must be a constant.")
        self._plan = replace(self._plan, threads=count.value)

    @primitive
    def set_store_predicate(self, predicate: Any) -> None:
        """Of the threads that would each store the same result, let only those where `predicate` holds do so."""
        self._compute()
        condition = ops.convert(predicate) if ops.is_scalar(predicate) else None
        if condition is None or condition.dtype != "bool":
            raise Refusal("The predicate must be a condition.")
        if condition.reads or not all(isinstance(var, ThreadVar) for var in condition.free):
            raise Refusal(
                "The predicate may depend only on thread axes, since every element must still be stored.",
                "Write, for example, thread_x.var.equal(0).",
            )
        self._plan = replace(self._plan, store_predicate=StorePredicate(condition, user_line()))
