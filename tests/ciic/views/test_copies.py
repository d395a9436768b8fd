"""Photos that only look alike are different photos. Resized and recompressed ones are copies."""

import json
import random

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from scipy import ndimage

from captioner.data.contents import Content
from captioner.data.images import captioned
from captioner.data.splits import photo_names
from ciic.formats.look_alikes import copies_seen, decided_by_hash, make_splits
from ciic.runs.folder import STARTER
from ciic.runs.loading import load_checkpoint
from ciic.views.copies import compared_in
from ciic.views.photos import content_and_look
from tests.support import save_json


def landscape(seed, size=(320, 240)):
    noise = np.random.default_rng(seed).normal(size=(size[1], size[0], 3))
    layers = sum(side * ndimage.gaussian_filter(noise, (side, side, 1)) for side in (2, 8, 24))
    return Image.fromarray(np.clip(128 + 150 * layers, 0, 255).astype(np.uint8))


def with_ball(number):
    draw, photo = random.Random(number), landscape(0)
    x, y = draw.randrange(300), draw.randrange(220)
    ImageDraw.Draw(photo).ellipse([x, y, x + 8, y + 8], draw.choice(["red", "blue", "yellow"]))
    return photo


def invoice(number):
    page = ImageDraw.Draw(photo := Image.new("RGB", (600, 800), "white"))
    page.rectangle([0, 0, 420, 90], (20, 60, 140))
    for row in range(12):
        page.text(
            (40, 240 + 40 * row), f"Item {row}" + " of a kind" * (row % 4), "black", font_size=16
        )
    page.text((40, 130), f"Invoice 10{number:02}", "black", font_size=16)
    return photo


def saved(folder, photos, splits=None):
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number:03}.jpg", quality=90)
    names = [f"{number:03}.jpg" for number in range(len(photos))]
    return [captioned(n, n, splits[k] if splits else "", ["a"]) for k, n in enumerate(names)]


def names_of(images, folder, copies="pixels"):
    return photo_names(images, decided_by_hash(compared_in(images, folder, None, copies)))


def sizes(splits):
    return [len(images) for images in splits.values()]


def test_frames_of_a_fixed_camera_are_split_like_any_photos(tmp_path):
    images = saved(tmp_path, [*map(with_ball, range(30)), *map(landscape, range(1, 11))])
    assert len(set(names_of(images, tmp_path, "hash").values())) < 25
    assert len(set(names_of(images, tmp_path).values())) == 40
    for copies in ("pixels", "hash", "bytes"):
        assert sizes(make_splits(images, "", compared_in(images, tmp_path, None, copies))) == [
            32,
            4,
            4,
        ]


def test_a_slow_pan_is_no_chain(tmp_path):
    wide = landscape(0, (620, 240))
    images = saved(tmp_path, [wide.crop((k, 0, k + 320, 240)) for k in range(100)])
    assert len(set(names_of(images, tmp_path).values())) >= 50
    assert len(set(names_of(images, tmp_path, "hash").values())) >= 20


def test_invoices_stay_in_their_splits_and_their_copies_are_found(tmp_path):
    pages = list(map(invoice, range(20)))
    copies = [page.resize((450, 600), Image.Resampling.BICUBIC) for page in pages[:10]]
    images = saved(tmp_path, pages + copies, ["train"] * 14 + ["val"] * 3 + ["test"] * 13)
    names = names_of(images, tmp_path)
    assert list(names.values()) == [f"{number % 20:03}.jpg" for number in range(30)]
    assert sizes(make_splits(images, "", compared_in(images, tmp_path, None))) == [4, 3, 13]


def test_another_colour_of_equal_brightness_is_another_photo(tmp_path):
    photos = [landscape(0), landscape(0)]
    for photo, colour in zip(photos, [(150, 60, 60), (60, 105, 60)], strict=True):
        ImageDraw.Draw(photo).rectangle([150, 110, 170, 130], colour)
    assert len(set(names_of(saved(tmp_path, photos), tmp_path).values())) == 2


def test_groups_do_not_skew_the_sizes_of_splits():
    images = [captioned(str(k), "", "", ["a"]) for k in range(100)]
    for shift in range(20):
        contents = {str(k): Content(1 + max(0, (k + 5 * shift) % 100 - 59), 0) for k in range(100)}
        assert sizes(make_splits(images, "", contents)) == [80, 10, 10]


def test_every_command_sees_the_pixels_and_a_run_keeps_its_split(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (photos := tmp_path / "photos").mkdir()
    images = saved(photos, [*map(with_ball, range(10)), *map(landscape, range(1, 11))])
    rows = [{"file_name": image.file, "caption": "a ball"} for image in images]
    data = ["--captions", save_json(tmp_path / "c.json", rows), "--images", photos]
    data += ["--preset", "tiny", "primary.grid=2"]
    short = ["xe.epochs=1", "scst.skip=true"]

    def split(run):
        return json.loads((tmp_path / run / "split.json").read_text())

    assert cli("fit", *data, *short, "--out", "a").status == 0
    assert cli("extract", *data, "--view", "primary", "--out", "b").status == 0
    own = ["data.captions=c.json", "data.primary=b/features/primary.h5", "data.iod=null"]
    train = ["train", "--stage", "xe", "--config", "tiny", *own, "model.uft=false", *short]
    assert cli(*train, "out=b/model").status == 0
    assert split("b/model") == split("a")

    assert cli("fit", *data, *short, "--out", "c", "data.copies=hash").status == 0
    assert (before := split("c")) != split("a")
    assert cli("fit", *data, "xe.epochs=2", "scst.skip=true", "--out", "c").status == 0
    assert split("c") == before

    for name, more in (("private", []), ("public", ["--with-hashes"])):
        assert cli("export", "--model", "a", "--out", f"{name}.safetensors", *more).status == 0
        assert len(load_file(f"{name}.safetensors")["captioner/looks"]) == (16 if more else 0)
        assert len(load_checkpoint(tmp_path / f"{name}.safetensors").seen) >= 16


def test_the_starter_knows_resized_copies_of_its_photos(real_data, tmp_path):
    trained = set((STARTER.parents[2] / "configs/starter/train.txt").read_text().split())
    files = sorted((real_data / "coco-mini/images").iterdir())
    found = {}
    for is_own in (True, False):
        chosen = [path for path in files if (str(int(path.stem)) in trained) == is_own][:40]
        images = saved(tmp_path, [Image.open(path).resize((200, 150)) for path in chosen])
        contents = {image.id: content_and_look(tmp_path / image.file) for image in images}
        found[is_own] = len(copies_seen(images, contents, load_checkpoint(STARTER).seen))
    assert found == {True: pytest.approx(40, abs=2), False: 0}
