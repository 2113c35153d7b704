"""Choosing a setting on some questions, and judging it on others.

results/findings.py explains the terms.
"""
