"""`tvm.topi.vision`."""

from typing import Any

from tenloom import topi
from tenloom.classic import paths
from tenloom.te import Tensor
from tenloom.topi import detection
from tenloom.topi.sizes import need_choice, need_shape

_MODES = {"avg": "avg", b"avg": "avg", 0: "avg", "max": "max_sample", b"max": "max_sample", 1: "max_sample"}


def roi_align_nchw(
    data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float, mode: Any = "avg", sample_ratio: int = -1
) -> Any:
    """Pool samples of regions, each an image's number and a box, by the "avg" or the "max"."""
    need_choice("roi_align", "mode", mode, _MODES)
    need_shape("roi_align", rois, [*rois.shape[:1], 5])
    numbers, boxes = topi.split(rois, [1], 1)
    images = topi.cast(topi.squeeze(numbers, 1), "int32")
    return topi.image.roi_align(
        data, boxes, images, pooled_size, spatial_scale, max(sample_ratio, 0), False, _MODES[mode]
    )


def roi_align_nhwc(data: Tensor, rois: Tensor, *options: Any, **named: Any) -> Tensor:
    """The same, with the channels last."""
    return topi.transpose(roi_align_nchw(topi.transpose(data, [0, 3, 1, 2]), rois, *options, **named), [0, 2, 3, 1])


__all__ = ["roi_align_nchw", "roi_align_nhwc"]
__all__ += paths.adopt(__name__, detection)

paths.add_submodules(__name__, "nms rcnn reorg ssd")
