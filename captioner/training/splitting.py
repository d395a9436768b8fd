"""A stage's splits, when it knows its photos only through their features."""

from collections.abc import Sequence
from pathlib import Path

from ..checkpoint import FROM_XE, STAGES, Checkpoint
from ..config import Config
from ..data.caption_files import read_captions
from ..data.contents import Content, Marks
from ..data.fields import field
from ..data.images import SPLITS, CaptionedImage
from ..data.splits import Splits, make_splits
from ..data.store import store_pieces
from ..errors import InputError
from ..storage.reading import read_json
from .earlier import copies_in, seen_by


def stored_splits(config: Config, stage: str) -> Splits:
    """By the same rule as in `ciic fit`. With `data.partial`, only the photos that are done."""
    data, out = config.data, Path(config.out)
    contents, seen = stored_contents(Path(data.primary)), seen_before(config)
    if stage == "scst" and not config.scst.init and (out / FROM_XE).is_file():
        seen |= Checkpoint.load(out / FROM_XE).seen or frozenset()
    splits = make_splits(read_captions(data.captions), data.captions, contents, seen)
    if not data.partial:
        return splits
    from ..data.partial import done_part, merge_shards

    needs_iod = config.model.uft or config.model.intervention != "none"
    stores = [Path(path) for path in (data.primary, needs_iod and data.iod) if path]
    part = done_part(splits, stores, out / "split.json" if any(out.glob("*/last.pt")) else None)
    for store in stores:
        merge_shards(store, part)
    return part


def images_of_split(config: Config, out: Path, split: str) -> list[CaptionedImage]:
    """One split, or "all", of a training. Without its record in `out`, they are drawn again."""
    source, names = out / "split.json", SPLITS if split == "all" else [split]
    if source.is_file():
        saved = read_json(source)
        ids = [str(each) for name in names for each in field(saved, name, list, str(source))]
        images = [CaptionedImage(image_id, "", split, (), ()) for image_id in ids]
    else:
        source = Path(config.data.captions)
        contents = stored_contents(Path(config.data.primary))
        splits = make_splits(read_captions(source), source, contents)
        images = [image for name in names for image in splits[name]]
    if not images:
        raise InputError(f"{source}: has no {split} split. Choose another --split.")
    return images


def trained_rows(config: Config, stage: str, train: Sequence[CaptionedImage]) -> list[int]:
    """The places in `train` of the images that this stage takes its steps on."""
    least = config.scst.min_captions if stage == "scst" else 1
    if least == 1:
        return list(range(len(train)))
    rows = [row for row, image in enumerate(train) if sum(map(bool, image.tokenized)) >= least]
    if len(rows) < min(config.scst.batch_size, len(train)):
        raise InputError(
            f"{config.data.captions}: {len(rows)} training images have {least} captions or more, "
            "which is less than a batch. Lower scst.min_captions."
        )
    return rows


def stored_contents(path: Path) -> dict[str, Content]:
    pieces = list(store_pieces(path))
    return {i: piece.content(i) for piece in pieces for i in piece.ids} | copies_in(pieces)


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
