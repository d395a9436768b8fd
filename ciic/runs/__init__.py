"""A run folder: where its files lie, its presets, its detector, loading, export and cleaning."""
