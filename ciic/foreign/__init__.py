"""Other people's models, from Hugging Face: detectors, image-text models and captioners."""
