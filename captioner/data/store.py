"""The feature store: one HDF5 file for each view. docs/formats.md gives the layout."""

import contextlib
import errno
import json
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..errors import InputError, check_format
from .contents import UNKNOWN, Content
from .images import Photo
from .looks import as_rows, of_row

FORMAT = "ciic-features"
VERSION = 1
# The start of the fingerprint of features whose extractor we do not have.
IMPORTED = "imported-"
# What each region has, and the datasets that say whose regions they are.
COLUMNS = {"features": np.float16, "boxes": np.float32, "scores": np.float32, "labels": np.int32}
_INDEX = (
    "image_ids",
    "files",
    "offsets",
    "image_sizes",
    "checks",
    "digests",
    "sums",
    "trained_on",
    "looks",
)
_DAMAGE = (KeyError, OSError, RuntimeError, TypeError, ValueError)
_SYSTEM_ERRORS = (errno.EACCES, errno.EAGAIN, errno.EIO, errno.EMFILE, errno.ENOLCK, errno.ESTALE)
# The files that this process has read whole, as they were then.
_verified: set[tuple[Path, int, int]] = set()


@dataclass(frozen=True)
class Regions:
    """One image's N regions: features [N, D], and XYXY boxes [N, 4] in the photo's own pixels."""

    features: NDArray[Any]
    boxes: NDArray[Any]
    # The photo's (width, height).
    size: tuple[int, int]
    scores: NDArray[Any] | None = None
    labels: NDArray[Any] | None = None
    # Of what they were made from.
    content: Content = UNKNOWN


@dataclass(frozen=True)
class Provenance:
    """Which extractor made a store."""

    fingerprint: str
    description: str
    class_names: tuple[str, ...] = ()
    # Ids of the dataset's images that the extractor was trained on; None if they are unknown.
    trained_on: tuple[str, ...] | None = ()


def open_hdf5(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if "lock" not in str(error):
            raise
        # As on NFS. A reader needs none, since a store is replaced whole and never changed.
        return h5py.File(path, "r", locking=False)


def index_checksum(file: h5py.File) -> int:
    total = zlib.crc32(json.dumps([file.attrs["fingerprint"], file.attrs["class_names"]]).encode())
    for values in (file[name][:] for name in _INDEX if name in file):
        total = zlib.crc32(
            b"\0".join(values) if values.dtype == object else values.tobytes(), total
        )
    return total


class FeatureStore:
    """Reads images by id. Safe to hand to worker processes: each opens the file itself."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._file: h5py.File | None = None
        self._datasets: dict[str, h5py.Dataset] = {}
        self._pid = -1
        if not self.path.is_file():
            if Path(f"{path}.shards").exists():
                raise InputError(
                    f"{path}: not finished. Run again the command that writes it. Or, to train on "
                    "the photos that are done, set data.partial=true."
                )
            raise InputError(f"{self.path}: no such feature store. `ciic extract` writes one.")
        with self._reading(), open_hdf5(self.path) as file:
            self._read_index(file)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _DAMAGE as error:
            if getattr(error, "errno", None) in _SYSTEM_ERRORS:
                raise InputError(f"{self.path}: cannot be read now ({error}).") from error
            raise InputError(
                f"{self.path}: not a whole feature store ({error}). Copy it again, or remove it "
                "and run again the command that wrote it."
            ) from error

    def _read_index(self, file: h5py.File) -> None:
        version = file.attrs.get("version")
        version = int(version) if isinstance(version, np.integer) else None
        check_format(self.path, file.attrs.get("format"), version, FORMAT, VERSION)
        self.ids: list[str] = file["image_ids"].asstr()[:].tolist()
        self.width: int = file["features"].shape[1]
        self.has_labels = "labels" in file
        self.provenance = Provenance(
            file.attrs["fingerprint"],
            file.attrs["description"],
            tuple(json.loads(file.attrs["class_names"])),
            tuple(file["trained_on"].asstr()[:]) if "trained_on" in file else None,
        )
        if file.attrs.get("checksum") not in (None, index_checksum(file)):
            raise ValueError("its index does not match its checksum")
        self._offsets = file["offsets"][:]
        self._sizes = file["image_sizes"][:]
        self._digests, self._checks = (
            file[name][:] if name in file else np.zeros(len(self.ids), int)
            for name in ("digests", "checks")
        )
        self._looks = file["looks"][:] if "looks" in file else as_rows([b""] * len(self.ids))
        self._sums = file["sums"][:] if "sums" in file else None
        self._files = file["files"].asstr()[:].tolist() if "files" in file else [""] * len(self.ids)
        self._rows = {image_id: row for row, image_id in enumerate(self.ids)}

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._rows

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None, "_datasets": {}, "_pid": -1}

    def photos(self) -> list[Photo]:
        """Each id, with its photo's name if the store has it."""
        return [Photo(image_id, self._files[row]) for image_id, row in self._rows.items()]

    def rename(self, own_ids: Mapping[str, str]) -> None:
        """From now on, answer to another file's ids. `own_ids` gives ours for each of those."""
        self._rows = {i: self._rows[own] for i, own in own_ids.items() if own in self._rows}
        self.ids, self._files = list(self._rows), [""] * len(self._files)

    def count(self, image_id: str) -> int:
        """How many regions the image has."""
        row = self._rows[image_id]
        return int(self._offsets[row + 1] - self._offsets[row])

    def content(self, image_id: str) -> Content:
        row = self._rows[image_id]
        return Content(int(self._digests[row]), int(self._checks[row]), of_row(self._looks[row]))

    def verify(self) -> None:
        """Read it whole, so that damage is found before any work."""
        stat = self.path.stat()
        if (state := (self.path.resolve(), stat.st_size, stat.st_ctime_ns)) not in _verified:
            for image_id in tqdm(self.ids, f"checking {self.path.name}", unit="image", delay=5):
                self.regions(image_id)
            self.close()
            _verified.add(state)

    def rows_of(self, ids: Collection[str]) -> NDArray[np.bool_]:
        """For each region in the file, whether it belongs to one of these images."""
        wanted = np.zeros(len(self._sizes), bool)
        wanted[[self._rows[image_id] for image_id in ids]] = True
        return np.repeat(wanted, np.diff(self._offsets))

    def verdicts(self) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """Each region's label and score. Without scores, all count as certain."""
        with self._reading():
            labels, scores = self._open()["labels"][:], self._open().get("scores")
            return labels, np.ones(len(labels)) if scores is None else scores[:]

    def blocks(self, rows: NDArray[np.bool_]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """The places and features of the regions that `rows` marks, read in large blocks."""
        size = max(1, 2**23 // self.width)
        for start in range(0, len(rows), size):
            if len(kept := np.flatnonzero(rows[start : start + size])):
                yield start + kept, self._open()["features"][start : start + size][kept]

    def features(self, image_id: str, most: int | None = None) -> NDArray[np.float16]:
        """The features [N, D] of the image's first `most` regions."""
        return self._read("features", image_id, most)

    def places(self, image_id: str, most: int | None = None) -> NDArray[Any]:
        """The regions' boxes [N, 4] as parts of the photo's sides; zeros if those are unknown."""
        sides = np.tile(self._sizes[self._rows[image_id]], 2)
        places: NDArray[Any] = self._read("boxes", image_id, most) / np.where(sides, sides, np.inf)
        return places

    def boxes(self, image_id: str, most: int | None = None) -> tuple[NDArray[Any], list[int]]:
        """In pixels, with the photo's width and height. Either may be zeros."""
        return self._read("boxes", image_id, most), self._sizes[self._rows[image_id]].tolist()

    def has_whole(self) -> bool:
        """Whether the last of an image's regions is the whole photo, going by the first images."""
        places = map(self.places, self.ids[:5])
        return all(len(boxes) > 1 and np.allclose(boxes[-1], (0, 0, 1, 1)) for boxes in places)

    def labels(self, image_id: str, most: int | None = None) -> NDArray[np.int32]:
        return self._read("labels", image_id, most)

    def regions(self, image_id: str) -> Regions:
        columns = {name: self._read(name, image_id, None) for name in self._open()}
        width, height = self._sizes[self._rows[image_id]].tolist()
        return Regions(size=(width, height), content=self.content(image_id), **columns)

    def close(self) -> None:
        if self._file is not None and self._pid == os.getpid():
            self._file.close()
        self._file, self._datasets, self._pid = None, {}, -1

    def _open(self) -> dict[str, h5py.Dataset]:
        # A handle inherited through fork returns garbage.
        if self._pid != os.getpid():
            self._file, self._pid = open_hdf5(self.path), os.getpid()
            self._datasets = {name: self._file[name] for name in COLUMNS if name in self._file}
        return self._datasets

    def _read(self, name: str, image_id: str, most: int | None) -> NDArray[Any]:
        row = self._rows[image_id]
        with self._reading():
            values: NDArray[Any] = self._open()[name][self._offsets[row] : self._offsets[row + 1]]
            sums = None if self._sums is None else self._sums[row]
            if sums is None or zlib.crc32(values) != sums[list(COLUMNS).index(name)]:
                if not np.isfinite(values).all():
                    raise ValueError(f"the {name} of image {image_id} hold NaN or infinity")
                if sums is not None:
                    raise ValueError(f"the {name} of image {image_id} do not match their checksum")
        return values[:most]


def store_pieces(path: Path) -> Iterator[FeatureStore]:
    """The store, if it is there, and the shards that wait to be merged into it."""
    shards = sorted(path.with_name(path.name + ".shards").glob("*.h5"))
    return map(FeatureStore, [path, *shards] if path.exists() else shards)
