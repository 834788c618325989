import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom import BoundsError, ProgramError, te
from tenloom.topi import image, nn, testing


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
@pytest.mark.parametrize(
    "mode, layout, symbolic",
    [("half_pixel", "NCHW", ()), ("align_corners", "NHWC", (5,)), ("asymmetric", "NCHW", (5, 7))],
)
def test_resize(method, mode, layout, symbolic):
    data = np.einsum(f"NCHW->{layout}", noise(1, 2, 5, 7)).copy()
    agree(
        lambda x: image.resize2d(x, None, (13, 4), layout, method, mode),
        lambda x: testing.resize2d_python(x, (13 / 5, 4 / 7), layout, method, mode),
        data,
        symbolic=symbolic,
    )


def test_resize_in_one_and_three_dimensions():
    agree(
        lambda x: image.resize1d(x, None, [9]),
        lambda x: testing.resize1d_python(x, [3], "NCW", "linear", "half_pixel"),
        noise(2, 2, 3),
    )
    agree(
        lambda x: nn.upsampling3d(x, 2, 1.5, 3, method="trilinear"),
        lambda x: testing.resize3d_python(x, (2, 1.5, 3), "NCDHW", "linear", "half_pixel"),
        noise(1, 2, 3, 4, 2),
    )


def test_upsampling_repeats():
    agree(lambda x: nn.upsampling(x, 2, 3), lambda x: x.repeat(2, 2).repeat(3, 3), noise(1, 2, 5, 7), symbolic=[5, 7])


def test_resized_integers_are_rounded_and_do_not_wrap():
    row = np.array([0, 255, 255, 0], "uint8")
    exact = testing.resize1d_python(row, [2], "W", "cubic", "half_pixel")
    assert exact.max() > 255
    agree(lambda x: image.resize(x, [8], method="cubic"), lambda _: exact.round().clip(0, 255), row)


def test_antialiasing_averages_all_that_it_shrinks():
    stripes = np.arange(16, dtype="float32") % 4 == 0
    assert run(lambda x: image.resize(x, [4], antialias=True), stripes.astype("float32"))[1:3].tolist() == [0.25, 0.25]


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "padding, corners", [("zeros", True), ("border", False), ("reflection", True), ("reflection", False)]
)
def test_grid_sample(method, padding, corners):
    options = method, "NCHW", padding, corners
    arrays = noise(2, 3, 5, 7), noise(2, 2, 4, 3)
    agree(
        lambda *xs: image.grid_sample(*xs, *options),
        lambda *xs: testing.grid_sample_python(*xs, *options),
        *arrays,
        symbolic=[7],
    )


def test_the_identity_grid_reads_the_image():
    def sampled(x, matrices):
        return image.grid_sample(x, image.affine_grid(matrices, x.shape[2:]), layout="NCDHW")

    agree(sampled, lambda x, _: x, noise(1, 2, 3, 4, 5), np.eye(3, 4, dtype="float32")[None])


@pytest.mark.parametrize("size", [(3, 5), (1, 4)])
def test_affine_grid(size):
    agree(lambda x: image.affine_grid(x, size), lambda x: testing.affine_grid_python(x, size), noise(2, 2, 3))


@pytest.mark.parametrize("method, layout, size", [("bilinear", "NHWC", (3, 4)), ("nearest_neighbor", "NCHW", (1, 5))])
def test_crop_and_resize(method, layout, size):
    boxes = np.array([[0, 0, 1, 1], [0.2, 0.9, 0.7, 0.13], [-0.3, 0.1, 0.8, 1.3]], "float32")
    options = size, layout, method, 9.0
    arrays = noise(2, 5, 7, 3), boxes, np.array([1, 0, 1], "int32")
    agree(
        lambda *xs: image.crop_and_resize(*xs, *options),
        lambda *xs: testing.crop_and_resize_python(*xs, *options),
        *arrays,
    )


def test_a_box_of_no_image_stops_the_kernel():
    with pytest.raises(BoundsError, match="crop_and_resize"):
        run(
            lambda *xs: image.crop_and_resize(*xs, (2, 2)),
            noise(1, 1, 3, 3),
            np.zeros((1, 4), "float32"),
            np.array([5]),
        )


def test_deformable_convolution():
    options = 2, 1, (1, 2), 2, 2
    data, offsets, kernel = noise(2, 4, 7, 9), noise(2, 24, 4, 5), noise(6, 2, 3, 2)
    agree(
        lambda *xs: nn.deformable_conv(*xs, *options),
        lambda *xs: testing.deformable_conv2d_nchw_python(*xs, *options),
        data,
        offsets,
        kernel,
    )
    last = data.transpose(0, 2, 3, 1), offsets.transpose(0, 2, 3, 1), kernel.transpose(2, 3, 1, 0)
    agree(
        lambda *xs: nn.deformable_conv2d_nhwc(*xs, *options),
        lambda *xs: testing.deformable_conv2d_nhwc_python(*xs, *options),
        *last,
    )


def test_without_offsets_a_deformable_convolution_is_an_ordinary_one():
    agree(
        lambda x, offsets, w, mask: nn.deformable_conv(x, offsets, w, padding=1, mask=mask),
        lambda x, _, w, __: 2 * testing.conv1d_ncw_python(x, w, 1, 1, 1),
        noise(1, 2, 7),
        np.zeros((1, 3, 7), "float32"),
        noise(3, 2, 3),
        np.full((1, 3, 7), 2, "float32"),
    )


@pytest.mark.parametrize(
    "operator, message",
    [
        (lambda x: image.resize2d(x, None, (4, 4), method="lanczos"), "unknown method 'lanczos'"),
        (lambda x: image.resize2d(x, None, (4, 4, 4)), "3 entries for 2 axes"),
        (lambda x: image.grid_sample(x, x), r"must have the shape \[1, 2, 5, 7\]"),
        (lambda x: nn.deformable_conv(x, x, x), r"must have the shape \[1, 70, 1, 1\]"),
    ],
)
def test_refusals(operator, message):
    with pytest.raises(ProgramError, match=message):
        operator(te.placeholder((1, 3, 5, 7)))
