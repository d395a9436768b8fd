"""Frozen vision encoders, which the primary view and the detector can share."""
