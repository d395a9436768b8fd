"""Putting a finished model to use: one file to hand on, a small folder, and large jobs."""
