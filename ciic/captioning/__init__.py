"""From a photo to a row: with our models and others', and in large jobs."""
