"""`tvm.ir.transform`."""

from tenloom.base.context import PassContext
from tenloom.ir.passes import ModulePass, Pass, PassInfo, PrintIR, Sequential, module_pass

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]
