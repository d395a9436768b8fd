"""Verifying, correcting and reviewing any system's captions."""
