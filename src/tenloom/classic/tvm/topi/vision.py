"""`tvm.topi.vision`."""

import inspect
from typing import Any

from tenloom import topi
from tenloom.classic import paths
from tenloom.te import Tensor
from tenloom.topi import boxes, detection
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


def non_max_suppression(data: Tensor, valid_count: Tensor, indices: Tensor, *args: Any, **keywords: Any) -> Any:
    """Drop the boxes that overlap a better one. Unless it returns `indices`, programs pass any tensor for them."""
    given = inspect.signature(detection.non_max_suppression).bind(data, valid_count, indices, *args, **keywords)
    if not given.arguments.get("return_indices", True):
        indices = topi.full(data.shape[:2], "int32", 0)
    return detection.non_max_suppression(data, valid_count, indices, *args, **keywords)


vars(non_max_suppression)["__signature__"] = inspect.signature(detection.non_max_suppression)


def multibox_detection(
    cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor, clip: bool = True, threshold: float = 0.01,
    nms_threshold: float = 0.5, force_suppress: bool = False, variances: Any = (0.1, 0.1, 0.2, 0.2), nms_topk: int = -1,
) -> Any:  # fmt: skip
    """Return SSD's detections: `multibox_transform_loc`, and then `non_max_suppression`."""
    rows, counts = boxes.multibox_transform_loc(cls_prob, loc_pred, anchor, clip, threshold, variances)
    return non_max_suppression(rows, counts, counts, -1, nms_threshold, force_suppress, nms_topk, return_indices=False)


__all__ = ["multibox_detection", "non_max_suppression", "roi_align_nchw", "roi_align_nhwc"]
__all__ += paths.adopt(__name__, boxes)
__all__ += paths.adopt(__name__, detection)

paths.add_submodules(__name__, "nms rcnn reorg ssd")
