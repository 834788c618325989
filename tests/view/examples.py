"""Schedules and a small network for the tests of views."""

import numpy as np

import tenloom
from tenloom import relay, te, tir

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
