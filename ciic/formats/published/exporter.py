"""Writing a feature store in the layouts that other captioners read."""

import base64
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
from tqdm import tqdm

from captioner.data.store import FeatureStore, Regions
from captioner.data.store_writer import Sink
from captioner.errors import InputError, listing
from captioner.storage.writing import Target, atomic_write

Images = Iterator[tuple[str, Regions]]


def export_features(store: FeatureStore, layout: str, out: Target) -> None:
    """In float32, under the store's ids. `layout` is "tsv", "npz" or "m2"."""
    write, form = _LAYOUTS[layout]
    if odd := [repr(i) for i in store.ids if not re.fullmatch(form, i)]:
        raise InputError(
            f"{store.path}: the {layout} layout cannot hold ids such as {listing(odd, 2)}. Choose "
            "another, or extract with a --captions file that numbers the photos."
        )
    images = ((i, store.regions(i)) for i in tqdm(store.ids, "exporting", unit="image", delay=2))
    with atomic_write(out) as partial:
        write(partial, images, len(store.provenance.class_names))


def _tsv(path: Path, images: Images, _: int) -> None:
    """bottom-up-attention's six columns, without a header."""
    with path.open("wb") as file:
        for image_id, regions in images:
            head = "\t".join(map(str, (image_id, *regions.size, len(regions.features))))
            arrays = (each.astype("<f4").tobytes() for each in (regions.boxes, regions.features))
            file.write(b"\t".join([head.encode(), *map(base64.b64encode, arrays)]) + b"\n")


def _npz(folder: Path, images: Images, _: int) -> None:
    """A file for each image. `feat` is ImageCaptioning.pytorch's key."""
    folder.mkdir()
    for image_id, regions in images:
        (width, height), features = regions.size, regions.features.astype(np.float32)
        # Ids that differ only in case are one file on some systems.
        with (folder / f"{image_id}.npz").open("xb") as file:
            np.savez(file, feat=features, bbox=regions.boxes, image_w=width, image_h=height)


def _m2(path: Path, images: Images, classes: int) -> None:
    """The Meshed-Memory Transformer's. Of `cls_prob`, a store knows only each region's best."""
    with Sink(path, "w+") as sink, h5py.File(sink, "w") as file:
        for image_id, regions in images:
            if sink.error:
                return
            file[f"{image_id}_features"] = regions.features.astype(np.float32)
            file[f"{image_id}_boxes"] = regions.boxes
            if regions.labels is not None and regions.scores is not None:
                # Its first column is the background.
                chances = np.zeros((len(regions.labels), 1 + classes), np.float32)
                chances[np.arange(len(chances)), 1 + regions.labels] = regions.scores
                file[f"{image_id}_cls_prob"] = chances


# With the ids that each can hold. M2 looks up an integer, and takes random features if that fails.
_LAYOUTS: dict[str, tuple[Callable[[Path, Images, int], None], str]] = {
    "tsv": (_tsv, r'[^\t\r\n"]*'),
    "npz": (_npz, r"[^/\\:\0]*"),
    "m2": (_m2, "0|[1-9][0-9]*"),
}
