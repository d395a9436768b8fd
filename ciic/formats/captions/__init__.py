"""The caption formats. `annotations.read_captions` tells them apart."""
