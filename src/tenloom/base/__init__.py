"""Errors, element types and compile options: what every other package needs."""
