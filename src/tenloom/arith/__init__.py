"""Index algebra: one normal form, ranges, proofs and the simplifier."""
