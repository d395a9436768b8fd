import numpy as np
import pytest
from PIL import Image

from captioner.errors import InputError
from ciic.views import photos
from ciic.views.photos import find_photos, load_photo, photo_size

GREY = np.repeat(np.arange(0, 240, 10, dtype=np.uint8)[None], 16, axis=0)
RGB = np.stack([GREY] * 3, axis=2)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "TIFF"),
        ("CMYK", "JPEG"),
        ("F", "TIFF"),
    ],
)
def test_every_mode_gives_the_same_picture_whatever_the_name(tmp_path, mode, kind):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "photo.jpg", kind, quality=100)
    np.testing.assert_allclose(load_photo(tmp_path / "photo.jpg"), RGB.astype(int), atol=2)


def test_16_bit_grey_is_not_white(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(load_photo(tmp_path / "deep.png"), RGB)


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (load_photo(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize("name", ["turned.png", "turned.jpg", "turned.tif", "turned.webp"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif, quality=100)
    np.testing.assert_allclose(load_photo(tmp_path / name), RGB.astype(int), atol=3)
    assert photo_size(tmp_path / name) == (24, 16)


def test_unreadable_files_are_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    (tmp_path / "text.jpg").write_text("not a photo")
    Image.fromarray(RGB).save(tmp_path / "program.jpg", "EPS")
    for name in ("cut.jpg", "text.jpg", "program.jpg", "absent.jpg"):
        with pytest.raises(InputError, match=name):
            load_photo(tmp_path / name)


def test_folders_are_searched_without_hidden_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.JPG", "sub/a.png", "._b.JPG", "notes.txt"):
        (tmp_path / name).touch()
    assert find_photos(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]


def test_heic_photos_are_read_upright_and_other_files_are_counted(tmp_path, caplog):
    picture, exif = Image.new("RGB", (64, 32), "red"), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "IMG_1.HEIC", "HEIF", exif=exif.tobytes())
    for name in ("._IMG_1.HEIC", "IMG_1.MOV", "IMG_2.MOV"):
        (tmp_path / name).touch()
    (found,) = photos.find_photos(tmp_path)
    assert photos.load_photo(found).shape[1::-1] == photos.photo_size(found) == (32, 64)
    assert "passed over 3 files: 2 not named as photos (.mov), 1 hidden" in caplog.text


def test_what_is_read_ahead_is_bounded_by_its_bytes(tmp_path, monkeypatch):
    Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    monkeypatch.setattr(photos, "AHEAD_BYTES", 70_000)
    asked = []
    next(photos.load_ahead(asked.append(n) or tmp_path / "a.png" for n in range(20)))
    assert len(asked) == 3
