"""Which photos are copies of each other. The perceptual hash proposes, and the pixels decide."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from captioner.config import Config
from captioner.data.contents import Content, Contents
from captioner.data.images import CaptionedImage
from captioner.storage.reading import read_json
from captioner.storage.writing import write_json

from ..formats.look_alikes import alike, as_known_by
from .photos import UnreadablePhoto, contents_in, load_small, photo_content, photo_paths, photo_size

# Beside a run's stores, it names the folder of their photos.
_FOLDER_FILE = "photos.json"
# Among many look-alikes, a photo is compared with the nearest few, by thumbnails of this side.
_NEAREST, _THUMBNAIL = 3, 64
# Two photos are compared at half the smaller one's size, and at most at this side.
_SIDE = 512
# In levels of 255. Resizing and compression leave errors along all edges, and a real change leaves
# one in a single place. So no place may differ by more than so many times the edges' usual error.
_TIMES_THE_NOISE = 4
_MOST_ANYWHERE = 55
_MOST_NOISE_IF_RESIZED = 20
_MOST_NOISE = 10
# Strong compression spoils the colours too, so half the usual error is added to this.
_MOST_IN_COLOUR = 10


def with_originals(contents: Contents, paths: Mapping[str, Path]) -> dict[str, Content]:
    """Each photo that is at hand gets its `original`. A copy of a copy does not count."""
    at_hand = {i: own for i, own in contents.items() if own.look and i in paths}
    originals = {own.digest: own.digest for own in at_hand.values()}
    for ids in _look_alikes(at_hand):
        by_digest = {at_hand[i].digest: paths[i] for i in ids}
        # A photo that has changed since it was hashed cannot speak for that one.
        if any(photo_content(path).digest != digest for digest, path in by_digest.items()):
            originals = {k: v for k, v in originals.items() if k not in by_digest}
        elif len(by_digest) > 1:
            originals |= _originals(tuple(by_digest.items()))
    return {i: own._replace(original=originals.get(own.digest, 0)) for i, own in contents.items()}


def note_folder(store: Path, folder: Path) -> None:
    """So that training from the store can look at the photos too."""
    write_json(store.with_name(_FOLDER_FILE), {"folder": str(folder.resolve())})


def compare_stored(
    config: Config, images: Sequence[CaptionedImage], contents: Contents
) -> Contents:
    """`with_originals` for a store, whose photos may be gone."""
    note, data = Path(config.data.primary).with_name(_FOLDER_FILE), config.data
    folder = data.images or (note.is_file() and read_json(note).get("folder"))
    return with_originals(contents, photo_paths(images, Path(folder or Path(data.captions).parent)))


def _look_alikes(contents: Contents) -> Iterable[list[str]]:
    """The ids in each set of photos that the hash joins, directly or through others."""
    looks = DisjointSet(own.look for own in contents.values())
    for one, other in alike(list(looks)):
        looks.merge(one, other)
    groups = defaultdict(list)
    for image_id in sorted(contents):
        groups[looks[contents[image_id].look]].append(image_id)
    return (ids for ids in groups.values() if len(ids) > 1)


@functools.cache
def _originals(photos: tuple[tuple[int, Path], ...]) -> dict[int, int]:
    """By digest. Of a photo and its copies, the first is the original."""
    digests, paths = zip(*photos, strict=True)
    first = list(range(len(paths)))
    with contextlib.suppress(UnreadablePhoto), ThreadPoolExecutor(8) as pool:
        pairs = sorted(set(_near_pairs(paths, np.stack(list(pool.map(_thumbnail, paths))))))
        verdicts = pool.map(lambda pair: are_copies(paths[pair[0]], paths[pair[1]]), pairs)
        for (later, earlier), is_copy in zip(pairs, list(verdicts), strict=True):
            if not is_copy or first[later] != later:
                continue
            if first[earlier] == earlier or are_copies(paths[later], paths[first[earlier]]):
                first[later] = first[earlier]
    return {digest: digests[place] for digest, place in zip(digests, first, strict=True)}


def _near_pairs(paths: Sequence[Path], thumbnails: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each as (later, earlier). Resized photos share their errors, so other sizes count apart."""
    sizes = np.unique(list(map(photo_size, paths)), axis=0, return_inverse=True)[1].ravel()
    rows = thumbnails - thumbnails.mean(axis=0)
    lengths = np.square(rows).sum(axis=1)
    for start in range(0, len(rows), 256):
        block = lengths - 2 * rows[start : start + 256] @ rows.T
        for one, distances in enumerate(block, start):
            order = distances.argsort()
            order = order[order != one]
            for others in (order[sizes[order] == sizes[one]], order[sizes[order] != sizes[one]]):
                for other in others[:_NEAREST].tolist():
                    if np.abs(rows[one] - rows[other]).max() <= _MOST_ANYWHERE:
                        yield max(one, other), min(one, other)


def _thumbnail(path: Path) -> np.ndarray:
    picture = Image.fromarray(load_small(path, 4 * _THUMBNAIL))
    brightness = picture.convert("L").resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS)
    colours = picture.resize((_THUMBNAIL // 4, _THUMBNAIL // 4), Image.Resampling.BOX)
    return np.concatenate([np.asarray(each, np.float32).ravel() for each in (brightness, colours)])


def are_copies(one: Path, other: Path) -> bool:
    sizes = np.array([photo_size(one), photo_size(other)])
    scale = min(0.5, _SIDE / sizes.min(axis=0).max())
    width, height = np.maximum(8, np.rint(sizes.min(axis=0) * scale)).astype(int).tolist()
    ours, theirs = (_at_size(path, (width, height)) for path in (one, other))
    in_colour = ndimage.uniform_filter(ours[..., 1:] - theirs[..., 1:], (7, 7, 1))
    errors = ndimage.uniform_filter(np.abs(ours[..., 0] - theirs[..., 0]), 3)
    slopes = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(ours[..., 0], 0.7), 3)
    on_edges = errors[slopes >= max(2, np.quantile(slopes, 0.9))]
    noise = np.quantile(on_edges, 0.75) if on_edges.size else 0
    return bool(
        noise <= (_MOST_NOISE if (sizes[0] == sizes[1]).all() else _MOST_NOISE_IF_RESIZED)
        and errors.max() <= min(_MOST_ANYWHERE, _TIMES_THE_NOISE * (noise + 1) + 2)
        and np.abs(in_colour).max() <= _MOST_IN_COLOUR + min(noise, _MOST_NOISE) / 2
    )


def _at_size(path: Path, size: tuple[int, int]) -> np.ndarray:
    """[H, W, 3], as brightness and two colours."""
    picture = Image.fromarray(load_small(path, 4 * _SIDE)).resize(size, Image.Resampling.LANCZOS)
    return np.asarray(picture.convert("YCbCr"), np.float32)


def compared_in(
    images: Sequence[CaptionedImage], folder: Path, stored: Contents | None, copies: str = "pixels"
) -> Contents:
    """The photos' contents, for a split by this value of `data.copies`."""
    contents = contents_in(images, folder, stored)
    if copies == "pixels":
        return with_originals(contents, photo_paths(images, folder))
    return as_known_by(contents, copies)
