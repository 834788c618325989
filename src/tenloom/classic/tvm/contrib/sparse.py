"""`tvm.contrib.sparse`: matrices of compressed rows (CSR), as placeholders and as arrays."""

from typing import Any

import numpy as np

from tenloom import te
from tenloom.runtime import nd
from tenloom.topi.sizes import need_choice

__all__ = ["CSRNDArray", "CSRPlaceholderOp", "array", "placeholder"]


class CSRNDArray:
    """The `data`, `indices` and `indptr` of a matrix, which is given as those three or as a dense array."""

    stype = "csr"

    def __init__(self, arg1: Any, device: Any = None, shape: Any = None) -> None:
        if not isinstance(arg1, tuple):
            rows, columns = np.nonzero(arg1)
            starts = np.searchsorted(rows, np.arange(len(arg1) + 1))
            shape, arg1 = arg1.shape, (arg1[rows, columns], columns.astype("int32"), starts.astype("int32"))
        self.data, self.indices, self.indptr = (nd.array(each, device) for each in arg1)
        self.shape = shape

    def numpy(self) -> Any:
        """Return the dense matrix."""
        dense, counts = np.zeros(self.shape, self.data.dtype), np.diff(self.indptr.numpy())
        dense[np.repeat(np.arange(len(counts)), counts), self.indices.numpy()] = self.data.numpy()
        return dense

    asnumpy = numpy


class CSRPlaceholderOp:
    """A placeholder for each of a matrix's `data`, `indices` and `indptr`."""

    stype = "csr"

    def __init__(self, shape: Any, nonzeros: Any, dtype: str, name: str) -> None:
        self.shape, self.dtype, self.name = shape, dtype, name
        self.data = te.placeholder((nonzeros,), dtype, f"{name}_data")
        self.indices = te.placeholder((nonzeros,), "int32", f"{name}_indices")
        self.indptr = te.placeholder((shape[0] + 1,), "int32", f"{name}_indptr")


def array(source_array: Any, device: Any = None, shape: Any = None, stype: str = "csr") -> CSRNDArray:
    """Make a sparse array."""
    need_choice("sparse.array", "stype", stype, ["csr"])
    return CSRNDArray(source_array, device, shape)


def placeholder(
    shape: Any, nonzeros: Any = None, dtype: Any = None, name: str = "placeholder", stype: str | None = None
) -> CSRPlaceholderOp:
    """Make a sparse placeholder. By default it has any number of elements."""
    need_choice("sparse.placeholder", "stype", stype, ["csr", None])
    return CSRPlaceholderOp(shape, te.size_var("nonzeros") if nonzeros is None else nonzeros, dtype or "float32", name)
