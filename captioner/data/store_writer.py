"""Writing a feature store in shards, so that a kill loses only the shard in progress."""

import contextlib
import glob
import io
import json
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from ..storage import limits
from ..storage.locks import lock
from ..storage.writing import atomic_write
from .looks import as_rows
from .store import (
    COLUMNS,
    FORMAT,
    VERSION,
    FeatureStore,
    Provenance,
    Regions,
    index_checksum,
    store_pieces,
)

_SHARD_BYTES = 128 << 20


@contextlib.contextmanager
def lock_store(path: Path, *, wait: bool = False) -> Iterator[None]:
    """Lock a whole store. It is `Busy` while any shard is at work, even with `wait`."""
    with lock(path.with_name(f".{path.name}.lock"), str(path), wait=wait):
        for shard in path.parent.glob(f".{glob.escape(path.name)}.*-of-*.lock"):
            with lock(shard, str(path)):
                pass
        yield


class StoreWriter:
    """Adds images to the store at `path`, keeping whatever an earlier run finished."""

    def __init__(self, path: Path, provenance: Provenance, shard_images: int = 512) -> None:
        self.path, self.provenance, self.shard_images = path, provenance, shard_images
        self.shards = path.with_name(path.name + ".shards")
        self._pending: dict[str, Regions] = {}
        self._pending_bytes = 0
        # The end of each photo's path, by id, for callers that know it.
        self.names: dict[str, str] = {}
        self._homes: dict[str, FeatureStore] = {}
        for piece in store_pieces(path):
            self._adopt(piece)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._homes or image_id in self._pending

    def home(self, image_id: str) -> FeatureStore | None:
        """The piece that holds a finished image."""
        return self._homes.get(image_id)

    def add(self, image_id: str, regions: Regions) -> None:
        self.add_all({image_id: regions})

    def add_all(self, images: Mapping[str, Regions]) -> None:
        """Add images that land in one shard."""
        for image_id, regions in images.items():
            with np.errstate(over="ignore"):
                features = regions.features.astype(np.float16)
            if not 0 < len(features) <= limits.REGIONS or not np.isfinite(features).all():
                raise InputError(
                    f"{self.path}: image {image_id} has no regions, over {limits.REGIONS:,}, or "
                    f"features that are not finite in float16. Check the extractor "
                    f"({self.provenance.description}), which may have diverged."
                )
            self._pending[image_id] = replace(regions, features=features)
            self._pending_bytes += features.nbytes
        if len(self._pending) >= self.shard_images or self._pending_bytes >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the images in memory as a shard."""
        if not self._pending:
            return
        shard = self.shards / f"{uuid.uuid4().hex}.h5"
        counts = [len(regions.features) for regions in self._pending.values()]
        # The list of training ids is long, and one piece is enough to hold it.
        provenance = replace(self.provenance, trained_on=None) if self._homes else self.provenance
        _write(shard, provenance, list(self._pending), counts, self._pending.values(), self.names)
        self._pending, self._pending_bytes = {}, 0
        self._adopt(FeatureStore(shard))

    def finish(self, order: Sequence[str] = ()) -> None:
        """Merge the shards into the store. Of the new ids, those of `order` come first."""
        self.flush()
        if any(
            home.path != self.path or home.provenance.trained_on != self.provenance.trained_on
            for home in set(self._homes.values())
        ):
            # Old rows keep their places, since a training may be reading them.
            old = [i for i, home in self._homes.items() if home.path == self.path]
            ids = [i for i in dict.fromkeys([*old, *order, *self._homes]) if i in self._homes]
            counts = [self._homes[i].count(i) for i in ids]
            _write(self.path, self.provenance, ids, counts, self._read_back(ids), self.names)
            self._adopt(FeatureStore(self.path))
        if self.shards.exists():
            shutil.rmtree(self.shards)

    def _read_back(self, ids: Sequence[str]) -> Iterable[Regions]:
        # One file open at a time: COCO has hundreds of shards.
        for image_id, following in zip(ids, [*ids[1:], None], strict=True):
            home = self._homes[image_id]
            regions = home.regions(image_id)
            if following is None or self._homes[following] is not home:
                home.close()
            yield regions

    def _adopt(self, piece: FeatureStore) -> None:
        if piece.provenance.fingerprint != self.provenance.fingerprint:
            raise InputError(
                f"{piece.path}: holds features from another extractor "
                f"({piece.provenance.description}) than this one ({self.provenance.description}), "
                "or from other weights. Remove it, or choose another output folder."
            )
        if self.provenance.trained_on is None:
            self.provenance = replace(self.provenance, trained_on=piece.provenance.trained_on)
        self._homes.update(dict.fromkeys(piece.ids, piece))
        self.names.update(piece.photos())


class Sink(io.FileIO):
    """A file that holds back write errors until it closes, as HDF5 crashes if it sees one."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._noting_error():
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        with self._noting_error():
            return super().truncate(size)
        return size or 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.error:
            raise self.error

    @contextlib.contextmanager
    def _noting_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


def _write(
    path: Path,
    origin: Provenance,
    ids: list[str],
    counts: list[int],
    images: Iterable[Regions],
    names: Mapping[str, str],
) -> None:
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    text = h5py.string_dtype()
    with atomic_write(path) as partial, Sink(partial, "w+") as sink, h5py.File(sink, "w") as file:
        file.attrs.update(
            format=FORMAT,
            version=VERSION,
            fingerprint=origin.fingerprint,
            description=origin.description,
            class_names=json.dumps(origin.class_names),
        )
        file.create_dataset("image_ids", data=np.array(ids, dtype=object), dtype=text)
        file["offsets"] = offsets
        if origin.trained_on is not None:
            file.create_dataset("trained_on", data=np.array(origin.trained_on, object), dtype=text)
        columns: dict[str, h5py.Dataset] = {}
        sizes, contents, sums = [], [], np.zeros((len(ids), len(COLUMNS)), np.uint32)
        for row, regions in enumerate(images):
            if sink.error:
                return
            sizes.append(regions.size)
            contents.append(regions.content)
            for column, (name, dtype) in enumerate(COLUMNS.items()):
                if (values := getattr(regions, name)) is None:
                    continue
                if name not in columns:
                    shape = (offsets[-1], *values.shape[1:])
                    columns[name] = file.create_dataset(name, shape, dtype)
                values = np.ascontiguousarray(values, dtype)
                columns[name][offsets[row] : offsets[row + 1]] = values
                sums[row, column] = zlib.crc32(values)
        file["image_sizes"] = np.array(sizes, dtype=np.int32)
        file["digests"] = np.array([content.digest for content in contents], dtype=np.int64)
        file["checks"] = np.array([content.check for content in contents], dtype=np.uint32)
        if any(looks := [content.look for content in contents]):
            file["looks"] = as_rows(looks)
        file["sums"] = sums
        if any(files := [names.get(image_id, "") for image_id in ids]):
            file.create_dataset("files", data=np.array(files, dtype=object), dtype=text)
        file.attrs["checksum"] = index_checksum(file)
