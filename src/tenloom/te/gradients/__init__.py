"""Reverse-mode differentiation of tensor expressions."""
