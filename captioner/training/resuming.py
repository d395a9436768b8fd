"""A stage's inputs, and whether it may go on with those that it is given now."""

import dataclasses
import hashlib
import json
from pathlib import Path

from ..checkpoint import FROM_XE, Checkpoint
from ..config import ONLY_GROUNDED, Config, flatten
from ..data.batches import Views
from ..data.overlap import Splits
from ..errors import ChangedInputs
from ..grounding.objects import TrainingObjects
from ..storage.stage_records import StageRecord, file_digest, value_digest

# Settings that a stage may change when it goes on: places, the machine, and its length.
_FREE = {"out", "device", "data.captions", "data.primary", "data.iod", "data.glove", "data.workers"}
_FREE |= {"data.instances", "data.object_words", "decode.batch_size", "precision", "compile"}
_FREE_IN_STAGE = {"epochs", "max_steps", "validate_epochs", "checkpoint_steps", "accumulate"}
_FREE_IN_STAGE |= {"init", "skip"}


def input_digests(
    config: Config, stage: str, splits: Splits, views: Views | None, objects: TrainingObjects | None
) -> dict[str, str]:
    """Hashes of the train and val splits' captions, features and boxes, and of the first model."""
    captions, features = hashlib.sha256(), hashlib.sha256()
    for images in (splits["train"], splits["val"]):
        captions.update(json.dumps([(image.id, image.tokenized) for image in images]).encode())
        for store in views.stores.values() if views else ():
            features.update(json.dumps([store.check(image.id) for image in images]).encode())
    digests = {"captions": captions.hexdigest()}
    if views:
        digests["features"] = features.hexdigest()
    if objects:
        words = sorted(objects.rules.words.items())
        digests |= {"boxes": objects.digest(), "classes": value_digest([*objects.classes, words])}
    init, best = getattr(config, stage).init, Path(config.out, FROM_XE)
    if init and Path(init).is_file():
        digests["init"] = file_digest(Path(init))
    if (
        stage == "scst"
        and best.is_file()
        and (not init or digests.get("init") == file_digest(best))
    ):
        digests[FROM_XE] = file_digest(best)
    return digests


def has_same_objects(checkpoint: Path | None, digests: dict[str, str]) -> bool:
    """Whether that model's object classifier is known to be of these boxes and classes."""
    before = StageRecord(checkpoint.parent).read() if checkpoint else {}
    return all(before.get(name) == digests[name] for name in ("features", "boxes", "classes"))


def record_start(
    config: Config, stage: str, digests: dict[str, str], *, stale: bool, new: bool
) -> None:
    record, scst = StageRecord(Path(config.out, stage)), StageRecord(Path(config.out, "scst"))
    if stale:
        record.set_aside("the XE model that it began from has changed")
    record.save({"init": ""} | digests if new else digests | record.read())
    last, best = scst.folder / "last.pt", Path(config.out, FROM_XE)
    # An SCST stage without a record began from the XE model that may now be replaced.
    is_unrecorded = stage == "xe" and last.exists() and not scst.read()
    if is_unrecorded and not Checkpoint.load(last).config.scst.init:
        scst.save({FROM_XE: file_digest(best) if best.exists() else "removed"})


def require_same_run(config: Config, digests: dict[str, str], last: Checkpoint, path: Path) -> None:
    """Refuse to go on from `last` with other data or settings than it was trained with."""
    other_stage = "scst." if last.stage == "xe" else "xe."
    free = _FREE | {f"{last.stage}.{name}" for name in _FREE_IN_STAGE}
    if not config.grounded:
        free |= ONLY_GROUNDED
    changed = [
        key
        for key in changed_settings(config, last.config)
        if key not in free and not key.startswith(other_stage)
    ]
    inputs = StageRecord(path.parent).changed(digests)
    # A stage of the first release has these in its checkpoint alone.
    held, given = last.training or {}, {"boxes": None} | digests
    inputs += [
        n for n in ("captions", "features", "boxes") if n in given and held.get(n) != given[n]
    ]
    if "init" in inputs and not (FROM_XE in digests and FROM_XE not in inputs):
        changed.append(f"the model in {last.stage}.init")
    if "captions" in inputs:
        changed.append(f"the captions in {config.data.captions}")
    elif "features" in inputs:
        changed.append("the images behind the feature stores")
    elif "grounded" not in changed and not {"boxes", "classes"}.isdisjoint(inputs):
        changed.append(
            f"the boxes in {config.data.instances}" if config.data.instances else "the objects"
        )
    if changed:
        raise ChangedInputs(
            f"{path}: was trained with other settings or data: {', '.join(changed)} changed. "
            f"Restore them, choose another output folder, or remove {path.parent} to start again."
        )


def changed_settings(ours: Config, theirs: Config) -> list[str]:
    before = dict(flatten(dataclasses.asdict(theirs)))
    return [key for key, value in flatten(dataclasses.asdict(ours)) if before[key] != value]
