"""Malformed script gets an error that points at its line, and text from a string is never run."""

import inspect
import random
import re

import pytest

from tenloom import TenloomError
from tenloom.ir.equality import assert_structural_equal
from tenloom.script import ScriptError, from_source
from tenloom.script import tir as T

HEAD = '@T.prim_func\ndef f(A: T.Buffer((8, 8), "float32"), n: T.int32):\n'


def test_an_error_quotes_the_line_of_the_file():
    line = inspect.currentframe().f_lineno + 5
    with pytest.raises(ScriptError) as caught:

        @T.prim_func
        def f(A: T.Buffer(4)):
            A[0] = T.sqr(A[1])

    assert str(caught.value).splitlines() == [
        f"T has no member sqr in script (test_errors.py:{line})",
        "    A[0] = T.sqr(A[1])",
        "           ^^^^^",
        "  Did you mean T.sqrt?",
    ]


# The last line of each is the one at fault.
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A[0] = 1", "A has 2 dimensions"),
        ("A[0, 0.5] = 1", "must be an integer"),
        ("A[0:2, 0:2] = 1", "is not a vector"),
        ("A[0, 0] = n / 2", "divides integers"),
        ("A[0, 0] == 1", "not a statement"),
        ("A[0, 0] = n is 1", "cannot be decided"),
        ("A[0, 0] = (n, 0) == (1, 0)", "cannot be decided"),
        ("A[0, 0] = 0 in (n, 1)", "`in` needs values"),
        ("A[0, 0] = float(n)", "astype"),
        ("X = T.alloc_buffer(4, scope='shard')", "not a storage scope"),
        ("A[0, 0] = A + 1", "whole buffer"),
        ("for i in range(8): pass\nA[i, 0] = 1", "i is not defined"),
        ("x = 0\nfor i in range(8):\n  x += A[i, 0]", "cannot be changed here"),
        ("x = A[0, 0]\nif n > 0:\n  x = A[1, 1]", "cannot be changed here"),
        ("while n > 0:\n  n = n - 1", "cannot be changed here"),
        ("for i in range(8):\n  i = 3\n  if n > 0:\n    i = 4", "cannot be changed here"),
        ("for i in range(8):\n  if n > 0:\n    i = i + 1", "cannot be changed here"),
        ("for i, j in T.grid(8): pass", "2 names are given 1 values"),
        ("for i in [1, 2]: pass", "cannot run over a list"),
        ("for i in T.thread_binding(8, 'x'): pass", "not a thread"),
        ("v = T.axis.S(8, 0)", "directly inside a block"),
        ("with T.block():\n  v = T.axis.remap('S', [n + 1])", "takes loop variables"),
        ("with T.block():\n  T.reads()\n  T.reads()", "has a T.reads already"),
        ("with T.block():\n  x = A[0, 0]\n  T.where(x > 0)", "T.where cannot use x"),
        ("with T.block():\n  X = T.alloc_buffer(1)\n  with T.init(): X[0] = 0", "T.init cannot use X"),
        ("T.block('b')", "needs `with`"),
        ("T.serial()", "T.serial: missing"),
        ("X = T.alloc_buffer(4, colour=1)", "T.alloc_buffer: .*colour"),
        ("m = T.int32()\nA[m, 0] = 1", "nothing defines it"),
        ("x = T.env_thread('threadIdx.x')\nwith T.launch_thread(x, 8): pass\nA[x, 0] = 1", "nothing defines it"),
        ("X = T.Buffer(4)\nX[0] = 1", "nothing defines it"),
        ("X = T.match_buffer(A[0, :], (8,), 'int8')", "holds float32"),
        ("T.func_attr({'tenloom.proved_safe': True})", "cannot be set"),
        ("A[0, 0] = T.float32x4(0)", "where one number is needed"),
        ("A[0, 0] = T.node('add', 'float32', n)", "no operation 'add'"),
        ("return A", "can `return` a number"),
        ("A[0, 0] = (1", "never closed"),
        ("A[0, 0] = open('x')", "open is not defined"),
        ("A[0, 0] = __import__('os')", "__import__ is not defined"),
        ("x = T.exp.__globals__", "no member __globals__"),
        ("x = T._forms", "no member _forms"),
        ("x = 'a'.join", "no member join"),
        ("x = lambda: 0", "no Lambda"),
        ("import os", "no Import"),
        ("x = 9 ** 9 ** 9", "too large"),
        ("x = [0] * 10 ** 12", "steps"),
        ("x = list(range(10 ** 12))", "steps"),
        ("x = [0 for a in range(999) for b in range(999) for c in range(999)]", "steps"),
        ("x = [0]; " + "x = [x, x]; " * 60, "steps"),
    ],
)
def test_each_mistake_is_named_at_its_line(text, message):
    lines = text.splitlines()
    with pytest.raises(ScriptError, match=message) as caught:
        from_source(HEAD + "".join(f"    {line}\n" for line in lines))
    assert f"(<script>:{len(lines) + 2})" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no @T.prim_func"),
        (b"pass", "not bytes"),
        ("\0", "null"),
        ("import os", "os cannot be imported"),
        ("from tvm.script.tir import _forms", "cannot be imported"),
        ("print(1)", "outside a function"),
        ("def f(): pass", "needs one decorator"),
        ("@T.prim_func\ndef f(a): pass", "needs a type"),
        ("@T.prim_func\ndef f(a: T.handle): pass", "never matched"),
        ("@T.macro\ndef m(): m()\n@T.prim_func\ndef f(): m()", "more than 100 deep"),
        (HEAD + "    A[0, 0] = n" + " + n" * 50_000, "nested too deeply"),
        (HEAD + "    A[0, 0] = " + "(" * 300 + "n" + ")" * 300, "too many nested"),
        (HEAD + "    for i in T.grid(*[1] * 1000): pass", "nested more than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_files(text, message):
    with pytest.raises(ScriptError, match=message):
        from_source(text)


SAMPLE = """
from tvm.script import ir as I, tir as T
N = 8
@T.macro
def clear(X, i, value=0):
    X[i] = value
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main(a: T.handle, B: T.Buffer((N, 4), "int32"), s: T.float32):
        T.func_attr({"key": [1, 2.5, "x"]})
        n = T.int32()
        A = T.match_buffer(a, (n, N), "float32", offset_factor=1)
        C = T.alloc_buffer([N], dtype="float32", scope="local")
        T.require(n > 0, "empty")
        for i, k in T.grid(N, n):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.where(i < 7 and k >= 0)
                T.reads(A[vk, vi:vi + 1])
                T.writes([C[vi]])
                V = T.match_buffer(A[vk, 0:N], (N,))
                with T.init():
                    clear(C, vi)
                C[vi] += T.if_then_else(V[vi] > s, T.exp(V[vi]), -1.5)
        for j in T.parallel(1, 4, annotations={"a": 1}):
            x: T.int32 = B[j, 0] // 3 % 5
            while B[j, 1] < T.Cast("int32", C[j]):
                B[j, 1] = T.max(x << 1, ~x)
            if not x == 2:
                assert x != 3, "three"
            else:
                T.evaluate(T.call_extern("int32", "f", A.data, B.access_ptr("r"), B.flat[j]))
"""
TOKENS = re.findall(r"\s+|\w+|\"[^\"]*\"|.", SAMPLE)
PLACES = [at for at, token in enumerate(TOKENS) if re.fullmatch(r'\w+|".*"', token)]
ATOMS = [TOKENS[at] for at in PLACES]
STRANGE = ["None", "()", "[]", "{}", "-1", "1e999", "2**70", "''", "T", "True", "A.data", "T.int8", "T.int8()", "*A"]


def mutated(seed):
    rng = random.Random(seed)
    tokens = list(TOKENS)
    for _ in range(rng.choice([1, 1, 2, 3])):
        kind = rng.random()
        at = rng.randrange(len(tokens)) if kind > 0.8 else rng.choice(PLACES)
        if kind < 0.25 and tokens[at - 1] == ".":
            tokens[at] = rng.choice(T.__all__)
        else:
            tokens[at] = rng.choice(ATOMS if kind < 0.5 else STRANGE if kind < 0.8 else [*TOKENS, ""])
    lines = "".join(tokens).split("\n")
    if rng.random() < 0.2:
        lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
    return "\n".join(lines)


def outcome(seed):
    """Returns the error, or None if the mutant is a program, which must then survive printing."""
    try:
        parsed = from_source(mutated(seed))
    except TenloomError as error:
        return error
    assert_structural_equal(from_source(parsed.script()), parsed, map_free_vars=True)
    return None


def test_mutants_parse_or_are_refused_with_their_line():
    from_source(SAMPLE)
    errors = [error for error in map(outcome, range(1000)) if error is not None]
    assert 500 < len(errors) < 990
    assert [str(error) for error in errors if "(<script>:" not in str(error)] == []
