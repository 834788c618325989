"""Source in the C family. One generator serves every language, and a `Dialect` holds what differs."""
