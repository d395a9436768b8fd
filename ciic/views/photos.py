"""The one photo loader, for training, extraction, captioning and reports."""

import contextlib
import functools
import hashlib
import io
import os
import stat
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import pillow_avif  # noqa: F401 (some builds of Pillow lack AVIF)
import pillow_heif
from PIL import Image, UnidentifiedImageError
from tqdm import tqdm

from captioner.data.contents import UNKNOWN, Content, Contents, short_digest
from captioner.data.ids import identify
from captioner.data.images import PHOTO_SUFFIXES, CaptionedImage, Listed, Photo
from captioner.errors import InputError, listing
from captioner.storage import limits

from ..formats.captions.folders import walk_photos
from .pixels import ORIENTATION, to_pixels
from .pixels import Pixels as Pixels

# By content, not by name. Pillow would otherwise hand an EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
# The most decoded pixels that wait for the caller, beside one photo.
AHEAD_BYTES = 100 << 20
_THREADS = min(16, max(4, os.cpu_count() or 1))
T = TypeVar("T")
R = TypeVar("R")
TURNED = "its EXIF rotation turns it, and the boxes seem to be of the unturned pixels"
# By digest.
_looks: dict[int, bytes] = {}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class UnreadablePhoto(InputError):
    """One photo is at fault, so work on the others can go on."""


def load_photo(path: str | Path | bytes) -> Pixels:
    """A file's upright RGB pixels, [H, W, 3]."""
    with _opened(path) as image:
        return to_pixels(image)


def load_with_digest(path: Path) -> tuple[int, Pixels]:
    """Both are of the same bytes, even if the file is replaced meanwhile."""
    # By its header first, so that no video is read whole.
    with _opened(path):
        content = path.read_bytes()
    with _opened(content, path) as image:
        return short_digest(hashlib.sha256(content).digest()), to_pixels(image)


def pixels_of(photo: str | Path | bytes | Image.Image) -> Pixels:
    return to_pixels(photo) if isinstance(photo, Image.Image) else load_photo(photo)


def load_small(path: str | Path | bytes, side: int) -> Pixels:
    """The photo within a square. A JPEG is scaled as it is decoded, which changes its pixels."""
    with _opened(path) as image:
        image.draft(None, (side, side))
        picture = Image.fromarray(to_pixels(image))
    picture.thumbnail((side, side))
    return np.array(picture)


def photo_size(path: str | Path) -> tuple[int, int]:
    """A file's upright width and height, from its header."""
    with _opened(path) as image:
        width, height = image.size
        # Pillow turns a TIFF by itself.
        return (
            (height, width) if image.format != "TIFF" and _is_sideways(image) else (width, height)
        )


def is_sideways(path: Path) -> bool:
    """Whether the file holds its pixels a quarter turn from upright."""
    with _opened(path) as image:
        return _is_sideways(image)


def _is_sideways(image: Image.Image) -> bool:
    return image.getexif().get(ORIENTATION) in (5, 6, 7, 8)


def photo_content(path: Path) -> Content:
    try:
        state = path.stat()
        if not path.is_file():
            return UNKNOWN
        return _content(str(path.absolute()), state.st_ino, state.st_size, state.st_ctime_ns)
    except OSError:
        return UNKNOWN


def read_digest(path: Path) -> int:
    """That of `photo_content`, for more photos than could be remembered. 0 if there is none."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return _content.__wrapped__(str(path)).digest
    return 0


@functools.cache
def _content(path: str, *_: int) -> Content:
    """A file is read once, unless it has been written to since."""
    with Path(path).open("rb", buffering=0) as file:
        digest, size = hashlib.file_digest(file, "sha256").digest(), file.tell()
        check = zlib.crc32(str(size).encode())
        for start in (0, size // 2, max(0, size - 4096)):
            file.seek(start)
            check = zlib.crc32(file.read(4096), check)
    return Content(short_digest(digest), check)


def content_and_look(path: Path) -> Content:
    """A photo that cannot be read has no look."""
    if (content := photo_content(path)).digest and content.digest not in _looks:
        with contextlib.suppress(UnreadablePhoto):
            _looks[content.digest] = _look(Image.fromarray(load_small(path, 128)))
    return content._replace(look=_looks.get(content.digest, b""))


def _look(picture: Image.Image) -> bytes:
    import imagehash

    bits = np.packbits(imagehash.phash(picture, 16).hash)
    return bits.tobytes() + picture.resize((2, 2), Image.Resampling.BOX).tobytes()


def photo_contents(
    photos: Mapping[str, Path], read: Callable[[Path], Content] = photo_content
) -> dict[str, Content]:
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(read, photos.values())
        bar = tqdm(found, "reading photos", len(photos), unit="photo", delay=5)
        return dict(zip(photos, bar, strict=True))


def contents_in(
    images: Iterable[CaptionedImage], folder: Path, stored: Contents | None = None
) -> dict[str, Content]:
    """With their looks. What a run has `stored` of a photo stands, so that it keeps its split."""
    paths, stored = photo_paths(list(images), folder), stored or {}
    known = {i: stored[i].look for i in paths if i in stored}
    old = photo_contents({i: paths[i] for i in known})
    new = photo_contents({i: paths[i] for i in paths if i not in known}, content_and_look)
    # Without its photo, as for imported features, an image is known by what is stored.
    old = {i: each._replace(look=known[i]) if each.digest else stored[i] for i, each in old.items()}
    return {i: new.get(i) or old[i] for i in paths}


@contextlib.contextmanager
def _opened(photo: str | Path | bytes, name: str | Path = "The photo") -> Iterator[Image.Image]:
    """From a path, or from a file's content."""
    Image.init()
    path = name if isinstance(photo, bytes) else photo
    file = io.BytesIO(photo) if isinstance(photo, bytes) else photo
    try:
        # Opening a pipe would wait for ever.
        if file is path and not stat.S_ISREG(Path(path).stat().st_mode):
            raise OSError("it is no regular file")
        with Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError as error:
        raise UnreadablePhoto(
            f"{path}: not a photo in a known format ({', '.join(_FORMATS)})."
        ) from error
    except Image.DecompressionBombWarning as error:
        # The program that called us has made an error of it.
        raise UnreadablePhoto(f"{path}: {error}") from error
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(
            f"{path}: has over {limits.PIXELS:,} pixels. Scale it down."
        ) from error
    except (OSError, RuntimeError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnreadablePhoto(f"{path}: cannot be read as a photo ({cause}).") from error


def in_threads(work: Callable[[T], R], photos: Sequence[T]) -> list[R]:
    """For decoding and scaling, during which Pillow lets other threads run."""
    if len(photos) < 2:
        return list(map(work, photos))
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, photos))


def load_ahead(paths: Iterable[Path], ahead: int = 16) -> Iterator[Pixels | InputError]:
    """Each photo or its error, in order, decoded in threads while the caller works."""
    return read_ahead(paths, load_photo, ahead)


def read_ahead(
    paths: Iterable[Path], read: Callable[[Path], T], ahead: int = 16
) -> Iterator[T | InputError]:
    """As `load_ahead`, with any reader. Of large photos, fewer are read ahead."""

    def attempt(path: Path) -> T | InputError:
        try:
            return read(path)
        except InputError as error:
            # Its traceback would hold on to the half-read photo.
            return InputError(str(error))

    with ThreadPoolExecutor(_THREADS) as pool:
        queue: deque[tuple[Future[T | InputError], int]] = deque()
        for path in paths:
            queue.append((pool.submit(attempt, path), _decoded_bytes(path)))
            while len(queue) > ahead or sum(size for _, size in queue) > AHEAD_BYTES:
                yield queue.popleft()[0].result()
        while queue:
            yield queue.popleft()[0].result()


def _decoded_bytes(path: Path) -> int:
    with contextlib.suppress(InputError), _opened(path) as image:
        return 3 * image.width * image.height
    return 0


def find_photos(folder: Path) -> list[Path]:
    """The photos in a folder and below it, by name. It says how many other files it passed over."""
    return list(each_photo(folder))


def each_photo(folder: Path, *, quiet: bool = False) -> Iterator[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of photos. Check the path.")
    photo = None
    for photo in walk_photos(folder, quiet=quiet):
        yield photo
    if photo is None:
        raise InputError(f"{folder}: no photos there ({', '.join(sorted(PHOTO_SUFFIXES))}).")


def photos_for(entries: Sequence[Listed], folder: Path) -> list[Path | None]:
    """Each entry's photo in the folder, by its file name or number."""
    names = [path.relative_to(folder).as_posix() for path in each_photo(folder, quiet=True)]
    found = identify(entries, [Photo(name, name) for name in names], folder)
    return [folder / name if name else None for name in found]


def photo_paths(images: Sequence[CaptionedImage], folder: Path) -> dict[str, Path]:
    """Where each image's photo should be, by id. One that has only an id is looked for."""
    paths = {image.id: folder / image.file for image in images}
    bare = [i for i in images if not Path(i.file).suffix and not paths[i.id].is_file()]
    if bare and folder.is_dir() and any(walk_photos(folder, quiet=True)):
        found = zip(bare, photos_for(bare, folder), strict=True)
        paths |= {image.id: path for image, path in found if path}
    return paths


def locate_photos(images: Sequence[CaptionedImage], folder: Path) -> dict[str, Path]:
    """The path of each captioned image, by id. All must exist."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of photos. Check the path.")
    paths = photo_paths(images, folder)
    if missing := [i.file or f"(id {i.id})" for i in images if not paths[i.id].is_file()]:
        raise InputError(
            f"{folder}: {len(missing)} of {len(images)} captioned photos are not there: "
            f"{listing(missing, 5)}. Give the folder that the caption file's names are relative to."
        )
    return paths
