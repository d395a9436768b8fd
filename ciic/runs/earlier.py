"""The photos that a model was trained on, where an earlier release did not record them."""

import contextlib
from pathlib import Path

from captioner.checkpoint import STAGES, Checkpoint
from captioner.config import Config
from captioner.data.contents import Marks, marks_of
from captioner.data.images import CaptionedImage
from captioner.data.store import FeatureStore
from captioner.errors import InputError
from captioner.storage.reading import read_json
from captioner.training.hooks import StageHook, StageTask


class SeenHook(StageHook):
    def __init__(self, task: StageTask) -> None:
        super().__init__(task)
        if source := task.source:
            source.checkpoint.seen = seen_by(source.checkpoint, source.path)


def seen_by(checkpoint: Checkpoint, path: Path, store: Path | None = None) -> Marks | None:
    """Its own record of its training photos, or else what its split and its store tell."""
    if checkpoint.seen is not None:
        return checkpoint.seen
    with contextlib.suppress(InputError):
        ids = set(read_json(path.resolve().parent.parent / "split.json")["train"])
        features = FeatureStore(store or checkpoint.config.data.primary)
        checkpoint.require_view("primary", features.provenance, features.path)
        train = [CaptionedImage(*p, "train", (), ()) for p in features.photos() if p.id in ids]
        return marks_of(train, {i.id: features.content(i.id) for i in train})
    return None


def seen_before(config: Config) -> Marks:
    """The marks of the photos that the models of `xe.init` and `scst.init` were trained on."""
    seen = Marks()
    for stage in STAGES:
        if init := getattr(config, stage).init:
            # A stage that has begun has its own record, and no longer needs that file.
            for path in filter(Path.is_file, (Path(init), Path(config.out, stage, "last.pt"))):
                seen |= seen_by(Checkpoint.load(path), path) or frozenset()
                break
    return seen
