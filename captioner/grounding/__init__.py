"""`grounded`, our addition to the paper. It learns from the training boxes and captions alone."""
