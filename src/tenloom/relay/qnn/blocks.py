"""Integers of fewer than 8 bits, packed in bytes."""

from tenloom.relay.op.defining import from_topi
from tenloom.topi.qnn import blocks

unpack_bits = from_topi("qnn.unpack_bits", blocks.unpack_bits)
