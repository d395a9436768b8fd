"""Finding and loading a trained model's checkpoint, feature stores and splits."""

from pathlib import Path

from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.config import Config
from captioner.data.annotations import CaptionedImage, make_splits, read_images, read_splits
from captioner.data.batches import Views
from captioner.data.fields import field
from captioner.errors import InputError
from captioner.generation.inference import StoreCaptioner
from captioner.storage.reading import read_json

from .folder import RunFolder


def find_checkpoint(path: Path) -> Path:
    """`path`, or the best on val of a run folder or a captioner's `out` folder."""
    folder = RunFolder(path).captioner if RunFolder(path).captioner.is_dir() else path
    return best_checkpoint(folder) if path.is_dir() else path


def load_checkpoint(path: Path) -> Checkpoint:
    """From a run folder, a captioner's `out` folder or a checkpoint file."""
    if not path.exists():
        raise InputError(f"{path}: no such run folder or checkpoint. Give the --out of `ciic fit`.")
    return Checkpoint.load(find_checkpoint(path))


def load_store_captioner(path: Path, features: Path | None = None) -> StoreCaptioner:
    """The model at `path` with its own stores, or with those of the run `features`."""
    return with_stores(load_checkpoint(path), path, features)


def with_stores(checkpoint: Checkpoint, path: Path, features: Path | None = None) -> StoreCaptioner:
    """As `load_store_captioner`, for a checkpoint that was already loaded from `path`."""
    # The paths in a checkpoint go stale when its run is moved, so the run's own stores come first.
    run, data = RunFolder(features) if features else run_around(path), checkpoint.config.data
    for view in checkpoint.views:
        if run and (features or _is_own(run, view, checkpoint)):
            setattr(data, view, str(run.store(view)))
    return StoreCaptioner(checkpoint, Views(checkpoint.config))


def images_to_caption(
    model: Path, config: Config, captions: Path | None, split: str | None
) -> list[CaptionedImage]:
    """A split of `captions`, or else of the data that the model was trained with."""
    if captions is not None:
        return choose_split(read_images(captions), captions, split)
    run = run_around(model)
    source = run.split if run and run.split.is_file() else model / "split.json"
    if source.is_file():
        saved = read_json(source)
        images = [
            CaptionedImage(str(image_id), "", name, (), ())
            for name in ("train", "val", "test")
            for image_id in field(saved, name, list, str(source))
        ]
    else:
        source = Path(config.data.captions)
        if not source.is_file():
            raise InputError(f"{source}: the model's caption file is gone. Give --captions.")
        images = [image for part in read_splits(source).values() for image in part]
    return choose_split(images, source, split or "test")


def choose_split(
    images: list[CaptionedImage], source: Path, split: str | None
) -> list[CaptionedImage]:
    """One split of the images read from `source`: by default test, or all if it has no splits."""
    if not any(image.split for image in images):
        if split is None or split == "all":
            return images
        # The same split that training draws.
        images = make_splits(images, source)[split]
    split = split or "test"
    if not (chosen := [image for image in images if split in ("all", image.split)]):
        raise InputError(f"{source}: has no {split} split. Choose another --split.")
    return chosen


def _is_own(run: RunFolder, view: str, checkpoint: Checkpoint) -> bool:
    """False if the model was trained on a store elsewhere, such as an imported one."""
    trained_on, own = Path(getattr(checkpoint.config.data, view)), run.store(view)
    return trained_on.parts[-2:] == own.parts[-2:] and own.parent.is_dir()


def run_around(path: Path) -> RunFolder | None:
    """The run folder that holds `path`: RUN, RUN/captioner or RUN/captioner/STAGE/best.pt."""
    path = path.resolve()
    if RunFolder(path).captioner.is_dir():
        return RunFolder(path)
    folder = path.parent.parent if path.is_file() else path
    return RunFolder(folder.parent) if RunFolder(folder.parent).captioner == folder else None
