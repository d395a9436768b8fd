"""A stage's inputs, and whether it may go on with those that it is given now."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from ..checkpoint import FROM_XE
from ..config import Config, Role, changed_settings, keys_with
from ..data.batches import Views
from ..data.contents import Contents
from ..data.vocabulary import Vocabulary
from ..errors import ChangedInputs
from ..storage.digests import file_digest, value_digest
from ..storage.stage_records import StageRecord
from .earlier import changed_inputs, record_scst
from .hooks import Source, StageHook, StageTask
from .splitting import trained_rows

# In a stage's folder, from a divergence until the next checkpoint.
DIVERGED = "diverged"
_HAS_BOXES = "whether it has boxes"
_OUR_INPUTS = {
    "captions",
    "features",
    "photos",
    "boxes",
    "classes",
    "word vectors",
    "init",
    FROM_XE,
}


def input_digests(
    task: StageTask,
    hooks: Sequence[StageHook],
    vocabulary: Vocabulary,
    contents: Contents,
    views: Views | None = None,
) -> dict[str, str]:
    """A hash of each input, by its name."""
    config, digests = task.config, _data_digests(task, contents, views)
    if config.model.words == "glove" and Path(config.data.glove).is_file():
        digests["word vectors"] = file_digest(Path(config.data.glove))
    digests |= config.training_code(task.stage)
    for hook in hooks:
        digests |= hook.digests(vocabulary)
    init, best_xe = getattr(config, task.stage).init, Path(config.out, FROM_XE)
    if init and Path(init).is_file():
        digests["init"] = file_digest(Path(init))
    if task.stage == "scst" and best_xe.is_file():
        of_xe = file_digest(best_xe)
        if not init or digests.get("init") == of_xe:
            digests[FROM_XE] = of_xe
    return digests


def _data_digests(task: StageTask, contents: Contents, views: Views | None) -> dict[str, str]:
    """Of train's and val's captions, features and photos."""
    parts = task.splits["train"], task.splits["val"]
    captions = hashlib.sha256()
    for images in parts:
        captions.update(json.dumps([(image.id, image.tokenized) for image in images]).encode())
    digests = {"captions": captions.hexdigest()}
    if views:
        features = hashlib.sha256()
        for images in parts:
            for store in views.stores.values():
                features.update(json.dumps([store.content(i.id).check for i in images]).encode())
        digests["features"] = features.hexdigest()
    photos = [contents[image.id].digest for images in parts for image in images]
    if all(photos):
        digests["photos"] = value_digest(photos)
    return digests


def record_start(task: StageTask, digests: dict[str, str], *, stale: bool) -> None:
    out = Path(task.config.out)
    record = StageRecord(out / task.stage)
    if stale:
        record.set_aside("the XE model that it began from has changed")
    if task.is_resumed:
        # What an earlier release did not record is added, and nothing is replaced.
        record.save(digests | record.read())
    else:
        # Having no `init` is recorded too, so that one which is added later is a change.
        record.save({"init": ""} | digests)
    if task.stage == "xe":
        record_scst(out)


def require_same_run(task: StageTask, digests: dict[str, str], *, exact: bool = False) -> None:
    """Refuse to go on with other data or settings than the stage was trained with.

    With `exact`, also with those that would make it end otherwise than an unbroken stage.
    """
    config, stage, last = task.config, task.stage, task.source
    assert last
    settings = _changed_settings(config, last, exact)
    changed = settings + _changed_data(config, last, digests, settings)
    if changed:
        raise ChangedInputs(
            f"{last.path}: was trained with other settings or data: {', '.join(changed)} changed. "
            f"Restore them, choose another output folder, or remove {last.path.parent} to start "
            "again."
        )
    images = len(trained_rows(config, stage, task.splits["train"]))
    done, planned = last.checkpoint.step, getattr(config, stage).steps_for(images)
    if done > planned:
        raise ChangedInputs(
            f"{last.path}: has trained for {done} steps, and {stage}.epochs and "
            f"{stage}.max_steps now end it at {planned}. Raise them, or choose another folder."
        )


def _changed_settings(config: Config, last: Source, exact: bool) -> list[str]:
    """Those that may not change."""
    before, stage = last.checkpoint.config, last.checkpoint.stage
    roles = Role.INCIDENTAL | Role.FREE
    if not exact:
        roles |= Role.FREE_BUT_INEXACT
    if last.path.with_name(DIVERGED).exists():
        roles |= Role.FREE_AFTER_DIVERGENCE
    if not config.grounded:
        roles |= Role.OF_GROUNDED
    free, other_stage = keys_with(roles), "scst" if stage == "xe" else "xe"
    # Of plug-ins, only those count that shape this stage's weights or choose among them.
    plugins = {*config.model.parts(), config.select, *config.training_parts(stage)}

    def counts(key: str) -> bool:
        section, *rest = key.split(".")
        if section == "plugins":
            return rest[0] in plugins
        return section != other_stage and key not in free

    changed = list(filter(counts, changed_settings(config, before)))
    if before.data.instances and not config.data.instances:
        # These two follow from the boxes, and the user may not have touched them.
        others = [key for key in changed if key not in ("grounded", "model.uft")]
        if others != changed:
            return [*others, _HAS_BOXES]
    return changed


def _changed_data(
    config: Config, last: Source, digests: dict[str, str], settings: list[str]
) -> list[str]:
    """In the user's words. A change that follows from another, or from `settings`, is left out."""
    inputs, data = set(changed_inputs(last.checkpoint, last.path, digests)), config.data
    if not (data.instances or last.checkpoint.config.data.instances):
        # The objects then follow from the captions, by rules that a release may mend.
        inputs.discard("boxes")
    changed = []
    is_its_own_xe_model = FROM_XE in digests and FROM_XE not in inputs
    if "init" in inputs and not is_its_own_xe_model:
        changed.append(f"the model in {last.checkpoint.stage}.init")
    if "captions" in inputs:
        changed.append(f"the captions in {data.captions}")
    elif inputs & {"features", "photos"}:
        changed.append("the images behind the feature stores")
    elif inputs & {"boxes", "classes"} and not {"grounded", _HAS_BOXES} & set(settings):
        changed.append(f"the boxes in {data.instances}" if data.instances else "the objects")
    if "word vectors" in inputs:
        changed.append(f"the word vectors in {data.glove}")
    # The rest are plug-ins' code and inputs, whose names say so.
    return changed + sorted(inputs - _OUR_INPUTS)
