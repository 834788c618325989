"""Back ends: flat loops in, native code out."""
