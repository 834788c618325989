"""VTA, a programmable tensor accelerator, and its simulator. Importing this adds the target `ext_dev`."""

from tenloom.vta import backend, simulator
from tenloom.vta.backend import programs
from tenloom.vta.environment import Environment, get_env
from tenloom.vta.isa import DeadlockError, MissingTokenError, StreamError
from tenloom.vta.program import Program

__all__ = [
    "DeadlockError", "Environment", "MissingTokenError", "Program", "StreamError", "get_env", "programs", "simulator",
]  # fmt: skip

backend.register()
