"""What `ciic audit` asks of any captioner, and what it gets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..runs.dataset_paths import DatasetPaths

# XYXY in pixels, by class.
Boxes = Mapping[str, Sequence[Sequence[float]]]


class AuditRequest(NamedTuple):
    # Without any, a split of the model's own data.
    files: Sequence[str]
    given: DatasetPaths
    words: Sequence[str]
    detector: str | None
    split: str | None
    limit: int | None
    stored: bool


class Audit(NamedTuple):
    # What `ciic audit --json` prints.
    summary: dict[str, Any]
    # The photos that are at hand, by the summary's file names.
    paths: Mapping[str, Path]
    # Whether they were given as photos, and are no split.
    of_photos: bool = True
