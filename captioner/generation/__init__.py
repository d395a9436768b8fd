"""From a trained model to captions: search, and its options."""
