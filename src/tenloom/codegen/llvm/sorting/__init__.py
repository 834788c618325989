"""Sorts keys in place: a quicksort whose partitions and leaves are vector code."""

from tenloom.codegen.llvm.sorting.quicksort import emit_sort

__all__ = ["emit_sort"]
