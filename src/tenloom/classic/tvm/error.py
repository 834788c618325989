"""`tvm.error`."""

from tenloom.base.errors import InternalError
from tenloom.base.errors import ProgramError as DiagnosticError
from tenloom.base.errors import TenloomError as TVMError

__all__ = ["DiagnosticError", "InternalError", "TVMError"]
