"""Streaming published features into a feature store."""

import contextlib
import hashlib
import re
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from captioner.data.arrays import content_of
from captioner.data.ids import identify
from captioner.data.images import CaptionedImage, Photo, coco_number
from captioner.data.store import COLUMNS, IMPORTED, FeatureStore, Provenance, Regions, store_pieces
from captioner.data.store_writer import StoreWriter, lock_store
from captioner.errors import InputError, counted, listing
from captioner.runtime.signals import deferred_stop

from .arrays import to_regions
from .layouts import SourceImage, open_source

_DAMAGE = (
    *(EOFError, KeyError, OSError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
# This many bad images before a good one mean the wrong layout, not damage.
_HOPELESS = 100
# The width is that of most of the first images, since a row that is cut short can look narrower.
_WITNESSES = 9
_NO_IMAGE = re.compile(
    r"_*(?:(?:image|img|file|all|n|num)[-_]?)?(?:keys?|len(?:gth)?|index|indices|ids|names|meta\w*"
    r"|info|count|size|samples|images|version|config|mean|std|order|classes|labels)_*",
    re.IGNORECASE,
)


@dataclass
class ImportReport:
    images: int = 0
    repeats: int = 0
    # Images that the caption file does not list.
    unlisted: int = 0
    # Entries that are no image, such as an index.
    others: int = 0
    # The place and cause, for each id without a good copy.
    failed: dict[str, str] = field(default_factory=dict)


def import_features(
    sources: Sequence[Path],
    out: Path,
    *,
    boxes: Path | None = None,
    images: Sequence[CaptionedImage] = (),
    like: Path | None = None,
    trained_on: Sequence[str] | None = None,
) -> ImportReport:
    """Add to `out` the images that it lacks. The first good copy of an id is used.

    With `images`, only those are taken, under their ids. `like` is a store of the same extractor.
    """
    report, order = ImportReport(), dict[str, None]()
    with lock_store(out), contextlib.ExitStack() as stack:
        ids = _Ids(images)
        first = _first_good(_entries(sources, boxes, ids, ImportReport(), stack), sources)
        # An LMDB can be open only once.
        stack.close()
        provenance, shape = _provenance(first, sources[0]), first.shape
        if like:
            other = FeatureStore(like)
            provenance, shape = other.provenance, (other.width, len(other.provenance.class_names))
        if trained_on is not None:
            provenance = replace(provenance, trained_on=tuple(trained_on))
        try:
            writer = StoreWriter(out, provenance)
        except InputError as error:
            hint = f"If they do come from one extractor, add --like {out}."
            raise InputError(f"{error} {hint}" if out.exists() else str(error)) from error
        if next(store_pieces(out), None):
            _require_same(_entries(sources, boxes, ids, ImportReport(), stack), writer)
            stack.close()
        entries = _entries(sources, boxes, ids, report, stack)
        with (
            deferred_stop() as stop_requested,
            tqdm(entries, desc="importing", unit="image") as bar,
        ):
            for image_id, where, read in bar:
                if stop_requested():
                    break
                if image_id in order:
                    report.repeats += 1
                    continue
                if image_id not in writer:
                    try:
                        regions = read().require(shape)
                    except _DAMAGE as error:
                        report.failed.setdefault(image_id, f"{where}: {error}")
                        continue
                    writer.add(image_id, regions)
                order[image_id] = None
                report.failed.pop(image_id, None)
            writer.flush()
        writer.finish(list(order))
    report.images = len(order)
    return report


class _Image(NamedTuple):
    regions: Regions
    # 0 without labels.
    classes: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.regions.features.shape[1], self.classes

    def require(self, shape: tuple[int, int]) -> Regions:
        if self.shape != shape:
            raise ValueError(
                "it has {} values a region and {} classes, and the others {} and {}".format(
                    *self.shape, *shape
                )
            )
        return self.regions


# An image's id, its place, and the call that reads it.
_Found = tuple[str, str, Callable[[], _Image]]


def _require_same(entries: Iterator[_Found], writer: StoreWriter) -> None:
    """Refuse, before anything is added, sources that now give other regions for a stored image."""
    # For each stored image, whether its first good copy is what was stored, and where that is.
    verdicts: dict[str, tuple[bool | None, str]] = {}
    for image_id, where, read in tqdm(entries, desc="comparing", unit="image", delay=5):
        if (home := writer.home(image_id)) and verdicts.get(image_id, [None])[0] is None:
            old, verdicts[image_id] = home.regions(image_id), (None, where)
            with contextlib.suppress(*_DAMAGE):
                shape = home.width, len(home.provenance.class_names)
                verdicts[image_id] = _are_equal(old, read().require(shape)), where
            if home.path != writer.path:
                home.close()
    if changed := [where for same, where in verdicts.values() if not same]:
        raise InputError(
            f"{writer.path}: holds other features or boxes for "
            f"{counted(len(changed), 'image')} than the "
            f"sources give now: {listing(changed, 3)}. Remove it, or choose another --out."
        )


def _are_equal(old: Regions, new: Regions) -> bool:
    def stored(regions: Regions) -> list[object]:
        columns = ((getattr(regions, name), dtype) for name, dtype in COLUMNS.items())
        return [*regions.size, *(v is None or np.asarray(v, t).tobytes() for v, t in columns)]

    return stored(old) == stored(new)


class _Ids:
    """Maps a source's image names to our ids, or to None if the caption file lacks the image."""

    def __init__(self, images: Sequence[CaptionedImage]) -> None:
        self.images, self.known, self.learnt = images, dict[str, str | None](), set[Path]()

    def learn(self, source: Path) -> None:
        """All its names at once, since only they together tell ids from file names."""
        if self.images and source not in self.learnt:
            self.learnt.add(source)
            with open_source(source) as entries:
                names = list(dict.fromkeys(entry.name for entry in entries))
            found = identify(list(map(Photo, names)), self.images, source)
            self.known.update(zip(names, found, strict=True))

    def __call__(self, name: str) -> str | None:
        # Without a caption file, COCO's file names become its ids, and others stay as they are.
        return self.known.get(name) if self.images else coco_number(name) or name


def _entries(
    sources: Sequence[Path],
    boxes: Path | None,
    ids: _Ids,
    report: ImportReport,
    stack: contextlib.ExitStack,
) -> Iterator[_Found]:
    # Given among the sources, a folder of boxes would pass for features four values wide.
    named = [path for path in sources if re.search(r"(^|_)b?box(es)?($|\.)", path.name)]
    boxes = boxes or (named[0] if len(named) == 1 and len(sources) > 1 else None)
    pairs = [(path, boxes or _boxes_beside(path)) for path in sources]
    box_sources = {found.resolve(): found for _, found in pairs if found}
    pairs = [(path, found) for path, found in pairs if path.resolve() not in box_sources]
    for path, _ in pairs:
        ids.learn(path)
    # All are opened first, so that a wrong path is refused before hours of work.
    listings = [stack.enter_context(open_source(path)) for path, _ in pairs]
    box_entries = {
        key: {entry.name: entry for entry in stack.enter_context(open_source(path))}
        for key, path in box_sources.items()
    }

    def walk() -> Iterator[_Found]:
        for (_, found), entries in zip(pairs, listings, strict=True):
            others = box_entries[found.resolve()] if found else None
            for entry in entries:
                if not entry.name:
                    yield f"at {entry.where}", entry.where, _reader(entry, None)
                elif _NO_IMAGE.fullmatch(entry.name) and not _has_regions(entry):
                    report.others += 1
                elif (image_id := ids(entry.name)) is None:
                    report.unlisted += 1
                else:
                    yield image_id, entry.where, _reader(entry, others)

    return walk()


def _has_regions(entry: SourceImage) -> bool:
    """A photo may be called keys.jpg."""
    with contextlib.suppress(*_DAMAGE):
        features = entry.read()["features"]
        return features.ndim > 1 and features.dtype.kind == "f"
    return False


def _boxes_beside(path: Path) -> Path | None:
    """ImageCaptioning.pytorch keeps the boxes of NAME_att in NAME_box."""
    path = path.resolve()
    name = re.sub(r"(^|_)att(?=$|\.)", r"\1box", path.name)
    return path.with_name(name) if name != path.name and path.with_name(name).exists() else None


def _reader(entry: SourceImage, boxes: dict[str, SourceImage] | None) -> Callable[[], _Image]:
    def read() -> _Image:
        entry.name.encode()  # A name that is not UTF-8 cannot be stored.
        arrays = entry.read()
        if boxes is not None:
            if entry.name not in boxes:
                raise ValueError("the source of boxes lacks it")
            found = boxes[entry.name].read()
            arrays["boxes"] = found["boxes"] if "boxes" in found else found["features"]
        regions = to_regions(arrays)
        classes = arrays["cls_prob"].shape[1] - 1 if "cls_prob" in arrays else 0
        return _Image(replace(regions, content=content_of(regions.features)), classes)

    return read


def _first_good(entries: Iterator[_Found], sources: Sequence[Path]) -> _Image:
    """The first readable image of the commonest shape."""
    good, faults = [], []
    for found in entries:
        try:
            good.append(found[2]())
        except _DAMAGE as error:
            faults.append(f"{found[1]}: {error}")
        if len(good) == _WITNESSES or len(faults) == _HOPELESS:
            break
    if not good:
        cause = listing(faults, 3) or "none there, or none that the caption file lists"
        raise InputError(f"{listing(list(map(str, sources)))}: no usable features ({cause}).")
    # On a tie the wider wins.
    shapes = Counter(image.shape for image in good)
    usual = max(shapes, key=lambda shape: (shapes[shape], shape))
    return next(image for image in good if image.shape == usual)


def _provenance(first: _Image, source: Path) -> Provenance:
    """The extractor is unknown, so its fingerprint is a hash of the first image's features."""
    digest = hashlib.sha256(first.regions.features.tobytes()).hexdigest()[:16]
    names = tuple(map(str, range(first.classes)))
    name = source.resolve().name.encode(errors="replace").decode()
    return Provenance(IMPORTED + digest, f"features imported from {name}", names, trained_on=None)
