"""Names beyond the training captions, and plain captions for unfamiliar photos."""
