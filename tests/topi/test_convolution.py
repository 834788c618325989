import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom import ProgramError, te
from tenloom.topi import nn, testing


@pytest.mark.parametrize(
    "data, kernel, stride, padding, dilation, groups, symbolic",
    [
        ((2, 3, 11, 13), (5, 3, 3, 2), 1, "SAME", 1, 1, ()),
        ((1, 6, 11, 9), (10, 3, 3, 3), (2, 1), (1, 0, 2, 1), (1, 2), 2, ()),
        ((1, 7, 9, 10), (7, 1, 3, 3), 2, 1, 1, 7, ()),
        ((1, 3, 9, 10), (6, 1, 3, 3), 1, (1, 0), 1, 3, ()),
        ((2, 5, 7, 9), (19, 5, 1, 1), 1, "VALID", 1, 1, (2,)),
        ((2, 4, 11, 13), (5, 4, 3, 3), 2, 1, 1, 1, (2, 11, 13)),
        ((0, 3, 5, 5), (4, 3, 3, 3), 1, 0, 1, 1, ()),
        ((1, 0, 5, 5), (4, 0, 3, 3), 1, 1, 1, 1, ()),
        ((2, 3, 17), (5, 3, 4), 3, (2, 1), 2, 1, ()),
        ((1, 4, 5, 6, 7), (6, 2, 2, 3, 2), (1, 2, 1), (0, 1, 1), 1, 2, ()),
    ],
)
def test_convolution(data, kernel, stride, padding, dilation, groups, symbolic):
    layout = "NC" + "DHW"[5 - len(data) :]
    gaps = [1, 1, *np.broadcast_to(dilation, len(data) - 2)]
    agree(
        lambda x, w: nn.conv(x, w, stride, padding, dilation, groups, layout),
        lambda x, w: testing.conv2d_nchw_python(x, testing.dilate_python(w, gaps), stride, padding, groups),
        noise(*data),
        noise(*kernel),
        symbolic=symbolic,
    )


def test_the_reference_convolution_against_a_formula():
    x, w = noise(2, 3, 7, 6), noise(4, 3, 2, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 1)]), (2, 3), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw", windows[:, :, ::2], w)
    np.testing.assert_allclose(testing.conv2d_nchw_python(x, w, (2, 1), "SAME"), expected, atol=1e-5)


@pytest.mark.parametrize("data_layout, kernel_layout", [("NHWC", "HWIO"), ("HWCN", "OHWI"), ("CWNH", "WIOH")])
def test_any_order_of_letters(data_layout, kernel_layout):
    x, w = noise(2, 6, 9, 8), noise(10, 3, 3, 2)
    got = run(
        lambda x, w: nn.conv(x, w, (2, 1), (1, 0), 1, 2, data_layout, kernel_layout),
        np.einsum(f"NCHW->{data_layout}", x),
        np.einsum(f"OIHW->{kernel_layout}", w),
    )
    expected = testing.conv2d_nchw_python(x, w, (2, 1), (1, 0), 2)
    np.testing.assert_allclose(np.einsum(f"{data_layout}->NCHW", got), expected, atol=1e-5)


def test_blocked_layouts():
    x, w = noise(1, 8, 7, 6), noise(16, 8, 3, 3)
    got = run(
        lambda x, w: nn.conv(x, w, 1, 1, 1, 1, "NCHW4c", "OIHW4i8o", out_layout="NCHW8c"),
        x.reshape(1, 2, 4, 7, 6).transpose(0, 1, 3, 4, 2),
        w.reshape(2, 8, 2, 4, 3, 3).transpose(0, 2, 4, 5, 3, 1),
    )
    expected = testing.conv2d_nchw_python(x, w, 1, 1)
    np.testing.assert_allclose(got.transpose(0, 1, 4, 2, 3).reshape(1, 16, 7, 6), expected, atol=1e-4)


@pytest.mark.parametrize(
    "operator, reference, data, kernel",
    [
        (nn.depthwise_conv2d_nchw, testing.depthwise_conv2d_python_nchw, (1, 3, 8, 9), (3, 2, 3, 3)),
        (nn.depthwise_conv2d_nhwc, testing.depthwise_conv2d_python_nhwc, (1, 8, 9, 11), (3, 3, 11, 1)),
        (nn.conv2d_nhwc, testing.conv2d_nhwc_python, (1, 8, 9, 3), (3, 3, 3, 10)),
        (nn.conv2d_hwcn, testing.conv2d_hwcn_python, (8, 9, 3, 2), (3, 3, 3, 5)),
        (nn.conv3d_ndhwc, testing.conv3d_ndhwc_python, (1, 4, 5, 6, 3), (2, 3, 3, 3, 5)),
    ],
)
def test_named_layouts(operator, reference, data, kernel):
    agree(
        lambda x, w: operator(x, w, 2, "SAME", 1), lambda x, w: reference(x, w, 2, "SAME"), noise(*data), noise(*kernel)
    )


def test_integers_accumulate_in_out_dtype():
    agree(
        lambda x, w: nn.conv2d_nchw(x, w, 1, 1, 1, "int32"),
        lambda x, w: testing.conv2d_nchw_python(x.astype("int32"), w, 1, 1),
        noise(1, 9, 6, 6, dtype="int8") * 14,
        noise(5, 9, 3, 3, dtype="int8") * 14,
    )


@pytest.mark.parametrize(
    "data, kernel, stride, padding, extra, dilation, groups, symbolic",
    [
        ((1, 3, 5, 6), (3, 4, 3, 3), 2, 1, 1, 1, 1, ()),
        ((2, 4, 5, 7), (4, 3, 4, 4), 2, 1, 0, 1, 2, (5, 7)),
        ((1, 3, 5, 6), (3, 2, 2, 3), (2, 3), (1, 4, 0, 1), (1, 2), 1, 1, ()),
        ((1, 3, 5, 4), (3, 1, 4, 3), (2, 2), (3, 0), 0, (1, 2), 3, ()),
        ((2, 3, 7), (3, 2, 3), 1, 0, 0, 1, 1, ()),
        ((1, 2, 3, 4, 3), (2, 3, 2, 2, 3), 2, 0, 0, 1, 1, ()),
    ],
)
def test_transposed_convolution(data, kernel, stride, padding, extra, dilation, groups, symbolic):
    layout = "NC" + "DHW"[5 - len(data) :]
    gaps = [1, 1, *np.broadcast_to(dilation, len(data) - 2)]
    agree(
        lambda x, w: nn.conv_transpose(x, w, stride, padding, extra, dilation, groups, layout),
        lambda x, w: testing.conv2d_transpose_nchw_python(
            x, testing.dilate_python(w, gaps), stride, padding, extra, groups
        ),
        noise(*data),
        noise(*kernel),
        symbolic=symbolic,
    )


def test_stages_and_axes_have_their_classic_names():
    x, w = te.placeholder((1, 4, 8, 8)), te.placeholder((4, 4, 3, 3))
    op = nn.conv2d_nchw(x, w, 1, 0, 1).op
    assert [axis.name for axis in op.axis + op.reduce_axis] == ["nn", "ff", "yy", "xx", "rc", "ry", "rx"]
    assert (op.name, op.input_tensors[0].name) == ("conv2d_nchw", "pad_temp")
    op = nn.conv2d_nhwc(te.placeholder((1, 8, 8, 4)), te.placeholder((3, 3, 4, 4)), 1, 0, 1).op
    assert [axis.name for axis in op.axis + op.reduce_axis] == ["nn", "yy", "xx", "ff", "ry", "rx", "rc"]


def test_a_depthwise_convolution_reads_its_own_channel():
    op = nn.conv(te.placeholder((1, 4, 8, 8)), te.placeholder((4, 1, 3, 3)), groups=4).op
    assert "pad_temp[nn, ff, yy + ry, xx + rx]" in repr(op)


@pytest.mark.parametrize(
    "kernel, options, message",
    [
        ((4, 5, 3, 3), {}, r"conv2d: x \[1, 6, 8, 8\] and w \[4, 5, 3, 3\] disagree on the input channels"),
        ((4, 2, 3, 3), {"groups": 3}, "do not divide into 3 groups"),
        ((4, 6, 9, 3), {}, "spans 9"),
        ((4, 6, 3, 3), {"strides": 0}, "strides must be at least 1"),
        ((4, 6, 3, 3), {"padding": (1, 1, 1)}, "Give 1, 2 or 4 sizes"),
        ((4, 6, 3, 3), {"kernel_layout": "OIDW"}, "do not go together"),
        ((4, 6, 3), {}, "has 4 dimensions"),
    ],
)
def test_refusals(kernel, options, message):
    with pytest.raises(ProgramError, match=message):
        nn.conv(te.placeholder((1, 6, 8, 8), name="x"), te.placeholder(kernel, name="w"), **options)
