"""`lower` and `build`: from a schedule to loops, and to native code."""

from tenloom.driver.build import build, lower

__all__ = ["build", "lower"]
