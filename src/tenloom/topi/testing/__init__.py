"""NumPy references for the operators. They share no code with them, so that each can test the other."""

from tenloom.topi.testing import arrangements as _arrangements
from tenloom.topi.testing import convolutions as _convolutions
from tenloom.topi.testing import gradients as _gradients
from tenloom.topi.testing import norms as _norms
from tenloom.topi.testing import resampling as _resampling
from tenloom.topi.testing import vision as _vision
from tenloom.topi.testing import windows as _windows
from tenloom.topi.testing.arrangements import *  # noqa: F403
from tenloom.topi.testing.convolutions import *  # noqa: F403
from tenloom.topi.testing.gradients import *  # noqa: F403
from tenloom.topi.testing.norms import *  # noqa: F403
from tenloom.topi.testing.resampling import *  # noqa: F403
from tenloom.topi.testing.vision import *  # noqa: F403
from tenloom.topi.testing.windows import *  # noqa: F403

__all__ = []
__all__ += _arrangements.__all__
__all__ += _convolutions.__all__
__all__ += _gradients.__all__
__all__ += _norms.__all__
__all__ += _resampling.__all__
__all__ += _vision.__all__
__all__ += _windows.__all__
