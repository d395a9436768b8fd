"""Asking about a captioner's stage without training it."""

from pathlib import Path

import torch

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.contents import Contents
from captioner.data.splits import Splits
from captioner.errors import InputError
from captioner.runtime.processes import Group
from captioner.storage.reading import read_json
from captioner.training.hooks import open_hooks
from captioner.training.resuming import input_digests, require_same_run
from captioner.training.stage_settings import initial_path, is_stale
from captioner.training.start import check_parts, has_begun, stage_source, stage_task


def check_stage(
    config: Config, stage: str, splits: Splits, contents: Contents, *, exact: bool = False
) -> None:
    """Refuse now, before earlier stages write anything, what `open_stage` would refuse later.

    With `exact`, also what would go on, but not give the model that these settings describe.
    """
    check_parts(config, stage, splits)
    awaits_xe = not config.scst.init and not any(Path(config.out).glob("xe/*.pt"))
    if (stage == "scst" and awaits_xe) or is_stale(config, stage):
        return
    if not has_begun(config, stage):
        if getattr(config, stage).init:
            # For its refusal of a file that is missing.
            initial_path(config, stage)
        return
    source = stage_source(config, stage, begins_anew=False)
    assert source
    task = stage_task(config, stage, splits, source, Group(torch.device("cpu")))
    digests = input_digests(task, open_hooks(task), source.checkpoint.vocabulary, contents)
    require_same_run(task, digests, exact=exact)
    if (best := source.path.with_name("best.pt")).exists():
        # For its refusal of a file that is damaged.
        Checkpoint.load(best)


def is_unfinished(folder: Path) -> bool:
    """Whether the stage in this folder has saved work that it could go on from."""
    if not (folder / "last.pt").exists():
        return False
    last = Checkpoint.load(folder / "last.pt")
    validated = [record["step"] for record in (last.training or {}).get("history", ())]
    steps: int = getattr(last.config, last.stage).steps_for(epoch_images(last, folder))
    return bool(max(validated, default=0) < steps)


def epoch_images(last: Checkpoint, folder: Path) -> int:
    """A stage that does not say took the whole split."""
    return (last.training or {}).get("images") or len(
        read_json(folder.parent / "split.json")["train"]
    )


def require_word_vectors(config: Config) -> None:
    """Refuse a config whose GloVe file is missing, before any long work is done."""
    if config.model.words == "glove" and not Path(config.data.glove).is_file():
        raise InputError(f"{config.data.glove}: no such file. Set data.glove to GloVe's text file.")
