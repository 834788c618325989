"""Generated C: what describes it, and how this machine runs it."""
