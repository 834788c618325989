"""`tvm.relay.op.vision`, also `tvm.relay.vision`."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.topi import vision
from tenloom.relay.op.defining import from_topi
from tenloom.relay.op.nn.convolution import in_layout
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi import boxes, detection

__all__ = [
    "all_class_non_max_suppression", "get_valid_counts", "multibox_prior", "multibox_transform_loc",
    "non_max_suppression", "proposal", "regular_non_max_suppression", "roi_align", "roi_pool", "yolo_reorg",
]  # fmt: skip

get_valid_counts = from_topi("vision.get_valid_counts", detection.get_valid_counts)
multibox_prior = from_topi("vision.multibox_prior", detection.multibox_prior)
non_max_suppression = from_topi("vision.non_max_suppression", vision.non_max_suppression)
all_class_non_max_suppression = from_topi("vision.all_class_non_max_suppression", boxes.all_class_non_max_suppression)
multibox_transform_loc = from_topi("vision.multibox_transform_loc", boxes.multibox_transform_loc)
regular_non_max_suppression = from_topi("vision.regular_non_max_suppression", boxes.regular_non_max_suppression)
proposal = from_topi("vision.proposal", boxes.proposal)
yolo_reorg = from_topi("vision.yolo_reorg", detection.reorg)


@operator("vision.roi_align")
def roi_align(
    data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float, sample_ratio: int = -1, layout: str = "NCHW",
    mode: str = "avg",
) -> Tensor:  # fmt: skip
    """Pool samples of regions, each an image's number and a box, by the "avg" or the "max"."""
    result = vision.roi_align_nchw(
        in_layout(data, layout, "NCHW"), rois, pooled_size, spatial_scale, mode, sample_ratio
    )
    return in_layout(result, "NCHW", layout)


@operator("vision.roi_pool")
def roi_pool(data: Tensor, rois: Tensor, pooled_size: Any, spatial_scale: float, layout: str = "NCHW") -> Tensor:
    """Take the maximum of each bin of regions, each an image's number and a box."""
    result = detection.roi_pool_nchw(in_layout(data, layout, "NCHW"), rois, pooled_size, spatial_scale)
    return in_layout(result, "NCHW", layout)


add_submodules(__name__, "multibox nms rcnn yolo")
__getattr__ = absent.attributes(__name__)
