"""Automatic schedules for plain C on a small CPU: no vectors, few registers, and as little scratch as is quick."""
