"""The operators of a graph."""

from tenloom.relay.op import creation as _creation
from tenloom.relay.op import elementwise as _elementwise
from tenloom.relay.op import fourier as _fourier
from tenloom.relay.op import image, nn
from tenloom.relay.op import indexing as _indexing
from tenloom.relay.op import ordering as _ordering
from tenloom.relay.op import products as _products
from tenloom.relay.op import reduce as _reduce
from tenloom.relay.op import transform as _transform
from tenloom.relay.op.creation import *  # noqa: F403
from tenloom.relay.op.elementwise import *  # noqa: F403
from tenloom.relay.op.fourier import *  # noqa: F403
from tenloom.relay.op.indexing import *  # noqa: F403
from tenloom.relay.op.ordering import *  # noqa: F403
from tenloom.relay.op.products import *  # noqa: F403
from tenloom.relay.op.reduce import *  # noqa: F403
from tenloom.relay.op.transform import *  # noqa: F403

__all__ = ["image", "nn"]
__all__ += _creation.__all__
__all__ += _elementwise.__all__
__all__ += _fourier.__all__
__all__ += _indexing.__all__
__all__ += _ordering.__all__
__all__ += _products.__all__
__all__ += _reduce.__all__
__all__ += _transform.__all__
