"""Which words rest on their own object, and which on the objects around it."""
