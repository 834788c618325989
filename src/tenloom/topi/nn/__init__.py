"""The operators of neural networks."""

from tenloom.topi.nn import activations as _activations
from tenloom.topi.nn import attentions as _attentions
from tenloom.topi.nn import backward as _backward
from tenloom.topi.nn import blocks as _blocks
from tenloom.topi.nn import convolution as _convolution
from tenloom.topi.nn import deformable as _deformable
from tenloom.topi.nn import linear as _linear
from tenloom.topi.nn import losses as _losses
from tenloom.topi.nn import named_convolutions as _named_convolutions
from tenloom.topi.nn import norms as _norms
from tenloom.topi.nn import padding as _padding
from tenloom.topi.nn import pooling as _pooling
from tenloom.topi.nn import recurrences as _recurrences
from tenloom.topi.nn import transposed as _transposed
from tenloom.topi.nn import upsample as _upsample
from tenloom.topi.nn.activations import *  # noqa: F403
from tenloom.topi.nn.attentions import *  # noqa: F403
from tenloom.topi.nn.backward import *  # noqa: F403
from tenloom.topi.nn.blocks import *  # noqa: F403
from tenloom.topi.nn.convolution import *  # noqa: F403
from tenloom.topi.nn.deformable import *  # noqa: F403
from tenloom.topi.nn.linear import *  # noqa: F403
from tenloom.topi.nn.losses import *  # noqa: F403
from tenloom.topi.nn.named_convolutions import *  # noqa: F403
from tenloom.topi.nn.norms import *  # noqa: F403
from tenloom.topi.nn.padding import *  # noqa: F403
from tenloom.topi.nn.pooling import *  # noqa: F403
from tenloom.topi.nn.recurrences import *  # noqa: F403
from tenloom.topi.nn.transposed import *  # noqa: F403
from tenloom.topi.nn.upsample import *  # noqa: F403

__all__ = []
__all__ += _activations.__all__
__all__ += _attentions.__all__
__all__ += _backward.__all__
__all__ += _blocks.__all__
__all__ += _convolution.__all__
__all__ += _deformable.__all__
__all__ += _linear.__all__
__all__ += _losses.__all__
__all__ += _named_convolutions.__all__
__all__ += _norms.__all__
__all__ += _padding.__all__
__all__ += _pooling.__all__
__all__ += _recurrences.__all__
__all__ += _transposed.__all__
__all__ += _upsample.__all__
