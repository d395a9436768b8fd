"""Any Pillow image as the upright sRGB pixels that a viewer would show."""

import contextlib
import functools
import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

Pixels = NDArray[np.uint8]

ORIENTATION, _STRIP = 0x0112, 512
_PEAKS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Values within this part of their range would look blank.
_NARROW = 1 / 8


def to_pixels(image: Image.Image) -> Pixels:
    """[H, W, 3], with transparent parts white."""
    profile, image = image.info.get("icc_profile"), _loaded(image)
    # Each step that is left out saves a copy, which for a large photo is hundreds of megabytes.
    if image.getexif().get(ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns 16-bit grey white.
        image = Image.fromarray(_eight_bits(np.asarray(image, dtype=np.float32), image.mode == "F"))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = image.mode if image.mode in ("L", "CMYK") else "RGB"
    to_srgb = _transform(profile, mode) if isinstance(profile, bytes) else None
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, _STRIP):
        strip = image.crop((0, top, image.width, min(top + _STRIP, image.height)))
        strip = to_srgb.apply(strip.convert(mode)) if to_srgb else strip.convert("RGB")
        pixels[top : top + _STRIP] = np.asarray(strip)
    return pixels


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself. Viewers, too, pass over a profile that is damaged or does not fit."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not re.fullmatch(
            r"sRGB( IEC ?61966.2.1| built-in)?\s*", ImageCms.getProfileDescription(own)
        ):
            # Without the cache of its last pixel, threads can share it.
            srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
            return ImageCms.buildTransform(own, srgb, mode, "RGB", flags=flags)
    return None


def _eight_bits(values: NDArray[np.float32], is_float: bool = False) -> Pixels:
    """Sensors keep 10, 12 or 14 bits in 16, and thermal cameras and scanners a narrow band."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    peak = next((peak for peak in ((1, 255) if is_float else _PEAKS) if high <= peak), 0)
    if low == high:
        low, high = 0, max(peak, high) if is_float else _PEAKS[-1]
    elif low >= 0 and peak and (high - low > _NARROW * peak or peak <= 255):
        low, high = 0, peak
    return ((values - low) * (255 / (high - low or 1))).round().clip(0, 255).astype(np.uint8)


def _loaded(image: Image.Image) -> Image.Image:
    """Of 16-bit colour Pillow keeps the upper bytes, which with 10 or 12 bits are nearly black."""
    tiles: list[Any] = list(getattr(image, "tile", ()))
    image.load()
    file, layouts = getattr(image, "filename", ""), [_layout(tile) for tile in tiles]
    if not (file and layouts and all(re.fullmatch("RGB;16[BLN]", each) for each in layouts)):
        return image
    upper = np.asarray(image)
    if upper.max() >= 64 and np.ptp(upper) > _NARROW * 255:
        return image
    with Image.open(file, formats=[image.format or ""]) as again:
        # Read in the other byte order, it gives the lower bytes.
        other = "RGB;16L" if layouts[0].endswith("B") else "RGB;16B"
        again.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:]))
            for tile in tiles
        ]
        whole = Image.fromarray(_eight_bits(upper * np.float32(256) + np.asarray(again)))
    whole.getexif().update(image.getexif())
    return whole


def _layout(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)
