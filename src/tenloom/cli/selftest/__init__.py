"""`tenloom selftest`: checks and times whatever this machine has, and writes a report that is safe to send."""
