"""From photos to region features: the photo loader, the two views and their extraction."""
