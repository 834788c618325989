"""`global.texture`: blocked layouts through OpenCL's images."""

import numpy as np
import pytest
from support.gpus import assert_runs, bind, source_of, spread
from support.programs import small_integers
from support.schedules import refused, start

import tenloom
from tenloom import te


def through_a_texture(shape, scope="global.texture", dtype="float32", lanes=4):
    X = te.placeholder(shape, dtype, "X")
    s = start(Y := X + te.const(1, dtype))
    spread(s[s.cache_read(X, scope, [Y])], lanes=lanes)
    spread(s[Y], lanes=4)
    return s, [X, Y]


@pytest.mark.parametrize(
    ("shape", "scope", "dtype"),
    [((3, 5, 4), "global.texture", "float32"), ((2, 3, 2, 3, 4), "global.texture-weight", "float16")],
)
def test_whole_pixels(shape, scope, dtype):
    s, args = through_a_texture(shape, scope, dtype)
    assert_runs("opencl", s, args, [data := small_integers(*shape, dtype=dtype)], data + 1, also_cuda=False)
    text = source_of(s, args, "opencl")
    assert (text.count("write_imagef("), text.count("read_imagef(")) == (1, 1)


def test_a_product_reads_pixels_of_one_side_and_channels_of_the_other():
    rows = te.var("rows")
    A, B, k = te.placeholder((rows, 2, 4)), te.placeholder((3, 8, 4)), te.reduce_axis((0, 8))
    C = te.compute((rows, 3, 4), lambda i, j, c: te.sum(A[i, k // 4, k % 4] * B[j, k, c], axis=k))
    s = start(C)
    for each in (A, B):
        stage = s[s.cache_read(each, "global.texture", [C])]
        bind(stage, bx=stage.op.axis[0], tx=stage.op.axis[1])
        stage.vectorize(stage.op.axis[2])
    total = s.cache_write(C, "local")
    bind(s[C], bx=C.op.axis[0], tx=C.op.axis[1])
    s[C].vectorize(C.op.axis[2])
    s[total].compute_at(s[C], C.op.axis[1])
    s[total].reorder(k, s[total].op.axis[2])
    s[total].vectorize(s[total].op.axis[2])
    a, b = small_integers(5, 2, 4), small_integers(3, 8, 4)
    assert_runs("opencl", s, [A, B, C], [a, b], np.einsum("ik,jkc->ijc", a.reshape(5, 8), b), also_cuda=False)


@pytest.mark.parametrize(
    ("options", "target", "why"),
    [
        ({"shape": (3, 8)}, "opencl", "A pixel is 4 of float32 or float16"),
        ({"shape": (3, 4), "dtype": "int32"}, "opencl", "it is int32[3, 4]"),
        ({"shape": (3, 4), "lanes": 1}, "opencl", "Vectorize its last axis"),
        ({"shape": (3, 4)}, "cuda", "Textures are for opencl"),
    ],
)
def test_what_cannot_be_an_image_is_refused(options, target, why):
    with refused("cannot be a texture", why):
        tenloom.build(*through_a_texture(**options), target)
