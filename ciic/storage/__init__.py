"""Care for users' files: the guard of outputs, cells that stay text, and cached results."""
