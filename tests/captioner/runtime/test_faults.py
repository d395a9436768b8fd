"""Real signals, real locks and real write failures. Each signal is sent at a fixed step."""

import json
import shutil
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import torch
from PIL import Image

from captioner.checkpoint import Checkpoint
from captioner.errors import InputError
from captioner.storage.locks import lock_folder
from captioner.training.trainer import train
from ciic.views.photos import load_photo
from tests.support import QUICK, ROOT, python, torchrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

# Runs `ciic`, and signals its whole process group, as a scheduler does, at a function's nth call.
SIGNALLED = """
import itertools, os, pkgutil, subprocess, sys
import ciic.cli, ciic.views.extraction

ciic.views.extraction._SAVE_SECONDS = {save_seconds}
owner, calls = pkgutil.resolve_name({owner!r}), itertools.count(1)
plain = getattr(owner, {name!r})

def signalling(*arguments, **options):
    if next(calls) == {call} and os.environ.get("RANK", "1") == "1":
        kill = f"import os; os.killpg({{os.getpgrp()}}, {number})"
        subprocess.run([sys.executable, "-c", kill], start_new_session=True)
    return plain(*arguments, **options)

setattr(owner, {name!r}, signalling)
sys.exit(ciic.cli.main())
"""
# A limit on file size fails a write partway, as a full disk does.
CRAMPED = """
import resource, sys, ciic.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
sys.exit(ciic.cli.main())
"""


@pytest.fixture
def signalled(tmp_path):
    def run(function, call, number, *arguments, launcher=(), save_seconds=60):
        owner, name = function.rsplit(".", 1)
        (tmp_path / "signalled.py").write_text(
            SIGNALLED.format(**locals() | {"number": int(number)})
        )
        done = python(*launcher, tmp_path / "signalled.py", *arguments, start_new_session=True)
        assert launcher or "Traceback" not in done.stderr, done.stderr
        return done.returncode

    return run


def last(out, stage):
    return Checkpoint.load(Path(out, stage, "last.pt"))


def assert_same_end(ours, theirs, stage):
    a, b = last(ours, stage), last(theirs, stage)
    assert a.training["history"] == b.training["history"]
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)


STEP, VALIDATION = (
    "captioner.training.trainer.learning_rate",
    "captioner.training.trainer.validate",
)


@pytest.mark.parametrize(
    ("stage", "function", "call", "number", "saved"),
    [
        ("xe", STEP, 10, signal.SIGKILL, 8),
        ("scst", STEP, 10, signal.SIGKILL, 8),
        ("xe", STEP, 3, signal.SIGTERM, 3),
        ("scst", STEP, 9, signal.SIGINT, 9),
        ("xe", VALIDATION, 1, signal.SIGTERM, 6),
        ("xe", "captioner.storage.writing.os.fsync", 6, signal.SIGKILL, 6),
    ],
)
def test_a_signalled_stage_ends_with_the_weights_of_an_unbroken_one(
    signalled, configure, settings, tmp_path, stage, function, call, number, saved
):
    more = [f"{stage}.checkpoint_steps=4", "data.workers=2", "scst.search=sample"]
    whole, broken = configure(*more), configure(*more, f"out={tmp_path / 'broken'}")
    if stage == "scst":
        train(whole, "xe")
        shutil.copytree(whole.out, broken.out)
    train(whole, stage)
    command = ["train", "--stage", stage, "--config", "tiny", *settings, *more, f"out={broken.out}"]
    status = signalled(function, call, number, *command)
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    assert last(broken.out, stage).step == saved
    train(broken, stage)
    assert_same_end(whole.out, broken.out, stage)


def test_a_signal_to_one_of_two_processes_saves_both(signalled, settings, tmp_path):
    command = ["train", "--stage", "xe", "--config", "tiny", *settings, "device=cpu"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert signalled(STEP, 4, signal.SIGTERM, *command, f"out={broken}", launcher=torchrun(2))
    assert last(broken, "xe").step == 4
    for out in (whole, broken):
        assert python(*torchrun(2), "-m", "ciic", *command, f"out={out}").returncode == 0
    assert_same_end(whole, broken, "xe")


@pytest.mark.parametrize(
    ("function", "call", "number", "save_seconds"),
    [
        ("ciic.views.primary.PrimaryView.__call__", 6, signal.SIGKILL, 0),
        ("ciic.views.primary.PrimaryView.__call__", 6, signal.SIGTERM, 60),
        ("captioner.data.store.FeatureStore.regions", 20, signal.SIGKILL, 60),
    ],
)
def test_signalled_extraction_gives_the_same_store(
    signalled, cli, extract_into, tmp_path, function, call, number, save_seconds
):
    # A GPU's own batches would be too few for the signal's call to come.
    command = [extract_into[0], "--batch-size", 4, *extract_into[1:]]
    assert signalled(function, call, number, *command, tmp_path / "a", save_seconds=save_seconds)
    assert list((tmp_path / "a/features/primary.h5.shards").glob("*.h5"))
    assert cli(*command, tmp_path / "a").status == cli(*command, tmp_path / "b").status == 0
    a, b = (tmp_path / name / "features" for name in "ab")
    assert (a / "primary.h5").read_bytes() == (b / "primary.h5").read_bytes()
    assert {path.name for path in a.glob("[!.]*")} == {"primary.h5", "photos.json"}


def test_the_detector_saves_on_sigterm_and_fit_goes_on(signalled, cli, scenes, tmp_path):
    command = ["fit", "--captions", scenes.karpathy, "--images", scenes.images, "--preset", "tiny"]
    command += ["--instances", scenes.instances, "--out", tmp_path / "run", *QUICK]
    assert signalled("iod.trainer.Trainer.run_step", 3, signal.SIGTERM, *command) == 143
    assert (tmp_path / "run/detector/plain/last_checkpoint").read_text() == "model_0000002.pth"
    assert cli(*command).status == 0
    assert "Starting training from iteration 3" in (tmp_path / "run/detector/log.txt").read_text()


def test_a_failed_write_is_named_and_keeps_what_was_saved(
    configure, settings, extract_into, tmp_path
):
    config = configure("xe.epochs=1")
    train(config, "xe")
    before = {path: path.read_bytes() for path in Path(config.out, "xe").glob("*.pt*")}
    done = python("-c", CRAMPED, "train", "--stage", "xe", "--config", "tiny", *settings)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "last.pt: could not be written (File too large)" in done.stderr
    assert {path: path.read_bytes() for path in Path(config.out, "xe").glob("*.pt*")} == before

    done = python("-c", CRAMPED, *extract_into, tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert ".h5: could not be written (File too large)" in done.stderr

    done = python(
        "-c",
        CRAMPED,
        "export-features",
        config.data.primary,
        "--layout",
        "m2",
        "--out",
        tmp_path / "m2",
    )
    assert (done.returncode, "m2: could not be written" in done.stderr) == (1, True), done.stderr


def test_a_second_process_is_refused_until_the_first_dies(cli, fitted, settings, tmp_path):
    run = tmp_path / "run"
    hold = "import sys, pathlib; from captioner.storage.locks import lock_folder\n"
    hold += "with lock_folder(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    commands = [
        [*fitted.arguments, "--out", run],
        ["train", "--stage", "xe", "--config", "tiny", *settings],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", hold, run], **pipes) as holder:
        holder.stdout.readline()
        for command in commands:
            done = cli(*command)
            assert (done.status, "another process is working there" in done.err) == (2, True)
        assert [path.name for path in run.iterdir()] == [".lock"]
        holder.kill()
    with lock_folder(run), lock_folder(run):
        assert cli(*commands[1]).status == 0


def test_a_cut_off_or_missing_last_checkpoint_costs_no_best_one(configure):
    config = configure("xe.epochs=1")
    train(config, "xe")
    path, best = (Path(config.out, "xe", name) for name in ("last.pt", "best.pt"))
    kept = best.read_bytes()
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"last\.pt: cut off"):
        train(config, "xe")
    path.unlink()
    with pytest.raises(InputError, match=r"would overwrite best\.pt"):
        train(config, "xe")
    assert best.read_bytes() == kept


def test_changed_data_under_a_run_is_refused(cli, scenes, tmp_path):
    photos, captions = shutil.copytree(scenes.images, tmp_path / "photos"), tmp_path / "c.json"
    data = json.loads(scenes.karpathy.read_text())
    captions.write_text(json.dumps(data))
    command = ["fit", "--captions", captions, "--images", photos, "--preset", "tiny", *QUICK[1:]]
    command += ["xe.max_steps=1", "scst.max_steps=1", "--out", tmp_path / "run"]
    assert cli(*command).status == 0
    stored = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.pt")}

    captions.write_text(json.dumps({"images": data["images"][1:]}))
    assert "its train split differs" in cli(*command).err
    captions.write_text(json.dumps(data))
    first, second = (photos / image["filename"] for image in data["images"][:2])
    shutil.copy(second, first)
    assert f"1 photo changed after the features were extracted: {first}" in cli(*command).err
    (tmp_path / "run/features/primary.h5").unlink()
    assert "the images behind the feature stores changed" in cli(*command).err
    assert all(path.read_bytes() == content for path, content in stored.items())


@pytest.mark.parametrize("side", [12_300, 100_000])
def test_a_huge_photo_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(InputError, match=r"huge\.png: has over 150,000,000 pixels"):
        load_photo(tmp_path / "huge.png")
