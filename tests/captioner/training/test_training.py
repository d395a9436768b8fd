import gc
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.config import XEConfig, load_config
from captioner.data.batches import Batch, Views
from captioner.data.store import FeatureStore
from captioner.data.store_writer import StoreWriter
from captioner.errors import InputError, TrainingError
from captioner.metrics import evaluate
from captioner.modeling.inputs import ViewBatch
from captioner.training import trainer
from captioner.training.objectives import CrossEntropy
from captioner.training.optimizer import learning_rate
from captioner.training.stage_settings import stage_config
from captioner.training.trainer import Trainer, train
from ciic.evaluation.score_run import score_split
from ciic.formats.annotations import read_splits
from ciic.pipeline import choose_settings
from ciic.runs.folder import RunFolder
from ciic.runs.stages import is_unfinished
from tests.support import ROOT, python


def load(config, stage="xe", name="last"):
    return Checkpoint.load(Path(config.out, stage, f"{name}.pt"))


def test_the_model_learns_from_the_iod_view(configure):
    config = configure("xe.epochs=60", "xe.validate_epochs=60", "xe.lr=0.01", "decode.max_words=20")
    train(config, "xe")
    images = read_splits(config.data.captions)["train"]
    captions, right = score_split(load(config), images, Views(config))
    shifted = dict(zip(captions, np.roll(list(captions.values()), 1), strict=True))
    wrong = evaluate(shifted, {image.id: image.captions for image in images})
    assert right.scores["CIDEr"] > 3 * wrong.scores["CIDEr"]


def test_best_is_chosen_on_val_and_curves_are_written(configure):
    config = configure("xe.epochs=4")
    history = train(config, "xe")
    best = max(reversed(history), key=lambda record: record["scores"]["CIDEr"])
    assert [record["step"] for record in history] == [6, 12, 18, 24]
    assert load(config, name="best").step == best["step"]
    curves = EventAccumulator(f"{config.out}/xe/tensorboard").Reload()
    assert [e.value for e in curves.Scalars("val/CIDEr")] == pytest.approx(
        [record["scores"]["CIDEr"] for record in history]
    )
    assert curves.Scalars("val/BadEndings")[-1].value == pytest.approx(
        history[-1]["diagnostics"]["BadEndings"]
    )
    assert curves.Scalars("train/loss")[-1].value < curves.Scalars("train/loss")[0].value


def test_when_val_cannot_tell_models_apart_the_latest_is_best(configure):
    config = configure()
    splits = read_splits(config.data.captions)
    history = train(config, "xe", {**splits, "val": splits["val"][:1]})
    assert [record["scores"]["CIDEr"] for record in history] == [0, 0]
    assert load(config, name="best").step == 12


@pytest.mark.parametrize(("scst_score", "winner"), [(-1.0, "xe"), (1e4, "scst")])
def test_the_better_stage_on_val_is_used(configure, scst_score, winner):
    config = configure("xe.max_steps=1")
    train(config, "xe")
    later = replace(load(config, name="best"), val_scores={"CIDEr": scst_score})
    later.save(Path(config.out, "scst", "best.pt"))
    assert best_checkpoint(Path(config.out)).parent.name == winner


@pytest.mark.parametrize(
    ("stage", "more"),
    [
        ("xe", "data.workers=2"),
        ("xe", "xe.optimizer=muon xe.captions=1 xe.drop_regions=0.5"),
        ("scst", "scst.search=beam"),
        ("scst", "scst.search=sample"),
    ],
)
def test_a_run_broken_mid_epoch_ends_with_the_same_weights(
    configure, tmp_path, monkeypatch, stage, more
):
    whole = configure(*more.split(), f"{stage}.checkpoint_steps=4")
    broken = replace(whole, out=str(tmp_path / "broken"))
    if stage == "scst":
        train(whole, "xe")
        shutil.copytree(whole.out, broken.out)
    history = train(whole, stage)

    def rate_or_kill(settings, width, step, total):
        if step == 10:
            raise KeyboardInterrupt
        return learning_rate(settings, width, step, total)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "learning_rate", rate_or_kill)
        with pytest.raises(KeyboardInterrupt):
            train(broken, stage)
    assert load(broken, stage).step == 8
    assert train(broken, stage) == history
    ours, theirs = (load(config, stage).model.state_dict() for config in (whole, broken))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_scst_starts_from_the_best_xe_model_with_a_fresh_optimiser(configure):
    train(configure(), "xe")
    config = configure("scst.max_steps=1", "scst.lr=5e-6", "data.min_count=50", "model.width=64")
    train(config, "scst")
    before, after = load(config, name="best"), load(config, "scst")
    assert after.vocabulary.words == before.vocabulary.words
    # Adam's first step moves a weight by its rate.
    pairs = zip(before.model.parameters(), after.model.parameters(), strict=True)
    assert max((a - b).abs().max().item() for a, b in pairs) == pytest.approx(5e-6, rel=0.1)


def test_released_divides_scsts_loss_by_words_and_clips_each_gradient(configure, tmp_path):
    train(config := configure("xe.max_steps=4"), "xe")
    lengths = []

    def gradient(name, *settings):
        """From Adam's first moment."""
        own = [f"out={tmp_path / name}", f"scst.init={config.out}/xe/best.pt", "scst.max_steps=1"]
        train(each := configure(*own, "scst.clip_norm=null", *settings), "scst")
        states = load(each, "scst").training["optimizer"]["state"].values()
        return 10 * torch.cat([state["exp_avg"].flatten() for state in states])

    def reward(_, candidates):
        lengths[:] = map(len, candidates)
        return [sum(candidate) / 10 for candidate in candidates]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "build_reward", lambda *_: reward)
        plain, by_words = gradient("plain"), gradient("words", "scst.mean_over=words")
        most = by_words.abs().max().item() / 2
        clipped = gradient("both", "scst.mean_over=words", f"scst.clip_value={most}")
    torch.testing.assert_close(by_words, plain / np.mean(lengths))
    torch.testing.assert_close(clipped, by_words.clamp(-most, most))
    released = load_config("released")
    assert (released.xe.clip_value, released.scst.clip_value) == (0.1, 0.1)
    assert released.scst.mean_over == "words"


def test_noam_schedule():
    for step in (1, 500, 20000, 90000):
        expected = 512**-0.5 * min(step**-0.5, step * 20000**-1.5)
        assert learning_rate(XEConfig(), 512, step, 10**6) == pytest.approx(expected)


@pytest.fixture
def glove(tmp_path):
    words = ["a", "with", "and", "cake", "fork", "spoon", "red", "blue"]
    path = tmp_path / "glove.txt"
    path.write_text("".join(f"{word} {k} {k % 3} -1.5\n" for k, word in enumerate(words)))
    return path


def test_dictionaries_survive_initialisation_training_and_reloading(configure, glove):
    config = configure("model.words=glove", f"data.glove={glove}")
    splits, store = read_splits(config.data.captions), FeatureStore(config.data.iod)
    features = np.concatenate([store.features(image.id) for image in splits["train"]])
    labels = np.concatenate([store.labels(image.id) for image in splits["train"]])
    means = np.stack([features[labels == k].mean(axis=0, dtype=float) for k in np.unique(labels)])
    fresh = Trainer(config, "xe", splits).state
    train(config, "xe")
    glove.unlink()
    train(config, "scst")
    for checkpoint in (fresh, load(config, "scst")):
        visual, linguistic = checkpoint.model.decoder.dictionaries
        fork = checkpoint.vocabulary.ids["fork"]
        np.testing.assert_allclose(visual.entries.cpu(), means, atol=1e-5)
        assert checkpoint.model.decoder.embedding.vectors[fork].tolist() == [4, 1, -1.5]
        assert linguistic.entries[fork - 4].tolist() == [4, 1, -1.5]


def test_released_dictionaries_start_from_the_data_and_learn(configure, glove):
    sizes = ("dictionaries.visual_size=5", "dictionaries.word_size=4", "data.min_count=1")
    config = configure(f"data.glove={glove}", *sizes, "xe.lr=0.001", preset="released")
    start = Trainer(config, "xe", read_splits(config.data.captions)).model.decoder.dictionaries
    train(config, "xe")
    end = load(config).model.decoder.dictionaries
    assert [tuple(d.entries.shape) for d in start] == [(5, 12), (4, 3)]
    assert start[0].entries.min() > 0  # as the features are, and Xavier noise is not
    for before, after in zip(start, end, strict=True):
        assert 0 < (before.entries.cpu() - after.entries).abs().max() < 0.05


@pytest.mark.parametrize("row", sorted(p.stem for p in ROOT.glob("configs/captioner/ablations/*")))
def test_each_row_of_table_1_trains(configure, glove, row):
    config = configure(f"data.glove={glove}", "xe.max_steps=2", preset=f"ablations/{row}")
    train(config, "xe")
    model = load(config).model
    assert (model.encoder.project_iod is not None) == row.startswith(("uft", "ciic"))
    assert model.decoder.layers[0].intervenes == row.startswith(("itd", "ciic"))
    assert (model.decoder.embedding.vectors is not None) == row.endswith("glove")
    if model.decoder.dictionaries:
        assert model.decoder.dictionaries[0].entries.shape == (10, 10)  # from the IOD view


def test_the_vocabulary_comes_from_the_checkpoint_whatever_the_captions_order_it_as(configure):
    config = configure("xe.max_steps=1", "scst.max_steps=1")
    train(config, "xe")
    words, splits = load(config).vocabulary.words, read_splits(config.data.captions)
    # The rarest word becomes the commonest, so a new vocabulary would have another order.
    splits["train"][0] = replace(splits["train"][0], tokenized=(f"{words[-1]} " * 999,))
    train(config, "scst", splits)
    assert load(config, "scst").vocabulary.words == words


def test_a_nan_loss_or_a_crash_keeps_the_last_good_checkpoint(
    configure, settings, cli, monkeypatch
):
    train(configure("xe.epochs=1"), "xe")
    config, plain = configure(), CrossEntropy.__call__
    files = {path: path.read_bytes() for path in Path(config.out, "xe").glob("*.pt")}

    def poisoned(*arguments):
        result = plain(*arguments)
        return result._replace(loss=result.loss * math.nan)

    monkeypatch.setattr(CrossEntropy, "__call__", poisoned)
    with pytest.raises(TrainingError, match="not finite"):
        train(config, "xe")
    assert cli("train", "--stage", "xe", "--config", "tiny", *settings).status == 1
    monkeypatch.setattr(CrossEntropy, "__call__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(config, "xe")
    assert len(files) == 2
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize(
    ("stage", "override", "message"),
    [
        ("xe", "xe.init=mistyped.pt", "mistyped.pt: no such checkpoint"),
        ("scst", "seed=1", "Run --stage xe first"),
        ("xe", "data.min_count=9999", "Lower data.min_count"),
        ("xe", "data.primary=absent.h5", "absent.h5: no such feature store"),
        ("xe", "device=quantum", "not available"),
    ],
)
def test_bad_starts_are_refused(configure, stage, override, message):
    with pytest.raises(InputError, match=message):
        train(configure(override), stage)


def test_missing_features_are_listed_before_training(configure):
    config = configure()
    splits = read_splits(config.data.captions)
    splits["val"].append(replace(splits["val"][0], id="stranger"))
    with pytest.raises(InputError, match="no features for 1 captioned images: stranger"):
        train(config, "xe", splits)
    assert not Path(config.out, "xe").exists()


def test_a_run_does_not_go_on_with_other_settings_captions_or_features(configure, tmp_path):
    config = configure("xe.max_steps=1")
    train(config, "xe")
    with pytest.raises(InputError, match=r"model\.dropout changed"):
        train(configure("model.dropout=0.3"), "xe")
    splits = read_splits(config.data.captions)
    with pytest.raises(InputError, match="the captions in"):
        train(config, "xe", {**splits, "train": splits["train"][1:]})
    store, other = FeatureStore(config.data.iod), tmp_path / "other.h5"
    writer = StoreWriter(other, replace(store.provenance, fingerprint="another"))
    for image_id in store.ids:
        writer.add(image_id, store.regions(image_id))
    writer.finish()
    with pytest.raises(InputError, match=r"other\.h5: comes from another extractor"):
        train(configure(f"data.iod={other}"), "scst")


def test_damaged_foreign_and_newer_checkpoints_are_refused(configure, tmp_path):
    config, path = configure("xe.max_steps=1"), tmp_path / "copy.pt"
    train(config, "xe")
    good = Path(config.out, "xe", "last.pt")
    path.write_bytes(good.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"copy\.pt: cut off"):
        Checkpoint.load(path)
    torch.save({"format": "ciic-captioner", "config": config}, path)  # needs unpickling
    with pytest.raises(InputError, match="plain tensors"):
        Checkpoint.load(path)
    torch.save({**torch.load(good, weights_only=True), "version": 3}, path)
    with pytest.raises(InputError, match="version 3 is newer"):
        Checkpoint.load(path)


def test_the_script_runs_both_stages_from_any_folder(settings, tmp_path):
    for stage in ("xe", "scst"):
        script = ROOT / "captioner" / "train.py"
        done = python(script, "--stage", stage, "--config", "tiny", *settings, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert f"{stage}/best.pt: CIDEr" in done.stdout


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_cuda_captions_alike_on_the_cpu(configure):
    config = configure("device=cuda")
    train(config, "xe")
    train(config, "scst")
    checkpoint, images = load(config, "scst"), read_splits(config.data.captions)["test"]
    on_cpu = score_split(checkpoint, images, Views(config))[0]
    checkpoint.model.cuda()
    assert score_split(checkpoint, images, Views(config))[0] == on_cpu


def test_scst_can_keep_to_the_images_with_many_captions(configure, monkeypatch):
    config = configure(
        "xe.max_steps=1", "scst.min_captions=2", "scst.batch_size=3", "scst.epochs=2"
    )
    splits = read_splits(config.data.captions)
    lone = [replace(i, captions=i.captions[:1], tokenized=i.tokenized[:1]) for i in splits["train"]]
    rich = [1, 4, 5, 9]
    splits["train"] = [splits["train"][k] if k in rich else each for k, each in enumerate(lone)]
    train(config, "xe", splits)
    with pytest.raises(InputError, match=r"0 training images have 2 captions.*scst.min_captions"):
        train(config, "scst", {**splits, "train": lone})
    assert not Path(config.out, "scst").exists()

    stage, seen = Trainer(config, "scst", splits), []

    def reward(indices, candidates):
        seen.extend(set(indices))
        return np.zeros(len(candidates))

    monkeypatch.setattr(trainer, "build_reward", lambda *_: reward)
    assert [record["step"] for record in stage.run()] == [2, 4]
    assert sorted(seen) == sorted(2 * rich)
    assert not is_unfinished(Path(config.out, "scst"))


@pytest.mark.parametrize(
    ("stage", "search"), [("xe", "beam"), ("scst", "beam"), ("scst", "sample")]
)
def test_steps_and_validation_leave_no_batch_to_the_garbage_collector(configure, stage, search):
    """It seldom runs, and knows nothing of a tensor's size, so memory would grow with each step."""
    config = configure("xe.max_steps=3", "scst.max_steps=3", f"scst.search={search}")
    if stage == "scst":
        train(config, "xe")
    running = Trainer(config, stage, read_splits(config.data.captions))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        running.run()
        gc.collect()
        left = [type(each).__name__ for each in gc.garbage if isinstance(each, ViewBatch | Batch)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert left == []


@pytest.mark.parametrize("stage", ["xe", "scst"])
def test_a_stored_run_keeps_its_precision_unless_one_is_given(configure, settings, tmp_path, stage):
    def precision(name, *more):
        return stage_config(stage, name, [*settings, *more]).precision

    assert stage_config("xe", None, settings).precision == "auto"
    train(configure("xe.max_steps=1", "precision=float32", preset="paper"), "xe")
    (tmp_path / "based.yaml").write_text("base: paper\n")
    (tmp_path / "own.yaml").write_text("base: paper\nprecision: auto\n")
    kept = [precision(name) for name in (None, "paper", "ablations/ciic", tmp_path / "based.yaml")]
    assert kept == ["float32"] * 4
    assert precision(None, "precision=auto") == precision(tmp_path / "own.yaml") == "auto"


def test_fit_keeps_a_stored_runs_precision(configure, tmp_path):
    def precision(*overrides):
        return choose_settings(run, "paper", overrides, None, None)[0].captioner.precision

    run = RunFolder(tmp_path)
    assert precision() == "auto"
    train(configure("xe.max_steps=1", f"out={run.captioner}"), "xe")
    assert (precision(), precision("precision=bfloat16")) == ("float32", "bfloat16")
