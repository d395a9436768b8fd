"""`ciic inspect`. A problem in its report would stop a run, and a warning deserves a look."""

from .captions import inspect_captions
from .report import Report
from .stores import inspect_store

__all__ = ["Report", "inspect_captions", "inspect_store"]
