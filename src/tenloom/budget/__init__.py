"""The error budget: the fastest arithmetic for each layer that keeps a model's outputs near those of float32."""
