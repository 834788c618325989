"""An int8 convolution on the emulated Cortex-M4, against NumPy."""

import numpy as np
import pytest
from support.boards import emulated

import tenloom
from tenloom import relay, te, topi
from tenloom.topi.testing import conv2d_nchw_python

# The image as NCHW, the filters as OIHW, the strides and the padding.
CASES = [
    ((1, 3, 9, 11), (5, 3, 3, 3), (1, 1), (1, 1)),
    ((2, 7, 10, 7), (3, 7, 3, 2), (2, 1), (0, 1, 2, 0)),
    ((1, 13, 8, 9), (9, 13, 1, 1), (2, 3), (0, 0)),
]
LAYOUTS = [("NCHW", "OIHW"), ("NHWC", "HWIO")]


def laid_out(array, old, new):
    return array.transpose([old.index(letter) for letter in new])


def convolve_on_board(image, filters, strides, padding, layout, filter_layout, *, constant):
    data, weights = laid_out(image, "NCHW", layout), laid_out(filters, "OIHW", filter_layout)
    if constant:  # Then they are packed while compiling, and lie in flash.
        x = relay.var("x", shape=data.shape, dtype="int8")
        layouts = {"data_layout": layout, "kernel_layout": filter_layout}
        y = relay.nn.conv2d(x, relay.const(weights), strides=strides, padding=padding, out_dtype="int32", **layouts)
        run = emulated().run(relay.build(relay.Function([x], y), "cortex-m4"), [data])
    else:
        X, W = te.placeholder(data.shape, "int8", "X"), te.placeholder(weights.shape, "int8", "W")
        Y = topi.nn.conv2d(X, W, strides, padding, 1, layout, filter_layout, "int32")
        run = emulated().run(tenloom.kernel([X, W, Y], "cortex-m4"), [data, weights])
    return laid_out(run.outputs[0], layout, "NCHW")


@pytest.mark.parametrize("constant", [False, True], ids=["kernel", "model"])
@pytest.mark.parametrize("layouts", LAYOUTS, ids=lambda layouts: layouts[0])
@pytest.mark.parametrize(("image_shape", "filter_shape", "strides", "padding"), CASES)
def test_a_convolution_is_exact(image_shape, filter_shape, strides, padding, layouts, constant):
    rng = np.random.default_rng(0)
    image, filters = (rng.integers(-128, 128, shape, "int8") for shape in (image_shape, filter_shape))
    image[0, :, :3], filters[0] = -128, -128  # The largest products, which no 16-bit sum holds.
    expected = conv2d_nchw_python(image.astype("int32"), filters.astype("int32"), strides, padding)
    actual = convolve_on_board(image, filters, strides, padding, *layouts, constant=constant)
    np.testing.assert_array_equal(actual, expected, strict=True)
