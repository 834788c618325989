"""The automatic rules for GPUs. Each stored stage that no other takes in becomes one launch."""
