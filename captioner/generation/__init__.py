"""From a trained model to captions: search, decoding options and attention traces."""
