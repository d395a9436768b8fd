"""Our additions to the paper: `grounded`, which reduces invented objects, and confidence."""
