"""A run's detector: where it comes from, its training, and the records of that."""
