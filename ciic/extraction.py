"""Photos to a feature store, through either view."""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from torch import nn
from tqdm import tqdm

from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.errors import InputError

from .photos import Pixels, load_ahead
from .run import RunFolder

logger = logging.getLogger(__name__)

BATCH_SIZE = 4

T = TypeVar("T")


class View(Protocol):
    provenance: Provenance

    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]: ...

    def save(self, path: Path) -> None: ...


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def fingerprint(model: nn.Module, settings: object) -> str:
    """A hash of all that decides a view's features: the weights and the settings."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, value in sorted(model.state_dict().items()):
        if value.is_floating_point():
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def extract(
    view: View, name: str, photos: Mapping[str, Path], run: RunFolder, batch_size: int = BATCH_SIZE
) -> list[InputError]:
    """Add the photos that the view's store lacks, and return the errors of those unreadable."""
    writer = StoreWriter(run.store(name), view.provenance)
    missing = [image_id for image_id in photos if image_id not in writer]
    if missing or not run.extractor(name).exists():
        view.save(run.extractor(name))
    errors = []
    loaded = zip(missing, load_ahead(photos[image_id] for image_id in missing), strict=True)
    with tqdm(desc=f"{name} view", total=len(missing), unit="photo", disable=not missing) as bar:
        for batch in batched(loaded, batch_size):
            readable = {}
            for image_id, photo in batch:
                if any("\ud800" <= char <= "\udfff" for char in image_id):
                    photo = InputError(f"{image_id!r}: the name is not UTF-8. Rename the photo.")
                if isinstance(photo, InputError):
                    logger.warning("Skipped: %s", photo)
                    errors.append(photo)
                else:
                    readable[image_id] = photo
            if readable:
                for image_id, regions in zip(readable, view(list(readable.values())), strict=True):
                    writer.add(image_id, regions)
            bar.update(len(batch))
    writer.finish(list(photos))
    return errors
