"""Ctrl-C and other signals during long calls. Each script would run for hours if it were not stopped."""

import pytest
from support import run_python

# Defines `stopped(f, *args)`, which presses Ctrl-C during a call.
PRELUDE = """
import faulthandler, os, signal, threading, numpy as np, tenloom
from tenloom import relay, te, tir
faulthandler.dump_traceback_later(120, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)

def press():
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()

def stopped(function, *args):
    try:
        press()
        function(*args)
    except KeyboardInterrupt:
        return True
    return False

def waiting():
    "A kernel that counts until it is told to stop, through a function so that the flag is really read."
    def body(ins, outs):
        ib = tir.ir_builder.create()
        out = ib.buffer_ptr(outs[0])
        out[0] = 0
        with ib.while_loop(tir.call_extern("int32", "atoi", ins[0].access_ptr("r")) == 0):
            out[0] = 7
        return ib.get()
    flag = te.placeholder((2,), "uint8")
    out = te.extern((1,), [flag], body, dtype="int32")
    return tenloom.build(te.create_schedule(out.op), [flag, out]), np.zeros(2, "uint8"), np.zeros(1, "int32")
"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow
def test_ctrl_c_stops_kernels_and_models_and_they_run_again(threads):
    script = """
n = te.var("n")
a, j, k = te.placeholder((n,)), te.reduce_axis((0, n)), te.reduce_axis((0, n))
b = te.compute((n,), lambda i: te.sum(te.max(a[i] * a[j], a[k]), axis=[j, k]))
long, short = np.ones(100_000, "float32"), np.ones(37, "float32")
for kernel in tenloom.kernel([a, b]), tenloom.build(te.create_schedule(b.op), [a, b]):
    assert stopped(kernel, long, long.copy())
    kernel(short, out := np.zeros_like(short))
    assert (out == 37 * 37).all()

x = relay.var("x", shape=(n, 1))
model = tenloom.compile(relay.Function([x], relay.sum(relay.exp(x - relay.transpose(x)), axis=1)))
assert stopped(model.run, {"x": np.ones((10_000_000, 1), "float32")})
print(set(model.run({"x": short[:, None]})[0].tolist()))
"""
    assert run_python(PRELUDE + script, TENLOOM_NUM_THREADS=threads) == "{37.0}\n"


@pytest.mark.posix
def test_ctrl_c_stops_a_while_loop_even_in_a_forked_child():
    script = """
call = waiting()
assert stopped(*call) and stopped(*call)
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(not stopped(*call))
print(os.waitpid(child, 0)[1])
"""
    assert run_python(PRELUDE + script) == "0\n"


def test_a_handler_that_returns_lets_the_call_go_on_and_may_call_kernels():
    script = """
kernel, flag, out = waiting()
def handler(*_):
    kernel(np.array([ord("1"), 0], "uint8"), np.ones(1, "int32"))
    flag[0] = ord("1")
signal.signal(signal.SIGINT, handler)
print(stopped(kernel, flag, out), out)
"""
    assert run_python(PRELUDE + script) == "False [7]\n"


def test_ctrl_c_leaves_calls_on_other_threads_running():
    script = """
from concurrent.futures import ThreadPoolExecutor
kernel, flag, out = waiting()
other = ThreadPoolExecutor().submit(kernel, flag, out)
print(stopped(kernel, flag, out.copy()), other.done())
flag[0] = ord("1")
print(other.result())
"""
    assert run_python(PRELUDE + script) == "True False\nNone\n"
