"""Automatic schedules. A rule matches a compute's structure and uses only the public primitives."""
