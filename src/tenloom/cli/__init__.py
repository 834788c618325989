"""The `tenloom` command."""
