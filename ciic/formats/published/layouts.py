"""Listing the images of a file or folder of features, whose layout is told by content."""

import base64
import contextlib
import functools
import io
import itertools
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import h5py
import numpy as np

from captioner.data.store import FORMAT, open_hdf5
from captioner.errors import InputError, counted, listing
from captioner.storage import limits

from .arrays import Arrays, check_array, read_numpy

logger = logging.getLogger(__name__)

_NUMPY_SUFFIXES = (".npz", ".npy")
_M2_KEY = re.compile("(.+)_(features|boxes|cls_prob)")
_TSV_HEADER = b"image_id\t"
# In base64, with room for the other fields.
_LONGEST_ROW = limits.REGIONS * (limits.FEATURE_WIDTH + 5) * 4 * 4 // 3
_LMDB_MAGIC = bytes.fromhex("dec0efbe")


class SourceImage(NamedTuple):
    # The image, as the source names it; "" for one whose name is lost.
    name: str
    where: str
    # Valid until the listing's context ends.
    read: Callable[[], Arrays]


Listing = contextlib.AbstractContextManager[Iterator[SourceImage]]


def open_source(path: Path) -> Listing:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if (path / "data.mdb").is_file():
        return _lmdb(path)
    if path.is_dir():
        return contextlib.nullcontext(_folder(path))
    with path.open("rb") as file:
        start = file.read(1024)
    if h5py.is_hdf5(path):
        return _hdf5(path)
    if _LMDB_MAGIC in start[:32]:
        return _lmdb(path)
    if start.startswith(b"\x93NUMPY") or (start.startswith(b"PK") and b".npy" in start[:100]):
        return contextlib.nullcontext(iter([_numpy_file(path)]))
    if re.search(rb"(?m)^[^\t\n]+(\t[\d.]+){3}\t", start):
        return contextlib.nullcontext(_tsv(path))
    advice = "Unpack it first." if start.startswith((b"PK", b"\x1f\x8b")) else "Check the path."
    raise InputError(
        f"{path}: not bottom-up TSV, HDF5, LMDB, .npz or .npy features. Pickles are never read. "
        f"{advice}"
    )


def _numpy_file(path: Path) -> SourceImage:
    def read() -> Arrays:
        with path.open("rb") as file:
            return read_numpy(file)

    return SourceImage(path.stem, str(path), read)


def _folder(folder: Path) -> Iterator[SourceImage]:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    tables = [path for path in files if ".tsv" in path.suffixes]
    arrays = [path for path in files if path.suffix in _NUMPY_SUFFIXES]
    if not tables and not arrays:
        raise InputError(
            f"{folder}: holds no .npz, .npy or .tsv files. Give the folder or file of the features."
        )
    return itertools.chain(map(_numpy_file, arrays), *map(_tsv, tables))


def _tsv(path: Path) -> Iterator[SourceImage]:
    """A writer that was stopped and went on leaves a whole row behind one that is cut off."""
    whole, glued = set[int](), dict[int, str]()
    with path.open("rb", buffering=1 << 20) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_ROW), b""), 1):
            where = f"{path}, line {number}"
            if len(line) == _LONGEST_ROW:
                raise InputError(f"{where}: longer than {limits.REGIONS:,} regions could make it.")
            head = line[:256].removeprefix(b"\xef\xbb\xbf")
            if head.strip() and not head.startswith(_TSV_HEADER):
                name = head.partition(b"\t")[0].strip().decode(errors="replace")
                yield SourceImage(name, where, functools.partial(_tsv_row, line))
                fields = line.rstrip().split(b"\t")
                # A row's values tell whether it has another copy.
                values = zlib.crc32(b"".join(fields[-2:]))
                if len(fields) > 6:
                    glued[values] = where
                elif len(fields) == 6:
                    whole.add(values)
    yield from (
        SourceImage("", where, _glued) for sum_, where in glued.items() if sum_ not in whole
    )


def _glued() -> Arrays:
    raise ValueError("the line is damaged: another row starts inside it, and its id is unclear")


def _tsv_row(line: bytes) -> Arrays:
    fields = line.rstrip().split(b"\t")
    if len(fields) != 6:
        raise ValueError(f"the row has {len(fields)} of 6 fields")
    width, height, count = float(fields[1]), float(fields[2]), int(fields[3])
    check_array((count, 4), np.dtype("<f4"))
    # Writers ported to Python 3 leave the b'' around their bytes.
    coded = [text[2:-1] if text.startswith(b"b'") else text for text in fields[4:]]
    try:
        boxes, features = (
            np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(max(count, 0), -1)
            for text in coded
        )
    except ValueError as error:
        raise ValueError(f"the row is cut short, or does not hold {count} regions") from error
    check_array(features.shape, features.dtype)
    return {
        "features": features,
        "boxes": boxes,
        "width": np.array(width),
        "height": np.array(height),
    }


@contextlib.contextmanager
def _hdf5(path: Path) -> Iterator[Iterator[SourceImage]]:
    def read(keys: dict[str, str]) -> Arrays:
        arrays = {}
        for role, key in keys.items():
            if (found := file.get(key)) is not None:
                if not isinstance(found, h5py.Dataset):
                    raise ValueError("it is a group, and not an array")
                check_array(found.shape or (), found.dtype)
                arrays[role] = np.asarray(found[()])
        return arrays

    def entries() -> Iterator[SourceImage]:
        is_m2 = any(key.endswith("_features") for key in names)
        if others := [key for key in names if is_m2 and not _M2_KEY.fullmatch(key)]:
            logger.warning(
                "%s: passed over %s beside ID_features, ID_boxes and ID_cls_prob: %s.",
                *(path, counted(len(others), "dataset"), listing(others, 3)),
            )
        for key in filter(_M2_KEY.fullmatch if is_m2 else None, names):
            name, keys = key, {"features": key}
            if m2 := _M2_KEY.fullmatch(key):
                if m2[2] != "features":
                    continue
                name, keys = m2[1], {r: f"{m2[1]}_{r}" for r in ("features", "boxes", "cls_prob")}
            yield SourceImage(name, f"{path}, dataset {key}", functools.partial(read, keys))

    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open_hdf5(path))
            names = list(file)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path}: not a whole HDF5 file ({error}). Copy it again.") from error
        if file.attrs.get("format") == FORMAT:
            raise InputError(f"{path}: is a feature store already. Use it as it is.")
        yield entries()


@contextlib.contextmanager
def _lmdb(path: Path) -> Iterator[Iterator[SourceImage]]:
    import lmdb

    def read(key: bytes) -> Arrays:
        return read_numpy(io.BytesIO(reader.get(key) or b""))

    try:
        with lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False) as database:
            # Reading past the end of a mapped file would crash the process.
            needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if (path / "data.mdb" if path.is_dir() else path).stat().st_size < needed:
                raise InputError(f"{path}: the LMDB file is cut off. Copy it again.")
            with database.begin() as reader:
                # Keys such as __keys__ hold a pickled index.
                keys = cast(Iterator[bytes], reader.cursor().iternext(values=False))
                names = ((key, key.decode(errors="replace")) for key in keys if key[:2] != b"__")
                yield (
                    SourceImage(name, f"{path}, key {name}", functools.partial(read, key))
                    for key, name in names
                )
    except lmdb.Error as error:
        raise InputError(f"{path}: not a whole LMDB file ({error}). Copy it again.") from error
