"""A setting that the user typed is obeyed or refused, and never dropped."""

import json
import shutil
import typing

import pytest
import torch

from captioner.checkpoint import Checkpoint
from captioner.config import Config, load_config, shown, values_of
from captioner.training import start
from captioner.training.trainer import train
from tests.support import ROOT

SMALL = ["model.width=16", "xe.epochs=1", "decode.max_words=6", "scst.epochs=1"]


class Reached(BaseException):
    """With the settings that a stage would train with."""


def other_value(key, usual, paths):
    """A valid value that is not the preset's."""
    *sections, name = key.split(".")
    owner = type(getattr(Config(), sections[0])) if sections else Config
    kind = typing.get_type_hints(owner)[name]
    if key in paths:
        return paths[key]
    if isinstance(usual, bool):
        return not usual
    if typing.get_origin(kind) is typing.Literal:
        return next(each for each in typing.get_args(kind) if each != usual)
    if float in (kind, *typing.get_args(kind)):
        return 0.25
    return 2 * usual if usual else 2


@pytest.mark.parametrize("command", ["train", "train from a model", "fit", "study"])
def test_each_setting_is_obeyed_or_refused(command, cli, scenes, stores, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"data.captions": scenes.karpathy, "data.primary": stores / "primary.h5"}
    own["data.iod"] = stores / "iod.h5"
    data = [f"{key}={path}" for key, path in own.items()]
    train(load_config("tiny", [*data, *SMALL, "out=first", "xe.max_steps=1"]), "xe")
    photos = ["--captions", scenes.karpathy, "--images", scenes.images, "--preset", "tiny"]
    arguments = {
        "train": ["train", "--stage", "xe", "--config", "tiny", *data],
        "fit": ["fit", *photos, "--out", "run"],
        "study": [
            "study",
            "--data",
            ".",
            *photos,
            "--out",
            "s",
            "--variants",
            "base",
            "--seeds",
            1,
        ],
    }[command.split()[0]]
    arguments += [*SMALL, "xe.init=first/xe/best.pt"] if "model" in command else SMALL
    texts = {key: str(shutil.copy(path, tmp_path)) for key, path in own.items()}
    texts |= {"data.images": ".", "data.instances": str(scenes.instances), "out": "elsewhere"}
    texts |= dict.fromkeys(["xe.init", "scst.init"], str(shutil.copy("first/xe/best.pt", "b.pt")))
    texts |= dict.fromkeys(["data.glove", "data.object_words", "decode.nouns"], "words.txt")
    texts |= {
        "device": "cpu",
        "metrics": "bleu",
        "select": "BLEU-4",
        "dictionaries.visual": "kmeans",
    }
    # Of these, only a plug-in could give another value.
    plugged = {"model.name", "model.encoder_layer", "model.decoder_layer", "scst.reward"}
    plugged |= {"xe.losses", "scst.losses", "dictionaries.linguistic"}
    (tmp_path / "words.txt").write_text("cake 1 2\n")

    def stop(task, *_):
        raise Reached(values_of(task.config))

    monkeypatch.setattr(start, "_first_state", stop)
    obeyed, dropped = [], []
    for key, usual in values_of(load_config("tiny", SMALL)).items():
        if key in plugged:
            continue
        value = other_value(key, usual, texts)
        try:
            done = cli(*arguments, f"{key}={shown(value)}")
        except Reached as reached:
            (obeyed if reached.args[0][key] == value else dropped).append(key)
        else:
            assert done.status == 2, key
    # A variant of one view has no use for the other's store.
    assert dropped == (["data.iod"] if command == "study" else [])
    assert len(obeyed) > 55


@pytest.fixture
def base(configure, tmp_path):
    changes = ["model.uft=false", "model.intervention=none", f"out={tmp_path / 'base'}"]
    train(configure(*changes), "xe")
    return tmp_path / "base/xe/best.pt"


@pytest.fixture
def train_on(cli, settings, base):
    data = [each for each in settings if not each.startswith("model.")]
    return lambda *more: cli("train", "--stage", "xe", *data, f"xe.init={base}", *more)


def test_a_checkpoint_does_not_replace_the_model_that_was_asked_for(train_on, plug_in, tmp_path):
    plug_in(ROOT / "examples/gated_layer.py")
    for asked in (["model.decoder_layer=gated"], ["--config", "ablations/ciic"]):
        done = train_on(*asked)
        assert (done.status, "xe.warm_start=true" in done.err) == (2, True)
        assert not (tmp_path / "run/xe").exists()
    assert train_on("xe.max_steps=1").status == 0
    assert train_on("xe.max_steps=2", "model.width=64").status == 2


def test_a_warm_start_takes_what_fits_and_lists_it(train_on, base, plug_in, tmp_path, caplog):
    plug_in(ROOT / "examples/gated_layer.py")
    changes = ["model.decoder_layer=gated", "model.uft=true", "model.intervention=layers"]
    warm = [*changes, "xe.warm_start=true", "xe.lr=0", "xe.max_steps=1"]
    assert train_on(*warm).status == 0
    old, new = Checkpoint.load(base), Checkpoint.load(tmp_path / "run/xe/best.pt")
    assert (new.config.model.decoder_layer, new.config.model.width) == ("gated", 32)
    assert list(new.views) == ["primary", "iod"]
    names = json.loads((tmp_path / "run/xe/warm_start.json").read_text())
    theirs, ours = old.model.state_dict(), new.model.state_dict()
    assert all(torch.equal(theirs[name], ours[name]) for name in names["loaded"])
    assert {*names["loaded"], *names["new"]} == ours.keys()
    assert {*names["loaded"], *names["left"]} == theirs.keys()
    assert all("decoder.layers.0.feed_forward" in name for name in names["left"])
    assert "left (3): decoder.layers.*.feed_forward" in caplog.text

    base.unlink()
    assert train_on(*warm, "xe.max_steps=2").status == 0
    assert Checkpoint.load(tmp_path / "run/xe/last.pt").step == 2


@pytest.mark.parametrize(
    ("stage", "setting", "cause"),
    [
        ("xe", "xe.swap=0.5", "needs grounded=true"),
        ("xe", "grounded=true", "needs data.instances"),
        ("xe", "xe.warm_start=true", "needs xe.init"),
        ("xe", "decode.names=true", "ciic fit"),
        ("scst", "scst.temperature=0.5", "needs scst.search=sample"),
        ("scst", "xe.lr=0.5", "XE is over"),
        ("scst", "model.uft=true", "was trained so"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(cli, settings, base, stage, setting, cause):
    own = [f"out={base.parents[1]}"] if stage == "scst" else ["--config", "tiny", *settings]
    done = cli("train", "--stage", stage, *own, setting)
    assert (done.status, cause in done.err) == (2, True), done.err


def test_fit_refuses_settings_of_stages_that_it_would_not_run(cli, scenes, tmp_path):
    fit = ["fit", "--captions", scenes.karpathy, "--images", scenes.images, "--out", tmp_path / "r"]
    assert "scst.skip=false" in cli(*fit, "--preset", "siglip", "scst.epochs=3").err
    assert "model.uft=true" in cli(*fit, "--preset", "tiny", "--config", "ablations/uft").err
    boxes = ["--preset", "tiny", "--instances", scenes.instances]
    assert "OUTPUT_DIR" in cli(*fit, *boxes, "OUTPUT_DIR=elsewhere").err
    assert not (tmp_path / "r").exists()


def test_a_d1_of_one_entry_is_warned_of(configure, caplog):
    train(
        configure("dictionaries.visual=kmeans", "dictionaries.visual_size=1", "xe.epochs=1"), "xe"
    )
    assert "D1 has a single entry" in caplog.text
