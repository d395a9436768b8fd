"""A run folder: where its files lie, its presets, and how its model and data are found."""
