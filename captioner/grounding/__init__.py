"""`grounded`, our addition to the paper, which reduces invented objects."""
