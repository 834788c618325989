"""Rewrites of float32 GEMMs and convolutions that use narrower arithmetic, or narrower weights."""
