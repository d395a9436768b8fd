import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from filelock import FileLock

from captioner import registry
from captioner.config import load_config
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from ciic.cli import main
from ciic.formats.annotations import read_captions
from ciic.formats.instances import read_instances
from ciic.scenes import SceneFiles, write_scenes

from .browser import chromium
from .support import DEVICE, ENOUGH_TO_LEARN, Done


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CIIC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cli(capsys):
    """Runs `ciic`, and gives its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        return Done(main(list(map(str, arguments))), *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CIIC_TEST_DATA"):
        pytest.skip("CIIC_TEST_DATA does not name the folder of real test data")
    return Path(os.environ["CIIC_TEST_DATA"])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 42, "val": 6, "test": 6})


@pytest.fixture(scope="session")
def stores(scenes, tmp_path_factory):
    """Ragged stores for the scenes, whose IOD view tells each object's class."""
    folder, random = tmp_path_factory.mktemp("stores"), np.random.default_rng(0)
    instances = read_instances(scenes.instances)
    boxed = instances.match(read_captions(scenes.karpathy))
    primary = StoreWriter(folder / "primary.h5", Provenance("p", "noise"))
    iod = StoreWriter(folder / "iod.h5", Provenance("i", "classes", tuple(instances.class_names)))
    for image_id, image in boxed.items():
        count = random.integers(1, 5)
        primary.add(image_id, Regions(random.random((count, 12)), np.zeros((count, 4)), image.size))
        labels = np.array([box.label for box in image.boxes])
        features = 3 * np.eye(10)[labels] + random.random((len(labels), 10)) / 10
        boxes, scores = np.zeros((len(labels), 4)), np.ones(len(labels))
        iod.add(image_id, Regions(features, boxes, image.size, scores, labels))
    primary.finish()
    iod.finish()
    return folder


@pytest.fixture
def settings(scenes, stores, tmp_path):
    """Overrides that train a very small captioner on the stores."""
    return [
        f"out={tmp_path / 'run'}",
        f"data.captions={scenes.karpathy}",
        f"data.primary={stores / 'primary.h5'}",
        f"data.iod={stores / 'iod.h5'}",
        *(f"device={DEVICE}", "model.width=32", "model.ffn_width=32", "model.dropout=0.1"),
        *("model.encoder_layers=1", "model.decoder_layers=1", "decode.max_words=12"),
        *("xe.epochs=2", "xe.batch_size=8", "xe.warmup_steps=2", "xe.validate_epochs=1"),
        *("scst.epochs=2", "scst.batch_size=8"),
    ]


@pytest.fixture
def extract_into(scenes):
    """The command that extracts the scenes' primary view, up to its output folder."""
    return ["extract", "--images", scenes.images, "--view", "primary", "--preset", "tiny", "--out"]


@pytest.fixture
def configure(settings):
    return lambda *more, preset="tiny": load_config(preset, [*settings, *more])


class Fitted(NamedTuple):
    run: Path
    arguments: list[str]
    scenes: SceneFiles


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A run of every stage that has learned to name the objects of unseen scenes."""
    base, run = tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("fitted") / "run"
    # One of xdist's processes trains it, and each gets its own copy.
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    scenes = SceneFiles.under(shared / "scenes")
    arguments = ["fit", "--captions", scenes.karpathy, "--images", scenes.images]
    arguments += ["--instances", scenes.instances, "--preset", "tiny", *ENOUGH_TO_LEARN]
    arguments = list(map(str, arguments))
    with FileLock(f"{shared}.lock"):
        if not (shared / "run/metrics.json").exists():
            write_scenes(shared / "scenes", {"train": 300, "val": 6, "test": 6})
            assert main([*arguments, "--out", str(shared / "run")]) == 0
    return Fitted(shutil.copytree(shared / "run", run), [*arguments, "--out", str(run)], scenes)


@pytest.fixture
def plug_in(monkeypatch):
    """Imports a plug-in's file anew, as a new process would. The test's end forgets it."""
    for each in vars(registry).values():
        if isinstance(each, registry.Registry):
            each.names()
            monkeypatch.setattr(each, "_makers", dict(each._makers))
    for name, value in (("_settings", {}), ("named_plugins", [])):
        monkeypatch.setattr(registry, name, value)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folders = set()

    def forget():
        for name, module in list(sys.modules.items()):
            if Path(vars(module).get("__file__") or "/").parent in folders:
                del sys.modules[name]

    def load(path):
        folders.add(path.parent)
        forget()
        registry.load_plugins([str(path)])

    yield load
    forget()
