"""Features that a user has as arrays: checking them, and writing them as a store."""

import contextlib
import hashlib
import itertools
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..storage import limits
from ..storage.writing import atomic_write
from .contents import Content, short_digest
from .store import IMPORTED, FeatureStore, Provenance, Regions, store_pieces
from .store_writer import StoreWriter, lock_store

ImageId = int | str


def write_store(
    path: str | Path,
    features: Mapping[ImageId, ArrayLike] | Iterable[tuple[ImageId, ArrayLike]],
    *,
    boxes: Mapping[ImageId, ArrayLike] | None = None,
    sizes: Mapping[ImageId, tuple[int, int]] | None = None,
    like: str | Path | None = None,
) -> None:
    """Write each image's regions [N, D] under its id. Pairs may come one at a time.

    `boxes` are [N, 4], XYXY in the pixels of a photo whose (width, height) is in `sizes`.
    `like` is a store of the same extractor, so that a model of that one takes this one too.
    """
    path = Path(path)
    if (boxes is None) != (sizes is None):
        raise InputError(f"{path}: give both boxes and sizes, or neither.")
    pairs = iter(features.items() if isinstance(features, Mapping) else features)
    if (first := next(pairs, None)) is None:
        raise InputError(f"{path}: no images were given.")
    provenance, width = _origin(checked_features(first[1], f"{path}, image {first[0]}"), like)
    with lock_store(path):
        if path.exists() or next(store_pieces(path), None):
            raise InputError(f"{path}: exists, whole or in part. Remove it, or give another name.")
        with _new_store(path, provenance) as writer:
            order = []
            for image_id, array in itertools.chain([first], pairs):
                where = f"{path}, image {image_id}"
                if str(image_id) in writer:
                    raise InputError(f"{where}: is given twice.")
                values = checked_features(array, where, width)
                own_boxes, size = _boxes_of(image_id, len(values), boxes, sizes, where)
                content = content_of(values)
                writer.add(str(image_id), Regions(values, own_boxes, size, content=content))
                order.append(str(image_id))
            writer.finish(order)


@contextlib.contextmanager
def _new_store(path: Path, provenance: Provenance) -> Iterator[StoreWriter]:
    """It keeps nothing of a call that failed or was killed, which may have had other arrays."""
    with atomic_write(path) as partial:
        shutil.rmtree(shards := f"{partial}.shards", ignore_errors=True)
        try:
            yield StoreWriter(partial, provenance)
        finally:
            shutil.rmtree(shards, ignore_errors=True)


def checked_features(array: ArrayLike, where: str, width: int | None = None) -> NDArray[np.float16]:
    """One image's regions [N, D], rounded as a store rounds them."""
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(array).astype(np.float16)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{where}: is no array of numbers on the CPU ({error}).") from error
    if values.ndim != 2 or not values.size or width not in (None, values.shape[1]):
        raise InputError(f"{where}: must be [regions, {width or 'D'}], not {list(values.shape)}.")
    if len(values) > limits.REGIONS:
        raise InputError(f"{where}: has over {limits.REGIONS:,} regions.")
    if not np.isfinite(values).all():
        raise InputError(f"{where}: has values that are not finite in float16.")
    return values


def content_of(features: NDArray[Any]) -> Content:
    """Without a photo, equal features show that two images are one."""
    values = features.tobytes()
    return Content(short_digest(hashlib.sha256(values).digest()), zlib.crc32(values))


def _origin(first: NDArray[Any], like: str | Path | None) -> tuple[Provenance, int]:
    if like:
        other = FeatureStore(like)
        return other.provenance, other.width
    digest = hashlib.sha256(first.tobytes()).hexdigest()[:16]
    return Provenance(IMPORTED + digest, "features from arrays", trained_on=None), first.shape[1]


def _boxes_of(
    image_id: ImageId,
    regions: int,
    boxes: Mapping[ImageId, ArrayLike] | None,
    sizes: Mapping[ImageId, tuple[int, int]] | None,
    where: str,
) -> tuple[NDArray[np.float32], tuple[int, int]]:
    if boxes is None or sizes is None:
        return np.zeros((regions, 4), np.float32), (0, 0)
    if image_id not in boxes or image_id not in sizes:
        raise InputError(f"{where}: boxes or sizes lacks that id.")
    found, (width, height) = np.asarray(boxes[image_id], np.float32), sizes[image_id]
    if found.shape != (regions, 4) or not np.isfinite(found).all():
        raise InputError(f"{where}: its boxes must be [{regions}, 4], and finite.")
    if (found[:, 2:] < found[:, :2]).any() or min(width, height) <= 0:
        raise InputError(f"{where}: boxes must be left, top, right, bottom, and sizes over 0.")
    return found, (width, height)
