"""The operator library: what each operator computes, as tensor expressions, and nothing about how."""

from tenloom.topi import broadcast as _broadcast
from tenloom.topi import creation as _creation
from tenloom.topi import cumulative as _cumulative
from tenloom.topi import equations as _equations
from tenloom.topi import fourier as _fourier
from tenloom.topi import image, nn, qnn
from tenloom.topi import indexing as _indexing
from tenloom.topi import math as _math
from tenloom.topi import narrow as _narrow
from tenloom.topi import products as _products
from tenloom.topi import reduction as _reduction
from tenloom.topi import scattering as _scattering
from tenloom.topi import slicing as _slicing
from tenloom.topi import sorting as _sorting
from tenloom.topi import transform as _transform
from tenloom.topi.broadcast import *  # noqa: F403
from tenloom.topi.creation import *  # noqa: F403
from tenloom.topi.cumulative import *  # noqa: F403
from tenloom.topi.equations import *  # noqa: F403
from tenloom.topi.fourier import *  # noqa: F403
from tenloom.topi.indexing import *  # noqa: F403
from tenloom.topi.math import *  # noqa: F403
from tenloom.topi.narrow import *  # noqa: F403
from tenloom.topi.products import *  # noqa: F403
from tenloom.topi.reduction import *  # noqa: F403
from tenloom.topi.scattering import *  # noqa: F403
from tenloom.topi.slicing import *  # noqa: F403
from tenloom.topi.sorting import *  # noqa: F403
from tenloom.topi.transform import *  # noqa: F403

__all__ = ["image", "nn", "qnn"]
__all__ += _broadcast.__all__
__all__ += _creation.__all__
__all__ += _cumulative.__all__
__all__ += _equations.__all__
__all__ += _fourier.__all__
__all__ += _indexing.__all__
__all__ += _math.__all__
__all__ += _narrow.__all__
__all__ += _products.__all__
__all__ += _reduction.__all__
__all__ += _scattering.__all__
__all__ += _slicing.__all__
__all__ += _sorting.__all__
__all__ += _transform.__all__
