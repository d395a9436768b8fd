"""A refused command changes nothing, and damage is never taken for a model or for features."""

import contextlib
import fcntl
import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from captioner.checkpoint import Checkpoint
from captioner.data.store import FeatureStore
from captioner.errors import InputError
from ciic.cli import main
from tests.support import as_bitmaps, contents, retouch, save_json, zero_out

DATA = ["--captions", "data/karpathy.json", "--images", "data/images"]
SHORT = ["xe.max_steps=2", "scst.max_steps=1", "decode.max_words=4"]
FIT = ["fit", *DATA, "--preset", "tiny", "--out", "run", *SHORT, "model.width=16"]
FIT += ["--instances", "data/instances.json", "SOLVER.MAX_ITER=2", "primary.grid=2"]
TUNE = ["fit", *DATA, "--from", "run", "--out", "tuned", *SHORT, "scst.skip=true"]
EXTRACT = ["extract", *DATA, "--preset", "tiny", "--out", "run", "primary.grid=2"]
SCST = ["train", "--stage", "scst", "out=run/captioner"]
DETECTOR = ["train-iod", "--config-file", "iod_tiny", "OUTPUT_DIR", "run/detector"]
DETECTOR += ["DATA.CAPTIONS", DATA[1], "DATA.IMAGES", DATA[3], "SOLVER.MAX_ITER", "2"]
DETECTOR += ["DATA.INSTANCES", "data/instances.json"]
IMPORT = ["import-features", "arrays", "--out", "run/imported.h5"]
STUDY = ["study", "--data", "data", "--preset", "tiny", "--variants", "ciic", "--seeds", "1"]
STUDY += ["--out", "study", "--split", "val", *SHORT, "model.width=16", "SOLVER.MAX_ITER=2"]
EXPORT = ["export", "--model", "run", "--out", "m.safetensors"]


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    """A folder in which every command has run."""
    folder = tmp_path_factory.mktemp("finished")
    files = as_bitmaps(scenes, folder / "data")
    images = json.loads(files.karpathy.read_text())["images"]
    for image in images[8:42]:
        (files.images / image["filename"]).unlink()
    save_json(files.karpathy, {"images": images[:8] + images[42:]})
    for name, width in (("arrays", 6), ("corners", 4)):
        (folder / name).mkdir()
        for n in range(3):
            np.save(folder / name / f"{n}.npy", np.arange(2.0 * width).reshape(2, -1) + n)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert [main(command) for command in (FIT, TUNE, IMPORT, STUDY, EXPORT)] == [0] * 5
    return folder


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "copy", symlinks=True))
    return Path.cwd()


@pytest.fixture
def refused(cli, here):
    def check(message, *command):
        before, done = contents(here), cli(*command)
        assert (done.status, message in done.err) == (2, True), done.err
        assert contents(here) == before
        return done.err

    return check


def cut(path):
    Path(path).write_bytes(Path(path).read_bytes()[:9000])


def edit_captions():
    Path(DATA[1]).write_text(Path(DATA[1]).read_text().replace('"tokens": ["', '"tokens": ["x'))


ACCIDENTS = [
    lambda: None,
    lambda: main(["clean", "run"]),
    lambda: main(["clean", "tuned"]),
    lambda: shutil.rmtree("run/features"),
    lambda: shutil.rmtree("run/detector"),
    lambda: retouch(Path("data/images/train_00001.png")),
    lambda: np.save("arrays/2.npy", np.ones((2, 6))),
    edit_captions,
    *(
        lambda path=path, harm=harm: harm(Path(path))
        for harm in (cut, zero_out)
        for path in (
            *("run/captioner/xe/last.pt", "run/captioner/xe/best.pt", "run/captioner/scst/last.pt"),
            *("run/detector/plain/detector.pth", "run/detector/interventional/detector.pth"),
            *("run/features/primary.h5", "run/features/iod.h5"),
        )
    ),
]
# Each command that writes to a run, and changes that it may not be able to make.
COMMANDS = [
    (
        FIT,
        ["primary.grid=3"],
        ["xe.lr=0.1"],
        ["scst.lr=0.1"],
        ["SOLVER.MAX_ITER=3"],
        ["xe.max_steps=1"],
        ["IOD.PRIOR=none"],
    ),
    (TUNE, ["xe.lr=0.1"], ["--from", "m.safetensors"]),
    (
        EXTRACT,
        ["primary.grid=3"],
        ["--view", "primary", "primary.size=64"],
        ["--detector", "run/detector/plain"],
    ),
    (SCST, ["scst.lr=0.1"], ["decode.beam_size=2"]),
    (DETECTOR, ["SEED", "2"], ["IOD.PRIOR", "none"], ["TEST.AUG.ENABLED", "True"]),
    (IMPORT, ["--boxes", "corners"]),
    (
        STUDY,
        ["--split", "test", "xe.max_steps=3"],
        ["--variants", "no-prior", "SOLVER.MAX_ITER=3"],
        ["--seeds", "2", "primary.grid=2"],
    ),
    (["clean", "run"],),
]


@pytest.mark.parametrize("accident", range(len(ACCIDENTS)))
def test_a_refused_call_leaves_every_file_as_it_was(cli, here, accident):
    ACCIDENTS[accident]()
    draw, refusals = random.Random(accident), 0
    calls = [[*command, *change] for command, *changes in COMMANDS for change in [[], *changes]]
    # The last may well succeed, and then takes most of the time.
    for call in [*draw.sample(calls[1:-1], 5), FIT, calls[-1]]:
        before, done = contents(here), cli(*call)
        assert done.status in (0, 2), (call, done.err)
        if done.status == 2:
            assert contents(here) == before, (call, done.err)
            refusals += 1
    assert refusals


@pytest.mark.parametrize("command", [FIT, EXTRACT, [*EXTRACT, "--shard", "0/2"]])
def test_a_model_keeps_its_extractor_when_the_features_are_gone(refused, command):
    shutil.rmtree("run/features")
    refused(
        "another extractor", *command, "primary.grid=3", *["--view", "primary"] * (command != FIT)
    )


def test_a_cleaned_run_is_refused_at_once_and_stays_finished(refused, cli):
    assert cli("clean", "tuned").status == 0
    refused("`--from tuned`", *TUNE)
    assert cli("clean", "tuned").status == 0


def test_clean_spares_a_stage_that_is_not_finished(refused, cli):
    last = Checkpoint.load(path := Path("run/captioner/scst/last.pt"))
    last.config.scst.max_steps, last.config.scst.epochs = 2, 2
    last.save(path)
    refused("scst: is not finished", "clean", "run")
    assert cli(*SCST).status == 0
    Path("run/detector/interventional/detector.pth").rename("kept.pth")
    refused("interventional: is not finished", "clean", "run")
    Path("kept.pth").rename("run/detector/interventional/detector.pth")
    assert cli("clean", "run").status == 0


@pytest.mark.parametrize(
    ("path", "harm", "command"),
    [
        ("run/detector/plain/detector.pth", cut, DETECTOR),
        ("run/detector/plain/detector.pth", zero_out, FIT),
        ("run/extractors/iod.pt", zero_out, ["caption", "--model", "run", "data/images"]),
        ("run/captioner/scst/last.pt", zero_out, SCST),
        ("run/features/iod.h5", zero_out, SCST),
        ("run/features/primary.h5", zero_out, ["inspect", "run/features/primary.h5"]),
        (
            "run/features/iod.h5",
            zero_out,
            ["predict", "--model", "run", "--split", "all", "--out", "r.json"],
        ),
        ("m.safetensors", zero_out, ["caption", "--model", "m.safetensors", "data/images"]),
    ],
)
def test_a_damaged_file_is_named(refused, path, harm, command):
    harm(Path(path))
    refused(path, *command)


def test_damage_to_an_exported_captioners_weights_is_refused(refused):
    content = (path := Path("m.safetensors")).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    places = [
        v["data_offsets"] for k, v in json.loads(content[8:start]).items() if "captioner" in k
    ]
    zero_out(path, start + max(places, key=lambda place: place[1] - place[0])[0])
    refused(str(path), "caption", "--model", path, "data/images")


def test_any_damage_to_a_store_is_refused_or_harmless(here):
    path = Path("run/features/iod.h5")

    def read():
        store = FeatureStore(path)
        found = [(i, repr(store.regions(i)), store.features(i).tobytes()) for i in store.ids]
        store.close()
        return found, store.provenance, store.photos()

    whole, expected, harmless = path.read_bytes(), read(), 0
    for start in range(0, len(whole), 4096):
        path.write_bytes((whole[:start] + bytes(4096) + whole[start + 4096 :])[: len(whole)])
        with contextlib.suppress(InputError):
            assert read() == expected
            harmless += 1
    assert harmless < 3


def test_a_store_that_hdf5_cannot_lock_is_read(here, cli):
    with Path("run/features/iod.h5").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(held.name, "r")
        assert cli("inspect", held.name, "--json").json["images"] == 20


def test_nan_in_a_store_is_blamed_on_the_store(refused):
    with h5py.File("run/features/primary.h5", "r+") as file:
        file["features"][-1] = np.nan
        del file["sums"], file.attrs["checksum"]
    refused("hold NaN", *SCST, "scst.max_steps=2", "scst.epochs=2")


def test_after_a_divergence_the_advice_can_be_followed(cli, settings, monkeypatch):
    train = ["train", "--stage", "xe", "--config", "tiny", *settings, "xe.lr=1e9"]
    with monkeypatch.context() as patch:
        # The saved weights must be sound. Whether huge ones recover depends on the device.
        patch.setattr("captioner.training.trainer.learning_rate", lambda *_: 0.001)
        assert cli(*train, "xe.max_steps=1").status == 0
    assert cli(*train, "xe.lr=0.001").status == 2
    done = cli(*train)
    assert (done.status, "Lower xe.lr" in done.err) == (1, True), done.err
    assert cli(*train, "xe.lr=0.001", "xe.clip_norm=2", "precision=bfloat16").status == 0
    assert cli(*train, "xe.lr=0.002", "xe.clip_norm=2", "xe.epochs=3").status == 2


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ([*DETECTOR, "SOLVER.MAX_ITER", 3], "SOLVER.MAX_ITER"),
        ([*DETECTOR, "IOD.FINE_TUNE.LENGTH", 1.0], "IOD.FINE_TUNE.LENGTH"),
        ([*FIT, "SOLVER.MAX_ITER=3"], "SOLVER.MAX_ITER"),
    ],
)
def test_a_refusal_names_only_what_the_user_changed(refused, command, named):
    refused(f"settings: {named} changed", *command)


def test_importing_again_takes_a_new_list_of_training_images_and_refuses_other_regions(
    refused, cli
):
    refused("other features or boxes for 3 images", *IMPORT, "--boxes", "corners")
    Path("seen.txt").write_text("1\n")
    for more in (["--trained-on", "seen.txt"], []):
        assert cli(*IMPORT, *more).status == 0
        assert FeatureStore(IMPORT[-1]).provenance.trained_on == ("1",)
    np.save("arrays/3.npy", np.ones((2, 6)))
    np.save("arrays/2.npy", np.ones((2, 6)))
    refused("arrays/2.npy", *IMPORT)
