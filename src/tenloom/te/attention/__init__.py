"""Attention with an online softmax: recognising it, and the loops that compute it."""
