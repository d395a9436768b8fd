"""The folder of downloads that all runs share."""

import os
from pathlib import Path

from platformdirs.unix import Unix


def cache_folder(name: str) -> Path:
    """Where `ciic download NAME` keeps what the metrics need."""
    # The Unix rule on every system, so that macOS users keep the downloads that they have.
    return Path(os.environ.get("CIIC_CACHE") or Unix("ciic").user_cache_dir, name)
