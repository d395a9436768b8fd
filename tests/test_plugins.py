"""The registries, through the examples. test_packaging.py runs them against an installed copy."""

import json
import sys
from dataclasses import dataclass

import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ciic
from captioner import registry
from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.config import load_config
from captioner.errors import InputError
from captioner.generation.search import beam_search
from captioner.modeling.model import Tables, build_model
from captioner.modeling.tokens import END
from captioner.training.reward import RewardTask
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits
from ciic.plugins import CAPTIONERS, DICTIONARIES, LOSSES, METRICS, MODELS, REWARDS
from tests.encoders import save_detector
from tests.support import ROOT, WIDTHS, batch_of, random_images, word_log_probabilities

EXAMPLES = ("gated_layer", "recurrent_captioner", "verify_reward", "novelty_metric")
EXAMPLES += ("own_loss", "own_dictionaries", "own_captioner")


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Each test begins with only our own parts, and may go back to that."""
    registries = MODELS, REWARDS, METRICS, LOSSES, DICTIONARIES, CAPTIONERS
    own = {each: dict(each._makers) for each in registries}
    monkeypatch.setattr(sys, "path", list(sys.path))

    def back():
        for each, makers in own.items():
            each._makers = dict(makers)
        registry._settings.clear()
        registry.named_plugins.clear()
        for name in EXAMPLES:
            sys.modules.pop(name, None)

    yield back
    back()


@pytest.fixture
def examples():
    registry.load_plugins(str(ROOT / "examples" / f"{name}.py") for name in EXAMPLES)


def test_a_checkpoint_holds_a_name_and_settings_and_imports_nothing(examples, configure, forget):
    config = configure("model.decoder_layer=gated", "plugins.gated.factor=3", "xe.max_steps=2")
    train(config, "xe")
    path = f"{config.out}/xe/best.pt"
    assert Checkpoint.load(path).model.decoder.layers[0].feed_forward[0].out_features == 6 * 32
    assert torch.load(path, weights_only=True)["config"]["plugins"] == {"gated": {"factor": 3}}
    with pytest.raises(InputError, match=r"plugins\.gated\.factor changed"):
        train(configure("model.decoder_layer=gated", "xe.max_steps=3"), "xe")
    # SCST takes the layer with its settings from the XE model.
    train(configure("scst.max_steps=1"), "scst")
    forget()
    with pytest.raises(InputError, match=r"best\.pt: .*No model part 'gated'.*--plugin"):
        Checkpoint.load(path)
    assert "gated_layer" not in sys.modules


def test_a_recurrent_captioners_state_follows_its_beams(examples):
    config = load_config("paper", ["model.name=recurrent", "model.width=16", "model.ffn_width=8"])
    model = build_model(config, 9, WIDTHS, Tables()).double().eval()
    model.decoder.output.bias.detach()[END] += 0.5
    images = random_images((3, 2), (1, 4), (2, 2))
    for image, found in zip(
        images, beam_search(model, batch_of(images), 4, 6, n_best=4), strict=True
    ):
        scores = [word_log_probabilities(model, image, h.ids).sum().item() for h in found]
        assert [h.log_probability for h in found] == pytest.approx(scores, abs=1e-4)


def test_verifys_probabilities_as_a_reward(examples, configure, scenes, tmp_path, forget):
    detector = save_detector(tmp_path / "owl")
    settings = [
        "scst.reward=verify",
        f"plugins.verify.detector={detector}",
        "plugins.verify.cost=2",
    ]
    config = configure(
        *settings, f"data.images={scenes.images}", "xe.max_steps=2", "scst.max_steps=1"
    )
    for stage in ("xe", "scst"):
        train(config, stage)
    words, images = (
        Checkpoint.load(f"{config.out}/scst/best.pt").vocabulary,
        read_splits(scenes.karpathy),
    )
    task, said = RewardTask(images["train"], words, config), [[*words.encode("a cup"), END]]
    (found,) = ciic.verify({task.images[3].file: "a cup"}, scenes.images, detector=detector)[
        "photos"
    ]
    expected = REWARDS["cider"](task)([3], said) - 2 * (1 - found["objects"][0]["probability"])
    assert REWARDS.make("verify", config.plugins, task)([3], said) == pytest.approx(
        expected, abs=1e-3
    )
    # Only training needs the reward.
    forget()
    assert Checkpoint.load(f"{config.out}/scst/best.pt").config.scst.reward == "verify"


def logged(config, stage, name):
    curves = EventAccumulator(f"{config.out}/{stage}/tensorboard").Reload()
    return [event.value for event in curves.Scalars(f"train/{name}")]


def test_a_loss_is_trained_on_and_logged_in_both_stages(examples, configure, tmp_path, forget):
    def trained(weight):
        losses = ["xe.losses=unlikelihood", "scst.losses=unlikelihood", "scst.max_steps=1"]
        own = [f"plugins.unlikelihood.weight={weight}", f"out={tmp_path / str(weight)}"]
        train(config := configure(*losses, *own, "xe.lr=0.01"), "xe")
        return config

    idle, strong = trained(0), trained(20)
    repeats = [logged(config, "xe", "chance_of_a_repeat")[-1] for config in (idle, strong)]
    assert repeats[1] < 0.7 * repeats[0]
    assert logged(strong, "xe", "unlikelihood")[-1] > 0 == logged(idle, "xe", "unlikelihood")[-1]
    assert "chance_of_a_repeat" in (tmp_path / "20/xe/log.txt").read_text()
    train(strong, "scst")
    assert logged(strong, "scst", "unlikelihood")[0] > 0 <= logged(strong, "scst", "reward")[0]
    strong.plugins["unlikelihood"]["weight"] = 1.0
    with pytest.raises(InputError, match=r"plugins\.unlikelihood\.weight changed"):
        train(strong, "xe")
    forget()
    assert Checkpoint.load(tmp_path / "20/scst/best.pt").config.scst.losses == "unlikelihood"


def test_dictionaries_from_a_plugin_stay_in_the_model(examples, scenes, tmp_path, forget):
    data, short = (scenes.karpathy, scenes.images), ["xe.max_steps=2", "scst.skip=true"]
    own = [f"dictionaries.{part}=word_photos" for part in ("visual", "linguistic")]
    own += ["plugins.word_photos.words=7", "primary.grid=2"]
    ciic.fit(*data, out=tmp_path / "run", preset="tiny", overrides=[*own, *short])
    forget()
    ciic.fit(*data, out=tmp_path / "more", from_model=tmp_path / "run", overrides=short)
    first, tuned = (Checkpoint.load(tmp_path / r / "captioner/xe/best.pt") for r in ("run", "more"))
    assert list(tuned.visual_names) == list(first.visual_names) == first.vocabulary.words[:7]
    visual = first.model.decoder.dictionaries[0].entries
    for dictionary in (*first.model.decoder.dictionaries, *tuned.model.decoder.dictionaries):
        assert torch.equal(dictionary.entries, visual)


@pytest.mark.parametrize("made", [[], [1.0, 2.0], [[1.0], [1.0, 2.0]], [[float("nan")]], "text"])
def test_a_dictionary_that_is_no_matrix_is_named(configure, made):
    DICTIONARIES.register("odd")(lambda _: made)
    with pytest.raises(InputError, match="dictionary odd must give"):
        train(configure("dictionaries.linguistic=odd"), "xe")


def test_a_metric_gets_intervals_a_signature_and_its_settings(examples):
    results, references = {"1": "a red cup", "2": "a dog"}, {"1": ["a cup"], "2": ["a dog runs"]}
    pairs, words = (
        ciic.score(results, references, metrics=["novelty"], metric_settings=settings)
        for settings in ([], ["novelty.n=1"])
    )
    assert (pairs["scores"], pairs["intervals"]["novelty"]) == ({"novelty": 50}, (0, 100))
    assert words["scores"]["novelty"] == pytest.approx(100 / 6)
    assert pairs["signature"] != words["signature"]


def test_a_metric_can_choose_the_checkpoint(configure, tmp_path):
    values = iter([0, 5, 9, 1, 0, 3])
    METRICS.register("mine")(lambda scoring: [next(values)] * len(scoring.ids))
    config = configure(
        "metrics=mine", "select=mine", "xe.max_steps=3", "xe.validate_steps=1", "scst.max_steps=1"
    )
    assert [record["scores"]["mine"] for record in train(config, "xe")] == [5, 9, 1]
    assert Checkpoint.load(f"{config.out}/xe/best.pt").step == 2
    train(config, "scst")
    assert best_checkpoint(tmp_path / "run").parent.name == "xe"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.decoder_layer=gate", "No model part 'gate'. Choose from .*gated"),
        ("model.encoder_layer=gated", "must name a kind of UFTLayer"),
        ("plugins.gated.factor=many", r"plugins\.gated\.factor: .*integer"),
        ("plugins.gated.width=1", "no setting 'width', only factor"),
        ("plugins.other.width=1", "no part of that name has settings"),
        ("scst.reward=bleu", "No reward 'bleu'"),
        ("xe.losses=unlikelihood,mine", "No loss 'mine'"),
        ("scst.losses=mine", "No loss 'mine'"),
        ("dictionaries.visual=means", "No dictionary 'means'. Choose from .*class_means"),
        ("metrics=novel", "No metric 'novel'"),
        ("select=novelty", "val has no score 'novelty'"),
    ],
)
def test_fit_refuses_a_wrong_name_before_it_writes(examples, scenes, tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        ciic.fit(
            scenes.karpathy, scenes.images, out=tmp_path / "run", preset="tiny", overrides=[setting]
        )
    assert not (tmp_path / "run").exists()


def test_parts_that_misbehave_are_named(configure):
    METRICS.register("short")(lambda _: [1.0])
    METRICS.register("twice")(lambda scoring: ciic.plugins.ratio("Length", [1, 1]))
    REWARDS.register("broken")(lambda _: lambda images, _: [float("nan")] * len(images))
    for name, message in (("short", "short must give a finite"), ("twice", "called Length")):
        with pytest.raises(InputError, match=message):
            ciic.score({"1": "a", "2": "b"}, {"1": ["a"], "2": ["b"]}, metrics=[name])
    LOSSES.register("rows")(lambda _: lambda seen: seen.logits.sum(dim=1))
    LOSSES.register("lr")(lambda _: lambda seen: seen.logits.sum())
    for name, message in (("rows", "rows must give a tensor of one"), ("lr", "logged as 'lr'")):
        with pytest.raises(InputError, match=message):
            train(configure(f"xe.losses={name}"), "xe")
    train(config := configure("xe.max_steps=1", "scst.reward=broken"), "xe")
    with pytest.raises(InputError, match="reward broken must give a finite"):
        train(config, "scst")


def test_a_name_is_taken_once_and_settings_are_plain():
    @dataclass
    class Odd:
        sizes: tuple = (1, 2)

    for mistake in (
        lambda: REWARDS.register("cider")(print),
        lambda: REWARDS.register("my.reward"),
        lambda: REWARDS.register("odd", Odd),
    ):
        with pytest.raises(ValueError, match=r"name|default"):
            mistake()


@pytest.mark.parametrize("name", ["absent.py", "no_such_module", "json.py", ""])
def test_a_plugin_that_cannot_be_imported_is_an_input_error(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json.py").write_text("")
    done = cli("clean", "run", "--plugin", name)
    assert (
        done.status,
        f"--plugin {tmp_path / name if name == 'json.py' else name}:" in done.err,
    ) == (2, True)


def test_a_stage_leaves_a_config_that_gives_the_same_run(examples, configure, tmp_path):
    config = configure("model.decoder_layer=gated", "xe.max_steps=1")
    train(config, "xe")
    path = tmp_path / "run/xe/config.yaml"
    assert load_config(path) == Checkpoint.load(tmp_path / "run/xe/last.pt").config
    assert load_config(path).model == config.model
    assert yaml.safe_load(path.read_text())["plugins"] == {"gated": {"factor": 2}}
    assert json.loads((tmp_path / "run/xe/history.json").read_text())[0]["loss"] > 0


def test_a_plugin_adds_a_kind_of_captioner(cli, tmp_path):
    for name, colour in (("a", "blue"), ("b", "black")):
        Image.new("RGB", (9, 9), colour).save(tmp_path / f"{name}.png")
    command = ["caption", "--model", "colour:light", tmp_path, "--txt", "--prefix", "sks"]
    assert cli(*command, "--plugin", ROOT / "examples/own_captioner.py").status == 0
    assert (tmp_path / "a.txt").read_text() == "sks Mostly blue light.\n"
    model = ciic.load("colour:light", least=9)
    assert model.describe(tmp_path / "b.png") == {"error": "it is too dark."}
    with pytest.raises(InputError, match="least must be a whole number from 0 to 255"):
        model.caption(tmp_path / "a.png", least=999)
