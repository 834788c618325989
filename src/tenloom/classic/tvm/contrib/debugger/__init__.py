"""`tvm.contrib.debugger`."""
