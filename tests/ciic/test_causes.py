"""Refusals name the cause, and a score that needs English is not given for other text."""

import json

import pytest
from PIL import Image

import ciic
from tests.support import save_json


@pytest.fixture
def with_boxes(scenes, tmp_path):
    def changed(**values):
        boxes = json.loads(scenes.instances.read_text())
        boxes["annotations"] = [each | values for each in boxes["annotations"]]
        return ["--images", scenes.images, "--instances", save_json(tmp_path / "b.json", boxes)]

    return changed


@pytest.mark.parametrize(
    ("values", "cause"), [({"iscrowd": 1}, "marked as crowds"), ({"bbox": [0] * 4}, "are empty")]
)
def test_boxes_that_cannot_be_trained_on(cli, scenes, with_boxes, tmp_path, values, cause):
    done = cli("inspect", scenes.karpathy, *with_boxes(**values))
    assert (done.status, cause in done.out + done.err) == (1, True)
    fit = ["fit", "--captions", scenes.karpathy, "--preset", "tiny", "--out", tmp_path / "run"]
    assert cause in cli(*fit, *with_boxes(**values)).err


@pytest.mark.parametrize("first", ["Axial view of the chest.", "axial view of the chest"])
def test_a_table_without_a_header_loses_no_row(cli, tmp_path, first):
    (tmp_path / "c.txt").write_text(f"SCAN_01\t {first}\nSCAN_06\t Coronal view.\n")
    for keys in ([], ["--photo-key", "SCAN_01", "--caption-key", first]):
        done = cli("inspect", tmp_path / "c.txt", *keys)
        assert (done.status, "has no header" in done.err) == (2, True)
    (tmp_path / "c.txt").write_text("scan\twhat the doctor said\nSCAN_06\tCoronal view.\n")
    keys = ["--photo-key", "scan", "--caption-key", "what the doctor said"]
    assert cli("inspect", tmp_path / "c.txt", *keys).status == 0


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_turned_photos_size_is_blamed_on_exif(cli, tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.new("RGB", (40, 30) if orientation == 6 else (30, 40)).save(tmp_path / "a.jpg", exif=exif)
    boxes = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}],
        "categories": [{"id": 1, "name": "cup"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [2, 2, 9, 9]}],
    }
    (tmp_path / "c.csv").write_text("file_name,caption\na.jpg,A cup.\n")
    files = ["--images", tmp_path, "--instances", save_json(tmp_path / "b.json", boxes)]
    done = cli("inspect", tmp_path / "c.csv", *files)
    assert (done.status, "EXIF" in done.out + done.err) == (1, orientation == 6)


@pytest.mark.parametrize(
    ("captions", "is_english"),
    [
        (["A dog runs across the lawn.", "A cat sleeps.", "dog, park, sunny"], True),
        (["Ein Hund läuft über den Rasen.", "Eine Katze schläft in der Sonne."], False),
        (["Un chien court près d'un bus.", "Une pizza est sur la table de la cuisine."], False),
        (["Собака бежит по траве."], False),
    ],
)
def test_chair_and_the_grammar_need_english(captions, is_english, tmp_path):
    def scored(name, **options):
        boxes = {"images": [{"id": k} for k in range(3)], "categories": [{"id": 1, "name": name}]}
        boxes["annotations"] = [{"image_id": k, "category_id": 1} for k in range(3)]
        instances = save_json(tmp_path / "b.json", boxes)
        return ciic.score(dict(enumerate(captions)), instances=instances, **options)

    found = scored("bench")
    assert ("CHAIRs" in found["scores"]) == ("CHAIR" not in found["unavailable"]) == is_english
    assert ("BadEndings" in found["diagnostics"]) == is_english
    if "Hund" in captions[0]:
        (tmp_path / "words.txt").write_text("bank\nhund, welpe\nkatze\n")
        assert scored("bank", chair_synonyms=tmp_path / "words.txt")["scores"]["CHAIRs"] == 100
