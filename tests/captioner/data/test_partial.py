"""Training on what a stopped extraction has done."""

import itertools
import json
import signal

import pytest

from captioner.checkpoint import Checkpoint
from captioner.data.store import FeatureStore, store_pieces
from ciic.formats.annotations import read_splits
from ciic.views.primary import PrimaryView
from tests.support import QUICK_CAPTIONER


@pytest.fixture
def stopped(cli, monkeypatch):
    """Runs a command, and sends it SIGTERM in its nth batch of four photos."""

    def run(batches, *command):
        calls, plain = itertools.count(1), PrimaryView.__call__

        def signalling(self, photos):
            if next(calls) == batches:
                signal.raise_signal(signal.SIGTERM)
            return plain(self, photos)

        with monkeypatch.context() as patch:
            patch.setattr(PrimaryView, "__call__", signalling)
            assert cli(*command).status == 143

    return run


def ids(images):
    return [image.id for image in images]


@pytest.mark.parametrize("file", ["karpathy", "captions"])
def test_val_and_test_come_first_and_train_takes_the_rest_if_told(
    file, stopped, cli, scenes, extract_into, tmp_path
):
    captions, store = getattr(scenes, file), tmp_path / "features/primary.h5"
    splits, extract = read_splits(captions), [*extract_into, tmp_path, "--captions", captions]
    held_out = ids(splits["val"] + splits["test"])
    train = ["train", "--stage", "xe", "--config", "tiny", f"out={tmp_path}/c", "xe.max_steps=1"]
    train += [f"data.captions={captions}", f"data.primary={store}", "data.iod=null"]
    train += ["model.uft=false", "data.min_count=1"]

    stopped(2, *extract)
    assert [piece.ids for piece in store_pieces(store)] == [held_out[:8]]
    assert "no training photo is extracted yet" in cli(*train, "data.partial=true").err
    stopped(4, *extract)
    done = cli(*train)
    assert (done.status, "set data.partial=true" in done.err) == (2, True)
    done, first = cli(*train, "data.partial=true"), ids(splits["train"])[: 24 - len(held_out)]
    assert (done.status, f"Training on {len(first)} of" in done.err) == (0, True), done.err
    assert "unknown" not in done.err
    assert json.loads((tmp_path / "c/split.json").read_text())["train"] == first

    # The extraction goes on, under a reader too, and the training keeps its own photos.
    reader = FeatureStore(store)
    assert cli(*extract).status == 0
    whole = FeatureStore(store)
    assert len(whole.ids) == 54
    assert all((reader.features(i) == whole.features(i)).all() for i in reader.ids)
    assert cli(*train, "data.partial=true", "xe.max_steps=2").status == 0
    assert Checkpoint.load(tmp_path / "c/xe/last.pt").step == 2
    assert json.loads((tmp_path / "c/split.json").read_text())["train"] == first
    assert "data.partial" in cli(*train, "xe.max_steps=3").err


def test_fit_scores_a_model_of_the_photos_that_are_done(stopped, cli, scenes, tmp_path):
    fit = ["fit", "--captions", scenes.karpathy, "--images", scenes.images, "--preset", "tiny"]
    fit += ["--out", tmp_path, *QUICK_CAPTIONER, "scst.skip=true", "--json"]
    stopped(7, *fit)
    for _ in range(2):
        assert cli(*fit, "data.partial=true").json["images"] == 6
        train = json.loads((tmp_path / "split.json").read_text())["train"]
        assert train == ids(read_splits(scenes.karpathy)["train"])[:16]
