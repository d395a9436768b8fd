"""Each of the paper's dictionaries must act. One that is idle still trains, and raises nothing."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ciic
from captioner.checkpoint import Checkpoint
from captioner.data.batches import Batches, Targets, Views
from captioner.data.store import FeatureStore, Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.modeling.intervention import Entries
from captioner.training.trainer import Trainer, train
from ciic.formats.annotations import read_splits
from iod import InterventionalOutputLayers, load_config
from tests.support import ROOT


def descend(optimizer, loss, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@pytest.mark.parametrize("prior", ["uniform", "frequency"])
@pytest.mark.parametrize("name", ["iod_R101", "iod_siglip"])
def test_z_learns_at_a_presets_rate_with_cocos_number_of_classes(name, prior):
    cfg = load_config(ROOT / f"configs/{name}.yaml", ["IOD.PRIOR", prior])
    head, centres = InterventionalOutputLayers(cfg, ShapeSpec(64)), torch.randn(81, 64)

    def regions():
        labels = torch.randint(160, [256]).clamp_max(80)
        return (centres[labels] + 1.5 * torch.randn(256, 64)).relu(), labels

    def loss(classify):
        x, labels = regions()
        return F.cross_entropy(classify(x), labels)

    descend(torch.optim.Adam(head.parameters(), 0.01), lambda: loss(head.cls_score), 60)
    x, labels = map(torch.cat, zip(*(regions() for _ in range(20)), strict=True))
    head.set_dictionary(
        torch.stack([x[labels == k].mean(dim=0) for k in range(80)]), labels.bincount()[:80]
    )
    rate = cfg.SOLVER.BASE_LR * cfg.IOD.FINE_TUNE.LR_FACTOR
    momentum = {"momentum": cfg.SOLVER.MOMENTUM} if cfg.IOD.OPTIMIZER == "SGD" else {}
    optimizer = getattr(torch.optim, cfg.IOD.OPTIMIZER)(head.parameters(), rate, **momentum)
    descend(optimizer, lambda: loss(lambda x: head(x)[0]), 400)
    with torch.no_grad():
        logits = head(x)[0]
        head.dictionary.zero_()
        rest = head(x)[0]
    from_z = (logits - rest).abs().sum()
    assert from_z / (from_z + rest.abs().sum()) > 0.03


@pytest.fixture
def padded(stores, tmp_path):
    """The IOD view as a detector gives it: filled up with background, which has labels too."""
    store, random = FeatureStore(stores / "iod.h5"), np.random.default_rng(0)
    writer = StoreWriter(tmp_path / "padded.h5", store.provenance)
    for image_id in store.ids:
        found, count = store.regions(image_id), 60
        writer.add(
            image_id,
            Regions(
                np.vstack([found.features, 1 + random.random((count, 10))]),
                np.zeros((len(found.labels) + count, 4)),
                found.size,
                # Under any fixed threshold, as the scores of a detector that is still weak are.
                np.append(found.scores * 0.3, random.random(count) / 50),
                np.append(found.labels, random.integers(10, size=count)),
            ),
        )
    writer.finish()
    return writer.path


@pytest.fixture
def vectors(configure, tmp_path):
    """Like GloVe's: short, and with much in common."""
    config = configure()
    words = Trainer(config, "xe", read_splits(config.data.captions)).state.vocabulary.words
    values = 0.2 * (torch.randn(len(words), 50) + torch.randn(50))
    lines = (" ".join([w, *map(str, v)]) for w, v in zip(words, values.tolist(), strict=True))
    (tmp_path / "vectors.txt").write_text("\n".join(lines))
    return tmp_path / "vectors.txt"


def val_batch(config, checkpoint):
    val = read_splits(config.data.captions)["val"]
    targets = Targets(val, checkpoint.vocabulary, checkpoint.config.data.word_limit())
    return Batches(val, Views(config), targets)[list(range(len(val)))]


@torch.no_grad()
def top_words_changed(model, batch, number):
    """With the dictionary's mean in place of its expectation."""
    decoder, tokens = model.decoder, batch.captions.inputs
    memory = decoder.remember(model.encoder(batch.images), batch.images.primary.packing)
    others, own = list(memory.dictionaries), memory.dictionaries[number]
    others[number] = Entries(own.keys[:1], own.values.mean(dim=0, keepdim=True), own.projection)
    before, after = (decoder(tokens, m) for m in (memory, replace(memory, dictionaries=others)))
    return 100 * (before.argmax(dim=1) != after.argmax(dim=1)).double().mean().item()


@pytest.mark.parametrize("words", ["glove", "onehot"])
def test_d1_and_d2_act_and_training_says_how_much(configure, padded, vectors, words):
    data = [f"data.iod={padded}", "data.iod_regions=4", f"data.glove={vectors}"]
    length = ["xe.epochs=25", "xe.validate_epochs=25", "device=cpu"]
    config = configure(*data, *length, f"model.words={words}", "model.width=64")
    (record,) = train(config, "xe")
    checkpoint = Checkpoint.load(Path(config.out, "xe/best.pt"))
    changed = [
        top_words_changed(checkpoint.model, val_batch(config, checkpoint), k) for k in (0, 1)
    ]
    assert min(changed) > 8, changed

    found, log = record["effects"], Path(config.out, "xe/log.txt").read_text()
    curves = EventAccumulator(f"{config.out}/xe/tensorboard").Reload()
    for name, expected in zip(("D1", "D2"), changed, strict=True):
        assert found[f"{name}/changed"] == pytest.approx(expected)
        assert 1 < found[f"{name}/spread"] < 0.6 * found[f"{name}/entries"]
        assert f"gives {found[f'{name}/share']:.1f}% of the logits" in log
        assert curves.Scalars(f"val/{name}/changed")[-1].value == pytest.approx(expected)


def test_d1_is_made_of_objects_and_not_of_background(configure, padded):
    config = configure()
    splits = read_splits(config.data.captions)
    clean, filled = (
        Trainer(each, "xe", splits).model.decoder.dictionaries[0].entries
        for each in (config, configure(f"data.iod={padded}"))
    )
    torch.testing.assert_close(filled, clean)


def test_without_scores_every_labelled_region_counts(configure, tmp_path):
    config = configure(f"data.iod={tmp_path / 'bare.h5'}")
    splits = read_splits(config.data.captions)
    writer = StoreWriter(tmp_path / "bare.h5", Provenance("b", "bare", ("a", "b", "c")))
    for image in (*splits["train"], *splits["val"]):
        features = np.array([[1.0, 2], [3, 6], [9, 9]])
        writer.add(image.id, Regions(features, np.zeros((3, 4)), (9, 9), None, np.array([0, 0, 2])))
    writer.finish()
    state = Trainer(config, "xe", splits).state
    assert state.model.decoder.dictionaries[0].entries.tolist() == [[2, 4], [9, 9]]
    assert state.visual_names == ("a", "c")


@pytest.mark.parametrize("intervention", ["layers", "final"])
def test_the_constant_control_has_every_weight_and_no_effect(configure, vectors, intervention):
    glove = ["model.words=glove", f"data.glove={vectors}", f"model.intervention={intervention}"]
    config = configure(*glove, "dictionaries.constant=true")
    ciic_model = Trainer(configure(*glove), "xe", read_splits(config.data.captions)).model
    found = train(config, "xe")[-1]["effects"]
    control = Checkpoint.load(Path(config.out, "xe/best.pt")).model
    assert [p.shape for p in control.parameters()] == [p.shape for p in ciic_model.parameters()]
    for name, dictionary in zip(("D1", "D2"), control.decoder.dictionaries, strict=True):
        assert found[f"{name}/share"] == found[f"{name}/changed"] == 0
        assert found[f"{name}/spread"] == pytest.approx(len(dictionary.entries), rel=1e-4)
        first, second = dictionary().expectation(9 * torch.randn(2, 32))
        torch.testing.assert_close(first, second)


def test_a_run_records_what_z_does(fitted):
    stages = json.loads((fitted.run / "metrics.json").read_text())["detector"]
    found = stages["interventional"]
    assert 1 <= found["Z/spread"] < 3 < found["Z/entries"] == 10
    assert 0 < found["Z/changed"] < 50
    assert found["Z/share"] > 1
    assert "Z/share" not in stages["plain"]
    logged = (fitted.run / "detector/interventional/metrics.json").read_text()
    assert all(f"iod/{key}" in logged for key in ("context_share", "context_spread", "labels_ch"))


def test_a_user_switches_each_part_off(fitted, cli, tmp_path):
    photo = sorted(fitted.scenes.images.iterdir())[0]

    def score(without):
        return ciic.load(fitted.run, without=without).alternatives(photo, 1)[0].score

    scores = {without: score(without) for without in ("", "d1", "D2", "D1,D2")}
    assert len(set(scores.values())) == 4
    caption = ["caption", "--model", fitted.run, photo]
    (row,) = cli(*caption, "--without", "D2", "--n-best", 1, "--json").json
    assert row["alternatives"][0]["score"] == pytest.approx(scores["D2"])

    # A job does not mix rows with and without a part.
    assert cli(*caption, "--out", tmp_path / "job.csv", "--without", "Z").status == 0
    assert cli(*caption, "--out", tmp_path / "job.csv", "--without", "z").status == 0
    assert "without" in cli(*caption, "--out", tmp_path / "job.csv").err

    predict = ["predict", "--model", fitted.run, "--out"]
    for name, more in (("a", []), ("b", ["--without", "D1,D2"])):
        assert cli(*predict, tmp_path / f"{name}.json", *more).status == 0
        detect = ["detect", photo, "--model", fitted.run, "--out", tmp_path / name]
        assert cli(*detect, *more[:1], *["Z"] * bool(more)).status == 0
    for file in (".json", "/boxes.json"):
        assert (tmp_path / f"a{file}").read_text() != (tmp_path / f"b{file}").read_text()


def test_a_part_that_cannot_be_switched_off_is_refused(fitted, configure, cli, tmp_path):
    train(configure("model.intervention=none", "xe.max_steps=1"), "xe")
    photo, out = next(fitted.scenes.images.iterdir()), ["--out", tmp_path / "out.json"]
    plain = fitted.run / "detector/plain"
    for arguments, message in (
        (["caption", photo, "--model", fitted.run, "--without", "D3"], "no part 'D3'"),
        (["predict", *out, "--model", fitted.run, "--without", "Z"], "stored features"),
        (["predict", *out, "--model", tmp_path / "run", "--without", "D2"], "has no D2"),
        (["detect", photo, *out, "--model", plain, "--without", "Z"], "has no Z"),
        (["detect", photo, *out, "--model", fitted.run, "--without", "D1"], "only Z"),
    ):
        done = cli(*arguments)
        assert (done.status, message in done.err) == (2, True), done.err
    assert not (tmp_path / "out.json").exists()
