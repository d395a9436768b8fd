"""`ciic study`: variants by seeds, on generated scenes or on a dataset. See docs/study.md."""
