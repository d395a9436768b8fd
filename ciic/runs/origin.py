"""The model that a run is fine-tuned from, and the settings that follow from it."""

import copy
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from captioner.checkpoint import Checkpoint
from captioner.config import Config, configured
from captioner.errors import InputError
from captioner.storage.digests import file_digest
from captioner.storage.stage_records import StageRecord

from .folder import STARTER, RunFolder
from .hub import model_path
from .loading import find_checkpoint, load_checkpoint
from .splits import photos_seen

logger = logging.getLogger(__name__)


class Origin:
    def __init__(self, name: str | Path) -> None:
        # Also when a run of that name is here: it may be the one that is being made.
        self.path = STARTER if name == "starter" else model_path(name)
        self.checkpoint: Checkpoint = load_checkpoint(self.path)
        self.checkpoint.seen = photos_seen(self.path, self.checkpoint)
        if self.checkpoint.seen is None:
            logger.warning(
                "%s does not record its training photos. Keep them out of val and test yourself, "
                "or export its run again.",
                self.path,
            )
        self.inputs = {"model": file_digest(find_checkpoint(self.path))}

    def config(self, overrides: Sequence[str], recipe: str | Path | None) -> Config:
        """Its own settings, with those of fine-tuning and then the user's."""
        for override in overrides:
            key = override.partition("=")[0].strip()
            parts = (f"plugins.{name}." for name in self.checkpoint.config.model.parts())
            if key.isupper() or key.startswith(("primary.", "model.", "dictionaries.", *parts)):
                raise InputError(
                    f"{key}: with --from, the networks are that model's. Leave it out."
                )
        config = copy.deepcopy(self.checkpoint.config)
        config.device, config.data.instances, config.data.object_words = "auto", None, None
        config.data.partial, config.decode.nouns = False, None
        if config.decode.consensus != "none":
            config.decode.consensus = "both"
        configured(config, "finetune", () if recipe else overrides)
        if recipe:
            configured(config, recipe, overrides)
        config.model, config.dictionaries = (
            self.checkpoint.config.model,
            self.checkpoint.config.dictionaries,
        )
        config.plugins |= self.checkpoint.config.model_plugins()
        return config

    def check(self, run: RunFolder) -> None:
        if (
            self.path.resolve().is_relative_to(run.captioner.resolve())
            or self.path.resolve() == run.root.resolve()
        ):
            raise InputError(f"{run.root}: is also the model of --from. Choose another --out.")
        record = StageRecord(run.start.parent)
        if any(run.captioner.glob("*/*.pt")) and record.read() != self.inputs:
            raise InputError(
                f"{run.root}: did not begin from {self.path} as that is now. Choose another --out."
            )

    def keep_in(self, run: RunFolder) -> None:
        record = StageRecord(run.start.parent)
        if record.read() != self.inputs or not run.start.exists():
            dataclasses.replace(self.checkpoint, training=None).save(run.start)
            record.save(self.inputs)
