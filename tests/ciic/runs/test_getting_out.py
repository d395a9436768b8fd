"""Features in other layouts, drawn boxes, and models on the hub."""

import base64
import csv
import json
import shutil

import h5py
import huggingface_hub
import numpy as np
import pytest
from PIL import Image

import ciic
from captioner.data.store import FeatureStore, Provenance, Regions
from captioner.data.store_writer import StoreWriter
from ciic.formats.annotations import read_captions
from ciic.formats.instances import read_instances
from tests.support import contents


@pytest.mark.parametrize("name", ["a.jpg", "007"])
def test_m2_gets_only_ids_that_it_can_look_up(cli, tmp_path, name):
    writer = StoreWriter(tmp_path / "s.h5", Provenance("p", "ones"))
    writer.add(name, Regions(np.ones((1, 4)), np.zeros((1, 4)), (9, 9)))
    writer.finish()
    done = cli("export-features", writer.path, "--layout", "m2", "--out", tmp_path / "out")
    assert (done.status, f"cannot hold ids such as '{name}'" in done.err) == (2, True)


@pytest.mark.parametrize("layout", ["tsv", "npz", "m2"])
def test_exported_features_come_back_the_same(cli, fitted, tmp_path, layout):
    store, out = FeatureStore(fitted.run / "features/iod.h5"), tmp_path / "out"
    assert cli("export-features", store.path, "--layout", layout, "--out", out).status == 0
    assert cli("import-features", out, "--out", tmp_path / "back.h5").status == 0
    back = FeatureStore(tmp_path / "back.h5")
    assert sorted(back.ids) == sorted(store.ids)
    for image_id in store.ids[:20]:
        np.testing.assert_array_equal(back.features(image_id), store.features(image_id))
        np.testing.assert_array_equal(back.regions(image_id).boxes, store.regions(image_id).boxes)

    # And as those projects' own loaders read them.
    regions = store.regions(first := store.ids[0])
    if layout == "tsv":
        csv.field_size_limit(10**8)
        row = next(csv.reader(out.read_text().splitlines(), delimiter="\t"))
        assert row[:4] == [first, *map(str, (*regions.size, len(regions.boxes)))]
        features = np.frombuffer(base64.b64decode(row[5]), np.float32).reshape(int(row[3]), -1)
    elif layout == "npz":
        features = np.load(out / f"{first}.npz")["feat"]
    else:
        with h5py.File(out) as file:
            features, chances = file[f"{first}_features"][()], file[f"{first}_cls_prob"][()]
        np.testing.assert_array_equal(chances.argmax(axis=1) - 1, regions.labels)
    np.testing.assert_array_equal(features, regions.features.astype(np.float32), strict=True)


def test_ids_that_a_layout_cannot_hold_are_refused(cli, scenes, tmp_path):
    (tmp_path / "photos/day").mkdir(parents=True)
    shutil.copy(next(scenes.images.iterdir()), tmp_path / "photos/day/a.png")
    cli(
        "extract",
        "--images",
        tmp_path / "photos",
        "--view",
        "primary",
        "--preset",
        "tiny",
        "--out",
        tmp_path,
    )
    command = [
        "export-features",
        tmp_path / "features/primary.h5",
        "--out",
        tmp_path / "out",
        "--layout",
    ]
    assert "cannot hold ids such as 'day/a.png'" in cli(*command, "npz").err
    assert not (tmp_path / "out").exists()
    assert cli(*command, "tsv").status == 0


def test_detect_draws_and_lists_the_true_objects_and_keeps_a_changed_picture(cli, fitted, tmp_path):
    images = [i for i in read_captions(fitted.scenes.karpathy) if i.split == "test"]
    instances, photos, out = (
        read_instances(fitted.scenes.instances),
        tmp_path / "photos",
        tmp_path / "out",
    )
    for image in images:
        (photos / image.id).mkdir(parents=True)
        photo = Image.open(fitted.scenes.images / image.file)
        photo.resize((3 * photo.width, 3 * photo.height)).save(photos / image.id / "a.png")
    (photos / "cut.jpg").write_bytes(b"no photo")
    command = ["detect", "--model", fitted.run, photos, "--out", out]
    assert cli(*command).status == 1
    *records, broken = json.loads((out / "boxes.json").read_text())
    assert "not a photo" in broken["error"]
    hits = []
    for record in records:
        true = instances.match(images)[record["file"].split("/")[-2]].boxes
        for (x, y, w, h), label, _ in true:
            boxes = [
                e["box"] for e in record["objects"] if e["class"] == instances.class_names[label]
            ]
            hits.append(
                any(np.allclose(b, np.multiply(3, (x, y, x + w, y + h)), atol=24) for b in boxes)
            )
    assert np.mean(hits) > 0.5
    picture = out / images[0].id / "a.png.boxes.jpg"
    assert list(Image.open(picture).size) == records[0]["size"]
    beside = shutil.copytree(photos / images[0].id, tmp_path / "beside")
    for _ in range(2):
        assert "1 picture," in cli("detect", "--model", fitted.run, beside, "--out", beside).out
    picture.write_bytes(b"my own")
    before = contents(out)
    assert "--overwrite" in cli(*command).err
    assert contents(out) == before


def test_a_folder_for_the_hub_captions_and_fine_tunes_by_its_name(
    cli, fitted, hub, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    hub, run = hub.folder, shutil.copytree(fitted.run, tmp_path / "run")
    (run / "config.json").write_text("{}")
    export = ["export", "--model", run, "--hub", "--out", hub]
    assert cli(*export).status == 0
    card = huggingface_hub.ModelCard.load(hub / "README.md")
    assert (card.data.pipeline_tag, "CIDEr" in card.text) == ("image-to-text", True)
    assert str(fitted.run.parents[1]) not in card.text
    photos = sorted(fitted.scenes.images.glob("test_*"))
    expected = ciic.load(fitted.run).caption(photos)
    assert ciic.load(hub).caption(photos) == expected
    done = cli("caption", "--model", "someone/scenes", "--json", *photos)
    assert [row["caption"] for row in done.json] == expected
    content = json.loads(fitted.scenes.karpathy.read_text())
    (tmp_path / "few.json").write_text(json.dumps({"images": content["images"][-20:]}))
    data = ["--captions", "few.json", "--images", fitted.scenes.images, "--out", "tuned"]
    assert cli("fit", "--from", "someone/scenes", *data, "xe.max_steps=1").status == 0
    assert "no such model" in cli("fit", "--from", "someone/other", *data).err

    (hub / "README.md").write_text("My own card.")
    before = contents(hub)
    assert "--overwrite" in cli(*export).err
    assert contents(hub) == before
    (hub / "notes.txt").write_text("private")
    assert "also holds notes.txt" in cli(*export, "--overwrite").err
