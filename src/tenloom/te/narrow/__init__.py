"""Rewrites of float32 sums of products that use narrower arithmetic, or narrower weights."""
