"""From photos to region features: the photo loader, the two views and their extraction."""

# The folder of a run that holds the networks of its views.
EXTRACTORS = "extractors"
