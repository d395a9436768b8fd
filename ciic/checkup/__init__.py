"""`make gpu-check`: whether this machine's device trains and captions as a CPU does."""
