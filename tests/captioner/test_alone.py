"""`captioner/` and `configs/` in a folder of their own, as docs/captioner.md shows them."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import captioner
import ciic
from captioner.data.caption_files import read_captions
from captioner.data.store import FeatureStore
from captioner.errors import InputError
from ciic.formats.instances import read_instances
from tests.support import ROOT, python

DATA = ["data.captions=karpathy.json", "data.primary=primary.h5", "data.iod=iod.h5"]
QUICK = ["device=cpu", "xe.epochs=12", "xe.batch_size=4", "xe.validate_epochs=6", "data.workers=0"]


def arrays_of(scenes):
    """Noise, and a view that tells each object's class."""
    boxed = read_instances(scenes.instances).match(read_captions(scenes.karpathy))
    random = np.random.default_rng(0)
    primary = {i: random.random((random.integers(1, 5), 12)) for i in boxed}
    labels = {i: [box.label for box in image.boxes] for i, image in boxed.items()}
    iod = {i: 3 * np.eye(10)[own] + random.random((len(own), 10)) / 10 for i, own in labels.items()}
    return primary, iod


@pytest.fixture(scope="module")
def alone(scenes, tmp_path_factory):
    """Runs Python in that folder, in which both stages have been trained."""
    folder = tmp_path_factory.mktemp("alone")
    for name in ("captioner", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(scenes.karpathy, folder)
    for name, arrays in zip(("primary", "iod"), arrays_of(scenes), strict=True):
        np.savez(folder / name, **arrays)

    def run(*arguments, status=0):
        done = python(*arguments, cwd=folder, env=os.environ | {"PYTHONPATH": ""})
        assert done.returncode == status, done.stderr
        return done

    script = f"""
import sys, numpy, captioner
for name in ("primary", "iod"):
    captioner.write_store(name + ".h5", numpy.load(name + ".npz"))
captioner.train_stage("xe", "tiny", {[*DATA, *QUICK, "out=run"]})
assert not {{"ciic", "iod", "detectron2"}} & sys.modules.keys()
"""
    run("-c", script)
    run("captioner/train.py", "--stage", "scst", "out=run")
    run("captioner/predict.py", "--model", "run", "--split", "val", "--out", "val.json")
    run.folder = folder
    return run


def test_it_captions_as_ciic_does(alone, cli, scenes, monkeypatch):
    monkeypatch.chdir(alone.folder)
    assert cli("predict", "--model", "run", "--split", "val", "--out", "ciic.json").status == 0
    results = json.loads((alone.folder / "val.json").read_text())
    assert results == json.loads((alone.folder / "ciic.json").read_text())
    assert len({each["caption"] for each in results}) > 2

    model, ids = captioner.load("run"), [str(each["image_id"]) for each in results]
    primary, iod = ([arrays[i] for i in ids] for arrays in arrays_of(scenes))
    assert model.caption(primary, iod) == [each["caption"] for each in results]
    assert model.caption(primary[0], iod[0]) == results[0]["caption"]
    assert model.caption([], []) == []
    assert "a" not in model.caption(primary[0], iod[0], banned=["a"]).split()


def test_it_scores_as_ciic_does(alone, scenes):
    words = alone.folder / "words.txt"
    words.write_text("\n".join(read_instances(scenes.instances).class_names))
    files = ["--results", "val.json", "--references", "karpathy.json"]
    chair = ["--instances", scenes.instances, "--chair-synonyms", words]
    ours = json.loads(alone("captioner/evaluate.py", *files, *chair, "--json").stdout)
    theirs = ciic.score(
        alone.folder / "val.json",
        scenes.karpathy,
        instances=scenes.instances,
        chair_rules="original",
        chair_synonyms=words,
    )
    assert {"BLEU-4", "ROUGE-L", "CIDEr", "CHAIRs"} < ours["scores"].keys()
    assert (ours["scores"], ours["signature"]) == (theirs["scores"], theirs["signature"])
    assert re.search(r"CIDEr +\d+\.\d", alone("captioner/evaluate.py", *files).stdout)


def test_a_checkpoint_away_from_its_folder_knows_its_split(alone):
    shutil.copy(alone.folder / "run/xe/best.pt", alone.folder / "copy.pt")
    alone("captioner/predict.py", "--model", "copy.pt", "--out", "test.json")
    test = [i.id for i in read_captions(alone.folder / "karpathy.json") if i.split == "test"]
    results = json.loads((alone.folder / "test.json").read_text())
    assert [str(each["image_id"]) for each in results] == test


def test_predict_replaces_nothing_unasked(alone):
    predict, before = ["captioner/predict.py", "--model", "run"], read(alone, "karpathy.json")
    assert "--overwrite" in alone(*predict, "--out", "karpathy.json", status=2).stderr
    assert "input" in alone(*predict, "--out", "karpathy.json", "--overwrite", status=2).stderr
    assert read(alone, "karpathy.json") == before


def read(alone, name):
    return (alone.folder / name).read_bytes()


def test_what_needs_ciic_is_refused_by_name(alone):
    (alone.folder / "captions.csv").write_text("image,caption\na.jpg,A cup.\n")
    script = f"""
import captioner, numpy
def refused(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except captioner.InputError as error:
        print(error)
for setting in ("grounded=true", "decode.consensus=both", "data.captions=captions.csv"):
    refused(captioner.train_stage, "xe", "tiny", [*{DATA}, "out=other", setting])
regions = numpy.ones((2, 12)), numpy.ones((2, 10))
refused(captioner.load("run").caption, *regions, consensus="samples")
"""
    lines = alone("-c", script).stdout.splitlines()
    names = ["grounded", "decode.consensus", "captions.csv", "consensus"]
    assert all(name in line and "`ciic`" in line for name, line in zip(names, lines, strict=True))
    assert not list(alone.folder.glob("other/*/*.pt"))


def test_beside_ciic_the_script_takes_a_table_and_our_additions(scenes, settings, tmp_path):
    rows = [f'{i.id},"{caption}"' for i in read_captions(scenes.karpathy) for caption in i.captions]
    (tmp_path / "captions.csv").write_text("\n".join(["image_id,caption", *rows]))
    more = [f"data.captions={tmp_path / 'captions.csv'}", "grounded=true", "xe.max_steps=2"]
    more += [f"data.instances={scenes.instances}"]
    train = [ROOT / "captioner/train.py", "--stage", "xe", "--config", "tiny", *settings, *more]
    done = python(*train, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})
    assert done.returncode == 0, done.stderr
    weights = captioner.load(tmp_path / "run").checkpoint.weights()
    assert any(name.startswith("evidence.") for name in weights)


@pytest.mark.parametrize(
    ("primary", "iod", "message"),
    [
        (np.ones((2, 12)), None, "primary and iod"),
        (np.ones((2, 11)), np.ones((2, 10)), r"primary, image 0: must be \[regions, 12\]"),
        (np.ones(12), np.ones(10), r"must be \[regions, 12\]"),
        (np.ones((3, 2, 12)), np.ones((2, 2, 10)), "3 images, and iod has 2"),
        (np.ones((2, 12)), np.full((2, 10), 1e6), "not finite"),
    ],
)
def test_arrays_that_do_not_fit_the_model_are_refused(alone, primary, iod, message):
    with pytest.raises(InputError, match=message):
        captioner.load(alone.folder / "run").caption(primary, iod)


def test_a_store_holds_its_arrays_and_their_boxes(tmp_path):
    features = {7: np.arange(6.0).reshape(2, 3), "b.jpg": np.ones((1, 3))}
    boxes = {7: [[0, 0, 5, 10], [5, 5, 10, 20]], "b.jpg": [[1, 1, 2, 2]]}
    sizes = dict.fromkeys(features, (10, 20))
    captioner.write_store(tmp_path / "a.h5", iter(features.items()), boxes=boxes, sizes=sizes)
    store = FeatureStore(tmp_path / "a.h5")
    assert list(store.ids) == ["7", "b.jpg"]
    assert store.features("7").tolist() == features[7].tolist()
    assert store.places("7").tolist() == [[0, 0, 0.5, 0.5], [0.5, 0.25, 1, 1]]
    for name, like in (("same.h5", store.path), ("other.h5", None)):
        captioner.write_store(tmp_path / name, {8: np.zeros((4, 3))}, like=like)
        assert (FeatureStore(tmp_path / name).provenance == store.provenance) == bool(like)
    with pytest.raises(InputError, match="exists"):
        captioner.write_store(store.path, {8: np.zeros((4, 3))})


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (("0", np.ones((2, 3))), "image 0: is given twice"),
        ((999, np.ones((2, 4))), r"image 999: must be \[regions, 3\], not \[2, 4\]"),
        ((999, np.ones((0, 3))), "image 999: must be"),
        ((999, [[1, 2, np.nan]]), "not finite"),
        ((999, "a.npy"), "no array of numbers"),
    ],
)
def test_a_bad_array_leaves_no_store(tmp_path, last, message):
    with pytest.raises(InputError, match=message):
        captioner.write_store(tmp_path / "a.h5", [*enumerate(np.ones((600, 2, 3))), last])
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == []
