"""Lowering from block IR to flat loops. `pipeline` lists the passes in order."""
