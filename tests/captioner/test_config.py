import dataclasses
import re

import pytest

from captioner.config import Config, config_from_dict, flatten, load_config
from captioner.errors import InputError
from ciic.runs.presets import load_preset
from tests.support import ROOT


def test_the_paper_preset_is_the_default():
    assert load_config() == Config(precision="auto")


def test_the_papers_presets_take_auto_and_those_for_a_cpu_keep_float32():
    folder = ROOT / "configs/captioner"
    names = [path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml")]
    exact = {name for name in names if load_config(name).precision == "float32"}
    assert exact == {"tiny", "planted", "small", "study", "finetune"}


def test_files_inherit_and_overrides_win(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("base: released\nxe:\n  lr: 3e-4\n  epochs: 2\n", encoding="utf-8-sig")
    config = load_config(path, ["xe.epochs=7", "out=${HOME}/a=b", "dictionaries.word_size=null"])
    assert (config.model.norm, config.xe.lr, config.xe.epochs) == ("pre", 3e-4, 7)
    assert (config.out, config.dictionaries.word_size) == ("${HOME}/a=b", None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("xe.epoch=3", "Did you mean xe.epochs"),
        ("xe.epochs=0", "whole number from 1"),
        ("xe.epochs=2.5", "whole number"),
        ("xe.lr=nan", "a number"),
        ("model.dropout=1", "from 0 to 0.99"),
        ("model.norm=mid", "one of post, pre"),
        ("model.uft=maybe", "true or false"),
        ("model.heads=7", "multiple of model.heads"),
        ("data.iod=null", "model.uft needs data.iod"),
        ("xe.warmup_steps=0", "warmup_steps above 0"),
        ("epochs", "Write key=value"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("paper", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: bad.yaml", "its own base"),
        ("- 1", "key: value"),
        ("", "key: value"),
        ("base:", "no such config"),
        ("a: [", "YAML"),
        ("xe: 3", "'xe'"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        load_config(tmp_path / "bad.yaml")


def test_fit_sends_each_override_to_its_network():
    preset = load_preset("small", ["SOLVER.MAX_ITER=5", "primary.grid=2", "xe.epochs=1"])
    assert preset.detector_overrides == ["SOLVER.MAX_ITER", "5"]
    assert (preset.primary.grid, preset.captioner.xe.epochs) == (2, 1)


def test_the_manual_lists_every_setting():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/configuration.md").read_text()))
    keys = [key for key, _ in flatten(dataclasses.asdict(Config()))]
    assert [k for k in keys if not {k, re.sub(r"^(xe|scst)\.", "STAGE.", k)} & documented] == []


@pytest.mark.parametrize(
    "slip",
    ["model.width=5120", "model.decoder_layers=66", "decode.max_words=2000", "scst.candidates=500"],
)
def test_a_slip_that_would_exhaust_the_memory_is_refused_but_a_stored_one_opens(slip):
    with pytest.raises(InputError, match=r"must be a whole number from \d to \d+, not"):
        load_config("paper", [slip])
    key, value = slip.split("=")
    stored = dataclasses.asdict(config_from_dict({key: int(value)}, "old.pt"))
    assert dict(flatten(stored))[key] == int(value)
