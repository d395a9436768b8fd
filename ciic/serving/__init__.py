"""The page and the endpoint of `ciic serve`."""
