"""`ciic download`: resumable downloads of public data, with checksums."""
