"""Finding, labelling and preventing invented objects, with a detector in place of labels."""
