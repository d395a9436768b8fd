"""Comparing two systems' scores, and laying scores out as tables."""
