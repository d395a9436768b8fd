"""A photo and claims in, probabilities out. No text is edited here."""
