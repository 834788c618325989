"""Builds a model from a graph: kernels, packed weights, one host program and one memory plan."""
