"""The captioner: UFT encoder, ITD decoder, training and metrics. It needs no detectron2."""

import sys

from .aliases import OldPaths

__version__ = "0.1.0"

# First, so that a stale file left at an old path by an upgrade is never imported.
sys.meta_path.insert(0, OldPaths())
