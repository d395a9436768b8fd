"""Exported models on Hugging Face's hub: finding one by its name, and writing a folder for one."""

from pathlib import Path
from typing import TYPE_CHECKING

from captioner import __version__
from captioner.config import ModelConfig
from captioner.storage.writing import Target, write_json, write_text

from ..grounded.additions import additions
from ..pretrained.files import IMAGE_TO_TEXT, ModelFiles
from .folder import STARTER, RunFolder

if TYPE_CHECKING:
    from captioner.checkpoint import Checkpoint

KIND = "ciic"
MODEL_FILE, CARD_FILE, CONFIG_FILE = "model.safetensors", "README.md", "config.json"


def hub_files(model: str | Path | None) -> ModelFiles | None:
    """None unless `model` is a name on the hub, or a folder in its layout."""
    # Someone may keep a config.json of their own in a run.
    if model is None or RunFolder(path := Path(model)).models() or any(path.glob("*/best.pt")):
        return None
    is_name = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    if (path / CONFIG_FILE).is_file() or (is_name and path.suffix != ".safetensors"):
        return ModelFiles(path.as_posix(), IMAGE_TO_TEXT)
    return None


def model_path(name: str | Path | None) -> Path:
    """The starter model for None or "starter", unless something here has that name."""
    if name is None or (str(name) == "starter" and not Path("starter").exists()):
        return STARTER
    if not (files := hub_files(name)):
        return Path(name)
    if files.kind != KIND or not (path := files.file(MODEL_FILE)):
        raise files.refusal("it is not a model of CIIC's", "Give one that `ciic export` wrote.")
    return path


def write_description(card_file: Target, config_file: Target, checkpoint: "Checkpoint") -> None:
    """The model card, and the file by which the model is known as ours."""
    write_json(config_file, {"model_type": KIND})
    views = [f"- {name} view: `{_in_code(v.description)}`" for name, v in checkpoint.views.items()]
    scores = [f"| `{_in_code(k)}` | {value:.1f} |" for k, value in checkpoint.val_scores.items()]
    ours, notes = ModelConfig().parts(), []
    if parts := [name for name in checkpoint.config.model.parts() if name not in ours]:
        notes.append(f"It needs the plug-in that registers {', '.join(f'`{p}`' for p in parts)}.")
    if "iod" in checkpoint.views:
        notes.append("Its IOD view needs detectron2.")
    neighbour_index = additions(checkpoint).neighbour_index
    has_captions = neighbour_index and neighbour_index.has_captions
    notes.append(
        "**The file holds its training captions.**"
        if has_captions
        else "The file holds no training caption."
    )
    card = _CARD.format(
        version=__version__,
        stage=checkpoint.stage.upper(),
        words=len(checkpoint.vocabulary.words),
        views="\n".join(views),
        notes=" ".join(notes),
        scores="\n".join([_SCORED, *scores]) if scores else _NOT_SCORED,
    )
    write_text(card_file, card)


def _in_code(text: str) -> str:
    return " ".join(text.replace("`", "'").replace("|", "/").split())


_SCORED = """\
These are from its own val split, on which it was also chosen, so expect less on other photos.

| Score | Value |
|---|---|"""
_NOT_SCORED = """\
This file has not been scored: it does not caption exactly as the model did in training.
`ciic caption` and then `ciic evaluate` score it."""

_CARD = """---
library_name: ciic
pipeline_tag: image-to-text
tags: [image-captioning, ciic]
---

# An image captioner

It was made with CIIC {version}, which implements *Show, Deconfound and Tell* (Liu et al., 2022).
Its last stage was {stage}, and it knows {words:,} words. It sees a photo through:

{views}

{notes}

```sh
ciic caption --model OWNER/NAME photo.jpg
ciic fit --from OWNER/NAME --captions mine.csv --images photos --out run
```

## Scores

{scores}

## Training data and licence

Its author has not yet said which photos and captions it learned from, or what its licence is.

## Limits

It can invent objects, and fails most on photos unlike those that it learned from.
"""
