"""Small models and inputs that several test files build."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from captioner.checkpoint import Checkpoint
from captioner.config import load_config
from captioner.modeling.inputs import CaptionBatch, ImageBatch, ViewBatch
from captioner.modeling.model import CIIC, Tables
from captioner.modeling.tokens import END

ROOT = Path(__file__).resolve().parent.parent
# Where the small captioners train. With a GPU, set it to cuda.
DEVICE = os.environ.get("CIIC_TEST_DEVICE", "cpu")
QUICK_CAPTIONER = ["xe.epochs=4", "xe.warmup_steps=2", "xe.lr=0.005"]
QUICK = ["SOLVER.MAX_ITER=8", *QUICK_CAPTIONER]
# For 300 scenes.
ENOUGH_TO_LEARN = ["SOLVER.MAX_ITER=200", "xe.epochs=16", "primary.grid=4"]
VARIANTS = ["paper", "released", "ablations/base", "ablations/itd_glove", "ablations/uft"]
WIDTHS = {"primary": 7, "iod": 5}


CAPTIONS = [[[5, 6, END]], [[7, END], [4, 4, 8, 9, END]], [[9, 9, 9], [4, END], [8, 7, END]]]

# 42 images in batches of 41 leave one process without any in the second step, and val's 6 do not
# divide by 4. Adam's first moments show the gradients themselves, which its steps would hide.
EVEN_NOWHERE = [
    "model.dropout=0",
    "model.input_dropout=0",
    "xe.batch_size=41",
    "scst.batch_size=41",
]


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def small_model(preset="paper", words=11, *overrides):
    """A float64 model in evaluation mode, with every weight random so that none hides a fault."""
    sizes = ["width=16", "heads=4", "ffn_width=24", "encoder_layers=2", "decoder_layers=2"]
    config = load_config(preset, [*(f"model.{size}" for size in sizes), *overrides])
    glove = config.model.words == "glove"
    vectors = torch.randn(words, 6) if glove else None
    tables = Tables(vectors, torch.randn(3, 5), torch.randn(4, 6) if glove else None)
    model = CIIC(config, words, WIDTHS, tables).double().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def random_images(*counts):
    """One (primary, iod) pair of features for each (M, N)."""
    return [(torch.randn(m, 7).double(), torch.randn(n, 5).double()) for m, n in counts]


def batch_of(images):
    return ImageBatch(*(ViewBatch.of(view) for view in zip(*images, strict=True)))


def word_log_probabilities(model, image, caption):
    """log p of each of a caption's ids, from one uncached pass over that caption alone."""
    logits = model(batch_of([image]), CaptionBatch.of([[caption]]).inputs)
    return logits.log_softmax(dim=1)[range(len(caption)), list(caption)]


def save_json(path, value):
    path.write_text(json.dumps(value))
    return path


def boxes_of(photos, classes=None, box=(30, 20, 24, 22), size=(64, 48)):
    """A COCO instances file, from pairs of a file name and its objects."""
    classes = classes or sorted({name for _, objects in photos for name in objects})
    sides = {"width": size[0], "height": size[1]}
    return {
        "images": [{"id": n, "file_name": file, **sides} for n, (file, _) in enumerate(photos)],
        "categories": [{"id": k, "name": name} for k, name in enumerate(classes)],
        "annotations": [
            {"image_id": n, "category_id": classes.index(name), "bbox": list(box)}
            for n, (_, objects) in enumerate(photos)
            for name in objects
        ],
    }


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)


def torchrun(processes):
    """Arguments for `python` that start this many processes, which meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", port]
    return ["-m", "torch.distributed.run", "--nproc-per-node", processes, *meeting]


def assert_same_training(ours, theirs, stage):
    a, b = (Checkpoint.load(Path(out, stage, "last.pt")) for out in (ours, theirs))
    for one, other in zip(a.training["history"], b.training["history"], strict=True):
        assert one["scores"] == pytest.approx(other["scores"])
    moments = [
        torch.cat([s["exp_avg"].flatten() for s in c.training["optimizer"]["state"].values()])
        for c in (a, b)
    ]
    assert (moments[0] - moments[1]).norm() < 1e-4 * moments[0].norm()
    curves = [EventAccumulator(f"{out}/{stage}/tensorboard").Reload() for out in (ours, theirs)]
    for name in ["train/loss", "train/reward"][: 1 + (stage == "scst")]:
        one, other = ([event.value for event in each.Scalars(name)] for each in curves)
        assert one == pytest.approx(other, rel=1e-4, abs=1e-6)


def contents(folder):
    """Every file's bytes, but for the locks, which are empty."""
    return {
        p: p.read_bytes()
        for p in folder.rglob("*")
        if p.is_file() and p.suffix != ".lock" and p.name != ".lock"
    }


def zero_out(path, start=None, count=4096):
    """Damage a file and keep its length; by default in its middle."""
    data = bytearray(path.read_bytes())
    start = len(data) // 2 if start is None else start
    assert any(data[start : start + count])
    data[start : start + count] = bytes(len(data[start : start + count]))
    path.write_bytes(data)


def as_bitmaps(scenes, folder):
    """A copy of the scenes whose photos are large files without compression."""
    files = type(scenes).under(shutil.copytree(scenes.images.parent, folder))
    for path in files.images.iterdir():
        Image.open(path).convert("RGB").save(path, "BMP")
    return files


def retouch(bitmap):
    """Change a few pixels, far from the file's start, middle and end."""
    data = bytearray(bitmap.read_bytes())
    assert len(data) > 20_000
    data[len(data) // 4 : len(data) // 4 + 30] = bytes(range(30))
    bitmap.write_bytes(data)
