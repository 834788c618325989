"""Software pipelining: runs multi-buffered stages some iterations before their loop needs them."""

from collections.abc import Sequence

from tenloom.ir.calls import BEGIN_COPIES, COMMIT_COPIES, WAIT_COPIES, barrier
from tenloom.ir.expr import Expr, index_const, node
from tenloom.ir.stmt import Evaluate, If, Stmt, guarded, sequence
from tenloom.ir.visit import substitute_in
from tenloom.te.nests import Loop, Nest
from tenloom.te.primitive import refusal


def _as_group(fetch: Stmt) -> Stmt:
    return sequence([Evaluate(node(BEGIN_COPIES, "void")), fetch, Evaluate(node(COMMIT_COPIES, "void"))])


def fetched_ahead(nests: Sequence[Nest], fetch: Stmt, loop: Loop, extent: Expr) -> tuple[Stmt, Stmt]:
    """Return what comes before a loop, and what begins each iteration. `fetch` computes the nests for one."""
    first, *others = (each for nest in nests if (each := nest.stage._plan.buffering))
    for nest, other in zip(nests[1:], others, strict=True):
        if (other.primitive, other.copies, other.ahead) != (first.primitive, first.copies, first.ahead):
            has = f"a {first.primitive} of {first.copies} copies, filled {first.ahead} ahead"
            why = f"{nests[0].stage.name}, at the same loop, has {has}."
            raise refusal(f"{other.primitive}()", nest.stage, other.origin, why, "Give both the same.")
    distance = first.ahead
    early = [
        guarded(loop.outer.analyzer.simplify(extent > step), substitute_in(fetch, {loop.var: index_const(step)}))
        for step in range(distance)
    ]
    later = If(loop.var + distance < extent, substitute_in(fetch, {loop.var: loop.var + distance}))
    if first.primitive != "pipeline" or not all(
        nest.sharing.scope.startswith("shared") and nest.level.threads for nest in nests
    ):
        return sequence(early), later
    # Every step commits a group, even an empty one, so the number of groups after this step's own is fixed.
    # The barrier shows each thread's copies to the others, and frees the copy that the last step read.
    arrived = [Evaluate(node(WAIT_COPIES, "void", index_const(distance - 1))), Evaluate(barrier())]
    return sequence(map(_as_group, early)), sequence([*arrived, _as_group(later)])
