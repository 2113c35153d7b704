"""The engine within transformers: a causal model for its `generate`, and that model's cache."""
