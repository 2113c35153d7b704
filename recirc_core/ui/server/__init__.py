"""Serving the page and its endpoints."""
