"""A stage's inputs, and whether it may go on with those that it is given now."""

import dataclasses
import hashlib
import json
from pathlib import Path

from ciic.grounded.objects import TrainingObjects

from ..checkpoint import FROM_XE, Checkpoint
from ..config import ONLY_GROUNDED, Config, flatten
from ..data.batches import Views
from ..data.contents import Contents
from ..data.overlap import Splits
from ..errors import ChangedInputs
from ..storage.digests import file_digest, value_digest
from ..storage.stage_records import StageRecord
from .earlier import changed_inputs, epoch_images, record_scst

# In a stage's folder, from a divergence until the next checkpoint.
DIVERGED = "diverged"
# Settings that a stage may change when it goes on: places, the machine, and its length.
_FREE = {"out", "device", "data.captions", "data.primary", "data.iod", "data.glove", "data.workers"}
_FREE |= {"data.instances", "data.object_words", "decode.batch_size", "compile", "graphs"}
_FREE |= {"decode.names", "decode.nouns", "data.images", "data.extract_batch", "metrics"}
_FREE_IN_STAGE = {"checkpoint_steps", "accumulate", "init", "skip"}
# With these changed, it goes on too, but ends otherwise than if it had had them from the start.
_LENGTH = {"epochs", "max_steps", "validate_epochs", "validate_steps"}


def input_digests(
    config: Config,
    stage: str,
    splits: Splits,
    contents: Contents,
    objects: TrainingObjects | None,
    views: Views | None = None,
) -> dict[str, str]:
    """Hashes of train's and val's captions, photos, features and boxes, and of the first model."""
    captions, features = hashlib.sha256(), hashlib.sha256()
    for images in (splits["train"], splits["val"]):
        captions.update(json.dumps([(image.id, image.tokenized) for image in images]).encode())
        for store in views.stores.values() if views else ():
            features.update(
                json.dumps([store.content(image.id).check for image in images]).encode()
            )
    digests = {"captions": captions.hexdigest()}
    if views:
        digests["features"] = features.hexdigest()
    if all(photos := [contents[i.id].digest for i in (*splits["train"], *splits["val"])]):
        digests["photos"] = value_digest(photos)
    if config.model.words == "glove" and Path(config.data.glove).is_file():
        digests["word vectors"] = file_digest(Path(config.data.glove))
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
    record = StageRecord(Path(config.out, stage))
    if stale:
        record.set_aside("the XE model that it began from has changed")
    record.save({"init": ""} | digests if new else digests | record.read())
    if stage == "xe":
        record_scst(Path(config.out))


def require_same_run(
    config: Config,
    digests: dict[str, str],
    last: Checkpoint,
    path: Path,
    images: int,
    *,
    exact: bool = False,
) -> None:
    """Refuse to go on from `last` with other data or settings than it was trained with."""
    other_stage = "scst." if last.stage == "xe" else "xe."
    own = _FREE_IN_STAGE | (set() if exact else _LENGTH)
    if path.with_name(DIVERGED).exists():
        own |= {"lr", "clip_norm", "clip_value"}
    free = (
        _FREE
        | {f"{last.stage}.{name}" for name in own}
        | (set() if exact else {"precision", "tf32"})
    )
    # These two follow from the boxes, and the user may not have touched them.
    has_lost_boxes = last.config.data.instances and not config.data.instances
    free |= {"grounded", "model.uft"} if has_lost_boxes else set()
    if not config.grounded:
        free |= ONLY_GROUNDED
    # Of plug-ins, only those count that shape this stage's weights or choose among them.
    used = {*config.model.parts(), config.select, *config.training_parts(last.stage)}
    idle = tuple(
        f"plugins.{name}." for name in (config.plugins | last.config.plugins).keys() - used
    )
    changed = [
        key
        for key in changed_settings(config, last.config)
        if key not in free and not key.startswith((other_stage, *idle))
    ]
    inputs = changed_inputs(last, path, digests)
    if not (config.data.instances or last.config.data.instances):
        # The objects then follow from the captions, by rules that a release may mend.
        inputs = [name for name in inputs if name != "boxes"]
    if "init" in inputs and not (FROM_XE in digests and FROM_XE not in inputs):
        changed.append(f"the model in {last.stage}.init")
    if "captions" in inputs:
        changed.append(f"the captions in {config.data.captions}")
    elif "features" in inputs or "photos" in inputs:
        changed.append("the images behind the feature stores")
    elif "grounded" not in changed and not {"boxes", "classes"}.isdisjoint(inputs):
        changed.append(
            f"the boxes in {config.data.instances}" if config.data.instances else "the objects"
        )
    if "word vectors" in inputs:
        changed.append(f"the word vectors in {config.data.glove}")
    if has_lost_boxes and (config.model.uft, config.grounded) != (
        last.config.model.uft,
        last.config.grounded,
    ):
        changed = [*(each for each in changed if each != "the objects"), "whether it has boxes"]
    if not changed and last.step > (steps := getattr(config, last.stage).steps_for(images)):
        raise ChangedInputs(
            f"{path}: has trained for {last.step} steps, and {last.stage}.epochs and "
            f"{last.stage}.max_steps now end it at {steps}. Raise them, or choose another folder."
        )
    if changed:
        raise ChangedInputs(
            f"{path}: was trained with other settings or data: {', '.join(changed)} changed. "
            f"Restore them, choose another output folder, or remove {path.parent} to start again."
        )


def is_unfinished(folder: Path) -> bool:
    """Whether the stage in this folder has saved work that it could go on from."""
    if not (folder / "last.pt").exists():
        return False
    last = Checkpoint.load(folder / "last.pt")
    saved = last.training or {}
    validated = [record["step"] for record in saved.get("history", ())]
    steps: int = getattr(last.config, last.stage).steps_for(epoch_images(last, folder))
    return bool(max(validated, default=0) < steps)


def changed_settings(ours: Config, theirs: Config) -> list[str]:
    before = dict(flatten(dataclasses.asdict(theirs)))
    return [
        key for key, value in flatten(dataclasses.asdict(ours)) if before.get(key, value) != value
    ]
