"""Captions as English: what they claim, and how a claim can be taken out."""
