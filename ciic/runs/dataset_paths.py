"""The paths of a run's captions, photos and boxes, which audits and reports use by default."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from captioner.config import Config
from captioner.data.fields import field
from captioner.errors import InputError
from captioner.storage.reading import read_versioned_json
from captioner.storage.writing import write_versioned_json

from .folder import RunFolder, run_of

FORMAT = "ciic-run-data"
VERSION = 1


@dataclass(frozen=True)
class DatasetPaths:
    captions: Path | None = None
    images: Path | None = None
    instances: Path | None = None

    def save(self, run: RunFolder, preset: str) -> None:
        root, paths = run.root.resolve(), {k: p.resolve() for k, p in vars(self).items() if p}
        # Relative where they move with the run.
        saved = {k: p.relative_to(root) if p.is_relative_to(root) else p for k, p in paths.items()}
        content = {k: str(p) for k, p in saved.items()} | {"preset": preset}
        write_versioned_json(run.data, FORMAT, VERSION, content)

    def completed(self, model: Path, config: Config) -> Self:
        """Fill in the missing paths from the model's own record, where those files still exist."""
        own = {"captions": config.data.captions, "instances": config.data.instances}
        if (run := run_of(model)) and run.data.is_file():
            saved, where = read_versioned_json(run.data, FORMAT, VERSION), str(run.data)
            keys = [key for key in vars(self) if key in saved]
            own = {key: str(run.root / field(saved, key, str, where)) for key in keys}
        found = {key: Path(path) for key, path in own.items() if path and os.access(path, os.F_OK)}
        return type(self)(**{key: path or found.get(key) for key, path in vars(self).items()})

    def require(self, name: str, model: Path, option: str) -> Path:
        path: Path | None = getattr(self, name)
        if path is None:
            raise InputError(f"{model}: its {name} are unknown, or have moved. Give {option}.")
        return path
