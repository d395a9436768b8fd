"""Where `grounded` only adds the object penalty, it takes the weights that `ciic` trained."""

import logging
from pathlib import Path

import torch

from captioner.checkpoint import FROM_XE, Checkpoint
from captioner.config import Config, Role, changed_settings, keys_with
from captioner.data.splits import Splits
from captioner.storage.locks import lock_folder
from captioner.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train_beside(config: Config, stage: str, splits: Splits, twin: Path) -> None:
    """As `train`, but with the weights of the run in `twin`, if training would end at them."""
    with lock_folder(Path(config.out)):
        trainer, path = Trainer(config, stage, splits), twin / stage / "last.pt"
        if not trainer.state.step and path.exists():
            theirs = Checkpoint.load(path)
            if theirs.training and _would_end_at(trainer, theirs, twin):
                logger.info(
                    "%s would train to the weights of %s, and takes them.", config.out, path
                )
                trainer.model.load_state_dict(theirs.model.state_dict())
                trainer.stepper.load_state_dict(theirs.training)
                trainer.state.step = theirs.step
        trainer.run()


def _would_end_at(trainer: Trainer, theirs: Checkpoint, twin: Path) -> bool:
    config, stage, saved = trainer.state.config, trainer.state.stage, theirs.training or {}
    of_grounded = [key for key in keys_with(Role.OF_GROUNDED) if key.startswith(f"{stage}.")]
    other = "scst." if stage == "xe" else "xe."
    changed = {key for key in changed_settings(config, theirs.config) if not key.startswith(other)}
    inputs = ("captions", "features", "word vectors", "init")
    return (
        not any(getattr(trainer.settings, key.split(".")[1]) for key in of_grounded)
        and changed <= {"grounded", *keys_with(Role.INCIDENTAL)}
        and trainer.state.views == theirs.views
        and all(trainer.digests.get(name) == saved.get(name) for name in inputs)
        # With several validations, the penalty could make another of them the best.
        and [record["step"] for record in saved["history"]] == [trainer.total_steps]
        and (stage == "xe" or _starts_at(trainer, Checkpoint.load(twin / FROM_XE)))
    )


def _starts_at(trainer: Trainer, start: Checkpoint) -> bool:
    ours, theirs = trainer.model.state_dict(), start.model.state_dict()
    return all(torch.equal(weights.cpu(), theirs[name]) for name, weights in ours.items())
