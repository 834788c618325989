"""`tvm.error`."""

from tenloom.base.errors import InternalError
from tenloom.base.errors import ProgramError as DiagnosticError
from tenloom.base.errors import TenloomError as TVMError
from tenloom.frontend.errors import UnsupportedError

# An importer has one error for what it does not support, and one for what is malformed.
OpNotImplemented = OpAttributeUnImplemented = UnsupportedError
OpError = OpAttributeInvalid = OpAttributeRequired = DiagnosticError

__all__ = [
    "DiagnosticError", "InternalError", "OpAttributeInvalid", "OpAttributeRequired", "OpAttributeUnImplemented",
    "OpError", "OpNotImplemented", "TVMError",
]  # fmt: skip
