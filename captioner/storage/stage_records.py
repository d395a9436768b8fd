"""What each stage of a run was made from, so that a stale result is never taken for a new one."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path

from .reading import read_versioned_json
from .writing import write_versioned_json

logger = logging.getLogger(__name__)

FORMAT = "ciic-stage"
VERSION = 1


class StageRecord:
    """A hash of each of a stage's inputs, by name. A stage of the first release has none."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "made_from.json"

    def read(self) -> dict[str, str]:
        if not self.path.exists():
            return {}
        return dict(read_versioned_json(self.path, FORMAT, VERSION).get("inputs", {}))

    def changed(self, inputs: Mapping[str, str]) -> list[str]:
        """The names of those that were recorded with another hash."""
        before = self.read()
        return [name for name, digest in inputs.items() if before.get(name, digest) != digest]

    def save(self, inputs: Mapping[str, str]) -> None:
        if dict(inputs) != self.read():
            write_versioned_json(self.path, FORMAT, VERSION, {"inputs": dict(inputs)})

    def set_aside(self, cause: str) -> None:
        """Make room for the stage to be made again. Its hours of work are kept."""
        names = (Path(f"{self.folder}.stale-{number}") for number in itertools.count(1))
        kept = self.folder.rename(next(name for name in names if not name.exists()))
        logger.warning("%s: %s, so it is made again. The old one is %s.", self.folder, cause, kept)
