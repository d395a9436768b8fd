"""Every format that the manual names, and depths beyond 8 bits."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ciic.views.photos import load_photo

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


@pytest.mark.parametrize(
    "ending", ["jpg", "png", "heic", "webp", "avif", "tiff", "bmp", "gif", "ppm"]
)
def test_every_format(tmp_path, ending):
    Image.new("RGB", (64, 48), (200, 40, 90)).save(file := tmp_path / f"a.{ending}")
    np.testing.assert_allclose(load_photo(file), np.full((48, 64, 3), (200, 40, 90)), atol=6)


@pytest.mark.parametrize(("low", "high"), [(0, 1023), (0, 4095), (0, 65535), (29_000, 30_000)])
def test_few_bits_in_sixteen(tmp_path, low, high):
    values = (low + RAMP * (high - low)).astype(np.uint16)
    for name in ("grey.png", "grey.tiff"):
        Image.fromarray(values).save(tmp_path / name)
    # Pillow cannot write 16-bit colour.
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 16, 2, 0, 0, 0)]
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "colour.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    for name in ("grey.png", "grey.tiff", "colour.png"):
        np.testing.assert_allclose(load_photo(tmp_path / name)[..., 1], 255 * RAMP, atol=1.5)


def test_a_damaged_profile_is_passed_over(tmp_path):
    Image.new("RGB", (4, 4), (200, 40, 90)).save(tmp_path / "a.png", icc_profile=b"no profile")
    assert load_photo(tmp_path / "a.png")[0, 0].tolist() == [200, 40, 90]
