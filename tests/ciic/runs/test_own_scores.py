"""A run's scores are those of its own model, on photos that it was not trained on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import pytest
import torch
from PIL import Image

from captioner.checkpoint import Checkpoint
from captioner.config import changed_settings
from captioner.data.images import captioned
from ciic.formats.annotations import read_captions
from ciic.formats.look_alikes import make_splits
from ciic.runs.folder import STARTER, RunFolder
from ciic.runs.loading import load_checkpoint
from ciic.runs.presets import default_preset
from ciic.runs.splits import photos_seen
from tests.support import ROOT, as_bitmaps, contents, retouch, save_json

SHORT = ["xe.max_steps=2", "scst.skip=true", "decode.max_words=4", "model.width=16"]


def split_of(run):
    return json.loads(Path(run, "split.json").read_text())


@pytest.fixture
def study(cli, tmp_path):
    def run(data, *more):
        options = ["--preset", "tiny", "--variants", "base", "--seeds", 1, "--out", tmp_path / "s"]
        return cli("study", "--data", data, *options, "decode.max_words=4", "model.width=16", *more)

    return run


@pytest.mark.parametrize(
    "change",
    ["xe.epochs=1", "xe.epochs=3", "xe.max_steps=1", "xe.validate_epochs=1", "precision=bfloat16"],
)
def test_a_study_never_scores_a_model_under_other_settings(study, scenes, tmp_path, change):
    data, first = scenes.images.parent, ["xe.epochs=2", "xe.validate_epochs=2"]
    assert study(data, "--split", "val", *first).status == 0
    before, done = contents(tmp_path / "s"), study(data, "--split", "test", *first, change)
    assert (done.status, f"{change.partition('=')[0]} changed" in done.err) == (2, True), done.err
    assert contents(tmp_path / "s") == before


def test_a_stage_is_not_passed_off_as_a_shorter_one(cli, settings):
    train = ["train", "--stage", "xe", "--config", "tiny", *settings]
    assert cli(*train).status == 0
    done = cli(*train, "xe.epochs=1")
    assert (done.status, "has trained for 12 steps" in done.err) == (2, True)


@pytest.fixture
def copies(scenes, tmp_path):
    """Thirty photos, which are ten scenes three times each. A name's last digit tells which."""
    (folder := tmp_path / "copies" / "images").mkdir(parents=True)
    source, images = json.loads(scenes.instances.read_text()), []
    for n in range(30):
        shutil.copy(scenes.images / f"train_{n % 10:05}.png", folder / f"{n}.png")
        images.append(source["images"][n % 10] | {"id": n, "file_name": f"{n}.png"})
    boxes = [
        b | {"image_id": n}
        for n in range(30)
        for b in source["annotations"]
        if b["image_id"] == n % 10 + 1
    ]
    save_json(folder.parent / "instances.json", source | {"images": images, "annotations": boxes})
    captions = [{"image_id": n, "caption": "a thing"} for n in range(30)]
    save_json(folder.parent / "captions.json", {"images": images, "annotations": captions})
    return folder.parent


def test_every_command_draws_one_split_in_which_copies_stay_together(cli, study, copies, tmp_path):
    data = [
        "--captions",
        copies / "captions.json",
        "--images",
        copies / "images",
        "--preset",
        "tiny",
    ]
    assert cli("fit", *data, "--out", tmp_path / "fit", *SHORT).status == 0
    split = split_of(tmp_path / "fit")
    assert [len({i[-1] for i in ids}) for ids in split.values()] == [8, 1, 1]

    assert study(copies, "xe.max_steps=1").status == 0
    assert split_of(tmp_path / "s/work/runs/base/seed-1/captioner") == split

    assert cli("extract", *data, "--view", "primary", "--out", tmp_path).status == 0
    train = [
        "train",
        "--stage",
        "xe",
        "--config",
        "tiny",
        *SHORT,
        "data.iod=null",
        "model.uft=false",
    ]
    train += [f"data.captions={data[1]}", f"data.primary={tmp_path}/features/primary.h5"]
    assert cli(*train, f"out={tmp_path}/new").status == 0
    as_earlier_release(tmp_path / "features/primary.h5")
    assert cli(*train, f"out={tmp_path}/old").status == 0
    assert split_of(tmp_path / "new") == split_of(tmp_path / "old") == split

    detector = ["DATA.CAPTIONS", data[1], "DATA.IMAGES", data[3], "SOLVER.MAX_ITER", 1]
    detector += ["DATA.INSTANCES", copies / "instances.json", "OUTPUT_DIR", tmp_path / "d"]
    assert cli("train-iod", "--config-file", "iod_tiny", *detector).status == 0
    assert torch.load(tmp_path / "d/plain/detector.pth")["trained_on"] == split["train"]


def test_resized_copies_stay_together_and_a_stored_run_keeps_its_split(
    cli, copies, tmp_path, monkeypatch
):
    for n in range(10, 30):
        photo = Image.open(path := copies / f"images/{n}.png")
        photo.resize((photo.width + 4 * n, photo.height + 4 * n)).save(path)
    data = ["--captions", copies / "captions.json", "--images", copies / "images"]
    assert "Copies of other photos (20)" in cli("inspect", *data[1:]).out
    fit = ["fit", *data, "--preset", "tiny", *SHORT, "--out"]
    assert cli(*fit, tmp_path / "new").status == 0
    assert [len({i[-1] for i in ids}) for ids in split_of(tmp_path / "new").values()] == [8, 1, 1]

    with monkeypatch.context() as earlier:
        earlier.setattr("ciic.views.photos._looks", {})
        earlier.setattr("ciic.views.photos._look", lambda _: b"")
        assert cli(*fit, tmp_path / "old").status == 0
    split = split_of(tmp_path / "old")
    assert cli(*fit, tmp_path / "old").status == 0
    assert split_of(tmp_path / "old") == split != split_of(tmp_path / "new")


def as_earlier_release(store):
    with h5py.File(store, "r+") as file:
        del file["digests"], file["looks"], file["sums"], file.attrs["checksum"]


def test_equal_numbers_in_two_folders_are_two_photos():
    names = [f"{split}/{n:012}.jpg" for split in ("train", "val", "test") for n in range(3)]
    images = [captioned(name, name, name.partition("/")[0], ["a dog"]) for name in names]
    assert list(map(len, make_splits(images, "c").values())) == [3, 3, 3]


def test_a_files_own_splits_lose_the_training_copies_of_held_out_photos(cli, copies, tmp_path):
    names = ["test", "val", *["train"] * 28]
    rows = "".join(f"{n}.png,a thing,{name}\n" for n, name in enumerate(names))
    (tmp_path / "c.csv").write_text("image,caption,split\n" + rows)
    data = ["--captions", tmp_path / "c.csv", "--images", copies / "images", "--preset", "tiny"]
    assert cli("fit", *data, "--out", tmp_path / "run", *SHORT).status == 0
    found = {name: {i[-5] for i in ids} for name, ids in split_of(tmp_path / "run").items()}
    assert found == {"train": set("23456789"), "val": {"1"}, "test": {"0"}}


@pytest.mark.parametrize("source", ["run", "file", "older run", "older cleaned run", "grandchild"])
def test_fine_tuning_keeps_the_origins_photos_out_of_val_and_test(cli, scenes, tmp_path, source):
    images, first = read_captions(scenes.karpathy), tmp_path / "first"

    def fit(out, numbers, *more):
        """Under new names each time, and without splits."""
        (folder := tmp_path / f"{out.name}-photos").mkdir()
        for n in numbers:
            copy = folder / f"{out.name}-{n}.png"
            shutil.copy(scenes.images / images[n].file, copy)
            # An earlier release's store knows only the bytes.
            if out != first and source != "older run":
                Image.open(copy).resize((200, 200)).save(copy, "JPEG", quality=95, comment="mine")
            (folder / f"{out.name}-{n}.txt").write_text(images[n].captions[0])
        done = cli("fit", "--captions", folder, "--out", out, *SHORT[:3], *more)
        assert done.status == 0, done.err
        return {
            name: {int(i[:-4].split("-")[1]) for i in ids} for name, ids in split_of(out).items()
        }

    seen, model = fit(first, range(36), "--preset", "tiny", "model.width=16")["train"], first
    if source == "file":
        model = tmp_path / "m.safetensors"
        assert cli("export", "--model", first, "--out", model, "--with-hashes").status == 0
        shutil.rmtree(first)
    elif source == "grandchild":
        seen |= fit(model := tmp_path / "second", range(36, 46), "--from", first)["train"]
    elif source != "run":
        as_earlier_release(first / "features/primary.h5")
        (checkpoint := Checkpoint.load(first / "captioner/xe/best.pt")).seen = None
        checkpoint.save(first / "captioner/xe/best.pt")
        assert source == "older run" or cli("clean", first).status == 0
    split = fit(tmp_path / "new", range(54), "--from", model)
    assert (len(split["val"]), len(split["test"])) == (5, 5)
    assert seen <= split["train"]


def test_a_start_from_a_checkpoint_is_not_validated_on_its_photos(cli, scenes, tmp_path):
    fit = ["fit", "--images", scenes.images, "--preset", "tiny", *SHORT]
    assert cli(*fit, "--captions", scenes.karpathy, "--out", tmp_path / "a").status == 0
    data = json.loads(scenes.karpathy.read_text())
    for image, name in zip(data["images"], ["val", "test"] * 2, strict=False):
        image["split"] = name
    moved, init = save_json(tmp_path / "m.json", data), f"xe.init={tmp_path}/a/captioner/xe/best.pt"
    assert cli(*fit, "--captions", moved, "--out", tmp_path / "b", init).status == 0
    train = ["train", "--stage", "xe", "--config", "tiny", *SHORT, init, f"data.captions={moved}"]
    train += [f"data.primary={tmp_path}/a/features/primary.h5", "data.iod=null", "model.uft=false"]
    assert cli(*train, f"out={tmp_path}/c").status == 0
    scst = ["train", "--stage", "scst", f"out={tmp_path}/a/captioner", "scst.max_steps=1"]
    assert cli(*scst, f"data.captions={moved}").status == 0
    assert split_of(tmp_path / "a/captioner")["val"] == split_of(tmp_path / "a")["val"]
    for name in ("val", "test"):
        assert (
            split_of(tmp_path / "a")[name]
            == split_of(tmp_path / "b")[name]
            == split_of(tmp_path / "c")[name]
        )


def test_the_starter_knows_its_photos_in_any_copy_of_coco(real_data):
    seen, images = (
        photos_seen(STARTER, load_checkpoint(STARTER)),
        read_captions(real_data / "coco-mini/karpathy.json"),
    )
    renamed = [replace(i, split="", file=f"COCO_val2014_{i.file}") for i in images]
    splits = make_splits(renamed, "c", {}, seen)
    trained = set((ROOT / "configs/starter/train.txt").read_text().split())
    held = {image.id for name in ("val", "test") for image in splits[name]}
    assert len(held) == 2 * (len(images) // 10)
    assert len(trained & {image.id for image in splits["train"]}) > 1000
    assert not trained & held
    karpathy_test = json.loads((real_data / "karpathy-test/results_magic.json").read_text())
    assert not trained & {str(row["image_id"]) for row in karpathy_test}


@pytest.mark.parametrize("name", ["train_00003.png", "test_00000.png"])
def test_a_few_changed_pixels_are_noticed(cli, study, scenes, tmp_path, name):
    files, run = as_bitmaps(scenes, tmp_path / "data"), tmp_path / "run"
    data = [
        "--captions",
        files.karpathy,
        "--images",
        files.images,
        "--preset",
        "tiny",
        "--out",
        run,
    ]
    detector = ["train-iod", "--config-file", "iod_tiny", "OUTPUT_DIR", tmp_path / "d"]
    detector += ["DATA.CAPTIONS", files.karpathy, "DATA.IMAGES", files.images]
    detector += ["DATA.INSTANCES", files.instances, "SOLVER.MAX_ITER", 1]
    commands = [
        lambda: cli("fit", *data, *SHORT),
        lambda: cli("extract", *data, "--view", "primary"),
        lambda: study(files.images.parent, "xe.max_steps=1"),
        lambda: cli(*detector),
    ]
    assert [command().status for command in commands] == [0] * 4
    retouch(files.images / name)
    is_train = name.startswith("train")
    assert [command().status for command in commands] == [2, 2, 2, 2 * is_train]
    (run / "features/primary.h5").unlink()
    assert commands[0]().status == 2 * is_train


def test_scst_goes_on_from_the_runs_settings(cli, settings, scenes, tmp_path):
    own = ["grounded=true", f"data.instances={scenes.instances}", "decode.consensus=samples"]
    own += ["decode.beam_size=2", "scst.search=sample", "xe.epochs=12", "xe.validate_epochs=12"]
    assert cli("train", "--stage", "xe", "--config", "tiny", *settings, *own).status == 0
    scst = ["train", "--stage", "scst", f"out={tmp_path}/run"]
    done = cli(*scst, "scst.max_steps=2", "scst.lr=0.5")
    xe, after = (Checkpoint.load(tmp_path / f"run/{stage}/last.pt") for stage in ("xe", "scst"))
    assert changed_settings(after.config, xe.config) == ["scst.max_steps", "scst.lr"]
    assert after.val_scores["CIDEr"] < xe.val_scores["CIDEr"]
    assert "(best)" not in done.err
    assert "below XE's" in done.err
    assert "keeps using that one" in done.out
    assert "already trained for 2 steps" in cli(*scst).err


def test_a_new_run_is_siglip_and_one_that_has_begun_keeps_its_preset(cli, scenes, tmp_path):
    run = RunFolder(tmp_path / "run")
    fit = [
        "fit",
        "--captions",
        scenes.karpathy,
        "--images",
        scenes.images,
        "--out",
        run.root,
        *SHORT,
    ]
    assert default_preset(run) == "siglip"
    assert cli(*fit, "--preset", "tiny").status == cli(*fit).status == 0
    assert default_preset(RunFolder(ROOT / "tests/released/bed474f/run")) == "small"
