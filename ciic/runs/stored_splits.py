"""The splits of a training on stored features, with copies found as `ciic fit` finds them."""

from collections.abc import Sequence
from pathlib import Path

from captioner.config import Config
from captioner.data.contents import Marks
from captioner.data.images import CaptionedImage
from captioner.data.splits import Splits

from ..formats.look_alikes import as_known_by, kept_splits, make_splits
from ..views.partial import done_part, merge_shards
from ..views.stored import stored_contents
from .earlier import seen_before


def split_stored(config: Config, images: Sequence[CaptionedImage], seen: Marks) -> Splits:
    """With `data.partial`, only the photos that are done."""
    contents, seen = stored_contents(Path(config.data.primary)), seen | seen_before(config)
    data, out, compared = config.data, Path(config.out), as_known_by(contents, config.data.copies)
    if data.copies == "pixels" and any(content.look for content in contents.values()):
        from ..views.copies import compare_stored

        compared = compare_stored(config, images, contents)
    splits: Splits = make_splits(images, data.captions, compared, seen)
    begun = out / "split.json" if any(out.glob("*/last.pt")) else None
    if begun and begun.exists():
        splits = kept_splits(splits, images, contents, seen, begun)
    if not data.partial:
        return splits
    needs_iod = config.model.uft or config.model.intervention != "none"
    stores = [Path(path) for path in (data.primary, needs_iod and data.iod) if path]
    part = done_part(splits, stores, begun)
    for store in stores:
        merge_shards(store, part)
    return part
