"""`tvm.relay.qnn`."""

from tenloom.classic import absent
from tenloom.classic.tvm.relay.qnn import op as op
from tenloom.classic.tvm.relay.qnn.op import *  # noqa: F403

__getattr__ = absent.attributes(__name__)
