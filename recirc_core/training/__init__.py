"""Gradients through recirculation, and the loop that applies them."""
