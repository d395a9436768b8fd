"""The one photo loader, for training, extraction, captioning and reports."""

import contextlib
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from captioner.data.annotations import CaptionedImage
from captioner.data.captions.images import PHOTO_SUFFIXES
from captioner.errors import InputError, listing
from captioner.storage import limits

Pixels = NDArray[np.uint8]

# By content, not by name. Pillow would otherwise hand an EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_ORIENTATION = 0x0112
# Our own limit lies between Pillow's warning and its error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def load_photo(path: str | Path) -> Pixels:
    """A file's upright RGB pixels, [H, W, 3]."""
    with _opened(path) as image:
        return to_pixels(image)


def photo_size(path: str | Path) -> tuple[int, int]:
    """A file's upright width and height, from its header."""
    with _opened(path) as image:
        width, height = image.size
        # Pillow turns a TIFF by itself.
        sideways = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        return (height, width) if sideways else (width, height)


def photo_check(path: Path) -> int:
    """A checksum of a file's length, start, middle and end, to notice that it was replaced."""
    try:
        size = path.stat().st_size
        with path.open("rb", buffering=0) as file:
            check = zlib.crc32(str(size).encode())
            for start in (0, size // 2, max(0, size - 4096)):
                file.seek(start)
                check = zlib.crc32(file.read(4096), check)
    except OSError:
        return 0
    return check


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path}: not a photo in a known format ({', '.join(_FORMATS)})."
        ) from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: has over {limits.PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as a photo ({cause}).") from error


def to_pixels(image: Image.Image) -> Pixels:
    """Any Pillow image as upright RGB, with transparent parts white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns 16-bit grey white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / peak)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def load_ahead(paths: Iterable[Path], ahead: int = 16) -> Iterator[Pixels | InputError]:
    """Each photo or its error, in order, decoded in threads while the caller works."""

    def load(path: Path) -> Pixels | InputError:
        try:
            return load_photo(path)
        except InputError as error:
            return error

    with ThreadPoolExecutor(4) as pool:
        queue: deque[Future[Pixels | InputError]] = deque()
        for path in paths:
            queue.append(pool.submit(load, path))
            if len(queue) > ahead:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


def find_photos(folder: Path) -> list[Path]:
    """The photos in a folder and below it, by name. Hidden files are passed over."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    if not found:
        raise InputError(f"{folder}: no photos there ({', '.join(sorted(PHOTO_SUFFIXES))}).")
    return found


def locate_photos(images: Sequence[CaptionedImage], folder: Path) -> dict[str, Path]:
    """The path of each captioned image, by id. All must exist."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of photos. Check the path.")
    paths = {image.id: folder / image.file for image in images}
    if missing := [i.file or f"(id {i.id})" for i in images if not paths[i.id].is_file()]:
        raise InputError(
            f"{folder}: {len(missing)} of {len(images)} captioned photos are not there: "
            f"{listing(missing, 5)}. Give the folder that the caption file's names are relative to."
        )
    return paths
