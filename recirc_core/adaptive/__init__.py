"""Adaptive recirculation: the model stays frozen, and a small trained mixer supplies alpha and beta."""
