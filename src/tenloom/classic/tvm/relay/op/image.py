"""`tvm.relay.op.image`, also `tvm.relay.image`."""

from typing import Any

from tenloom.classic.paths import add_submodules, adopt
from tenloom.classic.tvm.relay._deferred import deferring_all
from tenloom.relay.expr import Expr
from tenloom.relay.op import image as _image
from tenloom.relay.op.defining import from_topi
from tenloom.topi.image import windows


def resize(data: Expr, size: Any, layout: str = "NCHW", method: str = "bilinear", *rest: Any, **options: Any) -> Expr:
    """`resize2d`, by its name and its methods' names before v0.8."""
    method = {"bilinear": "linear", "bicubic": "cubic"}.get(method, method)
    options = {name.replace("bicubic", "cubic"): value for name, value in options.items()}
    return _image.resize2d(data, size, None, layout, method, *rest, **options)


dilation2d = from_topi("image.dilation2d", windows.dilation2d)

__all__ = ["dilation2d", "resize"]
__all__ += adopt(__name__, _image)
globals().update(deferring_all(globals()))
add_submodules(__name__, "image")
