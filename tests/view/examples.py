"""Schedules and a small network for the tests of views."""

from dataclasses import replace

import numpy as np
from support.onnx_models import normal, parsed

import tenloom
from tenloom import relay, te, tir
from tenloom.search.records import Outcome, Record, append_record
from tenloom.search.workloads import Workload

AWKWARD_NAMES = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "<!--<script>",
    "a&b &lt; &#65; \"c\" 'd'",
    "{e|f} $g ${h} [bold]i[/] ]]>",
    "\\N\\G\\",
    "two\nlines \x1b[31m",
    "gr\N{LATIN SMALL LETTER O WITH DIAERESIS}\N{LATIN SMALL LETTER SHARP S}e",
]


def recording():
    return tenloom.PassContext(config={"te.keep_schedule_record": True})


def matmul(rows=48):
    A, B = te.placeholder((rows, 40), name="A"), te.placeholder((40, 64), name="B")
    k = te.reduce_axis((0, 40), "k")
    return [A, B, te.compute((rows, 64), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


def tiled_matmul(rows=48):
    args = _, _, C = matmul(rows)
    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local")
    _, column, _, _ = s[C].tile(*C.op.axis, 4, 16)
    s[tile].compute_at(s[C], column)
    i, j = s[tile].op.axis
    s[tile].reorder(*s[tile].op.reduce_axis, i, j)
    s[tile].vectorize(j)
    return s, args


def illegal_half_way():
    """Steps 2 and 3 cannot be lowered, and step 4 mends that."""
    _, _, C = matmul()
    s = te.create_schedule(C.op)
    (i, _), (k,) = C.op.axis, C.op.reduce_axis
    outer, inner = s[C].split(k, 8)
    s[C].reduce_in_lanes(outer)
    s[C].split(i, 4)
    s[C].reorder(inner, outer)
    return s


def block_matmul():
    sch = tir.Schedule(te.create_prim_func(matmul()))
    i, j, k = sch.get_loops("C")
    outer, inner = sch.split(j, sch.sample_perfect_tile(j, 2, decision=[4, 16]))
    sch.reorder(outer, k, inner)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), outer)
    sch.parallel(i)
    return sch


def named(name):
    X = te.placeholder((6,), name=name)
    k = te.reduce_axis((0, 6), name)
    Y = te.compute((6,), lambda i: te.sum(X[k] * X[i], axis=k), name=name)
    s = te.create_schedule(Y.op)
    s[Y].split(k, 4)
    return s


def network(name="image", batch=1):
    weights = np.random.default_rng(0).standard_normal
    x = relay.var(name, shape=(batch, 32))
    with relay.expr.layer(name):
        hidden = relay.nn.relu(relay.nn.dense(x, relay.const(weights((512, 32), np.float32))))
    with relay.expr.layer("back"):
        back = relay.nn.dense(hidden, relay.const(weights((32, 512), np.float32))) + x
    with relay.expr.layer("scores"):
        return relay.Function([x], relay.nn.softmax(back))


def with_control_flow(flag="c"):
    """A loop of n trips, a branch on a flag, and a result whose size depends on data."""
    model = parsed(
        """g (float[4, 8] x, int64 n, bool c) => (z) {
          go = Constant <value = bool {1}> ()
          a = MatMul(x, w)
          y = Loop(n, go, a) <body = b (int64 i, bool k, float[4, 8] h) => (bool k2, float[4, 8] h2) {
            k2 = Identity(k) m = MatMul(h, w) h2 = Tanh(m) }>
          q = If(c) <then_branch = t () => (float[4, 8] o) { o = Sin(y) },
                     else_branch = e () => (float[4, 8] p) { p = Exp(y) }>
          z = NonZero(q) }""",
        w=normal(8, 8),
    )
    model.graph.input[2].name = model.graph.node[3].input[0] = flag
    return tenloom.compile(model)


def with_a_variant():
    model = tenloom.compile(parsed("g (float[n, 3] a, float[m, 3] b) => (y) { y = Add(a, b) }"))
    model.run({"a": normal(4, 3), "b": normal(1, 3)})
    return model


def write_search(path, times, verdict=None, name="matmul"):
    """Write trials with made-up times, the default first. A verdict is a trial's position and its confirmed time."""
    default = Record(Workload(name, "family", (1,)), "llvm", "auto", name, Outcome.OK, {}, default_seconds=times[0])
    trials = [
        replace(
            default,
            outcome=Outcome.OK if seconds else Outcome.BUILD_ERROR,
            choices={f"{name}.tile": at} if at else {},
            seconds=seconds,
            message="" if seconds else f"{name} is broken",
            trace=["steps"] if at else None,
        )
        for at, seconds in enumerate(times)
    ]
    for record in trials + ([replace(trials[verdict[0]], seconds=verdict[1], winner=True)] if verdict else []):
        append_record(path, record)
    return path
