"""What each operator computes, and nothing about how."""
