"""Photos to a feature store, through either view, in one process or several."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from torch import Tensor
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.contents import Content, Contents
from captioner.data.store import Provenance, Regions, store_pieces
from captioner.data.store_writer import StoreWriter, lock_store
from captioner.errors import InputError, counted, listing
from captioner.runtime.ahead import one_ahead
from captioner.runtime.signals import deferred_stop
from captioner.storage.locks import Busy, lock

from .encoders.encoder import Encoder
from .photos import Pixels, content_and_look, load_photo, photo_contents, read_ahead

logger = logging.getLogger(__name__)

# Photos at once on a CPU. A GPU needs more to be busy, where they are as small as an encoder's.
BATCH_SIZE, _SMALL_ON_GPU = 4, 32
# A kill loses at most this much work.
_SAVE_SECONDS = 60
# Photos that are handed to the decoding threads, so that none of those is idle.
_AHEAD = 32

T = TypeVar("T")


class View(Protocol):
    provenance: Provenance
    # The photos that it takes at once, unless told otherwise.
    batch_size: int

    @property
    def encoder(self) -> Encoder | None: ...

    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]: ...

    def shrink(self, photo: Pixels) -> Pixels: ...

    def save(self, path: Path) -> None: ...


class Destination(Protocol):
    """Where a view's features go, and the network that made them."""

    def store(self, view: str) -> Path: ...

    def extractor(self, view: str) -> Path: ...

    def models(self) -> list[Path]: ...


class Shard(NamedTuple):
    """One of several processes that fill a store together."""

    number: int
    total: int


def batch_size_on(device: str) -> int:
    return BATCH_SIZE if device == "cpu" else _SMALL_ON_GPU


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def fingerprint(weights: Mapping[str, Tensor], settings: object) -> str:
    """A hash of an extractor's weights and settings, which together determine its features."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, value in sorted(weights.items()):
        if value.is_floating_point():
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def extract(
    view: View,
    name: str,
    photos: Mapping[str, Path],
    run: Destination,
    batch_size: int | None = None,
    shard: Shard | None = None,
    last_use: Container[str] = (),
) -> list[InputError]:
    """Add the photos that the view's store lacks, and return the errors of those unreadable.

    With `shard`, only its share. Whichever process finds all photos done merges the store.
    The cached tokens of the ids in `last_use` are removed once their features are saved.
    """
    store, (number, total) = run.store(name), shard or (0, 1)
    with lock_shard(store, *shard) if shard else lock_store(store):
        # Whole batches are dealt out, so that features do not depend on the number of processes.
        batches = list(batched(photos, batch_size or view.batch_size))[number::total]
        writer = _checked_writer(view, name, {i: photos[i] for b in batches for i in b}, run)
        batches = [todo for batch in batches if (todo := [i for i in batch if i not in writer])]
        if number == 0 and (batches or not run.extractor(name).exists()):
            view.save(run.extractor(name))
        errors = _add(view, name, batches, photos, writer, last_use)
        if shard is None:
            writer.finish(list(photos))
            return errors
    # Busy means that another shard is still at work, and will get here after us.
    with contextlib.suppress(Busy), lock_store(store, wait=True):
        writer = StoreWriter(store, view.provenance)
        if missing := sum(image_id not in writer for image_id in photos):
            logger.warning(
                "%s is not merged yet, as it lacks %d photos. Run the other shards, or run once "
                "without shards to finish.",
                *(store, missing),
            )
        else:
            writer.finish(list(photos))
    return errors


def extract_all(
    view: View,
    name: str,
    photos: Mapping[str, Path],
    run: Destination,
    batch_size: int | None = None,
) -> None:
    """As `extract`, but a photo that cannot be read is an error."""
    if errors := extract(view, name, photos, run, batch_size):
        raise InputError(
            f"{counted(len(errors), 'photo')} could not be read: "
            f"{listing([str(e) for e in errors], 3)} "
            "Replace them or take them out of the caption file, and run again: the rest are kept."
        )


def check_store(view: View, name: str, photos: Mapping[str, Path], run: Destination) -> None:
    """Refuse now what `extract` would, and a store that is damaged."""
    _checked_writer(view, name, photos, run)
    for piece in store_pieces(run.store(name)):
        piece.verify()


def require_unchanged(stored: Contents, photos: Mapping[str, Path], store: Path) -> None:
    now = photo_contents({i: photos[i] for i in stored if i in photos})
    if changed := [str(photos[i]) for i, content in now.items() if _differs(stored[i], content)]:
        raise InputError(
            f"{store}: {counted(len(changed), 'photo')} changed after the features were extracted: "
            f"{listing(changed, 3)}. Restore them, or choose another output folder."
        )


def _checked_writer(
    view: View, name: str, photos: Mapping[str, Path], run: Destination
) -> StoreWriter:
    writer = StoreWriter(run.store(name), view.provenance)
    require_unchanged(
        {i: home.content(i) for i in photos if (home := writer.home(i))}, photos, writer.path
    )
    # Without a store to say which extractor the run has, its models do.
    if run.extractor(name).exists() and not writer.path.exists():
        for path in run.models():
            model = Checkpoint.load(path)
            store = Path(getattr(model.config.data, name) or "")
            if name in model.views and store.parts[-2:] == writer.path.parts[-2:]:
                model.require_view(name, view.provenance, writer.path)
    return writer


class _Read(NamedTuple):
    """A photo as a worker leaves it: resized for the view, with what its store must know."""

    pixels: Pixels
    size: tuple[int, int]
    content: Content

    def own(self, regions: Regions) -> Regions:
        """Those of `pixels`, as the photo's own."""
        boxes = np.minimum(regions.boxes / (2 * regions.size) * (2 * self.size), 2 * self.size)
        return replace(regions, boxes=boxes, size=self.size, content=self.content)


def _add(
    view: View,
    name: str,
    batches: Sequence[Sequence[str]],
    photos: Mapping[str, Path],
    writer: StoreWriter,
    last_use: Container[str],
) -> list[InputError]:
    errors, saved, spent = [], time.monotonic(), list[str]()

    def save() -> None:
        writer.flush()
        if view.encoder:
            view.encoder.cache.remove(spent)
        spent.clear()

    root = os.path.commonpath({path.absolute().parent for path in photos.values()} or ["/"])
    for image_id in itertools.chain(*batches):
        end = photos[image_id].absolute().relative_to(root).as_posix()
        writer.names[image_id] = end.encode(errors="replace").decode()

    def read(path: Path) -> _Read:
        photo = load_photo(path)
        return _Read(view.shrink(photo), (photo.shape[1], photo.shape[0]), content_and_look(path))

    loaded = read_ahead((photos[image_id] for batch in batches for image_id in batch), read, _AHEAD)
    # The whole next batch is decoded while the view works on this one.
    decoded = one_ahead(lambda batch: list(zip(batch, loaded, strict=False)), batches)
    bar = tqdm(desc=f"{name} view", total=sum(map(len, batches)), unit="photo", disable=not batches)
    with deferred_stop() as stop_requested, bar:
        for batch in itertools.takewhile(lambda _: not stop_requested(), decoded):
            readable = {}
            for image_id, photo in batch:
                if any("\ud800" <= char <= "\udfff" for char in image_id):
                    photo = InputError(f"{image_id!r}: the name is not UTF-8. Rename the photo.")
                if isinstance(photo, InputError):
                    logger.warning("Skipped: %s", photo)
                    errors.append(photo)
                else:
                    readable[image_id] = photo
            found = view([each.pixels for each in readable.values()]) if readable else []
            # A batch is saved whole: with other batch mates, its rest could round differently.
            writer.add_all(
                {
                    image_id: photo.own(regions)
                    for (image_id, photo), regions in zip(readable.items(), found, strict=True)
                }
            )
            if view.encoder:
                spent += [view.encoder.key(p.pixels) for i, p in readable.items() if i in last_use]
            if time.monotonic() - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()
            bar.update(len(batch))
        save()
    return errors


@contextlib.contextmanager
def lock_shard(path: Path, number: int, total: int) -> Iterator[None]:
    """Lock one of the parts that processes add side by side."""
    own = path.with_name(f".{path.name}.{number}-of-{total}.lock")
    with contextlib.ExitStack() as stack:
        # No shard begins while the store is being merged.
        with lock(path.with_name(f".{path.name}.lock"), str(path), wait=True):
            stack.enter_context(lock(own, f"{path}, shard {number}/{total}"))
        yield


def _differs(stored: Content, now: Content) -> bool:
    return stored.digest != now.digest if stored.digest else stored.check not in (0, now.check)
