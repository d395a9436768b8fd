"""Class names, their words, and the one finder of the objects that a caption names."""
