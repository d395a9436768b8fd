"""The page of `ciic review`."""
