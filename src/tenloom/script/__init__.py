"""Functions written as Python source."""
