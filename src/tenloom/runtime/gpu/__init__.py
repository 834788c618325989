"""Runs kernels on GPUs, through CUDA's driver API or through OpenCL."""
