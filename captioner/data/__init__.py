"""Annotations, feature stores, the vocabulary and batches."""
