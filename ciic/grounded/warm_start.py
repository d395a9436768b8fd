"""`xe.warm_start`: a checkpoint's weights start a model of another architecture."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Views
from captioner.errors import InputError
from captioner.storage.writing import write_json
from captioner.training.hooks import Source, StageHook
from captioner.training.start import is_warm, new_checkpoint

logger = logging.getLogger(__name__)


class WarmStartHook(StageHook):
    def begin(self, state: Checkpoint) -> Checkpoint:
        task, source = self.task, self.task.source
        if not (source and is_warm(task.config, task.stage, source)):
            return state
        new = new_checkpoint(task, state.vocabulary, Views(task.config))
        new.extras, names = state.extras, load_what_fits(new, source)
        if task.group.leads:
            logger.info("%s", describe_warm_start(names, source))
            write_json(Path(task.config.out, "xe", "warm_start.json"), names)
        return new


def load_what_fits(new: Checkpoint, source: Source) -> dict[str, list[str]]:
    """By name and shape. Returns the names that were loaded, that are new, and that were left."""
    ours, theirs = new.model.state_dict(), source.checkpoint.model.state_dict()
    loaded = [name for name in ours if name in theirs and ours[name].shape == theirs[name].shape]
    before = source.checkpoint.config
    if (new.config.dictionaries, new.config.model.words) != (
        before.dictionaries,
        before.model.words,
    ):
        # Dictionaries that were built by the new settings must not get the old entries.
        loaded = [name for name in loaded if not name.startswith("decoder.dictionaries.")]
    if not any(ours[name].ndim > 1 for name in loaded):
        raise InputError(f"{source.path}: none of its matrices fits this model. Remove xe.init.")
    new.model.load_state_dict({name: theirs[name] for name in loaded}, strict=False)
    return {
        "loaded": loaded,
        "new": [name for name in ours if name not in loaded],
        "left": [name for name in theirs if name not in loaded],
    }


def describe_warm_start(names: dict[str, list[str]], source: Source) -> str:
    lines = [f"  {kind} ({len(each)}): {_modules(each) or 'none'}" for kind, each in names.items()]
    return "\n".join([f"Warm start from {source.path}:", *lines])


def _modules(names: Iterable[str]) -> str:
    """The parts that hold these weights, with one name for all layers."""
    parts = (re.match(r"\w+(\.\w+(\.\d+)?(?<=\d)\.\w+|\.\w+)?", name) for name in names)
    return ", ".join(dict.fromkeys(re.sub(r"\.\d+\b", ".*", part[0]) for part in parts if part))
