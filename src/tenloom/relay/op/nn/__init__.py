"""The operators of neural networks."""

from tenloom.relay.op.nn import backward as _backward
from tenloom.relay.op.nn import convolution as _convolution
from tenloom.relay.op.nn import layers as _layers
from tenloom.relay.op.nn import pooling as _pooling
from tenloom.relay.op.nn.backward import *  # noqa: F403
from tenloom.relay.op.nn.convolution import *  # noqa: F403
from tenloom.relay.op.nn.layers import *  # noqa: F403
from tenloom.relay.op.nn.pooling import *  # noqa: F403

__all__ = []
__all__ += _backward.__all__
__all__ += _convolution.__all__
__all__ += _layers.__all__
__all__ += _pooling.__all__
