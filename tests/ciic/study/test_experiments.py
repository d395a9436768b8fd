"""A study on a researcher's own features and code, which ends in the paper's tables."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import captioner
from captioner.checkpoint import Checkpoint
from captioner.data.store import FeatureStore
from captioner.training import trainer
from ciic.formats.annotations import read_captions
from ciic.plugins import MODELS
from ciic.runs.detector import source
from ciic.storage.source_code import source_digest
from ciic.study.paper_tables import TABLES
from tests.support import ROOT

SMALL = ["xe.epochs=1", "scst.epochs=1", "decode.max_words=6", "model.width=16", "model.heads=2"]
SMALL += ["model.ffn_width=16", "model.encoder_layers=1", "model.decoder_layers=1"]
LAYER = """
from ciic.plugins import MODELS, ITDLayer
from my_helpers import scaled

@MODELS.register("mine")
class Mine(ITDLayer):
    def forward(self, *arguments):
        return scaled(super().forward(*arguments))
"""
HELPERS = "FACTOR = 1.0\n\ndef scaled(x):\n    return FACTOR * x\n"


@pytest.fixture
def study(cli, scenes, tmp_path, monkeypatch):
    """Of features with boxes, in a folder without photos or instances, and without detectron2."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "has_detectron2", lambda: False)
    shutil.copy(scenes.karpathy, "karpathy.json")
    random = np.random.default_rng(0)
    counts = {image.id: random.integers(2, 6) for image in read_captions(scenes.karpathy)}
    corners = {i: random.uniform(0, 30, (count, 2)) for i, count in counts.items()}
    captioner.write_store(
        "mine.h5",
        {i: random.random((count, 7)) for i, count in counts.items()},
        boxes={i: np.hstack([each, each + 20]) for i, each in corners.items()},
        sizes=dict.fromkeys(counts, (50, 100)),
    )
    start = ["study", "--data", ".", "--preset", "tiny", "--out", "s", "data.primary=mine.h5"]
    return lambda variants, *more: cli(*start, *SMALL, "--variants", variants, "--seeds", 1, *more)


def model_of(variant, stage="xe", seed=1):
    return Checkpoint.load(f"s/work/runs/{variant}/seed-{seed}/captioner/{stage}/best.pt")


@pytest.fixture
def mine(plug_in, tmp_path):
    """Writes the plug-in, and loads it."""

    def write(layer=LAYER, helpers=HELPERS):
        (tmp_path / "my_helpers.py").write_text(helpers)
        (tmp_path / "my_layer.py").write_text(layer)
        plug_in(tmp_path / "my_layer.py")
        return MODELS["mine"]

    return write


def test_a_study_trains_on_the_users_store_and_knows_it_again(study, tmp_path):
    assert study("base").status == 0
    assert model_of("base").views["primary"].width == 7
    assert not list(tmp_path.glob("s/work/**/*.h5"))
    assert "data.iod" in study("uft").err
    store = FeatureStore("mine.h5")
    other = {i: store.features(i) + (i == store.ids[-1]) for i in store.ids}
    captioner.write_store("other.h5", other, like="mine.h5")
    assert "other settings or data" in study("base", "data.primary=other.h5").err
    assert study("uft", "data.iod=other.h5").status == 0
    assert "detector of its own" in study("plain-detector", "data.iod=other.h5").err


def test_a_plugins_code_is_an_input(study, mine, cli, caplog):
    mine()
    variant = "base+model.decoder_layer=mine"
    assert study(f"base,{variant}").status == 0
    run = f"s/work/runs/{variant}/seed-1/captioner"
    predict = ["predict", "--model", run, "--out", "r.json"]
    assert (cli(*predict).status, "has changed" in caplog.text) == (0, False)

    mine(LAYER.replace("return scaled(", "return 2 * scaled("))
    assert "the code of the model part mine" in study(variant, "--seeds", "1,2").err
    assert study("base", "--seeds", "1,2").status == 0
    assert cli(*predict).status == 0
    assert "the code of the model part mine has changed" in caplog.text
    going_on = ["train", "--stage", "xe", "--config", f"{run}/xe/config.yaml", "xe.epochs=2"]
    for command in (going_on, ["train", "--stage", "scst", f"out={run}"]):
        assert "the code of the model part mine" in cli(*command).err
    mine()
    assert cli(*going_on).status == 0


def test_only_the_code_that_a_part_uses_counts(mine):
    first = source_digest(mine())
    more = "\n# A note.\nclass Other(ITDLayer):\n    x = 1\n"
    assert source_digest(mine(LAYER.replace("(self, ", "(self,  # Why.\n  ") + more)) == first
    assert source_digest(mine(helpers=HELPERS + "\nUNUSED = 2\n")) == first
    assert source_digest(mine(helpers=HELPERS.replace("1.0", "1.25"))) != first
    assert source_digest(mine(helpers=HELPERS.replace("* x", "* x.abs()"))) != first
    by_module = LAYER.replace("from my_helpers import scaled", "import my_helpers")
    by_module = by_module.replace("scaled(", "my_helpers.scaled(")
    digests = {source_digest(mine(by_module, HELPERS.replace("1.0", n))) for n in ("1", "2.5")}
    assert len(digests) == 2
    assert source_digest(MODELS["itd"]) is None


@pytest.mark.parametrize("setting", ["seed=4", "model.words=glove", "grounded=true", "out=o"])
def test_what_the_study_decides_is_refused(study, setting):
    assert f"{setting} cannot be obeyed" in study("base", setting).err


def test_variants_that_differ_in_scst_share_their_xe(study, monkeypatch):
    steps, run = [], trainer.Trainer._train_epoch
    monkeypatch.setattr(
        trainer.Trainer, "_train_epoch", lambda *a: steps.append(a[0].state.stage) or run(*a)
    )
    greedy = "base+scst.baseline=greedy"
    assert study(f"{greedy},base,base+scst.lr=0.01", "--stage", "scst").status == 0
    assert steps == ["xe", "scst", "scst", "scst"]
    ours, theirs = (model_of(name, "scst") for name in (greedy, "base"))
    assert ours.config.scst.baseline == "greedy"
    assert not torch.equal(ours.model.decoder.output.weight, theirs.model.decoder.output.weight)


def test_the_geometric_layer_starts_warm_from_base(study, plug_in, cli, stores):
    plug_in(ROOT / "examples/geometric_layer.py")
    cold = "base+model.encoder_layer=geometric+xe.init=base"
    assert "+xe.warm_start=true" in study(cold).err
    warm = f"{cold}+xe.warm_start=true"
    assert study(f"{warm},base", "--seeds", "1,2", "xe.drop_regions=0.3").status == 0
    names = json.loads(Path(f"s/work/runs/{warm}/seed-2/captioner/xe/warm_start.json").read_text())
    assert names["new"] == ["encoder.layers.0.self_attention.geometry.weight"]
    assert "base/seed-2" in model_of(warm, seed=2).config.xe.init
    assert model_of(warm).model.state_dict()[names["new"][0]].any()

    run = f"s/work/runs/{warm}/seed-1"
    assert cli("predict", "--model", run, "--out", "r.json", "--attention", "a.h5").status == 0
    store, model = FeatureStore("mine.h5"), captioner.load(f"{run}/captioner")
    with h5py.File("a.h5") as file:
        for each in json.loads(Path("r.json").read_text()):
            image_id = str(each["image_id"])
            found, features = file["images"][image_id], store.features(image_id)
            assert model.caption(features, boxes=store.places(image_id)) == each["caption"]
            assert " ".join(found["words"].asstr()) == each["caption"]
            assert found["regions"].shape == (len(found["words"]), len(features))
            assert np.array_equal(found["boxes"], store.regions(image_id).boxes)
    with pytest.raises(captioner.InputError, match="needs `boxes`"):
        model.caption(features)
    without = [f"data.primary={stores / 'primary.h5'}", "--out", "other"]
    assert "has no boxes" in study("base+model.encoder_layer=geometric", *without).err


def test_one_command_gives_the_papers_tables(study, cli, scenes, stores, tmp_path, monkeypatch):
    monkeypatch.setattr("ciic.study.run_study.available_metrics", list)
    (tmp_path / "glove.txt").write_text("a 1 0\ncake 0 1\nfork 1 1\n")
    data = ["--instances", scenes.instances, "data.primary=mine.h5", "data.glove=glove.txt"]
    paper = ["study", "--preset", "paper", "--data", ".", "--out", "s", "--seeds", "1", *data]
    paper += [f"data.iod={stores / 'iod.h5'}", *SMALL, "data.min_count=1", "precision=float32"]
    summary = cli(*paper, "xe.max_steps=1", "scst.max_steps=1", "--json").json
    assert list(summary["variants"]) == list(TABLES[0].rows)
    assert list(summary["scst"]["variants"]) == ["base", "ciic", "ciic-glove"]
    text = (tmp_path / "s/test/paper.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    assert ["Model", "Source", "B@4", "M", "R", "C", "CHs", "CHi"] in [
        [cell.replace("\\", "") for cell in row] for row in rows
    ]
    (ours,) = (place for place, row in enumerate(rows) if row[:1] == ["Transformer"])
    assert rows[ours][5].startswith(f"{summary['scst']['variants']['base']['CIDEr']:.1f} ± ")
    assert rows[ours + 1] == ["", "paper", "38.4", "28.6", "58.4", "128.6", "12.1", "8.1"]
    assert (rows[ours][3], "M needs Java" in text) == ("n/a", True)
    latex = (tmp_path / "s/test/paper.tex").read_text()
    assert [latex.count(rule) for rule in (r"\toprule", r"\midrule", r"\hline")] == [3, 3, 0]
    if shutil.which("pdflatex"):
        for name in ("paper.tex", "table.tex"):
            command = ["pdflatex", "-halt-on-error", name]
            subprocess.run(command, cwd="s/test", check=True, capture_output=True)
